"""The search for hyperparameters, by L-BFGS-B."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from kernelbench import progress
from kernelbench.linalg.cholesky import NotPositiveDefiniteError
from kernelbench.solvers.gp.objective import Objective
from kernelbench.solvers.threads import quiet_blas

#: A search ends when two iterations gain less log likelihood than this; a rough one, than that.
_TOLERANCE, _ROUGH_TOLERANCE = 5e-3, 0.3
#: Small tables often have several optima, and searches are cheap there. So lengthscales that came
#: from the data are also tried at these factors, with the noise at those. If the first of these
#: ends level with the usual start, the second is not tried.
_OTHER_STARTS = ((1.0, 0.01), (0.5, 1.0))
OTHER_STARTS_ROWS = 700

#: The run and the objective of each evaluation.
History = list[tuple[int, float]]


class _BadStartError(ValueError):
    """Fatal to the first search; a later one is simply skipped."""


class _Optimum(NamedTuple):
    value: float
    point: NDArray
    #: With respect to steps of ``objective.step``.
    gradient: NDArray


def learn(
    objective: Objective,
    max_iter: int,
    n_restarts: int,
    random: np.random.Generator,
    other_starts: bool,
) -> History:
    """Leave the model at the best hyperparameters found."""
    history: History = []
    optima: list[_Optimum] = []
    if not len(objective.start):
        return history
    is_lengthscale, is_noise = objective.roles == "lengthscale", objective.roles == "noise"

    def search(start: NDArray, tolerance: float = _TOLERANCE) -> None:
        values: list[float] = []
        inside = start.clip(objective.lower, objective.upper)
        try:
            optima.append(_maximise(objective, inside, max_iter, tolerance, values))
        except _BadStartError:
            if not optima:
                raise
        history.extend((len(optima) - 1, value) for value in values)

    def best() -> _Optimum:
        return max(optima, key=lambda optimum: optimum.value)

    if other_starts and (objective.from_data & is_lengthscale).any():
        search(objective.start, _ROUGH_TOLERANCE)
        for width, noise_factor in _OTHER_STARTS:
            shift = math.log(width) * is_lengthscale + math.log(noise_factor) * is_noise
            search(objective.start + shift, _ROUGH_TOLERANCE)
            if abs(optima[-1].value - optima[0].value) < 0.5:
                break
    search(best().point if optima else objective.start)
    varied = ~np.isin(objective.roles, ["inducing", "period", "frequency"]) * objective.step
    for _ in range(n_restarts):
        search(objective.start + random.uniform(-3, 3, len(varied)) * varied)
    objective.assign(best().point)
    _report_bounds(objective, best())
    return history


def _maximise(
    objective: Objective, start: NDArray, max_iter: int, tolerance: float, values: list[float]
) -> _Optimum:
    """The best point seen. Every value is appended to ``values``."""
    best = _Optimum(-math.inf, start, np.zeros_like(start))
    step, scale = objective.step, 0.0
    best_by_iteration: list[float] = []

    def loss(steps: NDArray) -> tuple[float, NDArray]:
        nonlocal best, scale
        point = (steps * step).clip(objective.lower, objective.upper)
        try:
            value, gradient = objective(point)
        except NotPositiveDefiniteError:
            value, gradient = math.nan, start
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            if not values:
                raise _BadStartError(
                    "The likelihood cannot be computed at the kernel's starting values: one lies "
                    "outside its prior, or the kernel is not valid; try kernels.check(kernel, X)"
                )
            return 1.0, np.zeros_like(start)  # Worse than the start, so the line search retreats.
        values.append(value)
        gradient = gradient * step
        if value > best.value:
            best = _Optimum(value, point.copy(), gradient)
        progress.report(f"log likelihood {best.value:.2f} after {len(values)} evaluations")
        # With bounds, L-BFGS-B's first step is the gradient itself, so it is given length 1.
        scale = scale or max(float(np.linalg.norm(gradient)), 1.0)
        return (values[0] - value) / scale, -gradient / scale

    def stop_when_level(_: NDArray) -> None:
        best_by_iteration.append(best.value)
        # In a narrow valley progress can pause while the gradient is still large.
        moved = (best.point + best.gradient * step).clip(objective.lower, objective.upper)
        patience = 2 if np.abs((moved - best.point) / step).max() < 1 else 6
        recent = best_by_iteration[-1 - patience :]
        if len(recent) > patience and recent[-1] - recent[0] < tolerance:
            raise StopIteration

    with quiet_blas:
        minimize(
            loss,
            start / step,
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([objective.lower, objective.upper]) / step[:, None],
            callback=stop_when_level,
            options={"maxiter": max_iter, "maxcor": 30, "maxls": 10, "ftol": 0, "gtol": 1e-9},
        )
    return best


def _report_bounds(objective: Objective, optimum: _Optimum) -> None:
    """An endless lengthscale or a vanishing amplitude is an answer, unless it is still steep."""
    _, point, gradient = optimum
    at_lower, at_upper = point <= objective.lower, point >= objective.upper
    blocked = (at_upper & (gradient > 1) | at_lower & (gradient < -1)) & ~objective.in_users_units
    # With the noise on its floor the data are noise-free, and the likelihood has no maximum.
    if blocked.any() and not at_lower[objective.roles == "noise"].any():
        warnings.warn(
            f"The {' and '.join(np.unique(objective.names[blocked]))} stopped on a bound, far from "
            "the starting value, while the likelihood was still rising. Give a better start, or "
            "leave it unset.",
            ConvergenceWarning,
            stacklevel=2,
        )
