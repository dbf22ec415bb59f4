"""Predictions and draws at new rows, which join the filter's steps and observe nothing.

No new time may be before the system's origin. Several filters can be given, on the same steps.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench import memory, progress
from kernelbench.linalg import kalman
from kernelbench.linalg.tiles import spans
from kernelbench.solvers.gp.state_space.filter import Filter, State
from kernelbench.solvers.gp.state_space.steps import KEPT_ENTRIES, Steps, Stretch

#: An observation of this size with this noise moves each mean by its covariance with that row.
_IMPULSE = 1e150


class Merged(NamedTuple):
    """Some of the filter's rows, and new ones, in time order."""

    x: NDArray
    #: The position there of each that is old, and of each that is new.
    old: NDArray
    new: NDArray
    #: Which of the filter's they are.
    rows: slice

    @classmethod
    def of(cls, steps: Steps, rows: slice, new: NDArray) -> "Merged":
        x = np.concatenate([steps.x[rows], new])
        order, positions = np.argsort(x[:, steps.system.column], kind="stable"), np.arange(len(x))
        positions[order] = positions.copy()
        return cls(x[order], positions[: len(x) - len(new)], positions[len(x) - len(new) :], rows)

    def spread(self, of_all_rows: NDArray, at_new: float) -> NDArray:
        values = np.full((len(self.x), *of_all_rows.shape[1:]), at_new)
        values[self.old] = of_all_rows[self.rows]
        return values


def moments(
    filters: Sequence[Filter], new: NDArray, parts: NDArray | None = None
) -> tuple[NDArray, NDArray]:
    """Means of shape (n_filters, n_new, n_parts, n_targets), and variances without the last axis.

    Each row of ``parts`` is a mask of states. Only stretches that get a new row are filtered again.
    """
    steps, n_parts = filters[0].steps, 1 if parts is None else len(parts)
    means = np.empty((len(filters), len(new), n_parts, filters[0].Y.shape[1]))
    variances = np.empty(means.shape[:-1])
    for number, batch in _by_stretch(steps, new, 1 + steps.length // n_parts):
        is_past = number < len(steps.rows)
        rows = steps.rows[number] if is_past else slice(0)
        merged = Merged.of(steps, rows, new[batch].repeat(n_parts, 0))
        stretch = Stretch(steps.system, merged.x, steps.ends[number - 1] if number else None)
        H = stretch.H
        if parts is not None:
            H = np.broadcast_to(H, (len(stretch), H.shape[1])).copy()
            H[merged.new] *= np.tile(parts, (len(batch), 1))
        for position, each in enumerate(filters):
            state = each.states[number].copy() if number else each.start_at(stretch)
            Y, noises = merged.spread(each.Y, 0.0), merged.spread(each.noises, np.inf)
            done = each.forward(
                stretch, state, Y, noises, "smoothing" if is_past else "likelihood", H
            )
            mean, variance = done.record[:2]
            if is_past:
                _, shifts, explained = each.backward(done, each.adjoint_after(number))
                mean, variance = mean + shifts, variance - explained
            means[position, batch] = mean[merged.new].reshape(len(batch), n_parts, -1)
            variances[position, batch] = variance[merged.new].reshape(len(batch), n_parts)
    return means, variances.clip(0)


def covariance(filtered: Filter, new: NDArray) -> NDArray:
    """Of the whole function at the new rows."""
    merged, steps, starts = _from_first_new([filtered], new)
    noises, found = merged.spread(filtered.noises, _IMPULSE), np.empty((len(new), len(new)))
    for columns in _batches(len(new), steps):
        count = columns.stop - columns.start
        Y = np.zeros((len(noises), count))
        start = State(np.zeros((len(starts[0]), count)), starts[0])
        Y[merged.new[columns], np.arange(count)] = _IMPULSE
        responses = Filter(steps, filtered.values, Y, noises, "smoothing", start)
        found[:, columns] = responses.smoothed_means()[merged.new]
    return (found + found.T) / 2


def require_memory(n_rows: int, n_draws: int) -> None:
    memory.require(24 * n_rows * n_draws, f"{n_draws:,} draws at {n_rows:,} rows")


def departures(
    filters: Sequence[Filter], new: NDArray, counts: Sequence[int], random: np.random.Generator
) -> Iterator[NDArray]:
    """For each filter, so many draws of the function less its mean, of shape (n_new, n_draws).

    Each is a draw from the prior, less what the smoother makes of it (Durbin and Koopman, 2002).
    """
    merged, steps, starts = _from_first_new(filters, new)
    for each, P, total in zip(filters, starts, counts, strict=True):
        noises, found = merged.spread(each.noises, np.inf), np.empty((len(new), total))
        for columns in _batches(total, steps):
            draws = simulated(each, steps, P, columns.stop - columns.start, random)
            if len(merged.old):
                Y = random.normal(draws, np.sqrt(merged.spread(each.noises, 0.0))[:, None])
                start = State(np.zeros((len(P), Y.shape[1])), P)
                draws -= Filter(steps, each.values, Y, noises, "smoothing", start).smoothed_means()
            found[:, columns] = draws[merged.new]
        yield found


def simulated(
    model: Filter, steps: Steps, P: NDArray, count: int, random: np.random.Generator
) -> NDArray:
    """Draws at each step, from a state that starts with a mean of 0 and the covariance P."""
    # On the scale of each state's own spread, rounding does not swamp the small ones.
    spreads = np.sqrt(P.diagonal().clip(1e-300))
    eigenvalues, vectors = np.linalg.eigh(P / spreads / spreads[:, None], "U")
    root = spreads[:, None] * vectors * np.sqrt(eigenvalues.clip(0))
    states, values = root @ random.standard_normal((len(P), count)), np.zeros((len(steps.x), count))
    for stretch, rows in zip(steps.stretches, steps.rows, strict=True):
        progress.checkpoint()
        dynamics = model.dynamics(stretch)
        normals = random.standard_normal((len(stretch), *states.shape))
        kalman.simulate(*dynamics, stretch.H, normals, states, values[rows])
    return values


def _by_stretch(steps: Steps, new: NDArray, most: int) -> Iterator[tuple[int, NDArray]]:
    """Batches of new rows, each with the number of its stretch; one more, if it is after all."""
    times = new[:, steps.system.column]
    order = np.argsort(times, kind="stable")
    for number, rows in enumerate(np.split(order, np.searchsorted(times[order], steps.ends))):
        yield from ((number, rows[batch]) for batch in spans(len(rows), most))


def _from_first_new(filters: Sequence[Filter], new: NDArray) -> tuple[Merged, Steps, list[NDArray]]:
    """All the rows from the stretch of the first that is new, and each filter's P before those."""
    old = filters[0].steps
    number = int(np.searchsorted(old.ends, new[:, old.system.column].min(), "right"))
    merged = Merged.of(old, slice(old.rows[number - 1].stop if number else 0, None), new)
    steps = Steps(old.system, merged.x, old.ends[number - 1] if number else None)
    states = (f.states[number] if number else f.start_at(steps.stretches[0]) for f in filters)
    return merged, steps, [state.matrix for state in states]


def _batches(count: int, steps: Steps) -> Iterator[slice]:
    """Of targets or draws."""
    each = len(steps.x) + len(steps.stretches[0]) * steps.system.sizes.states
    return spans(count, KEPT_ENTRIES // 2 // each)
