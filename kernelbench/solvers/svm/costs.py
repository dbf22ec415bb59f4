"""Rough running times, in nanoseconds, by which the solver chooses between exact methods."""

from kernelbench.linalg.compiled import compiled

#: What a step of cvxopt's, or a pass through NumPy, costs before any arithmetic.
CALL = 1.5e5
#: Of one step of SMO, for each row.
SMO_ROW = 0.35
#: Of a floating-point operation in LAPACK.
_FLOP = 0.01
_ITERATIONS = 12


def interior_point(rows: int, features: int | None = None) -> float:
    """From a poor start, on a matrix that is dense or the product of so many features."""
    step = _FLOP * rows**3 / 3 + 2 * rows**2
    if features is not None:
        step = min(step, rows * (_FLOP * features**2 + 3 * features))
    return _ITERATIONS * (CALL + 250 * rows + step)


@compiled
def active_set_step(rows: int, basic: int) -> float:
    return 1500 + rows + 0.12 * basic * (rows + 4 * basic)


def active_set(rows: int, basic: int) -> float:
    """From a poor start, at a step or two for each row, on working sets."""
    return 10 * CALL + 1.5 * rows * active_set_step(min(rows, 3 * basic + 500), basic)
