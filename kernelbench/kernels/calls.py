"""Ways of calling a kernel's formula: in batches for GPyTorch, and through a cache for solvers."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import gpytorch
import torch
from gpytorch.lazy import LazyEvaluatedKernelTensor
from linear_operator import to_linear_operator
from torch import Tensor

from kernelbench.kernels.fields import input_dtype
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.tiles import Block

Formula = Callable[[Tensor, Tensor], Tensor]


def deterministic(root: Any) -> Any:
    """Switch off dropout and the like. Not in GPyTorch's modules, which would start to cache."""
    for module in root.modules():
        if not isinstance(module, gpytorch.Module):
            module.training = False
    return root


def in_torch(method: Any, *tensors: Tensor) -> Tensor:
    """Call a method that a user may have written, and explain the usual mistake in one."""
    try:
        result = method(*tensors)
    except (RuntimeError, TypeError) as error:
        if "numpy" not in str(error).lower():
            raise
        raise _needs_torch(method) from error
    if not isinstance(result, Tensor):
        raise _needs_torch(method)
    return result


def _needs_torch(method: Any) -> ValueError:
    return ValueError(
        f"{method.__qualname__} must use torch and not NumPy (torch.exp for np.exp, and so on), "
        "or its gradient cannot be computed. A NumPy function f(X, Y) with nothing to learn can be "
        "passed as the kernel itself."
    )


def forward(formula: Formula, x: Tensor, y: Tensor, diag: bool, last_dim_is_batch: bool) -> Tensor:
    """What GPyTorch asks of a kernel, from a formula that takes batches."""
    if not x.is_floating_point() or x.dtype != y.dtype:
        x, y = x.double(), y.double()
    if last_dim_is_batch:
        # Each batch keeps one column in its place, so that it meets its own lengthscale.
        alone = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)[:, None]
        x, y = x[..., None, :, :] * alone, y[..., None, :, :] * alone
    if diag:
        x, y = x[..., None, :], y[..., None, :]
    token = input_dtype.set(x.dtype)
    try:
        values = formula(x, y).to(x.dtype)
    finally:
        input_dtype.reset(token)
    return values[..., 0, 0] if diag else values


def over_batches(matrix: Formula, x: Tensor, y: Tensor) -> Tensor:
    """Apply a formula for two matrices to batches of them."""
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    if not batch:
        return in_torch(matrix, x, y)
    x, y = (side.expand(*batch, *side.shape[-2:]).flatten(end_dim=-3) for side in (x, y))
    try:
        values = torch.vmap(matrix)(x, y)
    except RuntimeError:
        # vmap refuses NumPy, and any branch on the data.
        values = torch.stack([in_torch(matrix, *pair) for pair in zip(x, y, strict=True)])
    return values.unflatten(0, batch)


class _LazyMatrix(LazyEvaluatedKernelTensor):
    @property
    def dtype(self) -> torch.dtype:
        return self.x1.dtype if self.x1.is_floating_point() else torch.float64


def in_dtype_of_inputs(result: Any) -> Any:
    """GPyTorch's lazy matrix claims the dtype of the parameters; ours have that of the inputs."""
    if not isinstance(result, LazyEvaluatedKernelTensor):
        return result
    if result.last_dim_is_batch:  # Its shape would count columns that the kernel does not see.
        return to_linear_operator(result.kernel.forward(result.x1, result.x2, False, True))
    x, y, kernel = result.x1, result.x2, result.kernel
    return _LazyMatrix(x, y, kernel, **result.params)


def cached(bind: Callable[[Pairs], Block], pairs: Pairs, owner: int) -> Block:
    """Blocks that are computed once and then copied from ``pairs.cache``."""
    kept: Any = pairs.cache
    bound = cache(lambda: bind(replace(pairs, cache=None)))

    def block(rows: Any, columns: Any) -> Tensor:
        key = (owner, rows.start, rows.stop, columns.start, columns.stop)
        if key not in kept:
            kept[key] = bound()(rows, columns)
        return kept[key].clone()

    return block
