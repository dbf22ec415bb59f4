"""The matrix K as a solver reads it: computed on demand, or stored."""

import copy
from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.compiled import compiled
from kernelbench.linalg.explicit import DenseBlocks, block_at
from kernelbench.linalg.pairs import BlockKernel, Pairs
from kernelbench.linalg.rows import Rows
from kernelbench.linalg.threads import for_kernel_values
from kernelbench.linalg.tiles import TILE_ENTRIES, Block, Index, fill, multiply, spans
from kernelbench.linalg.vectors import accurate_times_vector, add_multiple, combine_rows, gather


class Gram(Protocol):
    """A symmetric positive semi-definite matrix. ``dtype`` is the precision that will do."""

    diagonal: NDArray

    def subset(self, rows: NDArray) -> "Gram":
        """K[rows][:, rows], without copying more than the rows."""

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        """The whole matrix, which must not be modified."""

    def dot(self, beta: NDArray, rows: NDArray | None = None, dtype: Any = np.float64) -> NDArray:
        """K[rows] @ beta, at a cost that follows the non-zeros of beta."""

    def accurate_dot(self, beta: NDArray) -> NDArray:
        """K @ beta, summed with more care."""


def _accurate_dot(
    band: Callable[[slice, NDArray], NDArray], diagonal: NDArray, beta: NDArray
) -> NDArray:
    """``band`` gives some consecutive rows of K, in the columns asked for."""
    used, largest = np.flatnonzero(beta), np.abs(beta).max() * diagonal.max()
    if not largest:
        return np.zeros(len(beta))
    bands = spans(len(beta), TILE_ENTRIES // len(used))
    return np.concatenate(
        [accurate_times_vector(band(b, used), beta[used], largest) for b in bands]
    )


class KernelGram:
    """Computes each block from the kernel when it is needed, and keeps nothing."""

    def __init__(self, kernel: BlockKernel, x: Rows) -> None:
        self._kernel, self._x = kernel, x
        self._blocks: dict[Any, Block] = {}
        self._rows: torch.Tensor | None = None
        with torch.no_grad():
            self.diagonal = kernel.diagonal(x).numpy()

    def subset(self, rows: NDArray) -> "KernelGram":
        part = copy.copy(self)
        part._rows, part.diagonal = self._locate(rows), self.diagonal[rows]
        return part

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        out = torch.from_numpy(np.empty((len(self.diagonal),) * 2, dtype))
        with for_kernel_values(out.numel(), self._x.shape[1]):
            return fill(out, self._blocks_with(self, dtype)).numpy()

    def dot(self, beta: NDArray, rows: NDArray | None = None, dtype: Any = np.float64) -> NDArray:
        target, used = self if rows is None else self.subset(rows), np.flatnonzero(beta)
        with for_kernel_values(len(target.diagonal) * len(used), self._x.shape[1]):
            block = target._blocks_with(self.subset(used), dtype)
            return multiply(block, len(target.diagonal), torch.from_numpy(beta[used])).numpy()

    def accurate_dot(self, beta: NDArray) -> NDArray:
        block: Any = self._blocks_with(self, np.float64)

        @torch.no_grad()
        def band(rows: slice, columns: NDArray) -> NDArray:
            progress.checkpoint()
            return block(rows, columns).contiguous().numpy()

        return _accurate_dot(band, self.diagonal, beta)

    def _blocks_with(self, other: "KernelGram", dtype: Any) -> Block:
        block = self._block(dtype)
        return lambda rows, columns: block(self._locate(rows), other._locate(columns))

    def _locate(self, rows: Any) -> Any:
        index: Index = rows if isinstance(rows, slice) else torch.from_numpy(rows)
        return index if self._rows is None else self._rows[index]

    @torch.no_grad()
    def _block(self, dtype: Any) -> Block:
        precision: Literal["single", "double"] = "single" if dtype == np.float32 else "double"
        if precision not in self._blocks:
            self._blocks[precision] = self._kernel.bind(Pairs(self._x, self._x, precision))
        return self._blocks[precision]


class StoredGram:
    """Some or all rows of a matrix that is in memory."""

    def __init__(self, values: NDArray, rows: NDArray | None = None) -> None:
        self.values, self.rows = values, np.arange(len(values)) if rows is None else rows
        self._whole = rows is None
        self.diagonal = values.diagonal()[self.rows].astype(np.float64)

    def subset(self, rows: NDArray) -> "StoredGram":
        return StoredGram(self.values, self.rows[rows])

    def matrix(self, dtype: Any = np.float64) -> NDArray:
        if self._whole:
            return self.values.astype(dtype, copy=False)
        gather(
            self.values, self.rows, self.rows, 0.0, out := np.empty((len(self.rows),) * 2, dtype)
        )
        return out

    def dot(self, beta: NDArray, rows: NDArray | None = None, dtype: Any = np.float64) -> NDArray:
        wanted = self.rows if rows is None else self.rows[rows]
        return combine_rows(self.values, self.rows, beta, wanted)

    def accurate_dot(self, beta: NDArray) -> NDArray:
        def band(rows: slice, columns: NDArray) -> NDArray:
            out = np.empty((rows.stop - rows.start, len(columns)))
            gather(self.values, self.rows[rows], self.rows[columns], 0.0, out)
            return out

        return _accurate_dot(band, self.diagonal, beta)


class BlockGram:
    """A block-diagonal matrix, in which each block is some rows of one stored matrix.

    ``starts`` has each block's first position in ``rows``, and then their number.
    """

    def __init__(self, values: NDArray, rows: NDArray, starts: NDArray) -> None:
        self.values, self.rows, self.starts = values, rows, starts
        self.diagonal = values.diagonal()[rows]

    def dot(self, beta: NDArray) -> NDArray:
        return _dot_blocks(self.values, self.rows, self.starts, beta)

    def dense(self, rows: NDArray) -> DenseBlocks:
        """A copy of these increasing rows."""
        starts = np.searchsorted(rows, self.starts)
        return DenseBlocks(_gather_blocks(self.values, self.rows[rows], starts), starts)


@compiled
def _dot_blocks(values: NDArray, rows: NDArray, starts: NDArray, beta: NDArray) -> NDArray:
    out = np.zeros(len(rows))
    for block in range(len(starts) - 1):
        own = slice(starts[block], starts[block + 1])
        add_multiple(out[own], 1.0, combine_rows(values, rows[own], beta[own], rows[own]))
    return out


@compiled
def _gather_blocks(values: NDArray, rows: NDArray, starts: NDArray) -> NDArray:
    out, offset = np.empty(((starts[1:] - starts[:-1]) ** 2).sum()), 0
    for block in range(len(starts) - 1):
        own = rows[starts[block] : starts[block + 1]]
        gather(values, own, own, 0.0, block_at(out, offset, len(own)))
        offset += len(own) ** 2
    return out
