"""How a kernel says that it is a linear state-space model, which a Kalman filter can then run.

The form is a sum of terms, each  amplitude × process(t, t′) × Σ_j w_j φ_j(x) φ_j(x′):  one copy of
a Markov process in time for each function φ_j of a basis.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Process(IntEnum):
    """Each has a variance of 1, or for the last two a rate of change that has."""

    CONSTANT = 0
    EXPONENTIAL = 1
    WIENER = 2
    INTEGRATED_EXPONENTIAL = 3


class Field(NamedTuple):
    """One of a kernel's hyperparameters."""

    kernel: Any
    name: str


@dataclass(frozen=True)
class Basis:
    """Its kernel's ``_basis`` gives the functions, at these columns of the whole of X."""

    kernel: Any
    columns: tuple[int, ...]
    #: Bases with equal keys have the same functions, whatever their weights.
    key: Any
    #: If there is a ``decay``, w_j is exp(-decay × falls_j). Otherwise it is 1.
    decay: Field | None = None
    falls: NDArray | None = None


@dataclass(frozen=True)
class Term:
    process: Process = Process.CONSTANT
    #: The column that is time, unless the process is constant.
    column: int | None = None
    lengthscale: Field | None = None
    #: Where a process that is not stationary is 0.
    origin: float | None = None
    basis: Basis | None = None
    amplitudes: tuple[Field, ...] = ()

    def times(self, other: "Term") -> "Term | None":
        """None if the product has two processes or two bases."""
        moving, still = (self, other) if self.process else (other, self)
        if still.process or (self.basis and other.basis):
            return None
        return Term(
            *(moving.process, moving.column, moving.lengthscale, moving.origin),
            self.basis or other.basis,
            self.amplitudes + other.amplitudes,
        )
