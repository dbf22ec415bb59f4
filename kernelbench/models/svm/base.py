"""What all support vector estimators share: fitting a task, and predicting from its solution."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from kernelbench.linalg.rows import Rows, take_rows
from kernelbench.linalg.tiles import spans
from kernelbench.models import validation
from kernelbench.models.svm.tasks import (
    ClassificationTask,
    RegressionTask,
    Task,
    is_precomputed,
    memory_budget,
)
from kernelbench.solvers.svm.functions import FittedFunction
from kernelbench.solvers.svm.machines import Machine, solve_machines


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
        # A fit that fails must not leave the last model behind the new column names.
        self.__dict__.pop("function_", None)
        X, y = validation.training_data(self, X, y)
        task, machines = self._pose(X, y, validation.sample_weights(sample_weight, len(y)))
        self.__dict__.update(self._solve(task, machines, memory_budget(self.memory_mb)))
        self._check_fit()
        return self

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, list[Machine]]:
        raise NotImplementedError

    def _solve(self, task: Task, machines: list[Machine], budget: float) -> dict[str, Any]:
        """The fitted attributes."""
        basis = task.basis(self.kernel, budget)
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

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, list[Machine]]:
        names = validation.column_names(self)
        task = RegressionTask(X, validation.numeric_target(y), weights, names)
        spread = task.sample.target_spread()
        self.C_ = validation.number("C", (spread or 1.0) if self.C is None else self.C)
        epsilon = spread / 10 if self.epsilon is None else self.epsilon
        return task, task.machines(self.C_, validation.number("epsilon", epsilon, zero=True))

    def _check_fit(self) -> None:
        if not len(self.support_) and self.epsilon_ > 0:
            warnings.warn(
                f"epsilon={self.epsilon_:g} is at least half the range of y, so the model is the "
                f"constant {self.intercept_[0]:g}. Lower epsilon, or leave it unset.",
                stacklevel=3,
            )


class Classifier(ClassifierMixin, SupportVectorMachine):
    C: float
    class_weight: Any
    decision_function_shape = "ovr"

    def predict(self, X: Any) -> NDArray:
        """Predict each row's class: that with most votes, or in a tie the larger decision values.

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
            return self.classes_[(self.function_(x)[:, 0] > 0).astype(int)]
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
            class, or with ``decision_function_shape="ovo"`` f(x) for each pair.
        """
        x = validation.new_rows(self, X)
        if len(self.classes_) == 2:
            return self.function_(x)[:, 0]
        return self.function_(x) if self.decision_function_shape == "ovo" else self._class_scores(x)

    def _class_scores(self, x: Rows) -> NDArray:
        first, second = map(torch.from_numpy, np.triu_indices(len(self.classes_), 1))
        scores = torch.zeros(2, len(x), len(self.classes_), dtype=torch.float64)
        for rows in spans(len(x), 2**22 // len(first)):
            values = torch.from_numpy(self.function_(take_rows(x, rows)))
            wins = (values >= 0).double()
            scores[:, rows].index_add_(2, first, torch.stack([wins, values]))
            scores[:, rows].index_add_(2, second, torch.stack([1 - wins, -values]))
        votes, confidence = scores.numpy()
        # Squashed into (-1/3, 1/3), confidence breaks ties but never outweighs a vote.
        return votes + confidence / (3 * (np.abs(confidence) + 1))

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, list[Machine]]:
        if self.decision_function_shape not in ("ovr", "ovo"):
            shape = self.decision_function_shape
            raise ValueError(f"decision_function_shape must be 'ovr' or 'ovo', got {shape!r}")
        check_classification_targets(y)
        task = ClassificationTask(X, y, weights, validation.column_names(self), self.class_weight)
        return task, task.machines(validation.number("C", self.C, infinite=True))
