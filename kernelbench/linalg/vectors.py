"""Compiled products and copies, for matrices that are stored row by row."""

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled


@compiled
def add_multiple(target: NDArray, weight: float, source: NDArray) -> None:
    for j in range(len(target)):
        target[j] += weight * source[j]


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
def transposed_times_vector(matrix: NDArray, vector: NDArray) -> NDArray:
    """Rows whose weight is 0 cost nothing."""
    out = np.zeros(matrix.shape[1])
    for i in range(len(vector)):
        if vector[i]:
            add_multiple(out, vector[i], matrix[i])
    return out


@compiled
def combine_rows(matrix: NDArray, rows: NDArray, weights: NDArray, wanted: NDArray) -> NDArray:
    """(weights @ matrix[rows])[wanted]"""
    whole_rows = 3 * len(wanted) > matrix.shape[1]
    out = np.zeros(matrix.shape[1] if whole_rows else len(wanted))
    for i in range(len(rows)):
        source, weight = matrix[rows[i]], weights[i]
        if weight and whole_rows:
            add_multiple(out, weight, source)
        elif weight:
            for j in range(len(wanted)):
                out[j] += weight * source[np.uint64(wanted[j])]
    return out[wanted] if whole_rows else out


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
