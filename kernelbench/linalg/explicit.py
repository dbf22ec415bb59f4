"""Gram matrices that can be factorised: dense diagonal blocks, or a product of narrow features."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench.linalg import blas, triangles
from kernelbench.linalg.cholesky import cholesky_in_place
from kernelbench.linalg.compiled import compiled
from kernelbench.linalg.rows import dense_products
from kernelbench.linalg.shifted import ShiftedCholesky
from kernelbench.linalg.threads import for_kernel_values
from kernelbench.linalg.vectors import add_multiple, times_vector, transposed_times_vector

#: Applies (K + diag(shift))⁻¹ to a vector. It is valid until the next is asked for.
Solver: TypeAlias = Callable[[NDArray], NDArray]

#: From this many rows, LAPACK makes up for the cost of calling it.
LAPACK_ROWS = 90
#: The Woodbury identity cancels as the shift goes to 0, so it is kept above this share of K.
#: Callers refine their solutions.
_LEAST_SHIFT = 1e-11


class DenseBlocks:
    """A block-diagonal matrix.

    Attributes
    ----------
    values : ndarray
        Each block's entries, one block after another.
    starts : ndarray of shape (n_blocks + 1,)
        Each block's first row, and then the number of rows.
    factor : ShiftedCholesky or None
        For a single large block, the latest factorisation.
    """

    def __init__(self, values: NDArray, starts: NDArray | None = None) -> None:
        self.starts = np.array([0, len(values)]) if starts is None else starts
        self.values = values.ravel()
        self.diagonal = _diagonal(self.values, self.starts)
        size = len(self.diagonal)
        is_large = len(self.starts) == 2 and size >= LAPACK_ROWS
        self.factor = ShiftedCholesky(self.values.reshape(size, size)) if is_large else None

    def dot(self, beta: NDArray) -> NDArray:
        return _dot(self.values, self.starts, beta)

    def solver(self, shift: NDArray) -> Solver:
        if self.factor is not None:
            self.factor.update(shift)
            return self.factor.solve
        factors = _factorise(self.values, self.starts, shift)
        return lambda vector: _solve(factors, self.starts, vector)


class FeatureGram:
    """K = ZZᵀ for a narrow Z, so that nothing costs more than O(n d²)."""

    def __init__(self, features: NDArray) -> None:
        self.features = features
        self.diagonal = np.einsum("ij,ij->i", features, features)

    def subset(self, rows: NDArray) -> "FeatureGram":
        return FeatureGram(self.features[rows])

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        features = torch.from_numpy(self.features.astype(dtype, copy=False))
        with for_kernel_values(len(features) ** 2, features.shape[1]):
            return dense_products(features, features.clone()).numpy()  # NumPy's AAᵀ is slower.

    def dot(self, beta: NDArray, rows: NDArray | None = None, dtype: Any = np.float64) -> NDArray:
        features = self.features if rows is None else self.features[rows]
        return times_vector(features, transposed_times_vector(self.features, beta))

    def accurate_dot(self, beta: NDArray) -> NDArray:
        return self.dot(beta)  # The same sums as in the model's weights.

    def solver(self, shift: NDArray) -> Solver:
        """By the Woodbury identity."""
        features = self.features
        reciprocal = 1 / (shift + _LEAST_SHIFT * self.diagonal.max() + 1e-300)
        weighted = torch.from_numpy(features * np.sqrt(reciprocal)[:, None])
        core = torch.eye(features.shape[1], dtype=torch.float64)
        blas.add_inner_products(core, weighted)
        if not cholesky_in_place(core.T):
            raise ArithmeticError("The Woodbury identity has lost all its digits")

        def solve(vector: NDArray) -> NDArray:
            direction = transposed_times_vector(features, reciprocal * vector)
            triangles.solve(core.numpy(), direction)
            return reciprocal * (vector - times_vector(features, direction))

        return solve


ExplicitGram: TypeAlias = DenseBlocks | FeatureGram


@compiled
def block_at(values: NDArray, offset: int, size: int) -> NDArray:
    return values[offset : offset + size * size].reshape(size, size)


@compiled
def _diagonal(values: NDArray, starts: NDArray) -> NDArray:
    out, offset = np.empty(starts[-1]), 0
    for block in range(len(starts) - 1):
        first, size = starts[block], starts[block + 1] - starts[block]
        for i in range(size):
            out[first + i] = values[offset + i * (size + 1)]
        offset += size * size
    return out


@compiled
def _dot(values: NDArray, starts: NDArray, beta: NDArray) -> NDArray:
    out, offset = np.zeros(len(beta)), 0
    for block in range(len(starts) - 1):
        first, size = starts[block], starts[block + 1] - starts[block]
        own = slice(first, first + size)
        add_multiple(
            out[own], 1.0, transposed_times_vector(block_at(values, offset, size), beta[own])
        )
        offset += size * size
    return out


@compiled
def _factorise(values: NDArray, starts: NDArray, shift: NDArray) -> NDArray:
    factors, offset = values.copy(), 0
    for block in range(len(starts) - 1):
        first, size = starts[block], starts[block + 1] - starts[block]
        upper, largest = block_at(factors, offset, size), 0.0
        for i in range(size):
            largest = max(largest, upper[i, i])
        ridge = 2e-16 * size * largest + 1e-300  # More than rounding can take from a pivot.
        for i in range(size):
            upper[i, i] += shift[first + i] + ridge
        triangles.factorise(upper, size, ridge)
        offset += size * size
    return factors


@compiled
def _solve(factors: NDArray, starts: NDArray, vector: NDArray) -> NDArray:
    out, offset = vector.copy(), 0
    for block in range(len(starts) - 1):
        first, size = starts[block], starts[block + 1] - starts[block]
        triangles.solve(block_at(factors, offset, size), out[first : first + size])
        offset += size * size
    return out
