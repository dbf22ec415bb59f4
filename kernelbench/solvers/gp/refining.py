"""A search on many rows that sets out from the mode, and the curvature, on a few.

The data pin some hyperparameters down thousands of times as tightly as others. L-BFGS-B would spend
most of its evaluations finding that out, when they are costly.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from kernelbench import progress
from kernelbench.solvers.gp.priors import LogPosterior

#: Of the finite differences.
_STEP = 1e-3
#: The log likelihood varies by about √n from sample to sample. A search ends when two iterations
#: gain less than this share of that.
_TOLERANCE = 0.01


class Estimate(NamedTuple):
    point: NDArray
    #: The inverse of the Hessian of minus the log posterior.
    covariance: NDArray


def measured(posterior: LogPosterior, mode: NDArray) -> Estimate:
    """By differences of the gradient."""
    at_mode = posterior(mode)[1]
    hessian = np.array([at_mode - posterior(mode + _STEP * unit)[1] for unit in np.eye(len(mode))])
    curvatures, vectors = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / (2 * _STEP))
    return Estimate(mode, vectors / curvatures.clip(1) @ vectors.T)


def extrapolated(estimate: Estimate, growth: float) -> Estimate:
    """For ``growth`` times as many rows. The priors' share of the Hessian, which is 1, stays."""
    variances, vectors = np.linalg.eigh(estimate.covariance)
    curvatures = 1 + growth * (1 / variances.clip(1e-12, 1) - 1)
    return Estimate(estimate.point, vectors / curvatures @ vectors.T)


def refined(posterior: LogPosterior, start: Estimate, max_iter: int) -> tuple[Estimate, float]:
    """By BFGS. Gives the log posterior too."""
    values: list[float] = []
    tolerance = _TOLERANCE * math.sqrt(len(posterior.objective.data.y))

    def loss(point: NDArray) -> tuple[float, NDArray]:
        value, gradient = posterior(point)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            return math.inf, np.zeros_like(point)
        progress.report(f"log likelihood {value:.2f}")
        return -value, -gradient

    def stop_on_plateau(intermediate_result: dict) -> None:
        values.append(-intermediate_result["fun"])
        if len(values) > 2 and values[-1] - values[-3] < tolerance:
            raise StopIteration

    covariance = extrapolated(start, 1.0).covariance  # Which makes sure that it is definite.
    options = {"maxiter": max_iter, "hess_inv0": (covariance + covariance.T) / 2}
    found = minimize(
        loss, start.point, jac=True, method="BFGS", callback=stop_on_plateau, options=options
    )
    return Estimate(found.x, found.hess_inv), -found.fun
