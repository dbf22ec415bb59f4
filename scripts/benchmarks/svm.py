"""SVC and SVR beside LIBSVM (through scikit-learn) and scikit-learn-intelex.

Usage: python scripts/benchmarks/svm.py [design | cases | narrow | search | size]
"""

import importlib
import multiprocessing
from typing import Any

import numpy as np
import sklearn.svm
from common import (
    CLASSIFICATION,
    load,
    peak_gigabytes,
    print_header,
    print_ratios,
    print_row,
    run_parts,
    standardised_split,
    timed,
)
from numpy.typing import NDArray
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV, KFold

import kernelbench as kb
from kernelbench.kernels import RBF, Linear, Polynomial

CASES = [
    ("heart_scale", "rbf", 1),
    ("svmguide1", "rbf", 1),
    ("svmguide1", "linear", 10),
    ("airfoil", "rbf", 1),
    ("airfoil", "rbf", 100),
    ("concrete", "rbf", 1),
    ("concrete", "poly", 10),
    ("concrete", "linear", 1),
    ("spambase", "rbf", 1),
    ("spambase", "rbf", 100),
    ("spambase", "linear", 1),
    ("kin8nm", "rbf", 1),
    ("kin8nm", "rbf", 30),
    ("kin8nm", "poly", 1),
    ("power_plant", "rbf", 10),
    ("power_plant", "linear", 1),
    ("magic04", "rbf", 1),
    ("magic04", "rbf", 100),
    ("letter", "rbf", 10),
    ("a9a", "rbf", 1),
    ("a9a", "linear", 0.1),
]


def relative_gap(model: Any, X: NDArray, y: NDArray, C: float, **kernel: Any) -> str:
    """Recomputed from a model's public attributes, in the same way for every solver."""
    if len(model.intercept_) > 1:
        return f"{model.duality_gap_:.0e}" if hasattr(model, "duality_gap_") else "-"
    beta, support = model.dual_coef_[0], X[model.support_]
    f = np.concatenate(
        [
            pairwise_kernels(part, support, filter_params=True, **kernel) @ beta
            for part in np.array_split(X, 1 + len(X) // 2000)
        ]
    )
    half_norm, f = beta @ f[model.support_] / 2, f + model.intercept_[0]
    if hasattr(model, "classes_"):
        loss, gain = 1 - np.where(y == model.classes_[1], f, -f), np.abs(beta).sum()
    else:
        loss = np.abs(y - f) - model.epsilon
        gain = y[model.support_] @ beta - model.epsilon * np.abs(beta).sum()
    primal = half_norm + C * loss.clip(0).sum()
    return f"{abs(primal - gain + half_norm) / primal:.0e}"


def measure(
    library: str, case: tuple[str, str, float], epsilon: float, gamma: float | None
) -> tuple:
    """The number of rows, the seconds to fit and to predict, and the gap."""
    name, kernel, C = case
    X, X_test, y, _ = standardised_split(name)
    shape = {"gamma": gamma or 1 / X.shape[1], "coef0": 1}
    kind, extra = ("SVC", {}) if name in CLASSIFICATION else ("SVR", {"epsilon": epsilon})
    if library == "kernelbench":
        ours = {
            "rbf": RBF(gamma=shape["gamma"]),
            "linear": Linear(),
            "poly": Polynomial(3, shape["gamma"], 1),
        }
        model = getattr(kb, kind)(ours[kernel], C=C, **extra)
    else:
        peer = getattr(importlib.import_module(library), kind)
        model = peer(kernel=kernel, C=C, cache_size=2000, **shape, **extra)
    times = timed(model.fit, X, y)[0], timed(model.predict, X_test)[0]
    return len(X), *times, relative_gap(model, X, y, C, metric=kernel, **shape)


def race(cases: list[tuple[str, str, float]], epsilon: float, gamma: float | None = None) -> None:
    print_header(
        *("data", "rows", "kernel", "C", "fit, s", "vs LIBSVM", "vs intelex"),
        *("gaps: ours, LIBSVM, intelex", "predict vs LIBSVM", "vs intelex"),
    )
    ratios = []
    # intelex brings its own threads and maths libraries, so it has its own process.
    with multiprocessing.get_context("spawn").Pool(1) as other_process:
        other_process.apply(measure, ("sklearnex.svm", CASES[0], epsilon, gamma))  # Wait for it.
        for case in cases:
            found = [
                measure(library, case, epsilon, gamma) for library in ("kernelbench", "sklearn.svm")
            ]
            found.append(other_process.apply(measure, ("sklearnex.svm", case, epsilon, gamma)))
            rows, fits, predictions, gaps = zip(*found, strict=True)
            ratios.append(
                [times[peer] / times[0] for times in (fits, predictions) for peer in (1, 2)]
            )
            cells = [f"{ratio:.1f}x" for ratio in ratios[-1]]
            print_row(
                case[0],
                rows[0],
                *case[1:],
                f"{fits[0]:.3f}",
                *cells[:2],
                ", ".join(gaps),
                *cells[2:],
            )
    print()
    labels = ["fit vs LIBSVM", "fit vs intelex", "predict vs LIBSVM", "predict vs intelex"]
    for label, column in zip(labels, np.transpose(ratios), strict=True):
        print_ratios(label, column)


def design() -> None:
    race([("airfoil", "rbf", C) for C in (10, 100, 1000)], epsilon=0.05, gamma=1.0)


def cases() -> None:
    race(CASES, epsilon=0.1)


def narrow() -> None:
    """Narrow kernels make most rows free support vectors, which must be factorised together."""
    race([(name, "rbf", 1) for name in ("spambase", "kin8nm")], epsilon=0.1, gamma=1.0)


def search() -> None:
    X, _, y, _ = standardised_split("airfoil")
    gammas, Cs, epsilons = [0.1, 0.3, 1, 3], [1, 10, 100, 1000], [0.03, 0.1, 0.3]
    folds = KFold(5, shuffle=True, random_state=0)
    ours = kb.SVRCV([RBF(gamma=gamma) for gamma in gammas], Cs, epsilons, folds)
    grid = {"gamma": gammas, "C": Cs, "epsilon": epsilons}
    peer = GridSearchCV(
        sklearn.svm.SVR(cache_size=2000), grid, cv=folds, n_jobs=2, scoring="neg_mean_squared_error"
    )
    seconds = [timed(model.fit, X, y)[0] for model in (ours, peer)]
    print_header("search", "seconds", "best RMSE", "best")
    for model, taken in zip((ours, peer), seconds, strict=True):
        rmse = f"{np.sqrt(-model.best_score_):.4f}"
        print_row(type(model).__name__, f"{taken:.1f}", rmse, model.best_params_)
    print(f"\nSVRCV is {seconds[1] / seconds[0]:.1f}x as fast")


def size() -> None:
    X, y = load("a9a")
    small, _ = timed(kb.SVC().fit, X[:100], y[:100])
    seconds, model = timed(kb.SVC(RBF(gamma=1 / 123)).fit, X, y)
    peak = peak_gigabytes()
    print(f"\n100 rows: {1000 * small:.1f} ms")
    print(f"All of a9a: {seconds:.1f} s, gap {model.duality_gap_:.0e}, peak {peak:.2f} GB")


if __name__ == "__main__":
    kb.SVR().fit([[0], [1], [2]], [0, 1, 4])  # Loads the compiled code.
    run_parts({"design": design, "cases": cases, "narrow": narrow, "search": search, "size": size})
