"""The scales on which a series is modelled: y itself, and powers of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import boxcox, inv_boxcox

#: Beyond both the largest value and this many times the last, a power follows its tangent.
#: Otherwise the far tail of a wide forecast would make up all of its mean.
_KNEE_FACTOR = 3.0


@dataclass(frozen=True)
class Scale:
    """z = (Box-Cox of (y + shift) - centre) / unit, and straight above y = ``knee``."""

    power: float
    shift: float
    knee: float
    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, y: NDArray, power: float, is_exact: bool) -> "Scale":
        shift = y[y > 0].min() / 2 if power != 1 and y.min() == 0 else 0.0
        knee = np.inf if is_exact else float(max(y.max(), _KNEE_FACTOR * y[-1]))
        return cls(power, float(shift), knee)

    def standardised(self, y: NDArray, irregular: Callable[[NDArray], NDArray]) -> "Scale":
        """In which the series starts at 0, and its ``irregular`` changes have a spread of 1."""
        z = self(y)
        changes = irregular(z)
        # For normal changes this is their standard deviation, but one jump sways it less.
        spread = np.sqrt(np.pi / 2) * np.abs(changes - changes.mean()).mean()
        # A line or an exact cycle has no such changes, and a constant has none at all.
        unit = max(spread, np.sqrt(np.mean(np.diff(z) ** 2)) / 20)
        return replace(self, centre=float(z[0]), unit=float(unit or 1e-9 * abs(z[0]) or 1e-9))

    def __call__(self, y: NDArray) -> NDArray:
        if self.power == 1:
            return (y - self.centre) / self.unit
        inside = np.minimum(y, self.knee)
        z = np.where(
            inside + self.shift < 0, -np.inf, boxcox((inside + self.shift).clip(0), self.power)
        )
        return (z + (y - inside) * self._slope_at_knee - self.centre) / self.unit

    def inverse(self, z: NDArray) -> NDArray:
        z = self.centre + self.unit * z
        if self.power == 1:
            return z
        least = -1 / self.power if self.power else -np.inf
        inside = z.clip(least, boxcox(self.knee + self.shift, self.power))
        beyond = (z - inside).clip(0) / (self._slope_at_knee or 1.0)
        return inv_boxcox(inside, self.power) - self.shift + beyond

    def log_jacobian(self, y: NDArray) -> float:
        """Which turns a likelihood of z into one of y."""
        bend = 0.0 if self.power == 1 else (self.power - 1) * np.log(y + self.shift).sum()
        return float(bend - len(y) * np.log(self.unit))

    @property
    def _slope_at_knee(self) -> float:
        return (self.knee + self.shift) ** (self.power - 1)


def from_scales(scales: list[Scale], numbers: NDArray, z: NDArray) -> NDArray:
    """Each row of z goes back to y by the scale that has its number."""
    y = np.empty_like(z)
    for number, scale in enumerate(scales):
        y[numbers == number] = scale.inverse(z[numbers == number])
    return y
