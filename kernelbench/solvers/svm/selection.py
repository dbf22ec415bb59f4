"""Which rows are worth working on, while the others are held."""

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled
from kernelbench.solvers.svm.problem import Derivatives, Problem

#: This many rows that are not support vectors may always come in at once.
_NEWCOMERS = 200


def undecided(
    problem: Problem, beta: NDArray, derivatives: Derivatives, radius: float | NDArray
) -> NDArray:
    """Rows that are free or within ``radius`` of leaving their bound."""
    return _completed(
        problem, derivatives, problem.is_free(beta) | (derivatives.by_row() >= -radius)
    )


def candidates(
    problem: Problem, beta: NDArray, derivatives: Derivatives, radius: float, is_linear: bool
) -> NDArray:
    """The undecided rows, but no more of those at 0 than there are support vectors.

    With a rare class and a wide kernel, nearly all rows lie on the margin, and a few of the worst
    hold all the others off it. With a linear kernel, rows are cheap enough to take them all.
    """
    urgency = derivatives.by_row()
    chosen = problem.is_free(beta) | (urgency >= -radius)
    (at_zero,) = np.nonzero(chosen & (beta == 0))
    if (
        surplus := len(at_zero) - max(_NEWCOMERS, int(np.count_nonzero(beta)))
    ) > 0 and not is_linear:
        chosen[at_zero[np.argpartition(urgency[at_zero], surplus)[:surplus]]] = False
    return _completed(problem, derivatives, chosen)


def working_set(problem: Problem, kept: NDArray, derivatives: Derivatives, size: int) -> NDArray:
    """The rows marked as ``kept``, if they fit, and rows that want to rise and to fall.

    If many do, they are sampled evenly. The worst are alike, so moving a few would settle them all.
    """
    chosen = kept.copy()
    if np.count_nonzero(chosen) > 0.8 * size:
        chosen[:] = False
    each = min((size - int(np.count_nonzero(chosen))) // 2, len(kept) - 1)
    for reluctance in (-derivatives.up, derivatives.down):
        reluctance = np.where(chosen, np.inf, reluctance)
        (keen,) = np.nonzero(reluctance < 0)
        if len(keen) > each:
            chosen[keen[np.arange(each) * len(keen) // each]] = True
        else:
            nearest = np.argpartition(reluctance, each)[:each]
            chosen[nearest[reluctance[nearest] < np.inf]] = True
    return _completed(problem, derivatives, chosen)


def _completed(problem: Problem, derivatives: Derivatives, chosen: NDArray) -> NDArray:
    """Each group gains its next row on each side, so that it has some freedom."""
    _choose_next(chosen, derivatives.up, derivatives.down, problem.starts)
    return np.flatnonzero(chosen)


@compiled
def _choose_next(chosen: NDArray, up: NDArray, down: NDArray, starts: NDArray) -> None:
    for group in range(len(starts) - 1):
        riser, faller, highest, lowest, is_empty = -1, -1, -np.inf, np.inf, True
        for row in range(starts[group], starts[group + 1]):
            is_open = not chosen[row]
            is_empty &= is_open
            if (up[row] > highest) & is_open:
                riser, highest = row, up[row]
            if (down[row] < lowest) & is_open:
                faller, lowest = row, down[row]
        for row in (riser, faller, starts[group] if is_empty and riser == faller else -1):
            if row >= 0:
                chosen[row] = True
