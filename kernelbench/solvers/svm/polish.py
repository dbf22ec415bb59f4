"""Step 3: take cvxopt's answer to the exact optimum, by the active-set method.

With the other variables on their bounds, the free ones solve a linear system. A step towards its
solution stops where a variable meets a bound, which then holds it. Once the free ones have settled,
the variable that most wants to leave its bound is released. The objective never rises.

Usually that changes only the last digits. Where K is nearly singular, many β have almost the same
objective, and some may move by a tenth of C.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg import triangles
from kernelbench.linalg.bordered import impose_totals
from kernelbench.linalg.compiled import compiled, compiled_as_written
from kernelbench.linalg.explicit import DenseBlocks, block_at
from kernelbench.linalg.vectors import add_multiple, gather
from kernelbench.solvers.svm.problem import Problem, offsets

#: This times the number of rows and the size of K is added to its diagonal, so that repeated rows
#: and low ranks factorise. Refinement takes its effect away.
_RIDGE = 1e-15
#: Compiled code cannot hear Ctrl-C, so it returns after visiting about this many entries of K.
_ENTRIES_AT_ONCE = 2e8


class _Machine(NamedTuple):
    """One machine's problem and state. The arrays change in place."""

    matrix: NDArray
    lower: NDArray
    upper: NDArray
    epsilon: float
    groups: NDArray
    totals: NDArray
    beta: NDArray
    residual: NDArray
    #: The side of 0 that each β is on, or was released to.
    direction: NDArray
    #: The rounding error of a residual, and that of a sum of β.
    rounding: float
    slack: float
    ridge: float
    #: The first ``size[0]`` are the free rows, in the order of their Cholesky ``factor``.
    free: NDArray
    size: NDArray
    factor: NDArray


def polish(
    problem: Problem, gram: DenseBlocks, beta: NDArray, residual: NDArray,
    rounding: NDArray, slack: NDArray, most_steps: int,
) -> tuple[NDArray, bool]:  # fmt: skip
    """A better, feasible β, and whether it is the optimum of every machine."""
    beta, is_free = beta.copy(), problem.is_free(beta)
    given = problem.lower, problem.upper, problem.epsilon, problem.groups % problem.width
    state = beta, residual.copy(), np.sign(beta)
    ridges = _RIDGE * np.diff(gram.starts) * np.maximum.reduceat(gram.diagonal, gram.starts[:-1])
    ridges += 1e-100
    if gram.factor is None:
        sizes = rounding, slack, ridges
        finished = _polish_each(
            gram.values, gram.starts, *given, problem.totals, *state, is_free, *sizes, most_steps
        )
        return beta if finished else problem.feasible(beta), finished

    n = len(beta)
    gram.factor.update(np.where(is_free, ridges[0], np.inf))
    free, size = np.resize(gram.factor.order, n), np.array([len(gram.factor.order)])
    machine = _Machine(
        gram.values.reshape(n, n), *given, problem.totals, *state,
        rounding[0], slack[0], ridges[0], free, size, gram.factor.upper,
    )  # fmt: skip
    finished, at_once = False, int(20 + _ENTRIES_AT_ONCE / n**2)
    while most_steps > 0 and not finished:
        progress.checkpoint()
        finished, most_steps = _iterate(machine, min(at_once, most_steps)), most_steps - at_once
    return beta if finished else problem.feasible(beta), finished


@compiled
def _polish_each(
    values: NDArray, starts: NDArray, lower: NDArray, upper: NDArray, epsilon: float,
    groups: NDArray, totals: NDArray, beta: NDArray, residual: NDArray, direction: NDArray,
    is_free: NDArray, rounding: NDArray, slack: NDArray, ridges: NDArray, most_steps: int,
) -> bool:  # fmt: skip
    finished, offset, width = True, 0, len(totals) // len(ridges)
    for k in range(len(ridges)):
        own, n = slice(starts[k], starts[k + 1]), starts[k + 1] - starts[k]
        matrix, factor = block_at(values, offset, n), np.empty((n, n))
        free, size = np.empty(n, np.int64), 0
        for row in range(n):
            free[size], size = row, size + is_free[own.start + row]
        gather(matrix, free[:size], free[:size], 0.0, factor)
        for i in range(size):
            factor[i, i] += ridges[k]
        triangles.factorise(factor, size, ridges[k])
        machine = _Machine(
            matrix, lower[own], upper[own], epsilon, groups[own],
            totals[k * width : (k + 1) * width], beta[own], residual[own], direction[own],
            rounding[k], slack[k], ridges[k], free, np.full(1, size), factor,
        )  # fmt: skip
        finished &= _iterate(machine, most_steps)
        offset += n * n
    return finished


@compiled_as_written
def _iterate(m: _Machine, most_steps: int) -> bool:
    """Take active-set steps, and tell whether they reached the optimum."""
    last_error = np.inf
    # A row that falls straight back onto its bound was released by rounding, and would be again.
    is_stuck, released = np.zeros(len(m.beta), np.bool_), -1
    for _ in range(most_steps):
        shortfalls = _shortfalls(m)
        _give_each_group_a_free_row(m, shortfalls)
        errors, levels = _errors(m)
        error = max(errors.max(), -errors.min())
        row, violation, rising = _worst_violator(m, levels, is_stuck)
        is_refining = max(m.rounding / 4, violation / 10) < error < last_error / 2
        if last_error < np.inf and not is_refining:
            if violation <= max(4 * m.rounding, 2 * error):
                return True
            _release(m, row, rising)
            last_error, released = np.inf, row
            continue
        before = m.beta[released]
        is_blocked = _step(m, errors, shortfalls)
        if released >= 0 and is_blocked and m.beta[released] == before:
            is_stuck[released] = not (m.free[: m.size[0]] == released).any()
        last_error, released = np.inf if is_blocked else error, -1
    return False


@compiled_as_written
def _shortfalls(m: _Machine) -> NDArray:
    shortfalls = m.totals.copy()
    for row in range(len(m.beta)):
        shortfalls[m.groups[row]] -= m.beta[row]
    for group in range(len(shortfalls)):
        shortfalls[group] *= abs(shortfalls[group]) > m.slack
    return shortfalls


@compiled_as_written
def _give_each_group_a_free_row(m: _Machine, shortfalls: NDArray) -> None:
    """Its sum needs one. The row that is nearest to moving in the right direction will do."""
    for group in range(len(m.totals)):
        if (m.groups[m.free[: m.size[0]]] == group).any():
            continue
        riser = faller = -1
        highest, lowest = -np.inf, np.inf
        for row in range(len(m.beta)):
            up, down = offsets(m.beta[row], m.lower[row], m.upper[row], m.epsilon)
            if m.groups[row] == group and m.residual[row] + up >= highest:
                riser, highest = row, m.residual[row] + up
            if m.groups[row] == group and m.residual[row] + down <= lowest:
                faller, lowest = row, m.residual[row] + down
        rising = np.isinf(lowest) or (shortfalls[group] >= 0 and np.isfinite(highest))
        _release(m, riser if rising else faller, rising)


@compiled_as_written
def _errors(m: _Machine) -> tuple[NDArray, NDArray]:
    """How far each free row is from its group's level, and those levels."""
    free = m.free[: m.size[0]]
    errors, levels, counts = np.empty(len(free)), np.zeros(2), np.zeros(2)
    for i, row in enumerate(free):
        # A row that ends a rounding error inside the margin costs C times that error, and outside
        # it only β times. Where C is far above β, aim just outside.
        far_from_bound = abs(m.beta[row]) < 1e-3 * (m.upper[row] - m.lower[row])
        errors[i] = m.residual[row] - m.direction[row] * (m.epsilon - m.rounding * far_from_bound)
        counts[m.groups[row]] += 1
        levels[m.groups[row]] += (errors[i] - levels[m.groups[row]]) / counts[m.groups[row]]
    for i, row in enumerate(free):
        errors[i] -= levels[m.groups[row]]
    return errors, levels


@compiled_as_written
def _worst_violator(m: _Machine, levels: NDArray, is_stuck: NDArray) -> tuple[int, float, bool]:
    """The held row that most wants to move, by how much, and whether it would rise."""
    skipped = is_stuck.copy()
    for row in m.free[: m.size[0]]:
        skipped[row] = True
    worst, violation, rising = -1, 0.0, False
    for row in range(len(m.beta)):
        up, down = offsets(m.beta[row], m.lower[row], m.upper[row], m.epsilon)
        error = m.residual[row] - levels[m.groups[row]]
        if max(error + up, -error - down) > violation and not skipped[row]:
            worst, violation, rising = row, max(error + up, -error - down), error + up > 0
    return worst, violation, rising


@compiled_as_written
def _release(m: _Machine, row: int, rising: bool) -> None:
    if m.beta[row] == 0:
        m.direction[row] = 1.0 if rising else -1.0
    column = m.matrix[row][m.free[: m.size[0]]]
    triangles.append(m.factor, column, m.matrix[row, row] + m.ridge, m.ridge)
    m.free[m.size[0]] = row
    m.size[0] += 1


@compiled_as_written
def _newton_step(m: _Machine, errors: NDArray, shortfalls: NDArray) -> NDArray:
    groups = m.groups[m.free[: m.size[0]]]
    of_ones = np.zeros((len(m.totals), len(groups)))
    for i, group in enumerate(groups):
        of_ones[group, i] = 1
    for column in of_ones:
        triangles.solve(m.factor, column)
    triangles.solve(m.factor, errors)
    for _ in range(2):  # The first correction may be large, and the second removes its rounding.
        impose_totals(errors, of_ones, groups, shortfalls)
    for group in range(len(m.totals)):
        (own,) = np.nonzero(groups == group)
        if len(own) == 1:  # Rounding must not push a lone row off the bound that it may rest on.
            errors[own[0]] = shortfalls[group]
    return errors


@compiled_as_written
def _step(m: _Machine, errors: NDArray, shortfalls: NDArray) -> bool:
    """Go as far along Newton's step as the bounds allow. Tells whether any row was stopped."""
    step, free = _newton_step(m, errors, shortfalls), m.free[: m.size[0]]
    limits, room, length = np.empty(len(free)), np.full(len(free), np.inf), 1.0
    for i, row in enumerate(free):
        meets_kink = m.epsilon > 0 and step[i] * m.direction[row] < 0
        limits[i] = 0.0 if meets_kink else m.upper[row] if step[i] > 0 else m.lower[row]
        if step[i]:
            room[i] = (limits[i] - m.beta[row]) / step[i]
            length = min(length, room[i])
    for i in range(len(free) - 1, -1, -1):
        row, before = free[i], m.beta[free[i]]
        moved = before + length * step[i]
        arrives = moved != before and abs(moved - limits[i]) <= 1e-14 * max(abs(before), abs(moved))
        if room[i] <= length or arrives:
            moved = limits[i]
            triangles.remove(m.factor, m.size[0], i)
            m.size[0] -= 1
            for later in range(i, m.size[0]):
                free[later] = free[later + 1]
        if moved != before:
            m.beta[row] = moved
            add_multiple(m.residual, before - moved, m.matrix[row])
    return m.size[0] < len(free)
