"""Kernels that are a function of the distance between rows."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.distances import squared_distances
from kernelbench.kernels.fields import Hyperparameter, Setting, Spelling
from kernelbench.kernels.registry import register
from kernelbench.kernels.rows import Block, Rows, scale_columns
from kernelbench.kernels.sample import Sample, column_lengthscales, strongest_periods

# exp(-r²/2) = 2^(stretch·r²), and torch's exp2 is faster than its exp.
_GAUSSIAN_STRETCH = -0.5 * math.log2(math.e)


class Stationary(Kernel):
    """Base class of kernels ``profile(r²)``, where r is the distance in lengthscales.

    A subclass declares ``lengthscale`` and defines ``profile``, which may work in place.

    Parameters
    ----------
    width : float, default 1
        A factor on the lengthscales, to widen or narrow those that come from the data.
        It is a keyword only, and is multiplied into ``lengthscale`` in a fitted kernel.
    """

    width = Setting(1.0, lambda w: isinstance(w, Real) and 0 < float(w) < math.inf, "positive")

    #: ``profile`` receives ``stretch * r²``; the factor is free, as it joins the matrix product.
    stretch: float = 1.0
    #: Whether the profile has a finite slope in r² at 0, so that rounding there is harmless.
    smooth: bool = False

    def profile(self, squared: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define profile(self, squared)")

    def embed(self, x: Rows) -> Rows:
        """The coordinates in which r is the Euclidean distance."""
        return scale_columns(x, 1 / self.lengthscale)

    def _adapt(self, sample: Sample) -> None:
        super()._adapt(sample)
        if self.width != 1:
            self.set_params(lengthscale=self.lengthscale * self.width, width=1.0)

    def _bind(self, pairs: Pairs) -> Block:
        if self.width != 1:
            raise ValueError(f"{self!r} has a width still to apply: use kernel.for_data(X)")
        distances = squared_distances(pairs, self.embed, self.stretch, self.smooth)
        return lambda rows, columns: self.profile(distances(rows, columns))

    def _diagonal(self, x: Rows) -> Tensor:
        return self.profile(torch.zeros(len(x), dtype=torch.float64, device=x.device))


def lengthscale_per_column() -> Hyperparameter:
    """Declare a lengthscale that, if unset, follows the spread of each column."""
    return Hyperparameter(column_lengthscales, per_column=True)


@register("rbf")
class RBF(Stationary):
    """exp(-r²/2) = exp(-gamma ‖x - y‖²). Give ``lengthscale``, ``gamma`` or neither."""

    lengthscale = lengthscale_per_column()
    gamma = Spelling(lengthscale, factor=0.5, power=2)
    stretch = _GAUSSIAN_STRETCH
    smooth = True

    def profile(self, squared: Tensor) -> Tensor:
        return squared.exp2_()


@register("exponential")
class Exponential(Stationary):
    """exp(-r) = exp(-theta ‖x - y‖). Give ``lengthscale``, ``theta`` or neither."""

    lengthscale = lengthscale_per_column()
    theta = Spelling(lengthscale, factor=1.0, power=1)

    def profile(self, squared: Tensor) -> Tensor:
        return _MaternProfile.apply(squared, 0.5, torch.is_grad_enabled())


@register("matern")
class Matern(Stationary):
    """With s = √(2 nu) r: e⁻ˢ for nu 0.5, (1 + s) e⁻ˢ for 1.5, (1 + s + s²/3) e⁻ˢ for 2.5."""

    nu = Setting(2.5, lambda nu: nu in (0.5, 1.5, 2.5), "0.5, 1.5 or 2.5")
    lengthscale = lengthscale_per_column()

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(*values, **named)
        self.stretch, self.smooth = 2 * self.nu, self.nu > 1

    def profile(self, squared: Tensor) -> Tensor:
        return _MaternProfile.apply(squared, self.nu, torch.is_grad_enabled())


class _MaternProfile(torch.autograd.Function):
    """The Matérn function of s², with its slope.

    Autograd would take three times as many passes over the block, and divide by s = 0.
    """

    @staticmethod
    def forward(ctx: Any, squared: Tensor, nu: float, with_slope: bool) -> Tensor:
        s = squared.clamp_min(0).sqrt_()
        decay = s.mul(-math.log2(math.e)).exp2_()
        if nu == 0.5:
            # The slope is infinite at s = 0, where no hyperparameter can move s.
            ctx.slope = torch.where(s > 0, decay / s, 0) if with_slope else None
            ctx.factor = -1 / 2
            return decay
        first_order = torch.addcmul(decay, s, decay, out=s)
        if nu == 1.5:
            ctx.slope, ctx.factor = decay, -1 / 2
            return first_order
        ctx.slope, ctx.factor = first_order, -1 / 6
        return torch.addcmul(first_order, squared, decay, value=1 / 3, out=decay)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        zero = gradient.new_zeros(())
        return torch.addcmul(zero, ctx.slope, gradient, value=ctx.factor), None, None


@register("rational_quadratic")
class RationalQuadratic(Stationary):
    """(1 + r² / (2 alpha))^-alpha."""

    lengthscale = lengthscale_per_column()
    alpha = Hyperparameter(1.0)
    stretch = 0.5
    smooth = True

    def profile(self, squared: Tensor) -> Tensor:
        alpha = self.alpha
        return ((squared / alpha).log1p() * (-math.log2(math.e) * alpha)).exp2_()


@register("periodic")
class Periodic(Stationary):
    """exp(-2 Σ sin²(π (x_i - y_i) / period) / lengthscale²).

    An unset period starts where the target's periodogram peaks.
    """

    period = Hyperparameter(strongest_periods, per_column=True)
    lengthscale = Hyperparameter(1.0, per_column=True)
    stretch = _GAUSSIAN_STRETCH
    smooth = True

    def embed(self, x: Rows) -> Rows:
        # Each column is wrapped round a circle, where the chord is 2 sin(π Δ / period).
        angle = x[:] * (2 * math.pi / self.period)
        return torch.cat([angle.cos() / self.lengthscale, angle.sin() / self.lengthscale], dim=-1)

    profile = RBF.profile
