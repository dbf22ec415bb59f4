"""Increasing maps from the user's target y to the scale z on which it is Gaussian.

Each is a torch module. ``log_derivative`` is log dz/dy, which turns a density of z into one of y.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kernelbench.kernels.learnable import LOG_RANGE
from kernelbench.kernels.roles import Learnable
from kernelbench.solvers.gp.quadrature import hermite

NAMES = (None, "log", "power")
_HERMITE_TERMS = 16


class Warp(torch.nn.Module):
    """The identity."""

    name: str | None = None
    needs_positive = False

    @property
    def power(self) -> Tensor:
        return torch.tensor(1.0)

    def forward(self, y: Tensor) -> Tensor:
        return y

    def inverse(self, z: Tensor) -> Tensor:
        return z

    def log_derivative(self, y: Tensor) -> Tensor:
        return torch.zeros_like(y)

    def learnables(self) -> list[Learnable]:
        return []

    def moments(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of y, from those of a normal z."""
        return mean, variance

    def covariance(self, mean: Tensor, covariance: Tensor) -> Tensor:
        """The covariance of y, from that of a normal z, which may be overwritten."""
        return covariance


class Log(Warp):
    name, needs_positive = "log", True

    @property
    def power(self) -> Tensor:
        return torch.tensor(0.0)

    def forward(self, y: Tensor) -> Tensor:
        return y.log()

    def inverse(self, z: Tensor) -> Tensor:
        return z.exp()

    def log_derivative(self, y: Tensor) -> Tensor:
        return -y.log()

    def moments(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        expected = (mean + variance / 2).exp()
        return expected, expected.square() * variance.expm1()

    def covariance(self, mean: Tensor, covariance: Tensor) -> Tensor:
        expected, _ = self.moments(mean, covariance.diagonal())
        return covariance.expm1_().mul_(expected).mul_(expected[:, None])


class _Curved(Warp):
    """One whose moments take quadrature."""

    def moments(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        values, weights = self._at_nodes(mean, variance)
        expected = values @ weights
        return expected, (values - expected[:, None]).square() @ weights

    def covariance(self, mean: Tensor, covariance: Tensor) -> Tensor:
        """By Mehler's formula: Σ_k a_k a_kᵀ ∘ correlationᵏ, for y's Hermite coefficients a."""
        variance = covariance.diagonal().clone()
        values, weights = self._at_nodes(mean, variance)
        polynomials = np.polynomial.hermite_e.hermevander(
            hermite(mean)[0].numpy(force=True), _HERMITE_TERMS
        )
        norms = np.sqrt(np.cumprod(np.arange(_HERMITE_TERMS + 1.0).clip(1)))
        coefficients = (values * weights) @ values.new_tensor(polynomials / norms)
        scale = torch.where(variance > 0, variance.rsqrt(), 0)
        correlation = covariance.mul_(scale).mul_(scale[:, None])
        total = torch.zeros_like(correlation)
        for column in coefficients.T[1:].flip(0):
            total.addr_(column, column).mul_(correlation)
        total.diagonal().copy_(self.moments(mean, variance)[1])
        return total

    def _at_nodes(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        nodes, weights = hermite(mean)
        return self.inverse(mean[:, None] + variance.sqrt()[:, None] * nodes), weights


class Link(_Curved):
    """From a likelihood: only its inverse is known, which gives the mean of y."""

    def __init__(self, inverse: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._inverse = inverse

    def inverse(self, z: Tensor) -> Tensor:
        return self._inverse(z)


class Power(_Curved):
    """Box-Cox if the target is positive, and otherwise Yeo-Johnson, of (y - shift) / unit.

    The power lies between 0, which is the logarithm, and 2. Box-Cox reaches y = 0 at a finite z,
    and any lower z stands for 0 too.

    The data say nothing of the curve beyond their ``ends``, so there it follows its tangent.
    Otherwise a trend in z would become an exponential in y.
    """

    name = "power"

    def __init__(
        self,
        shift: float,
        unit: float,
        needs_positive: bool,
        ends: Sequence[float],
        power: float = 1.0,
    ) -> None:
        super().__init__()
        self.shift, self.unit, self.needs_positive = shift, unit, needs_positive
        self.ends = list(ends)
        self.raw_power = torch.nn.Parameter(torch.tensor(power / 2, dtype=torch.float64).logit())

    @classmethod
    def for_target(cls, y: NDArray, power: float = 1.0) -> "Power":
        """In these units the spread of z hardly depends on the power."""
        low, high = float(y.min()), float(y.max())
        if low > 0:
            return cls(0.0, float(np.exp(np.log(y).mean())), True, (-math.inf, high), power)
        shift = 0.0 if low == 0 else float(np.median(y))
        return cls(shift, float(np.abs(y - shift).mean()) or 1.0, False, (low, high), power)

    @property
    def power(self) -> Tensor:
        return 2 * self.raw_power.sigmoid()

    def learnables(self) -> list[Learnable]:
        return [Learnable("power", self.raw_power, "power", 1.0, -LOG_RANGE, LOG_RANGE, True)]

    def forward(self, y: Tensor) -> Tensor:
        inside = y.clamp(*self.ends)
        sign, power, logarithm = self._parts(inside)
        z = sign * (power * logarithm).expm1() / power
        return z if torch.equal(inside, y) else z + (y - inside) * self.log_derivative(y).exp()

    def log_derivative(self, y: Tensor) -> Tensor:
        _, power, logarithm = self._parts(y.clamp(*self.ends))
        return (power - 1) * logarithm - np.log(self.unit)

    def inverse(self, z: Tensor) -> Tensor:
        low, high = self(z.new_tensor(self.ends)).nan_to_num(-math.inf)
        inside = z.clamp(low, high)
        y = self._inverse_curve(inside)
        if torch.equal(inside, z):
            return y
        return y.where(inside == z, y + (z - inside) / self.log_derivative(y).exp())

    def _inverse_curve(self, z: Tensor) -> Tensor:
        if self.needs_positive:
            return self.unit * ((self.power * z).clamp_min(-1).log1p() / self.power).exp()
        power = torch.where(z < 0, 2 - self.power, self.power)
        return self.shift + self.unit * z.sign() * ((power * z.abs()).log1p() / power).expm1()

    def _parts(self, y: Tensor) -> tuple[Tensor | float, Tensor, Tensor]:
        scaled = (y - self.shift) / self.unit
        if self.needs_positive:
            return 1.0, self.power, scaled.log()
        power = torch.where(scaled < 0, 2 - self.power, self.power)
        return scaled.sign(), power, scaled.abs().log1p()


def named(name: str | None, y: NDArray) -> Warp:
    warp = Power.for_target(y) if name == "power" else Log() if name == "log" else Warp()
    require_domain(warp, y)
    return warp


def require_domain(warp: Warp, y: NDArray) -> None:
    if warp.needs_positive and y.min() <= 0:
        raise ValueError(
            f"With warp={warp.name!r} this model needs positive values of y, but row {y.argmin()} "
            f"(counting from 0) is {y.min():g}. A new fit with warp='power' takes any values."
        )
