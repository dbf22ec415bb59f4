"""Step 3: take cvxopt's answer to the exact optimum, by the active-set method.

With the other variables held, the *basic* ones solve a linear system. A step towards its solution
stops where a variable meets a bound, which then holds it. Once the basic ones have settled, the
held variable that most wants to move is released. The objective never rises.

Usually that changes only the last digits. Where K is nearly singular, many β have almost the same
objective, and there is far to go. But then few rows are basic at once, and a step is cheap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg import triangles
from kernelbench.linalg.bordered import impose_totals
from kernelbench.linalg.compiled import compiled, compiled_as_written, compiled_part
from kernelbench.linalg.explicit import DenseBlocks, block_at
from kernelbench.linalg.vectors import add_rows, gather, total
from kernelbench.solvers.svm import costs
from kernelbench.solvers.svm.problem import Problem, offsets

#: This times the number of rows and the size of K is added to its diagonal, so that repeated rows
#: and low ranks factorise. Refinement takes its effect away.
_RIDGE = 1e-16
#: Compiled code cannot hear Ctrl-C, so it returns after about this long.
_TIME_AT_ONCE = 1e8


class Polished(NamedTuple):
    beta: NDArray
    is_basic: NDArray
    #: Whether every machine reached its optimum.
    finished: bool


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
    #: The first ``size[0]`` are the basic rows, in the order of their Cholesky ``factor``.
    basic: NDArray
    size: NDArray
    factor: NDArray


def polish(
    problem: Problem, gram: DenseBlocks, beta: NDArray, residual: NDArray,
    is_basic: NDArray, rounding: NDArray, slack: NDArray, time: float,
) -> Polished:  # fmt: skip
    """Improve ``beta``, for at most this ``time`` on each machine. The result is feasible."""
    start, beta, is_basic = beta, beta.copy(), is_basic & problem.is_free(beta)
    given = problem.lower, problem.upper, problem.epsilon, problem.groups % problem.width
    state = problem.totals, beta, residual.copy(), np.sign(beta)
    ridges = _RIDGE * np.diff(gram.starts) * np.maximum.reduceat(gram.diagonal, gram.starts[:-1])
    ridges += 1e-100
    if gram.factor is None:
        sizes = rounding, slack, ridges
        finished = _polish_each(gram.values, gram.starts, *given, *state, is_basic, *sizes, time)
    else:
        n = len(beta)
        gram.factor.update(np.where(is_basic, ridges[0], np.inf))
        basic, size = np.resize(gram.factor.order, n), np.array([len(gram.factor.order)])
        machine = _Machine(
            gram.values.reshape(n, n), *given, *state,
            rounding[0], slack[0], ridges[0], basic, size, gram.factor.upper,
        )  # fmt: skip
        finished = False
        while time > 0 and not finished:
            progress.checkpoint()
            at_once = max(_TIME_AT_ONCE, 20 * costs.active_set_step(n, size[0]))
            finished, time = _iterate(machine, min(at_once, time)), time - at_once
        is_basic = np.isin(np.arange(n), basic[: size[0]], kind="table")
    if not np.isfinite(beta).all():  # K's own rounding outweighed the ridge.
        return Polished(problem.feasible(start), np.zeros_like(is_basic), False)
    return Polished(beta if finished else problem.feasible(beta), is_basic, finished)


@compiled
def _polish_each(
    values: NDArray, starts: NDArray, lower: NDArray, upper: NDArray, epsilon: float,
    groups: NDArray, totals: NDArray, beta: NDArray, residual: NDArray, direction: NDArray,
    is_basic: NDArray, rounding: NDArray, slack: NDArray, ridges: NDArray, time: float,
) -> bool:  # fmt: skip
    finished, offset, width = True, 0, len(totals) // len(ridges)
    for k in range(len(ridges)):
        own, n = slice(starts[k], starts[k + 1]), starts[k + 1] - starts[k]
        matrix, factor = block_at(values, offset, n), np.empty((n, n))
        basic, size = np.empty(n, np.int64), 0
        for row in range(n):
            basic[size], size = row, size + is_basic[own.start + row]
        gather(matrix, basic[:size], basic[:size], 0.0, factor)
        for i in range(size):
            factor[i, i] += ridges[k]
        triangles.factorise(factor, size, ridges[k])
        machine = _Machine(
            matrix, lower[own], upper[own], epsilon, groups[own],
            totals[k * width : (k + 1) * width], beta[own], residual[own], direction[own],
            rounding[k], slack[k], ridges[k], basic, np.full(1, size), factor,
        )  # fmt: skip
        finished &= _iterate(machine, time)
        is_basic[own] = False
        for row in basic[: machine.size[0]]:
            is_basic[own.start + row] = True
        offset += n * n
    return finished


@compiled_as_written
def _iterate(m: _Machine, time: float) -> bool:
    """Take active-set steps for about this time, and tell whether they reached the optimum."""
    n, last_error = len(m.beta), np.inf
    starts = np.searchsorted(m.groups, np.arange(len(m.totals) + 1))
    # As ``offsets``, but infinite for the rows that cannot be released.
    held = np.empty((2, n))
    for row in range(n):
        held[0, row], held[1, row] = offsets(m.beta[row], m.lower[row], m.upper[row], m.epsilon)
    for row in m.basic[: m.size[0]]:
        held[0, row], held[1, row] = -np.inf, np.inf
    while time > 0:
        time -= costs.active_set_step(n, m.size[0])
        shortfalls, released = _shortfalls(m, starts), -1
        _give_each_group_a_basic_row(m, held, starts, shortfalls)
        errors, levels = _errors(m)
        error = max(errors.max(), -errors.min())
        if last_error < np.inf:
            row, violation, rising = _worst_violator(m.residual, held, starts, levels)
            is_refining = max(m.rounding / 4, violation / 10) < error < last_error / 2
            if not is_refining:
                if violation <= max(4 * m.rounding, 2 * error):
                    return True
                _release(m, held, row, rising)
                (errors, _), released, error = _errors(m), row, violation
        before = m.beta[released]
        is_blocked = _step(m, held, errors, shortfalls)
        if released >= 0 and m.beta[released] == before:
            # It was released by rounding, and would be again.
            held[0, released], held[1, released] = -np.inf, np.inf
        last_error = np.inf if is_blocked else error
    return False


@compiled_part
def _shortfalls(m: _Machine, starts: NDArray) -> NDArray:
    shortfalls = m.totals.copy()
    for group in range(len(shortfalls)):
        shortfalls[group] -= total(m.beta[starts[group] : starts[group + 1]])
        shortfalls[group] *= abs(shortfalls[group]) > m.slack
    return shortfalls


@compiled_part
def _give_each_group_a_basic_row(
    m: _Machine, held: NDArray, starts: NDArray, shortfalls: NDArray
) -> None:
    """Its sum needs one. The row that is nearest to moving in the right direction will do."""
    for group in range(len(m.totals)):
        if (m.groups[m.basic[: m.size[0]]] == group).any():
            continue
        riser = faller = -1
        highest, lowest = -np.inf, np.inf
        for row in range(starts[group], starts[group + 1]):
            up, down = offsets(m.beta[row], m.lower[row], m.upper[row], m.epsilon)
            if m.residual[row] + up >= highest:
                riser, highest = row, m.residual[row] + up
            if m.residual[row] + down <= lowest:
                faller, lowest = row, m.residual[row] + down
        rising = np.isinf(lowest) or (shortfalls[group] >= 0 and np.isfinite(highest))
        _release(m, held, riser if rising else faller, rising)


@compiled_part
def _errors(m: _Machine) -> tuple[NDArray, NDArray]:
    """How far each basic row is from its group's level, and those levels."""
    basic = m.basic[: m.size[0]]
    errors, levels, counts = np.empty(len(basic)), np.zeros(2), np.zeros(2)
    for i, row in enumerate(basic):
        # A row that ends a rounding error inside the margin costs C times that error, and outside
        # it only β times. Where C is far above β, aim just outside.
        far_from_bound = abs(m.beta[row]) < 1e-3 * (m.upper[row] - m.lower[row])
        errors[i] = m.residual[row] - m.direction[row] * (m.epsilon - m.rounding * far_from_bound)
        counts[m.groups[row]] += 1
        levels[m.groups[row]] += (errors[i] - levels[m.groups[row]]) / counts[m.groups[row]]
    for i, row in enumerate(basic):
        errors[i] -= levels[m.groups[row]]
    return errors, levels


@compiled
def _worst_violator(
    residual: NDArray, held: NDArray, starts: NDArray, levels: NDArray
) -> tuple[int, float, bool]:
    """The held row that most wants to move, by how much, and whether it would rise.

    As in SMO, each violation's lowest bits carry its row, so that the search vectorises.
    """
    worst, violation, rising, row_mask = -1, 0.0, False, 2**20 - 1
    for group in range(len(starts) - 1):
        own, level, best = slice(starts[group], starts[group + 1]), levels[group], 0
        values, up, down = residual[own], held[0, own], held[1, own]
        for k in range(len(values)):
            rise, fall = values[k] - level + up[k], level - values[k] - down[k]
            bits: Any = np.float64(rise if rise > fall else fall).view(np.int64)
            best = max(best, (bits & ~row_mask) | k)
        k = best & row_mask
        rise, fall = values[k] - level + up[k], level - values[k] - down[k]
        if max(rise, fall) > violation:
            worst, violation, rising = own.start + k, max(rise, fall), rise > fall
    return worst, violation, rising


@compiled_part
def _release(m: _Machine, held: NDArray, row: int, rising: bool) -> None:
    held[0, row], held[1, row] = -np.inf, np.inf
    if m.beta[row] == 0:
        m.direction[row] = 1.0 if rising else -1.0
    column = m.matrix[row][m.basic[: m.size[0]]]
    triangles.append(m.factor, column, m.matrix[row, row] + m.ridge, m.ridge)
    m.basic[m.size[0]] = row
    m.size[0] += 1


@compiled_part
def _newton_step(m: _Machine, errors: NDArray, shortfalls: NDArray) -> NDArray:
    groups = m.groups[m.basic[: m.size[0]]]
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


@compiled_part
def _step(m: _Machine, held: NDArray, errors: NDArray, shortfalls: NDArray) -> bool:
    """Go as far along Newton's step as the bounds allow. Tells whether any row was stopped."""
    step, basic = _newton_step(m, errors, shortfalls), m.basic[: m.size[0]]
    limits, room, length = np.empty(len(basic)), np.full(len(basic), np.inf), 1.0
    for i, row in enumerate(basic):
        meets_kink = m.epsilon > 0 and step[i] * m.direction[row] < 0
        limits[i] = 0.0 if meets_kink else m.upper[row] if step[i] > 0 else m.lower[row]
        if step[i]:
            room[i] = (limits[i] - m.beta[row]) / step[i]
            length = min(length, room[i])
    before, is_stopped = m.beta[basic], np.empty(len(basic), np.bool_)
    for i, row in enumerate(basic):
        moved = before[i] + length * step[i]
        arrives = step[i] and abs(moved - limits[i]) <= 1e-14 * max(abs(before[i]), abs(moved))
        is_stopped[i] = room[i] <= length or arrives
        m.beta[row] = limits[i] if is_stopped[i] else moved
    add_rows(m.residual, before - m.beta[basic], m.matrix, basic, np.int64(0))
    for i in range(len(basic) - 1, -1, -1):
        if is_stopped[i]:
            _hold(m, held, i)
    return m.size[0] < len(basic)


@compiled_part
def _hold(m: _Machine, held: NDArray, position: int) -> None:
    row = m.basic[position]
    held[0, row], held[1, row] = offsets(m.beta[row], m.lower[row], m.upper[row], m.epsilon)
    triangles.remove(m.factor, m.size[0], position)
    m.size[0] -= 1
    for later in range(position, m.size[0]):
        m.basic[later] = m.basic[later + 1]
