"""From a kernel and training rows to a Gram matrix, and from coefficients to a fitted function."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench import memory
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.dot_product import Linear
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.explicit import FeatureGram
from kernelbench.linalg.gram import Gram, KernelGram, StoredGram
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, SparseRows, as_tensor, take_rows
from kernelbench.linalg.threads import for_kernel_values
from kernelbench.linalg.tiles import fill, fill_symmetric, zeros
from kernelbench.solvers.svm.definite import CHECKED_ROWS, Projection, is_semi_definite
from kernelbench.solvers.svm.functions import (
    Coefficients,
    FittedFunction,
    KernelExpansion,
    LinearFunction,
)

#: With this many columns an entry costs more to compute again than to keep.
_WIDE = 200
#: With this few rows, the whole matrix costs less than asking for its parts.
_FEW = 500


class Group(NamedTuple):
    """Training rows that take part in the same machines, and their coefficients there."""

    rows: NDArray
    machines: NDArray
    coefficients: NDArray


class Basis:
    """A kernel on training rows, in the form that suits it.

    ``spare`` is the bytes that this form leaves for the solver.
    """

    @staticmethod
    def of(kernel: Kernel, sample: Sample, budget: float, reused: bool, balanced: bool) -> "Basis":
        """Choose the form.

        Parameters
        ----------
        budget : float
            Bytes that kernel values may take.
        reused : bool
            Whether many problems will be solved, which makes it worth keeping the whole matrix.
        balanced : bool
            Whether Σβ will be 0.
        """
        x, (n, width) = sample.x, sample.x.shape
        stored_width = x.matrix.nnz / n if isinstance(x, SparseRows) else width
        memory.require(8 * n * (5 * stored_width + 60), f"An SVM on {n:,} rows")
        with torch.no_grad():
            features = kernel.features(x)
        if features is not None:
            return _Linear(kernel, x, features, budget, reused, balanced)
        if any(part.indefinite for part in kernel.walk()):
            return _Projected(kernel, sample, KernelGram(kernel, x), budget)
        is_known = kernel.is_known_definite
        gram, spare = _gram(kernel, x, budget, reused or not (is_known or n > CHECKED_ROWS))
        if is_known or is_semi_definite(gram):
            return Basis(kernel, x, gram, spare)
        return _Projected(kernel, sample, gram, spare)

    def __init__(self, kernel: Any, x: Rows, gram: Gram, spare: float) -> None:
        self.kernel, self.x, self.gram, self.spare = kernel, x, gram, spare

    def function(
        self, groups: list[Group], intercepts: NDArray, weights: NDArray | None = None
    ) -> FittedFunction:
        """``weights`` are those of the features, if the solver has them."""
        support = np.concatenate([group.rows for group in groups])
        blocks = [Coefficients(group.machines, group.coefficients) for group in groups]
        centres = take_rows(self.x, torch.from_numpy(support))
        return KernelExpansion(self.kernel, centres, blocks, intercepts)

    def _dense(self, groups: list[Group], n_machines: int) -> NDArray:
        coefficients = np.zeros((len(self.gram.diagonal), n_machines))
        for rows, machines, values in groups:
            coefficients[np.ix_(rows, machines)] = values
        return coefficients


def _gram(kernel: Kernel, x: Rows, budget: float, reused: bool) -> tuple[Gram, float]:
    size = 8 * len(x) ** 2
    if (reused or x.shape[1] >= _WIDE or len(x) <= _FEW) and size <= budget / 2:
        # Only a known formula can be relied on to be symmetric.
        write = fill_symmetric if kernel.is_known_definite and len(x) > _FEW else fill
        with torch.no_grad(), for_kernel_values(len(x) ** 2, x.shape[1]):
            matrix = write(zeros(len(x), len(x)), kernel.bind(Pairs(x, x)))
        return StoredGram(matrix.numpy()), budget - size
    return KernelGram(kernel, x), budget


class Precomputed(Basis):
    """The user's own Gram matrix, of which the rows that have weight are trained on."""

    def __init__(self, matrix: Rows, sample: Sample, budget: float) -> None:
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"A precomputed kernel must be square, got {tuple(matrix.shape)}")
        self.kept, self.projection = sample.positions, None
        gram = StoredGram(matrix[:].numpy(), self.kept)
        if not is_semi_definite(gram, most_rows=None):
            self.projection = Projection("The precomputed kernel", gram, sample.weights, budget)
            gram, budget = self.projection.gram, budget / 2
        super().__init__(None, matrix, gram, budget)

    def function(
        self, groups: list[Group], intercepts: NDArray, weights: NDArray | None = None
    ) -> FittedFunction:
        own = self._dense(groups, len(intercepts))
        by_column = np.zeros((len(self.x), len(intercepts)))
        by_column[self.kept] = self.projection(own) if self.projection else own
        return LinearFunction(None, by_column, intercepts)


class _Linear(Basis):
    """If Σβ = 0 the features are centred, which moves only the intercept, and saves digits."""

    def __init__(
        self, kernel: Kernel, x: Rows, features: Rows, budget: float, reused: bool, balanced: bool
    ) -> None:
        n, width = features.shape
        self.centre = np.zeros(width)
        if isinstance(features, torch.Tensor) and balanced:
            self.centre = features.numpy().mean(0)
            features = as_tensor(features.numpy() - self.centre)
        self.features = features
        if isinstance(features, torch.Tensor) and width < max(n / 2, _WIDE):
            super().__init__(kernel, x, FeatureGram(features.contiguous().numpy()), budget)
        else:
            super().__init__(kernel, x, *_gram(Linear(), features, budget, reused))

    def function(
        self, groups: list[Group], intercepts: NDArray, weights: NDArray | None = None
    ) -> FittedFunction:
        if weights is None:
            weights = np.zeros((len(self.centre), len(intercepts)))
            for rows, machines, values in groups:
                own = take_rows(self.features, torch.from_numpy(rows))
                is_sparse = isinstance(own, SparseRows)
                sums = own.matrix.T @ values if is_sparse else (own.T @ as_tensor(values)).numpy()
                weights[:, machines] += sums
        return LinearFunction(self.kernel, weights, intercepts - self.centre @ weights)


class _Projected(Basis):
    """For a kernel that is not positive semi-definite. Every row is a centre of the function."""

    def __init__(self, kernel: Kernel, sample: Sample, gram: Gram, budget: float) -> None:
        self.projection = Projection(repr(kernel), gram, sample.weights, budget)
        super().__init__(kernel, sample.x, self.projection.gram, budget / 2)

    def function(
        self, groups: list[Group], intercepts: NDArray, weights: NDArray | None = None
    ) -> FittedFunction:
        projected = self.projection(self._dense(groups, len(intercepts)))
        everything = Group(np.arange(len(self.x)), np.arange(len(intercepts)), projected)
        return super().function([everything], intercepts)
