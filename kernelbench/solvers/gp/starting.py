"""A kernel made ready for learning: amplitudes added, and starting values on the data's scale."""

import torch
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import ScaleKernel

from kernelbench.kernels.adapters import Stock
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.combinations import Scaled, Sum
from kernelbench.kernels.rows import Rows, take_columns
from kernelbench.kernels.sample import Sample, column_lengthscales


def with_amplitudes(kernel: Kernel, x: Rows, variance: float) -> Kernel:
    """Give each additive term that has no amplitude one, so that the terms share ``variance``."""
    if kernel.has_amplitude:
        return kernel
    if isinstance(kernel, Sum):
        x, share = kernel._select(x), variance / len(kernel.parts)
        return kernel.set_params(kernels=[with_amplitudes(part, x, share) for part in kernel.parts])
    with torch.no_grad():
        return Scaled(kernel, variance / (kernel.diagonal(x).mean().item() or 1.0))


@torch.no_grad()
def prepare_stock_kernels(kernel: Kernel, x: Rows, variance: float) -> None:
    """Put GPyTorch's own kernels on a log scale, and start untouched values from the data."""
    x = kernel._select(x)
    for part in kernel.parts:
        prepare_stock_kernels(part, x, variance)
    if not isinstance(kernel, Stock):
        return
    for module in list(kernel.module.modules()):
        for name, raw in list(module.named_parameters(recurse=False)):
            constraint = getattr(module, f"{name}_constraint", None)
            if not (
                isinstance(constraint, GreaterThan) and constraint.enforced and raw.requires_grad
            ):
                continue
            excess = constraint.transform(raw) - constraint.lower_bound
            if not raw.any() and name == "raw_lengthscale" and module.is_stationary:
                dims = module.active_dims
                sample = Sample(take_columns(x, None if dims is None else dims.tolist()))
                lengthscales = torch.from_numpy(column_lengthscales(sample))
                excess = lengthscales if raw.numel() > 1 else lengthscales.median()
            elif not raw.any() and module is kernel.module and isinstance(module, ScaleKernel):
                excess = raw.new_tensor(variance)
            on_log_scale = GreaterThan(constraint.lower_bound, torch.exp, torch.log)
            module.register_constraint(name, on_log_scale.double())
            raw.copy_(excess.log())
