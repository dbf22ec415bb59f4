"""From a kernel and training rows to a Gram matrix, and from coefficients to a fitted function."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench import memory
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.dot_product import Linear
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.gram import FeatureGram, Gram, KernelGram, StoredGram
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, SparseRows, as_tensor, take_rows
from kernelbench.linalg.tiles import fill_symmetric, zeros
from kernelbench.solvers.svm.functions import (
    Coefficients,
    FittedFunction,
    KernelExpansion,
    LinearFunction,
)

#: With this many columns an entry costs more to compute again than to keep.
_WIDE = 200


class Group(NamedTuple):
    """Training rows that take part in the same machines, and their coefficients there."""

    rows: NDArray
    machines: NDArray
    coefficients: NDArray


class Basis:
    """A kernel on training rows, in the form that suits it.

    Parameters
    ----------
    budget : float
        Bytes that kernel values may take. ``spare`` is what this form leaves for the solver.
    reused : bool
        Whether many problems will be solved, which makes it worth keeping the whole matrix.
    """

    @staticmethod
    def of(kernel: Kernel, sample: Sample, budget: float, reused: bool) -> "Basis":
        x, weights, (n, width) = sample.x, sample.weights, sample.x.shape
        stored_width = x.matrix.nnz / n if isinstance(x, SparseRows) else width
        memory.require(8 * n * (5 * stored_width + 60), f"An SVM on {n:,} rows")
        if any(part.indefinite for part in kernel.walk()):
            return _Projected(kernel, x, weights, budget)
        with torch.no_grad():
            features = kernel.features(x)
        if features is not None:
            return _Linear(kernel, x, features, budget, reused)
        return Basis(kernel, x, *_gram(kernel, x, budget, reused))

    def __init__(self, kernel: Any, x: Rows, gram: Gram, spare: float) -> None:
        self.kernel, self.x, self.gram, self.spare = kernel, x, gram, spare

    def function(self, groups: list[Group], intercepts: NDArray) -> FittedFunction:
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
    if (reused or x.shape[1] >= _WIDE) and size <= budget / 2:
        with torch.no_grad():
            matrix = fill_symmetric(zeros(len(x), len(x)), kernel.bind(Pairs(x, x)))
        return StoredGram(matrix.numpy()), budget - size
    return KernelGram(kernel, x), budget


class Precomputed(Basis):
    """The user's own Gram matrix, of which the rows ``kept`` are trained on."""

    def __init__(self, matrix: Rows, kept: NDArray, budget: float) -> None:
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"A precomputed kernel must be square, got {tuple(matrix.shape)}")
        values = matrix[:].numpy()
        # A random projection finds asymmetry without a second n×n matrix.
        probe = torch.from_numpy(np.random.default_rng(0).normal(size=len(values)))
        right, left = matrix[:] @ probe, probe @ matrix[:]
        if (right - left).norm() > 1e-5 * right.norm() or (values.diagonal() < 0).any():
            raise ValueError("A precomputed kernel must be symmetric and positive semi-definite")
        super().__init__(None, matrix, StoredGram(values, kept), budget)
        self.kept = kept

    def function(self, groups: list[Group], intercepts: NDArray) -> FittedFunction:
        weights = np.zeros((len(self.x), len(intercepts)))
        weights[self.kept] = self._dense(groups, len(intercepts))
        return LinearFunction(None, weights, intercepts)


class _Linear(Basis):
    """Features are centred: as Σβ = 0 that moves only the intercept, and it saves digits."""

    def __init__(
        self, kernel: Kernel, x: Rows, features: Rows, budget: float, reused: bool
    ) -> None:
        n, width = features.shape
        self.centre = np.zeros(width)
        if isinstance(features, torch.Tensor):
            self.centre = features.numpy().mean(0)
            features = as_tensor(features.numpy() - self.centre)
        self.features = features
        if isinstance(features, torch.Tensor) and width < max(n / 2, _WIDE):
            super().__init__(kernel, x, FeatureGram(features.numpy()), budget)
        else:
            super().__init__(kernel, x, *_gram(Linear(), features, budget, reused))

    def function(self, groups: list[Group], intercepts: NDArray) -> FittedFunction:
        coefficients = self._dense(groups, len(intercepts))
        if isinstance(self.features, SparseRows):
            weights = self.features.matrix.T @ coefficients
        else:
            weights = (self.features.T @ torch.from_numpy(coefficients)).numpy()
        return LinearFunction(self.kernel, weights, intercepts - self.centre @ weights)


class _Projected(Basis):
    """An indefinite K is replaced by KP, where P projects away its negative eigenvectors.

    Prediction uses the same projection, so on the training rows it is the function that was fitted.
    Rows are scaled by √weight first, so that a weight of 2 equals a repeated row.
    """

    def __init__(self, kernel: Kernel, x: Rows, weights: NDArray, budget: float) -> None:
        n = len(x)
        task, needed = f"Making {kernel!r} positive semi-definite on {n:,} rows", 32 * n * n
        if needed > budget:
            raise MemoryError(
                f"{task} needs {memory.size_text(needed)}, but the budget is "
                f"{memory.size_text(budget)}. Raise memory_mb, or use another kernel."
            )
        self.root = torch.from_numpy(np.sqrt(weights))[:, None]
        matrix = torch.from_numpy(KernelGram(kernel, x).matrix())
        values, vectors = torch.linalg.eigh(matrix.mul_(self.root).mul_(self.root.T))
        negative = values < -1e-14 * n * values.abs().max()
        self.removed = vectors[:, negative]
        if negative.any():
            warnings.warn(
                f"{kernel!r} is not positive semi-definite on these rows, and was replaced by the "
                f"nearest such matrix: a change of {values[negative].norm() / values.norm():.2%} "
                f"in Frobenius norm (lowest eigenvalue {values[0]:.3g}).",
                stacklevel=5,
            )
        factor = vectors.mul_(values.clamp_min(0).sqrt()).div_(self.root)
        torch.mm(factor, factor.T, out=matrix)
        super().__init__(kernel, x, StoredGram(matrix.numpy()), budget / 2)

    def function(self, groups: list[Group], intercepts: NDArray) -> FittedFunction:
        scaled = torch.from_numpy(self._dense(groups, len(intercepts))) / self.root
        projected = (scaled - self.removed @ (self.removed.T @ scaled)) * self.root
        everything = Group(np.arange(len(self.x)), np.arange(len(intercepts)), projected.numpy())
        return super().function([everything], intercepts)
