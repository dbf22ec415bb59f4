"""The grid of C and γ from LIBSVM's guide, on tables scaled to [0, 1], beside LIBSVM.

Usage: python scripts/benchmarks/svm_grid.py [TABLE ...]
"""

import itertools
import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
import sklearn.svm
from common import DATA, load, print_header, print_ratios, print_row, timed
from numpy.typing import NDArray
from sklearn.preprocessing import minmax_scale

import kernelbench as kb
from kernelbench.kernels import RBF

#: Exponents of 2.
GRID = list(itertools.product(range(-5, 16, 2), range(-15, 4, 2)))
EPSILON = 0.05


def abalone() -> tuple[NDArray, NDArray]:
    table = pd.get_dummies(pd.read_csv(DATA / "abalone.data", header=None), dtype=float)
    return table.drop(columns=8).to_numpy(), table[8].to_numpy()


def some(name: str, n_rows: int) -> tuple[NDArray, NDArray]:
    X, y = load(name)
    rows = np.random.default_rng(0).permutation(len(y))[:n_rows]
    return X[rows], y[rows]


def at_least(table: tuple[NDArray, NDArray], level: float) -> tuple[NDArray, NDArray]:
    return table[0], table[1] >= level


def coarse(table: tuple[NDArray, NDArray]) -> tuple[NDArray, NDArray]:
    """Each column is rounded to three values, which leaves few distinct rows."""
    return (2 * minmax_scale(table[0])).round(), table[1]


#: Each with whether its target is a class.
TABLES: dict[str, tuple[Callable[[], tuple[NDArray, NDArray]], bool]] = {
    "heart": (lambda: load("heart_scale"), True),
    "svmguide1": (lambda: load("svmguide1"), True),
    "svmguide1, rounded": (lambda: coarse(load("svmguide1")), True),
    "spambase": (lambda: some("spambase", 2500), True),
    "abalone, 16 rings or more": (lambda: at_least(abalone(), 16), True),
    "red wine, quality 8": (lambda: at_least(load("red_wine"), 8), True),
    "red wine, 6 classes": (lambda: load("red_wine"), True),
    "letter, 26 classes": (lambda: some("letter", 2000), True),
    "concrete": (lambda: load("concrete"), False),
    "airfoil": (lambda: load("airfoil"), False),
}


def race(X: NDArray, y: NDArray, is_class: bool) -> pd.DataFrame:
    X, y = minmax_scale(X), y if is_class else minmax_scale(y)
    kind, options = ("SVC", {}) if is_class else ("SVR", {"epsilon": EPSILON})
    rows = []
    for C, gamma in 2.0 ** np.array(GRID):
        ours = getattr(kb, kind)(RBF(gamma=gamma), C, **options)
        peer = getattr(sklearn.svm, kind)(C=C, gamma=gamma, cache_size=2000, **options)
        times = [timed(model.fit, X, y, seconds=0.02, pause=0)[0] for model in (ours, peer)]
        rows.append((*times, ours.duality_gap_))
    return pd.DataFrame(rows, columns=["ours", "peer", "gap"])


if __name__ == "__main__":
    kb.SVC().fit([[0], [1], [2]], [0, 1, 2])  # Loads the compiled code.
    print_header("data", "rows", "whole grid, s", "vs LIBSVM", "at the worst point", "largest gap")
    ratios = []
    for name in sys.argv[1:] or TABLES:
        X, y = TABLES[name][0]()
        found = race(X, y, TABLES[name][1])
        ratios.append(found["peer"].sum() / found["ours"].sum())
        speeds = f"{ratios[-1]:.1f}x", f"{(found['peer'] / found['ours']).min():.2f}x"
        print_row(name, len(y), f"{found['ours'].sum():.2f}", *speeds, f"{found['gap'].max():.0e}")
    print_ratios("\nwhole grid vs LIBSVM", ratios)
