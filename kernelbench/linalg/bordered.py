"""A positive definite system, bordered by a constraint on the sum of its solution.

    A x + multiplier · 1 = right
                    Σ x  = total

This is the KKT system of every step that keeps an SVM's Σβ fixed.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


class BorderedSystem:
    """Solved by block elimination, from ``solve(v) = A⁻¹v`` and the size of A."""

    def __init__(self, solve: Callable[[NDArray], NDArray], size: int) -> None:
        self._solve = solve
        self._of_ones = solve(np.ones(size))
        self._schur_complement = self._of_ones.sum()

    @property
    def is_singular(self) -> bool:
        return not 0 < self._schur_complement < np.inf

    def solve(self, right: NDArray, total: float = 0.0) -> tuple[NDArray, float]:
        """x and the multiplier."""
        return self.with_total(self._solve(right), total)

    def with_total(self, x: NDArray, total: float) -> tuple[NDArray, float]:
        """The nearest point to ``x``, in A's norm, that has this sum; and the multiplier."""
        multiplier = (x.sum() - total) / self._schur_complement
        return x - multiplier * self._of_ones, multiplier
