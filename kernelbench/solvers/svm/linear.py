"""Linear kernels on columns so large that w = Zᵀβ would cancel away all its digits.

The proximal point method holds w itself. Each step adds ½ Σ λ_j (w_j - v_j)² to the primal, for v
the last w. That is an SVM of the same kind, on columns shrunk by √(1 + λ). A large column's weight
is fixed by the data and hardly by the penalty, so a few steps reach the optimum.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.explicit import FeatureGram
from kernelbench.linalg.vectors import times_vector, transposed_times_vector
from kernelbench.solvers.svm.problem import TARGET_GAP, Problem, Solution
from kernelbench.solvers.svm.rounds import solve_in_rounds

#: Columns are shrunk until β z² is at most this many times the range of y. More shrinking keeps
#: more digits, but takes more steps, so the limit is raised after each slow step.
_STRENGTH = 1e5
_MOST_STEPS = 20


def solve_linear(
    problem: Problem, gram: FeatureGram, memory: float, start: NDArray | None
) -> Solution:
    """As ``solve_in_rounds``. A solution that took proximal steps has its ``weights``."""
    features, span = gram.features, np.ptp(problem.y)
    size = np.abs([problem.lower, problem.upper]).max()
    if not span or not np.inf > size * gram.diagonal.max() > 10 * _STRENGTH * span:
        return solve_in_rounds(problem, gram, memory, start)
    squares, weights, found = (features**2).max(0), np.zeros(features.shape[1]), []
    limit = _STRENGTH * span
    for _ in range(_MOST_STEPS):
        shrinkage = np.maximum(size * squares / limit, 1)  # 1 + λ
        held, shrunk = weights * (1 - 1 / shrinkage), features / np.sqrt(shrinkage)
        moved = replace(problem, y=problem.y - times_vector(features, held))
        start = solve_in_rounds(moved, FeatureGram(shrunk), memory, start).beta
        weights = held + transposed_times_vector(shrunk, start) / np.sqrt(shrinkage)
        found.append(_certificate(problem, features, start, weights))
        if found[-1].gap <= TARGET_GAP or (shrinkage == 1).all():
            break
        size = np.abs(start).max()
        if len(found) > 1 and found[-1].gap > found[-2].gap / 100:
            limit *= 5
    return min(found, key=lambda solution: solution.gap)


def _certificate(problem: Problem, features: NDArray, beta: NDArray, weights: NDArray) -> Solution:
    """The primal at w and the dual at β. Their gap has the further term ½‖w - Zᵀβ‖²."""
    solution = problem.certificate(beta, problem.y - times_vector(features, weights))
    difference = weights - transposed_times_vector(features, beta)
    primal = solution.primal + weights @ difference / 2
    gap = solution.primal - solution.dual + difference @ difference / 2
    return replace(solution, primal=primal, dual=primal - gap, weights=weights[:, None])
