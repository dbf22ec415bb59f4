"""Kernels, means, priors and constraints in a model file."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import gpytorch
import torch
from gpytorch.constraints import GreaterThan, Interval, LessThan, Positive
from torch.nn import Module

from kernelbench.kernels import Kernel, registry
from kernelbench.kernels.adapters import FromGPyTorch, Function
from kernelbench.kernels.calls import deterministic
from kernelbench.kernels.columns import are_names
from kernelbench.kernels.fields import REQUIRED
from kernelbench.kernels.parameters import ByName, has_own_constructor
from kernelbench.storage.code import SuppliedCode, build_of, code_name
from kernelbench.storage.state import parameter_names, read_state, write_state
from kernelbench.storage.values import Parts

_ADAPTERS: dict[str, type[Kernel]] = {"from_function": Function, "from_gpytorch": FromGPyTorch}
#: GPyTorch's priors, with the attributes that are their constructor's arguments.
_PRIORS = {
    "GammaPrior": ("concentration", "rate"),
    "HalfCauchyPrior": ("scale",),
    "HalfNormalPrior": ("scale",),
    "LogNormalPrior": ("loc", "scale"),
    "NormalPrior": ("loc", "scale"),
    "UniformPrior": ("low", "high"),
}


def take_apart(value: Any) -> Parts | None:
    name = type(value).__name__
    match value:
        case Kernel():
            return "kernel", _kernel_fields(value)
        case gpytorch.priors.Prior() if name in _PRIORS and value._transform is None:
            return "prior", {"name": name, "arguments": [getattr(value, a) for a in _PRIORS[name]]}
        case Interval() if type(value) in (Interval, GreaterThan, LessThan, Positive):
            lower, upper = value
            return "constraint", {"lower": lower, "upper": upper, "enforced": value.enforced}
        case gpytorch.kernels.Kernel() | gpytorch.means.Mean() | gpytorch.likelihoods.Likelihood():
            return "module", {
                "name": code_name(value),
                "build": build_of(value),
                **_state_fields(value),
            }
    return None


def builders(code: SuppliedCode) -> dict[str, Callable[..., Any]]:
    return {
        "kernel": partial(_kernel, code),
        "module": partial(_module, code),
        "prior": _prior,
        "constraint": _constraint,
    }


def _kernel_fields(kernel: Kernel) -> dict[str, Any]:
    """Fields that are empty are left out."""
    adapters = {kind: name for name, kind in _ADAPTERS.items()}
    priors = [(name, prior, target) for name, (prior, target, _) in kernel._priors.items()]
    if not all(isinstance(target, ByName) for *_, target in priors):
        raise ValueError("A prior given by a closure is code, so it cannot be saved")
    declared = kernel._hyperparameters.items()
    optional = {
        "positions": kernel.positions if are_names(kernel.columns) else None,
        "priors": [{"name": name, "on": on.name, "prior": prior} for name, prior, on in priors],
        "constraints": {n: c for n, field in declared if (c := field._constraint(kernel))},
        "build": has_own_constructor(type(kernel)) and build_of(kernel),
        **_state_fields(kernel),
    }
    return {
        "name": adapters.get(type(kernel)) or registry.name_of(type(kernel)),
        "parameters": kernel.get_params(deep=False),
        **{name: field for name, field in optional.items() if field},
    }


def _state_fields(module: Module) -> dict[str, Any]:
    declared = module._hyperparameters if isinstance(module, Kernel) else {}
    names = {field.raw_name: name for name, field in declared.items()}
    names |= {name: name for name in parameter_names(module)}
    parameters = module.named_parameters()
    held = [names[name] for name, raw in parameters if name in names and not raw.requires_grad]
    return {"state": read_state(module), "held": held}


def _kernel(
    code: SuppliedCode,
    name: str,
    parameters: dict[str, Any],
    positions: list[int] | None = None,
    priors: Any = (),
    constraints: Any = (),
    build: str | None = None,
    state: Any = (),
    held: Any = (),
) -> Kernel:
    kernel = deterministic(_built(code, name, parameters, build).double())
    for hyperparameter, constraint in dict(constraints).items():
        kernel.register_constraint(kernel._hyperparameters[hyperparameter].raw_name, constraint)
    if constraints:
        kernel.set_params(**parameters)  # A value on a bound was moved inside just now.
    if positions is not None:
        kernel.positions = positions
    for each in priors:
        kernel.register_prior(each["name"], each["prior"], each["on"])
    if build not in (None, build_of(kernel)):
        raise _needs_instance(name)
    return _restored(kernel, name, dict(state), held)


def _built(code: SuppliedCode, name: str, parameters: dict[str, Any], build: str | None) -> Kernel:
    """From its class or, if that has a constructor of the user's, perhaps from an instance."""
    for instance in sorted(code.modules(), key=lambda module: build_of(module) != build):
        is_named = registry.name_of(type(instance)) == name
        if is_named and isinstance(instance, Kernel) and has_own_constructor(type(instance)):
            return instance.with_params(**parameters)
    found = _ADAPTERS.get(name) or registry.registered(name) or code.named(name)
    kind: Any = type(found) if isinstance(found, Kernel) else found
    if not has_own_constructor(kind):
        return kind(**parameters)
    required = {n: v for n, v in parameters.items() if kind._fields[n].default is REQUIRED}
    try:
        return kind(**required).set_params(**parameters)
    except TypeError as error:
        raise _needs_instance(name) from error


def _module(
    code: SuppliedCode, name: str, build: str | None, state: dict[str, Any], held: list[str]
) -> Any:
    named = [module for module in code.modules() if code_name(module) == name]
    matches = [module for module in named if parameter_names(module) <= state.keys()]
    matches = [module for module in matches if build_of(module) == build] or matches
    # If the file holds all of a module's state, any that matches will do.
    if len(matches) > 1 and any(read_state(match).keys() - state.keys() for match in matches):
        raise ValueError(f"Several of the modules passed in are {name}; they cannot be told apart")
    template = matches[0] if matches else code.named(name)
    if isinstance(template, type):
        raise _needs_instance(name)
    return _restored(deterministic(copy.deepcopy(template).double()), name, state, held)


def _restored(module: Any, name: str, state: dict[str, Any], held: list[str]) -> Any:
    if state and not parameter_names(module) <= state.keys():
        raise _needs_instance(name)
    try:
        write_state(module, state)
    except AttributeError as error:
        raise _needs_instance(name) from error
    declared = module._hyperparameters if isinstance(module, Kernel) else {}
    for each in held:
        raw_name = declared[each].raw_name if each in declared else each
        module.get_parameter(raw_name).requires_grad_(False)
    return module


def _needs_instance(name: str) -> ValueError:
    return ValueError(
        f"The model's {name!r} was built with arguments that a file cannot hold. Pass one that is "
        "built in the same way: load(path, code=[...])"
    )


def _prior(name: str, arguments: list[torch.Tensor]) -> gpytorch.priors.Prior:
    return getattr(gpytorch.priors, name)(*arguments[: len(_PRIORS[name])])


def _constraint(lower: torch.Tensor, upper: torch.Tensor, enforced: bool) -> Interval:
    options = {} if enforced else {"transform": None}
    if upper.isinf().all():
        constraint = GreaterThan(lower, **options)
    elif lower.isinf().all():
        constraint = LessThan(upper, **options)
    else:
        constraint = Interval(lower, upper, **options)
    # The constructor rounds its bounds to float32.
    constraint.lower_bound, constraint.upper_bound = lower.double(), upper.double()
    return constraint
