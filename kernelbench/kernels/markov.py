"""How a kernel says that it is a linear state-space model, which a Kalman filter can then run.

The form is a sum of terms, each

    amplitudes × Π process(t, t′) × Π Σ_j w_j φ_j(x) φ_j(x′)

where the processes are Markov in one column t, and each set of functions φ_j is a basis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Kind(IntEnum):
    """Each has a variance of 1, or for the last two a rate of change that has."""

    #: With s = |t - t′| / scale, e⁻ˢ times Matérn's polynomial. Its smoothness is its size less ½.
    MATERN = 0
    #: cos((t - t′) / scale)
    COSINE = 1
    WIENER = 2
    INTEGRATED_EXPONENTIAL = 3


class Field(NamedTuple):
    """One of a kernel's hyperparameters, or one entry of it. It must be positive."""

    kernel: Any
    name: str
    entry: int = 0

    def read(self) -> Any:
        return getattr(self.kernel, self.name).reshape(-1)[self.entry]


class Process(NamedTuple):
    kind: Kind
    #: How many states it has.
    size: int
    #: The position in the whole of X of the column that is time.
    column: int
    #: Its scale is this factor times this field.
    field: Field | None = None
    factor: float = 1.0
    #: Where a process that is not stationary is 0.
    origin: float | None = None


class Spectrum(NamedTuple):
    """Weights that depend on one hyperparameter."""

    field: Field
    #: From its value and the size: so many weights' logarithms, and their derivatives in its own.
    logarithms: Callable[[float, int], tuple[NDArray, NDArray]]
    size: int


class Weight(NamedTuple):
    spectrum: Spectrum
    #: Its position there; or for a basis, each function's.
    position: Any


@dataclass(frozen=True)
class Basis:
    #: From a tensor of these columns of the whole of X to one of shape (n_rows, size). It must not
    #: depend on what is learned.
    functions: Callable[[Any], Any]
    columns: tuple[int, ...]
    size: int
    #: Bases with equal keys have the same functions, whatever their weights.
    key: Any
    weights: Weight | None = None


@dataclass(frozen=True)
class Term:
    processes: tuple[Process, ...] = ()
    bases: tuple[Basis, ...] = ()
    amplitudes: tuple[Field | Weight, ...] = ()

    def __mul__(self, other: "Term") -> "Term":
        return Term(
            self.processes + other.processes,
            self.bases + other.bases,
            self.amplitudes + other.amplitudes,
        )


#: None where a kernel has no such form.
Form = list[Term] | None


def product(first: Form, second: Form) -> Form:
    return [a * b for a in first for b in second] if first and second else None


def scaled(form: Form, amplitude: Field) -> Form:
    return product([Term(amplitudes=(amplitude,))], form)


def total(forms: list[Form]) -> Form:
    return [term for form in forms for term in form or ()] if all(forms) else None
