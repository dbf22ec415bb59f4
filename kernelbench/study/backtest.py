"""``backtest``: forecasts from a rolling origin, beside naive ones."""

import hashlib
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn.base import clone

from kernelbench import progress
from kernelbench.models import validation
from kernelbench.models.series.forecaster import Forecaster
from kernelbench.models.series.lagged import LaggedSVR
from kernelbench.models.series.times import Series, period_as_number
from kernelbench.study import many, metrics
from kernelbench.study.comparison import Comparison
from kernelbench.study.record import record

_PROBABILITIES = (np.arange(100) + 0.5) / 100
_TAILS = validation.tails(metrics.LEVEL)
_BASELINES = ("naive", "seasonal_naive")


def backtest(
    forecaster: Any,
    t: Any,
    y: Any,
    X: Any = None,
    horizon: int = 12,
    n_splits: int = 4,
    *,
    season: Any = None,
    by: Any = None,
    n_jobs: int | None = None,
) -> Comparison:
    """Forecast the last ``n_splits`` blocks of ``horizon`` times, each from what came before it.

    Parameters
    ----------
    forecaster : Forecaster, LaggedSVR, or a list or dict of them
        Each is cloned and fitted anew at every origin.
    t, y, X
        As in ``Forecaster.fit``. With covariates the forecasts are conditional on their values.
    horizon : int, default 12
    n_splits : int, default 4
    season : period, optional
        For the seasonal naive baseline and MASE. By default the first period that a forecaster
        finds before each origin; with none, that baseline is the naive one.
    by : array-like or DataFrame of n_times rows, optional
        Each row's series, if there are many. Models are then ranked by MASE, and ``folds`` has a
        row for each series. One that fails is named in the notes.
    n_jobs : int, optional
        For many series, as in ``forecast``.

    Returns
    -------
    Comparison
        With ``by_horizon`` too.
    """
    models, series = _named(forecaster), Series.of(t, y, X)
    horizon, n_splits = validation.count("horizon", horizon), validation.count("n_splits", n_splits)
    rows = series.observed()
    run = partial(
        _backtest_one,
        models=models,
        conditional=X is not None,
        horizon=horizon,
        n_splits=n_splits,
        season=season,
    )
    notes = [f"{len(rows):,} observations; {n_splits} origins, with a horizon of {horizon}."]
    if by is None:
        folds, predictions = run(series)
    else:
        folds, predictions = _pooled(run, series, by, n_jobs, notes)
    if X is not None:
        notes.append(
            "The forecasts are conditional: they use the covariates' values at the times forecast."
        )
    if skipped := len(series.values) - len(rows):
        notes.append(f"Left out {skipped:,} rows with missing values.")
    table = np.column_stack([series.times, series.values, series.covariates])[rows]
    facts = record(
        hashlib.sha256(table.tobytes()).hexdigest(), len(rows), horizon=horizon, n_splits=n_splits
    )
    target = "y" if series.name is None else str(series.name)
    return Comparison(folds, predictions, target, notes, facts, "rmse" if by is None else "mase")


def _pooled(
    run: Callable[[Series], Any], series: Series, by: Any, n_jobs: int | None, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Series are independent of one another, so each takes the place of a fold."""
    labels = pd.DataFrame(by if isinstance(by, pd.DataFrame) else np.asarray(by))
    if len(labels) != len(series.values):
        raise ValueError(f"by must have one label for each of {len(series.values)} rows")
    positions = many.rows_by_label(labels)
    jobs = {label: series.subset(own) for label, own in positions.items()}
    results, failures = many.run_each(run, jobs, n_jobs)
    notes += [f"Pooled over {len(results):,} series.", *many.describe(failures)]
    folds, predictions = [], []
    for number, (label, (scores, rows)) in enumerate(results.items()):
        predictions.append(
            rows.assign(series=[label] * len(rows), row=positions[label][rows["row"]])
        )
        for name, own in scores.groupby("model", sort=False):
            means = own.drop(columns=["model", "fold", "hyperparameters"]).mean().to_dict()
            chosen = {"hyperparameters": own["hyperparameters"].iloc[-1]}
            folds.append({"model": name, "fold": number, "series": label} | means | chosen)
    return pd.DataFrame(folds), pd.concat(predictions, ignore_index=True)


def _backtest_one(
    series: Series,
    models: dict[str, Any],
    conditional: bool,
    horizon: int,
    n_splits: int,
    season: Any,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores from each origin, and every prediction."""
    rows = series.observed()
    index, when, values = series.index[rows], series.times[rows], series.values[rows]
    covariates = series.covariates[rows]
    distinct, rank = np.unique(when, return_inverse=True)
    if len(distinct) < horizon * n_splits + 8:
        raise ValueError(
            f"{n_splits} origins with a horizon of {horizon} need {horizon * n_splits + 8} "
            f"observed times, but the series has {len(distinct)}"
        )
    folds, predictions = [], []
    with progress.task("Backtesting", n_splits) as bar:
        for fold in range(n_splits):
            step = rank - (len(distinct) - (n_splits - fold) * horizon) + 1
            train, test = step < 1, (step >= 1) & (step <= horizon)
            known = [covariates[part] if conditional else None for part in (train, test)]
            outcomes: dict[str, tuple[dict[str, NDArray], float, dict[str, Any]]] = {}
            periods = [] if season is None else [season]
            for name, model in models.items():
                started = time.perf_counter()
                fitted = clone(model).fit(index[train], values[train], known[0])
                seconds, found = time.perf_counter() - started, getattr(fitted, "periods_", [])
                forecast = _forecast(fitted, index[test], known[1], values[test])
                outcomes[name] = forecast, seconds, {"periods": [str(period) for period in found]}
                periods += found
            period = period_as_number(periods[0], index[train]) if periods else None
            # The seasonal baseline comes last, so its ``scale`` is the one that MASE divides by.
            for name, lag in zip(_BASELINES, (None, period), strict=True):
                forecast, scale = _naive(
                    when[train], values[train], when[test], values[test], step[test], lag
                )
                outcomes[name] = forecast, 0.0, {"period": lag}
            for name, (forecast, seconds, chosen) in outcomes.items():
                label = {"model": name, "fold": fold}
                where = {"row": rows[test], "time": index[test], "step": step[test]}
                table = pd.DataFrame(
                    label | where | {"observed": values[test]} | forecast | {"scale": scale}
                )
                predictions.append(table)
                sizes = {"n_train": np.count_nonzero(train), "n_test": np.count_nonzero(test)}
                scores = metrics.forecast_scores(table) | {"fit_seconds": seconds}
                folds.append(label | sizes | scores | {"hyperparameters": chosen})
            bar.advance()
    return pd.DataFrame(folds), pd.concat(predictions, ignore_index=True)


def _named(forecaster: Any) -> dict[str, Any]:
    if isinstance(forecaster, Mapping):
        models = dict(forecaster)
        expected = len(models)
    else:
        given = list(forecaster) if isinstance(forecaster, list | tuple) else [forecaster]
        usual: dict[type, str] = {Forecaster: "gp", LaggedSVR: "svr"}
        models, expected = {usual.get(type(m), type(m).__name__): m for m in given}, len(given)
    if not models or len(models) < expected or models.keys() & set(_BASELINES):
        raise ValueError(f"Give forecasters as a dict with distinct names, other than {_BASELINES}")
    return models


def _forecast(model: Any, t: pd.Index, X: NDArray | None, observed: NDArray) -> dict[str, NDArray]:
    predicted = np.asarray(model.predict(t, X))
    if not hasattr(model, "predict_quantiles"):
        return {"predicted": predicted}
    quantiles = model.predict_quantiles(t, [*_TAILS, *_PROBABILITIES], X)
    crps = metrics.quantile_crps(observed, quantiles[:, 2:], _PROBABILITIES)
    return {
        "predicted": predicted,
        "lower": quantiles[:, 0],
        "upper": quantiles[:, 1],
        "crps": crps,
    }


def _naive(
    past: NDArray,
    values: NDArray,
    future: NDArray,
    observed: NDArray,
    steps: NDArray,
    period: float | None,
) -> tuple[dict[str, NDArray], float]:
    """The last value, or the one whole periods ago; and that rule's mean error in the past.

    Its bands are those of a random walk.
    """
    slack = np.median(np.diff(np.unique(past))) / 2

    def nearest(times: NDArray) -> NDArray:
        return values[np.rint(np.interp(times, past, np.arange(len(past)))).astype(int)]

    if period is None or past[-2] - past[0] < period:
        predicted, errors = np.full(len(future), values[-1]), np.diff(values)
    else:
        steps = np.ceil((future - past[-1] - slack) / period).clip(1)
        later = past >= past[0] + period - slack
        predicted = nearest(future - steps * period)
        errors = values[later] - nearest(past[later] - period)
    std = np.sqrt(np.mean(errors**2) * steps).clip(1e-300**0.5)
    lower, upper = (predicted + ndtri(tail) * std for tail in _TAILS)
    crps = metrics.normal_crps(observed - predicted, std)
    forecast = {"predicted": predicted, "lower": lower, "upper": upper, "crps": crps}
    return forecast, float(np.abs(errors).mean()) or np.nan
