"""Gaussian processes beyond constant Gaussian noise, all with default settings.

Usage: python scripts/benchmarks/likelihoods.py [classes | varying | outliers | counts | outputs]
"""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import DATA, print_header, print_ratios, print_row, run_parts
from numpy.typing import NDArray
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import scale

import kernelbench as kb

Classify = Callable[[NDArray, NDArray, NDArray], NDArray]
#: Made-up problems, as the number of rows and of columns.
SHAPES = [(50, 1), (200, 1), (100, 3), (400, 5)]


def ours(X: NDArray, y: NDArray, new: NDArray) -> NDArray:
    return kb.GPClassifier().fit(X, y).predict_proba(new)[:, 1]


def scikit_learn(X: NDArray, y: NDArray, new: NDArray) -> NDArray:
    model = GaussianProcessClassifier(ConstantKernel() * RBF(np.ones(X.shape[1])))
    return model.fit(X, y).predict_proba(new)[:, 1]


def gpy(X: NDArray, y: NDArray, new: NDArray) -> NDArray:
    import GPy

    model = GPy.models.GPClassification(X, y[:, None], GPy.kern.RBF(X.shape[1], ARD=True))
    model.optimize()
    return model.predict(new)[0][:, 0]


def cross_validated(classify: Classify, X: NDArray, y: NDArray) -> tuple[float, float]:
    """Log loss, and seconds for each fold."""
    start, found = time.perf_counter(), np.empty(len(y))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        found[test] = classify(X[train], y[train], X[test])
    return log_loss(y, found), (time.perf_counter() - start) / 5


def classes(*only: str) -> None:
    """With an argument, the peers are left out."""
    print_header("data", "log loss", "s", "scikit-learn", "speed", "GPy", "speed")
    ratios = []
    for name in ("ionosphere", "pima", "crabs"):
        table = pd.read_csv(DATA / "classes" / f"{name}.csv")
        X = scale(pd.get_dummies(table.iloc[:, :-1], drop_first=True).to_numpy(float))
        y = pd.factorize(table.iloc[:, -1], sort=True)[0]
        loss, seconds = cross_validated(ours, X, y)
        with warnings.catch_warnings(action="ignore"):
            peers = [] if only else [cross_validated(peer, X, y) for peer in (scikit_learn, gpy)]
        ratios.append([taken / seconds for _, taken in peers])
        cells = [cell for own, taken in peers for cell in (f"{own:.3f}", f"{taken / seconds:.1f}x")]
        print_row(name, f"{loss:.3f}", f"{seconds:.2f}", *cells)
    for peer, column in zip(("scikit-learn", "GPy"), np.transpose(ratios), strict=False):
        print_ratios(f"vs {peer}", column)


def problems(n: int, d: int, repeats: int = 4) -> Iterator[tuple[Any, ...]]:
    """A generator, n training rows, 1,000 new ones, and a smooth function at both."""
    for seed in range(repeats):
        random = np.random.default_rng([n, d, seed])
        X, direction = random.uniform(-2, 2, (n + 1000, d)), random.normal(size=d)
        f = np.sin(2 * X @ direction / np.linalg.norm(direction)) + X[:, 0] / 2
        yield random, X[:n], X[n:], f[:n], f[n:]


def varying() -> None:
    table = scale(pd.read_csv(DATA / "tables" / "mcycle.csv").to_numpy(float))
    lines = (DATA / "tables" / "mcycle_folds.txt").read_text().replace(",", " ").splitlines()
    folds = [np.array(line.split(), int) for line in lines]

    def nlpd(likelihood: str, X: NDArray, y: NDArray, new: NDArray, truth: NDArray) -> float:
        model = kb.GPRegressor(likelihood=likelihood).fit(X, y)
        return -model.log_predictive_density(new, truth).mean()

    def split(test: NDArray) -> list[NDArray]:
        parts = table[np.setdiff1d(np.concatenate(folds), test)], table[test]
        return [each for part in parts for each in (part[:, :1], part[:, 1])]

    def row(label: str, splits: list) -> None:
        means = [np.mean([nlpd(k, *each) for each in splits]) for k in ("gaussian", "varying")]
        print_row(label, *(f"{mean:.3f}" for mean in means))

    print_header("data", 'NLPD, "gaussian"', '"varying"')
    row("mcycle", [split(test) for test in folds])
    for n, d in SHAPES:
        splits = [
            (X, random.normal(f, 0.3), new, random.normal(truth, 0.3))
            for random, X, new, f, truth in problems(n, d)
        ]
        row(f"constant noise, {n}×{d}", splits)


def outliers() -> None:
    """5% of the targets are moved by 20 to 100 times the noise."""
    print_header("rows × columns", '"gaussian"', '"student"', "seconds")
    for n, d in SHAPES:
        errors, seconds = [], []
        for random, X, new, f, truth in problems(n, d):
            clean, count = random.normal(f, 0.1), round(n / 20)
            dirty = clean.copy()
            dirty[:count] += random.choice([-1, 1], count) * random.uniform(2, 10, count)
            for likelihood, y in (("gaussian", clean), ("gaussian", dirty), ("student", dirty)):
                start = time.perf_counter()
                model = kb.GPRegressor(likelihood=likelihood).fit(X, y)
                errors.append(root_mean_squared_error(truth, model.predict(new)))
            seconds.append(time.perf_counter() - start)
        base, *others = np.reshape(errors, (-1, 3)).mean(0)
        print_row(f"{n}×{d}", *(f"{each / base:.2f}" for each in others), f"{np.mean(seconds):.2f}")


def counts() -> None:
    print_header("rows × columns", "typical count", "coverage", "least lower bound", "seconds")
    for (n, d), typical in zip(SHAPES, (1, 300, 5, 20), strict=True):
        inside, least, start = [], np.inf, time.perf_counter()
        for random, X, new, f, truth in problems(n, d):
            y, later = (random.poisson(typical * np.exp(each)) for each in (f, truth))
            lower, upper = kb.GPRegressor(likelihood="poisson").fit(X, y).predict_interval(new)
            inside, least = [*inside, (lower <= later) & (later <= upper)], min(least, lower.min())
        seconds = (time.perf_counter() - start) / len(inside)
        print_row(f"{n}×{d}", typical, f"{np.mean(inside):.1%}", f"{least:g}", f"{seconds:.2f}")


def outputs() -> None:
    """One output is seen at 8 points, and a multiple of it plus a constant at 80."""
    print_header("multiple", "RMSE alone", "with the other")
    for multiple in (1.0, -0.5, 3.0):
        errors = []
        for random, X, new, f, truth in problems(88, 1):
            y = random.normal(np.r_[f[:8], multiple * f[8:] + 1], 0.05)
            table = pd.DataFrame({"x": X[:, 0], "output": ["sparse"] * 8 + ["dense"] * 80})
            both = kb.GPRegressor("matern * categorical(rank=1) + categorical").fit(table, y)
            together = both.predict(pd.DataFrame({"x": new[:, 0], "output": "sparse"}))
            alone = kb.GPRegressor().fit(X[:8], y[:8]).predict(new)
            errors.append([root_mean_squared_error(truth, each) for each in (alone, together)])
        print_row(multiple, *(f"{each:.3f}" for each in np.mean(errors, 0)))


if __name__ == "__main__":
    kb.GPClassifier().fit([[0], [1], [2]], [0, 1, 1])  # Imports are not timed.
    run_parts({f.__name__: f for f in (classes, varying, outliers, counts, outputs)})
