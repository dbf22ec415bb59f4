"""Fitting a design to a series: by the priors, search and averaging of ``GPRegressor``."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from gpytorch.means import ZeroMean
from numpy.typing import NDArray
from scipy.special import softmax

from kernelbench import memory
from kernelbench.kernels.sample import Sample
from kernelbench.models.series import periods
from kernelbench.models.series.design import Design
from kernelbench.models.series.scales import Scale
from kernelbench.models.series.structural import Structural
from kernelbench.solvers.gp import sampling
from kernelbench.solvers.gp.learning import learn
from kernelbench.solvers.gp.likelihoods import ConstantNoise
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.objective import Objective
from kernelbench.solvers.gp.priors import LogPosterior
from kernelbench.solvers.gp.state_space.evidence import FilteredEvidence
from kernelbench.solvers.gp.state_space.system import System

_MAX_ITER, _MOST_FOUND = 200, 3
#: A long series is first searched on one part in so many. From that mode, or from another scale's,
#: it then takes only a few iterations.
_PILOT_SHARE, _FEW_ITER = 6, 8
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


class _Learner:
    """One design on the series' rows, which serves each scale in turn."""

    def __init__(self, design: Design, index: pd.Index, covariates: NDArray, y: NDArray) -> None:
        self.design, self.x, self._y = design, design.inputs(index, covariates), y
        self.kernel, self.names, learned = design.model()
        self._learned = [*learned, "noise"]
        self.kernel.double()
        self.system = System(self.kernel, self.x)
        size = self.system.layout.n_states
        memory.require(24 * len(y) * size, f"A forecaster with {size} states on {len(y):,} rows")
        self._adjustment = periods.Adjustment(design.seasons, design.clock, index, covariates)
        self._evidence = FilteredEvidence(self.system, self.system.steps(self.x, 0.0))
        noise = ConstantNoise(math.exp(design.priors["noise"].centre), learned=True)
        data = Sample(torch.from_numpy(self.x), y)
        self._objective = Objective(GP(self.kernel, ZeroMean(), noise), data, self._evidence)
        spreads = np.array([design.priors[name].spread for name in self._learned])
        self._posterior = LogPosterior(self._objective, spreads)

    @property
    def affordable_draws(self) -> float:
        return min(_DRAWS, _WORK / len(self._y) / self.system.layout.n_states**2)

    def mode(self, scale: Scale, start: NDArray | None = None) -> _Mode:
        """``start`` is the mode on another scale."""
        self._use(scale := scale.standardised(self._y, self._adjustment.changes))
        is_long = self.affordable_draws < _FEWEST_DRAWS
        max_iter = _FEW_ITER if is_long and start is not None else _MAX_ITER
        start = self._first_start() if start is None else start
        if is_long and max_iter == _MAX_ITER and (first := len(self._y) // _PILOT_SHARE) > 500:
            self._use(scale, first)
            start, max_iter = self._search(start, _MAX_ITER)[0], 2 * _FEW_ITER
            self._use(scale)
        point, value = self._search(start, max_iter)
        return _Mode(scale, point, value + scale.log_jacobian(self._y))

    def draws(self, mode: _Mode, count: int, random: np.random.Generator) -> list[NDArray]:
        self._use(mode.scale)
        return [
            self.logs(point)
            for point in sampling.sample(self._posterior, mode.point, count, random)
        ]

    def logs(self, point: NDArray) -> NDArray:
        self._posterior.assign(point)
        return self._evidence.logs(self._objective.gp)

    def _first_start(self) -> NDArray:
        """From a small drift, a search would take a steep line for a random walk."""
        rise = (self._objective.data.y[-1] / self.x[-1, 0]) ** 2
        excess = math.log(max(rise / math.exp(self.design.priors["drift"].centre), 1.0))
        return self._posterior.coordinates(excess * np.equal(self._learned, "drift"))

    def _search(self, start: NDArray, max_iter: int) -> tuple[NDArray, float]:
        random = np.random.default_rng(0)
        point, history = learn(self._posterior, [], max_iter, False, 0, random, start)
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

    modes = [*(learner.mode(scale, last.point) for scale in scales[:-1]), last]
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
    return fitted.given(learner.x, y, learner.system)
