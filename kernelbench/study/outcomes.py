"""What a fitted model says of one fold's rows, in plain values that can be kept as JSON."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.pipeline import Pipeline

from kernelbench.models.tables.dataset import Dataset
from kernelbench.models.tables.training import Training
from kernelbench.study import metrics

_TRAIN_SCORE_ROWS = 5000


def outcome(model: Any, training: Training, test: Dataset, classes: NDArray) -> dict[str, Any]:
    seen = training.data.subset(training.some(_TRAIN_SCORE_ROWS))
    refit, X = np.ravel(model.predict(seen.table)), test.table
    if isinstance(model, Pipeline):
        X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    if test.classification:
        train, columns = float(np.mean(refit != seen.y)), _classes(model, X, classes)
    else:
        train, columns = metrics.rmse(seen.y, refit), _numbers(model, X, test.y)
    return {
        "train": train,
        "hyperparameters": {name: _as_json(value) for name, value in _chosen(model).items()},
        "test": {name: np.ravel(values).tolist() for name, values in columns.items()},
    }


def _chosen(model: Any) -> dict[str, Any]:
    if not hasattr(model, "chosen_"):
        return getattr(model, "best_params_", {})
    leader, *others = model.chosen_
    own = {name: value for name, value in leader.items() if name != "weight"}
    return own | ({"weight": leader["weight"], "averaged_with": len(others)} if others else {})


def _as_json(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return value if isinstance(value, bool | int | float | str | None) else repr(value)


def _classes(model: Any, X: Any, classes: NDArray) -> dict[str, NDArray]:
    columns = {"predicted": model.predict(X)}
    if hasattr(model, "predict_proba"):
        own = dict(zip(model.classes_.tolist(), model.predict_proba(X).T, strict=True))
        never = np.zeros(len(X))
        columns |= {metrics.probability_column(c): own.get(c, never) for c in classes.tolist()}
    return columns


def _numbers(model: Any, X: Any, y: NDArray) -> dict[str, NDArray]:
    columns: dict[str, NDArray] = {}
    quantiles = None
    if "return_std" in inspect.signature(model.predict).parameters:
        mean, std = map(np.ravel, model.predict(X, return_std=True))
        columns |= {"predicted": mean, "std": std}
        quantiles = mean[:, None] + std[:, None] * stats.norm.ppf(metrics.PROBABILITIES)
    else:
        columns["predicted"] = mean = np.ravel(model.predict(X))
    if hasattr(model, "predict_quantiles"):
        quantiles = model.predict_quantiles(X, metrics.PROBABILITIES)
    elif len(getattr(model, "residuals_", ())) * (1 - metrics.LEVEL) >= 1:
        signed = 2 * metrics.PROBABILITIES - 1
        widths = np.sign(signed) * [model.interval_half_width(abs(level)) for level in signed]
        quantiles = mean[:, None] + widths
    if hasattr(model, "log_predictive_density"):
        columns["log_density"] = model.log_predictive_density(X, y)
    if quantiles is not None:
        columns |= {"lower": quantiles[:, 0], "upper": quantiles[:, -1]}
        columns["crps"] = metrics.quantile_crps(y, quantiles, metrics.PROBABILITIES)
        columns["level"] = metrics.least_level(y, quantiles)
    return columns
