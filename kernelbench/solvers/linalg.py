"""The one place that chooses how symmetric matrices are factorised.

Everything threaded runs on torch's pool, as kernels do: alternating with SciPy's pool leaves idle
threads spinning on the same cores. Matrices are row-major tensors whose lower triangle counts.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kernelbench import progress
from kernelbench.kernels.rows import spans

_RELATIVE_JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6)


class NotPositiveDefiniteError(ValueError):
    """A matrix has a negative eigenvalue that rounding cannot explain."""


def cholesky_in_place(matrix: Tensor) -> bool:
    """Replace a contiguous matrix by its lower Cholesky factor; False if there is none."""
    # LAPACK works in place on the transpose, which is column-major.
    failed = torch.empty((), dtype=torch.int32, device=matrix.device)
    torch.linalg.cholesky_ex(matrix.T, upper=True, out=(matrix.T, failed))
    return not failed


def cholesky_with_jitter(matrix: Tensor, refill: Callable[[], object], scale: float) -> float:
    """Fill and factorise ``matrix``. Returns what had to be added to its diagonal, usually 0."""
    for relative in _RELATIVE_JITTERS:
        refill()
        if relative:
            matrix.diagonal().add_(relative * scale)
        if cholesky_in_place(matrix):
            return relative * scale
    raise NotPositiveDefiniteError(
        "The kernel matrix is not positive semi-definite; try kernels.check(kernel, X)"
    )
