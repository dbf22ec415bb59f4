"""Deep copies of torch modules, of which a fit makes many."""

import copy
from typing import Any

import gpytorch
import torch
from gpytorch.constraints import Interval
from torch import Tensor
from torch.nn import Parameter


def quick_copy(module: Any, memo: dict[int, Any]) -> Any:
    """The usual deep copy of a torch module, in a fifth of the time.

    ``copy.deepcopy`` is slow on tensors, and on a module's many tables of hooks.
    """
    twin = memo[id(module)] = object.__new__(type(module))
    for tensor in (*module._parameters.values(), *module._buffers.values()):
        if type(tensor) in (Tensor, Parameter) and id(tensor) not in memo:
            clone = tensor.detach().clone()
            is_parameter = isinstance(tensor, Parameter)
            memo[id(tensor)] = Parameter(clone, tensor.requires_grad) if is_parameter else clone
    for child in module._modules.values():
        plain = isinstance(child, gpytorch.Module | Interval | torch.nn.ModuleList)
        if plain and id(child) not in memo and not hasattr(type(child), "__deepcopy__"):
            quick_copy(child, memo)
    for hook in module._load_state_dict_pre_hooks.values():
        if not hook.with_module:  # GPyTorch gives every module one, which is its own method.
            memo[id(hook)] = type(hook)(copy.deepcopy(hook.hook, memo))
    twin.__dict__.update(vars(module))
    for name, value in vars(module).items():
        if isinstance(value, dict | set) and not value:
            twin.__dict__[name] = value.copy()
        elif type(value) is dict:
            twin.__dict__[name] = {key: copy.deepcopy(item, memo) for key, item in value.items()}
        elif not (value is None or isinstance(value, bool | torch.Size)):
            twin.__dict__[name] = copy.deepcopy(value, memo)
    return twin
