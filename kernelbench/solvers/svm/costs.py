"""Rough running times, in nanoseconds, by which the solver chooses between exact methods."""

#: What a step of cvxopt's, or a pass through NumPy, costs before any arithmetic.
CALL = 1.5e5
#: Of one step of SMO, for each row.
SMO_ROW = 0.35
#: Of a floating-point operation in LAPACK.
_FLOP = 0.015
_ITERATIONS = 12


def interior_point(rows: int, rank: int) -> float:
    """From a poor start, on a matrix that is dense or has this rank."""
    dense = _FLOP * rows**3 / 3 + 2 * rows**2
    narrow = rows * (_FLOP * rank**2 + 3 * rank)
    return _ITERATIONS * (CALL + 250 * rows + min(dense, narrow))


def active_set_step(rows: int, free: int) -> float:
    return 3000 + 5 * rows + 0.15 * free * (rows + 3 * free)
