"""The search for hyperparameters, by L-BFGS-B."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from sklearn.exceptions import ConvergenceWarning

from kernelbench import progress
from kernelbench.linalg.cholesky import NotPositiveDefiniteError
from kernelbench.solvers.gp.objective import Objective
from kernelbench.solvers.gp.priors import LogPosterior

#: A search from one of several starts ends when two iterations gain less than this.
_ROUGH_TOLERANCE = 0.3
#: A search that ends on a gradient this large has stalled, so it is restarted from there.
_LARGE_GRADIENT = 10.0
#: A start that is this near to the best value, before any search, may well end above it.
_PROMISING_MARGIN = 5.0
#: Without priors, small tables often have several optima, and searches are cheap there. So
#: lengthscales that came from the data are also tried at these factors, with the noise at those.
_OTHER_STARTS, _OTHER_STARTS_ROWS = ((1.0, 0.01), (0.5, 1.0)), 700

Target: TypeAlias = Objective | LogPosterior
#: The run and the objective of each evaluation.
History = list[tuple[int, float]]


class _BadStartError(ValueError):
    """Fatal to the first search; a later one is simply skipped."""


class _Optimum(NamedTuple):
    value: float
    point: NDArray
    #: With respect to steps of ``objective.step``.
    gradient: NDArray
    hit_max_iter: bool = False


def other_starts(objective: Objective) -> list[NDArray]:
    if len(objective.data) > _OTHER_STARTS_ROWS or not len(objective.start):
        return []
    is_lengthscale, is_noise = objective.roles == "lengthscale", objective.roles == "noise"
    if not (objective.from_data & is_lengthscale).any():
        return []
    return [
        objective.start + math.log(width) * is_lengthscale + math.log(noise_factor) * is_noise
        for width, noise_factor in _OTHER_STARTS
    ]


def learn(
    objective: Target,
    starts: list[NDArray],
    max_iter: int,
    must_converge: bool,
    n_restarts: int,
    random: np.random.Generator,
    warm_start: NDArray | None = None,
) -> tuple[NDArray, History]:
    """The best point found. Other ``starts`` are tried until one leads to the first optimum."""
    history: History = []
    optima: list[_Optimum] = []
    if not len(objective.start):
        return objective.start, history

    def search(start: NDArray, tolerance: float = objective.tolerance) -> None:
        values: list[float] = []
        inside = start.clip(objective.lower, objective.upper)
        try:
            optima.append(_maximise(objective, inside, max_iter, tolerance, values))
        except _BadStartError:
            if not optima:
                raise
        history.extend((len(optima) - 1, value) for value in values)

    def best() -> _Optimum:
        return max(reversed(optima), key=lambda optimum: optimum.value)

    if starts:
        search(objective.start, _ROUGH_TOLERANCE)
    for start in starts:
        search(start, _ROUGH_TOLERANCE)
        if abs(optima[-1].value - optima[0].value) < 0.5:
            break
    is_warm = warm_start is not None and warm_start.shape == objective.start.shape
    search(best().point if optima else np.asarray(warm_start) if is_warm else objective.start)
    for start in _further_starts(objective, best, n_restarts, random):
        search(start)
    if must_converge and best().hit_max_iter:
        warnings.warn(
            f"The search for hyperparameters used all its {max_iter} iterations while the "
            "likelihood was still rising. Raise max_iter.",
            ConvergenceWarning,
            stacklevel=2,
        )
    else:
        _report_bounds(objective, best())
    return best().point, history


def _further_starts(
    objective: Target, best: Callable[[], _Optimum], n_restarts: int, random: np.random.Generator
) -> Iterator[NDArray]:
    """Each is proposed in the light of the ``best`` optimum that those before it led to."""
    if isinstance(objective, LogPosterior) and not best().hit_max_iter:
        # From long lengthscales, a search takes any rapid variation for noise.
        finer = [(_value_at(objective, p), p) for p in objective.finer_starts(best().point)]
        value, point = max(finer, key=lambda pair: pair[0], default=(-math.inf, objective.start))
        if value > best().value - _PROMISING_MARGIN:
            yield point
    if (is_factor := objective.roles == "factor").any():
        # Near no correlation the likelihood is almost flat, so take a full step the way it leans.
        point = np.where(objective.roles == "shape", objective.start, best().point)
        yield np.where(is_factor, np.sign(point - objective.start), point)
    has_priors, previous = isinstance(objective, LogPosterior), -math.inf
    while has_priors and not best().hit_max_iter and best().value > previous + 1:
        previous = best().value
        if _projected_gradient(objective, best()) > _LARGE_GRADIENT:
            yield best().point
    is_held = objective.is_auxiliary | np.isin(objective.roles, ["period", "frequency"])
    for _ in range(n_restarts):
        yield objective.start + random.uniform(-3, 3, len(is_held)) * ~is_held * objective.step


def _value_at(objective: Target, point: NDArray) -> float:
    try:
        return float(np.nan_to_num(objective(point)[0], nan=-math.inf))
    except NotPositiveDefiniteError:
        return -math.inf


def _maximise(
    objective: Target, start: NDArray, max_iter: int, tolerance: float, values: list[float]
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

    def stop_on_plateau(_: NDArray) -> None:
        best_by_iteration.append(best.value)
        # In a narrow valley progress can pause while the gradient is still large.
        patience = 2 if _projected_gradient(objective, best) < 1 else 6
        recent = best_by_iteration[-1 - patience :]
        if len(recent) > patience and recent[-1] - recent[0] < tolerance:
            raise StopIteration

    result = minimize(
        loss,
        start / step,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(objective.lower / step, objective.upper / step),
        callback=stop_on_plateau,
        options={"maxiter": max_iter, "maxcor": 30, "maxls": 10, "ftol": 0, "gtol": 1e-9},
    )
    return best._replace(hit_max_iter=result.status == 1)


def _projected_gradient(objective: Target, optimum: _Optimum) -> float:
    """The largest entry of the gradient, as far as the bounds let it be followed."""
    point, step = optimum.point, objective.step
    moved = (point + optimum.gradient * step).clip(objective.lower, objective.upper)
    return np.abs((moved - point) / step).max()


def _report_bounds(objective: Target, optimum: _Optimum) -> None:
    """An endless lengthscale or a vanishing amplitude is an answer, unless it is still steep."""
    _, point, gradient, _ = optimum
    at_lower, at_upper = point <= objective.lower, point >= objective.upper
    blocked = (at_upper & (gradient > 1) | at_lower & (gradient < -1)) & objective.has_own_bounds
    # With the noise on its floor the data are noise-free, and the likelihood has no maximum.
    if blocked.any() and not at_lower[objective.roles == "noise"].any():
        warnings.warn(
            f"The {' and '.join(np.unique(objective.names[blocked]))} stopped on a bound, far from "
            "the starting value, while the likelihood was still rising. Give a better start.",
            ConvergenceWarning,
            stacklevel=2,
        )
