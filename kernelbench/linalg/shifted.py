"""Factorising K + diag(shift) for one shift after another, as an interior-point method does."""

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench.linalg import blas, triangles
from kernelbench.linalg.cholesky import cholesky_with_jitter
from kernelbench.linalg.compiled import compiled

#: A change of shift is ignored below this share of the smallest squared pivot. Solutions are then
#: off by about as much, and callers refine them.
_NEGLIGIBLE = 0.01
#: With fewer rows, starting again is as quick as finding what can be kept.
_WORTH_KEEPING = 400


class ShiftedCholesky:
    """Rows with small shifts go first. While those hardly change, only the rest are done again.

    Attributes
    ----------
    order : ndarray
        The rows of K that are in the factor.
    upper : ndarray
        Holds the factor, as in ``triangles``.
    """

    def __init__(self, matrix: NDArray) -> None:
        self._matrix, self.upper = matrix, np.empty_like(matrix)
        self.order, self._shift = np.arange(0), np.zeros(0)

    def update(self, shift: NDArray) -> None:
        """Rows whose shift is infinite are left out."""
        kept, trailing = self._plan(shift)
        self.order = np.concatenate([self.order[:kept], trailing])
        self._shift = np.concatenate([self._shift[:kept], shift[trailing]])
        if not len(trailing):
            return
        size, upper = len(self.order), torch.from_numpy(self.upper)
        corner, above = upper[kept:size, kept:size], upper[:kept, kept:size]

        def refill() -> None:
            _copy_upper(self._matrix, self.order, self._shift, kept, self.upper)
            if kept:
                blas.add_inner_products(corner, above, -1)

        cholesky_with_jitter(corner.T, refill, size * self._matrix.diagonal().max())

    def solve(self, vector: NDArray) -> NDArray:
        return _solve_in_order(self.upper, self.order, vector)

    def _plan(self, shift: NDArray) -> tuple[int, NDArray]:
        """How many leading rows stay, and the rows that follow, whose columns are put in place."""
        size, wanted = len(self.order), np.isfinite(shift)
        if len(shift) < _WORTH_KEEPING:
            return 0, np.flatnonzero(wanted)
        if size == len(shift):
            negligible = _NEGLIGIBLE * self.upper.diagonal().min() ** 2
            changed = np.abs(shift[self.order] - self._shift) > negligible
            kept = int(changed.argmax()) if changed.any() else size
            # Keeping half of the rows saves an eighth of the work, and the copying costs as much.
            if kept > 0.6 * size:
                columns = kept + np.flatnonzero(wanted[self.order[kept:]])
                if len(columns) < size - kept:
                    self.upper[:kept, kept : kept + len(columns)] = self.upper[:kept, columns]
                return kept, self.order[columns]
        # Sorting by powers of ten leaves runs of increasing rows, which are quicker to copy.
        sizes = np.floor(np.log10(shift))
        return 0, np.argsort(sizes, kind="stable")[: np.count_nonzero(wanted)]


@compiled
def _copy_upper(matrix: NDArray, order: NDArray, shift: NDArray, first: int, out: NDArray) -> None:
    for i in range(first, len(order)):
        source, target, columns = matrix[order[i]], out[i, i:], order[i:]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]
        target[0] += shift[i]


@compiled
def _solve_in_order(upper: NDArray, order: NDArray, vector: NDArray) -> NDArray:
    ordered, out = vector[order], np.zeros(len(vector))
    triangles.solve(upper, ordered)
    for i in range(len(order)):
        out[order[i]] = ordered[i]
    return out
