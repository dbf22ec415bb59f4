"""Default priors, on the hyperparameters whose values came from the data.

Each prior is written as a function of a standard normal number z, and the search and the sampler
work in z. There the prior is ½‖z‖² and every direction has the same scale, however heavy the tails.

All are relative to the values that the data gave, so they are the same in any units.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri

from kernelbench.kernels.learnable import LOG_RANGE
from kernelbench.kernels.roles import Learnable
from kernelbench.solvers.gp.likelihoods import NOISE_FLOOR, NOISE_START
from kernelbench.solvers.gp.objective import Objective


class _Sinh(NamedTuple):
    """centre + spread · sinh(tail · z) / tail: normal near its centre, with heavier tails."""

    centre: float
    spread: float
    tail: float


#: On logarithms. Smooth functions need enormous amplitudes and lengthscales, hence the tails.
_BY_ROLE = {
    "amplitude": _Sinh(0.0, 3.0, 0.3),
    "lengthscale": _Sinh(1.0, 1.2, 0.5),
    "power": _Sinh(0.0, 2.0, 0.3),
    "factor": _Sinh(0.0, 1.5, 3.0),  # Not a logarithm. A correlation of 0.99 takes factors of 10.
}
_OTHER_ROLES = _Sinh(0.0, 1.5, 0.3)
#: How far one column's lengthscale departs from the one that all columns share.
_DEPARTURE = _Sinh(0.0, 0.7, 0.5)
#: The noise variance is exponential, with a mean of this many times the target's variance, so that
#: little noise must be earned from the data. The tail still lets them show that there is none.
_MEAN_NOISE, _NOISE_TAIL = 2.0, 0.4
#: The rows that estimate the target's variance also enter the likelihood, so here each counts for
#: less than the ½ that it would alone.
_SHAPE_PER_ROW = 0.1
#: Any curve passes through a handful of rows, so log amplitudes are centred lower, by this over
#: the degrees of freedom.
_AMPLITUDE_SHIFT = 10.0
#: A period or frequency is log-normal, with this spread.
_PERIOD_SPREAD = 0.5
#: The tail of a prior whose spread the caller states.
_STATED_TAIL = 0.3


class LogPosterior:
    """The objective plus the default log priors, with the same interface as ``Objective``.

    Its first coordinates match the objective's: z if there is a default prior, and otherwise steps
    from the start. After them comes a z for each group of lengthscales that share one.

    With ``spreads``, every value is instead the centre of a prior that has that spread.
    """

    #: Well inside the posterior's own spread, which is about 1.
    tolerance = 0.03

    def __init__(self, objective: Objective, spreads: NDArray | None = None) -> None:
        self.objective, size = objective, len(objective.start)
        default = objective.from_data & ~objective.has_prior if size else np.zeros(0, bool)
        self._is_stated = spreads is not None
        default |= self._is_stated
        cyclic = default & np.isin(objective.roles, ["period", "frequency"])
        self._noise = np.flatnonzero(default & (objective.roles == "noise") & (spreads is None))
        self._centre = objective.start.copy()
        self._groups: list[NDArray] = []
        shapes: list[_Sinh] = []
        if spreads is not None:
            shapes += [_Sinh(0.0, spread, _STATED_TAIL) for spread in spreads]
        else:
            for each in objective.learnables:
                own = np.arange(len(shapes), len(shapes) + each.raw.numel())
                shapes += [self._shape(each, own, default[own[0]])] * len(own)
        shapes += [_BY_ROLE["lengthscale"]] * len(self._groups)
        centres, self._spread, self._tail = np.array(shapes).reshape(-1, 3).T
        self._centre = self._padded(self._centre, 0.0) + centres

        #: The coordinates whose prior is standard normal.
        self.is_normal = self._padded(default & ~cyclic, True)
        #: Lengthscales of columns that never vary, which stay as they are.
        self.is_unused = np.isnan(self._centre)
        self._centre = np.where(self.is_unused, self._padded(objective.start, 0.0), self._centre)
        self._spread = np.where(self.is_normal, self._spread, self._padded(objective.step, 1.0))
        self._spread[self.is_unused] = 0
        self._precision = self.is_normal + self._padded(cyclic, False) * (
            (self._spread / _PERIOD_SPREAD) ** 2
        )

        self.names = self._padded(objective.names, "lengthscale")
        self.roles = self._padded(objective.roles, "lengthscale")
        self.is_auxiliary = self._padded(objective.is_auxiliary, False)
        self.in_users_units = self._padded(objective.in_users_units, False)
        self.has_own_bounds = ~self.in_users_units & ~self.is_normal
        # The curvature in z lies between the prior's, which is 1, and the data's, which grows with
        # the spread; that of the noise grows with the number of rows.
        self.step = np.where(self.is_normal, self._spread.clip(min=0.1) ** -0.5, 1.0)
        self.step[self._noise] = min(1.0, 10 / math.sqrt(len(objective.data)))
        self.lower, self.upper = (
            self.coordinates(self._padded(bound, sign * LOG_RANGE))
            for sign, bound in ((-1, objective.lower), (1, objective.upper))
        )
        self.start = np.zeros(len(self._centre))
        # The search sets out from the data's own lengthscales, and with little noise.
        self.start[size:] = self.coordinates(self.start)[size:]
        self.start[self._noise] = ndtri(-math.expm1(-NOISE_START / _MEAN_NOISE))
        self.lower[self._noise], self.upper[self._noise] = -5.0, 5.0

    def _shape(self, each: Learnable, own: NDArray, default: bool) -> _Sinh:
        if not default or each.role in ("period", "frequency"):
            return _Sinh(0.0, 1.0, 0.0)
        if each.role == "noise":
            return _Sinh(0.0, 1.0, _NOISE_TAIL)
        if each.typical is not None:
            self._centre[own] = np.ravel(each.typical)
            if len(varying := own[~np.isnan(self._centre[own])]) > 1:
                self._groups.append(varying)
                return _DEPARTURE
        shape = _BY_ROLE.get(each.role, _OTHER_ROLES)
        if each.role == "amplitude":
            return shape._replace(centre=-_AMPLITUDE_SHIFT / (len(self.objective.data) - 1))
        return shape

    def __call__(self, point: NDArray, tempering: float | None = None) -> tuple[float, NDArray]:
        """The value and its gradient."""
        raw, derivative = self._raw(point)
        value, gradient = self.objective(raw, tempering)
        gradient = np.concatenate([gradient, [gradient[group].sum() for group in self._groups]])
        from_prior = self._precision * point
        with np.errstate(invalid="ignore", over="ignore"):  # Callers turn away what is not finite.
            return value - from_prior.dot(point) / 2, gradient * derivative - from_prior

    def assign(self, point: NDArray) -> None:
        self.objective.assign(self._raw(point)[0])

    def finer_starts(self, optimum: NDArray) -> list[NDArray]:
        """Points at which half of what ``optimum`` takes for noise is signal on a finer scale.

        Their lengthscales fall by threes, for as long as the rows are dense enough to show that.
        """
        is_scaled = self.is_normal & (self.roles == "lengthscale") & ~self.is_unused
        for group in self._groups:
            is_scaled[group] = False  # The value that they share moves them all.
        if self._is_stated or not is_scaled.any():
            return []
        start, size = self.start.copy(), len(self.objective.start)
        for index in self._noise:
            grid = np.linspace(self.lower[index], optimum[index], 12)
            levels = [
                self._raw(np.where(np.arange(len(start)) == index, z, start))[0][index]
                for z in grid
            ]
            start[index] = np.interp(levels[-1] - math.log(2), levels, grid)
        n_columns = 1 if is_scaled[:size].any() else min(map(len, self._groups))
        count = int(math.log(len(self.objective.data), 3) / n_columns)
        raw = self._padded(self._raw(start)[0], 0.0)
        return [
            np.where(is_scaled, self.coordinates(raw - step * math.log(3)), start)
            for step in range(1, 1 + count)
        ]

    def effective_parameters(self, mode: NDArray) -> float:
        """About how many hyperparameters the data have determined.

        Each counts as one, except the columns' departures, which count by their squares as in
        MacKay's (1992) evidence framework.
        """
        count = float(np.count_nonzero(~self.is_unused & ~self.is_auxiliary))
        return count - sum(max(len(g) - mode[g].dot(mode[g]), 0) for g in self._groups)

    @property
    def is_one_of_many(self) -> NDArray:
        """The coordinates that belong to a vector, such as one lengthscale for each column."""
        sizes = [each.raw.numel() for each in self.objective.learnables]
        return self._padded(np.repeat(np.array(sizes) > 1, sizes), False)

    @property
    def has_no_prior(self) -> NDArray:
        return (self._precision == 0) & ~self._padded(self.objective.has_prior, True)

    def _raw(self, point: NDArray) -> tuple[NDArray, NDArray]:
        """The raw parameters, and each coordinate's derivative."""
        bent = (self._tail * point).clip(-30, 30)
        values = np.divide(np.sinh(bent), self._tail, out=point.copy(), where=self._tail > 0)
        values, derivative = self._centre + self._spread * values, self._spread * np.cosh(bent)
        for index in self._noise:
            values[index], inner = _noise(float(values[index]), len(self.objective.data))
            derivative[index] *= inner
        size = len(self.objective.start)
        for group, shared in zip(self._groups, values[size:], strict=True):
            values[group] += shared
        return values[:size], derivative

    def coordinates(self, raw: NDArray) -> NDArray:
        scaled = np.divide(
            raw - self._centre, self._spread, out=0 * self._spread, where=~self.is_unused
        )
        bent = self._tail > 0
        scaled[bent] = np.arcsinh(self._tail[bent] * scaled[bent]) / self._tail[bent]
        return scaled

    def _padded(self, values: NDArray, fill: object) -> NDArray:
        return np.concatenate([values, np.full(len(self._groups), fill)])


def _noise(z: float, n_rows: int) -> tuple[float, float]:
    """The log of the noise variance over its starting value, and the derivative in z.

    The target's own variance is known only as well as ``n_rows`` rows tell it. Integrating that out
    turns the exponential into a Lomax distribution, which on a handful of rows has a long tail.
    """
    shape = _SHAPE_PER_ROW * (n_rows - 1)
    scale = _SHAPE_PER_ROW * n_rows * _MEAN_NOISE
    exponential = -float(log_ndtr(-z))
    growth = math.expm1(min(exponential / shape, 300))
    share = NOISE_FLOOR + scale * growth
    hazard = math.exp(min(exponential - z * z / 2, 50)) / math.sqrt(2 * math.pi)
    return math.log(share / NOISE_START), scale * (growth + 1) / shape * hazard / share
