"""A Cholesky factor that gains and loses rows, in O(n²) for each.

A = RᵀR, with R in the upper triangle of the first ``size`` rows and columns of ``upper``. Every
inner loop then runs along a row.
"""

import math

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.compiled import compiled
from kernelbench.linalg.vectors import add_multiple, add_rows, inner


@compiled
def factorise(upper: NDArray, size: int, least_pivot: float) -> None:
    """Replace A by R. Where rounding takes a squared pivot below ``least_pivot``, it is raised."""
    rows, weights = np.arange(size), np.empty(size)
    for i in range(size):
        row = upper[i, i:size]
        for k in range(i):
            weights[k] = -upper[k, i]
        add_rows(row, weights, upper, rows[:i], i)
        if row[0] < least_pivot:
            row[0], row[1:] = least_pivot, 0  # The rest is rounding, which dividing would magnify.
        reciprocal = 1 / math.sqrt(row[0])
        for j in range(len(row)):
            row[j] *= reciprocal


@compiled
def _forward(upper: NDArray, vector: NDArray) -> None:
    size = len(vector)
    for i in range(size):
        vector[i] /= upper[i, i]
        add_multiple(vector[i + 1 :], -vector[i], upper[i, i + 1 : size])


@compiled
def solve(upper: NDArray, vector: NDArray) -> None:
    """vector ← A⁻¹ vector"""
    _forward(upper, vector)
    size = len(vector)
    for i in range(size - 1, -1, -1):
        vector[i] = (vector[i] - inner(vector[i + 1 :], upper[i, i + 1 : size])) / upper[i, i]


@compiled
def append(upper: NDArray, column: NDArray, corner: float, least_pivot: float) -> None:
    """Border A with a ``column``, which is overwritten, and a ``corner``."""
    _forward(upper, column)
    size = len(column)
    for i in range(size):
        upper[i, size] = column[i]
    upper[size, size] = math.sqrt(max(corner - inner(column, column), least_pivot))


@compiled
def remove(upper: NDArray, size: int, position: int) -> None:
    """Delete a row and column of A. Givens rotations make R triangular again."""
    for i in range(size):
        row = upper[i, max(position, i - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(position, size - 1):
        top, bottom = upper[i, i : size - 1], upper[i + 1, i : size - 1]
        length = math.hypot(top[0], bottom[0])
        cos, sin = top[0] / length, bottom[0] / length
        for j in range(len(top)):
            top[j], bottom[j] = cos * top[j] + sin * bottom[j], cos * bottom[j] - sin * top[j]
