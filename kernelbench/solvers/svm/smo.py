"""Sequential minimal optimisation on a stored matrix, written so that it vectorises.

Pairs are chosen by second-order gain (Fan, Chen and Lin, 2005). A search for the largest entry
does not vectorise, but a maximum of integers does: each score's float32 bits, which sort as the
score does, carry the row number in their lowest bits.
"""

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled
from kernelbench.linalg.explicit import block_at
from kernelbench.linalg.vectors import gather
from kernelbench.solvers.svm.problem import offsets

_FLAT_CURVATURE = 1e-7


@compiled
def _bits(score: float) -> np.int32:
    return np.float32(score).view(np.int32)


@compiled
def _key(score: float, row: int, row_mask: np.int32) -> np.int32:
    return np.int32((_bits(score) & ~row_mask) | np.int32(row))


@compiled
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


@compiled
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


@compiled
def _fetch(matrix: NDArray, source: tuple[NDArray, NDArray], row: int) -> bool:
    """From some rows of a stored matrix, less a constant, which would take float32's digits."""
    values, rows = source
    gather(values, rows[row : row + 1], rows, values[rows[0], rows[0]], matrix[row : row + 1])
    return True


@compiled
def descend(
    matrix: NDArray, source: tuple[NDArray, NDArray] | None, beta: NDArray, residual: NDArray,
    lower: NDArray, upper: NDArray, epsilon: float, starts: NDArray,
    tolerance: float, max_steps: int,
) -> int:  # fmt: skip
    """Improve ``beta`` in place until no pair violates by more than ``tolerance``.

    ``residual`` has the matrix's dtype, and is overwritten. The groups, which begin at ``starts``,
    take steps in turn. With a ``source``, the matrix begins with only its diagonal and its first
    row, and others are fetched when they are needed. Returns the number of steps.
    """
    n, n_groups, real = len(beta), len(starts) - 1, matrix.dtype.type
    row_mask = np.int32(2 ** int(np.ceil(np.log2(n))) - 1)
    # Each group sees the other's rows as unable to move.
    ups, downs = np.full((n_groups, n), real(-np.inf)), np.full((n_groups, n), real(np.inf))
    half_diagonal, flat = np.empty_like(residual), real(1e-30)
    for group in range(n_groups):
        for k in range(starts[group], starts[group + 1]):
            ups[group, k], downs[group, k] = offsets(beta[k], lower[k], upper[k], epsilon)
            half_diagonal[k] = matrix[k, k] / 2
            flat += real(_FLAT_CURVATURE * (matrix[k, k] + matrix[0, 0] - 2 * matrix[0, k]) / n)
    flat = real(max(flat, 1e-30))
    i, j, step, idle = np.int32(0), np.int32(0), 0.0, 0
    levels, is_fetched = np.zeros(n_groups, matrix.dtype), np.zeros(n, np.bool_)
    for steps in range(max_steps):
        group = steps % n_groups
        up, down = ups[group], downs[group]
        i = _step_and_find_steepest(
            residual, real(step), matrix[i], matrix[j], up, levels[group], row_mask
        )
        if source is not None and not is_fetched[i]:
            is_fetched[i] = _fetch(matrix, source, i)
        level = residual[i] + up[i]
        j, violation = _find_partner(
            residual, down, level, matrix[i], half_diagonal, half_diagonal[i], flat, row_mask
        )
        gain = level - (residual[j] + down[j])
        if violation <= tolerance or not gain > 0:
            j, step, idle = i, 0.0, idle + 1
            if idle == n_groups:
                return steps
            continue
        if source is not None and not is_fetched[j]:
            is_fetched[j] = _fetch(matrix, source, j)
        levels[group], idle = level, 0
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


@compiled
def descend_each(
    values: NDArray, rows: NDArray, work: NDArray, beta: NDArray, errors: NDArray,
    lower: NDArray, upper: NDArray, epsilon: float, starts: NDArray, width: int,
    tolerances: NDArray, max_steps: NDArray,
) -> None:  # fmt: skip
    """As ``descend``, for each machine on its ``rows`` of a stored matrix.

    ``work`` can hold the largest machine's matrix, and sets the precision.
    """
    for machine in np.flatnonzero(max_steps):
        own_starts = starts[machine * width : (machine + 1) * width + 1]
        own = slice(own_starts[0], own_starts[-1])
        matrix, first = block_at(work, 0, own.stop - own.start), rows[own.start]
        _fetch(matrix, (values, rows[own]), np.int32(0))
        for k, row in enumerate(rows[own]):
            matrix[k, k] = values[row, row] - values[first, first]
        descend(
            matrix, (values, rows[own]), beta[own], errors[own].astype(work.dtype), lower[own],
            upper[own], epsilon, own_starts - own.start, tolerances[machine], max_steps[machine],
        )  # fmt: skip
