"""Step 1: find out cheaply, by SMO, which variables rest on a bound and which are undecided.

SMO is very quick on a well-conditioned problem, and can be endless on another. So it runs until it
is close to the optimum, or has cost about as much as the next steps would from where it has got to:
cvxopt on all the undecided rows or, if K has a low rank, cvxopt on a few and then polishing.

No constant here affects the answer, and the time is flat around each of them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpstrf

from kernelbench import progress
from kernelbench.linalg.explicit import FeatureGram
from kernelbench.linalg.gram import BlockGram, Gram, StoredGram
from kernelbench.solvers.svm import costs, selection, smo
from kernelbench.solvers.svm.problem import Derivatives, Problem

#: SMO is close enough at this violation, relative to the problem's scale.
_CLOSE = 1e-4
#: It goes closer if it has cost under this share of what cvxopt would, to save factorisations.
_CLOSER, _CHEAP = 2e-6, 0.15
#: It is never stopped while each pass cuts the violation to this share.
_GOOD_PROGRESS = 0.3
#: SMO may take this share of what the next step would.
_PATIENCE = 0.7
#: Rows in a working set, beside twice the free ones.
_WORKING_SET = 768
#: A subset is improved until its violation is this share of what it was.
_SUBSET_GOAL = 0.1
#: Rows stay in play within this share of the violation, and shrinking starts below this share.
_IN_PLAY, _SHRINK_BELOW = 0.25, 0.6
#: With fewer rows than this, shrinking saves nothing.
_FEW_ROWS = 250

#: The rank that is suspected of K. It doubles each time that it proves too low.
_FIRST_RANK, _LAST_RANK = 64, 256
#: A direction of K that moves the residuals by less than this share does not count.
_NEGLIGIBLE = 1e-2


class Screened(NamedTuple):
    """The rows for step 2, and how far their residuals may still be from the final ones."""

    rows: NDArray
    radius: NDArray
    #: Of all the rows, perhaps only to the precision of float32.
    residual: NDArray
    #: Whether K seems to have a low rank, where active-set steps are cheap.
    is_low_rank: bool = False


def screen(problem: Problem, gram: Gram, beta: NDArray, memory: float) -> Screened:
    """Bring one machine's ``beta`` near the optimum, in place."""
    residual = problem.y - gram.dot(beta)
    search = _Decomposition(_precision(problem, gram.diagonal, residual), memory)
    features = gram.features.shape[1] if isinstance(gram, FeatureGram) else None
    rank, closeness, last_violation = _FIRST_RANK, _CLOSE, np.inf
    while True:
        derivatives, span = problem.derivatives(beta, residual), problem.span(residual)
        violation = derivatives.violation
        tolerance = max(closeness * problem.scale(residual), 1e-12 * span)
        radius = max(violation, tolerance)
        rows = selection.candidates(problem, beta, derivatives, radius, features is not None)
        by_cvxopt = costs.interior_point(len(rows), features)
        by_active_set = costs.active_set(len(rows), rank // 2)
        if features or rank > _LAST_RANK:
            by_active_set = np.inf
        if violation <= 2 * tolerance or search.is_stuck:
            # Only a low rank leaves many more rows on the margin than are free.
            is_low_rank = not features and len(rows) > 2 * _FIRST_RANK + 2 * problem.count_free(
                beta
            )
            is_cheap = search.spent + 10 * costs.CALL <= _CHEAP * by_cvxopt
            if is_low_rank or closeness == _CLOSER or not is_cheap:
                break
            closeness, last_violation, search.spent = _CLOSER, np.inf, 0.0
            continue
        is_going_well = violation < _GOOD_PROGRESS * last_violation
        search.allowed = _PATIENCE * min(by_cvxopt, by_active_set)
        if closeness == _CLOSER:
            search.allowed = _CHEAP * by_cvxopt
        if search.spent < search.allowed or is_going_well:
            progress.report(f"screening, violation {violation / span:.0e}")
            gram = search.advance(problem, gram, beta, residual, derivatives, tolerance)
            last_violation = violation
        elif closeness == _CLOSER or by_cvxopt < by_active_set:
            is_low_rank = False
            break
        elif is_low_rank := _has_rank_below(rank, problem, gram, rows, residual):
            break
        else:
            rank *= 2
    if is_low_rank:
        rows = selection.working_set(problem, problem.is_free(beta), derivatives, _FIRST_RANK)
    return Screened(rows, np.array([radius]), residual, is_low_rank)


def _has_rank_below(
    rank: int, problem: Problem, gram: Gram, rows: NDArray, residual: NDArray
) -> bool:
    """By pivoted Cholesky on some of these rows, and for β that cross their range."""
    some = rows[:: max(1, len(rows) // (2 * rank))]
    tolerance = _NEGLIGIBLE * problem.scale(residual) / (problem.upper - problem.lower)[rows].mean()
    return len(some) > rank > dpstrf(gram.subset(some).matrix(), tolerance)[2]


def screen_each(problem: Problem, gram: BlockGram, beta: NDArray) -> Screened:
    """As ``screen``, for many small machines. One that has many rows undecided gets only two."""
    starts, residual = problem.machine_starts, problem.y - gram.dot(beta)
    sizes, bounds = np.diff(starts), (problem.lower, problem.upper, problem.epsilon)
    work = np.empty(sizes.max() ** 2, _precision(problem, gram.diagonal, residual))
    derivatives = problem.derivatives(beta, residual)
    # The scale of the model is not known until SMO has been some way.
    for share in (1.0, 0.0):
        values = (problem.y - residual) + share * problem.y
        spans = np.maximum.reduceat(values, starts[:-1]) - np.minimum.reduceat(values, starts[:-1])
        tolerances = _CLOSE * spans.clip(1e-8 * problem.span(residual), problem.span(residual))
        steps = np.where(derivatives.violations > 3 * tolerances, 100 + 15 * sizes, 0)
        if steps.any():
            errors = residual - derivatives.levels[problem.groups]
            machines = problem.starts, problem.width, tolerances, steps
            smo.descend_each(gram.values, gram.rows, work, beta, errors, *bounds, *machines)
            residual = problem.y - gram.dot(beta)
            derivatives = problem.derivatives(beta, residual)
    radius = np.maximum(derivatives.violations, tolerances)
    rows = selection.undecided(problem, beta, derivatives, problem.by_row(radius))
    is_hard = np.diff(rows.searchsorted(starts)) > _FEW_ROWS
    if is_hard.any():
        next_rows = selection.undecided(problem, problem.lower, derivatives, -np.inf)
        rows = np.union1d(rows[~problem.by_row(is_hard)[rows]], next_rows)
    return Screened(rows, radius, residual)


def _precision(problem: Problem, diagonal: NDArray, residual: NDArray) -> Any:
    """Float32, unless its rounding of K would swamp the residuals."""
    largest, span = diagonal.max(), problem.span(residual)
    strength = largest * (problem.upper - problem.lower).mean() / span
    in_range = 1e-10 < largest < 1e10 and 1e-6 < span < 1e6
    return np.float32 if in_range and 1e-4 < strength < 2e3 else np.float64


@dataclass
class _Decomposition:
    """SMO at any size: pick a subset of the rows, improve it, and update the other residuals.

    The subset is the rows still in play if those are few (shrinking), or else some violators
    (a working set). A subset that is small enough is stored and given to SMO.
    """

    dtype: Any
    memory: float
    #: Time, as in ``costs``.
    spent: float = 0.0
    allowed: float = 0.0
    is_stuck: bool = False

    def advance(
        self, problem: Problem, gram: Gram, beta: NDArray, residual: NDArray,
        derivatives: Derivatives, tolerance: float,
    ) -> Gram:  # fmt: skip
        """One improvement of ``beta`` and ``residual``. Returns the gram, perhaps now stored."""
        progress.checkpoint()
        before = beta.copy()
        if (rows := self._subset(problem, beta, derivatives)) is None:
            gram = StoredGram(gram.matrix(self.dtype))
            self._descend(problem, gram.values, beta, residual, derivatives, tolerance)
        else:
            # On a few rows, steps cost less than choosing the rows again.
            share = _SUBSET_GOAL if len(rows) > 2 * _FEW_ROWS else 0.0
            goal = max(tolerance, share * derivatives.violation)
            part = problem.restricted(rows, beta)
            beta[rows] = self._improved(part, gram.subset(rows), beta[rows], residual[rows], goal)
        change = beta - before
        self.is_stuck |= not change.any()
        self.spent += costs.CALL / 2 + 20 * len(problem)
        residual -= gram.dot(change, dtype=self.dtype)
        return gram

    def _subset(self, problem: Problem, beta: NDArray, derivatives: Derivatives) -> NDArray | None:
        """The rows to improve next, or None for all of them."""
        n = len(problem)
        if n <= _FEW_ROWS:
            return None
        rows = selection.undecided(problem, beta, derivatives, _IN_PLAY * derivatives.violation)
        if len(rows) < _SHRINK_BELOW * n:
            return rows
        most = int((self.memory / 4 / np.dtype(self.dtype).itemsize) ** 0.5)
        size = min(_WORKING_SET + 2 * problem.count_free(beta), most)
        if n <= 2 * size:
            return None
        return selection.working_set(problem, problem.is_free(beta), derivatives, size)

    def _improved(
        self, problem: Problem, gram: Gram, beta: NDArray, residual: NDArray, goal: float
    ) -> NDArray:
        derivatives = problem.derivatives(beta, residual)
        while True:
            gram = self.advance(problem, gram, beta, residual, derivatives, goal)
            derivatives = problem.derivatives(beta, residual)
            if derivatives.violation <= 1.5 * goal or self.spent >= self.allowed or self.is_stuck:
                return beta

    def _descend(
        self, problem: Problem, matrix: NDArray, beta: NDArray, residual: NDArray,
        derivatives: Derivatives, tolerance: float,
    ) -> None:  # fmt: skip
        n, errors = len(problem), (residual - derivatives.levels[problem.groups]).astype(self.dtype)
        bounds = problem.lower, problem.upper, problem.epsilon, problem.starts
        each = 100 + costs.SMO_ROW * n * errors.itemsize / 4
        # Between runs, rows are chosen again and the cost is counted.
        most_steps = int(max(3 * n, 4 * costs.CALL / each))
        self.spent += each * smo.descend(matrix, None, beta, errors, *bounds, tolerance, most_steps)
