"""The dual solver: screen, solve the undecided rows, certify, and repeat if any row violates."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.explicit import DenseBlocks, ExplicitGram, FeatureGram
from kernelbench.linalg.gram import BlockGram, Gram
from kernelbench.linalg.low_rank import low_rank
from kernelbench.solvers.svm import costs, screen, selection
from kernelbench.solvers.svm.problem import NotCertifiedError, Problem, Solution
from kernelbench.solvers.svm.reduced import Reduced, rounding_errors
from kernelbench.solvers.threads import quiet_blas

TARGET_GAP, WORST_GAP = 1e-9, 1e-6
#: With a tiny C the gap is small for almost any β, so violations must be within this too.
_TARGET_VIOLATION = 1e-9
#: Asked of cvxopt after each setback. The first is nearly always enough for polishing to finish.
_ACCURACIES = (3e-8, 1e-10, 1e-12, 1e-14)
#: Rounds without progress; ten times as many when each can hold only some of the free rows.
_PATIENCE = 3
_MOST_ROUNDS = 1000


def solve(problem: Problem, gram: Gram, memory: float, start: NDArray | None = None) -> Solution:
    """One machine's certified solution. ``memory`` is in bytes."""
    _require_finite(gram.diagonal)
    if np.isinf(problem.upper).any():
        return _hard_margin(problem, gram, memory)
    # The sums of β are fixed, so a shift of y moves only the intercepts. Removing it saves digits.
    shift = (problem.y.max() + problem.y.min()) / 2
    best = _solve_centred(replace(problem, y=problem.y - shift), gram, memory, start)
    if not best.gap <= WORST_GAP:
        raise NotCertifiedError(
            f"The SVM could not be certified in float64 (relative duality gap {best.gap:.1e}). "
            f"The likely cause is the scale of the data: kernel values reach "
            f"{gram.diagonal.max():.1e} with C = {problem.upper.max():.1e}. Standardise X, lower "
            'C, or if the kernel has a gamma, take that from the data with gamma="scale".'
        )
    return replace(best, intercepts=best.intercepts + shift, residual=best.residual + shift)


def _solve_centred(problem: Problem, gram: Gram, memory: float, start: NDArray | None) -> Solution:
    if not problem.totals.any() and np.ptp(problem.y) <= 2 * problem.epsilon:
        return problem.certificate(np.zeros(len(problem)), problem.y, np.zeros(1))
    beta = problem.feasible(start)
    with quiet_blas:
        screened = screen.screen(problem, gram, beta, memory)
    # A reduced problem holds its matrix and a factor.
    capacity = len(problem) if isinstance(gram, FeatureGram) else int((memory / 16) ** 0.5)
    rounds, record = _Rounds(problem, gram, beta, capacity), _Record()
    finished = rounds.solve(screened.rows, screened.radius[0], _ACCURACIES[0])
    for _ in range(_MOST_ROUNDS):
        latest = rounds.certify()
        if DEBUG:
            print(
                f"  gap {latest.gap:.1e} viol {rounds.derivatives.violation:.1e} nviol {rounds._violators()} free {problem.is_free(beta).sum()} sv {np.count_nonzero(beta)} fin {finished} t={1000 * (time.perf_counter() - T0[0]):.1f}"
            )
        progress.report(f"duality gap {latest.gap:.0e}")
        if latest.gap <= TARGET_GAP and rounds.is_stationary():
            return latest
        record.add(latest, finished)
        patience = 0 if rounds.is_at_rounding() else _PATIENCE * (10 if rounds.is_crowded() else 1)
        if record.idle > patience:
            break
        if finished and not record.idle and rounds.has_few_violators():
            finished = rounds.polish()
        else:
            accuracy = _ACCURACIES[min(record.setbacks, len(_ACCURACIES) - 1)]
            finished = rounds.solve(*rounds.undecided(record.setbacks > 0), accuracy)
    assert record.best is not None
    return record.best


import time

DEBUG, T0 = False, [0.0]


def solve_together(
    problem: Problem, gram: BlockGram, start: NDArray | None
) -> tuple[Solution, NDArray]:
    """One round for many small machines, in one programme. Tells which of them it certified."""
    _require_finite(gram.diagonal)
    beta = problem.feasible(start)
    rows, radius = screen.screen_each(problem, gram, beta)
    residual = problem.y - gram.dot(beta)
    rounding = rounding_errors(problem, gram.diagonal, beta, residual)
    reduced = Reduced.of(problem, beta, rounding, rows, gram.dense(rows), residual[rows])
    beta[rows], _ = reduced.solved(radius, problem.span(residual) or 1.0, _ACCURACIES[0])
    residual = _require_finite(problem.y - gram.dot(beta))
    solution, violations = (
        problem.certificate(beta, residual),
        problem.derivatives(beta, residual)[3],
    )
    return solution, (solution.gaps <= TARGET_GAP) & (violations <= 100 * rounding)


class _Rounds:
    """One machine's β as it improves. ``certify`` brings the residuals up to date."""

    def __init__(self, problem: Problem, gram: Gram, beta: NDArray, capacity: int) -> None:
        self.problem, self.gram, self.beta, self.capacity = problem, gram, beta, capacity
        self.residual: NDArray | None = None
        self._certified, self._drift = np.zeros(len(beta)), np.inf

    def solve(self, rows: NDArray, radius: float, accuracy: float) -> bool:
        """Improve these rows with cvxopt, and tell whether polishing finished."""
        problem, beta = self.problem, self.beta
        residual = self._residual_of(rows)
        seen = problem.y.copy()  # Enough of the residuals to measure by.
        seen[rows] = residual
        whole = seen if self.residual is None else self.residual
        with quiet_blas:
            gram = self._low_rank(rows, radius, whole)
        if gram is None:
            if len(rows) > self.capacity:
                part = problem.restricted(rows, beta)
                derivatives = part.derivatives(beta[rows], residual)
                kept = selection.working_set(part, beta[rows], derivatives, self.capacity)
                rows, residual = rows[kept], residual[kept]
            gram = DenseBlocks(self.gram.subset(rows).matrix())
        if DEBUG:
            print(
                f"  solve {len(rows)} {type(gram).__name__} {getattr(gram, 'features', np.zeros((0, 0))).shape[1]} radius {radius:.1e} t={1000 * (time.perf_counter() - T0[0]):.1f}"
            )
        span = problem.span(whole) or 1.0
        reduced = Reduced.of(problem, beta, self._rounding(whole), rows, gram, residual)
        beta[rows], finished = reduced.solved(np.array([radius]), span, accuracy)
        return finished

    def polish(self) -> bool:
        """Let the violators in by active-set steps alone, and tell whether those finished."""
        assert self.residual is not None
        problem, beta = self.problem, self.beta
        rows = selection.working_set(problem, beta, self.derivatives, self._polishing_size())
        if DEBUG:
            print(f"  polish {len(rows)}")
        gram, rounding = DenseBlocks(self.gram.subset(rows).matrix()), self._rounding(self.residual)
        beta[rows], finished = Reduced.of(
            problem, beta, rounding, rows, gram, self.residual[rows]
        ).polished()
        return finished

    def certify(self) -> Solution:
        change, size = self.beta - self._certified, np.abs(self.beta).sum()
        self._drift += np.abs(change).sum()
        # Updates would carry the rounding of a larger β, or hide that of the model as it is used.
        if self.residual is None or self._drift > size / 10 or self._is_near_rounding():
            self.residual, self._drift = self.problem.y - self.gram.dot(self.beta), 0.0
        else:
            self.residual = self.residual - self.gram.dot(change)
        self._certified = self.beta.copy()
        self.derivatives = self.problem.derivatives(self.beta, _require_finite(self.residual))
        return self.problem.certificate(self._certified, self.residual)

    def is_stationary(self) -> bool:
        assert self.residual is not None
        allowed = _TARGET_VIOLATION * self.problem.span(self.residual)
        return self.derivatives.violation <= allowed or self.is_at_rounding()

    def is_at_rounding(self) -> bool:
        assert self.residual is not None
        return bool(self.derivatives.violation <= 20 * self._rounding(self.residual)[0])

    def is_crowded(self) -> bool:
        return self.problem.count_free(self.beta) > self.capacity / 2

    def has_few_violators(self) -> bool:
        """Whether the active-set method is likely to be quicker than cvxopt."""
        size, free = self._polishing_size(), self.problem.count_free(self.beta)
        steps = 4 * min(self._violators(), size - free)
        rows = len(self.undecided(False)[0])
        quicker = steps * costs.active_set_step(size, free) < costs.interior_point(rows, rows)
        return quicker and size <= self.capacity

    def undecided(self, after_setback: bool) -> tuple[NDArray, float]:
        """The rows for another round of cvxopt, and their radius."""
        assert self.residual is not None
        radius = max(self.derivatives.violation, 50 * self._rounding(self.residual)[0])
        if after_setback:  # It means ill-conditioning, where a small violation hides a long way.
            radius = max(radius, 1e-3 * self.problem.scale(self.residual))
        return selection.candidates(self.problem, self.beta, self.derivatives, radius), radius

    def _violators(self) -> int:
        is_held = ~self.problem.is_free(self.beta)
        return int(np.count_nonzero((self.derivatives.by_row() > 0) & is_held))

    def _polishing_size(self) -> int:
        free = self.problem.count_free(self.beta)
        return int(1.25 * free) + min(100 + 4 * self._violators(), 500)

    def _residual_of(self, rows: NDArray) -> NDArray:
        if self.residual is not None:
            return self.residual[rows]
        return self.problem.y[rows] - self.gram.dot(self.beta, rows)

    def _rounding(self, residual: NDArray) -> NDArray:
        return rounding_errors(self.problem, self.gram.diagonal, self.beta, residual)

    def _is_near_rounding(self) -> bool:
        assert self.residual is not None
        return self._rounding(self.residual)[0] > 1e-11 * self.problem.span(self.residual)

    def _low_rank(self, rows: NDArray, radius: float, residual: NDArray) -> ExplicitGram | None:
        """Features that stand in for K, if there are few. The next round removes their error."""
        problem, gram = self.problem, self.gram.subset(rows)
        if isinstance(gram, FeatureGram):
            return gram if len(rows) > 2 * gram.features.shape[1] + 50 else None
        scale = problem.scale(residual)
        if not screen.may_have_low_rank(len(rows), 0) or radius < 3 * screen.TOLERANCE * scale:
            return None  # SMO converged, so K is well conditioned.
        tolerance = screen.rank_tolerance(problem, rows, residual) * min(1.0, 10 * radius / scale)
        return low_rank(gram, tolerance, min(len(rows) // 3, self.capacity**2 // (2 * len(rows))))


@dataclass
class _Record:
    """The best solution so far, and how the rounds have been going."""

    best: Solution | None = None
    highest_dual: float = -np.inf
    #: Rounds in a row without progress; and all of those, with any whose polishing ran out.
    idle: int = 0
    setbacks: int = 0

    def add(self, latest: Solution, finished: bool) -> None:
        # The gap may rise for a while as new rows come in, but then the dual is rising too.
        dual = latest.dual[0]
        rising = finished and dual - 1e-13 * abs(dual) > self.highest_dual
        advanced = self.best is None or rising or latest.gap < self.best.gap / 2
        self.idle = 0 if advanced else self.idle + 1
        self.setbacks += not (advanced and finished)
        self.highest_dual = max(self.highest_dual, dual)
        if self.best is None or latest.gap < self.best.gap:
            self.best = latest


def _require_finite(values: NDArray) -> NDArray:
    if not np.isfinite(values).all():
        raise ValueError(
            "The kernel gives NaN or infinity on X; check its parameters and X's scale"
        )
    return values


def _hard_margin(problem: Problem, gram: Gram, memory: float) -> Solution:
    """Raise C until no row is on its bound; the solution then holds for every larger C."""
    scale, beta, counts = gram.diagonal.max() or 1.0, None, problem.lower < problem.upper
    for strength in (1e3, 1e6, 1e9, 1e12):
        cost = strength / scale
        soft = replace(problem, lower=problem.lower.clip(-cost), upper=problem.upper.clip(max=cost))
        try:
            solution = solve(soft, gram, memory, beta)
        except NotCertifiedError:
            break
        beta = solution.beta
        squared_norm = float((beta * (problem.y - solution.residual)).sum())
        if np.abs(beta).max() < cost:
            margin = 1 - (problem.y * (solution.residual - solution.intercepts[0]))[counts].max()
            return replace(solution, primal=np.array([squared_norm / 2 / margin**2]))
        # 2‖w‖ / Σ|β| bounds the distance between the classes' convex hulls.
        if 4 * squared_norm <= 1e-12 * scale * np.abs(beta).sum() ** 2:
            break
    raise ValueError(
        "The classes cannot be separated with this kernel (or only by a margin too thin for "
        "float64), so there is no hard margin. Use a finite C."
    )
