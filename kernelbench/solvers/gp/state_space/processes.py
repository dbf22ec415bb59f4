"""From Markov processes' variances and lengthscales to the filter's matrices, and back."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench.kernels.markov import Process
from kernelbench.linalg import kalman
from kernelbench.linalg.compiled import compiled

#: How many states each process has. The others share theirs, and only drift.
MOVING_STATES = {Process.EXPONENTIAL: 1, Process.INTEGRATED_EXPONENTIAL: 2}


class Layout(NamedTuple):
    #: For each copy of a process, which it is and its first state.
    processes: NDArray
    states: NDArray
    n_moving: int
    n_states: int


@compiled
def _block(process: int, lengthscale: float, gap: float, out: NDArray) -> int:
    """A and Q for a variance of 1, then their derivatives in log lengthscale. Gives their size."""
    u = gap / lengthscale
    lost = -math.expm1(-u)
    kept, last = 1 - lost, int(process == Process.INTEGRATED_EXPONENTIAL)
    out[0, last, last], out[1, last, last] = kept, lost * (1 + kept)
    out[2, last, last], out[3, last, last] = u * kept, -2 * u * kept**2
    if last:  # The first state is then the integral of the second.
        out[0, 0, 0], out[0, 0, 1], out[0, 1, 0] = 1, lengthscale * lost, 0
        out[2, 0, 0], out[2, 0, 1], out[2, 1, 0] = 0, lengthscale * (lost - u * kept), 0
        out[1, 0, 0] = lengthscale**2 * (2 * (u - lost) - lost**2)
        out[3, 0, 0] = 2 * (out[1, 0, 0] - u * (lengthscale * lost) ** 2)
        out[1, 0, 1] = out[1, 1, 0] = lengthscale * lost**2
        out[3, 0, 1] = out[3, 1, 0] = lengthscale * lost * (lost - 2 * u * kept)
    return last + 1


@compiled
def dynamics(
    layout: Layout, variances: NDArray, lengthscales: NDArray, gaps: NDArray, gap_before: NDArray
) -> tuple[kalman.Dynamics, NDArray]:
    """And each state's variance at the origin."""
    shape, block = (len(gaps), layout.n_moving, layout.n_moving), np.empty((4, 2, 2))
    A, Q = np.zeros(shape), np.zeros(shape)
    drifts, initial = np.zeros(layout.n_states), np.zeros(layout.n_states)
    for copy, process in enumerate(layout.processes):
        first, variance, size = layout.states[copy], variances[copy], 1
        if process == Process.WIENER:
            drifts[first] += variance
            continue
        for gap in range(0 if process == Process.CONSTANT else len(gaps)):
            size = _block(process, lengthscales[copy], gaps[gap], block)
            for i in range(size):
                for j in range(size):
                    A[gap, first + i, first + j] = block[0, i, j]
                    Q[gap, first + i, first + j] = variance * block[1, i, j]
        initial[first + size - 1] += variance
    return kalman.Dynamics(A, Q, drifts, gaps, gap_before), initial


@compiled
def likelihood(
    layout: Layout,
    values: NDArray,
    gaps: NDArray,
    gap_before: NDArray,
    H: NDArray,
    y: NDArray,
    stretch: int,
) -> tuple[float, NDArray]:
    """Its logarithm, and the gradient in the logarithms of ``values``.

    Those are each copy's variance, then each one's lengthscale, and last the noise.
    """
    count, block = len(layout.processes), np.empty((4, 2, 2))
    model, initial = dynamics(layout, values[:count], values[count:], gaps, gap_before)
    value, in_A, in_Q, in_drifts, in_initial, in_noise = kalman.likelihood(
        model, initial, H, y, values[-1], stretch
    )
    gradient = np.zeros(len(values))
    for copy, process in enumerate(layout.processes):
        first, variance, size = layout.states[copy], values[copy], 1
        if process == Process.WIENER:
            gradient[copy] = variance * in_drifts[first]
            continue
        for gap in range(0 if process == Process.CONSTANT else len(gaps)):
            size = _block(process, values[count + copy], gaps[gap], block)
            for i in range(size):
                for j in range(size):
                    own_A, own_Q = in_A[gap, first + i, first + j], in_Q[gap, first + i, first + j]
                    gradient[copy] += variance * own_Q * block[1, i, j]
                    gradient[count + copy] += own_A * block[2, i, j]
                    gradient[count + copy] += variance * own_Q * block[3, i, j]
        gradient[copy] += variance * in_initial[first + size - 1]
    gradient[-1] = values[-1] * in_noise
    return value, gradient
