"""The models of a study, each tuned inside one training fold."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from kernelbench import kernels
from kernelbench.models.gp import GPRegressor
from kernelbench.models.mkl import MKLClassifier, MKLRegressor
from kernelbench.models.svm_search import SVCCV, SVRCV
from kernelbench.study.encoding import Encoder, Scaler
from kernelbench.study.splits import Rules, Split

INNER_FOLDS = 3
#: Limits on the rows of a training fold, which keep a study of a large table to minutes.
CHOOSING_ROWS, TUNING_ROWS, EXACT_ROWS, INDUCING_ROWS = 500, 1500, 8000, 500
WIDTHS = (2.0, 1.0, 0.5, 0.25)
#: In standard deviations of the target.
COSTS, TUBES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0), (0.25, 0.04)


@dataclass
class Fitted:
    """A model, with the function that turns the table's rows into its inputs."""

    model: Any
    inputs: Callable[[pd.DataFrame], Any]
    chosen: dict[str, Any] = field(default_factory=dict)
    #: Time spent by another model on work that this one relies on.
    borrowed_seconds: float = 0.0
    #: Gives the width of intervals, if not the model itself.
    search: Any = None


class Fold:
    """One training fold, with what several models need of it."""

    def __init__(self, table: pd.DataFrame, y: NDArray, rules: Rules, seed: int) -> None:
        self.table, self.y, self.rules, self.seed = table, y, rules, seed
        self.encoder = Encoder().fit(table)
        self.encoded = self.encoder.transform(table)
        self._scalers: dict[bool, Scaler] = {}
        # Not a cached_property, whose lock in Python 3.11 would make folds take turns.
        self.fitted_gp: tuple[Fitted, float] | None = None

    def inputs(self, power: bool) -> Callable[[pd.DataFrame], NDArray]:
        """Standardised inputs, with or without the power transform."""
        if power not in self._scalers:
            self._scalers[power] = Scaler(self.encoded, self.encoder.measured if power else [])
        return lambda table: self._scalers[power].transform(self.encoder.transform(table))

    def some(self, count: int) -> NDArray:
        """At most ``count`` rows: the latest if time matters, or else a random sample."""
        if self.rules.ordered:
            return np.sort(np.argsort(self.rules.units, kind="stable")[-count:])
        return np.sort(np.random.default_rng(self.seed).permutation(len(self.y))[:count])

    def inner(self, rows: NDArray) -> list[Split]:
        """Inner folds of some rows. With too few groups or times, of single rows in their order."""
        rules = self.rules.of(rows)
        if len(np.unique(rules.units)) < 2 + rules.ordered:
            rules = Rules(np.arange(len(rows)), rules.ordered, rules.strata)
        splits = rules.folds(INNER_FOLDS, self.seed)
        if rules.strata is not None:
            splits = [split for split in splits if len(np.unique(self.y[rows][split[0]])) > 1]
        if not splits:
            raise ValueError("A training fold has too few rows of its second class to tune on")
        return splits

    def power_helps(self, score: Callable[[NDArray, NDArray], float], count: int) -> bool:
        """``score(X, rows)`` is a model's own criterion; higher is better."""
        if not self.encoder.measured:
            return False
        rows = self.some(count)
        plain, powered = (score(self.inputs(p)(self.table.iloc[rows]), rows) for p in (False, True))
        return powered > plain

    def distinct(self, rows: NDArray) -> NDArray:
        """Exact repeats make a likelihood rise without end as the noise goes to 0."""
        return rows[~self.encoded.iloc[rows].assign(**{"\0": self.y[rows]}).duplicated().to_numpy()]

    def gp(self) -> tuple[Fitted, float]:
        """The default GP, fitted once, and the seconds that took."""
        if self.fitted_gp:
            return self.fitted_gp
        started = time.perf_counter()

        def evidence(X: NDArray, rows: NDArray) -> float:
            kept = np.isin(rows, self.distinct(rows))
            kernel = kernels.Matern().for_data(X)
            return (
                GPRegressor(kernel).fit(X[kept], self.y[rows][kept]).log_marginal_likelihood_value_
            )

        power = self.power_helps(evidence, CHOOSING_ROWS)
        fitted = _gp(self, None, self.inputs(power))
        fitted.chosen["power"] = power
        self.fitted_gp = fitted, time.perf_counter() - started
        return self.fitted_gp


def _gp(fold: Fold, kernel: Any, inputs: Callable[[pd.DataFrame], Any]) -> Fitted:
    rows = fold.distinct(np.arange(len(fold.y)))
    large = len(rows) > EXACT_ROWS
    model = GPRegressor(
        kernel,
        random_state=fold.seed,
        tune_rows=EXACT_ROWS if large else TUNING_ROWS,
        inducing=INDUCING_ROWS if large else None,
    ).fit(inputs(fold.table.iloc[rows]), fold.y[rows])
    return Fitted(model, inputs, {"kernel": model.kernel_, "noise_variance": model.noise_variance_})


def _search(fold: Fold, bank: list[Any], rows: NDArray, quick: bool = False) -> Any:
    costs = np.array(COSTS[1:4:2] if quick else COSTS)
    if fold.rules.strata is not None:
        return SVCCV(bank, costs, fold.inner(rows))
    spread = fold.y.std() or 1.0
    return SVRCV(
        bank, spread * costs, spread * np.array([0.1] if quick else TUBES), fold.inner(rows)
    )


def _tuned_svm(fold: Fold, bank: list[Any], inputs: Callable[[pd.DataFrame], Any]) -> Fitted:
    rows = fold.some(TUNING_ROWS)
    search = _search(fold, bank, rows).fit(inputs(fold.table.iloc[rows]), fold.y[rows])
    model = search.best_estimator_
    if len(rows) < len(fold.y):
        rows = fold.some(5 * EXACT_ROWS)
        model = clone(model).fit(inputs(fold.table.iloc[rows]), fold.y[rows])
    return Fitted(model, inputs, dict(search.best_params_), search=search)


def _svm_power(fold: Fold) -> bool:
    def score(X: NDArray, rows: NDArray) -> float:
        search = _search(fold, kernels.width_ladder(WIDTHS[:3]), rows, quick=True)
        return search.fit(X, fold.y[rows]).best_score_

    return fold.power_helps(score, CHOOSING_ROWS)


def _svm(fold: Fold) -> Fitted:
    power = _svm_power(fold)
    fitted = _tuned_svm(fold, kernels.width_ladder(WIDTHS), fold.inputs(power))
    fitted.chosen["power"] = power
    return fitted


def _svr_gp_kernel(fold: Fold) -> Fitted:
    reused = fold.fitted_gp is not None
    gp, seconds = fold.gp()
    # The GP's amplitude over the target's variance puts C on the usual scale.
    kernel = gp.model.kernel_.kernel
    fitted = _tuned_svm(
        fold,
        [max(1.0, gp.model.kernel_.amplitude.item() / (fold.y.var() or 1.0)) * kernel],
        gp.inputs,
    )
    fitted.chosen["power"] = gp.chosen["power"]
    fitted.borrowed_seconds = seconds * reused
    return fitted


def _mkl(fold: Fold) -> Fitted:
    """C and ε are tuned on the equal weights from which learning starts."""
    power = _svm_power(fold)
    inputs, rows = fold.inputs(power), fold.some(2 * TUNING_ROWS)
    X = inputs(fold.table.iloc[rows])
    bank = kernels.width_ladder(WIDTHS) + (kernels.one_per_column(X) if X.shape[1] <= 30 else [])
    kind = MKLRegressor if fold.rules.strata is None else MKLClassifier
    equal = kind(bank, tol=1.0).fit(X, fold.y[rows]).kernel_
    tuned = _tuned_svm(fold, [equal], inputs)
    chosen = {name: value for name, value in tuned.chosen.items() if name != "kernel"}
    model = kind(bank, **chosen).fit(X, fold.y[rows])
    return Fitted(
        model, inputs, chosen | {"weights": model.weights_.round(3).tolist(), "power": power}
    )


def _linear(fold: Fold) -> Fitted:
    def fit(X: NDArray, rows: NDArray) -> Any:
        if fold.rules.strata is None:
            # Leave-one-out in closed form is quick, but would let copies and the future leak.
            loose = not fold.rules.ordered and len(np.unique(fold.rules.units)) == len(fold.y)
            folds = None if loose else fold.inner(rows)
            ridge = RidgeCV(np.logspace(-3, 4, 8), cv=folds, scoring="neg_mean_squared_error")
            return ridge.fit(X, fold.y[rows])
        grid = {"C": [0.01, 1.0, 100.0]}
        return GridSearchCV(
            LogisticRegression(max_iter=1000), grid, cv=fold.inner(rows), n_jobs=1
        ).fit(X, fold.y[rows])

    power = fold.power_helps(lambda X, rows: fit(X, rows).best_score_, TUNING_ROWS)
    model = fit(fold.inputs(power)(fold.table), np.arange(len(fold.y)))
    chosen = getattr(model, "best_params_", None) or {"alpha": float(model.alpha_)}
    return Fitted(model, fold.inputs(power), chosen | {"power": power})


class _Mean:
    """The training mean, with the training spread as its uncertainty."""

    def __init__(self, y: NDArray) -> None:
        self.mean, self.std = y.mean(), y.std()

    def predict(self, X: Any, return_std: bool = False) -> Any:
        mean = np.full(len(X), self.mean)
        return (mean, np.full(len(X), self.std)) if return_std else mean


def _own(estimator: Any, fold: Fold) -> Fitted:
    """A pipeline gets the table as it is; any other estimator gets numbers, but unscaled."""
    model = clone(estimator)
    unseeded = [
        n for n, value in model.get_params().items() if n.endswith("random_state") and value is None
    ]
    model.set_params(**dict.fromkeys(unseeded, fold.seed))
    raw = isinstance(getattr(model, "estimator", model), Pipeline) or isinstance(model, Pipeline)
    inputs = (lambda table: table) if raw else fold.encoder.transform
    model.fit(inputs(fold.table), fold.y)
    return Fitted(model, inputs, dict(getattr(model, "best_params_", {})))


def _mean(fold: Fold) -> Fitted:
    return Fitted(_Mean(fold.y), lambda table: table)


def _majority(fold: Fold) -> Fitted:
    return Fitted(DummyClassifier().fit(fold.table, fold.y), lambda table: table)


def _default_gp(fold: Fold) -> Fitted:
    return fold.gp()[0]


def _gp_on(kernel: Any, fold: Fold) -> Fitted:
    return _gp(fold, kernel, fold.encoder.transform)


def _svm_on(kernel: Any, fold: Fold) -> Fitted:
    return _tuned_svm(fold, [kernel], fold.encoder.transform)


Contestant = Callable[[Fold], Fitted]
_REGRESSORS: dict[str, Contestant] = {
    "mean": _mean,
    "linear": _linear,
    "svr": _svm,
    "gp": _default_gp,
    "svr_gp_kernel": _svr_gp_kernel,
    "mkl": _mkl,
}
_CLASSIFIERS: dict[str, Contestant] = {
    "majority": _majority,
    "linear": _linear,
    "svc": _svm,
    "mkl": _mkl,
}


def resolve(models: Any, classification: bool) -> dict[str, Contestant]:
    """Names, kernel expressions and estimators, as functions that fit a fold."""
    known = _CLASSIFIERS if classification else _REGRESSORS
    if models is None:
        models = [name for name in known if name != "mkl"]
    if not isinstance(models, Mapping | Sequence) or isinstance(models, str):
        models = [models]
    if not isinstance(models, Mapping):
        models = {_label(model): model for model in models}
    if not models:
        raise ValueError("models is empty")
    contestants: dict[str, Contestant] = {}
    for name, model in models.items():
        if hasattr(model, "fit"):
            contestants[str(name)] = partial(_own, model)
        elif isinstance(model, str) and model in known:
            contestants[str(name)] = known[model]
        else:
            contestants |= _on_kernel(str(name), model, known)
    return contestants


def _label(model: Any) -> str:
    return model if isinstance(model, str) else " ".join(repr(model).split())


def _on_kernel(name: str, model: Any, known: dict[str, Contestant]) -> dict[str, Contestant]:
    """ "gp:KERNEL" or "svr:KERNEL" is one model; a bare kernel is one of each."""
    families = {
        f: use for f, use in (("svr", _svm_on), ("svc", _svm_on), ("gp", _gp_on)) if f in known
    }
    family, _, text = model.partition(":") if isinstance(model, str) else ("", "", "")
    try:
        kernel = kernels.as_kernel(text if family in families else model)
    except ValueError as error:
        raise ValueError(
            f"{name!r} is not one of the models {list(known)}, nor a kernel. {error}"
        ) from None
    if family in families:
        return {name: partial(families[family], kernel)}
    return {f"{family}:{name}": partial(use, kernel) for family, use in families.items()}


def batches(contestants: dict[str, Contestant]) -> list[dict[str, Contestant]]:
    """Models that share a fitted GP run together, and first, as they take longest."""
    sharing: dict[str, Contestant] = {
        n: c for f in (_default_gp, _svr_gp_kernel) for n, c in contestants.items() if c is f
    }
    alone = [{name: c} for name, c in reversed(contestants.items()) if name not in sharing]
    return ([sharing] if sharing else []) + alone


def size_notes(contestants: dict[str, Contestant], n_train: int) -> list[str]:
    functions = {getattr(contestant, "func", contestant) for contestant in contestants.values()}
    notes = []
    if functions & {_default_gp, _svr_gp_kernel, _gp_on} and n_train > TUNING_ROWS:
        notes.append(
            f"The GP is approximate: inducing={INDUCING_ROWS}, tune_rows={EXACT_ROWS}."
            if n_train > EXACT_ROWS
            else f"The GP uses tune_rows={TUNING_ROWS}, and is conditioned exactly on all rows."
        )
    if functions & {_svm, _svm_on, _svr_gp_kernel, _mkl} and n_train > TUNING_ROWS:
        fitted = "all" if n_train <= 5 * EXACT_ROWS else f"{5 * EXACT_ROWS:,}"
        notes.append(
            f"SVMs are tuned on {TUNING_ROWS:,} rows of each fold, and fitted on {fitted}."
        )
    if _mkl in functions and n_train > 2 * TUNING_ROWS:
        notes.append(f"MKL is fitted on {2 * TUNING_ROWS:,} rows of each fold.")
    return notes
