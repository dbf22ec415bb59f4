"""The dual problem that SVC and SVR share, and the certificate of its solution.

    minimise  ½ βᵀKβ - yᵀβ + ε‖β‖₁   subject to   lower ≤ β ≤ upper,  Σβ = 0

For SVC, y is ±1, ε is 0 and β lies in [0, C] or [-C, 0]. For SVR, β lies in [-C, C].
Throughout, ``residual`` is y - Kβ, and the model is f(x) = Σ β_i k(x_i, x) + intercept.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray


class NotCertifiedError(ValueError):
    """Float64 cannot bring the duality gap of this problem down to 1e-6."""


class Derivatives(NamedTuple):
    """How fast the objective falls as each β rises, and how fast it rises as each β falls.

    β is optimal when some intercept lies above every ``up`` and below every ``down``.
    """

    up: NDArray
    down: NDArray
    intercept: float
    violation: float

    def violations(self) -> NDArray:
        """Positive for a row that should move; negative by how firmly it rests on a bound."""
        return np.maximum(self.up - self.intercept, self.intercept - self.down)


@dataclass(frozen=True)
class Solution:
    beta: NDArray
    intercept: float
    residual: NDArray
    primal: float
    dual: float

    @property
    def gap(self) -> float:
        return max(self.primal - self.dual, 0.0) / abs(self.primal) if self.primal else 0.0


@dataclass(frozen=True)
class Problem:
    y: NDArray
    lower: NDArray
    upper: NDArray
    epsilon: float = 0.0

    @classmethod
    def classification(cls, positive: NDArray, costs: NDArray) -> "Problem":
        signs = np.where(positive, 1.0, -1.0)
        return cls(signs, np.where(positive, 0.0, -costs), np.where(positive, costs, 0.0))

    @classmethod
    def regression(cls, y: NDArray, costs: NDArray, epsilon: float) -> "Problem":
        return cls(y, -costs, costs, float(epsilon))

    def __len__(self) -> int:
        return len(self.y)

    def subset(self, rows: NDArray) -> "Problem":
        return Problem(self.y[rows], self.lower[rows], self.upper[rows], self.epsilon)

    def rescaled(self, beta: NDArray, ratio: float) -> NDArray:
        """A start for this problem, from the solution for bounds ``ratio`` times smaller."""
        beta = beta * ratio
        beta = np.where(beta >= self.upper * (1 - 1e-15), self.upper, beta)
        return np.where(beta <= self.lower * (1 - 1e-15), self.lower, beta)

    def is_free(self, beta: NDArray) -> NDArray:
        inside = (beta > self.lower) & (beta < self.upper)
        return inside & (beta != 0) if self.epsilon else inside

    def derivatives(self, beta: NDArray, residual: NDArray) -> Derivatives:
        up, down, highest, lowest = _derivatives(
            beta, residual, self.lower, self.upper, self.epsilon
        )
        return Derivatives(up, down, (highest + lowest) / 2, highest - lowest)

    def certificate(self, beta: NDArray, residual: NDArray, intercept: float) -> Solution:
        """Both objectives. Their difference is summed row by row, where it does not cancel."""
        errors = residual - intercept
        loss = self.upper * (errors - self.epsilon).clip(0)
        loss += self.lower * (errors + self.epsilon).clip(max=0)
        penalty = self.epsilon * np.abs(beta)
        dual = float((beta * (self.y + residual) / 2 - penalty).sum())
        gap = float((loss - beta * errors + penalty).sum())
        return Solution(beta, intercept, residual, dual + gap, dual)


@numba.njit(cache=True, inline="always")
def offsets(beta: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """What to add to a row's residual to get its ``up`` and ``down`` derivatives."""
    up = -np.inf if beta >= upper else (-epsilon if beta >= 0 else epsilon)
    down = np.inf if beta <= lower else (epsilon if beta <= 0 else -epsilon)
    return up, down


@numba.njit(cache=True)
def _derivatives(
    beta: NDArray, residual: NDArray, lower: NDArray, upper: NDArray, epsilon: float
) -> tuple[NDArray, NDArray, float, float]:
    up, down = np.empty_like(beta), np.empty_like(beta)
    highest, lowest = -np.inf, np.inf
    for i in range(len(beta)):
        up_offset, down_offset = offsets(beta[i], lower[i], upper[i], epsilon)
        up[i], down[i] = residual[i] + up_offset, residual[i] + down_offset
        highest, lowest = max(highest, up[i]), min(lowest, down[i])
    return up, down, highest, lowest
