"""Finding the rows that are equal."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.rows import Rows, SparseRows


def projection(x: Rows, scales: NDArray | float = 1.0) -> NDArray:
    """The rows along one fixed, random direction. Equal rows give equal values, to the last bit."""
    direction = _direction(x.shape[1]) * scales
    if isinstance(x, SparseRows):
        return x.matrix.sorted_indices() @ direction
    return np.einsum("ij,j->i", x.numpy(force=True), direction)


@lru_cache(maxsize=8)
def _direction(size: int) -> NDArray:
    return np.random.default_rng(0).uniform(0.5, 1, size) / size


def first_equal(x: Rows, y: NDArray | None = None) -> NDArray:
    """For each row, the first that equals it, in ``y`` too if that is given."""
    keys, own = projection(x), np.arange(len(x))
    if np.diff(np.sort(keys)).all():
        return own
    values = x.matrix if isinstance(x, SparseRows) else x.numpy(force=True)
    first, left = own.copy(), own
    while len(left):  # Rarely, different rows have the same projection.
        order = left[np.lexsort((keys[left],) if y is None else (y[left], keys[left]))]
        begins = np.r_[True, keys[order[1:]] != keys[order[:-1]]]
        if y is not None:
            begins[1:] |= y[order[1:]] != y[order[:-1]]
        rows, leaders = order[~begins], order[begins][np.cumsum(begins) - 1][~begins]
        is_equal = (values[rows] != values[leaders]).sum(1) == 0
        first[rows[is_equal]], left = leaders[is_equal], np.sort(rows[~is_equal])
    return first
