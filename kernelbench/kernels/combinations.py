"""Sums, products and multiples of kernels."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from kernelbench.kernels import markov
from kernelbench.kernels.adapters import Submodule
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.expressions import as_kernel
from kernelbench.kernels.fields import Hyperparameter, Module, Setting
from kernelbench.kernels.markov import Field, Form, Term
from kernelbench.kernels.parameters import Common
from kernelbench.kernels.random_functions import RandomFunctions, linear_combinations
from kernelbench.kernels.registry import register
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, scale_columns, take_columns
from kernelbench.linalg.tiles import Block, Index


class _Part(Submodule):
    """A kernel used twice becomes two, as it would in text, each with its own hyperparameters."""

    def _store(self, kernel: Module, value: Any) -> None:
        super()._store(kernel, as_kernel(value))


class _Parts(Submodule):
    def _argument(self, kernel: Module) -> list[Kernel]:
        return list(self._read(kernel))

    def _store(self, kernel: Module, value: Any) -> None:
        if not isinstance(value, list | tuple | torch.nn.ModuleList) or not value:
            raise self._refusal(kernel, value)
        parts = [copy.deepcopy(as_kernel(part)) for part in value]
        kernel._modules[self.name] = torch.nn.ModuleList(parts)


class _Weights(Hyperparameter):
    """One weight for each kernel. Their p-norm stays what it was at the start."""

    def __init__(self) -> None:
        super().__init__(domain="non-negative", per_column=True, role="weight")
        self.default = None

    def _read(self, kernel: Module) -> Tensor:
        weights, norm = super()._read(kernel), torch.linalg.vector_norm
        return weights * (
            norm(kernel.start_weights.to(weights), kernel.p) / norm(weights, kernel.p)
        )

    def _argument(self, kernel: Module) -> Any:
        weights = super()._argument(kernel)
        unset = kernel._settings["equal_weights"] and weights == self._equal(kernel)
        return None if unset else weights

    def _store(self, kernel: Module, value: Any) -> None:
        super()._store(kernel, self._equal(kernel) if value is None else value)
        kernel._settings["equal_weights"] = value is None

    def _checked(self, kernel: Module, value: Any) -> NDArray:
        weights = super()._checked(kernel, value)
        if weights.shape != (len(kernel.parts),) or not weights.any():
            raise ValueError(
                f"weights must be {len(kernel.parts)} numbers, one a kernel and not all zero, "
                f"got {value!r}"
            )
        return weights

    def _adapt(self, kernel: Module, sample: Sample) -> bool:
        return False

    def _equal(self, kernel: Module) -> list[float]:
        count = len(kernel.parts)
        return [count ** (-1 / kernel.p)] * count


class _Arithmetic(NamedTuple):
    add: Callable[[Tensor, Tensor], Tensor]
    multiply: Callable[[Tensor, Tensor], Tensor]


_OUT_OF_PLACE = _Arithmetic(torch.add, torch.mul)
#: For blocks that autograd will not need again.
_IN_PLACE = _Arithmetic(Tensor.add_, Tensor.mul_)


class _Combination(Kernel):
    """A kernel whose values are an entry-by-entry function of other kernels' values."""

    broadcasts, reads_columns = True, False

    def _combine(self, values: Iterable[Tensor], using: _Arithmetic) -> Tensor:
        raise NotImplementedError

    def _active_parts(self) -> Sequence[Kernel]:
        return self.parts

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        values = (part._batched(x, y) for part in self._active_parts())
        return self._combine(values, _OUT_OF_PLACE)

    def _bind(self, pairs: Pairs) -> Block:
        blocks = [part.bind(pairs) for part in self._active_parts()]
        return lambda rows, columns: self._combine(
            (block(rows, columns) for block in blocks),
            _OUT_OF_PLACE if torch.is_grad_enabled() else _IN_PLACE,
        )

    def _diagonal(self, x: Rows) -> Tensor:
        return self._combine((part.diagonal(x) for part in self._active_parts()), _OUT_OF_PLACE)

    def _random_functions(
        self, x: Rows, count: int, random: np.random.Generator
    ) -> RandomFunctions:
        parts = [part.random_functions(x, count, random) for part in self._active_parts()]
        return lambda rows: self._combine_functions(part(rows) for part in parts)

    def _combine_functions(self, values: Iterable[Tensor]) -> Tensor:
        """Sums and products of independent functions have those of their kernels."""
        return self._combine(values, _IN_PLACE)

    @property
    def is_stationary(self) -> bool:
        return all(part.is_stationary for part in self.parts)

    def _on_own_columns(self, term: Kernel) -> Kernel:
        """A term of this kernel, as a kernel on the whole of X."""
        if self.columns is None:
            return term
        wrapped = Sum([term], columns=self.columns)
        wrapped.positions = self.positions
        return wrapped

    def _times(self, kernel: Kernel, amplitude: Tensor) -> Kernel:
        return self._on_own_columns(Scaled(kernel, amplitude).to(amplitude))


@register("scaled")
class Scaled(_Combination):
    """``amplitude * kernel``, usually written as a product with a number: ``2.0 * RBF()``.

    Parameters
    ----------
    kernel : Kernel or str
    amplitude : float, default 1
        A variance, in the squared units of a Gaussian process's target.
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    kernel = _Part()
    amplitude = Hyperparameter(role="amplitude")

    if TYPE_CHECKING:

        def __init__(self, kernel: Any, amplitude: Any = 1.0, **common: Unpack[Common]) -> None: ...

    @property
    def parts(self) -> Sequence[Kernel]:
        return [self.kernel]

    def _combine(self, values: Iterable[Tensor], using: _Arithmetic) -> Tensor:
        (block,) = values
        return using.multiply(block, self.amplitude)

    def _combine_functions(self, values: Iterable[Tensor]) -> Tensor:
        return next(iter(values)).mul_(self.amplitude.sqrt())

    def terms(self) -> list[Kernel]:
        inner = self.kernel.terms()
        return [self] if len(inner) == 1 else [self._times(term, self.amplitude) for term in inner]

    def _summands(self, x: Rows) -> list[tuple[tuple[Kernel, ...], Kernel, Rows]]:
        if self._constraints:
            return super()._summands(x)
        inner = self.kernel._summands(take_columns(x, self.positions))
        return [((self, *scalers), term, rows) for scalers, term, rows in inner]

    def _with_amplitudes(self, x: Rows, variance: float, about_mean: bool) -> Kernel:
        if isinstance(self.kernel, Sum):
            seen = take_columns(x, self.positions)
            self.kernel._with_amplitudes(seen, variance / self.amplitude.item(), about_mean)
        return self

    def _features(self, x: Rows) -> Rows | None:
        features = self.kernel.features(x)
        return None if features is None else scale_columns(features, self.amplitude.sqrt())

    def state_space_form(self, columns: list[int]) -> Form:
        return markov.scaled(self.kernel.state_space(columns), Field(self, "amplitude"))

    def _named_parts(self) -> dict[str, Any]:
        return {"kernel": self.kernel}

    def __repr__(self) -> str:
        if self.columns is not None or self.fixed:
            return super().__repr__()
        return f"{self.amplitude.item()!r} * {_as_factor(self.kernel)}"


class _Chain(_Combination):
    kernels = _Parts(expects="a list of at least one kernel")

    if TYPE_CHECKING:

        def __init__(self, kernels: Sequence[Any], **common: Unpack[Common]) -> None: ...

    @property
    def parts(self) -> Sequence[Kernel]:
        return list(self.kernels)

    @classmethod
    def of(cls, *operands: Any) -> Kernel:
        """Join the operands, flattening ``(a + b) + c`` to one level."""
        parts: list[Kernel] = []
        for operand in operands:
            part = Constant(operand) if isinstance(operand, Real) else as_kernel(operand)
            parts += part.parts if type(part) is cls and part.columns is None else [part]
        return cls(parts)


@register("sum")
class Sum(_Chain):
    """``k1 + k2 + ...``

    Parameters
    ----------
    kernels : list of Kernel or str
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    @property
    def has_amplitude(self) -> bool:
        return all(part.has_amplitude for part in self.parts)

    def _combine(self, values: Iterable[Tensor], using: _Arithmetic) -> Tensor:
        return reduce(using.add, values)

    def terms(self) -> list[Kernel]:
        return [self._on_own_columns(term) for part in self.parts for term in part.terms()]

    def _summands(self, x: Rows) -> list[tuple[tuple[Kernel, ...], Kernel, Rows]]:
        seen = take_columns(x, self.positions)
        return [summand for part in self.parts for summand in part._summands(seen)]

    def _with_amplitudes(self, x: Rows, variance: float, about_mean: bool) -> Kernel:
        seen, share = take_columns(x, self.positions), variance / len(self.parts)
        for number, part in enumerate(self.parts):
            self.kernels[number] = part._with_amplitudes(seen, share, about_mean)
        return self

    def state_space_form(self, columns: list[int]) -> Form:
        return markov.total([part.state_space(columns) for part in self.parts])

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts)) if self.columns is None else super().__repr__()


@register("product")
class Product(_Chain):
    """``k1 * k2 * ...``, the Hadamard (entry by entry) product.

    Parameters
    ----------
    kernels : list of Kernel or str
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    @property
    def has_amplitude(self) -> bool:
        return any(part.has_amplitude for part in self.parts)

    def _combine(self, values: Iterable[Tensor], using: _Arithmetic) -> Tensor:
        return reduce(using.multiply, values)

    def state_space_form(self, columns: list[int]) -> Form:
        return reduce(markov.product, (part.state_space(columns) for part in self.parts))

    def __repr__(self) -> str:
        if self.columns is not None:
            return super().__repr__()
        return " * ".join(map(_as_factor, self.parts))


@register("weighted_sum")
class WeightedSum(_Chain):
    """Σ d_k k_k with weights d ≥ 0. A kernel with weight 0 is never evaluated.

    Parameters
    ----------
    kernels : list of Kernel or str
    weights : array-like of shape (n_kernels,), optional
        By default equal, with ‖d‖_p = 1.
    p : float, default 1
        Learning keeps ‖d‖_p as it is.
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    kernels = _Chain.kernels
    weights = _Weights()
    p = Setting(1, lambda p: isinstance(p, Real) and float(p) >= 1, "a number from 1 to infinity")

    if TYPE_CHECKING:

        def __init__(
            self,
            kernels: Sequence[Any],
            weights: ArrayLike | None = None,
            p: float = 1,
            **common: Unpack[Common],
        ) -> None: ...

    def _assign(self, values: dict[str, Any]) -> None:
        if "weights" not in values and values.keys() & {"kernels", "p"}:
            values = values | {"weights": WeightedSum.weights._argument(self)}
        super()._assign(values)

    def terms(self) -> list[Kernel]:
        weighted = zip(self.parts, self.weights, strict=True)
        return [self._times(part, weight) for part, weight in weighted if weight]

    def _active_parts(self) -> Sequence[Kernel]:
        return [self.kernels[number] for number in self._active()]

    def _active(self) -> list[int]:
        return np.flatnonzero(self.start_weights.tolist()).tolist()

    def _combine(self, values: Iterable[Tensor], using: _Arithmetic) -> Tensor:
        return reduce(using.add, map(using.multiply, values, self.weights[self._active()]))

    def _combine_functions(self, values: Iterable[Tensor]) -> Tensor:
        return reduce(Tensor.add_, map(Tensor.mul_, values, self.weights[self._active()].sqrt()))

    def state_space_form(self, columns: list[int]) -> Form:
        forms = ((self.kernels[j].state_space(columns), j) for j in self._active())
        return markov.total([markov.scaled(form, Field(self, "weights", j)) for form, j in forms])


@register("constant")
class Constant(Kernel):
    """k(x, y) = value.

    Parameters
    ----------
    value : float, default 1
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    value = Hyperparameter(role="amplitude")
    broadcasts = is_stationary = True
    reads_columns = False

    if TYPE_CHECKING:

        def __init__(self, value: Any = 1.0, **common: Unpack[Common]) -> None: ...

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return self.value.expand(*batch, x.shape[-2], y.shape[-2]).clone()

    def _bind(self, pairs: Pairs) -> Block:
        # Only the numbers of rows matter, so sparse rows need not be made dense.
        x, y = (self.value.new_empty(len(side), 0) for side in (pairs.x, pairs.y))

        def block(rows: Index, columns: Index) -> Tensor:
            return self.matrix(x[rows], y[columns])

        return block

    def _diagonal(self, x: Rows) -> Tensor:
        return self.value.expand(len(x)).clone()

    def _random_functions(
        self, x: Rows, count: int, random: np.random.Generator
    ) -> RandomFunctions:
        return linear_combinations(
            lambda rows: self.value.sqrt().expand(len(rows), 1), x, count, random
        )

    def state_space_form(self, columns: list[int]) -> Form:
        return [Term(amplitudes=(Field(self, "value"),))]


def _as_factor(kernel: Kernel) -> str:
    infix = isinstance(kernel, Sum | Product | Scaled) and kernel.columns is None
    return f"({kernel!r})" if infix and not kernel.fixed else repr(kernel)
