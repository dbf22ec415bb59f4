"""A state-space model given its data: predictions and draws at any times."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg import kalman
from kernelbench.linalg.tiles import spans
from kernelbench.solvers.gp.state_space.system import Steps, System

#: The smoother keeps a vector for each part of each new row, and they go in batches of this size.
_BATCH_ENTRIES = 2**24


class Conditioned:
    """Several sets of hyperparameters at once, each with its own target, on the same rows.

    Parameters
    ----------
    x : ndarray of shape (n_rows, n_columns)
        In time order.
    targets, logs : lists of ndarray
    """

    def __init__(self, system: System, x: NDArray, targets: list[NDArray], logs: NDArray) -> None:
        self.system, self._x, self._targets, self._logs = system, x, targets, logs
        self.noises = np.exp(logs[:, -1])
        self._first = min(system.origin, x[0, system.column])
        self._last = x[-1, system.column]
        self._ends: list[tuple[NDArray, NDArray]] = []

    def moments(self, new: NDArray, parts: NDArray) -> tuple[NDArray, NDArray]:
        """Means and variances, of shape (n_sets, n_new, n_parts). A part is a mask of states."""
        means, variances = np.empty((2, len(self._logs), len(new), len(parts)))
        times, size = new[:, self.system.column], _BATCH_ENTRIES // parts.size
        # Rows before the origin move it, so they go by themselves and change no others.
        for own in (
            times < self._first,
            (self._first <= times) & (times < self._last),
            times >= self._last,
        ):
            rows = np.flatnonzero(own)[np.argsort(times[own], kind="stable")]
            for batch in (rows[span] for span in spans(len(rows), size)):
                steps, is_new, starts = self._problem(new[batch])
                for number, (dynamics, mean, covariance, y) in enumerate(starts):
                    found, variances[number, batch] = kalman.smooth(
                        dynamics, mean, covariance, steps.H, y, self.noises[number], is_new, parts
                    )
                    means[number, batch] = found[..., 0]
        return means, variances.clip(0)

    def draws(self, new: NDArray, sets: NDArray, random: np.random.Generator) -> NDArray:
        """Without noise, of shape (n_new, n_draws). ``sets`` says which each draw is from.

        A draw from the prior is corrected by smoothing its errors (Durbin and Koopman, 2002).
        """
        order, draws = (
            np.argsort(new[:, self.system.column], kind="stable"),
            np.empty((len(new), len(sets))),
        )
        steps, is_new, starts = self._problem(new[order])
        whole = np.ones((1, steps.H.shape[1]))
        for number, (dynamics, mean, covariance, y) in enumerate(starts):
            if count := int(np.count_nonzero(sets == number)):
                noise = self.noises[number]
                prior = _simulate(dynamics, covariance, steps.H, count, random)
                errors = y - prior - random.normal(0, np.sqrt(noise), prior.shape)
                mean = np.repeat(mean, count, 1)
                found, _ = kalman.smooth(
                    dynamics, mean, covariance, steps.H, errors, noise, is_new, whole
                )
                draws[np.ix_(order, sets == number)] = prior[is_new] + found[:, 0]
        return draws

    def ends(self) -> list[tuple[NDArray, NDArray]]:
        """For each set, the mean and covariance of the state after the last row."""
        if not self._ends:
            (steps, is_new, starts), ends = self._from_start(self._x[:0]), []
            nothing = np.zeros((0, steps.H.shape[1]))
            for noise, (dynamics, mean, covariance, y) in zip(self.noises, starts, strict=True):
                kalman.smooth(dynamics, mean, covariance, steps.H, y, noise, is_new, nothing)
                ends.append((mean, covariance))
            self._ends = ends
        return self._ends

    def _problem(self, new: NDArray) -> tuple[Steps, NDArray, Iterator[tuple]]:
        """The steps; which are new; and for each set the dynamics, first state and target."""
        if new[0, self.system.column] < self._last:
            return self._from_start(new)
        steps, y = self.system.steps(new, self._last), np.zeros((len(new), 1))
        starts = (
            (self.system.dynamics(logs, steps)[0], mean.copy(), covariance.copy(), y)
            for logs, (mean, covariance) in zip(self._logs, self.ends(), strict=True)
        )
        return steps, np.ones(len(new), bool), starts

    def _from_start(self, new: NDArray) -> tuple[Steps, NDArray, Iterator[tuple]]:
        x, column = np.concatenate([self._x, new]), self.system.column
        order = np.argsort(x[:, column], kind="stable")
        steps, is_new = (
            self.system.steps(x[order], min(self._first, x[:, column].min())),
            order >= len(self._x),
        )

        def starts() -> Iterator[tuple]:
            for logs, target in zip(self._logs, self._targets, strict=True):
                progress.checkpoint()
                (dynamics, initial), y = self.system.dynamics(logs, steps), np.zeros((len(x), 1))
                y[~is_new, 0] = target
                yield dynamics, np.zeros((len(initial), 1)), np.diag(initial), y

        return steps, is_new, starts()


def _simulate(
    dynamics: kalman.Dynamics,
    covariance: NDArray,
    H: NDArray,
    count: int,
    random: np.random.Generator,
) -> NDArray:
    """h · state at each step, from a state that starts with a mean of 0."""
    moving, roots = dynamics.transitions.shape[1], _roots(dynamics.innovations)
    state = _roots(covariance) @ random.standard_normal((len(covariance), count))
    values, rates = np.empty((len(H), count)), np.sqrt(dynamics.drifts[moving:, None])
    for step, gap in enumerate(dynamics.gap_before):
        shocks = random.standard_normal(state.shape)
        state[:moving] = dynamics.transitions[gap] @ state[:moving] + roots[gap] @ shocks[:moving]
        state[moving:] += np.sqrt(dynamics.gaps[gap]) * rates * shocks[moving:]
        values[step] = H[step] @ state
    return values


def _roots(covariances: NDArray) -> NDArray:
    """Which need not be of full rank."""
    values, vectors = np.linalg.eigh(covariances)
    return vectors * np.sqrt(values.clip(0))[..., None, :]
