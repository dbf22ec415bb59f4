"""A kernel's state-space form, laid out in arrays so that an evaluation needs no torch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.markov import Basis, Field, Term
from kernelbench.linalg import kalman
from kernelbench.linalg.tiles import spans
from kernelbench.solvers.gp.state_space import processes

#: How many numbers are held for a stretch of rows, beside H.
WORK_ENTRIES = 2**22


class Steps(NamedTuple):
    """Rows in time order, as the filter takes them."""

    gaps: NDArray
    gap_before: NDArray
    H: NDArray


class System:
    """Hyperparameters are passed as ``logs``: the logarithms of ``fields``, and of the noise.

    Attributes
    ----------
    column, origin : int and float
        Which column is time, and when the processes start; infinity if all are stationary.
    states_of_term : list of ndarray
    """

    def __init__(self, kernel: Kernel, x: NDArray) -> None:
        terms = kernel.state_space(list(range(x.shape[1]))) or []
        columns = {term.column for term in terms} - {None}
        origins = {term.origin for term in terms} - {None}
        if not terms or len(columns) > 1 or len(origins) > 1:
            raise ValueError(f"{kernel!r} has no state-space form")
        self.column: Any = min(columns, default=0)  # type: ignore[type-var]
        self.origin: Any = min(origins, default=np.inf)  # type: ignore[type-var]
        self.fields = list(dict.fromkeys(field for term in terms for field in _fields(term)))
        self._lay_out(terms, [_functions(term.basis, x[:1]).shape[1] for term in terms])

    def logs(self, noise: float) -> NDArray:
        """At the kernel's present values."""
        return np.log([*(getattr(*field).item() for field in self.fields), noise])

    def steps(self, x: NDArray, start: float) -> Steps:
        """``x`` is in time order, and the state is known at the time ``start``."""
        H = np.zeros((len(x), self.layout.n_states))
        for basis, states in self._bases:
            for rows in spans(len(x), self._rows_at_once):
                H[rows, states] = _functions(basis, x[rows])
        gaps, gap_before = np.unique(np.diff(x[:, self.column], prepend=start), return_inverse=True)
        return Steps(gaps, gap_before, H)

    def likelihood(self, logs: NDArray, steps: Steps, y: NDArray) -> tuple[float, NDArray]:
        """Its logarithm, and the gradient in ``logs``."""
        decays = np.exp(logs)
        values = np.exp(self._products.dot(logs) - self._falls.dot(decays))
        value, gradient = processes.likelihood(self.layout, values, *steps, y, self._rows_at_once)
        return value, gradient.dot(self._products) - gradient.dot(self._falls) * decays

    def dynamics(self, logs: NDArray, steps: Steps) -> tuple[kalman.Dynamics, NDArray]:
        """And each state's variance at the origin."""
        values = np.exp(self._products.dot(logs) - self._falls.dot(np.exp(logs)))
        count = len(self.layout.processes)
        return processes.dynamics(self.layout, values[:count], values[count:], *steps[:2])

    @property
    def _rows_at_once(self) -> int:
        return 1 + WORK_ENTRIES // (self.layout.n_states * (1 + self.layout.n_moving))

    def _lay_out(self, terms: list[Term], widths: list[int]) -> None:
        """Terms that only drift share their states, if they have the same basis."""
        sizes = [processes.MOVING_STATES.get(term.process, 0) for term in terms]
        n_moving, next_moving = int(np.dot(sizes, widths)), 0
        n_states = n_moving
        shared: dict[Any, Any] = {}
        self.states_of_term, self._bases = [], []
        for term, size, width in zip(terms, sizes, widths, strict=True):
            key = term.basis and (term.basis.key, term.basis.columns)
            if size:
                states = next_moving + size * np.arange(width)
                next_moving += size * width
                self._bases.append((term.basis, states))
            elif key in shared:
                states = shared[key]
            else:
                states = shared[key] = n_states + np.arange(width)
                n_states += width
                self._bases.append((term.basis, states))
            self.states_of_term.append(states)
        kinds = np.repeat([int(term.process) for term in terms], widths)
        self.layout = processes.Layout(
            kinds, np.concatenate(self.states_of_term), n_moving, n_states
        )

        # The logarithm of each of the filter's values is linear in the logs and in the decays.
        self._products = np.zeros((2 * len(kinds) + 1, len(self.fields) + 1))
        self._products[-1, -1], self._falls = 1, np.zeros_like(self._products)
        for term, copies in zip(
            terms, np.split(range(len(kinds)), np.cumsum(widths)), strict=False
        ):
            for field in term.amplitudes:
                self._products[copies, self.fields.index(field)] += 1
            if term.lengthscale:
                self._products[len(kinds) + copies, self.fields.index(term.lengthscale)] = 1
            if term.basis and term.basis.decay:
                self._falls[copies, self.fields.index(term.basis.decay)] = term.basis.falls


def _fields(term: Term) -> list[Field]:
    given = *term.amplitudes, term.lengthscale, term.basis.decay if term.basis else None
    return [field for field in given if field]


@torch.no_grad()
def _functions(basis: Basis | None, x: NDArray) -> NDArray:
    if basis is None:
        return np.ones((len(x), 1))
    return basis.kernel._basis(torch.from_numpy(x[:, basis.columns])).numpy()
