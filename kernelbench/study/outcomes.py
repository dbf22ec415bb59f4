"""What a fitted model says of one fold's rows, in plain values that can be kept as JSON."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.pipeline import Pipeline

from kernelbench.models.svm.search import SVRCV
from kernelbench.models.tables.classifier import AutoClassifier
from kernelbench.models.tables.dataset import Dataset
from kernelbench.models.tables.training import Training
from kernelbench.study import metrics

_TRAIN_SCORE_ROWS = 5000


def outcome(model: Any, training: Training, test: Dataset, classes: NDArray) -> dict[str, Any]:
    seen = training.data.subset(training.some(_TRAIN_SCORE_ROWS))
    fitted, X = np.ravel(model.predict(seen.table)), test.table
    if isinstance(model, Pipeline):  # It passes on only scikit-learn's own methods.
        X = model[:-1].transform(X) if len(model) > 1 else X
        model = model[-1]
    if test.classification:
        train, columns = float(np.mean(fitted != seen.y)), _class_columns(model, X, classes)
    else:
        train, columns = metrics.rmse(seen.y, fitted), _number_columns(model, X, test.y)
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


def _class_columns(model: Any, X: Any, classes: NDArray) -> dict[str, NDArray]:
    if not hasattr(model, "predict_proba"):
        return {"predicted": model.predict(X)}
    probabilities = model.predict_proba(X)
    # Another estimator's classes need not follow from its probabilities, so it is asked again.
    is_ours = isinstance(model, AutoClassifier)
    predicted = model._decide(probabilities) if is_ours else model.predict(X)
    by_class = dict(zip(model.classes_.tolist(), probabilities.T, strict=True))
    unseen = np.zeros(len(probabilities))
    return {"predicted": predicted} | {
        metrics.probability_column(label): by_class.get(label, unseen) for label in classes.tolist()
    }


def _number_columns(model: Any, X: Any, y: NDArray) -> dict[str, NDArray]:
    if "return_std" in inspect.signature(model.predict).parameters:
        mean, std = map(np.ravel, model.predict(X, return_std=True))
        columns = {"predicted": mean, "std": std}
    else:
        columns = {"predicted": np.ravel(model.predict(X))}
    quantiles = _quantiles(model, X, columns["predicted"], columns.get("std"))
    if hasattr(model, "log_predictive_density"):
        columns["log_density"] = model.log_predictive_density(X, y)
    if quantiles is not None:
        columns |= {"lower": quantiles[:, 0], "upper": quantiles[:, -1]}
        columns["crps"] = metrics.quantile_crps(y, quantiles, metrics.PROBABILITIES)
        columns["level"] = metrics.least_level(y, quantiles)
    return columns


def _quantiles(model: Any, X: Any, mean: NDArray, std: NDArray | None) -> NDArray | None:
    """The model's own; or conformal ones, if it has enough residuals; or else a normal's."""
    if hasattr(model, "predict_quantiles"):
        return model.predict_quantiles(X, metrics.PROBABILITIES)
    if isinstance(model, SVRCV) and len(model.residuals_) * (1 - metrics.LEVEL) >= 1:
        levels = 2 * metrics.PROBABILITIES - 1
        widths = [model.interval_half_width(abs(level)) for level in levels]
        return mean[:, None] + np.sign(levels) * widths
    if std is not None:
        return mean[:, None] + std[:, None] * stats.norm.ppf(metrics.PROBABILITIES)
    return None
