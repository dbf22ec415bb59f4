"""The one place that chooses how symmetric matrices are factorised.

Everything threaded runs on torch's pool, as kernels do: alternating with SciPy's pool leaves idle
threads spinning on the same cores. Matrices are row-major tensors whose lower triangle counts.
"""

from collections.abc import Callable

import scipy.linalg
import torch
from torch import Tensor

from kernelbench import progress
from kernelbench.linalg.tiles import spans

#: Larger matrices are factorised a panel at a time, so that Ctrl-C is heard.
_ONE_CALL_ROWS = 5000
#: Up to here panels do not pay.
_SMALL_ROWS = 400
_RELATIVE_JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6)


class NotPositiveDefiniteError(ValueError):
    """A matrix has a negative eigenvalue that rounding cannot explain."""


def cholesky_in_place(matrix: Tensor) -> bool:
    """Replace a contiguous matrix's lower triangle by its Cholesky factor; False if it has none."""
    if len(matrix) <= _ONE_CALL_ROWS:
        # LAPACK works in place on the transpose, which is column-major.
        failed = torch.empty((), dtype=torch.int32, device=matrix.device)
        torch.linalg.cholesky_ex(matrix.T, upper=True, out=(matrix.T, failed))
        return not failed
    for panel in spans(len(matrix), 512):
        progress.checkpoint()
        done = matrix[panel.start :, : panel.start]
        matrix[panel.start :, panel].addmm_(done, matrix[panel, : panel.start].T, alpha=-1)
        corner, below = matrix[panel, panel].clone(), matrix[panel.stop :, panel]
        if not cholesky_in_place(corner):
            return False
        matrix[panel, panel] = corner
        below.copy_(torch.linalg.solve_triangular(corner.T, below, upper=True, left=False))
    return True


def cholesky_with_jitter(
    matrix: Tensor, refill: Callable[[], object], scale: float | None = None
) -> float:
    """Fill and factorise ``matrix``. Returns what had to be added to its diagonal, usually 0.

    Jitter is relative to ``scale``, by default the mean of the diagonal.
    """
    for relative in _RELATIVE_JITTERS:
        refill()
        jitter = relative and relative * (scale or matrix.diagonal().mean().item() or 1.0)
        if jitter:
            matrix.diagonal().add_(jitter)
        if cholesky_in_place(matrix):
            return jitter
    raise NotPositiveDefiniteError(
        "The kernel matrix holds NaN or is not positive semi-definite; try kernels.check(kernel, X)"
    )


def invert_in_place(factor: Tensor) -> Tensor:
    """Replace a Cholesky factor L by the whole symmetric matrix (LLᵀ)⁻¹.

    Working up from the last panel, each panel of the inverse is the finished corner times that
    panel of L. This is LAPACK's ``potri`` count of operations, nearly all in matrix products, and
    it takes two thirds of the time of ``torch.cholesky_inverse``.
    """
    n = len(factor)
    if n <= _SMALL_ROWS and factor.is_cpu:
        # OpenBLAS is twice as fast on a column-major lower triangle as on the upper one.
        lower = torch.from_numpy(scipy.linalg.lapack.dpotri(factor.numpy(), lower=True)[0])
        torch.add(lower, lower.T, out=factor).diagonal().div_(2)
        return factor
    for panel in reversed(list(spans(n, 128))):
        progress.checkpoint()
        rest = slice(panel.stop, n)
        root = _inverse_of_triangle(factor[panel, panel])
        ratio = root.T @ factor[rest, panel].T
        # The corner is symmetric, and BLAS is fastest on it as a transpose.
        row = factor[panel, rest].addmm_(ratio, factor[rest, rest].T, beta=0, alpha=-1)
        factor[panel, panel] = torch.addmm(root.T @ root, ratio, row.T, alpha=-1)
        factor[rest, panel] = row.T
    return factor


def inverse_diagonal(factor: Tensor) -> Tensor:
    """The diagonal of (LLᵀ)⁻¹, from a few columns of L⁻¹ at a time."""
    panels = list(spans(len(factor), 512))
    roots = [_inverse_of_triangle(factor[panel, panel]) for panel in panels]
    diagonal = factor.new_empty(len(factor))
    for number, own in enumerate(panels):
        progress.checkpoint()
        columns = factor.new_empty(len(factor), own.stop - own.start)
        columns[own] = roots[number]
        for panel, root in zip(panels[number + 1 :], roots[number + 1 :], strict=True):
            known = slice(own.start, panel.start)
            columns[panel] = -root @ (factor[panel, known] @ columns[known])
        diagonal[own] = columns[own.start :].square().sum(0)
    return diagonal


def _inverse_of_triangle(lower: Tensor) -> Tensor:
    identity = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False)


def whiten(factor: Tensor, rows: Tensor) -> Tensor:
    """``rows @ L⁻ᵀ``, in place."""
    return torch.linalg.solve_triangular(factor.T, rows, upper=True, left=False, out=rows)


def solve(factor: Tensor, columns: Tensor) -> Tensor:
    """(LLᵀ)⁻¹ ``columns``, without the copy of L that ``torch.cholesky_solve`` makes."""
    half = torch.linalg.solve_triangular(factor, columns, upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)
