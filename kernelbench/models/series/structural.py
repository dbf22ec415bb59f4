"""The two kinds of model behind a fitted forecaster: the one that it builds, and any other GP."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelbench.kernels.base import Kernel
from kernelbench.models.gp.regressor import GPRegressor
from kernelbench.models.series import times
from kernelbench.models.series.design import Design
from kernelbench.models.series.scales import Scale
from kernelbench.solvers.gp.state_space import smoothing
from kernelbench.solvers.gp.state_space.filter import Filter
from kernelbench.solvers.gp.state_space.steps import Steps
from kernelbench.solvers.gp.state_space.system import System

#: A season counts as found if its fitted size is so many times its uncertainty, in variance.
_DISTINCT = 2.0


class Parts(NamedTuple):
    """On each draw's own scale. The arrays have the shape (n_draws, n_times, n_parts)."""

    names: list[str]
    means: NDArray
    variances: NDArray


def steps_of(kernel: Kernel, x: NDArray) -> Steps:
    return Steps(System(kernel.state_space(list(range(x.shape[1]))) or [], shares_states=True), x)


@dataclass
class Structural:
    """Draws of the hyperparameters of a design's kernel, each for one of the scales."""

    design: Design
    #: At the mode on the first scale, as is ``noise``.
    kernel: Kernel
    #: For each of its terms, the part that it belongs to.
    names: list[str]
    scales: list[Scale]
    scale_of_draw: NDArray
    #: Of shape (n_draws, n_hyperparameters), with the noise last.
    logs: NDArray
    weights: NDArray
    noise: float
    _gp: GPRegressor | None = field(default=None, repr=False)

    def given(self, x: NDArray, y: NDArray, steps: Steps | None = None) -> Self:
        """The rows that it was fitted on, in time order."""
        self._targets, self._noises = [scale(y) for scale in self.scales], np.exp(self.logs[:, -1])
        self._steps = steps or steps_of(self.kernel, x)
        self._cached_filters: list[Filter] = []
        return self

    def inputs(self, index: pd.Index, covariates: NDArray) -> NDArray:
        return self.design.inputs(index, covariates)

    def normals(self, inputs: NDArray) -> tuple[NDArray, NDArray]:
        """The mean and standard deviation of a new observation, for each draw and time."""
        means, variances = self._moments(inputs, None)
        return means[..., 0], np.sqrt(variances[..., 0] + self._noises[:, None])

    def parts(self, inputs: NDArray) -> Parts:
        return Parts(list(dict.fromkeys(self.names)), *self._moments(inputs, self._masks()))

    def paths(self, inputs: NDArray, draws: NDArray, random: np.random.Generator) -> NDArray:
        """With noise, of shape (n_times, n_paths). ``draws`` says which each path is from."""
        filters, paths = self._filters(inputs[:, 0].min()), np.empty((len(inputs), len(draws)))
        means = smoothing.moments(filters, inputs)[0][:, :, 0]
        counts = np.bincount(draws, minlength=len(filters)).tolist()
        for number, own in enumerate(smoothing.departures(filters, inputs, counts, random)):
            paths[:, draws == number] = means[number] + own
        return random.normal(paths, np.sqrt(self._noises[draws]))

    def periods(self) -> list[float]:
        """By the size of each cycle at the end of the series, from the largest down."""
        ends = [each.states[-1] for each in self._filters()]
        masks = dict(zip(dict.fromkeys(self.names), self._masks(), strict=True))
        sizes = self.weights.dot([mean[:, 0] ** 2 for mean, _ in ends])
        variances = self.weights.dot([covariance.diagonal() for _, covariance in ends])
        ranked = sorted(self.design.seasons, key=lambda season: -masks[season.name].dot(sizes))
        return [
            season.period
            for season in ranked
            if not season.is_offered or masks[season.name].dot(sizes - _DISTINCT * variances) > 0
        ]

    @property
    def scaled_kernel(self) -> Kernel:
        return self.kernel * self.scales[0].unit ** 2

    @property
    def gp(self) -> GPRegressor:
        if self._gp is None:
            scale = self.scales[0]
            model = GPRegressor(self.scaled_kernel, scale.unit**2 * self.noise, optimize=False)
            self._gp = model.fit(self._steps.x, scale.centre + scale.unit * self._targets[0])
        return self._gp

    def _filters(self, earliest: float = 0.0) -> list[Filter]:
        """One for each draw. To look back before the first row, the trend must start earlier."""
        if earliest >= 0 and self._cached_filters:
            return self._cached_filters
        steps = self._steps
        if earliest < 0:
            steps = Steps(steps.system.starting_at(earliest), steps.x)
        filters = [
            Filter(steps, steps.system.values(logs[:-1])[0], y[:, None], np.full(len(y), noise))
            for logs, noise, y in zip(
                self.logs, self._noises, (self._targets[s] for s in self.scale_of_draw), strict=True
            )
        ]
        if earliest >= 0:
            self._cached_filters = filters
        return filters

    def _moments(self, inputs: NDArray, masks: NDArray | None) -> tuple[NDArray, NDArray]:
        """Rows before the first go by themselves, so that they change no others."""
        shape = len(self.logs), len(inputs), 1 if masks is None else len(masks)
        means, variances = np.empty(shape), np.empty(shape)
        for rows in (inputs[:, 0] < 0, inputs[:, 0] >= 0):
            if rows.any():
                filters = self._filters(inputs[rows, 0].min())
                found, variances[:, rows] = smoothing.moments(filters, inputs[rows], masks)
                means[:, rows] = found[..., 0]
        return means, variances

    def _masks(self) -> NDArray:
        """For each part, which states are its own."""
        system, parts = self._steps.system, list(dict.fromkeys(self.names))
        masks = np.zeros((len(parts), system.sizes.states))
        for name, states in zip(self.names, system.states_of_term, strict=True):
            masks[parts.index(name), states] = 1
        return masks


@dataclass
class OnKernel:
    """A Gaussian process on time and the covariates, with the same methods."""

    gp: GPRegressor
    #: For each term, the part that it belongs to. By default they are numbered.
    names: list[str] | None
    is_log: bool
    scale_of_draw, weights = np.zeros(1, int), np.ones(1)

    @property
    def scales(self) -> list[Scale]:
        return [Scale(0.0 if self.is_log else 1.0, 0.0, np.inf)]

    @property
    def scaled_kernel(self) -> Kernel:
        return self.gp.kernel_

    def inputs(self, index: pd.Index, covariates: NDArray) -> NDArray:
        return np.column_stack([times.as_numbers(index), covariates])

    def normals(self, inputs: NDArray) -> tuple[NDArray, NDArray]:
        mean, std = self.gp.predict(inputs, return_std=True)
        return mean[None], std[None]

    def parts(self, inputs: NDArray) -> Parts:
        means, stds = self.gp.predict_terms(inputs, return_std=True)
        means[:, 0] += self.gp.mean_
        names = self.names or [f"term {number + 1}" for number in range(means.shape[1])]
        parts = list(dict.fromkeys(names))
        belongs = np.equal.outer(names, parts)
        return Parts(parts, (means @ belongs)[None], (stds**2 @ belongs)[None])

    def paths(self, inputs: NDArray, draws: NDArray, random: np.random.Generator) -> NDArray:
        paths = self.gp.sample_y(inputs, len(draws), random)
        return random.normal(paths, np.sqrt(self.gp.noise_variance_))
