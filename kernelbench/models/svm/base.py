"""What all support vector estimators share: fitting a task, and predicting from its solution."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kernelbench import memory
from kernelbench.linalg.compiled import compiled
from kernelbench.linalg.rows import Rows
from kernelbench.models import validation
from kernelbench.models.class_pairs import class_pairs, coupled, row_batches
from kernelbench.models.folds import Split
from kernelbench.models.svm import probabilities
from kernelbench.models.svm.tasks import (
    ClassificationTask,
    RegressionTask,
    Task,
    is_precomputed,
)
from kernelbench.models.svm.warm_up import compile_before_workers
from kernelbench.solvers.svm.batches import Machines, solve_machines
from kernelbench.solvers.svm.functions import FittedFunction

#: With up to this many rows a fit takes little memory, and asking how much is free would be slow.
_FEW_ROWS = 1000


def memory_budget(memory_mb: Any, n_rows: int) -> float:
    """In bytes."""
    given = validation.number("memory_mb", memory_mb) * 2**20
    return given if n_rows <= _FEW_ROWS else min(given, memory.available_bytes() / 2)


class SupportVectorMachine(validation.KernelEstimator):
    """A subclass poses its parameters and the data as dual problems."""

    memory_mb: float
    function_: FittedFunction

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the dual exactly.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
            With ``kernel="precomputed"``, the Gram matrix.
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
            Multiplies C for each row: 0 deletes a row, and 2 repeats it.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Self:
        # A fit that fails must not leave the last model behind the new column names.
        self.__dict__.pop("function_", None)
        X, y = self._training_data(X, y)
        task, machines = self._pose(X, y, validation.sample_weights(sample_weight, len(y)))
        budget = memory_budget(self.memory_mb, len(y))
        self.__dict__.update(self._solve(task, machines, budget, **options))
        self._check_fit()
        return self

    def _training_data(self, X: Any, y: Any) -> tuple[Any, NDArray]:
        return validation.training_data(self, X, y)

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, Machines]:
        raise NotImplementedError

    def _solve(self, task: Any, machines: Machines, budget: float) -> dict[str, Any]:
        """The fitted attributes."""
        basis = task.basis(budget)
        return task.attributes(basis, machines, solve_machines(machines, basis.gram, basis.spare))

    def _check_fit(self) -> None:
        """Warn of a model that is right, but cannot be what the user wanted."""

    @property
    def coef_(self) -> NDArray:
        """For a linear kernel, the weight of each column of X: shape (n_machines, n_columns)."""
        check_is_fitted(self)
        return self.function_.column_weights(self.n_features_in_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "function_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(getattr(self, "kernel", None))
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, SupportVectorMachine):
    C: float | None
    epsilon: float | None
    quantile: float | None = None

    def predict(self, X: Any) -> NDArray:
        """Predict each row's value.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
            With ``kernel="precomputed"``, the kernel between these rows and the training rows.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        x = validation.new_rows(self, X)
        return self.function_(x)[:, 0]

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, Machines]:
        task = RegressionTask(X, validation.numeric_target(y), weights, self, self.kernel)
        spread, quantile = task.sample.target_spread(), self.quantile
        if quantile is not None:
            quantile = validation.number("quantile", quantile, below=1)
        default = spread / 10 if quantile is None else 0.0  # A tube would shift a quantile.
        epsilon = default if self.epsilon is None else self.epsilon
        epsilon = validation.number("epsilon", epsilon, zero=True)
        return task, task.machines(self._cost(spread), epsilon, quantile)

    def _cost(self, spread: float) -> float:
        self.C_ = validation.number("C", (spread or 1.0) if self.C is None else self.C)
        return self.C_

    def _check_fit(self) -> None:
        if not len(self.support_) and self.epsilon_ > 0:
            warnings.warn(
                f"epsilon={self.epsilon_:g} is at least half the range of y, so the model is the "
                f"constant {self.intercept_[0]:g}. Lower epsilon, or leave it unset.",
                stacklevel=4,
            )


class Classifier(ClassifierMixin, SupportVectorMachine):
    C: float
    class_weight: Any
    decision_function_shape, probability = "ovr", False
    sigmoids_: NDArray | None

    def predict(self, X: Any) -> NDArray:
        """Predict each row's class: that with most votes, or in a tie the larger decision values.

        With ``probability=True`` it is the most probable.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
            With ``kernel="precomputed"``, the kernel between these rows and the training rows.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        x = validation.new_rows(self, X)
        if len(self.classes_) == 2:
            return self.classes_[(self._pair_values(x)[:, 0] > 0).astype(int)]
        return self.classes_[self._class_scores(x).argmax(1)]

    def decision_function(self, X: Any) -> NDArray:
        """Give the values on which ``predict`` decides.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_classes) or (n_rows, n_pairs)
            For two classes f(x), which is positive for ``classes_[1]``. For more, a score for each
            class, or with ``decision_function_shape="ovo"`` f(x) for each pair. With
            ``probability=True``, the first two are the log-odds and the log probabilities.
        """
        x = validation.new_rows(self, X)
        if len(self.classes_) == 2:
            return self._pair_values(x)[:, 0]
        return self.function_(x) if self.decision_function_shape == "ovo" else self._class_scores(x)

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> NDArray:
        """Give each class's probability. Only with ``probability=True``.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        x = validation.new_rows(self, X)
        if self.sigmoids_ is None:
            raise NotFittedError("This model was fitted with probability=False; fit it again")
        if len(self.classes_) == 2:
            return expit(self._pair_values(x) * [-1, 1])
        return np.exp(self._class_scores(x))

    def _pair_values(self, x: Rows) -> NDArray:
        """f(x), or if it has been calibrated the log-odds."""
        values = self.function_(x)
        return values if self.sigmoids_ is None else values * self.sigmoids_[0] + self.sigmoids_[1]

    def _class_scores(self, x: Rows) -> NDArray:
        count, scores = len(self.classes_), []
        for batch in row_batches(x, count):
            values = self._pair_values(batch)
            if self.sigmoids_ is None:
                scores.append(_votes(values, class_pairs(count), count))
            else:
                scores.append(np.log(coupled(values, count)))
        return np.concatenate(scores)

    def _training_data(self, X: Any, y: Any) -> tuple[Any, NDArray]:
        validation.choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        X, y = super()._training_data(X, y)
        return X, validation.class_labels(y)

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, Machines]:
        task = ClassificationTask(X, y, weights, self, self.kernel)
        return task, task.machines(validation.number("C", self.C, infinite=True))

    def _solve(
        self, task: Any, machines: Machines, budget: float, splits: Sequence[Split] | None = None
    ) -> dict[str, Any]:
        """``splits`` are those on which to calibrate."""
        if machines.problem.n_machines > 1 or self.probability:
            compile_before_workers()
        basis = task.basis(budget, reused=self.probability)
        solution = solve_machines(machines, basis.gram, basis.spare)
        attributes = task.attributes(basis, machines, solution)
        if self.probability:
            attributes["sigmoids_"] = probabilities.calibrate(
                task, basis, machines, solution, splits
            )
        return attributes


@compiled
def _votes(values: NDArray, pairs: NDArray, n_classes: int) -> NDArray:
    votes, confidence = np.zeros((len(values), n_classes)), np.zeros((len(values), n_classes))
    for row in range(len(values)):
        for machine in range(len(pairs)):
            first, second, value = pairs[machine, 0], pairs[machine, 1], values[row, machine]
            votes[row, first if value >= 0 else second] += 1
            confidence[row, first] += value
            confidence[row, second] -= value
    # Squashed into (-1/3, 1/3), confidence breaks ties but never outweighs a vote.
    return votes + confidence / (3 * (np.abs(confidence) + 1))
