"""One machine's dual: screen, solve the undecided rows, certify, and repeat if any row violates."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.gram import BlockGram, Gram
from kernelbench.linalg.threads import quiet_blas
from kernelbench.solvers.svm.definite import require_finite
from kernelbench.solvers.svm.iterate import Iterate
from kernelbench.solvers.svm.problem import TARGET_GAP, WORST_GAP, Problem, Solution
from kernelbench.solvers.svm.reduced import Reduced, rounding_errors
from kernelbench.solvers.svm.screen import screen, screen_each

#: Asked of cvxopt in the first round, in later ones, and after each setback.
_ACCURACIES = (3e-8, 1e-10, 1e-12, 1e-14)
#: Rounds in a row without progress, at which to give up.
_PATIENCE = 3
#: The same, when a round can hold only some of the free rows.
_PATIENCE_IF_CROWDED = 30


def solve_in_rounds(problem: Problem, gram: Gram, memory: float, start: NDArray | None) -> Solution:
    """The best solution that float64 allows. The caller judges whether its gap is small enough."""
    require_finite(gram.diagonal)
    # The sums of β are fixed, so a shift of y moves only the intercepts. Removing it saves digits.
    shift = (problem.y.max() + problem.y.min()) / 2
    best = _solve_centred(replace(problem, y=problem.y - shift), gram, memory, start)
    return replace(best, intercepts=best.intercepts + shift, residual=best.residual + shift)


def _solve_centred(problem: Problem, gram: Gram, memory: float, start: NDArray | None) -> Solution:
    if not problem.totals.any() and np.ptp(problem.y) <= 2 * problem.epsilon:
        return problem.certificate(np.zeros(len(problem)), problem.y, np.zeros(1))
    beta = problem.feasible(start)
    with quiet_blas:
        screened = screen(problem, gram, beta, memory)
    point = Iterate(problem, gram, beta, screened.residual, memory)
    # Rows that lie on the margin without being free take more accuracy to tell apart.
    is_degenerate = len(screened.rows) > 100 + 1.3 * problem.count_free(beta)
    finished = point.solve(screened.rows, screened.radius[0], _ACCURACIES[is_degenerate])
    history = _History(point.certify(), point.objective())
    history.setbacks += not finished
    while not _is_done(point, history):
        progress.report(f"duality gap {history.best.gap:.0e}")
        is_fine = point.is_at_rounding() or (finished and not history.idle)
        if is_fine and point.has_few_violators():
            finished = point.polish()
        else:
            accuracy = _ACCURACIES[min(1 + history.setbacks, len(_ACCURACIES) - 1)]
            rows, radius = point.undecided(history.setbacks > 0, screened.is_low_rank)
            finished = point.solve(rows, radius, accuracy)
        history.add(point.certify(), point, finished)
    return history.best


@dataclass
class _History:
    """The best solution so far, and how the rounds have been going."""

    best: Solution
    lowest_objective: float
    #: Rounds in a row without progress.
    idle: int = 0
    #: All rounds without progress, and any whose polishing ran out of time.
    setbacks: int = 0

    def add(self, latest: Solution, point: Iterate, finished: bool) -> None:
        # The gap may rise for a while as new rows come in, but then the objective is falling.
        objective = point.objective()
        is_falling = objective + point.objective_rounding() < self.lowest_objective
        advanced = is_falling or latest.gap < self.best.gap / 2
        self.idle = 0 if advanced else self.idle + 1
        self.setbacks += not (advanced and finished)
        self.lowest_objective = min(self.lowest_objective, objective)
        if latest.gap < max(self.best.gap, TARGET_GAP):
            self.best = latest


def _is_done(point: Iterate, history: _History) -> bool:
    if history.best.gap <= TARGET_GAP:
        # With a tiny C almost any β has a small gap, so go on for as long as that is easy.
        return history.setbacks > 0 or point.is_stationary()
    if point.objective_rounding() > 100 * WORST_GAP * abs(history.lowest_objective):
        return True  # No more work could certify it.
    if point.is_at_rounding() and history.best.gap > 10 * TARGET_GAP:
        return history.idle > 0
    return history.idle > (_PATIENCE_IF_CROWDED if point.is_crowded() else _PATIENCE)


def solve_together(
    problem: Problem, gram: BlockGram, start: NDArray | None
) -> tuple[Solution, NDArray]:
    """One round for many small machines, in one programme. Tells which of them it certified."""
    require_finite(gram.diagonal)
    beta = problem.feasible(start)
    rows, radius, residual, _ = screen_each(problem, gram, beta)
    rounding = rounding_errors(problem, gram.diagonal, beta, residual)
    reduced = Reduced.of(problem, beta, rounding, rows, gram.dense(rows), residual[rows])
    beta[rows] = reduced.solved(radius, problem.span(residual), _ACCURACIES[0]).beta
    residual = require_finite(problem.y - gram.dot(beta))
    solution = problem.certificate(beta, residual)
    is_stationary = problem.derivatives(beta, residual).violations <= 100 * rounding
    return solution, (solution.gaps <= TARGET_GAP) & is_stationary
