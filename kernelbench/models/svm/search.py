"""SVRCV and SVCCV: kernel, C and ε chosen by cross-validation along a warm-started path."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kernelbench import progress
from kernelbench.kernels.banks import width_ladder
from kernelbench.kernels.sample import weighted_spread
from kernelbench.linalg.threads import map_in_threads, worker_count
from kernelbench.models import ranges, validation
from kernelbench.models.conformal import conformal_quantile
from kernelbench.models.folds import Split
from kernelbench.models.svm.base import memory_budget
from kernelbench.models.svm.estimators import SVC, SVR
from kernelbench.models.svm.probabilities import calibrate
from kernelbench.models.svm.tasks import (
    ClassificationTask,
    RegressionTask,
    class_weights_of,
    is_precomputed,
)
from kernelbench.models.svm.warm_up import compile_before_workers
from kernelbench.solvers.svm import NotCertifiedError
from kernelbench.solvers.svm.path import GridPoint, solve_path

_FORWARDED = {
    *("kernel_", "support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_"),
    *("coef_", "duality_gap_", "classes_", "epsilon_"),
}


class _Search(BaseEstimator):
    kernels: Any
    cv: Any
    scoring: Any
    random_state: Any
    memory_mb: float
    probability = False
    _task_type: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate on every fold, then fit the best on all rows.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
            Weights both the fits and the scores.
        groups : array-like of shape (n_rows,), optional
            Rows with the same label stay in one fold, or go to your splitter.

        Returns
        -------
        self
        """
        self.__dict__.pop("best_estimator_", None)
        original = X
        X, y = validation.training_data(self, X, y)
        weights = validation.sample_weights(sample_weight, len(y))
        y = self._checked_target(y)
        kernels, path = self._kernels(), self._path(y, weights)
        counted = self._row_weights(y, weights)
        splits = [split for split in self._splits(X, y, groups) if counted[split[1]].any()]
        jobs = [(kernel, split) for kernel in kernels for split in splits]
        budget = memory_budget(self.memory_mb, len(y)) / worker_count(len(jobs))
        compile_before_workers()
        with progress.task("Cross-validating", len(jobs)) as task:

            def run(job: tuple[Any, Split]) -> tuple[NDArray, list[Any]]:
                outcome = self._score_fold(X, y, weights, *job, path, budget)
                task.advance()
                return outcome

            outcomes = map_in_threads(run, jobs)

        scores = np.array([scores for scores, _ in outcomes]).reshape(len(kernels), len(splits), -1)
        candidates = [{"kernel": kernel, **point} for kernel in kernels for point in path]
        self._rank(candidates, scores.transpose(0, 2, 1).reshape(len(candidates), -1))
        best_kernel, best_point = divmod(self.best_index_, len(path))
        folds = outcomes[best_kernel * len(splits) :][: len(splits)]
        tested = np.concatenate([test for _, test in splits])
        predicted = np.concatenate([predictions[best_point] for _, predictions in folds])
        # A row that is tested several times counts once.
        tested, first = np.unique(tested, return_index=True)
        self._keep_out_of_fold(X, y[tested], predicted[first], weights[tested])
        best = self._model(**clone(self.best_params_, safe=False))
        options = {"splits": splits} if self.probability else {}
        self.best_estimator_ = best._fit(original, y, weights, **options)
        self.C_ = self.best_params_["C"]
        return self

    def predict(self, X: Any) -> NDArray:
        """Predict with ``best_estimator_``.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    def _score_fold(
        self,
        X: Any,
        y: NDArray,
        weights: NDArray,
        kernel: Any,
        split: Split,
        path: list[dict[str, float]],
        budget: float,
    ) -> tuple[NDArray, list[Any]]:
        """Scores and predictions of one kernel along the path; NaN and None where a fit fails."""
        train, test = split
        X_train, X_test = X[train], X[test]
        if is_precomputed(kernel):
            X_train, X_test = X_train[:, train], X_test[:, train]
        task = self._task_type(X_train, y[train], weights[train], self, kernel)
        basis = task.basis(budget, reused=True)
        scorer = None if self.scoring is None else check_scoring(self._model(), self.scoring)
        weighted = {} if (weights == 1).all() else {"sample_weight": weights[test]}
        row_weights = self._row_weights(y, weights)[test]
        scores = np.full(len(path), np.nan)
        predictions: list[Any] = [None] * len(path)
        grid = [GridPoint(**point) for point in path]
        for index, machines, solution in solve_path(
            basis, grid, lambda i: task.machines(**path[i])
        ):
            model = self._model(kernel=kernel, **path[index])
            vars(model).update(
                task.attributes(basis, machines, solution), n_features_in_=X_test.shape[1]
            )
            if self.probability and scorer:
                model.sigmoids_ = calibrate(task, basis, machines, solution)
            predictions[index] = predicted = model.predict(X_test)
            if scorer is None:
                scores[index] = np.average(
                    self._row_scores(y[test], predicted), weights=row_weights
                )
            elif np.isnan(score := scorer(model, X_test, y[test], **weighted)):
                raise ValueError(
                    f"scoring={self.scoring!r} is not defined on a test fold of {len(test)} "
                    f"row{'s' * (len(test) > 1)}. Use larger folds, or another score."
                )
            else:
                scores[index] = score
        return scores, predictions

    def _rank(self, candidates: list[dict[str, Any]], scores: NDArray) -> None:
        means = scores.mean(1)
        if failed := np.count_nonzero(np.isnan(means)):
            message = (
                f"{failed} of {len(means)} candidates could not be certified on every "
                "fold. The likely cause is the scale of the data: standardise X, or lower C."
            )
            if failed == len(means):
                raise NotCertifiedError(message)
            warnings.warn(message, FitFailedWarning, stacklevel=3)
        # Scores equal but for rounding go to the earlier, by default simpler, candidate.
        best = np.nanmax(means)
        self.best_index_ = int(np.argmax(means >= best - 1e-9 * abs(best)))
        self.best_params_, self.best_score_ = candidates[self.best_index_], means[self.best_index_]
        self.cv_results_ = {
            "params": candidates,
            **{f"param_{name}": [c[name] for c in candidates] for name in candidates[0]},
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(1),
            "rank_test_score": rankdata(-np.nan_to_num(means, nan=-np.inf), "min").astype(int),
        }

    def _kernels(self) -> list[Any]:
        if self.kernels is None:
            return width_ladder((2.0, 1.0, 0.5, 0.25))
        kernels = list(self.kernels) if isinstance(self.kernels, list | tuple) else [self.kernels]
        if not kernels:
            raise ValueError("kernels is empty")
        return kernels

    def _splits(self, X: Any, y: NDArray, groups: Any) -> list[Split]:
        cv, classifier = 5 if self.cv is None else self.cv, is_classifier(self)
        if isinstance(cv, int | np.integer):
            # Shuffled, because files are often sorted and neighbouring rows alike.
            kind = GroupKFold if groups is not None else StratifiedKFold if classifier else KFold
            cv = kind(cv, shuffle=True, random_state=self.random_state)
        return list(check_cv(cv, y, classifier=classifier).split(X, y, groups))

    def __getattr__(self, name: str) -> Any:
        if name in _FORWARDED and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return "best_estimator_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernels) or (
            isinstance(self.kernels, list | tuple) and any(map(is_precomputed, self.kernels))
        )
        tags.input_tags.sparse = True
        return tags

    def _model(self, **params: Any) -> Any:
        raise NotImplementedError

    def _row_weights(self, y: NDArray, weights: NDArray) -> NDArray:
        """How much each row counts in the default score."""
        return weights

    def _checked_target(self, y: NDArray) -> NDArray:
        raise NotImplementedError

    def _path(self, y: NDArray, weights: NDArray) -> list[dict[str, float]]:
        raise NotImplementedError

    def _row_scores(self, y: NDArray, predicted: NDArray) -> NDArray:
        raise NotImplementedError

    def _keep_out_of_fold(self, X: Any, y: NDArray, predicted: NDArray, weights: NDArray) -> None:
        """Receives the best candidate's predictions of held-out rows."""


def _grid(name: str, values: Any, default: NDArray, zero: bool = False) -> list[float]:
    values = np.atleast_1d(default if values is None else values).tolist()
    if not values:
        raise ValueError(f"{name} is empty")
    return [validation.number(f"Each of {name}", value, zero=zero) for value in values]


class SVRCV(RegressorMixin, _Search):
    """SVR with its kernel, C and ε chosen by cross-validation.

    Parameters
    ----------
    kernels : list of kernels, optional
        By default RBF at 2, 1, 1/2 and 1/4 times the lengthscales that come from the data.
    Cs : list of float, optional
        By default 0.1, 1, 10 and 100 times the standard deviation of y.
    epsilons : list of float, optional
        By default 0.3, 0.1 and 0.03 times the standard deviation of y.
    cv : int or splitter, default 5
        A number gives shuffled folds, which keep ``groups`` together.
    scoring : str or callable, optional
        A scikit-learn scorer. By default the negative mean squared error.
    random_state : int, default 0
        Seeds the shuffle.
    memory_mb : float, default 2000

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_
        As in ``GridSearchCV``. The best SVR's fitted attributes can be read here too.
    residuals_ : ndarray
        The best candidate's out-of-fold residuals, one for each row that was tested.
    """

    _task_type = RegressionTask

    def __init__(
        self,
        kernels: Any = None,
        Cs: Any = None,
        epsilons: Any = None,
        cv: Any = 5,
        *,
        scoring: Any = None,
        random_state: Any = 0,
        memory_mb: float = 2000,
    ) -> None:
        self.kernels = kernels
        self.Cs = Cs
        self.epsilons = epsilons
        self.cv = cv
        self.scoring = scoring
        self.random_state = random_state
        self.memory_mb = memory_mb

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[NDArray, NDArray]:
        """Give the prediction ± the conformal quantile of the out-of-fold errors.

        The width is the same for every row, and coverage holds on average over rows like those of
        the fit. Rows that lie well outside them get a warning.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        level : float, default 0.95

        Returns
        -------
        lower, upper : ndarray of shape (n_rows,)
        """
        predicted, half_width = self.predict(X), self.interval_half_width(level)
        if self.ranges_ is not None:
            rows, columns = ranges.outside(self.ranges_, validation.new_values(self, X))
            if len(rows):
                name = (validation.column_names(self) or range(self.n_features_in_))[columns[0]]
                warnings.warn(
                    f"{len(np.unique(rows))} of {len(predicted)} rows lie outside the training "
                    f"data, such as row {rows[0]} in column {name!r}. Their intervals are too "
                    "narrow.",
                    stacklevel=2,
                )
        return predicted - half_width, predicted + half_width

    def interval_half_width(self, level: float = 0.95) -> float:
        """Tell how far ``predict_interval`` reaches on each side.

        Parameters
        ----------
        level : float, default 0.95

        Returns
        -------
        float
        """
        check_is_fitted(self)
        level = validation.number("level", level, below=1)
        half_width = conformal_quantile(self.residuals_, self.residual_weights_, level)
        if half_width is None:
            raise ValueError(
                f"{len(self.residuals_)} out-of-fold residuals are too few for level={level}"
            )
        return half_width

    def _model(self, **params: Any) -> SVR:
        return SVR(memory_mb=self.memory_mb, **params)

    def _checked_target(self, y: NDArray) -> NDArray:
        return validation.numeric_target(y)

    def _path(self, y: NDArray, weights: NDArray) -> list[dict[str, float]]:
        spread = weighted_spread(y, weights)
        Cs = _grid("Cs", self.Cs, (spread or 1.0) * np.array([0.1, 1, 10, 100]))
        epsilons = _grid("epsilons", self.epsilons, spread * np.array([0.3, 0.1, 0.03]), zero=True)
        return [{"C": C, "epsilon": epsilon} for C in Cs for epsilon in epsilons]

    def _row_scores(self, y: NDArray, predicted: NDArray) -> NDArray:
        return -((y - predicted) ** 2)

    def _keep_out_of_fold(self, X: Any, y: NDArray, predicted: NDArray, weights: NDArray) -> None:
        used, self.ranges_ = weights > 0, None
        if not self.__sklearn_tags__().input_tags.pairwise:
            self.ranges_ = ranges.column_ranges(X)
        self.residuals_, self.residual_weights_ = (y - predicted)[used], weights[used]


class SVCCV(ClassifierMixin, _Search):
    """SVC with its kernel and C chosen by cross-validation.

    Parameters
    ----------
    kernels : list of kernels, optional
        By default RBF at 2, 1, 1/2 and 1/4 times the lengthscales that come from the data.
    Cs : list of float, optional
        By default 0.1, 1, 10 and 100.
    cv : int or splitter, default 5
        A number gives shuffled folds, which are stratified or else keep ``groups`` together.
    class_weight : dict or "balanced", optional
        Weights both the fits and the default score.
    probability : bool, default False
        As in ``SVC``. The best candidate is calibrated on the folds of ``cv``.
    scoring : str or callable, optional
        A scikit-learn scorer. By default accuracy.
    random_state : int, default 0
        Seeds the shuffle.
    memory_mb : float, default 2000

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_
        As in ``GridSearchCV``. The best SVC's fitted attributes can be read here too.
    """

    _task_type = ClassificationTask

    def __init__(
        self,
        kernels: Any = None,
        Cs: Any = None,
        cv: Any = 5,
        *,
        class_weight: Any = None,
        probability: bool = False,
        scoring: Any = None,
        random_state: Any = 0,
        memory_mb: float = 2000,
    ) -> None:
        self.kernels = kernels
        self.Cs = Cs
        self.cv = cv
        self.class_weight = class_weight
        self.probability = probability
        self.scoring = scoring
        self.random_state = random_state
        self.memory_mb = memory_mb

    def decision_function(self, X: Any) -> NDArray:
        """Give the decision function of ``best_estimator_``.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
        """
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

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
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    def _model(self, **params: Any) -> SVC:
        shared = {
            name: getattr(self, name) for name in ("class_weight", "probability", "memory_mb")
        }
        return SVC(**shared, **params)

    def _row_weights(self, y: NDArray, weights: NDArray) -> NDArray:
        classes, labels = np.unique(y, return_inverse=True)
        totals = np.bincount(labels, weights)
        return weights * class_weights_of(self.class_weight, classes, y, totals)[labels]

    def _checked_target(self, y: NDArray) -> NDArray:
        return validation.class_labels(y)

    def _path(self, y: NDArray, weights: NDArray) -> list[dict[str, float]]:
        return [{"C": C} for C in _grid("Cs", self.Cs, np.array([0.1, 1, 10, 100]))]

    def _row_scores(self, y: NDArray, predicted: NDArray) -> NDArray:
        return y == predicted
