"""MKL beside the closed-form weight update alternated with scikit-learn's precomputed SVM.

Usage: python scripts/benchmarks/mkl.py [speed [DATA ...] | accuracy]
"""

import time
from typing import Any

import numpy as np
import sklearn.svm
from common import print_header, print_ratios, print_row, run_parts, standardised_split, timed
from numpy.typing import NDArray
from sklearn.metrics.pairwise import rbf_kernel

import kernelbench as kb
from kernelbench.kernels import RBF

C, EPSILON, GAP = 1.0, 0.1, 1e-4
#: The alternation is stopped at this many times our time, and then counted as that.
PATIENCE = 12


def bank(width: int, count: int) -> list[tuple[float, list[int]]]:
    """(gamma, columns): five widths on all columns, and on random halves of them."""
    random = np.random.default_rng(0)
    subsets = [list(range(width))]
    subsets += [
        sorted(random.permutation(width)[: (width + 1) // 2].tolist())
        for _ in range(count // 5 - 1)
    ]
    return [
        (factor * random.uniform(0.8, 1.25) / len(columns), columns)
        for columns in subsets
        for factor in (0.1, 0.3, 1, 3, 10)
    ]


def ours(name: str, kernels: list[tuple[float, list[int]]], p: float) -> Any:
    objects = [RBF(gamma=gamma, columns=columns) for gamma, columns in kernels]
    if name == "spambase":
        return kb.MKLClassifier(objects, p, C, tol=GAP)
    return kb.MKLRegressor(objects, p, C, EPSILON, tol=GAP)


def alternate(
    name: str, X: NDArray, y: NDArray, kernels: list[Any], p: float, seconds: float
) -> tuple[int, float]:
    """Kloft and others (2011). Returns the rounds made and the joint gap reached."""
    deadline, grams = time.perf_counter() + seconds, np.empty((len(kernels), len(X), len(X)))
    for gram, (gamma, columns) in zip(grams, kernels, strict=True):
        gram[:] = rbf_kernel(X[:, columns], gamma=gamma)
        gram /= gram.diagonal().mean() - gram.mean()
    # LIBSVM's default tolerance alone leaves a gap near the target.
    options = {"kernel": "precomputed", "C": C, "tol": 1e-4}
    svm = (
        sklearn.svm.SVC(**options)
        if name == "spambase"
        else sklearn.svm.SVR(epsilon=EPSILON, **options)
    )
    weights, rounds = np.full(len(kernels), len(kernels) ** (-1 / p)), 0
    while True:
        combined = np.tensordot(weights, grams, 1)
        beta = np.zeros(len(y))
        svm.fit(combined, y)
        beta[svm.support_] = svm.dual_coef_[0]
        gains = (grams.reshape(-1, len(y)) @ beta).reshape(len(kernels), -1) @ beta / 2
        f = combined @ beta + svm.intercept_[0]
        if name == "spambase":
            loss, linear = 1 - (2 * y - 1) * f, np.abs(beta).sum()
        else:
            loss, linear = np.abs(y - f) - EPSILON, y @ beta - EPSILON * np.abs(beta).sum()
        primal = weights @ gains + C * loss.clip(0).sum()
        gap = 1 - (linear - np.linalg.norm(gains, np.inf if p == 1 else p / (p - 1))) / primal
        rounds += 1
        if gap <= GAP or time.perf_counter() > deadline:
            return rounds, gap
        weights = (weights**2 * gains) ** (1 / (p + 1))
        weights /= np.linalg.norm(weights, p)


def speed(*names: str) -> None:
    print_header(
        "data", "kernels", "p", "ours, s", "alternation, s", "its rounds", "its gap", "ratio"
    )
    ratios = []
    for name in names or ("airfoil", "spambase"):
        X, _, y, _ = standardised_split(name)
        for count in (10, 50):
            kernels = bank(X.shape[1], count)
            for p in (1, 4 / 3, 2):
                seconds, _ = timed(ours(name, kernels, p).fit, X, y)
                peer, (rounds, gap) = timed(alternate, name, X, y, kernels, p, PATIENCE * seconds)
                ratios.append(peer / seconds)
                cells = f"{seconds:.2f}", f"{peer:.1f}", rounds, f"{gap:.0e}"
                print_row(
                    name, count, f"{p:.3g}", *cells, f"{'>' * bool(gap > GAP)}{ratios[-1]:.1f}x"
                )
    print_ratios("\nfit vs the alternation", ratios)


def accuracy() -> None:
    """The single kernel is picked by its test error, which favours it."""
    print_header("data", "kernels", "best single", "uniform sum", "p = 1", "p = 4/3", "p = 2")
    for name in ("airfoil", "spambase"):
        X, X_test, y, y_test = standardised_split(name)
        for count in (10, 50):
            kernels = bank(X.shape[1], count)
            models = [ours(name, [kernel], 1) for kernel in kernels]
            models += [ours(name, kernels, p) for p in (np.inf, 1, 4 / 3, 2)]
            misses = np.array([model.fit(X, y).predict(X_test) - y_test for model in models])
            errors = (
                np.mean(misses != 0, 1) if name == "spambase" else np.sqrt(np.mean(misses**2, 1))
            )
            print_row(name, count, *(f"{error:.4f}" for error in (errors[:-4].min(), *errors[-4:])))


if __name__ == "__main__":
    run_parts({"speed": speed, "accuracy": accuracy})
