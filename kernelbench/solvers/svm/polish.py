"""Step 3: take cvxopt's answer to the exact optimum, by active-set steps.

Usually that changes only the last digits. Where K is nearly singular, many β have almost the same
objective, and some may move by a tenth of C.

With the other variables on their bounds, the free ones solve a linear system. A step towards its
solution stops where a variable meets a bound, so the objective never rises and nothing cycles.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.bordered import BorderedSystem
from kernelbench.linalg.gram import ExplicitGram, Solver
from kernelbench.solvers.svm.problem import Problem

#: Below this many free rows, a new factorisation costs less than the extra refinements.
_WORTH_REUSING = 600


def polish(
    problem: Problem,
    gram: ExplicitGram,
    beta: NDArray,
    residual: NDArray,
    total: float,
    rounding: float,
    most_steps: int,
    nearly: Solver | None,
) -> tuple[NDArray, bool]:
    """Improve ``beta``, which comes to sum to ``total``. Tells whether it reached the optimum.

    ``nearly`` is cvxopt's last factorisation, which is tried first as it is often close enough.
    """
    point = _Point(problem, gram, beta.copy(), residual.copy(), np.sign(beta), total, rounding)
    free = problem.is_free(beta)
    nearly = nearly if np.count_nonzero(free) > _WORTH_REUSING else None
    for _ in range(most_steps):
        progress.checkpoint()
        if len(rows := np.flatnonzero(free)):
            solver = _restricted(nearly, rows, len(free)) if nearly else _exact(gram, rows)
            blocked, settled = point.move(rows, solver)
            free[blocked] = False
            if len(blocked) or (nearly and not settled):
                nearly = None
                continue
        if not len(released := point.release(free)):
            return balanced(problem, point.beta, total), True
        free[released], nearly = True, None
    return balanced(problem, point.beta, total), False


def _exact(gram: ExplicitGram, rows: NDArray) -> Solver:
    # The ridge lets repeated rows and low ranks factorise; refinement takes its effect away.
    ridge = 1e-15 * len(rows) * gram.diagonal.max() + 1e-100
    return gram.subset(rows).solver(np.full(len(rows), ridge))


def _restricted(solver: Solver, rows: NDArray, size: int) -> Solver:
    return lambda vector: solver(np.bincount(rows, vector, size))[rows]


@dataclass(frozen=True)
class _Point:
    """β and its residuals, which change in place. ``direction`` is the side of 0 that β is on."""

    problem: Problem
    gram: ExplicitGram
    beta: NDArray
    residual: NDArray
    direction: NDArray
    total: float
    rounding: float

    def move(self, rows: NDArray, solver: Solver) -> tuple[NDArray, bool]:
        """Refine these rows. Returns any that met a bound, and whether the rest have settled."""
        problem, beta, direction = self.problem, self.beta, self.direction[rows]
        lower, upper = problem.lower[rows], problem.upper[rows]
        # A row that ends a rounding error inside the margin costs C times that error, and outside
        # it only β times. Where C is far above β, aim just outside.
        far_from_bound = np.abs(beta[rows]) < 1e-3 * (upper - lower)
        target = direction * (problem.epsilon - self.rounding * far_from_bound)
        if problem.epsilon:
            lower, upper = np.where(direction > 0, 0, lower), np.where(direction > 0, upper, 0)
        system = BorderedSystem(solver, len(rows))
        last = np.inf
        while True:
            errors = self.residual[rows] - target
            errors -= errors.mean()
            size = np.abs(errors).max()
            if last < np.inf and not self.rounding / 4 < size < last / 10:
                return rows[:0], size <= 4 * self.rounding
            last, step = size, system.solve(errors)[0]
            # The first correction may be large, and this one takes away its rounding.
            step = system.with_total(step, self.total - beta.sum())[0]
            if len(blocked := self._step(rows, step, np.where(step > 0, upper, lower))):
                return blocked, False

    def _step(self, rows: NDArray, step: NDArray, limit: NDArray) -> NDArray:
        """Go as far along ``step`` as the limits allow, and return the rows that reach theirs."""
        before = self.beta[rows]
        room = np.divide(limit - before, step, out=np.full(len(rows), np.inf), where=step != 0)
        length = min(1.0, room.min())
        moved = before + length * step
        blocked = np.abs(moved - limit) <= 1e-14 * np.maximum(np.abs(moved), np.abs(before))
        blocked |= room <= length
        self.beta[rows] = np.where(blocked, limit, moved)
        self.residual[:] -= self.gram.dot(
            np.bincount(rows, self.beta[rows] - before, len(self.beta))
        )
        return rows[blocked]

    def release(self, free: NDArray) -> NDArray:
        """The rows that most want to leave their bounds; none at the optimum."""
        problem, beta = self.problem, self.beta
        derivatives, shortfall = problem.derivatives(beta, self.residual), self.total - beta.sum()
        if not free.any() and abs(shortfall) > 1e-14 * np.abs(beta).max():
            rising = np.full(len(beta), shortfall > 0)
            released = np.array(
                [derivatives.up.argmax() if shortfall > 0 else derivatives.down.argmin()]
            )
        else:
            on_margin = (self.residual - problem.epsilon * self.direction)[free]
            level = on_margin.mean() if free.any() else derivatives.intercept
            rising = derivatives.up > level
            violations = np.where(
                free, 0, np.maximum(derivatives.up - level, level - derivatives.down)
            )
            released = np.flatnonzero(violations > max(4 * self.rounding, violations.max() / 10))
        at_zero = released[beta[released] == 0]
        self.direction[at_zero] = np.where(rising[at_zero], 1.0, -1.0)
        return released


def balanced(problem: Problem, beta: NDArray, total: float) -> NDArray:
    """Restore the sum, since the certificate holds only for a feasible β."""
    shortfall = total - beta.sum()
    if abs(shortfall) <= 1e-14 * np.abs(beta).sum():
        return beta
    room = (problem.upper if shortfall > 0 else problem.lower) - beta
    among_free = np.where(problem.is_free(beta), room, 0)
    room = among_free if abs(among_free.sum()) >= abs(shortfall) else room
    return (beta + room * (shortfall / room.sum())).clip(problem.lower, problem.upper)
