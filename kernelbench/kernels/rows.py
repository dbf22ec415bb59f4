"""Rows of data as kernels see them, and the tiles in which Gram matrices are computed."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from kernelbench import progress

Index: TypeAlias = slice | Tensor
#: Computes ``K[rows, columns]`` as a new tensor, which the caller may overwrite.
Block: TypeAlias = Callable[[Index, Index], Tensor]

ALL = slice(None)
#: Large enough to hide torch's overhead per call, small enough to stay in the processor's cache.
TILE_ENTRIES = 2**19
_ALWAYS_DENSE_ENTRIES = 2**20
#: Above this share of non-zeros a dense matrix product beats a sparse one.
_DENSE_SHARE = 0.02

# glibc hands freed blocks back to the system, so every new tile would be paid for in page faults,
# which cost more than computing it. Freeing one large block raises that threshold (mallopt(3)).
np.empty(2**25 - 2**20, np.uint8)


class SparseRows:
    """A sparse matrix that turns dense only for the rows that are indexed."""

    device = torch.device("cpu")

    def __init__(self, matrix: Any) -> None:
        self.matrix = scipy.sparse.csr_array(matrix, dtype=np.float64)
        self.shape = self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Index) -> Tensor:
        return torch.from_numpy(self.sparse(rows).toarray())

    def sparse(self, rows: Index) -> scipy.sparse.csr_array:
        return self.matrix[rows if isinstance(rows, slice) else rows.numpy()]


Rows: TypeAlias = Tensor | SparseRows


def as_tensor(values: Any) -> Tensor:
    """A float64 tensor, sharing memory with ``values`` where torch can."""
    return torch.from_numpy(np.require(values, np.float64, ["C", "W", "E"]))


def as_rows(X: Any) -> Rows:
    """Float64 rows; sparse input stays sparse only where that is the faster form."""
    if not scipy.sparse.issparse(X):
        return as_tensor(X)
    entries = X.shape[0] * X.shape[1]
    if entries <= _ALWAYS_DENSE_ENTRIES or X.nnz >= _DENSE_SHARE * entries:
        return as_tensor(X.toarray())
    return SparseRows(X)


def take_rows(x: Rows, rows: Index) -> Any:
    if isinstance(x, SparseRows):
        return SparseRows(x.sparse(rows))
    return x[rows] if isinstance(rows, slice) else x.index_select(0, rows)


def stack_rows(top: Rows, bottom: Rows) -> Rows:
    if isinstance(top, Tensor):
        return torch.cat([top, bottom[ALL]])
    more = bottom.matrix if isinstance(bottom, SparseRows) else scipy.sparse.csr_array(bottom)
    return SparseRows(scipy.sparse.vstack([top.matrix, more]))


def take_columns(x: Rows, columns: slice | list[int] | None) -> Rows:
    if columns is None:
        return x
    return as_rows(x.matrix[:, columns]) if isinstance(x, SparseRows) else x[:, columns]


def scale_columns(x: Rows, factors: Tensor) -> Rows:
    if isinstance(x, SparseRows):
        return SparseRows(x.matrix.multiply(factors.numpy(force=True)))
    return x * factors


def squared_norms(x: Rows) -> Tensor:
    if isinstance(x, SparseRows):
        return torch.from_numpy(x.matrix.multiply(x.matrix).sum(axis=1))
    return torch.linalg.vecdot(x, x)


def inner_products(x: Rows, y: Rows, dtype: torch.dtype = torch.float64) -> Block:
    """Blocks of ``x @ y.T``."""
    if isinstance(x, SparseRows) and isinstance(y, SparseRows):
        return lambda rows, columns: as_tensor((x.sparse(rows) @ y.sparse(columns).T).toarray())
    if isinstance(x, SparseRows) or isinstance(y, SparseRows):
        return lambda rows, columns: _sparse_by_dense(take_rows(x, rows), take_rows(y, columns))
    left = x.to(dtype)
    right = left if y is x else y.to(dtype)
    return lambda rows, columns: torch.nn.functional.linear(
        take_rows(left, rows), take_rows(right, columns)
    )


def _sparse_by_dense(x: Any, y: Any) -> Tensor:
    if isinstance(x, Tensor):
        return _sparse_by_dense(y, x).T.contiguous()
    return x[ALL] @ y.T if y.requires_grad else as_tensor(x.matrix @ y.numpy().T)


def spans(count: int, width: int) -> Iterator[slice]:
    """Consecutive slices that cover ``range(count)``, of equal length and at most ``width``."""
    pieces = -(-count // max(width, 1))
    for piece in range(pieces):
        yield slice(count * piece // pieces, count * (piece + 1) // pieces)


def tiles(n_rows: int, n_columns: int) -> Iterator[tuple[slice, slice]]:
    """Cache-sized tiles that cover a matrix, a row of tiles at a time.

    They are tall, so that the matrix product shares a tile among threads as later steps do.
    """
    width = max(512, TILE_ENTRIES // max(n_rows, 1))
    for rows in spans(n_rows, TILE_ENTRIES // max(min(n_columns, width), 1)):
        for columns in spans(n_columns, width):
            progress.checkpoint()
            yield rows, columns


def lower_tiles(n: int) -> Iterator[tuple[slice, slice]]:
    """Tall tiles that cover the lower triangle, and the whole of each block on the diagonal."""
    for columns in spans(n, 256 if n > 400 else n):
        for rows in spans(n - columns.start, TILE_ENTRIES // 256):
            progress.checkpoint()
            yield slice(columns.start + rows.start, columns.start + rows.stop), columns


@torch.no_grad()
def fill(out: Tensor, block: Block) -> Tensor:
    """Write the whole matrix behind ``block`` into ``out``."""
    for rows, columns in tiles(*out.shape):
        out[rows, columns] = block(rows, columns)
    return out


@torch.no_grad()
def fill_symmetric(out: Tensor, block: Block) -> Tensor:
    """As ``fill``, computing only half. That pays when an entry costs more than a transposition."""
    for rows, columns in lower_tiles(len(out)):
        out[rows, columns] = values = block(rows, columns)
        out[columns, rows] = values.T
    return out


@torch.no_grad()
def multiply(block: Block, n_rows: int, weights: Tensor) -> Tensor:
    """The matrix behind ``block`` times a vector or a matrix, without ever holding it."""
    out = weights.new_zeros(n_rows, *weights.shape[1:])
    for rows, columns in tiles(n_rows, len(weights)):
        values = block(rows, columns)
        out[rows].add_(values @ weights[columns].to(values.dtype))
    return out


def zeros(n_rows: int, n_columns: int, device: torch.device | None = None) -> Tensor:
    """A float64 matrix. NumPy asks for huge pages, which makes first use far cheaper."""
    if device is None or device.type == "cpu":
        return torch.from_numpy(np.zeros((n_rows, n_columns)))
    return torch.zeros(n_rows, n_columns, dtype=torch.float64, device=device)
