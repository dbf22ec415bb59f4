"""The forecaster's model: its inputs, its kernel, and the priors on that.

Time is counted in steps and y in the spread of its differences, so that the priors suit any series.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from kernelbench import kernels
from kernelbench.models.series.clock import Clock
from kernelbench.models.series.periods import Season
from kernelbench.models.series.times import CALENDAR


class Prior(NamedTuple):
    """On a logarithm."""

    centre: float
    spread: float


#: Variances, but for lengthscales in steps and the decays of harmonics. They were chosen on the
#: even-numbered series of the M3 and Tourism competitions.
_PRIORS = {
    "level": Prior(-3.0, 2.0),
    "slope": Prior(-7.0, 2.0),
    "slope lengthscale": Prior(2.5, 0.7),
    "drift": Prior(-5.3, 1.5),
    "short term": Prior(-3.0, 2.0),
    "short lengthscale": Prior(1.0, 0.7),
    "season": Prior(-1.5, 3.0),
    "season decay": Prior(0.3, 0.7),
    "wandering": Prior(-6.5, 2.0),
    "wandering decay": Prior(0.3, 0.7),
    "covariates": Prior(-1.5, 2.5),
    "curvature": Prior(-3.5, 2.5),
    "noise": Prior(-1.5, 1.5),
}
#: Over steps of a quarter or more, the trend moves further, and noise averages out.
_LONG_STEP_PRIORS = _PRIORS | {
    "level": Prior(-1.0, 2.0),
    "slope": Prior(-3.6, 2.0),
    "slope lengthscale": Prior(1.5, 0.7),
    "drift": Prior(-3.8, 1.5),
    "noise": Prior(-2.0, 1.5),
}
#: Where the length of a step is not known, a short series must not rule out a random walk.
_UNDATED_PRIORS = _PRIORS | {"level": Prior(-1.0, 2.0), "slope": Prior(-6.0, 2.0)}
#: Of the first level. It is so large as to say nothing.
_UNKNOWN = 1e4
#: What is not linear in the covariates is a sum of so many bumps.
_BUMPS = 20


@dataclass(frozen=True)
class Design:
    """Its columns are the steps, each season's phase, the covariates, and the bumps on those."""

    clock: Clock
    seasons: list[Season]
    #: The centres of the bumps, among the standardised covariates.
    knots: NDArray

    @property
    def priors(self) -> dict[str, Prior]:
        if not self.clock.is_dated:
            return _UNDATED_PRIORS
        is_long = self.clock.step_length > 0.9 * CALENDAR["quarter"]
        return _LONG_STEP_PRIORS if is_long else _PRIORS

    def inputs(self, index: pd.Index, covariates: NDArray) -> NDArray:
        phases = [self.clock.phase(index, season.period) for season in self.seasons]
        return np.column_stack(
            [self.clock.elapsed(index), *phases, covariates, self._bumps(covariates)]
        )

    def model(self) -> tuple[kernels.Kernel, list[str], list[str]]:
        """The kernel; the name of the part that each term belongs to; and the names of the priors.

        The last are in the order of the kernel's parameters that are learned.
        """
        terms: list[Any] = [kernels.Constant(_UNKNOWN, fixed="value")]
        names = ["trend"]
        learned: list[str] = []

        def start(prior: str) -> float:
            return math.exp(self.priors[prior].centre)

        def add(name: str, kernel: kernels.Kernel, *priors: str) -> None:
            terms.append(kernels.Scaled(kernel, start(priors[0])))
            names.append(name)
            learned.extend(priors)

        walk = kernels.Wiener(0.0, columns=0)
        slope = kernels.IntegratedExponential(start("slope lengthscale"), 0.0, columns=0)
        add("trend", walk, "level")
        add("trend", slope, "slope", "slope lengthscale")
        add("trend", kernels.Linear(columns=0), "drift")
        short = kernels.Exponential(start("short lengthscale"), columns=0)
        add("short term", short, "short term", "short lengthscale")
        for column, season in enumerate(self.seasons, start=1):
            for prior in ("season", "wandering"):
                decay = f"{prior} decay"
                cycle = kernels.Seasonal(
                    1.0, season.harmonics, start(decay), columns=column, fixed="period"
                )
                add(season.name, cycle if prior == "season" else cycle * walk, prior, decay)
        if len(self.knots):
            first, bumps = 1 + len(self.seasons), 1 + len(self.seasons) + self.knots.shape[1]
            add("covariates", kernels.Linear(columns=slice(first, bumps)), "covariates")
            add("covariates", kernels.Linear(columns=slice(bumps, None)), "curvature")
        return kernels.Sum(terms), names, learned

    def _bumps(self, covariates: NDArray) -> NDArray:
        """Features whose products are the RBF kernel at the knots, and near it between them."""
        if not len(self.knots):
            return covariates

        def rbf(rows: NDArray) -> NDArray:
            return np.exp(-cdist(rows, self.knots, "sqeuclidean") / self.knots.shape[1])

        root = np.linalg.cholesky(rbf(self.knots) + 1e-8 * np.eye(len(self.knots)))
        return np.linalg.solve(root, rbf(covariates).T).T


def choose_knots(covariates: NDArray) -> NDArray:
    """Rows that are spread over the covariates, each the farthest from those before it."""
    if not covariates.shape[1]:
        return covariates[:0]
    chosen = [int(np.square(covariates).sum(1).argmin())]
    distances = np.full(len(covariates), np.inf)
    while len(chosen) < _BUMPS:
        distances = np.minimum(distances, np.square(covariates - covariates[chosen[-1]]).sum(1))
        if distances.max() < 0.05:
            break
        chosen.append(int(distances.argmax()))
    return covariates[chosen]
