"""Step 1: find out cheaply which variables rest on a bound, and which are undecided.

One loop serves at every size: pick a subset of the rows, improve it, and update the residuals of
the rest. The subset is the rows still in play if those are few (shrinking), or else the worst
violators (a working set). A subset that is small enough is stored and given to SMO.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.gram import FeatureGram, Gram, StoredGram
from kernelbench.solvers.svm import smo
from kernelbench.solvers.svm.problem import Derivatives, Problem

# None of these affects the answer, and the time is flat around each of them.
#: Screening ends at this violation, relative to the range of the targets.
_TOLERANCE = 1e-4
#: From this many undecided rows on, factorising them is most of the work.
_LARGE = 1000
#: Rows in a working set, beside twice the free ones.
_WORKING_SET = 768
#: A subset is improved until its violation is this share of what it was.
_SUBSET_GOAL = 0.1
#: Rows stay in play within this share of the violation, and shrinking starts below this share.
_IN_PLAY, _SHRINK_BELOW = 0.25, 0.6


def undecided(problem: Problem, beta: NDArray, derivatives: Derivatives, radius: float) -> NDArray:
    """Rows that are free or within ``radius`` of leaving their bound, and the next on each side."""
    chosen = problem.is_free(beta) | (derivatives.violations() >= -radius)
    up, down = np.where(chosen, -np.inf, derivatives.up), np.where(chosen, np.inf, derivatives.down)
    chosen[[up.argmax(), down.argmin()]] = True
    return np.flatnonzero(chosen)


def screen(
    problem: Problem, gram: Gram, beta: NDArray, residual: NDArray, memory: float
) -> tuple[Derivatives, float]:
    """Bring ``beta`` near the optimum, in place, with ``residual`` following approximately.

    Returns the derivatives, and how far they may still be from their final values.
    """
    search = _Search(_precision(problem, gram), memory)
    span = float(np.ptp(problem.y))
    while True:
        derivatives = problem.derivatives(beta, residual)
        # With a tiny C the model barely moves, and violations must be small beside that.
        scale = min(span, float(np.ptp(problem.y - residual)) or span)
        tolerance = max(_TOLERANCE * scale, 1e-12 * span)
        rows = undecided(problem, beta, derivatives, max(derivatives.violation, tolerance))
        search.allowed = _interior_point_cost(gram, len(rows))
        if search.spent < search.allowed / 20 and len(rows) > _LARGE:
            tolerance /= 100  # SMO is racing ahead, and every digit spares cvxopt a factorisation.
        if derivatives.violation <= 2 * tolerance or search.spent >= search.allowed:
            return derivatives, max(derivatives.violation, tolerance)
        progress.report(f"screening, violation {derivatives.violation / span:.0e}")
        gram = search.advance(problem, gram, beta, residual, derivatives, tolerance)


def _precision(problem: Problem, gram: Gram) -> Any:
    """Float32, unless its rounding of K would swamp the residuals."""
    largest, span = gram.diagonal.max(), np.ptp(problem.y)
    strength = largest * (problem.upper - problem.lower).max() / span
    in_range = 1e-10 < largest < 1e10 and 1e-6 < span < 1e6
    return np.float32 if in_range and 1e-4 < strength < 2e3 else np.float64


def _interior_point_cost(gram: Gram, m: int) -> float:
    """What solving m rows from a poor start would take, in rows visited by SMO."""
    iteration = m**3 / 70 + 4 * m**2
    if isinstance(gram, FeatureGram):
        width = gram.features.shape[1]
        iteration = min(iteration, m * (width**2 / 15 + 5 * width + 300))
    return 10 * (iteration + 5e5)


@dataclass
class _Search:
    dtype: Any
    memory: float
    #: Work done and allowed, in rows visited by SMO. Beyond it, cvxopt is the quicker way on.
    spent: float = 0.0
    allowed: float = 0.0

    def advance(
        self,
        problem: Problem,
        gram: Gram,
        beta: NDArray,
        residual: NDArray,
        derivatives: Derivatives,
        tolerance: float,
    ) -> Gram:
        """One improvement of ``beta`` and ``residual``. Returns the gram, perhaps now stored."""
        progress.checkpoint()
        n, before = len(problem), beta.copy()
        self.spent += 1e5 + 50 * n
        rows = undecided(problem, beta, derivatives, _IN_PLAY * derivatives.violation)
        size = min(
            _WORKING_SET + 2 * int(problem.is_free(beta).sum()),
            int((self.memory / 4 / np.dtype(self.dtype).itemsize) ** 0.5),
        )
        shrinks = len(rows) < _SHRINK_BELOW * n and n > 200
        if shrinks or n > 2 * size:
            rows = rows if shrinks else _working_set(problem, beta, derivatives, size)
            goal = max(tolerance, _SUBSET_GOAL * derivatives.violation)
            beta[rows] = self._solve(problem, gram, beta, residual, rows, goal)
        else:
            matrix = gram.matrix(self.dtype)
            gram = StoredGram(matrix)
            centred = (residual - derivatives.intercept).astype(self.dtype)
            bounds = problem.lower, problem.upper, problem.epsilon
            steps = max(3 * n, 2_000_000 // n)
            self.spent += n * smo.descend(matrix, beta, centred, *bounds, tolerance, steps)
        change = beta - before
        if not change.any():
            self.spent = np.inf
        residual -= gram.dot(change, dtype=self.dtype)
        return gram

    def _solve(
        self,
        problem: Problem,
        gram: Gram,
        beta: NDArray,
        residual: NDArray,
        rows: NDArray,
        tolerance: float,
    ) -> NDArray:
        """Better values for ``beta[rows]``, with the others held."""
        problem, gram = problem.subset(rows), gram.subset(rows)
        beta, residual = beta[rows], residual[rows]
        derivatives = problem.derivatives(beta, residual)
        while True:
            gram = self.advance(problem, gram, beta, residual, derivatives, tolerance)
            derivatives = problem.derivatives(beta, residual)
            if derivatives.violation <= 1.5 * tolerance or self.spent >= self.allowed:
                return beta


def _working_set(problem: Problem, beta: NDArray, derivatives: Derivatives, size: int) -> NDArray:
    """The free rows, if they fit, and the rows that most want to rise and to fall."""
    chosen = problem.is_free(beta)
    if np.count_nonzero(chosen) > 0.8 * size:
        chosen[:] = False
    each = (size - np.count_nonzero(chosen)) // 2
    for reluctance in (-derivatives.up, derivatives.down):
        chosen[np.argpartition(np.where(chosen, np.inf, reluctance), each)[:each]] = True
    return np.flatnonzero(chosen)
