"""A kernel's state-space form, laid out in arrays so that an evaluation needs no torch."""

import copy
import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench.kernels.markov import Basis, Field, Kind, Spectrum, Term, Weight
from kernelbench.solvers.gp.state_space.processes import Layout


class Sizes(NamedTuple):
    """How many states there are, how many of them move, and the most that move together."""

    states: int
    moving: int
    width: int


def sizes_of(terms: list[Term]) -> Sizes:
    """If no states are shared."""
    moving = [term for term in terms if _moves(term)]
    return Sizes(
        sum(_block(term) * _copies(term) for term in terms),
        sum(_block(term) * _copies(term) for term in moving),
        max(map(_block, moving), default=0),
    )


def time_columns(terms: list[Term]) -> set[int]:
    return {process.column for term in terms for process in term.processes}


def origin_of(terms: list[Term]) -> float:
    """The form holds from this time on."""
    origins = (process.origin for term in terms for process in term.processes)
    return max((origin for origin in origins if origin is not None), default=-math.inf)


class System:
    """Hyperparameters are passed as ``logs``, the logarithms of ``fields``.

    They give the *values*: the variance of each copy of a term that moves, then of each copy of one
    that does not, and last the scale of each process that moves.

    Parameters
    ----------
    terms : list of Term
        With no more than one column for time.
    shares_states : bool
        Whether terms that do not move share their states if they have the same bases. That is
        quicker, but they can no longer be told apart.
    """

    def __init__(self, terms: list[Term], shares_states: bool = False) -> None:
        self.column, self.origin = min(time_columns(terms), default=0), origin_of(terms)
        weights = [each for term in terms for each in _weights(term)]
        self.fields = list(dict.fromkeys(field for term in terms for field in _fields(term)))
        self._spectra = list(dict.fromkeys(weight.spectrum for weight in weights))
        moving = [term for term in terms if _moves(term)]
        still = [term for term in terms if not _moves(term)]
        #: Whether A and Q depend on the gap between two times alone.
        self.is_homogeneous = all(
            len(term.processes) == 1 or origin_of([term]) == -math.inf for term in moving
        )
        self._place_states(terms, shares_states)
        self._lay_out(moving)
        self._map_values(moving, still)
        # Of each copy that does not move: its state, and its origin if it drifts.
        each = [
            own for term, own in zip(terms, self.states_of_term, strict=True) if not _moves(term)
        ]
        self._still_states = np.concatenate([np.zeros(0, int), *each])
        self._origins = np.repeat([origin_of([term]) for term in still], list(map(len, each)))
        self._does_drift = np.isfinite(self._origins)

    def logs(self) -> NDArray:
        """At the kernel's present values."""
        return np.log([field.read().item() for field in self.fields])

    def values(self, logs: NDArray) -> tuple[NDArray, NDArray]:
        """And the derivatives of their logarithms in ``logs``."""
        total, jacobian = self._offsets + self._powers.dot(logs), self._powers.copy()
        for spectrum, field, uses in self._uses:
            logarithms, derivatives = spectrum.logarithms(math.exp(logs[field]), spectrum.size)
            total += uses.dot(logarithms)
            jacobian[:, field] += uses.dot(derivatives)
        return np.exp(total), jacobian

    def present_values(self) -> tuple[NDArray, NDArray]:
        return self.values(self.logs())

    def split(self, values: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Views of their three parts."""
        first, second = self._splits
        return values[:first], values[first:second], values[second:]

    def still_maps(self, time: float) -> NDArray:
        """From the variances of the still copies to each state's at this time, and to its drift."""
        maps = np.zeros((2, self.sizes.states, len(self._origins)))
        ages = np.where(self._does_drift, time - self._origins, 1.0)
        maps[:, self._still_states, np.arange(len(ages))] = ages, self._does_drift
        return maps

    @torch.no_grad()
    def observations(self, x: NDArray) -> NDArray:
        """h at each row, or just one row if it is always the same."""
        H = np.zeros((len(x) if any(bases for bases, _ in self._seen) else 1, self.sizes.states))
        for bases, states in self._seen:
            H[:, states] = reduce(_by_row, (_at(basis, x) for basis in bases)) if bases else 1
        return H

    def starting_at(self, time: float) -> "System":
        """Another model, in which every process that has an origin starts at this time."""
        twin = copy.copy(self)
        twin.origin, twin._origins = time, np.minimum(self._origins, time)
        twin.layout = self.layout._replace(origins=np.minimum(self.layout.origins, time))
        return twin

    def _place_states(self, terms: list[Term], shares_states: bool) -> None:
        """Those that move come first. Of each copy of a term, only the first state is observed."""
        sizes = sizes_of(terms)
        next_state = {True: 0, False: sizes.moving}
        placed: dict[Any, NDArray] = {}
        self.states_of_term: list[NDArray] = []
        self._seen: list[tuple[tuple[Basis, ...], NDArray]] = []
        for number, term in enumerate(terms):
            moves, bases = _moves(term), tuple((each.key, each.columns) for each in term.bases)
            key = bases if shares_states and not moves else number
            if key not in placed:
                placed[key] = next_state[moves] + _block(term) * np.arange(_copies(term))
                next_state[moves] += _block(term) * _copies(term)
                self._seen.append((term.bases, placed[key]))
            self.states_of_term.append(placed[key])
        self.sizes = sizes._replace(states=next_state[False])

    def _lay_out(self, moving: list[Term]) -> None:
        rows, first_process, first_copy = [], 0, 0
        bands: list[int] = []
        for term in moving:
            ends = first_process + len(term.processes), first_copy + _copies(term)
            rows.append((first_process, ends[0], first_copy, ends[1], len(bands)))
            first_process, first_copy = ends
            for _ in range(_copies(term)):
                bands += [min(len(bands), self.sizes.moving - self.sizes.width)] * _block(term)
        each = [process for term in moving for process in term.processes]
        self.layout = Layout(
            np.array(rows, int).reshape(-1, 5),
            np.array([(process.kind, process.size) for process in each], int).reshape(-1, 2),
            np.array([process.origin or 0 for process in each], float),
            np.array(bands, int),
        )

    def _map_values(self, moving: list[Term], still: list[Term]) -> None:
        """The values' logarithms are linear in the logs, and in those of the spectra."""
        processes = [process for term in moving for process in term.processes]
        ends = np.cumsum([0, *map(_copies, moving + still)])
        self._splits, count = (ends[len(moving)], ends[-1]), ends[-1] + len(processes)
        self._offsets, self._powers = np.zeros(count), np.zeros((count, len(self.fields)))
        uses: dict[Spectrum, Any] = {each: np.zeros((count, each.size)) for each in self._spectra}
        for term, first in zip(moving + still, ends, strict=False):
            copies = first + np.arange(_copies(term))
            for field in term.amplitudes:
                if isinstance(field, Field):
                    self._powers[copies, self.fields.index(field)] += 1
            for spectrum, positions in _weights(term):
                uses[spectrum][copies, positions] += 1
        for row, process in enumerate(processes, start=ends[-1]):
            self._offsets[row] = math.log(process.factor)
            if process.field:
                self._powers[row, self.fields.index(process.field)] = 1
        self._uses = [(each, self.fields.index(each.field), own) for each, own in uses.items()]


def _moves(term: Term) -> bool:
    """A constant does not, and a random walk only drifts."""
    return [process.kind for process in term.processes] not in ([], [Kind.WIENER])


def _block(term: Term) -> int:
    return math.prod(process.size for process in term.processes)


def _copies(term: Term) -> int:
    return math.prod(basis.size for basis in term.bases)


def _weights(term: Term) -> Iterator[Weight]:
    """With a position for each copy."""
    yield from (each for each in term.amplitudes if isinstance(each, Weight))
    functions = np.indices([basis.size for basis in term.bases])
    for basis, own in zip(term.bases, functions, strict=True):
        if basis.weights:
            yield basis.weights._replace(position=basis.weights.position[own.ravel()])


def _fields(term: Term) -> Iterator[Field]:
    yield from (each for each in term.amplitudes if isinstance(each, Field))
    yield from (process.field for process in term.processes if process.field)
    yield from (weight.spectrum.field for weight in _weights(term))


def _at(basis: Basis, x: NDArray) -> NDArray:
    return basis.functions(torch.from_numpy(x[:, basis.columns])).numpy()


def _by_row(first: NDArray, second: NDArray) -> NDArray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)
