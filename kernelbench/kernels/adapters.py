"""Plain functions and GPyTorch's own kernels, as kernelbench kernels."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import gpytorch
import torch
from gpytorch.kernels import AdditiveKernel, ProductKernel, ScaleKernel
from linear_operator import to_dense
from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.fields import Module, Setting
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import as_tensor


class Function(Kernel):
    """A kernel that calls ``function(X, Y)`` on NumPy arrays, and has nothing to learn."""

    function = Setting(valid=callable, expects="a function f(X, Y)")
    continuous = is_known_definite = False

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


class Submodule(Setting):
    """A constructor argument that is a module, of which the kernel keeps its own copy."""

    def _read(self, kernel: Module) -> Any:
        return kernel._modules[self.name]

    def _store(self, kernel: Module, value: Any) -> None:
        kernel._modules[self.name] = copy.deepcopy(value)


class FromGPyTorch(Kernel):
    """A copy of one of GPyTorch's kernels, available as ``module``."""

    module = Submodule()
    broadcasts, is_known_definite = True, False

    @property
    def has_smooth_draws(self) -> bool:
        return False  # GPyTorch's distances have a wrong second derivative at 0.

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        return _dense(self.module, x, y)

    def _batched(self, x: Tensor, y: Tensor) -> Tensor:
        return super()._batched(x.to(self.module.dtype), y.to(self.module.dtype))

    @property
    def has_amplitude(self) -> bool:
        return isinstance(self.module, ScaleKernel)

    @property
    def is_stationary(self) -> bool:
        return self.module.is_stationary

    @property
    def parts(self) -> Sequence[Kernel]:
        """Our own kernels inside the module."""
        return [module for module, _ in _descend(self.module, None) if isinstance(module, Kernel)]

    def modules_with_columns(self, sample: Sample) -> Iterator[tuple[Any, Sample]]:
        """Each kernel module inside, down to our own, with the columns that it is given."""
        for module, columns in _descend(self.module, None):
            yield module, sample.select(columns)

    def _samples_of_parts(self, sample: Sample) -> Iterator[tuple[Kernel, Sample]]:
        return (pair for pair in self.modules_with_columns(sample) if isinstance(pair[0], Kernel))

    def __repr__(self) -> str:
        return f"from_gpytorch({type(self.module).__name__})"


def from_function(function: Callable[..., Any], columns: Any = None) -> Kernel:
    """Make a kernel from a NumPy function.

    Parameters
    ----------
    function : callable
        From arrays of shapes (n, d) and (m, d) to the matrix of all pairs, of shape (n, m).
    columns : int, str, slice or list, optional
        The input columns that it receives.

    Returns
    -------
    Kernel
    """
    return Function(function, columns=columns)


def from_gpytorch(module: gpytorch.kernels.Kernel) -> Kernel:
    """Make a kernel from a float64 copy of one of GPyTorch's.

    Parameters
    ----------
    module : gpytorch.kernels.Kernel

    Returns
    -------
    Kernel
        The terms of a sum stay separate terms.
    """
    if isinstance(module, Kernel):
        return module
    if isinstance(module, AdditiveKernel) and module.active_dims is None:
        return reduce(Kernel.__add__, map(from_gpytorch, module.kernels))
    return FromGPyTorch(module).double()


def _descend(
    module: Any, columns: list[int] | None, selects: bool = True
) -> Iterator[tuple[Any, list[int] | None]]:
    if selects and getattr(module, "active_dims", None) is not None:
        own = module.active_dims.tolist()
        columns = own if columns is None else [columns[position] for position in own]
    if isinstance(module, gpytorch.kernels.Kernel):
        yield module, columns
    if not isinstance(module, Kernel):
        for child in module.children():
            yield from _descend(child, columns, selects=not isinstance(module, ScaleKernel))


def _dense(module: gpytorch.kernels.Kernel, x: Tensor, y: Tensor) -> Tensor:
    columns = slice(None) if module.active_dims is None else module.active_dims
    return _formula(module, x[..., columns], y[..., columns])


def _formula(module: gpytorch.kernels.Kernel, x: Tensor, y: Tensor) -> Tensor:
    """Combine entry by entry: GPyTorch's lazy product is a low-rank approximation."""
    if isinstance(module, ScaleKernel):
        # As in GPyTorch, its own columns count in place of its base kernel's, which it inherits.
        return module.outputscale * _formula(module.base_kernel, x, y)
    if isinstance(module, AdditiveKernel | ProductKernel):
        combine = torch.add if isinstance(module, AdditiveKernel) else torch.mul
        return reduce(combine, (_dense(part, x, y) for part in module.kernels))
    return to_dense(module.forward(x, y))
