"""Step 3: take cvxopt's answer to the last digits with a few active-set steps.

With the other variables on their bounds, the free ones solve a linear system. A step towards its
solution stops where a variable meets a bound, so the objective never rises and nothing cycles.
"""

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.solvers.svm.gram import ExplicitGram, Inverse
from kernelbench.solvers.svm.problem import Problem

_REFINEMENTS = 3


def polish(
    problem: Problem,
    gram: ExplicitGram,
    beta: NDArray,
    residual: NDArray,
    total: float,
    rounding: float,
    most_steps: int,
) -> tuple[NDArray, bool]:
    """Improve ``beta``, which comes to sum to ``total``. Tells whether it reached the optimum."""
    beta, residual = beta.copy(), residual.copy()
    direction = np.sign(beta)
    free = problem.is_free(beta)
    for _ in range(most_steps):
        progress.checkpoint()
        rows = np.flatnonzero(free)
        if len(rows):
            blocked = _move(problem, gram, beta, residual, rows, direction[rows], total, rounding)
            if len(blocked):
                free[blocked] = False
                continue
        slopes = problem.slopes(beta, residual)
        shortfall = total - beta.sum()
        if not len(rows) and abs(shortfall) > 1e-14 * np.abs(beta).max():
            rising = np.full(len(beta), shortfall > 0)
            released = np.array([slopes.up.argmax() if shortfall > 0 else slopes.down.argmin()])
        else:
            on_margin = residual[rows] - problem.epsilon * direction[rows]
            level = on_margin.mean() if len(rows) else slopes.intercept
            rising = slopes.up > level
            pressure = np.where(free, 0, np.maximum(slopes.up - level, level - slopes.down))
            if pressure.max() <= 4 * rounding:
                return balanced(problem, beta, total), True
            released = np.flatnonzero(pressure > max(4 * rounding, pressure.max() / 10))
        free[released] = True
        at_zero = released[beta[released] == 0]
        direction[at_zero] = np.where(rising[at_zero], 1.0, -1.0)
    return balanced(problem, beta, total), False


def _move(
    problem: Problem,
    gram: ExplicitGram,
    beta: NDArray,
    residual: NDArray,
    rows: NDArray,
    direction: NDArray,
    total: float,
    rounding: float,
) -> NDArray:
    """Move ``beta[rows]`` towards their optimum, in place. Returns the rows that met a bound."""
    lower, upper = problem.lower[rows], problem.upper[rows]
    # A row that ends a rounding error inside the margin costs C times that error, and outside
    # it only β times. Where C is far above β, aim just outside.
    slack = np.abs(beta[rows]) < 1e-3 * (upper - lower)
    target = direction * (problem.epsilon - rounding * slack)
    if problem.epsilon:
        lower, upper = np.where(direction > 0, 0, lower), np.where(direction > 0, upper, 0)
    # The ridge lets repeated rows and low ranks factorise; refinement takes its effect away.
    ridge = 1e-15 * len(rows) * gram.diagonal.max() + 1e-100
    inverse: Inverse = gram.subset(rows).inverse(np.full(len(rows), ridge))
    balance = inverse(np.ones(len(rows)))
    balance /= balance.sum()
    for refinement in range(_REFINEMENTS):
        errors = residual[rows] - target
        errors -= errors.mean()
        if refinement and np.abs(errors).max() <= rounding / 4:
            break
        step = inverse(errors)
        step -= step.sum() * balance
        step += (total - beta.sum() - step.sum()) * balance
        limit = np.where(step > 0, upper, lower)
        room = np.divide(limit - beta[rows], step, out=np.full(len(rows), np.inf), where=step != 0)
        length = min(1.0, room.min())
        moved = (beta[rows] + length * step).clip(lower, upper)
        blocked = np.abs(moved - limit) <= 1e-14 * np.abs(moved).clip(np.abs(beta[rows]))
        blocked |= room <= length
        change = np.zeros_like(beta)
        change[rows] = np.where(blocked, limit, moved) - beta[rows]
        beta[rows] = np.where(blocked, limit, moved)
        residual -= gram.dot(change)
        if blocked.any():
            return rows[blocked]
    return rows[:0]


def balanced(problem: Problem, beta: NDArray, total: float) -> NDArray:
    """Restore the sum, since the certificate holds only for a feasible β."""
    shortfall = total - beta.sum()
    if abs(shortfall) <= 1e-14 * np.abs(beta).sum():
        return beta
    room = (problem.upper if shortfall > 0 else problem.lower) - beta
    among_free = np.where(problem.is_free(beta), room, 0)
    room = among_free if abs(among_free.sum()) >= abs(shortfall) else room
    return (beta + room * (shortfall / room.sum())).clip(problem.lower, problem.upper)
