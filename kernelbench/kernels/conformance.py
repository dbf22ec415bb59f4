"""``check``: what every kernel must satisfy, tried on data."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.registry import as_kernel
from kernelbench.kernels.rows import ALL, as_rows

_TOLERANCE = 1e-9


def check(kernel: Any, X: Any = None) -> None:
    """Raise ``ValueError``, naming the property, if a kernel is not a valid one.

    Checks shape, dtype, symmetry, the diagonal, that an entry depends only on its own two rows,
    gradients against finite differences, and, unless the kernel declares ``indefinite = True``,
    that the Gram matrix is positive semi-definite.

    Parameters
    ----------
    kernel : Kernel, str or callable
    X : array-like of shape (n_rows, n_columns), optional
        By default 30 rows of 3 positive columns, with a repeated row.
    """
    if X is None:
        X = 3 * np.random.default_rng(0).random((30, 3))
        X[-1] = X[0]
    kernel = as_kernel(kernel).for_data(X)
    x = as_rows(X)[ALL]

    def require(holds: Any, problem: str) -> None:
        if not holds:
            raise ValueError(f"{kernel!r} {problem}")

    with torch.no_grad():
        split = len(x) // 3
        gram, corner = _matrix(kernel, x, x), _matrix(kernel, x[:split], x[split:])
        shapes = (len(x), len(x)), (split, len(x) - split)
        require((gram.shape, corner.shape) == shapes, "does not map n and m rows to shape (n, m)")
        require(gram.dtype == torch.float64, f"returns {gram.dtype}, not float64")
        require(gram.isfinite().all(), "returns NaN or infinity")
        slack = _TOLERANCE * gram.abs().max()
        require((gram - gram.T).abs().max() <= slack, "is not symmetric")
        require(
            (corner - gram[:split, split:]).abs().max() <= slack,
            "gives a pair of rows a value that depends on the other rows",
        )
        require(
            (kernel.diagonal(x) - gram.diagonal()).abs().max() <= slack,
            "has a diagonal that differs from its matrix's",
        )
        if not any(part.indefinite for part in kernel.walk()):
            lowest = torch.linalg.eigvalsh(gram)[0].item()
            require(
                lowest >= -slack * len(x),
                f"is not positive semi-definite (eigenvalue {lowest:.3g}); "
                "set indefinite = True on the class if that is intended",
            )
    for name, raw in kernel.named_parameters():
        if raw.requires_grad:
            require(_gradient_is_right(kernel, name, x), f"has a wrong gradient for {name}")


def _matrix(kernel: Kernel, x: Tensor, y: Tensor) -> Tensor:
    return kernel.bind(Pairs(x, y, "exact"))(ALL, ALL)


def _gradient_is_right(kernel: Kernel, name: str, x: Tensor) -> bool:
    """Compare autograd with a central difference along one random direction."""
    kernel = copy.deepcopy(kernel)
    raw = kernel.get_parameter(name)
    random = np.random.default_rng(0)
    weights = torch.from_numpy(random.normal(size=(len(x), len(x))))
    step = 1e-6 * torch.tensor(random.uniform(0.5, 1, size=raw.shape), dtype=torch.float64)
    terms = weights * _matrix(kernel, x, x)
    predicted = 0.0
    if terms.requires_grad:
        (gradient,) = torch.autograd.grad(terms.sum(), raw, materialize_grads=True)
        predicted = 2 * (gradient * step).sum().item()
    with torch.no_grad():
        raw += step
        above = _matrix(kernel, x, x)
        raw -= 2 * step
        measured = (weights * (above - _matrix(kernel, x, x))).sum().item()
        rounding = 1e-14 * terms.abs().sum().item()
    return abs(predicted - measured) <= 1e-4 * abs(measured) + rounding
