"""Long series, and draws at many points.

Usage: python scripts/benchmarks/long.py [celerite | functions | million | hours [N_HOURS] | mstl]
"""

import time
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from common import peak_gigabytes, print_header, print_row, run_parts, timed
from numpy.typing import NDArray
from scipy.optimize import minimize

import kernelbench as kb
from kernelbench.kernels import Matern

WEEK = 168


def celerite(*sizes: str) -> None:
    print_header("uneven points", "task", "seconds", "celerite2", "ratio", "ours less its value")
    for n in map(int, sizes or (10_000, 1_000_000)):
        for task, calls in matern_tasks(n).items():
            calls[0]()  # Loads the compiled code.
            (ours, value), (its, other) = (timed(call, seconds=2) for call in calls)
            figures = f"{ours:.3g}", f"{its:.3g}", f"{its / ours:.2f}x", f"{value - other:.2g}"
            print_row(f"{n:,}", task, *figures)


def matern_tasks(n: int) -> dict[str, tuple[Callable[[], float], Callable[[], float]]]:
    """Ours and celerite2's. Both searches start from the same values."""
    from celerite2 import GaussianProcess
    from celerite2.terms import Matern32Term

    random = np.random.default_rng(0)
    t = np.sort(random.uniform(0, n / 10, n))
    X, peer = t[:, None], GaussianProcess(Matern32Term(sigma=1.0, rho=1.0))
    y = random.normal(kb.GPRegressor(Matern(1.5, 3.0)).sample_y(X, 1, 0)[:, 0], 0.3)

    def ours(*model: Any, **options: Any) -> float:
        gp = kb.GPRegressor(*model, mean="zero", **options)
        return gp.fit(X, y).log_marginal_likelihood_value_

    def its(amplitude: float, lengthscale: float, noise: float) -> float:
        # Its Matérn is a limit in eps, and at the default of 0.01 is not quite the same model.
        peer.kernel = Matern32Term(sigma=amplitude**0.5, rho=lengthscale, eps=1e-3)
        peer.compute(t, diag=noise, quiet=True)
        return peer.log_likelihood(y)

    def its_fit() -> float:
        # With SciPy's default step, rounding swamps the differences that stand for its gradient.
        settings = {"method": "L-BFGS-B", "bounds": [(-14, 14)] * 3, "options": {"eps": 1e-6}}
        start = np.log([1, 1, y.var() / 10])
        return -n * minimize(lambda logs: -its(*np.exp(logs)) / n, start, **settings).fun

    return {
        "likelihood": (lambda: ours(Matern(1.5, 3.0), 0.1, optimize=False), lambda: its(1, 3, 0.1)),
        "fit": (lambda: ours(1.0 * Matern(1.5, 1.0), hyperparameters="likelihood"), its_fit),
    }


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


def hourly(n: int, seed: int = 0) -> tuple[pd.DatetimeIndex, NDArray]:
    """Made-up load, with a week more to forecast."""
    t, random = pd.date_range("2010-01-01", periods=n + WEEK, freq="h"), np.random.default_rng(seed)
    daily = 10 * np.exp(2 * np.cos((t.hour - 18) * np.pi / 12) - 2)
    yearly = 8 * np.cos(2 * np.pi * t.day_of_year / 365.25)
    noise = random.normal(0, 0.03, len(t)).cumsum() + random.normal(0, 1, len(t))
    return t, np.asarray(100 + daily + yearly - 5 * (t.day_of_week > 4) + noise)


def hours(*sizes: str) -> None:
    print_header("seed", "hours", "seconds", "RMSE of the next week", "GB so far")
    kb.Forecaster().fit(*hourly(100))  # Loads the compiled code.
    for seed, n in product((0, 7), map(int, sizes or (10_000, 100_000))):
        (t, y), start = hourly(n, seed), time.perf_counter()
        found = kb.Forecaster().fit(t[:n], y[:n]).forecast(WEEK)["median"]
        seconds, error = time.perf_counter() - start, np.sqrt(np.mean((found - y[n:]) ** 2))
        print_row(seed, f"{n:,}", f"{seconds:.1f}", f"{error:.2f}", f"{peak_gigabytes():.2f}")


def mstl() -> None:
    from statsforecast.models import MSTL

    print_header("hours", "MSTL, seconds", "RMSE of the next week")
    for n in (10_000, 100_000):
        y, start = hourly(n)[1], time.perf_counter()
        found = MSTL([p for p in (24, WEEK, 8766) if 2 * p < n]).forecast(y[:n], WEEK)["mean"]
        seconds, error = time.perf_counter() - start, np.sqrt(np.mean((found - y[n:]) ** 2))
        print_row(f"{n:,}", f"{seconds:.1f}", f"{error:.2f}")


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (celerite, functions, million, hours, mstl)})
