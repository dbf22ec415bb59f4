"""Plain functions and GPyTorch's own kernels, as kernelbench kernels."""

import copy
from collections.abc import Callable
from functools import reduce
from typing import Any

import gpytorch
import torch
from gpytorch.kernels import AdditiveKernel, ProductKernel, ScaleKernel
from linear_operator import to_dense
from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.fields import Setting
from kernelbench.kernels.rows import as_tensor


class Function(Kernel):
    """A kernel that calls ``function(X, Y)`` on NumPy arrays, and has nothing to learn."""

    function = Setting(valid=callable, expects="a function f(X, Y)")

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        # Copies, so that a function which works in place cannot alter the training data.
        values = self.function(*(rows.numpy(force=True).copy() for rows in (x, y)))
        matrix = as_tensor(values.toarray() if hasattr(values, "toarray") else values)
        if matrix.shape != (len(x), len(y)):
            raise ValueError(
                f"The kernel function returned shape {tuple(matrix.shape)} for {len(x)} and "
                f"{len(y)} rows; f(X, Y) must return the matrix of all pairs"
            )
        return matrix.to(x.device)

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", repr(self.function))
        columns = "" if self.columns is None else f", columns={self.columns!r}"
        return f"from_function({name}{columns})"


class _Module(Setting):
    def store(self, kernel: Kernel, value: Any) -> None:
        module = copy.deepcopy(value).double()
        kernel._arguments[self.name] = module
        kernel.add_module("wrapped", module)


class Stock(Kernel):
    """A float64 copy of one of GPyTorch's kernels, available as ``module``."""

    module = _Module()

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        return _dense(self.module, x, y)

    @property
    def has_amplitude(self) -> bool:
        return isinstance(self.module, ScaleKernel)

    def __repr__(self) -> str:
        return f"from_gpytorch({type(self.module).__name__})"


def from_function(function: Callable[..., Any], columns: Any = None) -> Kernel:
    """A kernel from ``function(X, Y)``, which returns the matrix of all pairs of rows."""
    return Function(function, columns=columns)


def from_gpytorch(module: gpytorch.kernels.Kernel) -> Kernel:
    """A kernel from one of GPyTorch's; the terms of a sum stay separate terms."""
    if isinstance(module, Kernel):
        return module
    if isinstance(module, AdditiveKernel) and module.active_dims is None:
        return reduce(Kernel.__add__, map(from_gpytorch, module.kernels))
    return Stock(module)


def _dense(module: gpytorch.kernels.Kernel, x: Tensor, y: Tensor) -> Tensor:
    columns = slice(None) if module.active_dims is None else module.active_dims
    return _formula(module, x[:, columns], y[:, columns])


def _formula(module: gpytorch.kernels.Kernel, x: Tensor, y: Tensor) -> Tensor:
    """Combine entry by entry: GPyTorch's lazy product is a low-rank approximation."""
    if isinstance(module, ScaleKernel):
        # As in GPyTorch, its own columns count in place of its base kernel's, which it inherits.
        return module.outputscale * _formula(module.base_kernel, x, y)
    if isinstance(module, AdditiveKernel | ProductKernel):
        combine = torch.add if isinstance(module, AdditiveKernel) else torch.mul
        return reduce(combine, (_dense(part, x, y) for part in module.kernels))
    return to_dense(module.forward(x, y))
