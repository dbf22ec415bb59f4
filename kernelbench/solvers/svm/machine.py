"""Solving one machine, and refusing a solution that cannot be certified."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.explicit import FeatureGram
from kernelbench.linalg.gram import Gram
from kernelbench.solvers.svm.linear import solve_linear
from kernelbench.solvers.svm.problem import WORST_GAP, NotCertifiedError, Problem, Solution
from kernelbench.solvers.svm.rounds import solve_in_rounds


def solve(problem: Problem, gram: Gram, memory: float, start: NDArray | None = None) -> Solution:
    """The certified solution. ``memory`` is in bytes."""
    if np.isinf(problem.upper).any():
        return _hard_margin(problem, gram, memory)
    if isinstance(gram, FeatureGram):
        solution = solve_linear(problem, gram, memory, start)
    else:
        solution = solve_in_rounds(problem, gram, memory, start)
    if not solution.gap <= WORST_GAP:
        raise NotCertifiedError(
            f"The SVM could not be certified in float64 (relative duality gap {solution.gap:.1e}). "
            f"The likely cause is the scale of the data: kernel values reach "
            f"{gram.diagonal.max():.1e} with C = {problem.upper.max():.1e}. Standardise X, lower "
            'C, or if the kernel has a gamma, take that from the data with gamma="scale".'
        )
    return solution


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
