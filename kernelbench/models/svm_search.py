"""SVRCV and SVCCV: kernel, C and ε chosen by cross-validation along a warm-started path."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from kernelbench import progress
from kernelbench.kernels.banks import width_ladder
from kernelbench.kernels.rows import as_rows
from kernelbench.models import validation
from kernelbench.models.svm import SVC, SVR, SupportVectorMachine
from kernelbench.solvers.svm import NotCertifiedError
from kernelbench.solvers.svm.machines import Machine, solve_machines
from kernelbench.solvers.threads import map_in_threads, worker_count

Split = tuple[NDArray, NDArray]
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate on every fold, then fit the best on all rows.

        ``sample_weight`` weights both the fits and the scores. ``groups`` goes to the splitter.
        """
        self.__dict__.pop("best_estimator_", None)
        original = X
        X, y = validation.training_data(self, X, y)
        weights = validation.sample_weights(sample_weight, len(y))
        y = self._checked_target(y)
        kernels, path = self._kernels(), self._path(y, weights)
        splits = [
            (train, test)
            for train, test in self._splitter(y, groups).split(X, y, groups)
            if weights[test].any()
        ]
        jobs = [(kernel, split) for kernel in kernels for split in splits]
        memory_mb = self.memory_mb / worker_count(len(jobs))
        with progress.task("Cross-validating", len(jobs)) as task:

            def run(job: tuple[Any, Split]) -> tuple[NDArray, list[Any]]:
                model = self._model().set_params(kernel=job[0], memory_mb=memory_mb)
                outcome = self._follow_path(model, path, X, y, weights, job[1])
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
        self._keep_out_of_fold(y[tested], predicted, weights[tested])
        best = self._model().set_params(**clone(self.best_params_, safe=False))
        self.best_estimator_ = best.fit(original, y, weights)
        self.C_ = self.best_params_["C"]
        return self

    def predict(self, X: Any) -> NDArray:
        """Predict with ``best_estimator_``."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    def _follow_path(
        self,
        model: SupportVectorMachine,
        path: list[dict[str, float]],
        X: Any,
        y: NDArray,
        weights: NDArray,
        split: Split,
    ) -> tuple[NDArray, list[Any]]:
        """Scores and predictions of one kernel on one fold, sharing one Gram matrix."""
        train, test = split
        X_train, X_test = X[train], X[test]
        if model._is_precomputed():
            X_train, X_test = X_train[:, train], X_test[:, train]
        training = model._training(X_train, y[train], weights[train])
        basis = model._basis(replace(training, names=validation.column_names(self)), reused=True)
        scorer = None if self.scoring is None else check_scoring(model, self.scoring)
        weighted = {} if (weights == 1).all() else {"sample_weight": weights[test]}
        scores = np.full(len(path), np.nan)
        predictions: list[Any] = [None] * len(path)
        solved: dict[tuple[float, float], list[NDArray]] = {}
        # Small C and wide tubes are the easy end, and each solution starts the next.
        for index in sorted(range(len(path)), key=lambda i: _position(path[i])):
            model.set_params(**path[index])
            machines = model._machines(training)
            try:
                starts = _warm_starts(solved, _position(path[index]), machines)
                solutions = solve_machines(machines, basis.gram, basis.spare, starts)
            except NotCertifiedError:
                continue
            solved[_position(path[index])] = [solution.beta for solution in solutions]
            model._keep(training, basis, machines, solutions)
            predictions[index] = predicted = model._predict(as_rows(X_test))
            scores[index] = (
                scorer(model, X_test, y[test], **weighted)
                if scorer
                else np.average(self._row_scores(y[test], predicted), weights=weights[test])
            )
        return scores, predictions

    def _rank(self, candidates: list[dict[str, Any]], scores: NDArray) -> None:
        means = scores.mean(1)
        if failed := np.count_nonzero(np.isnan(means)):
            message = (
                f"{failed} of {len(means)} candidates could not be certified or scored on every "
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

    def _splitter(self, y: NDArray, groups: Any) -> Any:
        cv = 5 if self.cv is None else self.cv
        if not isinstance(cv, int | np.integer):
            return check_cv(cv, y, classifier=is_classifier(self))
        # Shuffled, because files are often sorted and neighbouring rows alike.
        kind = StratifiedKFold if is_classifier(self) else KFold
        kind = kind if groups is None else GroupKFold
        return kind(cv, shuffle=True, random_state=self.random_state)

    def __getattr__(self, name: str) -> Any:
        if name in _FORWARDED and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return "best_estimator_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernels, str) and self.kernels == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def _model(self) -> Any:
        raise NotImplementedError

    def _checked_target(self, y: NDArray) -> NDArray:
        raise NotImplementedError

    def _path(self, y: NDArray, weights: NDArray) -> list[dict[str, float]]:
        raise NotImplementedError

    def _row_scores(self, y: NDArray, predicted: NDArray) -> NDArray:
        raise NotImplementedError

    def _keep_out_of_fold(self, y: NDArray, predicted: NDArray, weights: NDArray) -> None:
        """Receives the best candidate's predictions of held-out rows."""


def _position(point: dict[str, float]) -> tuple[float, float]:
    return point["C"], -point.get("epsilon", 0.0)


def _warm_starts(
    solved: dict[tuple[float, float], list[NDArray]],
    position: tuple[float, float],
    machines: list[Machine],
) -> list[NDArray | None] | None:
    """The last solution with this C or, failing that, with this ε, scaled to the new bounds."""
    for axis in (0, 1):
        if neighbours := [other for other in solved if other[axis] == position[axis]]:
            ratio = position[0] / neighbours[-1][0]
            return [
                machine.problem.rescaled(beta, ratio)
                for machine, beta in zip(machines, solved[neighbours[-1]], strict=True)
            ]
    return None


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
        The best candidate's out-of-fold residuals.
    """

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
        """(lower, upper): the prediction ± the conformal quantile of out-of-fold errors.

        The width is the same for every row, and coverage holds on average over rows.
        """
        predicted, half_width = self.predict(X), self.interval_half_width(level)
        return predicted - half_width, predicted + half_width

    def interval_half_width(self, level: float = 0.95) -> float:
        """How far ``predict_interval`` reaches on each side."""
        check_is_fitted(self)
        level = validation.number("level", level, below=1)
        order = np.argsort(np.abs(self.residuals_))
        covered = np.cumsum(self.residual_weights_[order])
        # The new row counts as one more of average weight.
        rank = np.searchsorted(covered, level * covered[-1] * (1 + 1 / len(order)) * (1 - 1e-12))
        if rank == len(order):
            raise ValueError(f"{len(order)} out-of-fold residuals are too few for level={level}")
        return float(abs(self.residuals_[order[rank]]))

    def _model(self) -> SVR:
        return SVR(memory_mb=self.memory_mb)

    def _checked_target(self, y: NDArray) -> NDArray:
        return validation.numeric_target(y)

    def _path(self, y: NDArray, weights: NDArray) -> list[dict[str, float]]:
        spread = validation.weighted_spread(y[weights > 0], weights[weights > 0])
        Cs = _grid("Cs", self.Cs, (spread or 1.0) * np.array([0.1, 1, 10, 100]))
        epsilons = _grid("epsilons", self.epsilons, spread * np.array([0.3, 0.1, 0.03]), zero=True)
        return [{"C": C, "epsilon": epsilon} for C in Cs for epsilon in epsilons]

    def _row_scores(self, y: NDArray, predicted: NDArray) -> NDArray:
        return -((y - predicted) ** 2)

    def _keep_out_of_fold(self, y: NDArray, predicted: NDArray, weights: NDArray) -> None:
        used = weights > 0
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
        A number gives shuffled folds: stratified, or keeping ``groups`` together.
    class_weight : dict or "balanced", optional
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

    def __init__(
        self,
        kernels: Any = None,
        Cs: Any = None,
        cv: Any = 5,
        *,
        class_weight: Any = None,
        scoring: Any = None,
        random_state: Any = 0,
        memory_mb: float = 2000,
    ) -> None:
        self.kernels = kernels
        self.Cs = Cs
        self.cv = cv
        self.class_weight = class_weight
        self.scoring = scoring
        self.random_state = random_state
        self.memory_mb = memory_mb

    def decision_function(self, X: Any) -> NDArray:
        """The decision function of ``best_estimator_``."""
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    def _model(self) -> SVC:
        return SVC(class_weight=self.class_weight, memory_mb=self.memory_mb)

    def _checked_target(self, y: NDArray) -> NDArray:
        check_classification_targets(y)
        return y

    def _path(self, y: NDArray, weights: NDArray) -> list[dict[str, float]]:
        return [{"C": C} for C in _grid("Cs", self.Cs, np.array([0.1, 1, 10, 100]))]

    def _row_scores(self, y: NDArray, predicted: NDArray) -> NDArray:
        return y == predicted
