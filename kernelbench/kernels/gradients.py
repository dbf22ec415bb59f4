"""A kernel on its training rows, and the gradient of Σ G ∘ K in its hyperparameters, tile by tile.

The kernel is taken apart, once, into Σ amplitude × term. An amplitude's gradient is then one inner
product. So is that of each lengthscale of a smooth stationary term k(r²), since

    ∂k / ∂ log lengthscale_j = -2 k′(r²) (x_j - y_j)² / lengthscale_j²

Any other term goes through autograd, which on a small table costs more than all the arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.distances import HARMLESS_SQUARED_NORM, robust_centre
from kernelbench.kernels.stationary import Stationary
from kernelbench.linalg.blas import multiply_into
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, take_columns
from kernelbench.linalg.tiles import Block

#: Kernels with nothing to learn keep their tiles if those take no more than this.
_CACHE_BYTES = 2**30
#: Beyond this squared distance from the centre, the closed form would lose too many digits.
_LARGEST_SQUARED_NORM = 1e7


class Piece(NamedTuple):
    """One term on one tile."""

    amplitude: float
    #: The term without its amplitude. It must not be modified.
    values: Tensor
    #: Takes G on this tile.
    backward: Callable[[Tensor], None]


def add_gradient(raw: Tensor, gradient: Any) -> None:
    if raw.grad is None:
        raw.grad = torch.zeros_like(raw)
    raw.grad.add_(gradient)


def backward(values: list[Tensor], gradients: list[Tensor]) -> None:
    """Add to each parameter's ``grad``, given the objective's gradient in some values."""
    # Passing the gradients to autograd directly would make it import SymPy, which takes 0.4 s.
    pairs = [pair for pair in zip(values, gradients, strict=True) if pair[0].requires_grad]
    if pairs:
        with torch.enable_grad():
            totals = [value.flatten() @ gradient.flatten() for value, gradient in pairs]
            torch.autograd.backward(totals, retain_graph=True)


class TiledKernel:
    """Call ``refresh`` when hyperparameters change, and ``finish`` after the last tile."""

    def __init__(self, kernel: Kernel, x: Rows, keep_tiles: bool) -> None:
        constant = [part for part in kernel.walk() if not part.parts and not part.is_learnable]
        fits = 5 * len(constant) * len(x) ** 2 <= _CACHE_BYTES
        self._terms = [
            (_StationaryTerm if _has_closed_form(term, rows) else _Term)(scalers, term, rows)
            for scalers, term, rows in kernel._summands(x)
        ]
        for each in self._terms:
            # A narrow linear kernel is computed about as fast as it is read from memory.
            cheap = not keep_tiles and x.shape[1] < 50 and each.is_linear
            each.cache = {} if constant and fits and not cheap else None

    def refresh(self, differentiable: bool) -> None:
        for term in self._terms:
            term.refresh(differentiable)

    def pieces(self, rows: slice, columns: slice) -> list[Piece]:
        return [term.piece(rows, columns) for term in self._terms]

    def finish(self) -> None:
        for term in self._terms:
            term.finish()


def add_up(pieces: list[Piece], out: Tensor) -> None:
    torch.mul(pieces[0].values, pieces[0].amplitude, out=out)
    for piece in pieces[1:]:
        out.add_(piece.values, alpha=piece.amplitude)


class _Term:
    """One term, through autograd. ``scalers`` are the ``Scaled`` kernels around it."""

    def __init__(self, scalers: tuple[Kernel, ...], kernel: Kernel, x: Rows) -> None:
        self._kernel, self._x, self._is_learnable = kernel, x, kernel.is_learnable
        self._start = math.prod(scaler.start_amplitude.item() for scaler in scalers)
        self._raws = [scaler.raw_amplitude for scaler in scalers]
        self.is_linear = not self._is_learnable and kernel.features(x) is not None
        self.cache: dict | None = None
        self._block: Block | None = None

    def refresh(self, differentiable: bool) -> None:
        log_amplitude = min(sum(raw.item() for raw in self._raws), 700.0)
        self._amplitude, self._in_amplitude = self._start * math.exp(log_amplitude), 0.0
        self._differentiable = differentiable and self._is_learnable
        self._refresh_block()

    def _refresh_block(self) -> None:
        if self._is_learnable or self._block is None:
            with torch.set_grad_enabled(self._differentiable):
                self._block = self._kernel.bind(Pairs(self._x, self._x, cache=self.cache))

    def piece(self, rows: slice, columns: slice) -> Piece:
        values, to_parameters = self._tile(rows, columns)

        def backward(gradient: Tensor) -> None:
            self._in_amplitude += torch.dot(values.reshape(-1), gradient.view(-1)).item()
            to_parameters(gradient)

        return Piece(self._amplitude, values, backward)

    def _tile(self, rows: slice, columns: slice) -> tuple[Tensor, Callable[[Tensor], None]]:
        assert self._block is not None
        if not self._differentiable:
            return self._block(rows, columns), lambda gradient: None
        with torch.enable_grad():
            values = self._block(rows, columns)
        return values.detach(), lambda gradient: backward([values], [self._amplitude * gradient])

    def finish(self) -> None:
        for raw in self._raws:
            if raw.requires_grad:
                add_gradient(raw, self._amplitude * self._in_amplitude)


def _has_closed_form(kernel: Kernel, x: Rows) -> bool:
    return isinstance(kernel, Stationary) and isinstance(x, Tensor) and kernel._learns_only_scales


class _StationaryTerm(_Term):
    """With w = stretch / lengthscale², stretch · r² is (-2 w x, Σ w x², 1) · (y, 1, Σ w y²).

    Those are the rows of ``_left`` and ``_right``, which are rewritten in place through views.
    """

    def __init__(self, scalers: tuple[Kernel, ...], kernel: Any, x: Any) -> None:
        super().__init__(scalers, kernel, x)
        seen: Any = take_columns(x, kernel.positions)
        centred = seen - robust_centre(seen)
        self._centred, self._squares = centred, centred.square()
        ones, norms = centred.new_ones(len(seen), 1), centred.new_empty(len(seen), 1)
        self._left = torch.cat([centred, norms, ones], 1)
        self._right = torch.cat([centred, ones, norms], 1)
        self._scaled, self._left_norms = self._left[:, :-2], self._left[:, -2]
        self._right_norms, self._rows_and_ones = self._right[:, -1], self._right[:, :-1]
        self._raw, self._stretch = kernel.raw_lengthscale, kernel.stretch / kernel.width**2
        start = self._stretch / kernel.start_lengthscale.square()
        self._start_weights = kernel._by_column(start).expand(centred.shape[1])
        #: For each column, the position of its lengthscale.
        own = kernel._by_column(torch.arange(self._raw.numel(), device=centred.device))
        self._owners = own.expand(centred.shape[1])
        #: With S the gradient in the squared distances: S times (y, 1), and its column sums.
        self._in_rows = centred.new_zeros(len(seen), centred.shape[1] + 1)
        self._in_columns = centred.new_zeros(len(seen))

    def _refresh_block(self) -> None:
        self._weights = self._start_weights * self._raw.detach().mul(-2).exp_().take(self._owners)
        norms = self._squares @ self._weights
        largest = norms.abs().max().item() / abs(self._stretch)
        self._uses_closed_form = largest <= _LARGEST_SQUARED_NORM
        if not self._uses_closed_form:
            super()._refresh_block()
        elif largest > HARMLESS_SQUARED_NORM:
            self._block = self._kernel._distances(Pairs(self._centred, self._centred))
        else:
            torch.mul(self._centred, self._weights * -2, out=self._scaled)
            self._left_norms.copy_(norms)
            self._right_norms.copy_(norms)
            self._block = self._expanded
        self._in_rows.zero_()
        self._in_columns.zero_()

    def _expanded(self, rows: Any, columns: Any) -> Tensor:
        left, right = self._left[rows], self._right[columns]
        return multiply_into(left.new_empty(len(left), len(right)), left, right.T)

    def _tile(self, rows: slice, columns: slice) -> tuple[Tensor, Callable[[Tensor], None]]:
        assert self._block is not None
        if not self._uses_closed_form:
            return super()._tile(rows, columns)
        values, times_derivative = self._kernel._profile_and_derivative(self._block(rows, columns))

        def to_lengthscales(gradient: Tensor) -> None:
            in_squared = times_derivative(gradient)
            multiply_into(self._in_rows[rows], in_squared, self._rows_and_ones[columns], beta=1)
            self._in_columns[columns].add_(in_squared.sum(0))

        return values, to_lengthscales

    def finish(self) -> None:
        super().finish()
        if self._differentiable and self._uses_closed_form:
            cross = torch.linalg.vecdot(self._centred, self._in_rows[:, :-1], dim=0)
            totals = self._in_columns + self._in_rows[:, -1]
            differences = torch.addmv(cross, self._squares.T, totals, beta=-2)
            gradient = differences.mul_(self._weights).mul_(-2 * self._amplitude)
            add_gradient(self._raw, torch.zeros_like(self._raw).put_(self._owners, gradient, True))
