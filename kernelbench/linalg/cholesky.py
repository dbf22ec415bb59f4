"""Factorising, inverting and solving with symmetric positive definite matrices, in place.

Only a matrix's lower triangle counts. Column-major storage is a little faster than row-major.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kernelbench import progress
from kernelbench.linalg import blas
from kernelbench.linalg.tiles import spans

#: Larger matrices go a panel at a time, so that Ctrl-C is heard. That also keeps clear of OpenBLAS
#: 0.3.30's threaded ``potrf``, which crashes from about 16,000 rows.
_ONE_CALL_ROWS = 6000
_PANEL_ROWS = 512
RELATIVE_JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6)


class NotPositiveDefiniteError(ValueError):
    """A matrix has a negative eigenvalue that rounding cannot explain."""

    def __init__(self, cause: str = "") -> None:
        super().__init__(
            cause
            or "The kernel matrix holds NaN or is not positive semi-definite; "
            "try kernels.check(kernel, X)"
        )


def cholesky_in_place(matrix: Tensor) -> bool:
    """Replace the lower triangle by its Cholesky factor; False if it has none."""
    if len(matrix) <= _ONE_CALL_ROWS:
        return blas.potrf(matrix)
    for panel in spans(len(matrix), _PANEL_ROWS):
        progress.checkpoint()
        done = matrix[panel.start :, : panel.start]
        blas.multiply_into(
            matrix[panel.start :, panel], done, matrix[panel, : panel.start].T, -1, 1
        )
        if not blas.potrf(matrix[panel, panel]):
            return False
        whiten(matrix[panel, panel], matrix[panel.stop :, panel])
    return True


def cholesky_with_jitter(
    matrix: Tensor, refill: Callable[[], object], scale: float | None = None
) -> float:
    """Fill and factorise ``matrix``. Returns what had to be added to its diagonal, usually 0.

    Jitter is relative to ``scale``, by default the mean of the diagonal.
    """
    for relative in RELATIVE_JITTERS:
        refill()
        jitter = relative and relative * (scale or matrix.diagonal().mean().item() or 1.0)
        if jitter:
            matrix.diagonal().add_(jitter)
        if cholesky_in_place(matrix):
            return jitter
    raise NotPositiveDefiniteError()


def invert_in_place(factor: Tensor) -> Tensor:
    """Replace a Cholesky factor L by the lower triangle of (LLᵀ)⁻¹.

    Working up from the last panel, each panel of the inverse is the finished corner times that
    panel of L. This is LAPACK's ``potri`` count of operations, nearly all in matrix products.
    """
    n = len(factor)
    if n <= _ONE_CALL_ROWS and factor.is_cpu:
        blas.potri(factor)
        return factor
    for panel in reversed(list(spans(n, _PANEL_ROWS))):
        progress.checkpoint()
        rest, corner = slice(panel.stop, n), factor[panel, panel]
        ratio = blas.solve_triangular(corner, factor[rest, panel].T.clone(), transposed=True)
        row = blas.multiply_into(factor[panel, rest], ratio, factor[rest, rest], -1)
        factor[rest, panel] = row.T
        blas.potri(corner)
        blas.multiply_into(mirrored(corner), ratio, row.T, -1, 1)
    return factor


def mirrored(lower: Tensor) -> Tensor:
    """Copy the lower triangle into the upper one."""
    return lower.copy_(lower.tril() + lower.tril(-1).T)


def inverse_diagonal(factor: Tensor, overwrite: bool = False) -> Tensor:
    """The diagonal of (LLᵀ)⁻¹, from a few columns of L⁻¹ at a time, or from L⁻¹ in L's place."""
    if overwrite and factor.is_cpu and len(factor) <= _ONE_CALL_ROWS:
        blas.trtri(factor)
        return torch.linalg.vector_norm(factor.T.triu_(), dim=1).square_()
    n, diagonal = len(factor), factor.new_empty(len(factor))
    for panel in spans(n, _PANEL_ROWS):
        progress.checkpoint()
        columns = factor.new_zeros(n - panel.start, panel.stop - panel.start)
        columns.diagonal().fill_(1)
        blas.solve_triangular(factor[panel.start :, panel.start :], columns)
        diagonal[panel] = columns.square_().sum(0)
    return diagonal


def whiten(factor: Tensor, rows: Tensor) -> Tensor:
    """``rows @ L⁻ᵀ``, in place."""
    return blas.solve_triangular(factor, rows.T).T


def solve(factor: Tensor, columns: Tensor) -> Tensor:
    """(LLᵀ)⁻¹ ``columns``."""
    return blas.potrs(factor, columns)


class Triangle(NamedTuple):
    """A factor, with the functions above as methods, so that one with no matrix can stand in."""

    matrix: Tensor

    def whiten(self, rows: Tensor) -> Tensor:
        return whiten(self.matrix, rows)

    def solve(self, columns: Tensor) -> Tensor:
        return solve(self.matrix, columns)

    def inverse_diagonal(self) -> Tensor:
        return inverse_diagonal(self.matrix)
