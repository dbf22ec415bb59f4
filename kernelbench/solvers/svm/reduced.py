"""Steps 2 and 3 together: the exact optimum of some rows, with the others held."""

from contextlib import ExitStack
from dataclasses import dataclass
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.explicit import DenseBlocks, ExplicitGram, FeatureGram
from kernelbench.linalg.threads import quiet_blas
from kernelbench.solvers.svm import costs
from kernelbench.solvers.svm.polish import Polished, polish
from kernelbench.solvers.svm.problem import Problem
from kernelbench.solvers.svm.qp import solve_qp

_EPS = float(np.finfo(np.float64).eps)
#: cvxopt on fewer rows than this is nearly all Python. Two threads in it would only trade the
#: interpreter lock back and forth, which is slower than taking turns.
_MOSTLY_PYTHON_ROWS, _ONE_AT_A_TIME = 250, Lock()
#: Below this many rows, waking BLAS's threads beside torch's costs more than it saves.
_THREADED_ROWS = 800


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

    def solved(self, radius: NDArray, span: float, accuracy: float) -> Polished:
        """By cvxopt, and then polished."""
        problem, derivatives = self.problem, self.problem.derivatives(self.beta, self.residual)
        errors = self.residual - derivatives.levels[problem.groups]
        radius = problem.by_row(np.maximum(radius, derivatives.violations))
        size = int(np.diff(problem.machine_starts).max())
        with ExitStack() as limits:
            if len(problem) < _MOSTLY_PYTHON_ROWS:
                limits.enter_context(_ONE_AT_A_TIME)
            if size < _THREADED_ROWS or isinstance(self.gram, FeatureGram):
                limits.enter_context(quiet_blas)
            answer = solve_qp(problem, self.gram, self.beta, errors, radius, span, accuracy)
            if isinstance(self.gram, FeatureGram):  # Too many rows to store; later rounds polish.
                return Polished(problem.feasible(answer.snapped), np.zeros(size, bool), True)
            is_free = problem.is_free(answer.snapped)
            polished = self.polished(answer.snapped, is_free, costs.interior_point(size))
        if polished.finished or problem.n_machines > 1:
            return polished
        better = min(polished.beta, problem.feasible(answer.cautious), key=self._violation)
        return polished._replace(beta=better)

    def polished(self, beta: NDArray, is_basic: NDArray, time: float) -> Polished:
        """By the active-set method, from ``beta``."""
        assert isinstance(self.gram, DenseBlocks)
        errors = self.rounding, self.slack
        return polish(
            self.problem, self.gram, beta, self.residual_at(beta), is_basic, *errors, time
        )

    def residual_at(self, beta: NDArray) -> NDArray:
        return self.residual - self.gram.dot(beta - self.beta)

    def _violation(self, beta: NDArray) -> float:
        return self.problem.derivatives(beta, self.residual_at(beta)).violation
