"""The models of a study, each tuned inside one training fold."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from kernelbench import kernels
from kernelbench.models.gp.regressor import GPRegressor
from kernelbench.models.svm.mkl import MKLClassifier, MKLRegressor
from kernelbench.models.svm.search import SVCCV, SVRCV
from kernelbench.study.fold import Fitted, Fold, Inputs

#: Limits on the rows of a training fold, which keep a study of a large table to minutes.
CHOOSING_ROWS, TUNING_ROWS, EXACT_ROWS, INDUCING_ROWS = 500, 1500, 8000, 500
WIDTHS = (2.0, 1.0, 0.5, 0.25)
#: In standard deviations of the target.
COSTS, TUBES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0), (0.25, 0.04)


def _shared_gp(fold: Fold) -> tuple[Fitted, float]:
    """The default GP, fitted once, and the seconds that took."""
    if fold.fitted_gp:
        return fold.fitted_gp
    started = time.perf_counter()

    def evidence(X: NDArray, rows: NDArray) -> float:
        model = GPRegressor(hyperparameters="mode").fit(X, fold.y[rows])
        return model.history_["objective"].max()

    power = fold.power_helps(evidence, CHOOSING_ROWS)
    fitted = _gp(fold, None, fold.scaled(power))
    fitted.chosen["power"] = power
    fold.fitted_gp = fitted, time.perf_counter() - started
    return fold.fitted_gp


def _gp(fold: Fold, kernel: Any, inputs: Inputs) -> Fitted:
    large = len(fold.y) > EXACT_ROWS
    model = GPRegressor(
        kernel,
        random_state=fold.seed,
        tune_rows=EXACT_ROWS if large else TUNING_ROWS,
        inducing=INDUCING_ROWS if large else None,
    ).fit(inputs.train, fold.y)
    return Fitted(model, inputs, {"kernel": model.kernel_, "noise_variance": model.noise_variance_})


def _search(fold: Fold, bank: list[Any], rows: NDArray, quick: bool = False) -> Any:
    costs = np.array(COSTS[1:4:2] if quick else COSTS)
    if fold.policy.classes is not None:
        return SVCCV(bank, costs, fold.inner(rows))
    spread = fold.y.std() or 1.0
    return SVRCV(
        bank, spread * costs, spread * np.array([0.1] if quick else TUBES), fold.inner(rows)
    )


def _tuned_svm(fold: Fold, bank: list[Any], inputs: Inputs) -> Fitted:
    rows = fold.some(TUNING_ROWS)
    search = _search(fold, bank, rows).fit(inputs.rows(rows), fold.y[rows])
    model = search.best_estimator_
    if len(rows) < len(fold.y):
        rows = fold.some(5 * EXACT_ROWS)
        model = clone(model).fit(inputs.rows(rows), fold.y[rows])
    return Fitted(model, inputs, dict(search.best_params_), search=search)


def _svm_power(fold: Fold) -> bool:
    def score(X: NDArray, rows: NDArray) -> float:
        search = _search(fold, kernels.width_ladder(WIDTHS[:3]), rows, quick=True)
        return search.fit(X, fold.y[rows]).best_score_

    return fold.power_helps(score, CHOOSING_ROWS)


def svm(fold: Fold) -> Fitted:
    power = _svm_power(fold)
    fitted = _tuned_svm(fold, kernels.width_ladder(WIDTHS), fold.scaled(power))
    fitted.chosen["power"] = power
    return fitted


def svr_gp_kernel(fold: Fold) -> Fitted:
    reused = fold.fitted_gp is not None
    shared, seconds = _shared_gp(fold)
    # Relative to the target's variance, the GP's amplitude puts C on the usual scale.
    learned = shared.model.kernel_
    amplitude = sum(term.amplitude.item() for term in learned.terms())
    fitted = _tuned_svm(fold, [1 / min(amplitude, fold.y.var() or 1.0) * learned], shared.inputs)
    fitted.chosen["power"] = shared.chosen["power"]
    fitted.borrowed_seconds = seconds * reused
    return fitted


def mkl(fold: Fold) -> Fitted:
    """C and ε are tuned on the equal weights from which learning starts."""
    power = _svm_power(fold)
    inputs, rows = fold.scaled(power), fold.some(2 * TUNING_ROWS)
    X = inputs.rows(rows)
    bank = kernels.width_ladder(WIDTHS) + (kernels.one_per_column(X) if X.shape[1] <= 30 else [])
    kind = MKLRegressor if fold.policy.classes is None else MKLClassifier
    equal = kind(bank, tol=1.0).fit(X, fold.y[rows]).kernel_
    tuned = _tuned_svm(fold, [equal], inputs)
    chosen = {name: value for name, value in tuned.chosen.items() if name != "kernel"}
    model = kind(bank, **chosen).fit(X, fold.y[rows])
    return Fitted(
        model, inputs, chosen | {"weights": model.weights_.round(3).tolist(), "power": power}
    )


def linear(fold: Fold) -> Fitted:
    def fit(X: NDArray, rows: NDArray) -> Any:
        if fold.policy.classes is None:
            # Leave-one-out in closed form is quick, but would let copies and the future leak.
            loose = not fold.policy.ordered and fold.policy.n_groups == len(fold.y)
            folds = None if loose else fold.inner(rows)
            ridge = RidgeCV(np.logspace(-3, 4, 8), cv=folds, scoring="neg_mean_squared_error")
            return ridge.fit(X, fold.y[rows])
        grid = {"C": [0.01, 1.0, 100.0]}
        return GridSearchCV(
            LogisticRegression(max_iter=1000), grid, cv=fold.inner(rows), n_jobs=1
        ).fit(X, fold.y[rows])

    power = fold.power_helps(lambda X, rows: fit(X, rows).best_score_, TUNING_ROWS)
    model = fit(fold.scaled(power).train, np.arange(len(fold.y)))
    chosen = getattr(model, "best_params_", None) or {"alpha": float(model.alpha_)}
    return Fitted(model, fold.scaled(power), chosen | {"power": power})


class _Mean:
    """The training mean, with the training spread as its uncertainty."""

    def __init__(self, y: NDArray) -> None:
        self.mean, self.std = y.mean(), y.std()

    def predict(self, X: Any, return_std: bool = False) -> Any:
        mean = np.full(len(X), self.mean)
        return (mean, np.full(len(X), self.std)) if return_std else mean


def own_estimator(estimator: Any, fold: Fold) -> Fitted:
    """A pipeline gets the table as it is; any other estimator gets numbers, but unscaled."""
    model = clone(estimator)
    unseeded = [
        n for n, value in model.get_params().items() if n.endswith("random_state") and value is None
    ]
    model.set_params(**dict.fromkeys(unseeded, fold.seed))
    raw = isinstance(getattr(model, "estimator", model), Pipeline) or isinstance(model, Pipeline)
    inputs = fold.as_given() if raw else fold.encoded()
    model.fit(inputs.train, fold.y)
    return Fitted(model, inputs, dict(getattr(model, "best_params_", {})))


def mean(fold: Fold) -> Fitted:
    return Fitted(_Mean(fold.y), fold.as_given())


def majority(fold: Fold) -> Fitted:
    return Fitted(DummyClassifier().fit(fold.table, fold.y), fold.as_given())


def gp(fold: Fold) -> Fitted:
    return _shared_gp(fold)[0]


def gp_on(kernel: Any, fold: Fold) -> Fitted:
    return _gp(fold, kernel, fold.encoded())


def svm_on(kernel: Any, fold: Fold) -> Fitted:
    return _tuned_svm(fold, [kernel], fold.encoded())
