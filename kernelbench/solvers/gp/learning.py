"""The search for hyperparameters, by L-BFGS-B."""

import math
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from kernelbench import progress
from kernelbench.solvers.gp.objective import Likelihood, Objective
from kernelbench.solvers.linalg import NotPositiveDefiniteError
from kernelbench.solvers.threads import quiet_blas

#: A search ends when two iterations gain less log likelihood than this; a scout's, than that.
_GAIN, _SCOUT_GAIN = 5e-3, 0.3
#: Small tables often have several optima, and searches are cheap there. So lengthscales that came
#: from the data are also tried at these factors, with the noise at those. If the first scout ends
#: level with the main search, the second stays home.
_SCOUTS = ((1.0, 0.01), (0.5, 1.0))
_SCOUTING_ROWS = 700


@dataclass
class Outcome:
    """The learned noise variance, and (run, objective) for each evaluation."""

    noise: float
    history: list[tuple[int, float]] = field(default_factory=list)


class _BadStartError(ValueError):
    """Fatal to the first search; a later one is simply skipped."""


class _Summit(NamedTuple):
    value: float
    point: NDArray
    slope: NDArray


def learn(
    likelihood: Likelihood,
    noise: float,
    max_iter: int,
    n_restarts: int,
    random: np.random.Generator,
    scout: bool,
) -> Outcome:
    """Leave the kernel at the best hyperparameters found."""
    objective, outcome = Objective(likelihood, noise), Outcome(noise)
    if not len(objective.start):
        return outcome
    summits: list[_Summit] = []

    def climb(start: NDArray, gain: float = _GAIN) -> None:
        values: list[float] = []
        inside = start.clip(objective.lower, objective.upper)
        try:
            summits.append(_climb(objective, inside, max_iter, gain, values))
        except _BadStartError:
            if not summits:
                raise
        outcome.history += [(len(summits) - 1, value) for value in values]

    def best() -> _Summit:
        return max(summits, key=lambda summit: summit.value)

    if scout and len(likelihood.data) <= _SCOUTING_ROWS:
        climb(objective.start, _SCOUT_GAIN)
        for width, noise_factor in _SCOUTS:
            shift = math.log(width) * objective.mask("lengthscale")
            climb(
                objective.start + shift + math.log(noise_factor) * objective.mask("noise"),
                _SCOUT_GAIN,
            )
            if abs(summits[-1].value - summits[0].value) < 0.5:
                break
    climb(best().point if summits else objective.start)
    for _ in range(n_restarts):
        shaken = ~objective.mask("rows") & ~objective.mask("period")
        climb(objective.start + random.uniform(-3, 3, len(shaken)) * shaken)
    outcome.noise = objective.assign(best().point)
    _report_bounds(objective, best())
    return outcome


def _climb(
    objective: Objective, start: NDArray, max_iter: int, gain: float, values: list[float]
) -> _Summit:
    """The best point seen. Every value is appended to ``values``."""
    best = _Summit(-math.inf, start, np.zeros_like(start))
    scale = 0.0
    levels: list[float] = []

    def descent(steps: NDArray) -> tuple[float, NDArray]:
        nonlocal best, scale
        point = steps * objective.step
        try:
            value, slope = objective(point)
        except NotPositiveDefiniteError:
            value, slope = math.nan, start
        if not (math.isfinite(value) and np.isfinite(slope).all()):
            if not values:
                raise _BadStartError(
                    "The likelihood cannot be computed at the kernel's starting values: one lies "
                    "outside its prior, or the kernel is not valid; try kernels.check(kernel, X)"
                )
            return 1.0, np.zeros_like(start)  # Worse than the start, so the line search retreats.
        values.append(value)
        slope = slope * objective.step
        if value > best.value:
            best = _Summit(value, point.copy(), slope)
        progress.report(f"log likelihood {best.value:.2f} after {len(values)} evaluations")
        # With bounds, L-BFGS-B's first step is the gradient itself, so it is given length 1.
        scale = scale or max(float(np.linalg.norm(slope)), 1.0)
        return (values[0] - value) / scale, -slope / scale

    def stop_when_level(_: NDArray) -> None:
        levels.append(best.value)
        # In a narrow valley progress can pause while the slope is still steep.
        inward = (best.point + best.slope).clip(objective.lower, objective.upper) - best.point
        patience = 2 if np.abs(inward).max() < 1 else 6
        if len(levels) > patience and levels[-1] - levels[-1 - patience] < gain:
            raise StopIteration

    with quiet_blas:
        minimize(
            descent,
            start / objective.step,
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([objective.lower, objective.upper]) / objective.step[:, None],
            callback=stop_when_level,
            options={"maxiter": max_iter, "maxcor": 30, "maxls": 10, "ftol": 0, "gtol": 1e-9},
        )
    return best


def _report_bounds(objective: Objective, summit: _Summit) -> None:
    """An endless lengthscale or a vanishing amplitude is an answer; a steep slope there is not."""
    _, point, slope = summit
    pressing = (point >= objective.upper) & (slope > 1) | (point <= objective.lower) & (slope < -1)
    # With the noise on its floor the data are noise-free, and the likelihood has no maximum.
    if pressing.any() and not (point <= objective.lower)[objective.mask("noise")].any():
        names = {name.rpartition("raw_")[2] for name in np.array(objective.names)[pressing]}
        warnings.warn(
            f"The {' and '.join(sorted(names))} stopped on a bound, far from the starting value, "
            "while the likelihood was still rising. Give a better start, or leave it unset.",
            ConvergenceWarning,
            stacklevel=2,
        )
