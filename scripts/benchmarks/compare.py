"""``compare`` on public tables, and beside CatBoost, and beside scikit-learn's SVR and GP.

Usage: python scripts/benchmarks/compare.py [tables | speed | accuracy | classes]
"""

import time
import warnings
from typing import Any

import gp_peers
import numpy as np
import pandas as pd
from common import DATA, load, print_header, print_row, run_parts
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.preprocessing import PowerTransformer, StandardScaler
from sklearn.svm import SVR

import kernelbench as kb

MODELS = ["mean", "linear", "svr", "gp", "svr_gp_kernel"]
GRID = {"C": [0.3, 1, 3, 10, 30, 100], "epsilon": [0.25, 0.04]}
WIDTHS = np.array([2, 1, 0.5, 0.25])
#: CatBoost's RMSE with its defaults and text columns as categories, on the folds of ``tables``.
CATBOOST = {
    **{"airquality": 18.08, "ames": 29174, "auto_mpg": 2.615, "biomass": 1.332},
    **{"body_weight": 2.511, "chem_yield": 1.038, "cps1985": 4.523, "cpus": 48.04},
    **{"fastfood": 68.84, "hitters": 289.7, "la_ozone": 3.904, "mcycle": 32.20},
    **{"permeability_qsar": 10.53, "sacramento": 73938},
}


def tables() -> None:
    print_header("data", "rows × columns", "gp", "coverage", "svr", "coverage", "linear", "seconds")
    found = []

    def show(label: str, size: str, ratios: NDArray, coverages: NDArray, seconds: str) -> None:
        gp, svr, linear = (f"{ratio:.2f}" for ratio in ratios)
        print_row(
            label, size, gp, f"{coverages[0]:.1%}", svr, f"{coverages[1]:.1%}", linear, seconds
        )

    for name, reference in CATBOOST.items():
        X = pd.read_csv(DATA / "tables" / f"{name}.csv", keep_default_na=False, na_values=[""])
        X = X.sample(500, random_state=0) if len(X) > 500 else X
        y, start = X.pop(X.columns[-1]), time.perf_counter()
        folds = KFold(4, shuffle=True, random_state=0)
        summary = kb.compare(X, y, ["gp", "svr", "linear"], folds).summary
        found.append((summary["rmse"] / reference, summary["coverage"].to_numpy()))
        show(name, "{} × {}".format(*X.shape), *found[-1], f"{time.perf_counter() - start:.0f}")
    ratios, coverages = np.moveaxis(found, 1, 0)
    show("mean", "", gmean(ratios), coverages.mean(0), "")
    show("worst", "", ratios.max(0), coverages.min(0), "")


def classes() -> None:
    print_header("data", "linear", "svc", "gp")
    for path in sorted((DATA / "classes").glob("*.csv")):
        X, folds = pd.read_csv(path), StratifiedKFold(5, shuffle=True, random_state=0)
        y = X.pop(X.columns[-1])
        summary = kb.compare(X, y, ["linear", "svc", "gp"], folds, task="classification").summary
        print_row(
            path.stem,
            *(f"{e:.3f} ({loss:.3f})" for e, loss in summary[["error", "log_loss"]].to_numpy()),
        )


def sklearn_fold(X: NDArray, y: NDArray, train: NDArray, test: NDArray) -> list[float]:
    """Test RMSE of an RBF SVR, a Matérn GP and an SVR on its kernel, with or without powers."""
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
    run_parts({part.__name__: part for part in (tables, speed, accuracy, classes)})
