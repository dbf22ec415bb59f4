"""BLAS and LAPACK, in place, on float64 tensors or any rectangular part of one.

On the CPU these call SciPy's OpenBLAS, which on AMD processors is nearly twice as fast as the MKL
inside torch. They go through its C pointers, because SciPy's Python wrappers would copy a part of a
matrix, and would hold the interpreter lock. On a GPU they call torch.
"""

import ctypes
import math
from collections.abc import Callable
from ctypes import byref, c_double, c_int, c_void_p
from functools import lru_cache
from typing import Any

import torch
from scipy.linalg import cython_blas, cython_lapack
from torch import Tensor

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _routine(library: Any, name: str) -> Callable[..., None]:
    capsule = library.__pyx_capi__[name]
    return ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, _capsule_name(capsule)))


_gemm, _syrk, _trmm, _trsm = (
    _routine(cython_blas, name) for name in ("dgemm", "dsyrk", "dtrmm", "dtrsm")
)
_lauum, _potrf, _potrs, _trtri = (
    _routine(cython_lapack, name) for name in ("dlauum", "dpotrf", "dpotrs", "dtrtri")
)
#: Below this many multiplications, torch's cheaper call matters more than its slower product.
_SMALL_PRODUCT = 100_000
#: On one thread, OpenBLAS inverts a triangle without blocking up to several hundred rows.
_SMALL_TRIANGLE = 100


def _fortran(matrix: Tensor) -> tuple[bool, c_void_p, Any]:
    """Whether Fortran sees the matrix transposed, its address, and its leading dimension."""
    (rows, columns), (down, across) = matrix.shape, matrix.stride()
    if matrix.dtype == torch.float64:
        if (down == 1 or rows == 1) and (across >= rows or columns == 1):
            return False, c_void_p(matrix.data_ptr()), _int(max(across, rows, 1))
        if (across == 1 or columns == 1) and (down >= columns or rows == 1):
            return True, c_void_p(matrix.data_ptr()), _int(max(down, columns, 1))
    raise ValueError("BLAS needs a float64 matrix whose rows or columns are contiguous")


@lru_cache(maxsize=256)
def _int(value: int) -> Any:
    return byref(c_int(value))


@lru_cache(maxsize=16)
def _real(value: float) -> Any:
    return byref(c_double(value))


def multiply_into(out: Tensor, a: Tensor, b: Tensor, alpha: float = 1, beta: float = 0) -> Tensor:
    """out ← alpha · a @ b + beta · out"""
    (m, n), k = out.shape, a.shape[1]
    if m * n * k < _SMALL_PRODUCT or not out.is_cpu:
        return out.addmm_(a, b, beta=beta, alpha=alpha)
    if (a.shape, b.shape) != ((m, k), (k, n)):
        raise ValueError(f"Cannot multiply {a.shape} by {b.shape} into {out.shape}")
    transposed, *result = _fortran(out)
    (a_transposed, *first), (b_transposed, *second) = _fortran(a), _fortran(b)
    flags = [b"N" if each == transposed else b"T" for each in (a_transposed, b_transposed)]
    if transposed:  # outᵀ = bᵀaᵀ
        m, n, first, second, flags = n, m, second, first, flags[::-1]
    _gemm(*flags, _int(m), _int(n), _int(k), _real(alpha), *first, *second, _real(beta), *result)
    return out


def add_inner_products(out: Tensor, a: Tensor, alpha: float = 1) -> None:
    """out ← out + alpha · aᵀa, in the upper triangle alone. For the CPU."""
    (k, n), (as_lower, *result), (transposed, *factor) = a.shape, _fortran(out), _fortran(a)
    if out.shape != (n, n):
        raise ValueError(f"Cannot add the products of {a.shape} to {out.shape}")
    flags = b"L" if as_lower else b"U", b"N" if transposed else b"T"
    _syrk(*flags, _int(n), _int(k), _real(alpha), *factor, _real(1), *result)


def solve_triangular(lower: Tensor, right: Tensor, transposed: bool = False) -> Tensor:
    """right ← L⁻¹ right, or L⁻ᵀ right. Only the lower triangle of L is read."""
    if not right.is_cpu:
        matrix = lower.T if transposed else lower
        return torch.linalg.solve_triangular(matrix, right, upper=transposed, out=right)
    m, n = right.shape
    if lower.shape != (m, m):
        raise ValueError(f"Cannot solve {lower.shape} against {right.shape}")
    (as_upper, *triangle), (from_the_right, *solved) = _fortran(lower), _fortran(right)
    _trsm(
        b"R" if from_the_right else b"L",
        b"U" if as_upper else b"L",
        b"T" if transposed ^ as_upper ^ from_the_right else b"N",
        b"N",
        *((_int(n), _int(m)) if from_the_right else (_int(m), _int(n))),
        _real(1),
        *triangle,
        *solved,
    )
    return right


def potrf(matrix: Tensor) -> bool:
    """Replace the lower triangle by its Cholesky factor. False if it has none."""
    if not matrix.is_cpu:
        factor, failed = torch.linalg.cholesky_ex(matrix)
        matrix.copy_(factor)
        return not failed
    (as_upper, *storage), failed = _fortran(matrix), c_int()
    _potrf(b"U" if as_upper else b"L", _int(min(matrix.shape)), *storage, byref(failed))
    # OpenBLAS reports no failure for NaN or infinity, but either spreads to the last pivot.
    return not failed.value and (not matrix.numel() or 0 < matrix[-1, -1].item() < math.inf)


def potrs(factor: Tensor, columns: Tensor) -> Tensor:
    """(LLᵀ)⁻¹ columns, as a new tensor."""
    solved = columns.T.clone(memory_format=torch.contiguous_format).T
    if not factor.is_cpu:
        return solve_triangular(factor, solve_triangular(factor, solved), transposed=True)
    n, count = solved.shape
    if factor.shape != (n, n):
        raise ValueError(f"Cannot solve {factor.shape} against {solved.shape}")
    (as_upper, *triangle), (_, address, _) = _fortran(factor), _fortran(solved)
    sizes = _int(n), _int(count)
    _potrs(b"U" if as_upper else b"L", *sizes, *triangle, address, _int(n), byref(c_int()))
    return solved


def potri(factor: Tensor) -> None:
    """Replace a Cholesky factor L by the lower triangle of (LLᵀ)⁻¹ = L⁻ᵀL⁻¹."""
    if not factor.is_cpu:
        factor.copy_(torch.cholesky_inverse(factor.tril()))
        return
    trtri(factor)
    as_upper, *storage = _fortran(factor)
    _lauum(b"U" if as_upper else b"L", _int(min(factor.shape)), *storage, byref(c_int()))


def trtri(factor: Tensor) -> None:
    """Replace a lower triangle by its inverse. For the CPU."""
    (as_upper, _, leading), failed = _fortran(factor), byref(c_int())
    triangle, (down, across) = b"U" if as_upper else b"L", factor.stride()

    def at(row: int, column: int) -> tuple[c_void_p, Any]:
        return c_void_p(factor.data_ptr() + 8 * (row * down + column * across)), leading

    def invert(first: int, end: int) -> None:
        """The inverse of [[A, 0], [B, C]] is [[A⁻¹, 0], [-C⁻¹ B A⁻¹, C⁻¹]]."""
        if end - first <= _SMALL_TRIANGLE:
            _trtri(triangle, b"N", _int(end - first), *at(first, first), failed)
            return
        middle = (first + end) // 2
        invert(first, middle)
        invert(middle, end)
        sizes, sides = [_int(end - middle), _int(middle - first)], [b"R", b"L"]
        if as_upper:
            sizes, sides = sizes[::-1], sides[::-1]
        for side, corner, sign in zip(sides, (first, middle), (1, -1), strict=True):
            _trmm(
                side,
                triangle,
                b"N",
                b"N",
                *sizes,
                _real(sign),
                *at(corner, corner),
                *at(middle, first),
            )

    invert(0, min(factor.shape))
