"""The state of a torch module that a file cannot describe by constructor arguments alone."""

from collections.abc import Iterator
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Interval
from gpytorch.priors import Prior
from torch.nn import Module, Parameter

from kernelbench.kernels import Kernel
from kernelbench.kernels.fields import unconstrained

#: What torch, GPyTorch and our base class keep on every kernel. None of it is a model's state.
_MACHINERY = {*vars(gpytorch.kernels.Kernel()), "_settings", "_from_data"} - {"ard_num_dims"}


def read_state(root: Module) -> dict[str, Any]:
    """Parameters after their constraints, buffers and plain attributes, by their dotted names.

    The fields of ``root`` itself are left out, since they are stored as its arguments.
    """
    state: dict[str, Any] = {}
    for prefix, module in _modules(root):
        own = {name: _constrained(module, name) for name in module._parameters}
        own |= module._buffers
        own |= {n: v for n, v in vars(module).items() if n not in _MACHINERY and _is_plain(v)}
        if isinstance(module, Kernel):
            for field in module._hyperparameters.values():
                del own[field.raw_name], own[field.start_name]
            if module is root:
                own.pop("positions", None)
            else:
                own |= {n: v for n, v in module.get_params(deep=False).items() if _is_plain(v)}
        state |= {prefix + name: value for name, value in own.items() if value is not None}
    return state


@torch.no_grad()
def write_state(root: Module, state: dict[str, Any]) -> None:
    # Positions are written last, since storing a kernel's columns forgets them.
    for key in sorted(state, key=lambda key: key.endswith("positions")):
        path, _, name = key.rpartition(".")
        module, value = root.get_submodule(path), state[key]
        if isinstance(module, Kernel) and name in module._fields:
            module.set_params(**{name: value})
        elif isinstance(parameter := module._parameters.get(name), Parameter):
            constraint = module._modules.get(f"{name}_constraint")
            parameter.data = unconstrained(value, constraint.to(value)) if constraint else value
        elif isinstance(value, torch.Tensor) and name not in vars(module):
            module.register_buffer(name, value)
        elif callable(getattr(module, name, None)) or name in _MACHINERY:
            raise TypeError(f"{key} is not state")
        else:
            setattr(module, name, value)


def parameter_names(root: Module) -> set[str]:
    """Those that ``read_state`` must hold for a module of this build."""
    declared = {
        prefix + field.raw_name
        for prefix, module in _modules(root)
        if isinstance(module, Kernel)
        for field in module._hyperparameters.values()
    }
    own = {p + name for p, m in _modules(root) for name, _ in m.named_parameters(recurse=False)}
    # A parameter that two modules share is listed once.
    return (own & dict(root.named_parameters()).keys()) - declared


def _modules(module: Module, prefix: str = "", is_root: bool = True) -> Iterator[tuple[str, Any]]:
    yield prefix, module
    arguments = module._fields if is_root and isinstance(module, Kernel) else ()
    for name, child in module.named_children():
        if name not in arguments and not isinstance(child, Prior | Interval):
            yield from _modules(child, f"{prefix}{name}.", is_root=False)


def _constrained(module: Any, name: str) -> Any:
    raw, constraint = module._parameters[name], module._modules.get(f"{name}_constraint")
    return constraint.transform(raw) if constraint and raw is not None else raw


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return isinstance(
        value, bool | int | float | str | slice | np.generic | np.ndarray | torch.Tensor
    )
