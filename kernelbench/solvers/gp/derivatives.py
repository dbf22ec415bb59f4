"""The posterior of the gradient of f, which is a Gaussian process too.

Its covariance with anything is the derivative of f's, so the same factors serve. Each
``predictive`` is a ``Predictive`` that has a posterior.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.functional import jvp

from kernelbench import progress
from kernelbench.kernels.base import Kernel
from kernelbench.linalg.tiles import TILE_ENTRIES, spans
from kernelbench.solvers.gp import means
from kernelbench.solvers.gp.posterior import Factors
from kernelbench.solvers.gp.quadrature import hermite
from kernelbench.solvers.gp.warps import Warp


def moments(predictive: Any, x: Tensor, warp: Warp, with_variances: bool) -> tuple[Tensor, Tensor]:
    """The mean and variance of the gradient of ``warp.inverse(f)``, each of the shape of x."""
    is_curved = type(warp) is not Warp
    factors = predictive.factors() if with_variances or is_curved else None
    mean, variance = torch.zeros_like(x), torch.zeros_like(x)
    for rows in spans(len(x), max(TILE_ENTRIES // len(predictive.posterior.centres), 1)):
        progress.checkpoint()
        own_mean = _mean_gradient(predictive, x[rows])
        own_variance, with_f = 0 * own_mean, 0 * own_mean
        if factors is not None:
            own_variance, with_f = _covariances(predictive, factors, x[rows])
        if is_curved:
            of_f = predictive.mean_and_variance(x[rows])
            own_mean, own_variance = _through_warp(warp, of_f, own_mean, own_variance, with_f)
        mean[rows], variance[rows] = own_mean, own_variance
    return mean, variance


def require_derivative(kernel: Kernel, with_variances: bool) -> None:
    for part in kernel.walk():
        if not (part.continuous or part.reads_text):
            raise ValueError(f"{part!r} has no gradient in its inputs")
        if with_variances and not part.has_smooth_draws:
            raise ValueError(
                f"The draws of {part!r} are not known to have a derivative, so only the gradient "
                "of the mean can be given. Use a kernel such as matern(1.5) or rbf."
            )


@torch.enable_grad()
def _mean_gradient(predictive: Any, x: Tensor) -> Tensor:
    x, posterior = x.clone().requires_grad_(), predictive.posterior
    values = predictive.kernel._batched(x, posterior.centres[:]) @ posterior.weights
    return _row_gradients(values + means.evaluate(predictive.prior_mean, x), x).detach()


def _covariances(predictive: Any, factors: Factors, x: Tensor) -> tuple[Tensor, Tensor]:
    """The variance of each derivative, and its covariance with f."""
    kernel, centres = predictive.kernel, predictive.posterior.centres[:]
    variance, with_f = _prior_covariances(kernel, x)
    of_f = [
        root.clone()
        for _, root in predictive.corrections(factors, x, kernel._batched(x, centres).clone())
    ]
    for column, direction in enumerate(torch.eye(x.shape[1]).to(x)):

        def along(function: Callable[[Tensor], Tensor], direction: Tensor = direction) -> Tensor:
            return jvp(function, x, direction.expand_as(x))[1].contiguous()

        cross = along(lambda rows: kernel._batched(rows, centres))
        basis = along(factors.mean_fit.basis_at) if len(factors.basis_precision) else None
        for (sign, root), own in zip(
            predictive.corrections(factors, x, cross, basis), of_f, strict=True
        ):
            variance[:, column] += sign * root.square().sum(1)
            with_f[:, column] += sign * (root * own).sum(1)
    return variance.clamp_min(0), with_f


@torch.enable_grad()
def _prior_covariances(kernel: Kernel, x: Tensor) -> tuple[Tensor, Tensor]:
    left, right = x.clone().requires_grad_(), x.clone().requires_grad_()
    first = _row_gradients(kernel._batched(left[:, None], right[:, None]), left)
    second = [_row_gradients(own, right)[:, column] for column, own in enumerate(first.T)]
    return torch.stack(second, 1).detach(), first.detach().clone()


def _row_gradients(values: Tensor, x: Tensor) -> Tensor:
    """Of values that each depend only on their own row."""
    if not values.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(values.sum(), x, create_graph=True, materialize_grads=True)[0]


def _through_warp(
    warp: Warp, of_f: tuple[Tensor, Tensor], mean: Tensor, variance: Tensor, with_f: Tensor
) -> tuple[Tensor, Tensor]:
    """From the moments of f and of its gradient, those of the gradient of ``warp.inverse(f)``.

    By quadrature over f, given which its gradient is still normal.
    """
    f_mean, f_variance = of_f
    (nodes, weights), std = hermite(f_mean), f_variance.sqrt().clamp_min(1e-150)
    with torch.enable_grad():
        f = (f_mean[:, None] + std[:, None] * nodes).requires_grad_()
        jacobian = _row_gradients(warp.inverse(f), f).detach().nan_to_num(0, 0, 0)[:, None]
    loading = with_f / std[:, None]
    given_f = jacobian * (mean[..., None] + loading[..., None] * nodes)
    expected = given_f @ weights
    between = (given_f - expected[..., None]).square() @ weights
    within = (variance - loading.square()).clamp_min(0) * (jacobian.square() @ weights)
    return expected, between + within
