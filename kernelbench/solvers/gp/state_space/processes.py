"""From Markov processes to the filter's matrices, and from the gradient in those back again.

A process is three matrices for each gap between times: its transition A, the covariance Q that it
gains, and its prior covariance Π at the later time. A product of two is a process too, with

    A = A₁ ⊗ A₂,     Π = Π₁ ⊗ Π₂,     Q = Q₁ ⊗ Π₂ + (Π₁ - Q₁) ⊗ Q₂

That is linear in each factor, so a derivative is the same product with one factor differentiated.

Q is never found as Π - AΠAᵀ, which cancels where times are close. The gaps are each table's last
axis, so that all loops vectorise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench.kernels.markov import Kind
from kernelbench.linalg.compiled import compiled, inlined
from kernelbench.linalg.vectors import inner

_A, _Q, _PRIOR = range(3)
#: Enough terms of a series in x < 1 for float64.
_TERMS = 16
#: So many gaps are tabulated at once, which keeps the tables in the processor's first cache.
_CHUNK = 256


class Layout(NamedTuple):
    """The terms that move. Each is a product of processes, and has a copy for each function."""

    #: Rows of each term's first process, last plus one, first copy, last plus one, and first state.
    terms: NDArray
    #: Rows of each process's kind and size.
    processes: NDArray
    origins: NDArray
    #: For each of their states, the first column of its row in the filter's A and Q.
    bands: NDArray


@inlined
def _matern(size: int, u: NDArray, derivative: bool, out: NDArray) -> None:
    """Each state decays towards the next, and noise drives the last.

    So A_ij is the Poisson probability of j - i at the mean u, and Q_ij is Π_ij times the chance of
    more than a + b at the mean 2u, where a and b count the states after i and j.
    """
    count, top = len(u), 2 * size - 1
    poisson, tails = np.empty((top + 1, count)), np.empty((top + 1, count))
    for e in range(count):
        out[_A, 0, 0, e] = decay = math.exp(-u[e])
        poisson[0, e] = decay * decay
    for k in range(1, top + 1):
        for e in range(count):
            poisson[k, e] = poisson[k - 1, e] * u[e] * (2 / k)
    for e in range(count):
        series = 1.0
        for k in range(_TERMS, 0, -1):
            series = 1 + series * u[e] * (2 / (top + k))
        tails[top, e], tails[0, e] = poisson[top, e] * series, 1.0
    for k in range(top):
        for e in range(count):
            tails[0, e] -= poisson[k, e]
    for e in range(count):
        tails[top, e] = tails[top, e] if u[e] < 0.5 else tails[0, e]
    for k in range(top - 1, 0, -1):
        for e in range(count):
            tails[k, e] = tails[k + 1, e] + poisson[k, e]
    for k in range(1, size):
        for e in range(count):
            out[_A, 0, k, e] = out[_A, 0, k - 1, e] * u[e] / k
    for i in range(size - 1, -1, -1):
        for j in range(size):
            a, b = size - 1 - i, size - 1 - j
            prior, n, k = _overlap(a, b) / _overlap(size - 1, size - 1), a + b + 1, max(j - i, 0)
            for e in range(count):
                own = out[_A, 0, k, e] if j >= i else 0.0
                out[_A, i, j, e] = own * (u[e] - k) if derivative else own
                out[_Q, i, j, e] = prior * (-n * poisson[n, e] if derivative else tails[n, e])
                out[_PRIOR, i, j, e] = 0.0 if derivative else prior


@inlined
def _overlap(a: int, b: int) -> float:
    """(a + b choose a) / 2^(a + b)"""
    value = 0.5 ** (a + b)
    for k in range(1, a + 1):
        value *= (b + k) / k
    return value


@inlined
def _cosine(angles: NDArray, derivative: bool, out: NDArray) -> None:
    for e, angle in enumerate(angles):
        cos, sin = math.cos(angle), math.sin(angle)
        if derivative:
            cos, sin = angle * sin, -angle * cos
        for i in range(2):
            for j in range(2):
                out[_A, i, j, e] = cos if i == j else (i - j) * sin
                out[_Q, i, j, e], out[_PRIOR, i, j, e] = 0.0, i == j and not derivative


@inlined
def _integral(u: float) -> tuple[float, float]:
    """1 - e⁻ᵘ, and twice the integral of its square."""
    lost = -math.expm1(-u)
    if lost > 0.1:
        return lost, 2 * (u - lost) - lost**2
    series = 0.0
    for k in range(_TERMS + 2, 2, -1):
        series = series * lost + 2 / k
    return lost, series * lost**3


@inlined
def _integrated_exponential(
    scale: float, u: NDArray, ages: NDArray, derivative: bool, out: NDArray
) -> None:
    """The first state is the integral of the second."""
    for e in range(len(u)):
        (lost, gained), age = _integral(u[e]), ages[e] / scale
        (all_lost, all_gained), kept = _integral(age), 1 - lost
        A = 1.0, lost, kept
        Q = gained, lost**2, lost * (1 + kept)
        prior = all_gained + all_lost**2, all_lost, 1.0
        if derivative:
            slope = u[e] * kept
            A = 0.0, lost - slope, slope
            Q = 2 * (gained - u[e] * lost**2), lost * (lost - 2 * slope), -2 * slope * kept
            prior = 2 * (prior[0] - age * all_lost), all_lost - age * (1 - all_lost), 0.0
        for table, (first, between, last) in enumerate((A, Q, prior)):
            out[table, 0, 0, e] = first if table == _A else first * scale**2
            out[table, 0, 1, e], out[table, 1, 1, e] = between * scale, last
            out[table, 1, 0, e] = 0.0 if table == _A else between * scale


@inlined
def _kronecker(first: NDArray, second: NDArray) -> NDArray:
    outer, inner, count = first.shape[1], second.shape[1], first.shape[3]
    out = np.empty((3, outer * inner, outer * inner, count))
    for row in range(outer * inner):
        for column in range(outer * inner):
            (i, k), (j, n) = divmod(row, inner), divmod(column, inner)
            for e in range(count):
                Q, prior = first[_Q, i, j, e], first[_PRIOR, i, j, e]
                other_Q, other_prior = second[_Q, k, n, e], second[_PRIOR, k, n, e]
                out[_A, row, column, e] = first[_A, i, j, e] * second[_A, k, n, e]
                out[_Q, row, column, e] = Q * other_prior + (prior - Q) * other_Q
                out[_PRIOR, row, column, e] = prior * other_prior
    return out


@compiled
def _product(
    processes: NDArray,
    origins: NDArray,
    scales: NDArray,
    gaps: NDArray,
    times: NDArray,
    is_first: bool,
    differentiated: int,
) -> NDArray:
    """The three tables, or their derivatives in the logarithm of one process's scale."""
    count = len(gaps)
    tables, u, ages = np.empty((0, 0, 0, 0)), np.empty(count), np.empty(count)
    for number in range(len(processes)):
        kind, size, derivative = (
            processes[number, 0],
            processes[number, 1],
            number == differentiated,
        )
        own, rate, origin = np.empty((3, size, size, count)), 1 / scales[number], origins[number]
        for e in range(count):
            u[e], ages[e] = gaps[e] * rate, times[e] - origin
        if kind == Kind.MATERN:
            _matern(size, u, derivative, own)
        elif kind == Kind.COSINE:
            _cosine(u, derivative, own)
        elif kind == Kind.INTEGRATED_EXPONENTIAL:
            _integrated_exponential(scales[number], u, ages, derivative, own)
        else:
            for e in range(count):
                own[_A, 0, 0, e], own[_Q, 0, 0, e], own[_PRIOR, 0, 0, e] = 1.0, gaps[e], ages[e]
        tables = _kronecker(tables, own) if number else own
    for i in range(tables.shape[1] if is_first else 0):  # The state starts from its prior.
        for j in range(tables.shape[1]):
            tables[_A, i, j, 0], tables[_Q, i, j, 0] = 0.0, tables[_PRIOR, i, j, 0]
    return tables


@compiled
def tabulate(
    terms: NDArray,
    processes: NDArray,
    origins: NDArray,
    bands: NDArray,
    variances: NDArray,
    scales: NDArray,
    gaps: NDArray,
    times: NDArray,
    is_first: bool,
    A: NDArray,
    Q: NDArray,
) -> None:
    """Fill the blocks of the filter's A and Q, from each copy's variance and process's scale."""
    for start in range(0, len(gaps), _CHUNK):
        chunk, starts = slice(start, start + _CHUNK), is_first and start == 0
        for term in range(len(terms)):
            own, state = slice(terms[term, 0], terms[term, 1]), terms[term, 4]
            tables = _product(
                processes[own], origins[own], scales[own], gaps[chunk], times[chunk], starts, -1
            )
            size = tables.shape[1]
            for copy in range(terms[term, 2], terms[term, 3]):
                variance = variances[copy]
                for i in range(size):
                    for j in range(size):
                        place = state + j - bands[state]
                        own_A, own_Q = A[state + i, place, chunk], Q[state + i, place, chunk]
                        for e in range(tables.shape[3]):
                            own_A[e], own_Q[e] = tables[_A, i, j, e], variance * tables[_Q, i, j, e]
                state += size


@compiled
def send_back(
    terms: NDArray,
    processes: NDArray,
    origins: NDArray,
    bands: NDArray,
    variances: NDArray,
    scales: NDArray,
    gaps: NDArray,
    times: NDArray,
    is_first: bool,
    Q: NDArray,
    in_A: NDArray,
    in_Q: NDArray,
    in_variances: NDArray,
    in_scales: NDArray,
) -> None:
    """Add to the gradients in the logarithms of the variances and the scales."""
    for start in range(0, len(gaps), _CHUNK):
        chunk, starts = slice(start, start + _CHUNK), is_first and start == 0
        for term in range(len(terms)):
            own = slice(terms[term, 0], terms[term, 1])
            for j in range(own.stop - own.start):
                tables = _product(
                    processes[own], origins[own], scales[own], gaps[chunk], times[chunk], starts, j
                )
                size, state = tables.shape[1], terms[term, 4]
                for copy in range(terms[term, 2], terms[term, 3]):
                    for row in range(size):
                        for column in range(size):
                            at = state + row, state + column - bands[state], chunk
                            if j == 0:
                                in_variances[copy] += inner(in_Q[at], Q[at])
                            through_Q = variances[copy] * inner(in_Q[at], tables[_Q, row, column])
                            through_A = inner(in_A[at], tables[_A, row, column])
                            in_scales[own.start + j] += through_A + through_Q
                    state += size
