"""Hyperparameters by L-BFGS-B, on a log scale measured from their starting values."""

import math
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import torch
from gpytorch.kernels import PeriodicKernel
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from kernelbench import progress
from kernelbench.kernels.adapters import Stock
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.rows import Rows, take_columns
from kernelbench.kernels.stationary import Periodic
from kernelbench.solvers.gp.observations import Observations
from kernelbench.solvers.linalg import NotPositiveDefiniteError
from kernelbench.solvers.threads import quiet_blas

#: A hyperparameter stays within e to this power of its start; an amplitude within twice that.
_RANGE = 14.0
#: The noise starts at, and stays above, these shares of the target's variance.
_NOISE_START, _NOISE_FLOOR = 0.1, 1e-10
#: A search ends when two iterations gain less log likelihood than this; a scout's, than that.
_GAIN, _SCOUT_GAIN = 5e-3, 0.3
#: Small tables often have several optima, and searches are cheap there. So lengthscales that came
#: from the data are also tried at these factors, with the noise at those. If the first scout ends
#: level with the main search, the second stays home.
_SCOUTS = ((1.0, 0.01), (0.5, 1.0))
_SCOUTING_ROWS = 700


class Likelihood(Protocol):
    kernel: Kernel
    data: Observations
    #: What else is learned, beside the kernel and the noise.
    parameters: list[Tensor]

    def evaluate(self, noise: float) -> tuple[float, float]: ...


@dataclass
class Outcome:
    """The learned noise variance, and (run, objective) for each evaluation."""

    noise: float
    history: list[tuple[int, float]] = field(default_factory=list)


def backward(values: list[Tensor], slopes: list[Tensor]) -> None:
    """Add to each parameter's ``grad``, given the objective's slopes in some kernel values."""
    # Passing the slopes to autograd directly would make it import SymPy, which takes 0.4 s.
    products = (v.flatten() @ s.flatten() for v, s in zip(values, slopes, strict=True))
    if (total := torch.stack(list(products)).sum()).requires_grad:
        total.backward(retain_graph=True)


def starting_noise(data: Observations) -> float:
    return _NOISE_START * data.spread if data.noise is None else 0.0


class _Objective:
    """The log likelihood plus log priors, as a function of one vector."""

    def __init__(self, likelihood: Likelihood, noise: float) -> None:
        self.likelihood, self.kernel = likelihood, likelihood.kernel
        named = [(name, raw) for name, raw in self.kernel.named_parameters() if raw.requires_grad]
        named += [("inducing rows", raw) for raw in likelihood.parameters]
        self.raws = [raw for _, raw in named]
        self.names = [name for name, raw in named for _ in range(raw.numel())]
        self.priors = list(self.kernel.named_priors())
        self.learns_noise = likelihood.data.noise is None
        start = [value for raw in self.raws for value in raw.flatten().tolist()]
        scales = ("amplitude", "value", "outputscale", "weights")
        reach = np.array([_RANGE * (1 + name.endswith(scales)) for name in self.names])
        self.start, self.lower, self.upper = np.array(start), start - reach, start + reach
        self.variance = likelihood.data.spread
        if self.learns_noise:
            self.names.append("noise")
            self.start = np.append(self.start, math.log(noise / self.variance))
            self.lower = np.append(self.lower, math.log(_NOISE_FLOOR))
            self.upper = np.append(self.upper, _RANGE)

        # A period that is off by one part in the number of cycles already misses the data, so it
        # moves in steps that much smaller.
        cycles = _cycles(self.kernel, likelihood.data.x)
        counts = [cycles.get(id(raw), 1.0) for raw in self.raws for _ in range(raw.numel())]
        self.step = 1 / np.array(counts + [1.0] * self.learns_noise)

    def mask(self, suffix: str) -> NDArray:
        return np.char.endswith(self.names, suffix)

    def assign(self, point: NDArray) -> float:
        """Set the parameters, and return the noise variance."""
        sizes = [raw.numel() for raw in self.raws]
        for raw, piece in zip(
            self.raws, torch.tensor(point[: sum(sizes)]).split(sizes), strict=False
        ):
            raw.data.copy_(piece.view_as(raw))
            raw.grad = None
        return self.variance * math.exp(point[-1]) if self.learns_noise else 0.0

    @torch.enable_grad()
    def __call__(self, point: NDArray) -> tuple[float, NDArray]:
        value, noise_slope = self.likelihood.evaluate(self.assign(point))
        for _, module, prior, closure, _ in self.priors:
            if not prior.support.check(closure(module)).all():
                return -math.inf, np.zeros_like(point)
            log_prior = prior.log_prob(closure(module)).sum()
            value += log_prior.item()
            if log_prior.requires_grad:
                log_prior.backward()
        slopes = [
            np.zeros(raw.numel()) if raw.grad is None else raw.grad.numpy(force=True).ravel()
            for raw in self.raws
        ]
        return value, np.concatenate([*slopes, [noise_slope] if self.learns_noise else []])


@torch.no_grad()
def _cycles(kernel: Kernel, x: Rows) -> dict[int, float]:
    """How many cycles the data span, by the identity of each period's parameter."""
    x = take_columns(x, kernel.positions)
    if isinstance(kernel, Periodic):
        count = ((x[:].amax(0) - x[:].amin(0)) / kernel.period).max().item()
        return {id(kernel.raw_period): max(1.0, 3 * count)}
    if isinstance(kernel, Stock):
        periods = (m for m in kernel.module.modules() if isinstance(m, PeriodicKernel))
        span = (x[:].amax(0) - x[:].amin(0)).max()
        return {
            id(m.raw_period_length): max(1.0, 3 * (span / m.period_length).max().item())
            for m in periods
        }
    return {key: count for part in kernel.parts for key, count in _cycles(part, x).items()}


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
    objective, outcome = _Objective(likelihood, noise), Outcome(noise)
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
    objective: _Objective, start: NDArray, max_iter: int, gain: float, values: list[float]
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


def _report_bounds(objective: _Objective, summit: _Summit) -> None:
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
