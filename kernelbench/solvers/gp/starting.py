"""A kernel made ready for learning: amplitudes added, and starting values on the data's scale."""

from typing import Any

import torch
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import PeriodicKernel, ScaleKernel

from kernelbench.kernels.adapters import Stock
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.combinations import Scaled, Sum
from kernelbench.kernels.rows import Rows, take_columns
from kernelbench.kernels.sample import Sample, column_lengthscales, strongest_periods


def with_amplitudes(kernel: Kernel, x: Rows, variance: float) -> Kernel:
    """Give each additive term that has no amplitude one, so that the terms share ``variance``."""
    seen = take_columns(x, kernel.positions)
    if isinstance(kernel, Sum):
        share = variance / len(kernel.parts)
        return kernel.set_params(kernels=[with_amplitudes(k, seen, share) for k in kernel.parts])
    if isinstance(kernel, Scaled) and isinstance(kernel.kernel, Sum):
        share = variance / kernel.amplitude.item()
        return kernel.set_params(kernel=with_amplitudes(kernel.kernel, seen, share))
    if kernel.has_amplitude:
        return kernel
    with torch.no_grad():
        return Scaled(kernel, variance / (kernel.diagonal(x).mean().item() or 1.0))


@torch.no_grad()
def prepare_stock_kernels(kernel: Kernel, sample: Sample, variance: float) -> None:
    """Put GPyTorch's own kernels on a log scale, and start untouched values from the data."""
    sample = sample.select(kernel.positions)
    for part in kernel.parts:
        prepare_stock_kernels(part, sample, variance)
    if isinstance(kernel, Stock):
        _prepare(kernel.module, sample, variance)


def _prepare(module: Any, sample: Sample, variance: float | None, selects: bool = True) -> None:
    if selects and getattr(module, "active_dims", None) is not None:
        sample = sample.select(module.active_dims.tolist())
    for child in list(module.children()):
        _prepare(child, sample, None, selects=not isinstance(module, ScaleKernel))
    for name, raw in list(module.named_parameters(recurse=False)):
        constraint = getattr(module, f"{name}_constraint", None)
        if isinstance(constraint, GreaterThan) and constraint.enforced and raw.requires_grad:
            excess = constraint.transform(raw) - constraint.lower_bound
            start = None if raw.any() else _from_data(module, name, sample, variance)
            if start is not None:
                excess = (
                    raw.new_tensor(start) if raw.numel() > 1 else raw.new_tensor(start).median()
                )
            on_log_scale = GreaterThan(constraint.lower_bound, torch.exp, torch.log)
            module.register_constraint(name, on_log_scale.double())
            raw.copy_(excess.log())


def _from_data(module: Any, name: str, sample: Sample, variance: float | None) -> Any:
    if isinstance(module, PeriodicKernel):
        return strongest_periods(sample) if name == "raw_period_length" else None
    if name == "raw_lengthscale" and module.is_stationary:
        return column_lengthscales(sample)
    return variance if name == "raw_outputscale" else None
