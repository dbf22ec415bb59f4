"""Step 2: the undecided variables as a quadratic programme, solved by cvxopt.

‖β‖₁ is linear on each side of 0, so a variable of the programme is one *side* of one row's β. Most
rows' signs are clear from screening and they get one side; the others get both. With E the matrix
that adds up a row's sides, and x the step from the screened point:

    minimise  ½ xᵀ(EᵀKE)x + qᵀx   subject to   -below ≤ x ≤ above,  Σx = 0 in each group

P, G and A are operators, and the KKT step is one factorisation of K plus a diagonal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxopt
import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.bordered import BorderedSystem
from kernelbench.linalg.explicit import ExplicitGram
from kernelbench.solvers.svm.problem import Problem

_MOST_ITERATIONS = 60


class Answer(NamedTuple):
    """cvxopt's solution, which lies strictly inside the bounds, in two readings."""

    #: Put exactly on the bounds that it is heading for.
    snapped: NDArray
    #: Put only on those that it has all but reached.
    cautious: NDArray


@dataclass(frozen=True)
class _Sides:
    """The first ``n_rows`` sides belong to the rows in order, the rest to the rows ``twice``."""

    n_rows: int
    twice: NDArray
    lower: NDArray
    upper: NDArray
    value: NDArray
    gradient: NDArray

    @classmethod
    def of(cls, problem: Problem, beta: NDArray, errors: NDArray, radius: NDArray) -> "_Sides":
        n, epsilon = len(beta), problem.epsilon
        if not epsilon:
            return cls(n, np.arange(0), problem.lower, problem.upper, beta, -errors)
        signs = np.where(np.where(beta != 0, beta, errors) > 0, 1.0, -1.0)
        twice = np.flatnonzero(signs * errors + epsilon < radius)
        rows, signs = np.r_[:n, twice], np.concatenate([signs, -signs[twice]])
        lower = np.where(signs > 0, 0.0, problem.lower[rows])
        upper = np.where(signs > 0, problem.upper[rows], 0.0)
        value = np.concatenate([beta, np.zeros(len(twice))])
        return cls(n, twice, lower, upper, value, epsilon * signs - errors[rows])

    def merge(self, x: NDArray) -> NDArray:
        """E x"""
        if not len(self.twice):
            return x
        merged = x[: self.n_rows].copy()
        merged[self.twice] += x[self.n_rows :]
        return merged

    def spread(self, by_row: NDArray) -> NDArray:
        """Eᵀ by_row"""
        return np.concatenate([by_row, by_row[self.twice]]) if len(self.twice) else by_row


def solve_qp(
    problem: Problem, gram: ExplicitGram, beta: NDArray, errors: NDArray,
    radius: NDArray, span: float, accuracy: float,
) -> Answer:  # fmt: skip
    """Solve from a feasible ``beta``, to a relative ``accuracy``.

    ``errors`` are the residuals less their levels. ``radius`` tells for each row how far they may
    still be from their final values, and ``span`` is the range of the targets.
    """
    sides = _Sides.of(problem, beta, errors, radius)
    m, groups = len(sides.value), sides.spread(problem.groups)
    room = np.concatenate([sides.value - sides.lower, sides.upper - sides.value])
    mean_size = problem.sums(np.abs(beta)) / np.maximum(problem.sums(np.sign(np.abs(beta))), 1)
    width = np.maximum(sides.upper - sides.lower, 1e-300)
    typical = np.minimum(width, np.where(mean_size > 0, mean_size, np.inf)[groups])
    typical, radius = (np.concatenate([half, half]) for half in (typical, sides.spread(radius)))

    # Start on the central path, as near the screened point as its accuracy deserves.
    nudge = typical * np.minimum(0.5, np.sqrt(radius / span))
    push = np.concatenate([sides.gradient, -sides.gradient])
    mu = nudge * radius / 3
    slack = np.maximum(room, mu / np.maximum(push, radius / 3))
    start = {"s": cvxopt.matrix(slack), "z": cvxopt.matrix(mu / slack)}

    def apply_P(x: Any, out: Any, alpha: float = 1.0, beta: float = 0.0) -> None:
        _accumulate(out, alpha, sides.spread(gram.dot(sides.merge(_view(x)))), beta)

    def apply_G(x: Any, out: Any, alpha: float = 1.0, beta: float = 0.0, trans: str = "N") -> None:
        x = _view(x)
        _accumulate(out, alpha, np.concatenate([-x, x]) if trans == "N" else x[m:] - x[:m], beta)

    def apply_A(x: Any, out: Any, alpha: float = 1.0, beta: float = 0.0, trans: str = "N") -> None:
        x = _view(x)
        _accumulate(out, alpha, np.bincount(groups, x) if trans == "N" else x[groups], beta)

    answer = cvxopt.solvers.qp(
        apply_P,
        cvxopt.matrix(sides.gradient),
        apply_G,
        cvxopt.matrix(room),
        apply_A,
        cvxopt.matrix(0.0, (len(problem.totals), 1)),
        kktsolver=_kkt_solver(problem, sides, gram),
        initvals=start,
        options={
            "show_progress": False,
            "abstol": accuracy * (np.minimum(span, 1e4 * radius) * typical).sum(),
            "reltol": 0.0,
            "feastol": max(30 * accuracy, 1e-11) * max(1.0, span),
            "maxiters": _MOST_ITERATIONS,
        },
    )
    # Whatever the status, the certificate decides whether the answer is good enough.
    value = (sides.value + _view(answer["x"])).clip(sides.lower, sides.upper)
    slack, multiplier = _view(answer["s"]), _view(answer["z"])
    heading = slack * radius < multiplier * nudge
    reached = heading & (slack * gram.diagonal.max() < accuracy * span)

    def snapped(to_bound: NDArray) -> NDArray:
        upper_or_value = np.where(to_bound[m:], sides.upper, value)
        return sides.merge(np.where(to_bound[:m], sides.lower, upper_or_value))

    return Answer(snapped(heading), snapped(reached))


def _kkt_solver(problem: Problem, sides: _Sides, gram: ExplicitGram) -> Callable[..., Any]:
    """cvxopt's ``kktsolver``: eliminate z, then second sides, then the groups' sums."""
    m, n, twice = len(sides.value), sides.n_rows, sides.twice
    layout = problem.groups % problem.width, problem.machine_starts

    def factorise(scaling: dict[str, Any]) -> Callable[..., None]:
        progress.checkpoint()
        inverse_scale = _view(scaling["di"])
        barrier = inverse_scale**2
        shift = barrier[:m] + barrier[m:]
        if len(twice):
            first, second = shift[twice], shift[n:]
            both = first + second
            shift[twice] = first * second / both
        system = BorderedSystem(gram.solver(shift[:n]), *layout)
        if system.is_singular:
            raise ArithmeticError("singular KKT system")  # cvxopt then returns its last iterate.

        def solve(x: Any, y: Any, z: Any) -> None:
            x, y, z = _view(x), _view(y), _view(z)
            weighted = barrier * z
            x += weighted[m:]
            x -= weighted[:m]
            if len(twice):
                difference = x[n:] - x[twice]
                x[twice] = (second * x[twice] + first * x[n:]) / both
            x[:n], y[:] = system.solve(x[:n], y)
            if len(twice):
                merged = x[twice]
                x[twice] = (second * merged - difference) / both
                x[n:] = (first * merged + difference) / both
            z[:m] += x
            z[m:] -= x
            z *= -inverse_scale

        return solve

    return factorise


def _view(vector: Any) -> NDArray:
    return np.asarray(vector)[:, 0]


def _accumulate(out: Any, alpha: float, product: NDArray, beta: float) -> None:
    """out ← alpha · product + beta · out, the form of all cvxopt's operators."""
    out = _view(out)
    if beta != 1:
        out *= beta
    out += product if alpha == 1 else alpha * product
