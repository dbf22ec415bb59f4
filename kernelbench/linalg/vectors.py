"""Compiled products and copies, for matrices that are stored row by row."""

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled


@compiled
def add_multiple(target: NDArray, weight: float, source: NDArray) -> None:
    for j in range(len(target)):
        target[j] += weight * source[j]


@compiled
def add_rows(target: NDArray, weights: NDArray, matrix: NDArray, rows: NDArray, first: int) -> None:
    """target ← target + weights @ matrix[rows, first:]. Four rows at once store less often."""
    whole = len(rows) - len(rows) % 4
    for i in range(0, whole, 4):
        a, b = matrix[rows[i], first:], matrix[rows[i + 1], first:]
        c, d = matrix[rows[i + 2], first:], matrix[rows[i + 3], first:]
        p, q, r, s = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for j in range(len(target)):
            target[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]
    for i in range(whole, len(rows)):
        add_multiple(target, weights[i], matrix[rows[i], first:])


@compiled
def total(values: NDArray) -> float:
    out = 0.0
    for j in range(len(values)):
        out += values[j]
    return out


@compiled
def inner(a: NDArray, b: NDArray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@compiled
def times_vector(matrix: NDArray, vector: NDArray) -> NDArray:
    out = np.empty(len(matrix))
    for i in range(len(out)):
        out[i] = inner(matrix[i], vector)
    return out


@compiled
def accurate_times_vector(matrix: NDArray, vector: NDArray, largest: float) -> NDArray:
    """Without the rounding of partial sums. No product may be much above ``largest``.

    Each product is split into a whole number of units, whose sum is exact, and a small remainder.
    """
    unit = 2.0 ** (np.floor(np.log2(largest)) - 20)
    out, scaled = np.empty(len(matrix)), vector / unit
    again = scaled.copy()  # A product that is used once can be fused, and is then not rounded.
    for i in range(len(out)):
        row, wholes, remainders = matrix[i], 0.0, 0.0
        for j in range(len(scaled)):
            whole = np.rint(row[j] * scaled[j])
            wholes, remainders = wholes + whole, remainders + (row[j] * again[j] - whole)
        out[i] = (wholes + remainders) * unit
    return out


@compiled
def transposed_times_vector(matrix: NDArray, vector: NDArray) -> NDArray:
    """Rows whose weight is 0 cost nothing."""
    out, used = np.zeros(matrix.shape[1]), np.flatnonzero(vector)
    add_rows(out, vector[used], matrix, used, np.int64(0))
    return out


@compiled
def combine_rows(matrix: NDArray, rows: NDArray, weights: NDArray, wanted: NDArray) -> NDArray:
    """(weights @ matrix[rows])[wanted]"""
    if not len(wanted):
        return np.zeros(0)
    used = np.flatnonzero(weights)
    low, high = (wanted.min(), wanted.max())
    if 4 * len(wanted) > high - low:
        out = np.zeros(high + 1 - low)
        add_rows(out, weights[used], matrix, rows[used], low)
        return out[wanted - low]
    out = np.zeros(len(wanted))
    for i in used:
        source, weight = matrix[rows[i]], weights[i]
        for j in range(len(wanted)):
            out[j] += weight * source[np.uint64(wanted[j])]
    return out


@compiled
def gather(matrix: NDArray, rows: NDArray, columns: NDArray, offset: float, out: NDArray) -> None:
    """out ← matrix[rows][:, columns] - offset"""
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])] - offset


def ranges(starts: NDArray, lengths: NDArray) -> NDArray:
    """All of ``range(start, start + length)``, one after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
