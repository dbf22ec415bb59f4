"""SVC and SVR: two ways of posing the same dual problem."""

import itertools
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from kernelbench import memory
from kernelbench.kernels.registry import as_kernel
from kernelbench.kernels.rows import Rows, as_rows, spans, take_rows
from kernelbench.kernels.sample import Sample
from kernelbench.models import validation
from kernelbench.solvers.svm import Problem, Solution
from kernelbench.solvers.svm.machines import Basis, Group, Machine, Precomputed, solve_machines


@dataclass(frozen=True)
class Training:
    """Validated data. ``y`` and the weights are those of the rows ``kept``, which have weight."""

    X: Any
    kept: NDArray
    y: NDArray
    weights: NDArray
    names: list[str] | None

    def sample(self) -> Sample:
        x = as_rows(self.X if len(self.kept) == self.X.shape[0] else self.X[self.kept])
        return Sample(x, self.y.astype(np.float64), self.weights, self.names)


class SupportVectorMachine(validation.KernelEstimator):
    """A subclass turns its targets into dual problems, and solutions into coefficients."""

    memory_mb: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the dual exactly.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
            With ``kernel="precomputed"``, the Gram matrix.
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
            Multiplies C for each row: 0 deletes a row, and 2 repeats it.
        """
        training = self._training(X, y, sample_weight)
        machines = self._machines(training)
        basis = self._basis(training)
        self._keep(training, basis, machines, solve_machines(machines, basis.gram, basis.spare))
        self._warn_if_flat()
        return self

    def predict(self, X: Any) -> NDArray:
        """The predicted value or class of each row of X."""
        return self._predict(validation.new_rows(self, X))

    def _predict(self, x: Rows) -> NDArray:
        raise NotImplementedError

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        raise NotImplementedError

    def _machines(self, training: Training) -> list[Machine]:
        raise NotImplementedError

    def _groups(
        self, training: Training, machines: list[Machine], solutions: list[Solution]
    ) -> list[Group]:
        raise NotImplementedError

    def _warn_if_flat(self) -> None:
        """Only regression can be."""

    def _budget(self) -> float:
        asked = validation.number("memory_mb", self.memory_mb) * 2**20
        return min(asked, memory.available_bytes() / 2)

    def _is_precomputed(self) -> bool:
        kernel = getattr(self, "kernel", None)
        return isinstance(kernel, str) and kernel == "precomputed"

    def _basis(self, training: Training, reused: bool = False) -> Basis:
        if self._is_precomputed():
            return Precomputed(as_rows(training.X), training.kept, self._budget())
        sample = training.sample()
        kernel = as_kernel(self.kernel).adapted(sample)
        return Basis.of(kernel, sample.x, training.weights, self._budget(), reused)

    def _keep(
        self, training: Training, basis: Basis, machines: list[Machine], solutions: list[Solution]
    ) -> None:
        groups = self._groups(training, machines, solutions)
        self.kernel_ = "precomputed" if basis.kernel is None else basis.kernel
        self.function_ = basis.function(groups, np.array([s.intercept for s in solutions]))
        self.support_ = training.kept[np.concatenate([group.rows for group in groups])]
        self.support_vectors_ = (
            np.empty((0, 0)) if basis.kernel is None else training.X[self.support_]
        )
        self.n_support_ = np.array([len(group.rows) for group in groups])
        self.dual_coef_ = np.concatenate([group.coefficients for group in groups]).T
        self.intercept_ = self.function_.intercepts
        self.duality_gap_ = max(solution.gap for solution in solutions)

    @property
    def coef_(self) -> NDArray:
        """For a linear kernel, the weight of each column of X: shape (n_machines, n_columns)."""
        check_is_fitted(self)
        return self.function_.slopes(self.n_features_in_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "function_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, NDArray, NDArray]:
        # A fit that fails must not leave the last model behind the new column names.
        self.__dict__.pop("function_", None)
        X, y = validation.training_data(self, X, y)
        return X, y, validation.sample_weights(sample_weight, len(y))


class Regression(RegressorMixin, SupportVectorMachine):
    """ε-insensitive regression, as one machine on all rows."""

    C: float | None
    epsilon: float | None

    def _predict(self, x: Rows) -> NDArray:
        return self.function_(x)[:, 0]

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        X, y, weights = self._validated(X, y, sample_weight)
        kept, names = np.flatnonzero(weights), validation.column_names(self)
        return Training(X, kept, validation.numeric_target(y)[kept], weights[kept], names)

    def _machines(self, training: Training) -> list[Machine]:
        spread = validation.weighted_spread(training.y, training.weights)
        self.C_ = validation.number("C", (spread or 1.0) if self.C is None else self.C)
        epsilon = spread / 10 if self.epsilon is None else self.epsilon
        self.epsilon_ = validation.number("epsilon", epsilon, zero=True)
        problem = Problem.regression(training.y, self.C_ * training.weights, self.epsilon_)
        return [Machine(np.arange(len(problem)), problem)]

    def _groups(
        self, training: Training, machines: list[Machine], solutions: list[Solution]
    ) -> list[Group]:
        beta = solutions[0].beta
        return [Group(np.flatnonzero(beta), np.array([0]), beta[beta != 0, None])]

    def _warn_if_flat(self) -> None:
        if not len(self.support_) and self.epsilon_ > 0:
            warnings.warn(
                f"epsilon={self.epsilon_:g} is at least half the range of y, so the model is the "
                f"constant {self.intercept_[0]:g}. Lower epsilon, or leave it unset.",
                stacklevel=3,
            )


class Classification(ClassifierMixin, SupportVectorMachine):
    """One machine for each pair of classes, oriented and ordered as in scikit-learn."""

    C: float
    class_weight: Any
    decision_function_shape = "ovr"

    def _predict(self, x: Rows) -> NDArray:
        """The class with most votes; a tie goes to the larger summed decision value."""
        if len(self.classes_) == 2:
            return self.classes_[(self.function_(x)[:, 0] > 0).astype(int)]
        return self.classes_[self._class_scores(x).argmax(1)]

    def decision_function(self, X: Any) -> NDArray:
        """For two classes f(x), positive for ``classes_[1]``; for more, a score for each class."""
        x = validation.new_rows(self, X)
        if len(self.classes_) == 2:
            return self.function_(x)[:, 0]
        return self.function_(x) if self.decision_function_shape == "ovo" else self._class_scores(x)

    def _class_scores(self, x: Any) -> NDArray:
        first, second = np.triu_indices(len(self.classes_), 1)
        scores = torch.zeros(2, len(x), len(self.classes_), dtype=torch.float64)
        for rows in spans(len(x), 2**22 // len(first)):
            part: Rows = take_rows(x, rows)
            values = torch.from_numpy(self.function_(part))
            wins = (values >= 0).double()
            scores[:, rows].index_add_(2, torch.from_numpy(first), torch.stack([wins, values]))
            scores[:, rows].index_add_(
                2, torch.from_numpy(second), torch.stack([1 - wins, -values])
            )
        votes, confidence = scores.numpy()
        # Squashed into (-1/3, 1/3), confidence breaks ties but never outweighs a vote.
        return votes + confidence / (3 * (np.abs(confidence) + 1))

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        if self.decision_function_shape not in ("ovr", "ovo"):
            shape = self.decision_function_shape
            raise ValueError(f"decision_function_shape must be 'ovr' or 'ovo', got {shape!r}")
        X, y, weights = self._validated(X, y, sample_weight)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        totals = np.bincount(labels, weights)
        class_weights = self._class_weights(classes, y, totals)
        present = totals * class_weights > 0
        if np.count_nonzero(present) < 2:
            raise ValueError(
                f"Classification needs at least two classes, but the rows that have weight hold "
                f"{np.count_nonzero(present)} class: {classes[present].tolist()}"
            )
        self.classes_, self.class_weight_ = classes[present], class_weights[present]
        kept = np.flatnonzero(weights * present[labels])
        labels = (np.cumsum(present) - 1)[labels[kept]]
        return Training(X, kept, labels, weights[kept], validation.column_names(self))

    def _class_weights(self, classes: NDArray, y: NDArray, totals: NDArray) -> NDArray:
        if self.class_weight is None:
            return np.ones(len(classes))
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf)
        weights = compute_class_weight(self.class_weight, classes=classes, y=y)
        return validation.per_row("class_weight", weights, len(classes))

    def _machines(self, training: Training) -> list[Machine]:
        labels = training.y
        costs = validation.number("C", self.C, infinite=True) * training.weights
        costs = costs * self.class_weight_[labels]
        if len(self.classes_) == 2:
            return [Machine(np.arange(len(labels)), Problem.classification(labels == 1, costs))]
        members = [np.flatnonzero(labels == label) for label in range(len(self.classes_))]
        machines = []
        for first, second in itertools.combinations(members, 2):
            rows = np.concatenate([first, second])
            problem = Problem.classification(np.arange(len(rows)) < len(first), costs[rows])
            machines.append(Machine(rows, problem, len(first)))
        return machines

    def _groups(
        self, training: Training, machines: list[Machine], solutions: list[Solution]
    ) -> list[Group]:
        first, second = np.triu_indices(len(self.classes_), 1)
        groups = []
        for label in range(len(self.classes_)):
            own = np.flatnonzero((first == label) | (second == label))
            betas = np.column_stack(
                [solutions[m].beta[training.y[machines[m].rows] == label] for m in own]
            )
            used = betas.any(1)
            groups.append(Group(np.flatnonzero(training.y == label)[used], own, betas[used]))
        return groups


class SVC(Classification):
    """Support vector classification, solved exactly.

    Parameters
    ----------
    kernel : Kernel, str or callable, default "rbf"
        A kernel, its text, a function ``f(X, Y)``, or "precomputed".
    C : float, default 1
        The cost of a margin violation. ``inf`` gives a hard margin.
    class_weight : dict or "balanced", optional
        Multiplies C for each class.
    decision_function_shape : {"ovr", "ovo"}
        With more than two classes: a score for each class, or f(x) for each pair.
    memory_mb : float, default 2000
        The most memory that kernel values may take.

    Attributes
    ----------
    classes_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in scikit-learn.
    kernel_ : Kernel
        A copy of the kernel, with unset values taken from the data.
    duality_gap_ : float
        (primal - dual) / |primal| over all training rows; the largest over pairs of classes.

    Examples
    --------
    >>> model = SVC("linear", C=10).fit([[0], [1], [3], [7]], ["a", "a", "b", "b"])
    >>> model.support_, model.coef_.round(9), model.intercept_.round(9)
    (array([1, 2]), array([[1.]]), array([-2.]))
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        C: float = 1.0,
        class_weight: Any = None,
        *,
        decision_function_shape: str = "ovr",
        memory_mb: float = 2000,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.memory_mb = memory_mb


class SVR(Regression):
    """Support vector regression with the ε-insensitive loss, solved exactly.

    Parameters
    ----------
    kernel : Kernel, str or callable, default "rbf"
        A kernel, its text, a function ``f(X, Y)``, or "precomputed".
    C : float, optional
        In the units of y. By default its standard deviation.
    epsilon : float, optional
        Half the width of the tube, in the units of y. By default a tenth of its standard deviation.
    memory_mb : float, default 2000
        The most memory that kernel values may take.

    Attributes
    ----------
    support_, support_vectors_, dual_coef_, intercept_, coef_
        As in scikit-learn.
    kernel_, C_, epsilon_
        The values used.
    duality_gap_ : float
        (primal - dual) / |primal| over all training rows.

    Examples
    --------
    >>> SVR("linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4]).predict([[4]]).round(9)
    array([6.5])
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        C: float | None = None,
        epsilon: float | None = None,
        *,
        memory_mb: float = 2000,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.epsilon = epsilon
        self.memory_mb = memory_mb
