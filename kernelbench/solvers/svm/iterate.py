"""One machine's β as it improves, with its residuals and the two ways to improve it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.explicit import DenseBlocks, ExplicitGram, FeatureGram
from kernelbench.linalg.gram import Gram
from kernelbench.linalg.threads import quiet_blas
from kernelbench.solvers.svm import costs, selection
from kernelbench.solvers.svm.definite import require_finite
from kernelbench.solvers.svm.polish import Polished
from kernelbench.solvers.svm.problem import TARGET_GAP, Problem, Solution
from kernelbench.solvers.svm.reduced import Reduced, rounding_errors

#: Polishing takes in the violators and a few times as many rows near the margin, within these.
_FEWEST_NEWCOMERS, _MOST_NEWCOMERS = 100, 500
#: With fewer basic rows, active-set steps beat cvxopt however many rows violate. With a linear
#: kernel that holds only near the optimum, which is this violation over the range of y.
_FEW_BASIC, _NEAR = 150, 1e-2


class Iterate:
    """``solve`` and ``polish`` change β in place, and ``certify`` brings the rest up to date.

    The first ``residual`` may be rough: it only sets the scale.
    """

    def __init__(
        self, problem: Problem, gram: Gram, beta: NDArray, residual: NDArray, memory: float
    ) -> None:
        self.problem, self.gram, self.beta, self.residual = problem, gram, beta, residual
        self.is_basic = np.zeros(len(beta), bool)
        self._capacity = int((memory / 16) ** 0.5)  # Rows whose matrix and factor can be held.
        self._features = gram.features.shape[1] if isinstance(gram, FeatureGram) else None
        #: The β that the residuals are of, and how far it has moved since they were computed anew.
        self._certified: NDArray | None = None
        self._drift, self._is_accurate = 0.0, False
        #: The rows that were last improved, whose residuals are already up to date.
        self._is_current = np.zeros(len(beta), bool)

    def solve(self, rows: NDArray, radius: float, accuracy: float) -> bool:
        """Improve these rows with cvxopt, and tell whether polishing finished."""
        gram: Any = self.gram.subset(rows)
        if not (isinstance(gram, FeatureGram) and len(rows) > 2 * gram.features.shape[1] + 50):
            rows = self._within_capacity(rows)
            gram = DenseBlocks(self.gram.subset(rows).matrix())
        if self._certified is None:  # So far no residual is exact.
            held = self.beta.copy()
            held[rows] = 0
            model = self.gram.dot(held, rows) + gram.dot(self.beta[rows])
            self.residual[rows] = self.problem.y[rows] - model
        reduced, span = self._reduced(rows, gram), self.problem.span(self.residual)
        return self._accept(rows, reduced, reduced.solved(np.array([radius]), span, accuracy))

    def polish(self) -> bool:
        """Let the violators in by active-set steps alone, and tell whether those finished."""
        size = min(self._polishing_size(), self._capacity)
        rows = selection.working_set(self.problem, self.is_basic, self.derivatives, size)
        reduced = self._reduced(rows, DenseBlocks(self.gram.subset(rows).matrix()))
        time = 3 * costs.interior_point(len(rows))
        with quiet_blas:
            polished = reduced.polished(reduced.beta, self.is_basic[rows], time)
            return self._accept(rows, reduced, polished)

    def certify(self) -> Solution:
        others, residual = np.flatnonzero(~self._is_current), self.residual.copy()
        if self._certified is None:
            residual[others] = self.problem.y[others] - self.gram.dot(self.beta, others)
        else:
            residual[others] -= self.gram.dot(self.beta - self._certified, others)
        self._set_residual(residual)
        self._is_accurate = False
        if self._needs_fresh_residual():
            self._set_residual(self.problem.y - self.gram.accurate_dot(self.beta))
            self._drift, self._is_accurate = 0.0, True
        self._certified = self.beta.copy()
        return self.problem.certificate(self._certified, self.residual)

    def undecided(self, after_setback: bool, is_low_rank: bool = False) -> tuple[NDArray, float]:
        """The rows for another round of cvxopt, and their radius."""
        radius = max(self.derivatives.violation, 50 * self._rounding())
        if after_setback:  # It means ill-conditioning, where a small violation hides a long way.
            radius = max(radius, 1e-3 * self.problem.scale(self.residual))
        if is_low_rank and (basic := int(np.count_nonzero(self.is_basic))) < _FEW_BASIC:
            size = int(1.25 * basic) + _FEWEST_NEWCOMERS
            rows = selection.working_set(self.problem, self.is_basic, self.derivatives, size)
        else:
            is_linear = self._features is not None
            rows = selection.candidates(
                self.problem, self.beta, self.derivatives, radius, is_linear
            )
        return rows, radius

    def objective(self) -> float:
        problem, beta = self.problem, self.beta
        return float(
            (problem.epsilon * np.abs(beta) - beta * (problem.y + self.residual) / 2).sum()
        )

    def objective_rounding(self) -> float:
        return self._rounding() * float(np.abs(self.beta).sum())

    def is_stationary(self) -> bool:
        allowed = TARGET_GAP * self.problem.span(self.residual)
        return self.derivatives.violation <= allowed or self.is_at_rounding()

    def is_at_rounding(self) -> bool:
        return self.derivatives.violation <= 20 * self._rounding()

    def is_crowded(self) -> bool:
        """Whether the free rows are too many for one round to hold with ease."""
        return self.problem.count_free(self.beta) > self._capacity / 2

    def has_few_violators(self) -> bool:
        """Whether the active-set method is likely to be quicker than cvxopt."""
        size, basic = self._polishing_size(), int(np.count_nonzero(self.is_basic))
        is_near = self.derivatives.violation < _NEAR * self.problem.span(self.residual)
        if basic < min(_FEW_BASIC, self._capacity / 2) and (is_near or self._features is None):
            return True
        by_active_set = 2 * self._violators() * costs.active_set_step(size, basic)
        by_cvxopt = costs.interior_point(
            len(self.undecided(after_setback=False)[0]), self._features
        )
        # Most violators settle when a few are let in, and on such rows cvxopt is at its slowest.
        return by_active_set < 4 * by_cvxopt and size <= self._capacity

    def _reduced(self, rows: NDArray, gram: ExplicitGram) -> Reduced:
        rounding = np.array([self._rounding() / (20 if self._is_accurate else 1)])
        return Reduced.of(self.problem, self.beta, rounding, rows, gram, self.residual[rows])

    def _within_capacity(self, rows: NDArray) -> NDArray:
        if len(rows) <= self._capacity:
            return rows
        part, beta = self.problem.restricted(rows, self.beta), self.beta[rows]
        derivatives = part.derivatives(beta, self.residual[rows])
        return rows[selection.working_set(part, part.is_free(beta), derivatives, self._capacity)]

    def _accept(self, rows: NDArray, reduced: Reduced, polished: Polished) -> bool:
        self._drift += np.abs(polished.beta - reduced.beta).sum()
        self.is_basic[:] = self._is_current[:] = False
        self.beta[rows], self.is_basic[rows], finished = polished
        self.residual = self.residual.copy()  # A solution holds the last one.
        self.residual[rows], self._is_current[rows] = reduced.residual_at(polished.beta), True
        return finished

    def _set_residual(self, residual: NDArray) -> None:
        self.residual = require_finite(residual)
        self.derivatives = self.problem.derivatives(self.beta, residual)

    def _needs_fresh_residual(self) -> bool:
        """Updates carry the rounding of a larger β, and hide that of the model as it is used."""
        rounding, span = self._rounding(), self.problem.span(self.residual)
        growth = self._drift / (np.abs(self.beta).sum() or 1.0)
        is_nearly_done = self.derivatives.violation < 1e-7 * span + 1e3 * rounding * (1 + growth)
        return is_nearly_done and (growth > 3 or rounding > 1e-12 * span)

    def _violators(self) -> int:
        return int(np.count_nonzero((self.derivatives.by_row() > 0) & ~self.is_basic))

    def _polishing_size(self) -> int:
        newcomers = min(_FEWEST_NEWCOMERS + 4 * self._violators(), _MOST_NEWCOMERS)
        return int(1.25 * np.count_nonzero(self.is_basic)) + newcomers

    def _rounding(self) -> float:
        return float(rounding_errors(self.problem, self.gram.diagonal, self.beta, self.residual)[0])
