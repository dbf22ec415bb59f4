"""Making a kernel ready for an optimiser, and describing its parameters to one.

Our kernels declare each hyperparameter's role. GPyTorch's do not, so theirs are listed here.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import CosineKernel, PeriodicKernel, SpectralMixtureKernel
from torch import Tensor
from torch.nn import Module, Parameter

from kernelbench.kernels import starts
from kernelbench.kernels.adapters import FromGPyTorch
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.fields import Hyperparameter, moved_inside
from kernelbench.kernels.roles import Learnable, Role
from kernelbench.kernels.sample import Sample

#: A value stays within e to this power of its start; an amplitude or weight within twice that.
LOG_RANGE = 14.0
_GPYTORCH_ROLES: dict[str, Role] = {
    "raw_lengthscale": "lengthscale",
    "raw_mixture_means": "frequency",
    "raw_mixture_weights": "weight",
    "raw_outputscale": "amplitude",
    "raw_period_length": "period",
}


@torch.no_grad()
def ready_to_learn(kernel: Kernel, sample: Sample, variance: float) -> Kernel:
    """Prepare an adapted kernel, in place where possible, to explain about ``variance``.

    Untouched values of GPyTorch's kernels start from the data, parameters with a lower bound move
    on a log scale, and each additive term has an amplitude.
    """
    wrappers = [part for part in kernel.walk() if isinstance(part, FromGPyTorch)]
    outermost = {wrapper.module for wrapper in wrappers}
    for module, seen in _modules_with_data(kernel, sample):
        if not isinstance(module, Kernel):
            _start_from_data(module, seen, variance if module in outermost else None)
    for module in list(kernel.modules()):
        for name, raw in module.named_parameters(recurse=False):
            _use_log_scale(module, name, raw)
    return with_amplitudes(kernel, sample, variance)


def with_amplitudes(kernel: Kernel, sample: Sample, variance: float) -> Kernel:
    return kernel._with_amplitudes(sample.x, variance)


def learnables(root: Module, sample: Sample) -> list[Learnable]:
    """Every parameter of a kernel or a mean that is not held."""
    seen = dict(_modules_with_data(root, sample)) if isinstance(root, Kernel) else {}
    described = {
        raw: _describe(module, name, raw, seen.get(module))
        for module in root.modules()
        for name, raw in module.named_parameters(recurse=False)
        if raw.requires_grad
    }
    return list(described.values())


def _modules_with_data(kernel: Kernel, sample: Sample) -> Iterator[tuple[Any, Sample]]:
    sample = sample.select(kernel.positions)
    yield kernel, sample
    if isinstance(kernel, FromGPyTorch):
        yield from (m for m in kernel.modules_with_columns(sample) if not isinstance(m[0], Kernel))
    for part, seen in kernel._samples_of_parts(sample):
        yield from _modules_with_data(part, seen)


def _describe(module: Any, name: str, raw: Parameter, sample: Sample | None) -> Learnable:
    field, constraint = _field(module, name), _constraint(module, name)
    label, role = name.removeprefix("raw_"), _role(module, name)
    unit_free = constraint.enforced if constraint else field is not None and field.domain != "real"
    if not unit_free:
        lower, upper = (
            (b.numpy(force=True) for b in constraint) if constraint else (-np.inf, np.inf)
        )
        return Learnable(label, raw, "shape", None, lower, upper)
    step = 1.0
    if role in ("period", "frequency") and sample is not None:
        # A period that is off by one part in the number of cycles already misses the data.
        value = _value(module, name).numpy(force=True)
        cycles = sample.ranges() * (value if role == "frequency" else 1 / value)
        step = 1 / max(1.0, 3 * cycles.max())
    start, span = raw.numpy(force=True), LOG_RANGE * (2 if role in ("amplitude", "weight") else 1)
    from_data = name in getattr(module, "_from_data", ())
    return Learnable(label, raw, role, step, start - span, start + span, from_data)


def _field(module: Module, name: str) -> Hyperparameter | None:
    fields = module._hyperparameters.values() if isinstance(module, Kernel) else ()
    return next((field for field in fields if field.raw_name == name), None)


def _constraint(module: Module, name: str) -> Any:
    return module._modules.get(f"{name}_constraint")


def _role(module: Module, name: str) -> Role:
    if field := _field(module, name):
        return field.role
    if isinstance(module, PeriodicKernel) and name == "raw_lengthscale":
        return "shape"  # It divides a sine, so it has no units.
    return _GPYTORCH_ROLES.get(name, "shape")


def _value(module: Module, name: str) -> Tensor:
    if field := _field(module, name):
        return getattr(module, field.name)
    return _constraint(module, name).transform(module.get_parameter(name))


def _use_log_scale(module: Any, name: str, raw: Parameter) -> None:
    """GPyTorch's softplus is linear for large values, so steps on it depend on the units."""
    constraint = _constraint(module, name)
    if isinstance(constraint, GreaterThan) and constraint.enforced and raw.requires_grad:
        excess = constraint.transform(raw) - constraint.lower_bound
        on_log_scale = GreaterThan(constraint.lower_bound, torch.exp, torch.log).to(raw)
        on_log_scale.lower_bound = constraint.lower_bound
        module.register_constraint(name, on_log_scale)
        raw.copy_(excess.log())


def _start_from_data(module: Any, sample: Sample, variance: float | None) -> None:
    """For one of GPyTorch's kernels, where a raw value of 0 means that it was never set."""
    changed = set()
    for name, raw in module.named_parameters(recurse=False):
        constraint = _constraint(module, name)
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
    role, shared = _role(module, name), raw.numel() == 1
    if role == "lengthscale" and module.is_stationary:
        return starts.shared_lengthscale(sample) if shared else starts.column_lengthscales(sample)
    if role == "period":
        period = starts.shared_period(sample) if shared else starts.column_periods(sample)
        # CosineKernel is cos(π r / period_length), which takes twice that long to repeat.
        return period / 2 if isinstance(module, CosineKernel) else period
    return variance if role == "amplitude" else None


def _spectral_mixture_start(name: str, count: int, sample: Sample) -> Any:
    """A component on each of the periodogram's highest peaks, which lasts as long as the data."""
    periods, powers = starts.spectral_peaks(sample, count)
    if name == "raw_mixture_means":
        return 1 / periods[:, None]
    if name == "raw_mixture_scales":
        return 1 / (2 * math.pi * np.where(sample.ranges() > 0, sample.ranges(), 1.0))
    return (powers / powers.sum(0)).mean(1)
