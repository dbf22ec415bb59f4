"""Training data as dual problems, and their solutions as a model's attributes."""

from dataclasses import replace
from decimal import ROUND_FLOOR, Context
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_class_weight

from kernelbench.kernels.expressions import as_kernel
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.copies import first_equal
from kernelbench.linalg.rows import as_rows
from kernelbench.linalg.vectors import ranges
from kernelbench.models import validation
from kernelbench.models.class_pairs import class_pairs
from kernelbench.solvers.svm import NotCertifiedError, Problem, Solution
from kernelbench.solvers.svm.basis import Basis, Group, Precomputed
from kernelbench.solvers.svm.batches import Machines


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, str) and kernel == "precomputed"


class Task:
    """Validated training data. A subclass poses one kind of machine on them.

    Attributes
    ----------
    whole : Sample
        All the rows.
    given : Sample
        The rows that have weight.
    sample : Sample
        The same, with identical rows merged into one that has all their weight.
    merged : ndarray of shape (len(given),)
        Where each of the former is in the latter.
    """

    #: Whether Σβ is 0.
    is_balanced = True

    def __init__(self, X: Any, y: NDArray, weights: NDArray, estimator: Any, kernel: Any) -> None:
        self.X, self.kernel, self._rows = X, kernel, as_rows(X)
        names, levels = validation.column_names(estimator), validation.levels_of(estimator)
        self.whole = whole = Sample(self._rows, y, weights, names, levels=levels)
        self.given = self.sample = given = whole.subset(np.flatnonzero(weights))
        self.merged = np.arange(len(given))
        first = self.merged if is_precomputed(kernel) else first_equal(given.x, given.y)
        if (is_copy := first != self.merged).any():
            self.merged = (np.cumsum(~is_copy) - 1)[first]
            distinct = given.subset(np.flatnonzero(~is_copy))
            self.sample = replace(distinct, weights=np.bincount(self.merged, given.weights))

    def basis(self, budget: float, reused: bool = False) -> Basis:
        if is_precomputed(self.kernel):
            return Precomputed(self._rows, self.sample, budget)
        kernel = as_kernel(self.kernel).adapted(self.sample)
        return Basis.of(kernel, self.sample, budget, reused, self.is_balanced)

    def attributes(self, basis: Basis, machines: Machines, solution: Solution) -> dict[str, Any]:
        """The fitted attributes of an estimator."""
        coefficients = self._coefficients(machines, solution.beta)
        intercepts, scales = self._intercepts_and_scales(solution)
        groups = self._groups(self.sample, coefficients, scales)
        weights = None if solution.weights is None else solution.weights * scales
        function = basis.function(groups, intercepts, weights)
        if self.given is not self.sample:
            groups = self._groups(self.given, self._shared(coefficients, machines), scales)
        support = self.given.positions[np.concatenate([group.rows for group in groups])]
        return {
            "kernel_": "precomputed" if basis.kernel is None else basis.kernel,
            "function_": function,
            "support_": support,
            "support_vectors_": np.empty((0, 0)) if basis.kernel is None else self.X[support],
            "n_support_": np.array([len(group.rows) for group in groups]),
            "dual_coef_": np.concatenate([group.coefficients for group in groups]).T,
            "intercept_": function.intercepts,
            "duality_gap_": solution.gap,
        }

    def _machines(self, rows: NDArray, y: NDArray, costs: NDArray, **structure: Any) -> Machines:
        """``costs`` holds the bounds on β for a unit of weight, in two rows."""
        lower, upper = costs * self.sample.weights[rows]
        structure = {"epsilon": 0.0, "groups": 0 * rows, "totals": np.zeros(1)} | structure
        return Machines(rows, Problem(y, lower, upper, **structure), costs)

    def _coefficients(self, machines: Machines, values: NDArray) -> NDArray:
        """From values along the problem's rows, a row for each of ``sample``."""
        return np.bincount(machines.rows, values)[:, None]

    def _intercepts_and_scales(self, solution: Solution) -> tuple[NDArray, NDArray]:
        """For each machine, the intercept and a factor on β."""
        return solution.intercepts, np.ones(len(solution.primal))

    def _groups(self, sample: Sample, coefficients: NDArray, scales: NDArray) -> list[Group]:
        (used,) = np.nonzero(coefficients[:, 0])
        return [Group(used, np.array([0]), coefficients[used] * scales)]

    def _shared(self, coefficients: NDArray, machines: Machines) -> NDArray:
        """A merged row's coefficients, shared among its copies. One on a bound stays exactly so."""
        lower, upper = (self._coefficients(machines, costs) for costs in machines.costs)
        totals = self.sample.weights[:, None]
        unit = np.where(coefficients == lower * totals, lower, coefficients / totals)
        unit = np.where(coefficients == upper * totals, upper, unit).clip(lower, upper)
        return unit[self.merged] * self.given.weights[:, None]


class RegressionTask(Task):
    """The ε-insensitive loss, or for a quantile τ the same with slopes of τ - 1 and τ."""

    def machines(self, C: float, epsilon: float, quantile: float | None = None) -> Machines:
        slopes = (-1.0, 1.0) if quantile is None else (quantile - 1, quantile)
        costs = np.outer(C * np.array(slopes), np.ones(len(self.sample)))
        return self._machines(np.arange(len(self.sample)), self.sample.y, costs, epsilon=epsilon)

    def attributes(self, basis: Basis, machines: Machines, solution: Solution) -> dict[str, Any]:
        own = {"epsilon_": machines.problem.epsilon}
        return super().attributes(basis, machines, solution) | own


class NuRegressionTask(Task):
    """Each row appears twice, for the two sides of the tube. Their intercepts are b ± ε."""

    def machines(self, C: float, nu: float) -> Machines:
        rows, groups = np.tile(np.arange(len(self.sample)), 2), np.repeat([0, 1], len(self.sample))
        totals = C * nu * self.sample.weights.sum() * np.array([0.5, -0.5])
        costs = C * np.array([-groups, 1 - groups])
        return self._machines(
            rows, self.sample.y[rows], costs, groups=groups, totals=totals, width=2
        )

    def attributes(self, basis: Basis, machines: Machines, solution: Solution) -> dict[str, Any]:
        above, below = solution.intercepts.tolist()
        own = {"epsilon_": max(above - below, 0.0) / 2}
        return super().attributes(basis, machines, solution) | own

    def _intercepts_and_scales(self, solution: Solution) -> tuple[NDArray, NDArray]:
        return solution.intercepts.mean(keepdims=True), np.ones(1)


class OneClassTask(Task):
    """Schölkopf's machine, which separates the rows from the origin of the feature space."""

    is_balanced = False

    def machines(self, nu: float) -> Machines:
        n, totals = len(self.sample), np.array([nu * self.sample.weights.sum()])
        return self._machines(
            np.arange(n), np.zeros(n), np.outer([0.0, 1.0], np.ones(n)), totals=totals
        )

    def attributes(self, basis: Basis, machines: Machines, solution: Solution) -> dict[str, Any]:
        # Rows on the boundary are inliers. Without this, rounding would make half of them outliers.
        nudge = 1e-13 * (np.abs(solution.residual).max() + np.abs(solution.intercepts))
        nudged = machines.problem.certificate(
            solution.beta, solution.residual, solution.intercepts + nudge
        )
        return super().attributes(basis, machines, replace(nudged, weights=solution.weights))


class ClassificationTask(Task):
    """One machine for each pair of classes, oriented and ordered as in scikit-learn."""

    def __init__(self, X: Any, y: NDArray, weights: NDArray, estimator: Any, kernel: Any) -> None:
        classes, labels = np.unique(y, return_inverse=True)
        totals = np.bincount(labels, weights)
        class_weights = class_weights_of(estimator.class_weight, classes, y, totals)
        present = totals * class_weights > 0
        if np.count_nonzero(present) < 2:
            raise ValueError(
                f"Classification needs at least two classes, but the rows that have weight hold "
                f"{np.count_nonzero(present)} class: {classes[present].tolist()}"
            )
        self.classes, self.class_weights = classes[present], class_weights[present]
        labels, weights = (np.cumsum(present) - 1)[labels], weights * present[labels]
        super().__init__(X, labels, weights, estimator, kernel)
        #: Each machine's positive class and negative class.
        self.pairs = class_pairs(len(self.classes))

    def machines(self, C: float) -> Machines:
        rows, sides, costs = self._by_side(C)
        signs, totals = 1.0 - 2 * (sides % 2), np.zeros(len(self.pairs))
        return self._paired(self._machines(rows, signs, costs, groups=sides // 2, totals=totals))

    def attributes(self, basis: Basis, machines: Machines, solution: Solution) -> dict[str, Any]:
        own = {"classes_": self.classes, "class_weight_": self.class_weights, "sigmoids_": None}
        return super().attributes(basis, machines, solution) | own

    def _by_side(self, C: float) -> tuple[NDArray, NDArray, NDArray]:
        """The rows of each machine's two classes in turn, each row's side, and the costs.

        Machine m has the sides 2m, which is positive, and 2m + 1.
        """
        labels, sizes, own = self.sample.y, np.bincount(self.sample.y), self.pairs.ravel()
        by_class, starts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
        rows = by_class[ranges(starts[own], sizes[own])]
        sides = np.repeat(np.arange(len(own)), sizes[own])
        costs = C * self.class_weights[labels[rows]]
        # β is in [0, cost] on a positive side, and in [-cost, 0] on a negative one.
        return rows, sides, np.where(sides % 2 == [[1], [0]], [-costs, costs], 0.0)

    def _paired(self, machines: Machines) -> Machines:
        return machines._replace(pairs=self.pairs, class_sizes=np.bincount(self.sample.y))

    def _coefficients(self, machines: Machines, values: NDArray) -> NDArray:
        """A column for each of the other classes."""
        own = self.sample.y[machines.rows]
        other = machines.problem.by_row(self.pairs.sum(1)) - own
        coefficients = np.empty((len(self.sample), len(self.classes) - 1))
        coefficients[machines.rows, other - (other > own)] = values
        return coefficients

    def _groups(self, sample: Sample, coefficients: NDArray, scales: NDArray) -> list[Group]:
        is_used, groups = coefficients.any(1), []
        for label in range(len(self.classes)):
            rows = np.flatnonzero(is_used & (sample.y == label))
            own = np.flatnonzero((self.pairs[:, 0] == label) | (self.pairs[:, 1] == label))
            groups.append(Group(rows, own, coefficients[rows] * scales[own]))
        return groups


class NuClassificationTask(ClassificationTask):
    """Each class of a machine is a group, and their intercepts are b ∓ ρ for a margin ρ."""

    def largest_nus(self) -> NDArray:
        weights = self._pair_weights()
        return 2 * weights.min(1) / weights.sum(1)

    def machines(self, nu: float) -> Machines:
        largest = self.largest_nus()
        if nu > largest.min() * (1 + 1e-14):
            pair = self.classes[np.sort(self.pairs[largest.argmin()])].tolist()
            raise ValueError(
                f"nu={nu:g} is infeasible. The largest feasible nu is "
                f"{_rounded_down(largest.min())}, which is twice the smaller class's share of the "
                f"classes {pair[0]!r} and {pair[1]!r}."
            )
        rows, sides, costs = self._by_side(1.0)
        totals = np.outer(nu * self._pair_weights().sum(1), [0.5, -0.5]).ravel()
        return self._paired(
            self._machines(rows, np.zeros(len(rows)), costs, groups=sides, totals=totals, width=2)
        )

    def attributes(self, basis: Basis, machines: Machines, solution: Solution) -> dict[str, Any]:
        positive, negative = solution.intercepts.reshape(-1, 2).T
        rounding = 1e-15 * basis.gram.diagonal.max() * machines.problem.totals[::2]
        if not (negative - positive > rounding).all():
            raise NotCertifiedError("There is no margin")
        return super().attributes(basis, machines, solution)

    def _pair_weights(self) -> NDArray:
        return np.bincount(self.sample.y, self.sample.weights)[self.pairs]

    def _intercepts_and_scales(self, solution: Solution) -> tuple[NDArray, NDArray]:
        """Dividing by ρ puts the margins at ±1."""
        positive, negative = solution.intercepts.reshape(-1, 2).T
        margins = (negative - positive) / 2
        return (positive + negative) / 2 / margins, 1 / margins


def _rounded_down(value: float) -> str:
    """To six digits, so that it is still feasible when it is copied."""
    return f"{Context(6, ROUND_FLOOR).create_decimal(repr(float(value))).normalize():f}"


def class_weights_of(given: Any, classes: NDArray, y: NDArray, totals: NDArray) -> NDArray:
    if given is None:
        return np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        return totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf)
    weights = compute_class_weight(given, classes=classes, y=y)
    return validation.per_row("class_weight", weights, len(classes))
