"""Telling copies of a row from measurements that happen to be equal.

A copy says nothing new, but a likelihood takes it for proof that there is no noise. Where the
target has few values, though, rows with the same inputs often agree by chance, and each one counts.
"""

import numpy as np
from numpy.typing import NDArray

from kernelbench.kernels.sample import Sample
from kernelbench.linalg.copies import first_equal

#: Rows with the same inputs may agree by chance this many times as readily as any two rows.
_ALLOWANCE = 10


def originals(data: Sample) -> NDArray | None:
    """For each row, the first row that it is a copy of, or itself. None if there are no copies."""
    if len(np.unique(data.y)) == len(data):
        return None
    inputs, values = first_equal(data.x), np.unique(data.y, return_inverse=True)[1]
    _, first, labels, counts = np.unique(
        inputs * len(data) + values, return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) == len(data):
        return None
    return None if _agree_by_chance(inputs[first], values[first], counts) else first[labels]


def _agree_by_chance(inputs: NDArray, values: NDArray, counts: NDArray) -> bool:
    """From each distinct row's inputs and target, as labels, and the number of times it occurs.

    Chance makes rows with the same inputs differ as well as agree. So the pairs that differ tell
    how many sets of inputs should show an agreement.
    """
    sharing = np.bincount(values)
    tied, pairs = (sharing * (sharing - 1)).sum(), len(values) * (len(values) - 1)
    odds = tied / max(pairs - tied, 1)
    differing = (np.bincount(inputs, counts) ** 2 - np.bincount(inputs, counts**2)) / 2
    expected = np.minimum(odds * differing, 1).sum()
    return len(np.unique(inputs[counts > 1])) <= _ALLOWANCE * expected
