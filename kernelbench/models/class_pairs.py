"""Many classes, from a model for each pair of them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from kernelbench.linalg.rows import Rows, take_rows
from kernelbench.linalg.tiles import spans

#: Coupling takes a matrix for each row. A batch of those has this many entries.
_BATCH_ENTRIES = 2**22


def class_pairs(n_classes: int) -> NDArray:
    """With two classes the second is positive; with more, the first of each pair."""
    return np.array([[1, 0]]) if n_classes == 2 else np.column_stack(np.triu_indices(n_classes, 1))


def row_batches(x: Rows, n_classes: int) -> Iterator[Rows]:
    return (take_rows(x, rows) for rows in spans(len(x), _BATCH_ENTRIES // n_classes**2))


def coupled(log_odds: NDArray, n_classes: int) -> NDArray:
    """The probabilities p that minimise Σ (r_ji p_i - r_ij p_j)², for r_ij the pairs' own.

    This is the second method of Wu, Lin and Weng (2004).
    """
    first, second = class_pairs(n_classes).T
    wins = np.zeros((len(log_odds), n_classes, n_classes))
    log_odds = log_odds.clip(-16, 16)
    wins[:, first, second], wins[:, second, first] = expit(log_odds), expit(-log_odds)
    # Adding 11ᵀ stands for Σp = 1, and makes the system regular when the pairs agree exactly.
    system, classes = 1 - wins * wins.transpose(0, 2, 1), np.arange(n_classes)
    system[:, classes, classes] += (wins**2).sum(1)
    found = np.linalg.solve(system, np.ones(n_classes)).clip(1e-12)
    return found / found.sum(1, keepdims=True)
