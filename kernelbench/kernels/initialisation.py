"""Where a kernel's hyperparameters start, before a Gaussian process learns them."""

import math
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import CosineKernel, SpectralMixtureKernel
from torch.nn import Parameter

from kernelbench.kernels import starts
from kernelbench.kernels.adapters import FromGPyTorch
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.fields import moved_inside
from kernelbench.kernels.learnable import (
    constraint_of,
    modules_with_data,
    priors_of,
    role_of,
    use_log_scales,
)
from kernelbench.kernels.sample import Sample

#: A prior's bulk is where its log density is within this of its peak: 3 deviations of a normal.
_BULK = 4.5


def ready_to_learn(kernel: Kernel, sample: Sample, variance: float, about_mean: bool) -> Kernel:
    """Prepare an adapted kernel, in place where possible, to explain about ``variance``.

    Untouched values of GPyTorch's kernels start from the data, values from the data start where
    their priors allow, and each additive term has an amplitude. Until ``restore_constraints``,
    parameters with a lower bound move on a log scale.
    """
    wrappers = [part for part in kernel.walk() if isinstance(part, FromGPyTorch)]
    outermost = {wrapper.module for wrapper in wrappers}
    for module, seen in modules_with_data(kernel, sample) if wrappers else ():
        if not isinstance(module, Kernel):
            _start_from_data(module, seen, variance if module in outermost else None)
    for module in list(kernel.modules()):
        _start_within_priors(module)
    use_log_scales(kernel)
    return with_amplitudes(kernel, sample, variance, about_mean)


def with_amplitudes(kernel: Kernel, sample: Sample, variance: float, about_mean: bool) -> Kernel:
    """Only give each additive term an amplitude, for a kernel that is not to be learned."""
    return kernel._with_amplitudes(sample.x, variance, about_mean)


def _start_within_priors(module: Any) -> None:
    """Move values from the data, if need be, to where the user's prior puts any weight."""
    unset = {module._parameters[name] for name in getattr(module, "_from_data", ())}
    for each in priors_of(module) if unset and module._priors else ():
        if each.setter is None or not unset.issuperset(each.parameters):
            continue
        with torch.no_grad():
            value = each.closure(module)
            grid = torch.arange(-60, 60, 0.02).to(value).exp().view(-1, *[1] * value.ndim)
            grid = grid.expand(-1, *value.shape)
            allowed = each.prior.support.check(grid).reshape(grid.shape)
            if not allowed.any(0).all():
                continue
            inside = grid.gather(0, allowed.byte().argmax(0, keepdim=True))
            weight = each.prior.log_prob(grid.where(allowed, inside)) + grid.log()
            bulk = allowed & (weight >= weight.where(allowed, -math.inf).amax(0) - _BULK)
            lowest, highest = grid.where(bulk, math.inf).amin(0), grid.where(bulk, 0).amax(0)
            each.setter(module, value.clamp(lowest, highest))


@torch.no_grad()
def _start_from_data(module: Any, sample: Sample, variance: float | None) -> None:
    """For one of GPyTorch's kernels, where a raw value of 0 means that it was never set."""
    changed = set()
    for name, raw in module.named_parameters(recurse=False):
        constraint = constraint_of(module, name)
        if raw.any() or not (raw.requires_grad and constraint and constraint.enforced):
            continue
        if (start := _start(module, name, raw, sample, variance)) is not None:
            values = moved_inside(raw.new_tensor(start), constraint)
            raw.copy_(constraint.inverse_transform(values))
            changed.add(name)
    module._from_data = frozenset(changed)


def _start(module: Any, name: str, raw: Parameter, sample: Sample, variance: float | None) -> Any:
    if isinstance(module, SpectralMixtureKernel):
        return _spectral_mixture_start(name, module.num_mixtures, sample)
    role, shared = role_of(module, name), raw.numel() == 1
    if role == "lengthscale" and module.is_stationary:
        return starts.shared_lengthscale(sample) if shared else starts.column_lengthscales(sample)
    if role == "period":
        period = starts.shared_period(sample) if shared else starts.column_periods(sample)
        # CosineKernel is cos(π r / period_length), which takes twice that long to repeat.
        return period / 2 if isinstance(module, CosineKernel) else period
    return variance if role == "amplitude" else None


def _spectral_mixture_start(name: str, count: int, sample: Sample) -> Any:
    """A lasting cycle for each of the periodogram's peaks that noise would hardly reach.

    In each column, the remaining components start as broad bumps that hardly oscillate.
    """
    periods, powers = starts.spectral_peaks(sample, count)
    span = np.where(sample.ranges() > 0, sample.ranges(), 1.0)
    is_cycle = (powers > math.log(len(sample)) + 1) & (periods < span / 2)
    rank = np.arange(1, count + 1)[:, None]
    if name == "raw_mixture_means":
        return np.where(is_cycle, 1 / periods, 0.1 * rank / span)[:, None]
    if name == "raw_mixture_scales":
        return (np.where(is_cycle, 1, rank) / (2 * math.pi * span))[:, None]
    return np.full(count, 1 / count)
