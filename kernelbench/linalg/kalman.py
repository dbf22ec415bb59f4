"""The Kalman filter, its gradient, and its smoother, for one observation at each step.

    state_t = A state_(t-1) + N(0, Q),     y_t = h_t · state_t + N(0, noise)

The first few states have small matrices A and Q, one pair for each distinct gap between times. The
others only drift: for them A is the identity and Q is diagonal. So a step costs one product with
the covariance P and one update of rank 1, however many seasons there are.

Both the gradient and the smoother come from one backward pass (Durbin and Koopman, 2012, chapters 4
and 7). It carries r and N, for which the log likelihood's gradient in the state's predicted mean is
r, and in its covariance ½ (r rᵀ - N).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled


class Dynamics(NamedTuple):
    #: A and Q of the first states, each of shape (n_gaps, m, m).
    transitions: NDArray
    innovations: NDArray
    #: The variance that each state gains in a unit of time, if it is one that only drifts.
    drifts: NDArray
    gaps: NDArray
    #: For each step, the position of the gap that comes before it.
    gap_before: NDArray


@compiled
def _mix_rows(A: NDArray, matrix: NDArray, work: NDArray) -> None:
    """The first rows become A times themselves."""
    m, width = len(A), matrix.shape[1]
    for i in range(m):
        for j in range(width):
            work[i, j] = 0.0
        for k in range(m):
            if A[i, k] != 0:
                for j in range(width):
                    work[i, j] += A[i, k] * matrix[k, j]
    for i in range(m):
        for j in range(width):
            matrix[i, j] = work[i, j]


@compiled
def _mix_columns(A: NDArray, matrix: NDArray, work: NDArray) -> None:
    """After ``_mix_rows`` on a symmetric matrix, make it symmetric again."""
    m = len(A)
    for i in range(m):
        for j in range(i + 1):
            total = 0.0
            for k in range(m):
                total += matrix[i, k] * A[j, k]
            work[i, j] = work[j, i] = total
    for i in range(m):
        for j in range(m):
            matrix[i, j] = work[i, j]
        for j in range(m, len(matrix)):
            matrix[j, i] = matrix[i, j]


@compiled
def _disturb(dynamics: Dynamics, gap: int, P: NDArray) -> None:
    m, length = dynamics.transitions.shape[1], dynamics.gaps[gap]
    for i in range(m):
        for j in range(m):
            P[i, j] += dynamics.innovations[gap, i, j]
    for i in range(m, len(P)):
        P[i, i] += dynamics.drifts[i] * length


@compiled
def _multiply(matrix: NDArray, vector: NDArray, out: NDArray) -> float:
    """Returns the quadratic form."""
    form = 0.0
    for i in range(len(out)):
        total = 0.0
        for j in range(len(out)):
            total += matrix[i, j] * vector[j]
        out[i] = total
        form += total * vector[i]
    return form


@compiled
def _observe(
    means: NDArray, P: NDArray, h: NDArray, y: NDArray, noise: float, gain: NDArray, errors: NDArray
) -> float:
    """Condition on one row of targets. Returns the variance of their errors."""
    variance = _multiply(P, h, gain) + noise
    root = 1 / math.sqrt(variance)
    for i in range(len(h)):
        gain[i] *= root
    for i in range(len(h)):
        own = gain[i]
        for j in range(len(h)):
            P[i, j] -= own * gain[j]
    for i in range(len(h)):
        gain[i] *= root
    for c in range(len(y)):
        error = y[c]
        for i in range(len(h)):
            error -= h[i] * means[i, c]
        for i in range(len(h)):
            means[i, c] += gain[i] * error
        errors[c] = error
    return variance


@compiled
def _step_back(
    r: NDArray, N: NDArray, h: NDArray, gain: NDArray, errors: NDArray, variance: float, w: NDArray
) -> float:
    """Undo ``_observe``. Returns the gradient in the noise, for a single target."""
    precision, weight = _multiply(N, gain, w) + 1 / variance, 0.0
    for i in range(len(h)):
        w[i] = precision / 2 * h[i] - w[i]
    for i in range(len(h)):
        own_h, own_w = h[i], w[i]
        for j in range(len(h)):
            N[i, j] += own_h * w[j] + own_w * h[j]
    for c in range(len(errors)):
        weight = errors[c] / variance
        for i in range(len(h)):
            weight -= gain[i] * r[i, c]
        for i in range(len(h)):
            r[i, c] += h[i] * weight
    return (weight * weight - precision) / 2


class _Record(NamedTuple):
    """What the backward pass needs of each step of one stretch."""

    gains: NDArray
    errors: NDArray
    variances: NDArray
    #: For the gradient in A: the first states' means before the step, and those columns of A P.
    before: NDArray
    spread: NDArray


@compiled
def _filter(
    dynamics: Dynamics,
    means: NDArray,
    P: NDArray,
    H: NDArray,
    y: NDArray,
    noise: float,
    first: int,
    record: _Record,
) -> float:
    """One stretch, from the step ``first``. Returns its log likelihood."""
    (gains, errors, variances, before, spread), A = record, dynamics.transitions
    work, value = np.empty((A.shape[1], len(P))), 0.0
    for place in range(min(len(gains), len(y) - first)):
        t = first + place
        gap = dynamics.gap_before[t]
        _mix_rows(A[gap], P, work)
        for j in range(A.shape[1]):
            before[place, j] = means[j, 0]
            for i in range(len(P)):
                spread[place, j, i] = P[i, j]
        _mix_columns(A[gap], P, work)
        _mix_rows(A[gap], means, work)
        _disturb(dynamics, gap, P)
        variance = _observe(means, P, H[t], y[t : t + 1], noise, gains[place], errors[place])
        variances[place] = variance
        value -= (math.log(2 * math.pi * variance) + errors[place, 0] ** 2 / variance) / 2
    return value


@compiled
def likelihood(
    dynamics: Dynamics, initial: NDArray, H: NDArray, y: NDArray, noise: float, stretch: int
) -> tuple[float, NDArray, NDArray, NDArray, NDArray, float]:
    """Its logarithm; and its gradient in A, Q, the drifts, the ``initial`` variances, the noise.

    Only one ``stretch`` of steps is recorded at a time. The others are filtered again later.
    """
    (n, d), m, A = H.shape, dynamics.transitions.shape[1], dynamics.transitions
    means, P, work = np.zeros((d, 1)), np.zeros((d, d)), np.empty((m, d))
    for i in range(d):
        P[i, i] = initial[i]
    size = min(n, stretch)
    gains, errors, variances = np.empty((size, d)), np.empty((size, 1)), np.empty(size)
    before, spread = np.empty((size, m)), np.empty((size, m, d))
    record, starts, value = _Record(gains, errors, variances, before, spread), [], 0.0
    for first in range(0, n, size):
        starts.append((means.copy(), P.copy()))
        value += _filter(dynamics, means, P, H, y, noise, first, record)

    r, N, w = np.zeros((d, 1)), np.zeros((d, d)), np.empty(d)
    in_A, in_Q, in_drifts, in_noise = np.zeros(A.shape), np.zeros(A.shape), np.zeros(d), 0.0
    backwards = A.transpose(0, 2, 1).copy()
    for t in range(n - 1, -1, -1):
        gap, place = dynamics.gap_before[t], t % size
        if place == size - 1 and t < n - 1:
            means, P = starts[t // size]
            _filter(dynamics, means, P, H, y, noise, t - place, record)
        in_noise += _step_back(r, N, H[t], gains[place], errors[place], variances[place], w)
        for i in range(m, d):
            in_drifts[i] += (r[i, 0] ** 2 - N[i, i]) / 2 * dynamics.gaps[gap]
        for j in range(m):
            smoothed = before[place, j]
            for k in range(d):
                smoothed += spread[place, j, k] * r[k, 0]
            for i in range(m):
                total = r[i, 0] * smoothed
                for k in range(d):
                    total -= N[i, k] * spread[place, j, k]
                in_A[gap, i, j] += total
                in_Q[gap, i, j] += (r[i, 0] * r[j, 0] - N[i, j]) / 2
        _mix_rows(backwards[gap], r, work)
        _mix_rows(backwards[gap], N, work)
        _mix_columns(backwards[gap], N, work)
    for i in range(d):
        w[i] = (r[i, 0] ** 2 - N[i, i]) / 2
    return value, in_A, in_Q, in_drifts, w, in_noise


@compiled
def smooth(
    dynamics: Dynamics,
    means: NDArray,
    P: NDArray,
    H: NDArray,
    Y: NDArray,
    noise: float,
    is_asked: NDArray,
    parts: NDArray,
) -> tuple[NDArray, NDArray]:
    """The posterior of h · state at the steps that are asked for, which have no observation.

    ``means``, with a column for each of Y's, and ``P`` are those of the state at the start, and
    become those at the end. Each row of ``parts`` picks some states. The results have the shapes
    (n_asked, n_parts, n_targets) and (n_asked, n_parts).
    """
    (n, d), A, count = H.shape, dynamics.transitions, Y.shape[1]
    asked, first = int(np.count_nonzero(is_asked)), int(np.argmax(is_asked))
    found, variances = np.zeros((asked, len(parts), count)), np.zeros((asked, len(parts)))
    # Only the observations that follow a step can change what was predicted for it.
    last = n - 1 - int(np.argmin(is_asked[::-1])) if 0 < asked < n else -1
    kept = max(last + 1 - first, 0) + 1
    gains, errors, spreads = np.empty((kept, d)), np.empty((kept, count)), np.empty(kept)
    covariances = np.empty((asked, len(parts), d))
    work, h, number = np.empty((A.shape[1], max(d, count))), np.empty(d), 0
    for t in range(n):
        gap, place = dynamics.gap_before[t], min(max(t - first, -1), kept - 1)
        _mix_rows(A[gap], P, work)
        _mix_columns(A[gap], P, work)
        _mix_rows(A[gap], means, work)
        _disturb(dynamics, gap, P)
        if not is_asked[t]:
            spreads[place] = _observe(means, P, H[t], Y[t], noise, gains[place], errors[place])
            continue
        for part in range(len(parts)):
            for i in range(d):
                h[i] = H[t, i] * parts[part, i]
                for c in range(count):
                    found[number, part, c] += h[i] * means[i, c]
            variances[number, part] = _multiply(P, h, covariances[number, part])
        number += 1

    r, N, backwards = np.zeros((d, count)), np.zeros((d, d)), A.transpose(0, 2, 1).copy()
    number = asked - (n - 1 - last)
    for t in range(last, first - 1, -1):
        gap, place = dynamics.gap_before[t], t - first
        if is_asked[t]:
            number -= 1
            for part in range(len(parts)):
                own = covariances[number, part]
                variances[number, part] -= _multiply(N, own, h)
                for i in range(d):
                    for c in range(count):
                        found[number, part, c] += own[i] * r[i, c]
        else:
            _step_back(r, N, H[t], gains[place], errors[place], spreads[place], h)
        _mix_rows(backwards[gap], r, work)
        _mix_rows(backwards[gap], N, work)
        _mix_columns(backwards[gap], N, work)
    return found, variances
