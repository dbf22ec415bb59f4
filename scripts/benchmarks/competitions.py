"""Forecaster on the M3 and Tourism competitions, beside statsforecast's AutoETS and AutoARIMA.

Usage: python scripts/benchmarks/competitions.py [speed | accuracy [MODEL ...]]
"""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import DATA, print_header, print_row, run_parts
from joblib import Parallel, delayed
from numpy.typing import NDArray

import kernelbench as kb

SEASONS = {"m3_monthly": 12, "m3_quarterly": 4, "tourism_monthly": 12, "tourism_quarterly": 4}
MODELS = ("Forecaster", "AutoETS", "AutoARIMA")
PROBABILITIES = [0.025, 0.1, 0.5, 0.9, 0.975]
#: So many of each set's series are timed.
TIMED = 10


def series(name: str) -> Iterator[tuple[int, NDArray, NDArray]]:
    """Each one's number, and its training and test values."""
    for label, rows in pd.read_csv(DATA / "competitions" / f"{name}.csv.gz").groupby("series"):
        train, test = (rows["y"][rows["part"] == part].to_numpy() for part in ("train", "test"))
        yield int("".join(filter(str.isdigit, str(label)))), train, test


def quantiles(model: str, y: NDArray, season: int, horizon: int) -> NDArray:
    if model == "Forecaster":
        t = pd.date_range("1990-01-01", periods=len(y), freq="MS" if season == 12 else "QS")
        fitted = kb.Forecaster().fit(t, y)
        return fitted.predict_quantiles(fitted.future(horizon), PROBABILITIES)
    from statsforecast import models

    with warnings.catch_warnings(action="ignore"):
        found = getattr(models, model)(season_length=season).forecast(y, horizon, level=[80, 95])
    return np.column_stack([found[key] for key in ("lo-95", "lo-80", "mean", "hi-80", "hi-95")])


def scores(found: NDArray, train: NDArray, test: NDArray, season: int) -> list[Any]:
    """MASE of the median, coverage at 80% and 95%, and the scaled interval score at 95%."""
    scale = np.abs(train[season:] - train[:-season]).mean()
    low, lower, median, upper, high = found.T
    misses = (low - test).clip(0) + (test - high).clip(0)
    return [
        np.abs(test - median).mean() / scale,
        np.mean((lower <= test) & (test <= upper)),
        np.mean(misses == 0),
        np.mean(high - low + 2 / 0.05 * misses) / scale,
    ]


def accuracy(*models: str) -> None:
    print_header("set", "model", "MASE", "80% band", "95% band", "interval score")
    for model in models or MODELS:
        for name, season in SEASONS.items():
            cases = list(series(name))
            found = Parallel(-1)(
                delayed(quantiles)(model, train, season, len(test)) for _, train, test in cases
            )
            table = np.array([scores(q, *c[1:], season) for q, c in zip(found, cases, strict=True)])
            whole, odd = table.mean(0), table[[case[0] % 2 == 1 for case in cases]].mean(0)
            forms = ("{:.3f} ({:.3f})", *["{:.1%} ({:.1%})"] * 2, "{:.2f} ({:.2f})")
            print_row(name, model, *map(str.format, forms, whole, odd))


def speed() -> None:
    print_header("set", *(f"{model}, ms" for model in MODELS))
    for name, season in SEASONS.items():
        cases, cells = list(series(name)), []
        for model in MODELS:
            quantiles(model, cases[0][1], season, 1)  # Loads any compiled code.
            some, start = cases[:: len(cases) // TIMED], time.perf_counter()
            for _, train, test in some:
                quantiles(model, train, season, len(test))
            cells.append(f"{1000 * (time.perf_counter() - start) / len(some):.0f}")
        print_row(name, *cells)


if __name__ == "__main__":
    run_parts({"speed": speed, "accuracy": accuracy})
