"""The half-width of a conformal interval, from errors on held-out rows."""

import numpy as np
from numpy.typing import NDArray


def conformal_quantile(errors: NDArray, weights: NDArray, level: float) -> float | None:
    """With equal weights, the ⌈level (n + 1)⌉-th smallest |error|. None if n is too small."""
    order = np.argsort(np.abs(errors))
    covered = np.cumsum(weights[order])
    # The new row counts as one more of average weight.
    needed = level * covered[-1] * (1 + 1 / len(order))
    rank = np.searchsorted(covered, needed * (1 - 1e-12))  # Rounding must not cost a whole rank.
    return None if rank == len(order) else float(abs(errors[order[rank]]))
