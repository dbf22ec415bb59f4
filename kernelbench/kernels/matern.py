"""The Matérn functions of s², for half-integer nu.

    m(0.5) = e⁻ˢ,   m(1.5) = (1 + s) e⁻ˢ,   m(nu) = m(nu - 1) + s² m(nu - 2) / (4 (nu - 1) (nu - 2))

The derivative of each in s² is a multiple of the one before it, and before e⁻ˢ comes e⁻ˢ / s.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_MULTIPLES = {0.5: -1 / 2, 1.5: -1 / 2, 2.5: -1 / 6, 3.5: -1 / 10}


def matern(squared: Tensor, nu: float) -> Tensor:
    """In plain torch, so that it can be differentiated in any way and any number of times."""
    # Autograd cannot pass through √0, so there the first two terms of the series stand in.
    at_zero = squared <= (torch.finfo(squared.dtype).eps if nu > 1 else 0)
    series = 1 + (_MULTIPLES[nu] if nu > 1 else 0) * squared
    value, _ = _with_predecessor(squared, torch.where(at_zero, 1, squared).sqrt(), nu)
    return torch.where(at_zero, series, value)


def matern_and_derivative(squared: Tensor, nu: float) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The values, and a function that multiplies by their derivatives."""
    s = squared.clamp_min(0).sqrt_()
    value, predecessor = _with_predecessor(squared, s, nu)
    multiple = _MULTIPLES[nu]
    if predecessor is not None:
        return value, lambda factor: torch.mul(factor, predecessor).mul_(multiple)
    # e⁻ˢ / s is infinite at s = 0, where no hyperparameter can move s.
    return value, lambda factor: torch.mul(factor, torch.where(s > 0, value / s, 0)).mul_(multiple)


def _with_predecessor(squared: Tensor, s: Tensor, nu: float) -> tuple[Tensor, Tensor | None]:
    value, predecessor = s.mul(-math.log2(math.e)).exp2_(), None
    if nu > 1:
        value, predecessor = torch.addcmul(value, s, value), value
        for order in range(2, int(nu) + 1):
            weight = 1 / ((2 * order - 1) * (2 * order - 3))
            value, predecessor = torch.addcmul(value, squared, predecessor, value=weight), value
    return value, predecessor
