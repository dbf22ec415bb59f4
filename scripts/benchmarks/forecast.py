"""Forecaster on public series, and beside scikit-learn fitting Mauna Loa's hand-built kernel."""

import time
import warnings

import numpy as np
import pandas as pd
from common import DATA, print_header, print_row
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, RationalQuadratic, WhiteKernel

import kernelbench as kb

#: File, horizon and origins.
SERIES = [
    ("co2_1959_1997.csv", 24, 4),
    ("airline-passengers.csv", 12, 4),
    ("data_akbilgic.xlsx", 50, 5),
    ("daily-min-temperatures.csv", 90, 4),
    ("monthly-sunspots.csv", 24, 4),
]


def hand_built() -> tuple[float, float]:
    """Mean RMSE and seconds a fit, from the starting values of scikit-learn's own example."""
    kernel = (
        50.0**2 * RBF(50.0)
        + 2.0**2 * RBF(100.0) * ExpSineSquared(1.0, 1.0, periodicity_bounds="fixed")
        + 0.5**2 * RationalQuadratic(1.0, 1.0)
        + 0.1**2 * RBF(0.1)
        + WhiteKernel(0.1**2)
    )
    t, y = np.hsplit(pd.read_csv(DATA / SERIES[0][0]).to_numpy(), 2)
    errors, start = [], time.perf_counter()
    for origin in range(len(y) - 96, len(y), 24):
        level, ahead = y[:origin].mean(), slice(origin, origin + 24)
        with warnings.catch_warnings(action="ignore"):
            model = GaussianProcessRegressor(kernel).fit(t[:origin], y[:origin, 0] - level)
        errors.append(np.sqrt(np.mean((model.predict(t[ahead]) + level - y[ahead, 0]) ** 2)))
    return float(np.mean(errors)), (time.perf_counter() - start) / 4


if __name__ == "__main__":
    print_header(
        "series",
        "origins × horizon",
        "GP",
        "SVR",
        "naive",
        "seasonal naive",
        "GP coverage",
        "GP fit, s",
    )
    results = []
    kb.Forecaster().fit(np.arange(50), np.sin(np.arange(50)))  # Imports are not part of the race.
    for name, horizon, origins in SERIES:
        table = kb.read_table(DATA / name)
        X = table.iloc[:, 3:] if table.shape[1] > 2 else None
        models = [kb.Forecaster(), kb.LaggedSVR()]
        results.append(kb.backtest(models, table.iloc[:, 0], table.iloc[:, 1], X, horizon, origins))
        gp, errors = (
            results[-1].summary.loc["gp"],
            (f"{e:.3g}" for e in results[-1].summary["rmse"]),
        )
        print_row(
            name,
            f"{origins} × {horizon}",
            *errors,
            f"{gp['coverage']:.0%}",
            f"{gp['fit_seconds']:.2f}",
        )
    rows = pd.concat(
        result.predictions.query("model == 'gp'")[["observed", "lower", "upper"]]
        for result in results
    )
    print(f"\nPooled coverage {rows['observed'].between(rows['lower'], rows['upper']).mean():.1%}")
    error, seconds = hand_built()
    ratio = seconds / results[0].summary.loc["gp", "fit_seconds"]
    print(f"Hand-built in scikit-learn: RMSE {error:.3f}, {seconds:.1f} s a fit, {ratio:.1f}x ours")
