"""Sequential minimal optimisation on a stored matrix, written so that it vectorises.

Pairs are chosen by second-order gain (Fan, Chen and Lin, 2005). A search for the largest entry
does not vectorise, but a maximum of integers does: each score's float32 bits, which sort as the
score does, carry the row number in their lowest bits.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from kernelbench.solvers.svm.problem import offsets

# All of fastmath except the promise that there are no infinities.
_FAST = {"contract", "reassoc", "nsz", "arcp"}
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST)
_FLAT_CURVATURE = 1e-7


@_compiled
def _bits(score: float) -> np.int32:
    return np.float32(score).view(np.int32)


@_compiled
def _key(score: float, row: int, row_mask: np.int32) -> np.int32:
    return np.int32((_bits(score) & ~row_mask) | np.int32(row))


@_compiled
def _step_and_find_steepest(
    residual: NDArray, step: float, rising: NDArray, falling: NDArray,
    up: NDArray, level: float, row_mask: np.int32,
) -> np.int32:  # fmt: skip
    best = np.int32(-(2**31))
    for k in range(len(residual)):
        value = residual[k] - step * (rising[k] - falling[k])
        residual[k] = value
        key = _key(value + up[k] - level, k, row_mask)
        # The bits of negative numbers sort backwards.
        best = max(best, np.int32(key ^ ((key >> 31) & np.int32(2**31 - 1) & ~row_mask)))
    return best & row_mask


@_compiled
def _find_partner(
    residual: NDArray, down: NDArray, highest: float, row: NDArray,
    half_diagonal: NDArray, own: float, flat: float, row_mask: np.int32,
) -> tuple[np.int32, np.float32]:  # fmt: skip
    best, widest, zero = np.int32(0), np.int32(0), flat - flat
    for k in range(len(residual)):
        gain = highest - (residual[k] + down[k])
        gain = gain if gain > zero else zero
        curvature = own + half_diagonal[k] - row[k]
        curvature = curvature if curvature > flat else flat
        best = max(best, _key(gain * gain / curvature, k, row_mask))
        widest = max(widest, _bits(gain))
    return best & row_mask, np.int32(widest).view(np.float32)


@_compiled
def descend(
    matrix: NDArray, beta: NDArray, residual: NDArray, lower: NDArray, upper: NDArray,
    epsilon: float, tolerance: float, max_steps: int,
) -> int:  # fmt: skip
    """Improve ``beta`` in place until no pair violates by more than ``tolerance``.

    ``residual`` has the matrix's dtype, and is overwritten. Returns the number of steps.
    """
    n, real = len(beta), matrix.dtype.type
    row_mask = np.int32(2 ** int(np.ceil(np.log2(n))) - 1)
    up, down = np.empty_like(residual), np.empty_like(residual)
    half_diagonal = np.diag(matrix) * real(0.5)
    for k in range(n):
        up[k], down[k] = offsets(beta[k], lower[k], upper[k], epsilon)
    flat = real(_FLAT_CURVATURE * half_diagonal.mean() + 1e-30)
    i, j, step, level = np.int32(0), np.int32(0), 0.0, real(0)
    for steps in range(max_steps):
        i = _step_and_find_steepest(residual, real(step), matrix[i], matrix[j], up, level, row_mask)
        level = residual[i] + up[i]
        j, violation = _find_partner(
            residual, down, level, matrix[i], half_diagonal, half_diagonal[i], flat, row_mask
        )
        gain = level - (residual[j] + down[j])
        if violation <= tolerance or not gain > 0:
            return steps
        # With ε > 0 the objective has a kink at 0, where a step must stop.
        ceiling = 0.0 if epsilon > 0 and beta[i] < 0 else upper[i]
        floor = 0.0 if epsilon > 0 and beta[j] > 0 else lower[j]
        curvature = 2 * max(half_diagonal[i] + half_diagonal[j] - matrix[i, j], flat)
        step = min(gain / curvature, ceiling - beta[i], beta[j] - floor)
        beta[i] = ceiling if step == ceiling - beta[i] else min(beta[i] + step, ceiling)
        beta[j] = floor if step == beta[j] - floor else max(beta[j] - step, floor)
        up[i], down[i] = offsets(beta[i], lower[i], upper[i], epsilon)
        up[j], down[j] = offsets(beta[j], lower[j], upper[j], epsilon)
    return max_steps
