"""Sums, products and multiples of kernels."""

import copy
from collections.abc import Iterable, Sequence
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.fields import Hyperparameter, Setting
from kernelbench.kernels.registry import as_kernel, register
from kernelbench.kernels.rows import Block, Index, Rows, scale_columns
from kernelbench.kernels.sample import Sample


def _own_copy(kernel: Any) -> Kernel:
    """A kernel used twice becomes two, as it would in text, each with its own hyperparameters."""
    return copy.deepcopy(as_kernel(kernel))


class _Part(Setting):
    def store(self, kernel: Kernel, value: Any) -> None:
        kernel._arguments[self.name] = part = _own_copy(value)
        kernel.add_module("part", part)


class _Parts(Setting):
    def store(self, kernel: Kernel, value: Any) -> None:
        if not isinstance(value, list | tuple) or not value:
            raise self.refusal(kernel, value)
        kernel._arguments[self.name] = parts = [_own_copy(part) for part in value]
        kernel.add_module("members", torch.nn.ModuleList(parts))


class _Weights(Hyperparameter):
    """Weights whose p-norm stays what it was at the start."""

    def read(self, kernel: Kernel) -> Tensor | None:
        weights = super().read(kernel)
        if weights is None:
            return None
        norm = torch.linalg.vector_norm
        return weights * (norm(kernel.start_weights, kernel.p) / norm(weights, kernel.p))

    def checked(self, kernel: Kernel, value: Any) -> NDArray:
        weights = super().checked(kernel, value)
        if weights.shape != (len(kernel.parts),) or not weights.any():
            raise ValueError(
                f"weights must be {len(kernel.parts)} numbers, one a kernel and not all zero, "
                f"got {value!r}"
            )
        return weights

    def adapt(self, kernel: Kernel, sample: Sample) -> None:
        """There is one weight for each kernel, whatever the columns."""

    def argument(self, kernel: Kernel) -> Any:
        unset = kernel._arguments["weights"] is None and not kernel.raw_weights.any()
        return None if unset else super().argument(kernel)

    def store(self, kernel: Kernel, value: Any) -> None:
        kernel._arguments["weights"] = value
        if value is not None:
            super().store(kernel, value)


def _times(block: Tensor, factor: Tensor) -> Tensor:
    """Multiply in place unless autograd may still need the block."""
    return block * factor if torch.is_grad_enabled() else block.mul_(factor)


def _plus(total: Tensor, block: Tensor) -> Tensor:
    return total + block if torch.is_grad_enabled() else total.add_(block)


class Combination(Kernel):
    """A kernel whose values are an entry-by-entry function of other kernels' values."""

    def combine(self, values: Iterable[Tensor]) -> Tensor:
        raise NotImplementedError

    def _active_parts(self) -> Sequence[Kernel]:
        return self.parts

    def _bind(self, pairs: Pairs) -> Block:
        blocks = [part.bind(pairs) for part in self._active_parts()]
        return lambda rows, columns: self.combine(block(rows, columns) for block in blocks)

    def _diagonal(self, x: Rows) -> Tensor:
        return self.combine(part.diagonal(x) for part in self._active_parts())


@register("scaled")
class Scaled(Combination):
    """``amplitude * kernel``. Written as a product with a number: ``2.0 * RBF()``."""

    kernel = _Part()
    amplitude = Hyperparameter(1.0)

    @property
    def parts(self) -> Sequence[Kernel]:
        return [self.kernel]

    @property
    def has_amplitude(self) -> bool:
        return True

    def combine(self, values: Iterable[Tensor]) -> Tensor:
        (block,) = values
        return _times(block, self.amplitude)

    def terms(self) -> list[Kernel]:
        inner = self.kernel.terms()
        if len(inner) == 1:
            return [self]
        return [Scaled(term, self.amplitude).seeing_columns_of(self) for term in inner]

    def _features(self, x: Rows) -> Rows | None:
        features = self.kernel.features(x)
        return None if features is None else scale_columns(features, self.amplitude.sqrt())

    def _named_parts(self) -> dict[str, Kernel]:
        return {"kernel": self.kernel}

    def __repr__(self) -> str:
        if self.columns is not None or self.fixed:
            return super().__repr__()
        return f"{self.amplitude.item()!r} * {_as_factor(self.kernel)}"


class _Chain(Combination):
    kernels = _Parts(expects="a list of at least one kernel")

    @property
    def parts(self) -> Sequence[Kernel]:
        return self.kernels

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
    """``k1 + k2 + ...``"""

    @property
    def has_amplitude(self) -> bool:
        return all(part.has_amplitude for part in self.parts)

    def combine(self, values: Iterable[Tensor]) -> Tensor:
        return reduce(_plus, values)

    def terms(self) -> list[Kernel]:
        return [term.seeing_columns_of(self) for part in self.parts for term in part.terms()]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts)) if self.columns is None else super().__repr__()


@register("product")
class Product(_Chain):
    """``k1 * k2 * ...``, the Hadamard (entry by entry) product."""

    @property
    def has_amplitude(self) -> bool:
        return any(part.has_amplitude for part in self.parts)

    def combine(self, values: Iterable[Tensor]) -> Tensor:
        return reduce(_times, values)

    def __repr__(self) -> str:
        if self.columns is not None:
            return super().__repr__()
        return " * ".join(map(_as_factor, self.parts))


@register("weighted_sum")
class WeightedSum(_Chain):
    """Σ d_k k_k with weights d ≥ 0.

    Unset weights are equal, with ‖d‖_p = 1. Learning keeps ‖d‖_p as it is. A kernel with weight
    0 is never evaluated.
    """

    kernels = _Chain.kernels
    weights = _Weights(None, "non-negative", per_column=True)
    p = Setting(1, lambda p: isinstance(p, Real) and float(p) >= 1, "a number from 1 to infinity")

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(*values, **named)
        if self.weights is None:
            count = len(self.parts)
            Hyperparameter.store(WeightedSum.weights, self, np.full(count, count ** (-1 / self.p)))

    def terms(self) -> list[Kernel]:
        weighted = zip(self.parts, self.weights.tolist(), strict=True)
        return [Scaled(part, weight).seeing_columns_of(self) for part, weight in weighted if weight]

    def _active_parts(self) -> Sequence[Kernel]:
        used = self.start_weights.tolist()
        return [part for part, weight in zip(self.parts, used, strict=True) if weight]

    def combine(self, values: Iterable[Tensor]) -> Tensor:
        return reduce(_plus, map(_times, values, self.weights[self.start_weights > 0]))


@register("constant")
class Constant(Kernel):
    """k(x, y) = value."""

    value = Hyperparameter(1.0)

    @property
    def has_amplitude(self) -> bool:
        return True

    def _bind(self, pairs: Pairs) -> Block:
        whole = self.value.expand(len(pairs.x), len(pairs.y))

        def block(rows: Index, columns: Index) -> Tensor:
            shape = len(whole[rows, 0]), len(whole[0, columns])
            return self.value.expand(shape).clone()

        return block

    def _diagonal(self, x: Rows) -> Tensor:
        return self.value.expand(len(x)).clone()


def _as_factor(kernel: Kernel) -> str:
    infix = isinstance(kernel, Sum | Product | Scaled) and kernel.columns is None
    return f"({kernel!r})" if infix and not kernel.fixed else repr(kernel)
