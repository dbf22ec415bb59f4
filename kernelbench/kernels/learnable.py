"""Making a kernel ready for an optimiser, and describing its parameters to one.

Our kernels declare each hyperparameter's role. GPyTorch's do not, so theirs are listed here.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from gpytorch.constraints import GreaterThan, Interval
from gpytorch.kernels import CosineKernel, PeriodicKernel, SpectralMixtureKernel
from torch import Tensor
from torch.nn import Module, Parameter

from kernelbench.kernels import starts
from kernelbench.kernels.adapters import FromGPyTorch
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.fields import Hyperparameter, moved_inside, unconstrained
from kernelbench.kernels.roles import Learnable, Role
from kernelbench.kernels.sample import Sample

#: A value stays within e to this power of its start; an amplitude or weight within twice that.
LOG_RANGE = 14.0
_RANGE_FACTORS = {"amplitude": 2, "weight": 2, "factor": 100}
#: A prior's bulk is where its log density is within this of its peak: 3 deviations of a normal.
_BULK = 4.5
_GPYTORCH_ROLES: dict[str, Role] = {
    "raw_lengthscale": "lengthscale",
    "raw_mixture_means": "frequency",
    "raw_mixture_weights": "weight",
    "raw_outputscale": "amplitude",
    "raw_period_length": "period",
}


def ready_to_learn(kernel: Kernel, sample: Sample, variance: float, about_mean: bool) -> Kernel:
    """Prepare an adapted kernel, in place where possible, to explain about ``variance``.

    Untouched values of GPyTorch's kernels start from the data, values from the data start where
    their priors allow, and each additive term has an amplitude. Until ``restore_constraints``,
    parameters with a lower bound move on a log scale.
    """
    wrappers = [part for part in kernel.walk() if isinstance(part, FromGPyTorch)]
    outermost = {wrapper.module for wrapper in wrappers}
    for module, seen in _modules_with_data(kernel, sample) if wrappers else ():
        if not isinstance(module, Kernel):
            _start_from_data(module, seen, variance if module in outermost else None)
    for module in list(kernel.modules()):
        _start_within_priors(module)
    use_log_scales(kernel)
    return with_amplitudes(kernel, sample, variance, about_mean)


def with_amplitudes(kernel: Kernel, sample: Sample, variance: float, about_mean: bool) -> Kernel:
    return kernel._with_amplitudes(sample.x, variance, about_mean)


def use_log_scales(root: Module) -> None:
    for module in list(root.modules()):
        for name in module._parameters:
            _use_log_scale(module, name)


def restore_constraints(kernel: Module) -> None:
    """Put back the user's own, so that a ``state_dict`` means the same in their kernel."""
    for module in list(kernel.modules()):
        for name in module._parameters:
            if isinstance(constraint := _constraint(module, name), _OnLogScale):
                _replace_constraint(module, name, constraint.replaced[0])


def learnables(root: Module, sample: Sample) -> list[Learnable]:
    """Every parameter of a kernel or a mean that is not held."""
    seen = dict(_modules_with_data(root, sample)) if isinstance(root, Kernel) else {}
    with_priors = {raw for prior in priors_of(root) for raw in prior.parameters}
    described = {
        raw: replace(_describe(module, name, raw, seen.get(module)), has_prior=raw in with_priors)
        for module in root.modules()
        for name, raw in module._parameters.items()
        if raw is not None and raw.requires_grad
    }
    return list(described.values())


class UserPrior(NamedTuple):
    module: Any
    prior: Any
    #: From the module, the value that the prior is on.
    closure: Callable[[Any], Tensor]
    setter: Callable[[Any, Tensor], None] | None
    #: The parameters, not held, on which that value depends.
    parameters: list[Parameter]


@torch.enable_grad()
def priors_of(root: Any) -> list[UserPrior]:
    found = []
    for _, module, prior, closure, setter in root.named_priors():
        if (value := closure(module).sum()).requires_grad:
            raws = [raw for raw in module.parameters() if raw.requires_grad]
            gradients = torch.autograd.grad(value, raws, allow_unused=True)
            used = [raw for raw, g in zip(raws, gradients, strict=True) if g is not None]
            found.append(UserPrior(module, prior, closure, setter, used))
    return found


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


def _modules_with_data(kernel: Kernel, sample: Sample) -> Iterator[tuple[Any, Sample]]:
    sample = kernel._selected(sample)
    yield kernel, sample
    if isinstance(kernel, FromGPyTorch):
        yield from (m for m in kernel.modules_with_columns(sample) if not isinstance(m[0], Kernel))
    for part, seen in kernel._samples_of_parts(sample):
        yield from _modules_with_data(part, seen)


def _describe(module: Any, name: str, raw: Parameter, sample: Sample | None) -> Learnable:
    field, constraint = _field(module, name), _constraint(module, name)
    label, role = name.removeprefix("raw_"), _role(module, name)
    if constraint is None:
        logarithmic = unit_free = field is not None and (field.domain != "real" or role == "factor")
    else:
        logarithmic = isinstance(constraint, _OnLogScale)
        unit_free = logarithmic or (constraint.enforced and type(constraint) is Interval)
    if not unit_free:
        bounded = constraint is not None and not constraint.enforced
        lower, upper = (b.numpy(force=True) for b in constraint) if bounded else (-np.inf, np.inf)
        return Learnable(label, raw, "shape", None, lower, upper)
    start, span = raw.numpy(force=True), LOG_RANGE * _RANGE_FACTORS.get(role, 1)
    from_data = logarithmic and name in getattr(module, "_from_data", ())
    step, typical = 1.0, None
    if role in ("period", "frequency") and sample is not None:
        # A period that is off by one part in the number of cycles already misses the data.
        value = _value(module, name).numpy(force=True)
        cycles = sample.ranges() * (value if role == "frequency" else 1 / value)
        step = 1 / max(1.0, 3 * cycles.max())
    elif role == "lengthscale" and from_data and sample and raw.numel() == sample.x.shape[1]:
        usual, alike = starts.column_lengthscales(sample), starts.column_scales(sample) / 2**0.5
        typical = start + np.where(usual < starts.IGNORED_COLUMN, np.log(alike / usual), np.nan)
    return Learnable(label, raw, role, step, start - span, start + span, from_data, typical=typical)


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


class _OnLogScale(GreaterThan):
    """GPyTorch's softplus is linear for large values, so steps on it depend on the units."""

    def __init__(self, constraint: GreaterThan) -> None:
        super().__init__(0.0, torch.exp, torch.log)
        self.lower_bound, self.upper_bound = constraint
        self.replaced = (constraint,)  # In a tuple, or it would count as a submodule.


def _use_log_scale(module: Any, name: str) -> None:
    constraint = _constraint(module, name)
    lower_bounded = isinstance(constraint, GreaterThan) and constraint.enforced
    if lower_bounded and module._parameters[name].requires_grad:
        _replace_constraint(module, name, _OnLogScale(constraint))


@torch.no_grad()
def _replace_constraint(module: Any, name: str, constraint: Interval) -> None:
    raw, key = module._parameters[name], f"{name}_constraint"
    raw.data = unconstrained(module._modules[key].transform(raw), constraint)
    module._modules[key] = module._constraints[key] = constraint


@torch.no_grad()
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
