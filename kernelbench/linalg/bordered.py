"""A positive definite system, bordered by constraints on the sums of its solution.

    A x + multipliers[groups] = right
            Σ x in each group = totals

This is the KKT system of every step that keeps an SVM's sums of β fixed. A is block diagonal, and
each block has one or two groups. It is solved by block elimination.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled
from kernelbench.linalg.vectors import add_multiple


@compiled
def impose_totals(x: NDArray, of_ones: NDArray, groups: NDArray, totals: NDArray) -> tuple:
    """Move x to the nearest point, in A's norm, that has these sums. Returns both multipliers.

    This is for one block. ``of_ones[g]`` is A⁻¹ times the indicator of group g, which is 0 or 1.
    """
    first = second = a = b = d = 0.0  # The excess of each group; the Schur complement [a b; b d].
    for i in range(len(x)):
        if groups[i]:
            second, b, d = second + x[i], b + of_ones[0, i], d + of_ones[1, i]
        else:
            first, a = first + x[i], a + of_ones[0, i]
    first -= totals[0]
    other = 0.0
    if len(totals) == 2:
        other = (second - totals[1] - first * b / a) / (d - b * b / a)
        add_multiple(x, -other, of_ones[1])
    multiplier = (first - b * other) / a
    add_multiple(x, -multiplier, of_ones[0])
    return multiplier, other


class BorderedSystem:
    """For any number of blocks.

    Parameters
    ----------
    solve : callable
        Gives A⁻¹v, as a new array.
    groups : ndarray of shape (n_rows,)
        Each row's group within its block.
    starts : ndarray of shape (n_blocks + 1,)
        Where each block begins, and where the last ends.
    """

    def __init__(
        self, solve: Callable[[NDArray], NDArray], groups: NDArray, starts: NDArray
    ) -> None:
        self._solve, self._groups, self._starts = solve, groups, starts
        indicators = (1.0 - groups, 1.0 * groups) if groups[-1] else (1.0 - groups,)
        self._of_ones = np.array([solve(indicator) for indicator in indicators])

    @property
    def is_singular(self) -> bool:
        return not 0 < self._of_ones.sum() < np.inf

    def solve(self, right: NDArray, totals: NDArray) -> tuple[NDArray, NDArray]:
        """x and the multipliers."""
        x = self._solve(right)
        return x, _impose_on_blocks(x, self._of_ones, self._groups, self._starts, totals)


@compiled
def _impose_on_blocks(
    x: NDArray, of_ones: NDArray, groups: NDArray, starts: NDArray, totals: NDArray
) -> NDArray:
    multipliers, width = np.empty(len(totals)), len(of_ones)
    for block in range(len(starts) - 1):
        rows, first = slice(starts[block], starts[block + 1]), block * width
        own = np.ascontiguousarray(of_ones[:, rows])
        found = impose_totals(x[rows], own, groups[rows], totals[first : first + width])
        for group in range(width):
            multipliers[first + group] = found[group]
    return multipliers
