"""The dual solver: screen, solve with cvxopt, certify, and go round again if a row objects."""

from contextlib import nullcontext
from dataclasses import replace
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.gram import FeatureGram, Gram, explicit
from kernelbench.solvers.svm.interior import Scales, solve_reduced
from kernelbench.solvers.svm.polish import balanced, polish
from kernelbench.solvers.svm.problem import Derivatives, NotCertifiedError, Problem, Solution
from kernelbench.solvers.svm.screen import screen, undecided

TARGET_GAP = 1e-9
WORST_GAP = 1e-6
#: Asked of cvxopt in successive rounds. The first is nearly always enough for polishing to finish.
_ACCURACIES = (3e-8, 1e-10, 1e-12, 1e-14)
#: Rounds without progress; ten times as many when each can hold only some of the undecided rows.
_PATIENCE = 3
_MOST_ROUNDS = 1000
#: A small reduced problem is nearly all Python. Two threads in it would only trade the
#: interpreter lock back and forth, which is slower than taking turns.
_ONE_AT_A_TIME = Lock()
_EPS = float(np.finfo(np.float64).eps)


def solve(problem: Problem, gram: Gram, memory: float, start: NDArray | None = None) -> Solution:
    """The certified solution. ``memory`` is in bytes, and ``start`` must be feasible."""
    if not np.isfinite(gram.diagonal).all():
        raise ValueError(
            "The kernel gives NaN or infinity on X; check its parameters and X's scale"
        )
    if np.isinf(problem.upper).any():
        return _hard_margin(problem, gram, memory)
    # Σβ = 0, so a shift of y moves only the intercept. Removing it saves digits.
    shift = (problem.y.max() + problem.y.min()) / 2
    centred = replace(problem, y=problem.y - shift)
    best = _rounds(centred, gram, memory, start)
    if not best.gap <= WORST_GAP:
        raise NotCertifiedError(
            f"The SVM could not be certified in float64 (relative duality gap {best.gap:.1e}). "
            f"The likely cause is the scale of the data: kernel values reach "
            f"{gram.diagonal.max():.1e} with C = {problem.upper.max():.1e}. "
            "Standardise X, or lower C."
        )
    return replace(best, intercept=best.intercept + shift, residual=best.residual + shift)


def _rounds(problem: Problem, gram: Gram, memory: float, start: NDArray | None) -> Solution:
    span = float(np.ptp(problem.y))
    if span <= 2 * problem.epsilon:
        return problem.certificate(np.zeros(len(problem)), problem.y, 0.0)
    beta = np.zeros(len(problem)) if start is None else start.copy()
    rough = problem.y - gram.dot(beta)
    derivatives, radius = screen(problem, gram, beta, rough, memory)
    # The reduced problem holds its matrix and a factor.
    capacity = len(problem) if isinstance(gram, FeatureGram) else int((memory / 16) ** 0.5)
    rows = _within_capacity(undecided(problem, beta, derivatives, radius), derivatives, capacity)
    local = problem.y[rows] - gram.dot(beta, rows)

    best, residual, highest_dual, idle, setbacks = None, None, -np.inf, 0, 0
    for _ in range(_MOST_ROUNDS):
        before = beta.copy()
        rounding = _EPS * (span + np.sqrt(gram.diagonal.max() * (beta**2 * gram.diagonal).sum()))
        scales = Scales(
            span, radius, 2 * rounding, _ACCURACIES[min(setbacks, len(_ACCURACIES) - 1)]
        )
        with _ONE_AT_A_TIME if len(rows) < 250 else nullcontext():
            beta[rows], polished = _solve_rows(problem, gram, beta, rows, local, scales)
        if residual is None or np.abs(beta - before).sum() > np.abs(beta).sum() / 100:
            residual = problem.y - gram.dot(beta)
        else:
            residual = residual - gram.dot(beta - before)
        if not np.isfinite(residual).all():
            raise ValueError("The kernel gives NaN or infinity on X")
        derivatives = problem.derivatives(beta, residual)
        latest = problem.certificate(beta.copy(), residual, derivatives.intercept)
        progress.report(f"duality gap {latest.gap:.0e}")
        scale = min(span, float(np.ptp(problem.y - residual)))
        if latest.gap <= TARGET_GAP and derivatives.violation <= 1e-8 * scale + 100 * rounding:
            return latest

        # The gap may rise for a while as new rows come in, but then the dual is rising too.
        rising = polished and latest.dual - 1e-13 * abs(latest.dual) > highest_dual
        highest_dual = max(highest_dual, latest.dual)
        idle = 0 if best is None or rising or latest.gap < best.gap / 2 else idle + 1
        setbacks += idle > 0 or not polished
        best = latest if best is None or latest.gap < best.gap else best
        if idle > (_PATIENCE if len(rows) < capacity / 2 else 10 * _PATIENCE):
            break
        # A setback means ill-conditioning, where a small violation can hide a long way to go.
        radius = max(derivatives.violation, 100 * rounding, 1e-3 * scale if setbacks else 0.0)
        rows = _within_capacity(
            undecided(problem, beta, derivatives, radius), derivatives, capacity
        )
        local = residual[rows]
    assert best is not None
    return best


def _within_capacity(rows: NDArray, derivatives: Derivatives, capacity: int) -> NDArray:
    if len(rows) <= capacity:
        return rows
    rising, falling = np.argsort(-derivatives.up[rows]), np.argsort(derivatives.down[rows])
    return rows[np.union1d(rising[: capacity // 2], falling[: capacity // 2])]


def _solve_rows(
    problem: Problem, gram: Gram, beta: NDArray, rows: NDArray, residual: NDArray, scales: Scales
) -> tuple[NDArray, bool]:
    """The best ``beta[rows]`` with the others held, and whether polishing finished."""
    part, reduced, start = problem.subset(rows), explicit(gram.subset(rows)), beta[rows]
    derivatives = part.derivatives(start, residual)
    errors, total = residual - derivatives.intercept, start.sum() - beta.sum()
    scales = replace(scales, radius=max(scales.radius, derivatives.violation))
    snapped, cautious, solver = solve_reduced(part, reduced, start, errors, scales)

    def errors_at(candidate: NDArray) -> NDArray:
        return errors - reduced.dot(candidate - start)

    def violation(candidate: NDArray) -> float:
        return part.derivatives(candidate, errors_at(candidate)).violation

    # Each step is a factorisation. Many are needed only if cvxopt could not tell bound from free.
    steps = 20
    if scales.accuracy < _ACCURACIES[0]:
        steps = int(np.clip(5e10 / len(rows) ** 3, 20, 500))
    answer, finished = polish(
        part, reduced, snapped, errors_at(snapped), total, scales.rounding, steps, solver
    )
    if finished:
        return answer, True
    return min(answer, balanced(part, cautious, total), key=violation), False


def _hard_margin(problem: Problem, gram: Gram, memory: float) -> Solution:
    """Raise C until no row is on its bound; the solution then holds for every larger C."""
    positive, scale = problem.y > 0, gram.diagonal.max() or 1.0
    beta = None
    for strength in (1e3, 1e6, 1e9, 1e12):
        cost = strength / scale
        soft = Problem.classification(positive, np.full(len(problem), cost))
        try:
            solution = solve(soft, gram, memory, beta)
        except NotCertifiedError:
            break
        beta = solution.beta
        squared_norm = float((beta * (problem.y - solution.residual)).sum())
        if np.abs(beta).max() < cost:
            margin = 1 - (problem.y * (solution.residual - solution.intercept)).max()
            return replace(solution, primal=squared_norm / 2 / margin**2)
        # 2‖w‖ / Σ|β| bounds the distance between the classes' convex hulls.
        if 4 * squared_norm <= 1e-12 * scale * np.abs(beta).sum() ** 2:
            break
    raise ValueError(
        "The classes cannot be separated with this kernel (or only by a margin too thin for "
        "float64), so there is no hard margin. Use a finite C."
    )
