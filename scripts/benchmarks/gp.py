"""GPRegressor beside GPy, plain GPyTorch and scikit-learn.

Usage: python scripts/benchmarks/gp.py [fits [DATA[:KERNEL] ...] | floor | predict | ...]
"""

import math
import time
import warnings
from functools import partial
from typing import Any

import gp_peers
import gpytorch
import numpy as np
import torch
from common import (
    peak_gigabytes,
    print_header,
    print_ratios,
    print_row,
    run_parts,
    standardised_split,
    timed,
)
from gp_peers import PEERS, within
from numpy.typing import NDArray
from scipy.linalg import lapack
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.metrics import root_mean_squared_error

import kernelbench as kb

#: The peers have no priors, so neither do these fits.
LikelihoodGP = partial(kb.GPRegressor, hyperparameters="likelihood")
KERNELS = {"rbf": "rbf", "matern": "matern", "composite": "rbf + matern(1.5) + linear"}
#: A peer is stopped after this many seconds or this many times ours, whichever is longer. If all
#: are stopped, the ratio is a lower bound.
PATIENCE_SECONDS, PATIENCE_RATIO = 45, 15


def fits(*names: str) -> None:
    print_header("data", "rows", "kernel", "ours", *PEERS, "vs fastest", "likelihood vs best")
    ratios = []
    for choice in names or ("yacht", "energy", "concrete", "airfoil", "red_wine", "kin8nm"):
        name, _, only = choice.partition(":")
        X, _, y, _ = standardised_split(name, 4000 if name == "kin8nm" else 0.8)
        for label in [only] if only else KERNELS:
            seconds, model = timed(LikelihoodGP(KERNELS[label], mean="zero").fit, X, y)
            ours = model.log_marginal_likelihood_value_
            patience = max(PATIENCE_SECONDS, PATIENCE_RATIO * seconds)
            results = [within(patience, fit, label, X, y) for fit in PEERS.values()]
            fastest, likelihood, _ = min(results)
            ratios.append(fastest / seconds)
            ratio = f"{'>' * math.isinf(likelihood)}{ratios[-1]:.1f}x"
            best = max(result[1] for result in results)
            lead = f"{ours - best:+.1f}" if math.isfinite(best) else "-"
            cells = (result[2] for result in results)
            print_row(name, len(X), label, f"{seconds:.2f} ({ours:.1f})", *cells, ratio, lead)
    print_ratios("\nfit vs the fastest peer", ratios)


def floor() -> None:
    """A whole fit's time for each evaluation, which includes the final conditioning."""
    X, _, y, _ = standardised_split("kin8nm", 4000)
    seconds, model = timed(LikelihoodGP().fit, X, y)
    matrix = np.asfortranarray(model.kernel_.gram(X) + model.noise_variance_ * np.eye(len(X)))
    work = matrix.copy("F")

    def factorise_and_invert() -> None:
        work[:] = matrix
        lapack.dpotrf(work, lower=True, clean=False, overwrite_a=True)
        lapack.dpotri(work, lower=True, overwrite_c=True)

    bare = timed(factorise_and_invert, seconds=4)[0] - timed(np.copyto, work, matrix)[0]
    each = seconds / len(model.history_)
    print(f"\nLikelihood and gradient {each:.2f} s, potrf + potri {bare:.2f} s: {each / bare:.2f}x")


def predict() -> None:
    X, _, y, _ = standardised_split("airfoil")
    new = np.random.default_rng(0).normal(size=(100_000, X.shape[1]))
    ours = kb.GPRegressor(kb.kernels.Matern(2.5, 1.0), 0.01, "zero", optimize=False).fit(X, y)
    peer = GaussianProcessRegressor(Matern(nu=2.5) + WhiteKernel(0.01), optimizer=None).fit(X, y)
    before = peak_gigabytes()
    seconds, (_, std) = timed(ours.predict, new, True)
    extra = 1024 * (peak_gigabytes() - before)
    peer_seconds, (_, peer_std) = timed(peer.predict, new, True)
    np.testing.assert_allclose(std, peer_std, rtol=1e-6)
    print(f"\n100,000 rows: {seconds:.1f} s, {peer_seconds / seconds:.1f}x, {extra:.0f} MB extra")


def report(
    label: str, model: Any, X: NDArray, X_test: NDArray, y: NDArray, y_test: NDArray
) -> float:
    seconds, _ = timed(model.fit, X, y)
    rmse = root_mean_squared_error(y_test, model.predict(X_test))
    print(f"\n{label}: {seconds:.0f} s, test RMSE {rmse:.4f}, peak {peak_gigabytes():.2f} GB")
    return seconds


def kin40k() -> None:
    report("kin40k", LikelihoodGP(tune_rows=3000), *standardised_split("kin40k", 25_600))


def sparse() -> None:
    """GPyTorch's SGPR gets the same kernel, start, optimiser and number of iterations."""
    X, X_test, y, y_test = split = standardised_split("casp")
    seconds = report("CASP, inducing=1000", LikelihoodGP(inducing=1000), *split)
    start = time.perf_counter()
    peer = gp_peers.PlainModel(X, y, None, gpytorch.means.ConstantMean())
    base = gp_peers.gpytorch_kernel("matern", X.shape[1])
    inducing = torch.from_numpy(np.random.default_rng(0).permutation(X)[:1000])
    peer.kernel = gpytorch.kernels.InducingPointKernel(base, inducing, peer.likelihood).double()
    peer.fit(maxiter=30)
    peer_seconds = time.perf_counter() - start
    with (
        torch.no_grad(),
        gpytorch.settings.max_cholesky_size(2000),
        warnings.catch_warnings(action="ignore"),
    ):
        rmse = root_mean_squared_error(y_test, peer.eval()(torch.from_numpy(X_test)).mean)
    print(f"GPyTorch: {peer_seconds:.0f} s, test RMSE {rmse:.4f}, peak {peak_gigabytes():.1f} GB")
    print(f"{peer_seconds / seconds:.1f}x as fast")


def million() -> None:
    print_header("rows", "seconds an evaluation", "for each million rows", "peak GB")
    for n in (10_000, 100_000, 1_000_000):
        random = np.random.default_rng(0)
        X = random.normal(size=(n, 5))
        y = np.sin(X).sum(1) + random.normal(0, 0.1, n)
        seconds, model = timed(LikelihoodGP(inducing=200, max_iter=3).fit, X, y)
        each = seconds / len(model.history_)
        print_row(f"{n:,}", f"{each:.2f}", f"{each * 1e6 / n:.1f}", f"{peak_gigabytes():.2f}")


def coverage() -> None:
    print_header("data", "training rows", "held-out rows in the 95% interval")
    for name in ("airfoil", "concrete", "kin8nm"):
        X, X_test, y, y_test = standardised_split(name, 4000 if name == "kin8nm" else 0.8)
        lower, upper = kb.GPRegressor().fit(X, y).predict_interval(X_test)
        print_row(name, len(X), f"{np.mean((lower <= y_test) & (y_test <= upper)):.1%}")


if __name__ == "__main__":
    parts = (fits, floor, predict, coverage, kin40k, sparse, million)
    run_parts({part.__name__: part for part in parts})
