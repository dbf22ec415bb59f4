"""A module's parameters as an optimiser sees them: their roles, scales, bounds and priors.

Our kernels declare each hyperparameter's role. GPyTorch's do not, so theirs are listed here.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from gpytorch.constraints import GreaterThan, Interval
from gpytorch.kernels import PeriodicKernel
from torch import Tensor
from torch.nn import Module, Parameter

from kernelbench.kernels import starts
from kernelbench.kernels.adapters import FromGPyTorch
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.fields import Hyperparameter, unconstrained
from kernelbench.kernels.roles import Learnable, Role
from kernelbench.kernels.sample import Sample

#: A value stays within e to this power of its start; an amplitude or weight within twice that.
LOG_RANGE = 14.0
_RANGE_FACTORS = {"amplitude": 2, "weight": 2, "factor": 100}
_GPYTORCH_ROLES: dict[str, Role] = {
    "raw_lengthscale": "lengthscale",
    "raw_mixture_means": "frequency",
    "raw_mixture_weights": "weight",
    "raw_outputscale": "amplitude",
    "raw_period_length": "period",
}


def use_log_scales(root: Module) -> None:
    for module in list(root.modules()):
        for name in module._parameters:
            _use_log_scale(module, name)


def restore_constraints(kernel: Module) -> None:
    """Put back the user's own, so that a ``state_dict`` means the same in their kernel."""
    for module in list(kernel.modules()):
        for name in module._parameters:
            if isinstance(constraint := constraint_of(module, name), _OnLogScale):
                _replace_constraint(module, name, constraint.replaced[0])


def learnables(root: Module, sample: Sample) -> list[Learnable]:
    """Every parameter of a kernel or a mean that is not held."""
    seen = dict(modules_with_data(root, sample)) if isinstance(root, Kernel) else {}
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


def modules_with_data(kernel: Kernel, sample: Sample) -> Iterator[tuple[Any, Sample]]:
    """Each kernel inside, ours or GPyTorch's, with the columns that it sees."""
    sample = kernel._selected(sample)
    yield kernel, sample
    if isinstance(kernel, FromGPyTorch):
        yield from (m for m in kernel.modules_with_columns(sample) if not isinstance(m[0], Kernel))
    for part, seen in kernel._samples_of_parts(sample):
        yield from modules_with_data(part, seen)


def _describe(module: Any, name: str, raw: Parameter, sample: Sample | None) -> Learnable:
    field, constraint = _field(module, name), constraint_of(module, name)
    label, role = name.removeprefix("raw_"), role_of(module, name)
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


def constraint_of(module: Module, name: str) -> Any:
    return module._modules.get(f"{name}_constraint")


def role_of(module: Module, name: str) -> Role:
    if field := _field(module, name):
        return field.role
    if isinstance(module, PeriodicKernel) and name == "raw_lengthscale":
        return "shape"  # It divides a sine, so it has no units.
    return _GPYTORCH_ROLES.get(name, "shape")


def _value(module: Module, name: str) -> Tensor:
    if field := _field(module, name):
        return getattr(module, field.name)
    return constraint_of(module, name).transform(module.get_parameter(name))


class _OnLogScale(GreaterThan):
    """GPyTorch's softplus is linear for large values, so steps on it depend on the units."""

    def __init__(self, constraint: GreaterThan) -> None:
        super().__init__(0.0, torch.exp, torch.log)
        self.lower_bound, self.upper_bound = constraint
        self.replaced = (constraint,)  # In a tuple, or it would count as a submodule.


def _use_log_scale(module: Any, name: str) -> None:
    constraint = constraint_of(module, name)
    lower_bounded = isinstance(constraint, GreaterThan) and constraint.enforced
    if lower_bounded and module._parameters[name].requires_grad:
        _replace_constraint(module, name, _OnLogScale(constraint))


@torch.no_grad()
def _replace_constraint(module: Any, name: str, constraint: Interval) -> None:
    raw, key = module._parameters[name], f"{name}_constraint"
    raw.data = unconstrained(module._modules[key].transform(raw), constraint)
    module._modules[key] = module._constraints[key] = constraint
