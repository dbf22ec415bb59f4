"""Draws at many points, and forecasts of long series.

Usage: python scripts/benchmarks/long.py [functions | million | hours [N_HOURS] | mstl]
"""

import time

import numpy as np
import pandas as pd
from common import peak_gigabytes, print_header, print_row, run_parts, timed
from numpy.typing import NDArray

import kernelbench as kb

WEEK = 168


def fitted_gp(hyperparameters: str) -> kb.GPRegressor:
    random = np.random.default_rng(0)
    X = random.uniform(-3, 3, (100, 2))
    y = np.sin(X[:, 0]) * X[:, 1] + random.normal(0, 0.1, 100)
    return kb.GPRegressor(hyperparameters=hyperparameters).fit(X, y)


def functions() -> None:
    gp, X = fitted_gp("mode"), np.random.default_rng(1).uniform(-3, 3, (10_000, 2))
    ours, _ = timed(lambda: gp.sample_functions(10, 0)(X))
    exact, _ = timed(lambda: gp.sample_y(X, 10, 0))
    print(f"Ten draws at 10,000 points: {ours:.3f} s, {exact / ours:.0f}x sample_y")
    mean, std = gp.predict(X[:200], return_std=True, include_noise=False)
    scores = (gp.sample_functions(20_000, 0)(X[:200]) - mean[:, None]) / std[:, None]
    print(f"Over 20,000 draws at 200 points: means within {np.abs(scores.mean(1)).max():.3f} sd,")
    print(
        f"variances within {np.abs(scores.var(1) - 1).max():.1%}, kurtosis {np.mean(scores**4):.2f}"
    )


def million() -> None:
    f, start = fitted_gp("mode").sample_functions(10, 0), time.perf_counter()
    f(np.random.default_rng(1).uniform(-3, 3, (1_000_000, 2)))
    print(
        f"A million points: {time.perf_counter() - start:.1f} s, {peak_gigabytes():.2f} GB in all"
    )


def hourly(n: int) -> tuple[pd.DatetimeIndex, NDArray]:
    """Made-up load, with a week more to forecast."""
    t, random = pd.date_range("2010-01-01", periods=n + WEEK, freq="h"), np.random.default_rng(0)
    daily = 10 * np.exp(2 * np.cos((t.hour - 18) * np.pi / 12) - 2)
    yearly = 8 * np.cos(2 * np.pi * t.day_of_year / 365.25)
    noise = random.normal(0, 0.03, len(t)).cumsum() + random.normal(0, 1, len(t))
    return t, np.asarray(100 + daily + yearly - 5 * (t.day_of_week > 4) + noise)


def hours(*sizes: str) -> None:
    print_header("hours", "seconds", "RMSE of the next week", "GB so far")
    kb.Forecaster().fit(*hourly(100))  # Loads the compiled code.
    for n in map(int, sizes or (10_000, 100_000)):
        (t, y), start = hourly(n), time.perf_counter()
        found = kb.Forecaster().fit(t[:n], y[:n]).forecast(WEEK)["median"]
        seconds, error = time.perf_counter() - start, np.sqrt(np.mean((found - y[n:]) ** 2))
        print_row(f"{n:,}", f"{seconds:.1f}", f"{error:.2f}", f"{peak_gigabytes():.2f}")


def mstl() -> None:
    from statsforecast.models import MSTL

    print_header("hours", "MSTL, seconds", "RMSE of the next week")
    for n in (10_000, 100_000):
        y, start = hourly(n)[1], time.perf_counter()
        found = MSTL([p for p in (24, WEEK, 8766) if 2 * p < n]).forecast(y[:n], WEEK)["mean"]
        seconds, error = time.perf_counter() - start, np.sqrt(np.mean((found - y[n:]) ** 2))
        print_row(f"{n:,}", f"{seconds:.1f}", f"{error:.2f}")


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (functions, million, hours, mstl)})
