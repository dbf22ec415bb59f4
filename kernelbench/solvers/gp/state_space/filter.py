"""One set of hyperparameters on some steps: the likelihood, its gradient, and the smoother.

With C the targets' covariance, the forward pass amounts to C's Cholesky factorisation. Only the
state between stretches is saved, and a stretch is filtered again when the backward pass reaches it.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg import kalman
from kernelbench.linalg.compiled import LONGEST_KNOWN_SIDE
from kernelbench.linalg.kalman import Smoothed
from kernelbench.solvers.gp.state_space import processes
from kernelbench.solvers.gp.state_space.steps import KEPT_ENTRIES, Steps, Stretch

#: From this many rows, it repays the second or so that it takes to compile for a model's sizes.
_ROWS_WORTH_COMPILING, _MOST_COMPILED_TARGETS = 20_000, 2
_ANY_SIZES = kalman.compiled_sizes(0, 0, 0, 0)
_NO_GRADIENTS = np.empty((0, 0, 0)), np.empty((0, 0, 0)), np.empty(0)

#: What a forward pass is recorded for.
Purpose = Literal["likelihood", "smoothing", "gradient"]


class State(NamedTuple):
    """Means of shape (n_states, n_targets) and P; or going backwards, r and N."""

    vectors: NDArray
    matrix: NDArray

    def copy(self) -> "State":
        return State(self.vectors.copy(), self.matrix.copy())


class Pass(NamedTuple):
    """A forward pass over one stretch."""

    dynamics: kalman.Dynamics
    H: NDArray
    Y: NDArray
    noises: NDArray
    record: kalman.Record


class Solution(NamedTuple):
    #: C⁻¹Y, and the diagonal of C⁻¹.
    weights: NDArray
    precisions: NDArray


class Filter:
    """Making one runs the forward pass.

    Parameters
    ----------
    values : ndarray
        From ``System.values``.
    Y : ndarray of shape (n_steps, n_targets)
    noises : ndarray of shape (n_steps,)
    purpose : str
        What follows at once, so that some of its work can be kept.
    start : State, optional
        Needed if the steps follow others.

    Attributes
    ----------
    states : list of State
        Before each stretch, and after the last.
    forms, log_determinant
        YᵀC⁻¹Y and log|C|, unless the purpose is smoothing.
    least_variance : float
        Of any observation given those before it. It is positive if C is positive definite.
    """

    def __init__(
        self,
        steps: Steps,
        values: NDArray,
        Y: NDArray,
        noises: NDArray,
        purpose: Purpose = "likelihood",
        start: State | None = None,
    ) -> None:
        self.steps, self.system, self.values = steps, steps.system, values
        self.Y, self.noises = np.ascontiguousarray(Y), noises
        self._variances, self._still, self._scales = self.system.split(values)
        initial, self._drifts = steps.still_maps.dot(self._still)
        self.states = [start or State(np.zeros((len(initial), Y.shape[1])), np.diag(initial))]
        self._kept: dict[int, Pass] = {}
        self.forms: Any = 0.0
        self.log_determinant, self.least_variance = 0.0, math.inf
        room = 0 if purpose == "likelihood" else KEPT_ENTRIES // steps.entries_each
        for number, (stretch, rows) in enumerate(zip(steps.stretches, steps.rows, strict=True)):
            self.states.append(state := self.states[-1].copy())
            own = purpose if rows.stop <= room else "likelihood"
            done = self.forward(stretch, state, self.Y[rows], noises[rows], own)
            if own != "likelihood":
                self._kept[number] = done
            variances = done.record.variances + done.noises
            self.least_variance = np.minimum(self.least_variance, variances.min())
            if purpose != "smoothing" and self.least_variance > 0:
                errors = done.Y - done.record.predicted
                self.forms += np.einsum("ti,tj->ij", errors / variances[:, None], errors)
                self.log_determinant += np.log(variances).sum()

    def log_likelihood(self, combination: NDArray) -> float:
        """Of the target ``Y @ combination``. NaN unless C is positive definite."""
        if not self.least_variance > 0:
            return math.nan
        misfit = self.forms.dot(combination).dot(combination) + self.log_determinant
        return -float(misfit + len(self.Y) * math.log(2 * math.pi)) / 2

    def gradient(self, mixing: NDArray | None = None) -> tuple[NDArray, Solution]:
        """In the values' logarithms, of -½ (Σ yᵀC⁻¹y + log|C|) over the targets ``Y @ mixing``."""
        in_values, in_drifts = np.zeros(len(self.values)), np.zeros(len(self._drifts))
        in_variances, in_still, in_scales = self.system.split(in_values)
        solution, adjoint = self._blank(self.Y.shape[1] if mixing is None else mixing.shape[1])
        for stretch, rows, done in self._in_reverse("gradient", mixing):
            in_A, in_Q = np.zeros((2, *done.dynamics.A.shape))
            _fill_solution(
                solution, rows, done, self.backward(done, adjoint, (in_A, in_Q, in_drifts))
            )
            tables = self._of_tables(stretch)
            processes.send_back(*tables, done.dynamics.Q, in_A, in_Q, in_variances, in_scales)
        (r, N), (initial, drifts) = adjoint, self.steps.still_maps
        in_initial = (np.einsum("ic,ic->i", r, r) - N.diagonal()) / 2
        in_still += (in_initial.dot(initial) + in_drifts.dot(drifts)) * self._still
        return in_values, solution

    @property
    def solution(self) -> Solution:
        return self._smoothed[0]

    def adjoint_after(self, stretch: int) -> State:
        """A copy of r and N at the end of this stretch."""
        return self._smoothed[1][stretch].copy()

    @cached_property
    def _smoothed(self) -> tuple[Solution, list[State]]:
        (solution, adjoint), ends = self._blank(self.Y.shape[1]), []
        for _, rows, done in self._in_reverse("smoothing"):
            ends.append(adjoint.copy())
            _fill_solution(solution, rows, done, self.backward(done, adjoint))
        return solution, ends[::-1]

    def smoothed_means(self) -> NDArray:
        """Of h · state at each step, given all the observations."""
        (means, _), adjoint = self._blank(self.Y.shape[1])
        for _, rows, done in self._in_reverse("smoothing"):
            (weights, shifts, _), record = self.backward(done, adjoint), done.record
            means[rows] = record.predicted + shifts + record.variances[:, None] * weights
        return means

    def whitened(self, Y: NDArray) -> NDArray:
        """L⁻¹Y in Y's place, for other targets and the Cholesky factor L of C."""
        state = State(np.zeros((len(self._drifts), Y.shape[1])), self.states[0].matrix.copy())
        for stretch, rows in zip(self.steps.stretches, self.steps.rows, strict=True):
            record = self.forward(stretch, state, Y[rows], self.noises[rows], "likelihood").record
            Y[rows] -= record.predicted
            Y[rows] /= np.sqrt(record.variances + self.noises[rows])[:, None]
        return Y

    # One stretch, which need not be one of this filter's own.

    def start_at(self, stretch: Stretch) -> State:
        """The state before a stretch that takes the place of the first."""
        initial = self.system.still_maps(stretch.times[0])[0].dot(self._still)
        return State(np.zeros_like(self.states[0].vectors), np.diag(initial))

    def dynamics(self, stretch: Stretch) -> kalman.Dynamics:
        (entries, gaps), (_, moving, width) = stretch.entries_and_gaps, self.system.sizes
        A, Q = (np.empty if moving == width else np.zeros)((2, moving, width, len(gaps)))
        processes.tabulate(*self._of_tables(stretch), A, Q)
        return kalman.Dynamics(A, Q, self.system.layout.bands, entries, gaps, self._drifts)

    def forward(
        self,
        stretch: Stretch,
        state: State,
        Y: NDArray,
        noises: NDArray,
        purpose: Purpose,
        H: NDArray | None = None,
    ) -> Pass:
        """``state`` becomes that at the end."""
        progress.checkpoint()
        (n, count), (states, moving, _) = Y.shape, self.system.sizes
        smoothed, differentiated = n * (purpose != "likelihood"), n * (purpose == "gradient")
        record = kalman.Record(
            np.empty((n, count)),
            np.empty(n),
            np.empty((smoothed, states)),
            np.empty((differentiated, moving, count)),
            np.empty((differentiated, moving, states)),
        )
        done = Pass(self.dynamics(stretch), stretch.H if H is None else H, Y, noises, record)
        kalman.forward(self._sizes(count), *done.dynamics, done.H, Y, noises, *state, *record)
        return done

    def backward(self, done: Pass, adjoint: State, gradients: tuple = _NO_GRADIENTS) -> Smoothed:
        """``adjoint`` becomes that at the start."""
        progress.checkpoint()
        (A, _, bands, entries, gaps, _), H, Y, noises, record = done
        found = Smoothed(np.empty(Y.shape), np.empty(Y.shape), np.empty(len(Y)))
        given = A, bands, entries, gaps, H, Y, noises
        kalman.backward(self._sizes(Y.shape[1]), *given, *adjoint, *record, *found, *gradients)
        return found

    def _of_tables(self, stretch: Stretch) -> tuple:
        times = stretch.entries_and_gaps[1], stretch.times, stretch.is_first
        return *self.system.layout, self._variances, self._scales, *times

    def _sizes(self, count: int) -> tuple:
        sizes = self.system.sizes
        is_few = sizes.states <= LONGEST_KNOWN_SIDE and count <= _MOST_COMPILED_TARGETS
        is_worthwhile = is_few and sizes.moving and len(self.Y) >= _ROWS_WORTH_COMPILING
        return kalman.compiled_sizes(*sizes, count) if is_worthwhile else _ANY_SIZES

    def _blank(self, count: int) -> tuple[Solution, State]:
        n, states = len(self.Y), len(self._drifts)
        adjoint = State(np.zeros((states, count)), np.zeros((states, states)))
        return Solution(np.empty((n, count)), np.empty(n)), adjoint

    def _in_reverse(
        self, purpose: Purpose, mixing: NDArray | None = None
    ) -> Iterator[tuple[Stretch, slice, Pass]]:
        """Each forward pass, for the targets ``Y @ mixing``. All of it is linear in them."""

        def mixed(by_target: NDArray) -> NDArray:
            return by_target if mixing is None else np.tensordot(by_target, mixing, 1)

        for number in reversed(range(len(self.steps.rows))):
            stretch, rows = self.steps.stretches[number], self.steps.rows[number]
            done, Y = self._kept.pop(number, None), mixed(self.Y[rows])
            if done is None:
                means, P = self.states[number].copy()
                done = self.forward(stretch, State(mixed(means), P), Y, self.noises[rows], purpose)
            elif mixing is not None:
                predicted, before = mixed(done.record.predicted), mixed(done.record.before)
                done = done._replace(
                    Y=Y, record=done.record._replace(predicted=predicted, before=before)
                )
            yield stretch, rows, done


def _fill_solution(solution: Solution, rows: slice, done: Pass, smoothed: Smoothed) -> None:
    variances = done.record.variances + done.noises
    solution.weights[rows] = smoothed.weights
    solution.precisions[rows] = (1 + smoothed.explained / variances) / variances
