"""Fitting a design to a series: by the priors, search and averaging of ``GPRegressor``."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from gpytorch.means import ZeroMean
from numpy.typing import NDArray
from scipy.special import softmax

from kernelbench.kernels.sample import Sample
from kernelbench.models.series import periods
from kernelbench.models.series.design import Design
from kernelbench.models.series.scales import Scale
from kernelbench.models.series.structural import Structural, steps_of
from kernelbench.solvers.gp import refining, sampling
from kernelbench.solvers.gp.learning import learn
from kernelbench.solvers.gp.likelihoods import ConstantNoise
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.objective import Objective
from kernelbench.solvers.gp.priors import LogPosterior
from kernelbench.solvers.gp.state_space.evidence import FilteredEvidence

_MAX_ITER, _MOST_FOUND = 200, 3
#: A long series is first searched on so many times √n rows, and then in a few iterations each on
#: more and more, by up to this factor.
_PILOT_ROWS, _FEW_ITER, _GROWTH = 15, 16, 8
#: The draws, over all scales. A long series has fewer, as they cost more and matter less: no more
#: than ``_WORK`` over its rows times its states squared.
_DRAWS, _FEWEST_DRAWS, _WORK = 32, 4, 1e8
#: The log likelihood that a period from the periodogram must add, beyond log n for having been the
#: best of about n frequencies.
_EVIDENCE = 5.0
#: The powers of y that forecasts average over if it is never negative, and their prior weights. On
#: a series that has grown, the logarithm fits the small, early values best but forecasts worse.
POWERS = {1.0: 1.0, 0.5: 1.0, 0.0: 0.03}
#: Those weights are multiplied by the likelihoods, to the power of this over √n.
_SHARPNESS = 0.6


class _Mode(NamedTuple):
    #: In the units that suit the design.
    scale: Scale
    point: NDArray
    #: Of y, with the priors.
    log_density: float
    #: Of the posterior there, on a long series.
    covariance: Any = None


class _Learner:
    """One design on the series' rows, which serves each scale in turn."""

    def __init__(self, design: Design, index: pd.Index, covariates: NDArray, y: NDArray) -> None:
        self.design, self.x, self._y = design, design.inputs(index, covariates), y
        self.kernel, self.names, learned = design.model()
        self._learned = [*learned, "noise"]
        self.kernel.double()
        self.steps = steps_of(self.kernel, self.x)
        self._adjustment = periods.Adjustment(design.seasons, design.clock, index, covariates)
        self._evidence = FilteredEvidence(self.steps)
        noise = ConstantNoise(math.exp(design.priors["noise"].centre), learned=True)
        data = Sample(torch.from_numpy(self.x), y)
        self._objective = Objective(GP(self.kernel, ZeroMean(), noise), data, self._evidence)
        spreads = np.array([design.priors[name].spread for name in self._learned])
        self._posterior = LogPosterior(self._objective, spreads)

    @property
    def affordable_draws(self) -> float:
        return min(_DRAWS, _WORK / len(self._y) / self.steps.system.sizes.states**2)

    def mode(self, scale: Scale, *others: _Mode) -> _Mode:
        """``others`` are the modes on other scales. If there are two, this scale lies between."""
        self._use(scale := scale.standardised(self._y, self._adjustment.changes))
        start = others[0].point if others else self._first_start()
        jacobian = scale.log_jacobian(self._y)
        if self.affordable_draws >= _FEWEST_DRAWS:
            point, value = self._search(start)
            return _Mode(scale, point, value + jacobian)
        if others:
            start = np.mean([other.point for other in others], 0)
            estimate = refining.Estimate(start, others[-1].covariance)
        else:
            estimate = self._from_pilot(scale, start)
        (point, covariance), value = refining.refined(self._posterior, estimate, _FEW_ITER)
        return _Mode(scale, point, value + jacobian, covariance)

    def draws(self, mode: _Mode, count: int, random: np.random.Generator) -> list[NDArray]:
        self._use(mode.scale)
        return [
            self.logs(point)
            for point in sampling.sample(self._posterior, mode.point, count, random)
        ]

    def logs(self, point: NDArray) -> NDArray:
        self._posterior.assign(point)
        return self._evidence.logs(self._objective.gp)

    def _from_pilot(self, scale: Scale, start: NDArray) -> refining.Estimate:
        """For all the rows, from the first ones."""
        n = len(self._y)
        self._use(scale, few := min(n, int(_PILOT_ROWS * math.sqrt(n))))
        estimate = refining.measured(self._posterior, self._search(start)[0])
        n_stages = max(math.ceil(math.log(n / few, _GROWTH)), 1)
        growth = (n / few) ** (1 / n_stages)
        for stage in range(1, n_stages):
            self._use(scale, round(few * growth**stage))
            estimate = refining.extrapolated(estimate, growth)
            estimate = refining.refined(self._posterior, estimate, _FEW_ITER)[0]
        self._use(scale)
        return refining.extrapolated(estimate, growth)

    def _first_start(self) -> NDArray:
        """From a small drift, a search would take a steep line for a random walk."""
        rise = (self._objective.data.y[-1] / self.x[-1, 0]) ** 2
        excess = math.log(max(rise / math.exp(self.design.priors["drift"].centre), 1.0))
        return self._posterior.coordinates(excess * np.equal(self._learned, "drift"))

    def _search(self, start: NDArray) -> tuple[NDArray, float]:
        random = np.random.default_rng(0)
        point, history = learn(self._posterior, [], _MAX_ITER, False, 0, random, start)
        return point, max(value for _, value in history)

    def _use(self, scale: Scale, n_rows: int | None = None) -> None:
        self._objective.data = replace(self._objective.data, y=scale(self._y[:n_rows]))


def fit(
    design: Design,
    index: pd.Index,
    covariates: NDArray,
    y: NDArray,
    scales: list[Scale],
    search: bool,
) -> Structural:
    """With ``search``, periods that the design lacks are looked for on the last scale."""
    learner = _Learner(design, index, covariates, y)
    last = learner.mode(scales[-1])
    for _ in range(_MOST_FOUND if search else 0):
        seasons = periods.with_another(
            learner.design.seasons, design.clock, index, covariates, scales[-1](y)
        )
        if seasons is None:
            break
        richer = _Learner(replace(design, seasons=seasons), index, covariates, y)
        mode = richer.mode(scales[-1])
        if mode.log_density - last.log_density < _EVIDENCE + math.log(len(y)):
            break
        learner, last = richer, mode

    modes: list[_Mode] = []
    for scale in scales[:-1]:
        modes.append(learner.mode(scale, last, *modes))
    modes.append(last)
    # No scale is the true one, so a difference between two varies by about √n.
    scores = [_SHARPNESS * mode.log_density / math.sqrt(len(y)) for mode in modes]
    shares = softmax(scores + np.log([POWERS[scale.power] for scale in scales]))
    random, logs, scale_of_draw, weights = np.random.default_rng(0), [], [], []
    for number, (mode, share) in enumerate(zip(modes, shares, strict=True)):
        if share * _DRAWS < 1:
            continue
        count = round(share * learner.affordable_draws)
        own = (
            learner.draws(mode, count, random)
            if count >= _FEWEST_DRAWS
            else [learner.logs(mode.point)]
        )
        logs += own
        scale_of_draw += [number] * len(own)
        weights += [share / len(own)] * len(own)
    fitted = Structural(
        learner.design,
        learner.kernel,
        learner.names,
        [mode.scale for mode in modes],
        np.array(scale_of_draw),
        np.array(logs),
        np.array(weights) / sum(weights),
        math.exp(learner.logs(modes[0].point)[-1]),  # Which also leaves the kernel at that mode.
    )
    return fitted.given(learner.x, y, learner.steps)
