"""The Matérn functions of s²: e⁻ˢ for nu 0.5, (1 + s) e⁻ˢ for 1.5, (1 + s + s²/3) e⁻ˢ for 2.5.

The derivative of each in s² is a multiple of the one before it, and before e⁻ˢ comes e⁻ˢ / s.
"""

import math
from typing import Any

import torch
from torch import Tensor

_MULTIPLES = {0.5: -1 / 2, 1.5: -1 / 2, 2.5: -1 / 6}


def matern(squared: Tensor, nu: float) -> Tensor:
    """In plain torch, so that it can be differentiated in any way and any number of times."""
    # Autograd cannot pass through √0, so there the first two terms of the series stand in.
    at_zero = squared <= (torch.finfo(squared.dtype).eps if nu > 1 else 0)
    series = 1 + (_MULTIPLES[nu] if nu > 1 else 0) * squared
    value, _ = _with_predecessor(squared, torch.where(at_zero, 1, squared).sqrt(), nu)
    return torch.where(at_zero, series, value)


def matern_of_block(squared: Tensor, nu: float) -> Tensor:
    """The same, with a gradient that takes one pass over the block where autograd takes ten."""
    return _Matern.apply(squared, nu)


def _with_predecessor(squared: Tensor, s: Tensor, nu: float) -> tuple[Tensor, Tensor | None]:
    decay = s.mul(-math.log2(math.e)).exp2_()
    if nu == 0.5:
        return decay, None
    first_order = torch.addcmul(decay, s, decay)
    if nu == 1.5:
        return first_order, decay
    return torch.addcmul(first_order, squared, decay, value=1 / 3), first_order


class _Matern(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, squared: Tensor, nu: float) -> Tensor:
        s = squared.clamp_min(0).sqrt_()
        value, predecessor = _with_predecessor(squared, s, nu)
        ctx.nu = nu
        ctx.save_for_backward(squared, value, s if predecessor is None else predecessor)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        squared, value, kept = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative may follow.
            plain = matern(squared, ctx.nu)
            return torch.autograd.grad(plain, squared, gradient, create_graph=True)[0], None
        # e⁻ˢ / s is infinite at s = 0, where no hyperparameter can move s.
        predecessor = kept if ctx.nu > 1 else torch.where(kept > 0, value / kept, 0)
        zero = gradient.new_zeros(())
        return torch.addcmul(zero, predecessor, gradient, value=_MULTIPLES[ctx.nu]), None
