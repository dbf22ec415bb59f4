"""Whether GPRegressor() can be trusted with no options, and what that costs.

Usage: python scripts/benchmarks/calibration.py [tables | functions | speed]
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from common import DATA, load, print_header, print_row, run_parts, timed
from functions import FUNCTIONS
from gp_peers import PEERS, within
from numpy.typing import NDArray
from scipy.stats import gmean, qmc, zscore
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernelbench as kb

SIZES, REPEATS, TEST_ROWS = (40, 100), 20, 1000


def real_tables() -> Iterator[tuple[str, NDArray, NDArray]]:
    """Text becomes indicator columns, and a missing number its column's median."""
    for path in sorted((DATA / "tables").glob("*.csv")):
        table = pd.read_csv(path, keep_default_na=False, na_values=[""])
        table = table.dropna(subset=table.columns[-1:])
        y, inputs = table.pop(table.columns[-1]), pd.get_dummies(table, dtype=float)
        yield path.stem, inputs.fillna(inputs.median()).to_numpy(float), y.to_numpy(float)


def scores(X: NDArray, y: NDArray, X_test: NDArray, y_test: NDArray) -> dict[str, float]:
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 5, 17))).fit(X, y)
    found = {"ridge": root_mean_squared_error(y_test, ridge.predict(X_test))}
    for name in ("auto", "likelihood"):
        gp = kb.GPRegressor(hyperparameters=name).fit(X, y)
        lower, upper = gp.predict_interval(X_test)
        found[name] = root_mean_squared_error(y_test, gp.predict(X_test))
        found[f"{name} coverage"] = np.mean((lower <= y_test) & (y_test <= upper))
    return found


def report(cases: Iterator[tuple[str, int, int, list[dict[str, float]]]]) -> None:
    print_header(
        "data",
        "rows",
        "columns",
        "coverage",
        'with "likelihood"',
        'RMSE vs "likelihood"',
        "vs ridge",
    )
    rows = []
    for *case, repeats in cases:
        mean = pd.DataFrame(repeats).mean()
        coverages = mean[["auto coverage", "likelihood coverage"]].tolist()
        ratios = (mean["auto"] / mean[["likelihood", "ridge"]]).tolist()
        rows.append(coverages + ratios)
        print_row(*case, *(f"{c:.1%}" for c in coverages), *(f"{r:.2f}" for r in ratios))
    coverage, ratio = np.hsplit(np.array(rows), 2)
    for label, coverages, ratios in (
        ("mean", coverage.mean(0), gmean(ratio)),
        ("worst", coverage.min(0), ratio.max(0)),
    ):
        print_row(label, "", "", *(f"{c:.1%}" for c in coverages), *(f"{r:.2f}" for r in ratios))


def tables() -> None:
    def subset(X: NDArray, y: NDArray, n: int, seed: int) -> dict[str, float]:
        order = np.random.default_rng(seed).permutation(len(y))
        train, test = order[:n], order[n : n + TEST_ROWS]
        return scores(X[train], y[train], X[test], y[test])

    report(
        (name, n, X.shape[1], [subset(X, y, n, seed) for seed in range(REPEATS)])
        for name, X, y in real_tables()
        for n in SIZES
    )


def functions() -> None:
    def runs(function: Callable, d: int, n: int, seed: int) -> dict[str, float]:
        X = qmc.LatinHypercube(d, rng=seed).random(n)
        new = np.random.default_rng(seed).random((TEST_ROWS, d))
        return scores(X, function(X), new, function(new))

    report(
        (function.__name__, n, d, [runs(function, d, n, seed) for seed in range(REPEATS)])
        for function, d in FUNCTIONS.items()
        for n in SIZES
    )


def speed() -> None:
    """The peers fit a Matérn kernel by maximum likelihood."""
    print_header(
        "data", "rows", "default, ms", "vs fastest peer", '"likelihood", ms', "vs fastest peer"
    )
    for n in (50, 200, 500, 1000):
        for name in ("airfoil", "concrete", "kin8nm", "power_plant", "casp"):
            X, y = load(name)
            rows = np.random.default_rng(1).permutation(len(y))[:n]
            X, y, fastest, cells = zscore(X[rows]), zscore(y[rows]), math.inf, []
            for fit in PEERS.values():
                fastest = min(fastest, within(fastest + 1, fit, "matern", X, y)[0])
            for option in ("auto", "likelihood"):
                seconds, _ = timed(kb.GPRegressor(hyperparameters=option).fit, X, y)
                cells += [f"{1000 * seconds:.0f}", f"{fastest / seconds:.1f}x"]
            print_row(name, n, *cells)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (tables, functions, speed)})
