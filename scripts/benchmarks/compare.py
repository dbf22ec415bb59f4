"""``compare`` on public tables, and beside the same protocol on scikit-learn's SVR and GP.

Usage: python scripts/benchmarks/compare.py [speed | accuracy]
"""

import time
import warnings
from typing import Any

import gp_peers
import numpy as np
from common import DATA, load, print_header, print_row, run_parts
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import PowerTransformer, StandardScaler
from sklearn.svm import SVR

import kernelbench as kb

MODELS = ["mean", "linear", "svr", "gp", "svr_gp_kernel"]
GRID = {"C": [0.3, 1, 3, 10, 30, 100], "epsilon": [0.25, 0.04]}
WIDTHS = np.array([2, 1, 0.5, 0.25])


def sklearn_fold(X: NDArray, y: NDArray, train: NDArray, test: NDArray) -> list[float]:
    """Test RMSE of svr, gp and svr_gp_kernel, each chosen as docs/comparing.md describes."""
    warnings.simplefilter("ignore")
    z, gammas = (y - y[train].mean()) / y[train].std(), 1 / X.shape[1] / WIDTHS**2
    versions = [
        scaler.fit(X[train]).transform(X) for scaler in (StandardScaler(), PowerTransformer())
    ]
    some = np.random.default_rng(0).permutation(train)[:500]

    def search(svr: SVR, grid: dict[str, Any], inputs: NDArray, rows: NDArray) -> GridSearchCV:
        folds = KFold(3, shuffle=True, random_state=0)
        return GridSearchCV(svr, grid, cv=folds, scoring="neg_mean_squared_error").fit(
            inputs, z[rows]
        )

    def gp(inputs: NDArray, rows: NDArray) -> GaussianProcessRegressor:
        return GaussianProcessRegressor(gp_peers.sklearn_kernel("matern", X.shape[1])).fit(
            inputs[rows], z[rows]
        )

    quick = {"C": [1, 10], "gamma": gammas[:3]}
    inputs = max(versions, key=lambda v: search(SVR(), quick, v[some], some).best_score_)
    predictions = [
        search(SVR(), GRID | {"gamma": gammas}, inputs[train], train).predict(inputs[test])
    ]
    inputs = max(versions, key=lambda v: gp(v, some).log_marginal_likelihood_value_)
    model = gp(inputs, train)
    gram = model.kernel_.k1(inputs, inputs[train])
    predictions.append(model.predict(inputs[test]))
    predictions.append(
        search(SVR(kernel="precomputed"), GRID, gram[train], train).predict(gram[test])
    )
    return [
        y[train].std() * np.sqrt(np.mean((predicted - z[test]) ** 2)) for predicted in predictions
    ]


def speed() -> None:
    X, y = load("airfoil")
    kb.SVR().fit(X[:50], y[:50])  # Loads the compiled code.
    start = time.perf_counter()
    result = kb.compare(X, y, n_jobs=2)
    middle = time.perf_counter()
    fold = result.predictions.query("model == 'gp'").sort_values("row")["fold"].to_numpy()
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]
    theirs = np.mean(Parallel(2)(delayed(sklearn_fold)(X, y, *split) for split in splits), 0)
    seconds = middle - start, time.perf_counter() - middle
    print_header("library", "seconds", *MODELS[2:])
    print_row("kernelbench", f"{seconds[0]:.0f}", *result.summary["rmse"][MODELS[2:]].round(3))
    print_row("scikit-learn", f"{seconds[1]:.0f}", *theirs.round(3))
    print(f"\n{seconds[1] / seconds[0]:.1f}x as fast")


def accuracy() -> None:
    print_header("data", *MODELS, "boosting", "seconds")
    tables = {name: load(name) for name in ("airfoil", "concrete", "energy", "yacht", "red_wine")}
    abalone = kb.read_table(DATA / "abalone.data")
    tables["abalone"] = abalone.iloc[:, :-1], abalone.iloc[:, -1]
    models = {name: name for name in MODELS} | {
        "boosting": HistGradientBoostingRegressor(
            max_iter=500, min_samples_leaf=5, early_stopping=True
        )
    }
    for name, (X, y) in tables.items():
        start = time.perf_counter()
        errors = kb.compare(X, y, models).summary["rmse"]
        print_row(
            name, *(f"{error:#.3g}" for error in errors), f"{time.perf_counter() - start:.0f}"
        )


if __name__ == "__main__":
    run_parts({"speed": speed, "accuracy": accuracy})
