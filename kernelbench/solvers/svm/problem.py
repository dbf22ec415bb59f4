"""The dual problem that all support vector machines share, and the certificate of its solution.

    minimise  ½ βᵀKβ - yᵀβ + ε‖β‖₁   subject to   lower ≤ β ≤ upper,  Σβ = total in each group

For SVC, y is ±1, ε is 0 and β lies in [0, C] or [-C, 0]. For SVR, β lies in [-C, C]. Both have one
group, with a total of 0. A one-class SVM has another total, and the ν-SVMs have two groups.

Throughout, ``residual`` is y - Kβ, and the multiplier of a group's sum is its intercept. Several
machines make one problem, in which K is block diagonal.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled, compiled_as_written
from kernelbench.linalg.vectors import ranges

#: The relative duality gap at which a fit ends, and that above which it is refused.
TARGET_GAP, WORST_GAP = 1e-9, 1e-6


class NotCertifiedError(ValueError):
    """Float64 cannot bring the duality gap of this problem down to 1e-6."""


class Derivatives(NamedTuple):
    """How fast the objective falls as each β rises, and how fast it rises as each β falls.

    Both are less the level of the row's group, so at the optimum no ``up`` is above 0 and no
    ``down`` is below it.
    """

    up: NDArray
    down: NDArray
    levels: NDArray
    #: For each machine, the most by which an ``up`` exceeds a ``down`` in the same group.
    violations: NDArray

    @property
    def violation(self) -> float:
        return float(self.violations.max())

    def by_row(self) -> NDArray:
        """Positive for a row that should move; negative by how firmly it rests on a bound."""
        return np.maximum(self.up, -self.down)


@dataclass(frozen=True)
class Solution:
    """``intercepts`` has an entry for each group, and the objectives have one for each machine.

    The primal is ½‖w‖² plus the loss. A ν-SVM's is that of the C-SVM that has the same solution.
    """

    beta: NDArray
    intercepts: NDArray
    residual: NDArray
    primal: NDArray
    dual: NDArray
    #: For a linear kernel, w itself, which can have more digits than β gives it.
    weights: NDArray | None = None

    @property
    def gaps(self) -> NDArray:
        return (self.primal - self.dual).clip(0) / np.maximum(np.abs(self.primal), 1e-300)

    @property
    def gap(self) -> float:
        return float(self.gaps.max())


@dataclass(frozen=True)
class Problem:
    """``groups`` counts up from 0 along the rows, and each machine has ``width`` groups in turn."""

    y: NDArray
    lower: NDArray
    upper: NDArray
    epsilon: float
    groups: NDArray
    totals: NDArray
    width: int = 1
    #: Each group's first row, and then the number of rows.
    starts: NDArray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "starts", self.groups.searchsorted(np.arange(len(self.totals) + 1))
        )

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_machines(self) -> int:
        return len(self.totals) // self.width

    @property
    def machine_starts(self) -> NDArray:
        return np.ascontiguousarray(self.starts[:: self.width])

    def sums(self, values: NDArray) -> NDArray:
        """Over each group."""
        return np.add.reduceat(values, self.starts[:-1])

    def by_row(self, by_machine: NDArray) -> NDArray:
        return by_machine[self.groups // self.width]

    def rows_of(self, machines: NDArray) -> NDArray:
        starts = self.starts[machines * self.width]
        return ranges(starts, self.starts[(machines + 1) * self.width] - starts)

    def groups_of(self, machines: NDArray) -> NDArray:
        return (machines[:, None] * self.width + np.arange(self.width)).ravel()

    def of_machines(self, machines: NDArray) -> "Problem":
        """``machines`` must be increasing."""
        if len(machines) == self.n_machines:
            return self
        rows, groups = self.rows_of(machines), self.groups_of(machines)
        return self._of_rows(rows, groups.searchsorted(self.groups[rows]), self.totals[groups])

    def restricted(self, rows: NDArray, beta: NDArray) -> "Problem":
        """For some increasing rows, from every group, while the others are held at ``beta``."""
        held = beta.copy()
        held[rows] = 0
        return self._of_rows(rows, self.groups[rows], self.totals - self.sums(held))

    def without(self, left_out: NDArray) -> "Problem":
        """These rows' β is held at 0, so that their residuals are out of sample."""
        lower, upper = (np.where(left_out, 0.0, bound) for bound in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper)

    def _of_rows(self, rows: NDArray, groups: NDArray, totals: NDArray) -> "Problem":
        own = self.y[rows], self.lower[rows], self.upper[rows]
        return Problem(*own, self.epsilon, groups, totals, self.width)

    def span(self, residual: NDArray) -> float:
        """The range of the targets; where there are none, that of the model's values."""
        return _range(self.y) or _range(residual) or abs(residual[0]) or 1.0

    def scale(self, residual: NDArray) -> float:
        """What a violation must be small beside. With a tiny C the model barely moves."""
        span = self.span(residual)
        return min(span, _range(self.y - residual)) or span

    def feasible(self, beta: NDArray | None = None) -> NDArray:
        """A point near ``beta``, or near 0, that is within the bounds and has the right sums."""
        beta = np.zeros(len(self)) if beta is None else beta.clip(self.lower, self.upper)
        _restore_totals(beta, self.lower, self.upper, self.starts, self.totals)
        return beta

    def rescaled(self, beta: NDArray, ratio: float) -> NDArray:
        """A start for this problem, from the solution for bounds ``ratio`` times smaller."""
        beta = beta * ratio
        beta = np.where(beta >= self.upper * (1 - 1e-15), self.upper, beta)
        return np.where(beta <= self.lower * (1 - 1e-15), self.lower, beta)

    def is_free(self, beta: NDArray) -> NDArray:
        inside = (beta > self.lower) & (beta < self.upper)
        return inside & (beta != 0) if self.epsilon else inside

    def count_free(self, beta: NDArray) -> int:
        return int(np.count_nonzero(self.is_free(beta)))

    def derivatives(self, beta: NDArray, residual: NDArray) -> Derivatives:
        bounds = self.lower, self.upper, self.epsilon
        return Derivatives(*_derivatives(beta, residual, *bounds, self.starts, self.width))

    def certificate(
        self, beta: NDArray, residual: NDArray, intercepts: NDArray | None = None
    ) -> Solution:
        """Both objectives, by default at the intercepts that minimise the primal."""
        bounds = self.lower, self.upper, self.epsilon
        if intercepts is None:
            up, down, levels, _ = self.derivatives(beta, residual)
            intercepts = levels + _best_shifts(up, down, beta, *bounds[:2], self.starts)
        errors = residual - intercepts[self.groups]
        primal, gap = _objectives(beta, self.y - residual, errors, *bounds, self.machine_starts)
        return Solution(beta, intercepts, residual, primal, primal - gap)


@compiled_as_written
def offsets(beta: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """What to add to a row's residual to get its ``up`` and ``down`` derivatives."""
    up = -np.inf if beta >= upper else (-epsilon if beta >= 0 else epsilon)
    down = np.inf if beta <= lower else (epsilon if beta <= 0 else -epsilon)
    return up, down


@compiled
def _range(values: NDArray) -> float:
    highest, lowest = -np.inf, np.inf
    for value in values:
        highest, lowest = max(highest, value), min(lowest, value)
    return highest - lowest


@compiled_as_written
def _middle(highest: float, lowest: float) -> float:
    """A group in which no β can rise, or none can fall, has only one end."""
    if np.isinf(highest) or np.isinf(lowest):
        return highest if np.isfinite(highest) else lowest if np.isfinite(lowest) else 0.0
    return (highest + lowest) / 2


@compiled_as_written
def _derivatives(
    beta: NDArray, residual: NDArray, lower: NDArray, upper: NDArray,
    epsilon: float, starts: NDArray, width: int,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:  # fmt: skip
    """A group's level is the mean over its free rows, if it has any."""
    up, down, levels = np.empty(len(beta)), np.empty(len(beta)), np.empty(len(starts) - 1)
    violations = np.zeros(len(levels) // width)
    for group in range(len(levels)):
        highest, lowest, free_sum, free_count = -np.inf, np.inf, 0.0, 0
        for i in range(starts[group], starts[group + 1]):
            up_offset, down_offset = offsets(beta[i], lower[i], upper[i], epsilon)
            up[i], down[i] = residual[i] + up_offset, residual[i] + down_offset
            highest, lowest = max(highest, up[i]), min(lowest, down[i])
            if up_offset == down_offset:
                free_sum, free_count = free_sum + up[i], free_count + 1
        level = free_sum / free_count if free_count else _middle(highest, lowest)
        for i in range(starts[group], starts[group + 1]):
            up[i], down[i] = up[i] - level, down[i] - level
        levels[group] = level
        violations[group // width] = max(violations[group // width], highest - lowest)
    return up, down, levels, violations


@compiled_as_written
def _best_shifts(
    up: NDArray, down: NDArray, beta: NDArray, lower: NDArray, upper: NDArray, starts: NDArray
) -> NDArray:
    """From each group's level to where the gap is least.

    As a function of the shift b, the gap is Σ (upper - β) (up - b)₊ + (β - lower) (b - down)₊. It
    is convex, so bisection on its slope finds the minimum.
    """
    shifts = np.zeros(len(starts) - 1)
    for group in range(len(shifts)):
        first, end = starts[group], starts[group + 1]
        low, high = min(down[first:end].min(), 0.0), max(up[first:end].max(), 0.0)
        active = [i for i in range(first, end) if up[i] > low or down[i] < high]
        for _ in range(30 if low < high else 0):
            middle, slope = (low + high) / 2, 0.0
            for i in active:
                slope += beta[i] - lower[i] if down[i] < middle else 0.0
                slope -= upper[i] - beta[i] if up[i] > middle else 0.0
            low, high = (low, middle) if slope > 0 else (middle, high)
        shifts[group] = (low + high) / 2
    return shifts


@compiled_as_written
def _objectives(
    beta: NDArray, values: NDArray, errors: NDArray, lower: NDArray, upper: NDArray,
    epsilon: float, starts: NDArray,
) -> tuple[NDArray, NDArray]:  # fmt: skip
    """Each machine's primal, and its gap, which is summed row by row so that it does not cancel."""
    primal, gap = np.zeros(len(starts) - 1), np.zeros(len(starts) - 1)
    for machine in range(len(primal)):
        for i in range(starts[machine], starts[machine + 1]):
            loss = upper[i] * max(errors[i] - epsilon, 0) + lower[i] * min(errors[i] + epsilon, 0)
            primal[machine] += beta[i] * values[i] / 2 + loss
            gap[machine] += loss - beta[i] * errors[i] + epsilon * abs(beta[i])
    return primal, gap


@compiled_as_written
def _restore_totals(
    beta: NDArray, lower: NDArray, upper: NDArray, starts: NDArray, totals: NDArray
) -> None:
    """Move as few rows as possible: first those that are free, then any."""
    for group in range(len(totals)):
        shortfall, negligible = totals[group], 0.0
        for i in range(starts[group], starts[group + 1]):
            shortfall, negligible = shortfall - beta[i], negligible + 1e-14 * abs(beta[i])
        negligible = max(negligible, 1e-14 * abs(totals[group]))
        for only_free in (True, False):
            for i in range(starts[group], starts[group + 1]):
                is_free = lower[i] < beta[i] < upper[i] and beta[i] != 0
                if abs(shortfall) > negligible and (is_free or not only_free):
                    moved = min(max(beta[i] + shortfall, lower[i]), upper[i])
                    shortfall, beta[i] = shortfall - (moved - beta[i]), moved
