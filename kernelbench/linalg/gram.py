"""The matrix K in three forms: computed on demand, stored, or as a product of features."""

import copy
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg.blas import dtrsv

from kernelbench.linalg.cholesky import cholesky_with_jitter
from kernelbench.linalg.pairs import BlockKernel, Pairs
from kernelbench.linalg.rows import Rows
from kernelbench.linalg.tiles import Block, Index, fill, multiply

#: Applies (K + diag(shift))⁻¹ to a vector.
Solver: TypeAlias = Callable[[NDArray], NDArray]


class Gram(Protocol):
    """A symmetric positive semi-definite matrix. ``dtype`` is the precision that will do."""

    diagonal: NDArray

    def subset(self, rows: NDArray) -> "Gram":
        """K[rows][:, rows], without copying more than the rows."""

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        """The whole matrix, which must not be modified."""

    def dot(self, beta: NDArray, rows: NDArray | None = None, dtype: Any = np.float64) -> NDArray:
        """K[rows] @ beta, at a cost that follows the non-zeros of beta."""


class KernelGram:
    """Computes each block from the kernel when it is needed, and keeps nothing."""

    def __init__(self, kernel: BlockKernel, x: Rows) -> None:
        self._kernel, self._x = kernel, x
        self._blocks: dict[Any, Block] = {}
        self._rows: torch.Tensor | None = None
        with torch.no_grad():
            self.diagonal = kernel.diagonal(x).numpy()

    def subset(self, rows: NDArray) -> "KernelGram":
        part = copy.copy(self)
        part._rows, part.diagonal = self._locate(rows), self.diagonal[rows]
        return part

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        return self.between(self, dtype)

    def between(self, other: "KernelGram", dtype: Any) -> NDArray:
        """The block with this subset's rows and another's columns."""
        out = torch.from_numpy(np.empty((len(self.diagonal), len(other.diagonal)), dtype))
        return fill(out, self._blocks_with(other, dtype)).numpy()

    def dot(self, beta: NDArray, rows: NDArray | None = None, dtype: Any = np.float64) -> NDArray:
        target, used = self if rows is None else self.subset(rows), np.flatnonzero(beta)
        block = target._blocks_with(self.subset(used), dtype)
        return multiply(block, len(target.diagonal), torch.from_numpy(beta[used])).numpy()

    def _blocks_with(self, other: "KernelGram", dtype: Any) -> Block:
        block = self._block(dtype)
        return lambda rows, columns: block(self._locate(rows), other._locate(columns))

    def _locate(self, rows: Any) -> Any:
        index: Index = rows if isinstance(rows, slice) else torch.from_numpy(rows)
        return index if self._rows is None else self._rows[index]

    @torch.no_grad()
    def _block(self, dtype: Any) -> Block:
        precision: Literal["single", "double"] = "single" if dtype == np.float32 else "double"
        if precision not in self._blocks:
            self._blocks[precision] = self._kernel.bind(Pairs(self._x, self._x, precision))
        return self._blocks[precision]


class PairGram:
    """The rows of two classes. A class's block with itself serves every pair that it is in."""

    def __init__(
        self, whole: KernelGram, rows: NDArray, split: int, shared: dict[Any, NDArray]
    ) -> None:
        both = whole.subset(rows)
        self.diagonal, self.subset, self.dot = both.diagonal, both.subset, both.dot
        self._classes = {part[0]: whole.subset(part) for part in np.split(rows, [split])}
        self._shared = shared

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        for name, gram in self._classes.items():
            if (name, dtype) not in self._shared:
                self._shared[name, dtype] = gram.matrix(dtype)
        first, second = self._classes.values()
        own = [self._shared[name, dtype] for name in self._classes]
        return _assemble(own[0], first.between(second, dtype), own[1])


class StoredGram:
    """Some or all rows of a matrix that is in memory."""

    def __init__(self, matrix: NDArray, rows: NDArray | None = None) -> None:
        self._matrix = matrix
        self._rows = np.arange(len(matrix)) if rows is None else rows
        self._whole = rows is None
        self.diagonal = matrix.diagonal()[self._rows].astype(np.float64)

    def subset(self, rows: NDArray) -> "StoredGram":
        return StoredGram(self._matrix, self._rows[rows])

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        if self._whole:
            return self._matrix.astype(dtype, copy=False)
        return _gather(self._matrix, self._rows, np.empty((len(self._rows),) * 2, dtype))

    def dot(self, beta: NDArray, rows: NDArray | None = None, dtype: Any = np.float64) -> NDArray:
        wanted = self._rows if rows is None else self._rows[rows]
        return _combine_rows(self._matrix, self._rows, beta, wanted)

    def solver(self, shift: NDArray, work: NDArray | None = None) -> Solver:
        """Factorise K + diag(shift), in ``work`` if that is given."""
        factor = np.empty((len(shift),) * 2) if work is None else work
        cholesky_with_jitter(
            torch.from_numpy(factor),
            lambda: _copy_lower(self._matrix, self._rows, shift, factor),
            len(shift) * self.diagonal.max(),
        )
        return _substitution(factor)


class FeatureGram:
    """K = ZZᵀ for a narrow Z, so that nothing costs more than O(n d²)."""

    def __init__(self, features: NDArray) -> None:
        self.features = features
        self.diagonal = np.einsum("ij,ij->i", features, features)

    def subset(self, rows: NDArray) -> "FeatureGram":
        return FeatureGram(self.features[rows])

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        features = torch.from_numpy(self.features.astype(dtype, copy=False))
        return (features @ features.T).numpy()

    def dot(self, beta: NDArray, rows: NDArray | None = None, dtype: Any = np.float64) -> NDArray:
        features = self.features if rows is None else self.features[rows]
        return _times_vector(features, _transposed_times_vector(self.features, beta))

    def solver(self, shift: NDArray, work: NDArray | None = None) -> Solver:
        """By the Woodbury identity."""
        features = self.features
        # The identity cancels as the shift goes to 0. Callers refine, so a floor costs nothing.
        reciprocal = 1 / (shift + 1e-11 * self.diagonal.max() + 1e-300)
        weighted = torch.from_numpy(features) * torch.from_numpy(reciprocal)[:, None]
        core = StoredGram((weighted.T @ torch.from_numpy(features)).numpy())
        solve_core = core.solver(np.ones(features.shape[1]))

        def solve(vector: NDArray) -> NDArray:
            direction = solve_core(_transposed_times_vector(features, reciprocal * vector))
            return reciprocal * (vector - _times_vector(features, direction))

        return solve


ExplicitGram: TypeAlias = StoredGram | FeatureGram


def explicit(gram: Gram) -> ExplicitGram:
    """The cheapest form that can be factorised."""
    if isinstance(gram, FeatureGram) and len(gram.diagonal) > 2 * gram.features.shape[1] + 50:
        return gram
    return StoredGram(gram.matrix())


def _substitution(factor: NDArray) -> Solver:
    # dtrsv has no threads to wake, and reads the transpose of a row-major factor in place.
    upper = factor.T
    return lambda vector: dtrsv(upper, dtrsv(upper, vector, trans=1), overwrite_x=1)


# NumPy's products would wake a second thread pool, and its fancy indexing is several times slower.
_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})


@_compiled
def _gather(matrix: NDArray, rows: NDArray, out: NDArray) -> NDArray:
    for i, row in enumerate(rows):
        source, target = matrix[row], out[i]
        for j in range(len(rows)):
            target[j] = source[np.uint64(rows[j])]
    return out


@_compiled
def _assemble(first: NDArray, cross: NDArray, second: NDArray) -> NDArray:
    """[[first, cross], [crossᵀ, second]]"""
    m, n = cross.shape
    out = np.empty((m + n, m + n), cross.dtype)
    for i in range(m):
        left, right = out[i, :m], out[i, m:]
        for j in range(m):
            left[j] = first[i, j]
        for j in range(n):
            right[j] = cross[i, j]
    for i in range(n):
        left, right = out[m + i, :m], out[m + i, m:]
        for j in range(m):
            left[j] = cross[j, i]
        for j in range(n):
            right[j] = second[i, j]
    return out


@_compiled
def _copy_lower(matrix: NDArray, rows: NDArray, shift: NDArray, out: NDArray) -> None:
    for i, row in enumerate(rows):
        source, target = matrix[row], out[i]
        for j in range(i + 1):
            target[j] = source[np.uint64(rows[j])]
        target[i] += shift[i]


@_compiled
def _combine_rows(matrix: NDArray, rows: NDArray, weights: NDArray, wanted: NDArray) -> NDArray:
    """(weights @ matrix[rows])[wanted]"""
    if 4 * len(wanted) > matrix.shape[1]:
        spread = np.zeros(len(matrix))
        spread[rows] = weights
        return _transposed_times_vector(matrix, spread)[wanted]
    out = np.zeros(len(wanted))
    for row, weight in zip(rows, weights):  # noqa: B905 (numba's zip has no strict=)
        if weight:
            source = matrix[row]
            for j in range(len(wanted)):
                out[j] += weight * source[np.uint64(wanted[j])]
    return out


@_compiled
def _transposed_times_vector(matrix: NDArray, vector: NDArray) -> NDArray:
    out = np.zeros(matrix.shape[1])
    for i, weight in enumerate(vector):
        if weight:
            row = matrix[i]
            for j in range(len(out)):
                out[j] += weight * row[j]
    return out


@_compiled
def _times_vector(matrix: NDArray, vector: NDArray) -> NDArray:
    out = np.empty(len(matrix))
    for i in range(len(out)):
        row, total = matrix[i], 0.0
        for j in range(len(vector)):
            total += row[j] * vector[j]
        out[i] = total
    return out
