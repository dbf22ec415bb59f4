"""From a kernel and training rows to a Gram matrix, and from solutions to a fitted function."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray

from kernelbench import memory, progress
from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.dot_product import Linear
from kernelbench.kernels.rows import (
    Rows,
    SparseRows,
    as_rows,
    as_tensor,
    fill_symmetric,
    multiply,
    take_rows,
    zeros,
)
from kernelbench.solvers.svm.gram import FeatureGram, Gram, KernelGram, PairGram, StoredGram
from kernelbench.solvers.svm.problem import Problem, Solution
from kernelbench.solvers.svm.rounds import solve
from kernelbench.solvers.threads import map_in_threads, worker_count

#: With this many columns an entry costs more to compute again than to keep.
_WIDE = 200
_ONLY_LINEAR = "coef_ exists only for a linear kernel"


class Machine(NamedTuple):
    """One dual problem, on some of the training rows."""

    rows: NDArray
    problem: Problem
    #: For a pair of classes, how many of ``rows`` are of the first.
    split: int = 0


class Group(NamedTuple):
    """Training rows that take part in the same machines, and their coefficients there."""

    rows: NDArray
    machines: NDArray
    coefficients: NDArray


def solve_machines(
    machines: Sequence[Machine],
    gram: Gram,
    budget: float,
    starts: Sequence[NDArray | None] | None = None,
) -> list[Solution]:
    class_blocks: dict[Any, NDArray] = {}
    sizes = {m.rows[0]: m.split for m in machines} | {
        m.rows[m.split]: len(m.rows) - m.split for m in machines
    }
    kept = 8 * sum(size**2 for size in sizes.values())
    shares = len(machines) > 1 and kept <= budget / 4
    share = (budget - kept * shares) / worker_count(len(machines))
    with progress.task("Fitting SVMs", len(machines) if len(machines) > 1 else None) as task:

        def solve_one(number: int) -> Solution:
            rows, problem, split = machines[number]
            if shares and isinstance(gram, KernelGram):
                part: Gram = PairGram(gram, rows, split, class_blocks)
            else:
                part = gram.subset(rows) if len(machines) > 1 else gram
            solution = solve(problem, part, share, starts[number] if starts else None)
            task.advance()
            return solution

        return map_in_threads(solve_one, range(len(machines)))


@dataclass(frozen=True)
class KernelExpansion:
    """f(x) = Σ β_i k(x, x_i) + intercept, for each machine."""

    kernel: Kernel
    support: Rows
    groups: list[Group]
    intercepts: NDArray

    @torch.no_grad()
    def __call__(self, x: Rows) -> NDArray:
        values = np.tile(self.intercepts, (len(x), 1))
        if len(self.support):
            block = self.kernel.bind(Pairs(x, self.support))
            for rows, machines, coefficients in self.groups:
                columns = torch.from_numpy(rows)
                values[:, machines] += multiply(
                    lambda down, across: block(down, columns[across]),  # noqa: B023 (called here)
                    len(x),
                    as_tensor(coefficients),
                ).numpy()
        return values

    def slopes(self, n_columns: int) -> NDArray:
        raise AttributeError(_ONLY_LINEAR)


@dataclass(frozen=True)
class LinearFunction:
    """f(x) = features(x) @ weights + intercept. Without a kernel, x is its own features."""

    kernel: Kernel | None
    weights: NDArray
    intercepts: NDArray

    @torch.no_grad()
    def __call__(self, x: Rows) -> NDArray:
        features: Any = x if self.kernel is None else self.kernel.features(x)
        if isinstance(features, SparseRows):
            return features.matrix @ self.weights + self.intercepts
        return (features @ as_tensor(self.weights)).numpy() + self.intercepts

    def slopes(self, n_columns: int) -> NDArray:
        if self.kernel is None:
            raise AttributeError(_ONLY_LINEAR)
        unit_rows = as_rows(scipy.sparse.eye_array(n_columns))
        return replace(self, intercepts=np.zeros(1))(unit_rows).T


FittedFunction = KernelExpansion | LinearFunction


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
    def of(kernel: Kernel, x: Rows, weights: NDArray, budget: float, reused: bool) -> "Basis":
        n, width = x.shape
        stored_width = x.matrix.nnz / n if isinstance(x, SparseRows) else width
        memory.require(8 * n * (5 * stored_width + 60), f"An SVM on {n:,} rows")
        if any(part.indefinite for part in kernel.walk()):
            return _Repaired(kernel, x, weights, budget)
        with torch.no_grad():
            features = kernel.features(x)
        if features is not None:
            return _Linear(kernel, x, features, budget, reused)
        return Basis(kernel, x, *_gram(kernel, x, budget, reused))

    def __init__(self, kernel: Any, x: Rows, gram: Gram, spare: float) -> None:
        self.kernel, self.x, self.gram, self.spare = kernel, x, gram, spare

    def function(self, groups: list[Group], intercepts: NDArray) -> FittedFunction:
        support = np.concatenate([group.rows for group in groups])
        ends = np.cumsum([len(group.rows) for group in groups])
        renumbered = [
            group._replace(rows=np.arange(end - len(group.rows), end))
            for group, end in zip(groups, ends, strict=True)
        ]
        rows: Any = self.x
        return KernelExpansion(
            self.kernel, take_rows(rows, torch.from_numpy(support)), renumbered, intercepts
        )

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


class _Repaired(Basis):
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
