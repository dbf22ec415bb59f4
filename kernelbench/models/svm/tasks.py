"""Regression and classification as dual problems, and their solutions as a model's attributes."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_class_weight

from kernelbench import memory
from kernelbench.kernels.expressions import as_kernel
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import as_rows
from kernelbench.models import validation
from kernelbench.solvers.svm import Problem, Solution
from kernelbench.solvers.svm.basis import Basis, Group, Precomputed
from kernelbench.solvers.svm.machines import Machine


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, str) and kernel == "precomputed"


def memory_budget(memory_mb: Any) -> float:
    """In bytes."""
    return min(validation.number("memory_mb", memory_mb) * 2**20, memory.available_bytes() / 2)


class Task:
    """Validated training data. ``sample`` holds the rows that have weight."""

    def __init__(self, X: Any, y: NDArray, weights: NDArray, names: list[str] | None) -> None:
        self.X, self._rows = X, as_rows(X)
        self.sample = Sample(self._rows, y, weights, names).subset(np.flatnonzero(weights))

    def basis(self, kernel: Any, budget: float, reused: bool = False) -> Basis:
        if is_precomputed(kernel):
            return Precomputed(self._rows, self.sample.positions, budget)
        return Basis.of(as_kernel(kernel).adapted(self.sample), self.sample, budget, reused)

    def attributes(
        self, basis: Basis, machines: list[Machine], solutions: list[Solution]
    ) -> dict[str, Any]:
        """The fitted attributes of an estimator."""
        groups = self._groups(machines, solutions)
        function = basis.function(groups, np.array([s.intercept for s in solutions]))
        support = self.sample.positions[np.concatenate([group.rows for group in groups])]
        return {
            "kernel_": "precomputed" if basis.kernel is None else basis.kernel,
            "function_": function,
            "support_": support,
            "support_vectors_": np.empty((0, 0)) if basis.kernel is None else self.X[support],
            "n_support_": np.array([len(group.rows) for group in groups]),
            "dual_coef_": np.concatenate([group.coefficients for group in groups]).T,
            "intercept_": function.intercepts,
            "duality_gap_": max(solution.gap for solution in solutions),
        }

    def _groups(self, machines: list[Machine], solutions: list[Solution]) -> list[Group]:
        raise NotImplementedError


class RegressionTask(Task):
    """ε-insensitive regression, as one machine on all rows."""

    def machines(self, C: float, epsilon: float) -> list[Machine]:
        problem = Problem.regression(self.sample.y, C * self.sample.weights, epsilon)
        return [Machine(np.arange(len(problem)), problem)]

    def attributes(
        self, basis: Basis, machines: list[Machine], solutions: list[Solution]
    ) -> dict[str, Any]:
        own = {"epsilon_": machines[0].problem.epsilon}
        return super().attributes(basis, machines, solutions) | own

    def _groups(self, machines: list[Machine], solutions: list[Solution]) -> list[Group]:
        beta = solutions[0].beta
        return [Group(np.flatnonzero(beta), np.array([0]), beta[beta != 0, None])]


class ClassificationTask(Task):
    """One machine for each pair of classes, oriented and ordered as in scikit-learn."""

    def __init__(
        self, X: Any, y: NDArray, weights: NDArray, names: list[str] | None, class_weight: Any
    ) -> None:
        classes, labels = np.unique(y, return_inverse=True)
        totals = np.bincount(labels, weights)
        class_weights = _class_weights(class_weight, classes, y, totals)
        present = totals * class_weights > 0
        if np.count_nonzero(present) < 2:
            raise ValueError(
                f"Classification needs at least two classes, but the rows that have weight hold "
                f"{np.count_nonzero(present)} class: {classes[present].tolist()}"
            )
        self.classes, self.class_weights = classes[present], class_weights[present]
        super().__init__(X, (np.cumsum(present) - 1)[labels], weights * present[labels], names)

    def machines(self, C: float) -> list[Machine]:
        labels = self.sample.y
        costs = C * self.sample.weights * self.class_weights[labels]
        if len(self.classes) == 2:
            return [Machine(np.arange(len(labels)), Problem.classification(labels == 1, costs))]
        members = [np.flatnonzero(labels == label) for label in range(len(self.classes))]
        machines = []
        for first, second in itertools.combinations(members, 2):
            rows = np.concatenate([first, second])
            problem = Problem.classification(np.arange(len(rows)) < len(first), costs[rows])
            machines.append(Machine(rows, problem, len(first)))
        return machines

    def attributes(
        self, basis: Basis, machines: list[Machine], solutions: list[Solution]
    ) -> dict[str, Any]:
        own = {"classes_": self.classes, "class_weight_": self.class_weights}
        return super().attributes(basis, machines, solutions) | own

    def _groups(self, machines: list[Machine], solutions: list[Solution]) -> list[Group]:
        labels, (first, second) = self.sample.y, np.triu_indices(len(self.classes), 1)
        groups = []
        for label in range(len(self.classes)):
            own = np.flatnonzero((first == label) | (second == label))
            betas = np.column_stack(
                [solutions[m].beta[labels[machines[m].rows] == label] for m in own]
            )
            used = betas.any(1)
            groups.append(Group(np.flatnonzero(labels == label)[used], own, betas[used]))
        return groups


def _class_weights(given: Any, classes: NDArray, y: NDArray, totals: NDArray) -> NDArray:
    if given is None:
        return np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        return totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf)
    weights = compute_class_weight(given, classes=classes, y=y)
    return validation.per_row("class_weight", weights, len(classes))
