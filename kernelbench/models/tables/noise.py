"""Quick looks at a fit's leave-one-out errors, which tell whether another noise is worth a fit."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from kernelbench.models.gp.regressor import GPRegressor
from kernelbench.models.tables.errors import apply

_COSINES = np.arange(1, 4)


def promising(gp: GPRegressor, n_columns: int) -> list[str]:
    """Likelihoods other than the Gaussian. Noise may vary with the first ``n_columns``."""
    (fit,) = gp.fits_
    mean, variance, _ = fit.mixture._left_out(fit.mode)
    errors = (apply(fit.mode.gp.warp, fit.data.y) - mean.numpy()) / variance.sqrt().numpy()
    if not errors.any():
        return []
    X = fit.data.x[:].numpy()[:, :n_columns]
    gains = {"varying": _gain_from_inputs(errors, X), "student": _gain_from_tails(errors)}
    # Such fits cost ever more beside a Gaussian one as rows are added, so they must promise more.
    least = max(len(errors) ** 2 / 5000, 2.0)
    return [name for name, gain in gains.items() if gain > least]


def _gain_from_tails(errors: NDArray) -> float:
    """The log likelihood under Student's t, less that under a normal."""
    size = np.sqrt(np.mean(errors**2))
    heavy = stats.t.logpdf(errors[:, None], 4, scale=size * np.geomspace(0.05, 1, 20)).sum(0).max()
    return heavy - stats.norm.logpdf(errors, scale=size).sum()


def _gain_from_inputs(errors: NDArray, X: NDArray) -> float:
    """The rise in a Laplace log likelihood, if each error's size is predicted from the others'.

    The prediction is a ridge regression on smooth functions of each column's ranks.
    """
    sizes = np.abs(errors) / np.abs(errors).mean()
    ranks = (stats.rankdata(X, axis=0) - 0.5) / len(X)
    features = (np.cos(np.pi * ranks[:, :, None] * _COSINES) / _COSINES).reshape(
        len(X), _COSINES.size * X.shape[1]
    )
    features -= features.mean(0)
    values, vectors = np.linalg.eigh(features @ features.T)
    gains = [0.0]
    for penalty in np.geomspace(1, 1000, 7):
        shrinkage = values / (values + penalty)
        fitted, leverage = vectors @ (shrinkage * (vectors.T @ (sizes - 1))), vectors**2 @ shrinkage
        scales = (1 + (fitted - leverage * (sizes - 1)) / (1 - leverage)).clip(0.2)
        gains.append(-len(X) * np.log(np.mean(sizes / scales)) - np.log(scales).sum())
    return max(gains)
