"""Small seeded problems for teaching."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def make_gaussian_classes(
    sizes: tuple[int, int] = (30, 20), random_state: Any = 0
) -> tuple[NDArray, NDArray]:
    """Make overlapping classes 1 and -1, centred on (-1, -1) and (2, 2).

    Parameters
    ----------
    sizes : (int, int), default (30, 20)
    random_state : int or Generator, default 0

    Returns
    -------
    X : ndarray of shape (n_rows, 2)
    y : ndarray of shape (n_rows,)
    """
    random = np.random.default_rng(random_state)
    first = random.multivariate_normal([-1, -1], [[4, 2], [2, 4]], sizes[0], method="cholesky")
    second = random.multivariate_normal([2, 2], [[4, 2], [2, 2]], sizes[1], method="cholesky")
    return np.vstack([first, second]), np.repeat([1, -1], sizes)


def make_disc(n_rows: int = 20, random_state: Any = 0) -> tuple[NDArray, NDArray]:
    """Make points uniform on [-1.5, 1.5]², "inside" or "outside" the unit circle.

    Parameters
    ----------
    n_rows : int, default 20
    random_state : int or Generator, default 0

    Returns
    -------
    X : ndarray of shape (n_rows, 2)
    y : ndarray of shape (n_rows,)
    """
    X = np.random.default_rng(random_state).uniform(-1.5, 1.5, (n_rows, 2))
    return X, np.where(np.hypot(*X.T) < 1, "inside", "outside")


def make_sinc(
    n_rows: int = 100, noise: float = 0.1, random_state: Any = 0
) -> tuple[NDArray, NDArray]:
    """Make sin(x/10) / (x/10) at x = 1, 2, ..., plus noise.

    Parameters
    ----------
    n_rows : int, default 100
    noise : float, default 0.1
        Its standard deviation.
    random_state : int or Generator, default 0

    Returns
    -------
    X : ndarray of shape (n_rows, 1)
    y : ndarray of shape (n_rows,)
    """
    x = np.arange(1.0, n_rows + 1)
    errors = np.random.default_rng(random_state).normal(0, noise, n_rows)
    return x[:, None], np.sin(x / 10) / (x / 10) + errors
