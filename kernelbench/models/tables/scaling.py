"""Encoded columns on a common scale, as a kernel needs them, with or without a power transform."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import boxcox

from kernelbench.models.tables.encoding import TableEncoder

#: A column with a narrow range can ask for any power, and a large one blows up its ends.
_POWERS = np.linspace(-2, 2, 41)
#: A column with this many gaps gets an indicator of them, as a gap is seldom a typical value.
_FEWEST_GAPS = 5


@dataclass(frozen=True)
class Powers:
    """Box-Cox of (x - shift) / unit for each column.

    Beyond the training range the curve goes on straight, and no more steeply than it does at that
    end or on average, so that a new value can neither fail nor explode.
    """

    columns: NDArray
    powers: NDArray
    shifts: NDArray
    units: NDArray
    ends: NDArray

    @classmethod
    def fit(cls, values: NDArray, columns: NDArray) -> "Powers":
        """Each is the power that makes its column most nearly normal."""
        values = values[:, columns]
        low, spread = values.min(0), values.std(0)
        shifts = np.select([low > 0, low == 0], [0.0, -spread / 10], low - spread)
        # About its geometric mean, a column's most likely power is that with the least variance.
        units = np.exp(np.log(values - shifts).mean(0))
        some = (values[:: 1 + len(values) // 2000] - shifts) / units
        with np.errstate(over="ignore", invalid="ignore"):
            variances = np.array([boxcox(some, power).var(0) for power in _POWERS])
        best = _POWERS[np.nan_to_num(variances, nan=np.inf).argmin(0)]
        return cls(columns, best, shifts, units, np.array([low, values.max(0)]))

    def __call__(self, values: NDArray) -> NDArray:
        own = (values[:, self.columns] - self.shifts) / self.units
        ends = (self.ends - self.shifts) / self.units
        inside = own.clip(*ends)
        average = np.ptp(boxcox(ends, self.powers), axis=0) / np.ptp(ends, axis=0)
        slopes = np.minimum(inside ** (self.powers - 1), average)
        values = values.copy()
        values[:, self.columns] = boxcox(inside, self.powers) + slopes * (own - inside)
        return values


@dataclass(frozen=True)
class Scaling:
    """Gives the standardised ``columns``, then indicators of ``gaps``, then the ``bits``.

    ``groups`` numbers the inputs among the first two: a text column's indicators are one.
    """

    powers: Powers | None
    columns: NDArray
    centres: NDArray
    scales: NDArray
    gaps: NDArray
    bits: NDArray
    groups: list[int]

    @classmethod
    def fit(cls, encoder: TableEncoder, values: NDArray, powered: bool) -> "Scaling":
        filled, kinds = encoder.filled(values), encoder.output_kinds
        low, high = encoder.ranges_
        is_binary = ((filled == low) | (filled == high)).all(0)
        powers = None
        if powered:
            powers = Powers.fit(filled, np.flatnonzero((kinds == "number") & ~is_binary))
            filled = powers(filled)
        bits, columns = np.flatnonzero(kinds == "bit"), np.flatnonzero(high > low)
        columns = np.setdiff1d(columns, bits)
        if not len(columns) + len(bits):
            columns = np.zeros(1, int)  # No input varies, but a kernel needs one.
        # Two levels are as far apart as ±1. A rare one's deviation says only how rare it is.
        scales = np.where(is_binary, (high - low) / 2, filled.std(0))
        scales = np.where((kinds == "text") | (scales == 0), 0.5**0.5, scales)
        gaps = columns[np.isnan(values[:, columns]).sum(0) >= _FEWEST_GAPS]
        is_same_text = (kinds[columns[1:]] == "text") & (np.diff(encoder.sources_[columns]) == 0)
        is_first = np.r_[np.ones(min(len(columns), 1)), ~is_same_text, np.ones(len(gaps))]
        groups = (np.cumsum(is_first) - 1).astype(int).tolist()
        return cls(powers, columns, filled.mean(0)[columns], scales[columns], gaps, bits, groups)

    def __call__(self, values: NDArray, filled: NDArray) -> NDArray:
        dense = (self.powers(filled) if self.powers else filled)[:, self.columns]
        dense = (dense - self.centres) / self.scales
        return np.c_[dense, 2 * np.isnan(values[:, self.gaps]), filled[:, self.bits].clip(0)]

    @property
    def n_inputs(self) -> int:
        return len(set(self.groups))

    @property
    def dense_columns(self) -> slice | None:
        """As a kernel's ``columns``."""
        return slice(0, len(self.groups)) if len(self.bits) else None

    @property
    def bit_columns(self) -> slice:
        return slice(len(self.groups), None)
