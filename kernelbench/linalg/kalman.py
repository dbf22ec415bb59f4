"""The Kalman filter's two passes over a stretch of steps, with one observation at each.

    state_t = A state_(t-1) + N(0, Q),     y_t = h_t · state_t + N(0, noise_t)

The first m states move: their A and Q are block diagonal. The others only drift, so for them A is
the identity and Q is diagonal. A step costs one product with the covariance P and one update of
rank 1, and serves any number of targets. A step whose noise is infinite observes nothing.

The smoother and the gradient both come from the backward pass (Durbin and Koopman, 2012, chapters 4
and 7). It carries r and N, for which the log likelihood's gradient in the state's predicted mean is
r, and in its covariance ½ (r rᵀ - N).

Only the upper triangles of P and N are kept up to date.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled, inlined, scratch


class Dynamics(NamedTuple):
    """How the state changes from one step to the next."""

    #: Of shape (m, width, n_entries). Row i holds the columns from ``bands[i]``.
    A: NDArray
    Q: NDArray
    bands: NDArray
    #: For each step, its entry in A and Q; and for each entry, the time since the step before.
    entries: NDArray
    gaps: NDArray
    #: The variance that each state gains in a unit of time, if it is one that only drifts.
    drifts: NDArray


class Record(NamedTuple):
    """What the forward pass notes of each step. The last three may have no rows."""

    #: The mean of h · state for each target, and its variance, before the step's observation.
    predicted: NDArray
    variances: NDArray
    #: P h, for the backward pass.
    covariances: NDArray
    #: For the gradient in A: the first m means before the step, and those columns of A P.
    before: NDArray
    spread: NDArray


class Smoothed(NamedTuple):
    """What the backward pass finds of each step."""

    #: C⁻¹ times each target, where C is the targets' covariance.
    weights: NDArray
    #: What the later steps add to the record's ``predicted``, and take from its ``variances``.
    shifts: NDArray
    explained: NDArray


def compiled_sizes(*sizes: int) -> tuple:
    """The passes' first argument, from the numbers of states, m, the width and the targets.

    A tuple's length is part of its type, so the passes are compiled anew, unrolled, with the state
    in registers. For a few states that is three times as fast. Sizes of 0 are read at run time.
    """
    return tuple((0,) * size for size in sizes)


@inlined
def _extents(sizes: Any, A: NDArray, means: NDArray) -> tuple[int, int, int, int]:
    return (
        len(sizes[0]) or means.shape[0],
        len(sizes[1]) or A.shape[0],
        len(sizes[2]) or A.shape[1],
        len(sizes[3]) or means.shape[1],
    )


@inlined
def _band(bands: NDArray, i: int, m: int, width: int) -> int:
    return 0 if width == m else max(bands[i], 0)


@inlined
def _copy(source: NDArray, target: NDArray, height: int, length: int) -> None:
    for i in range(height):
        for j in range(length):
            target[i, j] = source[i, j]


@inlined
def _mix_rows(
    A: NDArray, bands: NDArray, m: int, width: int, matrix: NDArray, length: int, out: NDArray
) -> None:
    """A times the first m rows."""
    for i in range(m):
        first = _band(bands, i, m, width)
        for j in range(length):
            out[i, j] = A[i, 0] * matrix[first, j]
        for k in range(1, width):
            for j in range(length):
                out[i, j] += A[i, k] * matrix[first + k, j]


@inlined
def _mix_columns(
    A: NDArray, bands: NDArray, m: int, width: int, rows: NDArray, d: int, out: NDArray
) -> None:
    """From the first m rows of A P, those of A P Aᵀ."""
    for i in range(m):
        for j in range(i, m):
            first, total = _band(bands, j, m, width), 0.0
            for k in range(width):
                total += rows[i, first + k] * A[j, k]
            out[i, j] = total
        for j in range(m, d):
            out[i, j] = rows[i, j]


@inlined
def _mirror(matrix: NDArray, m: int) -> None:
    for i in range(m):
        for j in range(i):
            matrix[i, j] = matrix[j, i]


@inlined
def _multiply(matrix: NDArray, vector: NDArray, d: int, out: NDArray) -> float:
    """Returns the quadratic form."""
    form = 0.0
    for i in range(d):
        out[i] = matrix[i, i] * vector[i]
    for i in range(d):
        total, own = out[i], vector[i]
        for j in range(np.uintp(i + 1), np.uintp(d)):  # Unsigned indices let the loop vectorise.
            total += matrix[i, j] * vector[j]
            out[j] += matrix[i, j] * own
        out[i] = total
        form += total * own
    return form


@compiled
def forward(
    sizes: Any,
    A: NDArray,
    Q: NDArray,
    bands: NDArray,
    entries: NDArray,
    gaps: NDArray,
    drifts: NDArray,
    H: NDArray,
    Y: NDArray,
    noises: NDArray,
    last_means: NDArray,
    last_P: NDArray,
    predicted: NDArray,
    variances: NDArray,
    covariances: NDArray,
    before: NDArray,
    spread: NDArray,
) -> None:
    """Fill the record, and carry the state from the start of the stretch to its end.

    H may have one row, for all the steps.
    """
    d, m, width, count = _extents(sizes, A, last_means)
    known = sizes[0]
    means, P, own_A = scratch(known, d, count), scratch(known, d, d), scratch(known, m, width)
    moved, rows, vectors = scratch(known, m, count), scratch(known, m, d), scratch(known, 2, d)
    h, Ph, errors = vectors[0], vectors[1], scratch(known, 1, count)[0]
    _copy(last_means, means, d, count)
    _copy(last_P, P, d, d)
    for t in range(len(Y)):
        entry = max(entries[t], 0)
        _copy(A[:, :, entry], own_A, m, width)
        _mirror(P, m)
        _mix_rows(own_A, bands, m, width, P, d, rows)
        _mix_rows(own_A, bands, m, width, means, count, moved)
        if len(before):
            _copy(means, before[t], m, count)
            for j in range(m):
                for i in range(d):
                    spread[t, j, i] = rows[i, j] if i < m else P[j, i]
        _copy(moved, means, m, count)
        _mix_columns(own_A, bands, m, width, rows, d, P)
        for i in range(m):
            for k in range(width):
                P[i, _band(bands, i, m, width) + k] += Q[i, k, entry]
        for i in range(m, d):
            P[i, i] += drifts[i] * gaps[entry]

        for i in range(d):
            h[i] = H[t if len(H) > 1 else 0, i]
        variances[t] = variance = _multiply(P, h, d, Ph)
        precision = 1 / (variance + noises[t])
        for c in range(count):
            total = 0.0
            for i in range(d):
                total += h[i] * means[i, c]
            predicted[t, c], errors[c] = total, (Y[t, c] - total) * precision
        for i in range(d):
            own = Ph[i]
            for c in range(count):
                means[i, c] += own * errors[c]
            for j in range(np.uintp(i), np.uintp(d)):
                P[i, j] -= own * precision * Ph[j]
        for i in range(d if len(covariances) else 0):
            covariances[t, i] = Ph[i]
    _copy(means, last_means, d, count)
    _copy(P, last_P, d, d)


@compiled
def backward(
    sizes: Any,
    A: NDArray,
    bands: NDArray,
    entries: NDArray,
    gaps: NDArray,
    H: NDArray,
    Y: NDArray,
    noises: NDArray,
    last_r: NDArray,
    last_N: NDArray,
    predicted: NDArray,
    variances: NDArray,
    covariances: NDArray,
    before: NDArray,
    spread: NDArray,
    weights: NDArray,
    shifts: NDArray,
    explained: NDArray,
    in_A: NDArray,
    in_Q: NDArray,
    in_drifts: NDArray,
) -> None:
    """Fill a ``Smoothed``, and carry r and N from the end of the stretch to its start.

    If the record is whole, add to the gradients. They are those of -½ (Σ_targets yᵀC⁻¹y + log|C|).
    """
    d, m, width, count = _extents(sizes, A, last_r)
    known = sizes[0]
    r, N, transposed = scratch(known, d, count), scratch(known, d, d), scratch(known, m, width)
    moved, rows, vectors = scratch(known, m, count), scratch(known, m, d), scratch(known, 2, d)
    h, w = vectors[0], vectors[1]
    _copy(last_r, r, d, count)
    _copy(last_N, N, d, d)
    for t in range(len(Y) - 1, -1, -1):
        entry, Ph, precision = max(entries[t], 0), covariances[t], 1 / (variances[t] + noises[t])
        explained[t] = form = _multiply(N, Ph, d, w)
        for i in range(d):
            h[i] = H[t if len(H) > 1 else 0, i]
            w[i] = precision * ((1 + precision * form) / 2 * h[i] - w[i])
        for i in range(d):
            own_h, own_w = h[i], w[i]
            for j in range(np.uintp(i), np.uintp(d)):
                N[i, j] += own_h * w[j] + own_w * h[j]
        for c in range(count):
            shift = 0.0
            for i in range(d):
                shift += Ph[i] * r[i, c]
            shifts[t, c] = shift
            weights[t, c] = weight = (Y[t, c] - predicted[t, c] - shift) * precision
            for i in range(d):
                r[i, c] += h[i] * weight
        _mirror(N, m)

        if len(before):
            for j in range(m):  # The smoothed means of the step before.
                for c in range(count):
                    total = before[t, j, c]
                    for k in range(d):
                        total += spread[t, j, k] * r[k, c]
                    moved[j, c] = total
            for i in range(m):
                for place in range(width):
                    j = _band(bands, i, m, width) + place
                    own_A, own_Q = 0.0, -N[i, j]
                    for k in range(d):
                        own_A -= N[i, k] * spread[t, j, k]
                    for c in range(count):
                        own_A += r[i, c] * moved[j, c]
                        own_Q += r[i, c] * r[j, c]
                    in_A[i, place, entry] += own_A
                    in_Q[i, place, entry] += own_Q / 2
            for i in range(m, d):
                total = -N[i, i]
                for c in range(count):
                    total += r[i, c] ** 2
                in_drifts[i] += total / 2 * gaps[entry]

        for j in range(m):
            for k in range(width):
                i = _band(bands, j, m, width) + k
                place = j - _band(bands, i, m, width)
                transposed[j, k] = A[i, place, entry] if 0 <= place < width else 0.0
        _mix_rows(transposed, bands, m, width, r, count, moved)
        _copy(moved, r, m, count)
        _mix_rows(transposed, bands, m, width, N, d, rows)
        _mix_columns(transposed, bands, m, width, rows, d, N)
    _copy(r, last_r, d, count)
    _copy(N, last_N, d, d)


@compiled
def simulate(
    A: NDArray,
    Q: NDArray,
    bands: NDArray,
    entries: NDArray,
    gaps: NDArray,
    drifts: NDArray,
    H: NDArray,
    normals: NDArray,
    states: NDArray,
    values: NDArray,
) -> None:
    """Carry draws of the state through a stretch, and add h · state at each step to ``values``.

    ``normals`` has the shape (n_steps, n_states, n_draws).
    """
    (d, count), (m, width, _) = states.shape, A.shape
    own_A, root, moved = np.empty((m, width)), np.zeros((m, m)), np.empty((m, count))
    for t, entry in enumerate(entries):
        if t == 0 or entry != entries[t - 1]:
            _copy(A[:, :, entry], own_A, m, width)
            for i in range(m):  # A Cholesky factor of Q, which need not be of full rank.
                for j in range(bands[i], i + 1):
                    left = Q[i, j - bands[i], entry]
                    for k in range(bands[i], j):
                        left -= root[i, k] * root[j, k]
                    if i == j:
                        root[i, j] = math.sqrt(max(left, 0.0))
                    else:
                        root[i, j] = left / root[j, j] if root[j, j] > 0 else 0.0
        _mix_rows(own_A, bands, m, width, states, count, moved)
        _copy(moved, states, m, count)
        for i in range(d):
            for j in range(bands[i] if i < m else i, i + 1):
                size = root[i, j] if i < m else math.sqrt(drifts[i] * gaps[entry])
                for c in range(count):
                    states[i, c] += size * normals[t, j, c]
            for c in range(count):
                values[t, c] += H[t if len(H) > 1 else 0, i] * states[i, c]
