"""Steps 2 and 3 together: the exact optimum of some rows, with the others held."""

from contextlib import ExitStack
from dataclasses import dataclass
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.explicit import DenseBlocks, ExplicitGram, FeatureGram
from kernelbench.solvers.svm import costs, selection
from kernelbench.solvers.svm.polish import polish
from kernelbench.solvers.svm.problem import Problem
from kernelbench.solvers.svm.qp import solve_reduced
from kernelbench.solvers.threads import quiet_blas

_EPS = float(np.finfo(np.float64).eps)
#: cvxopt on fewer rows than this is nearly all Python. Two threads in it would only trade the
#: interpreter lock back and forth, which is slower than taking turns.
_MOSTLY_PYTHON_ROWS, _ONE_AT_A_TIME = 250, Lock()
#: Below this many rows, waking BLAS's threads beside torch's costs more than it saves.
_THREADED_ROWS = 1200


def rounding_errors(
    problem: Problem, diagonal: NDArray, beta: NDArray, residual: NDArray
) -> NDArray:
    """For each machine, how far rounding may have moved a residual."""
    starts = problem.machine_starts[:-1]
    in_sum = np.sqrt(diagonal.max() * np.add.reduceat(beta**2 * diagonal, starts))
    return 2 * _EPS * (max(problem.span(residual), np.abs(residual).max()) + in_sum)


@dataclass(frozen=True)
class Reduced:
    """A problem on some rows, with a feasible ``beta`` and its ``residual``.

    ``rounding`` and ``slack`` are each machine's rounding errors, in a residual and in a sum of β.
    """

    problem: Problem
    gram: ExplicitGram
    beta: NDArray
    residual: NDArray
    rounding: NDArray
    slack: NDArray

    @classmethod
    def of(
        cls, whole: Problem, beta: NDArray, rounding: NDArray,
        rows: NDArray, gram: ExplicitGram, residual: NDArray,
    ) -> "Reduced":  # fmt: skip
        """``gram`` and ``residual`` are those of ``rows``."""
        slack = 8 * _EPS * np.add.reduceat(np.abs(beta), whole.machine_starts[:-1])
        return cls(whole.restricted(rows, beta), gram, beta[rows], residual, rounding, slack)

    def solved(self, radius: NDArray, span: float, accuracy: float) -> tuple[NDArray, bool]:
        """By cvxopt, and then polished. Tells whether that reached the optimum."""
        problem, derivatives = self.problem, self.problem.derivatives(self.beta, self.residual)
        errors = self.residual - derivatives.levels[problem.groups]
        radius = problem.by_row(np.maximum(radius, derivatives.violations))
        with ExitStack() as limits:
            if len(problem) < _MOSTLY_PYTHON_ROWS:
                limits.enter_context(_ONE_AT_A_TIME)
            if len(problem) < _THREADED_ROWS or isinstance(self.gram, FeatureGram):
                limits.enter_context(quiet_blas)
            answer = solve_reduced(problem, self.gram, self.beta, errors, radius, span, accuracy)
            beta, finished = self._polished(answer.snapped, answer.inside)
        if finished:
            return beta, True
        return min(beta, problem.feasible(answer.cautious), key=self._violation), False

    def polished(self) -> tuple[NDArray, bool]:
        """By the active-set method alone, for as long as cvxopt would take."""
        with quiet_blas:
            return self._polished(self.beta, self.beta)

    def _polished(self, beta: NDArray, nearby: NDArray, allowed: float = 0) -> tuple[NDArray, bool]:
        if isinstance(self.gram, DenseBlocks):
            size = int(np.diff(self.gram.starts).max())
            free = min(size, self.problem.count_free(beta))
            allowed = allowed or costs.interior_point(size, size)
            steps = 20 + int(allowed / costs.active_set_step(size, free))
            errors = self.rounding, self.slack
            return polish(self.problem, self.gram, beta, self._residual(beta), *errors, steps)
        rows, beta = self._spanning_rows(beta, nearby), beta.copy()
        part = self.problem.restricted(rows, beta), DenseBlocks(self.gram.subset(rows).matrix())
        dense = Reduced(*part, beta[rows], self._residual(beta)[rows], self.rounding, self.slack)
        beta[rows], finished = dense._polished(dense.beta, dense.beta, costs.interior_point(*self.gram.features.shape) / 2)
        return beta if finished else self.problem.feasible(beta), finished

    def _spanning_rows(self, beta: NDArray, nearby: NDArray) -> NDArray:
        """Free rows, and those nearest the margin at ``nearby``.

        If K has a low rank, a few free rows span the others, which then settle with them.
        """
        assert isinstance(self.gram, FeatureGram)
        problem, enough = self.problem, 4 * self.gram.features.shape[1] + 400
        (free,) = np.nonzero(problem.is_free(beta))
        derivatives = problem.derivatives(beta, self._residual(nearby))
        near = selection.working_set(problem, beta, derivatives, int(1.3 * len(free)) + 200)
        room = np.minimum(np.abs(beta), np.minimum(problem.upper - beta, beta - problem.lower))
        return np.setdiff1d(near, free[np.argsort(-room[free])[enough:]], assume_unique=True)

    def _residual(self, beta: NDArray) -> NDArray:
        return self.residual - self.gram.dot(beta - self.beta)

    def _violation(self, beta: NDArray) -> float:
        return self.problem.derivatives(beta, self._residual(beta)).violation
