"""Rows of data as kernels see them: a dense tensor, or a sparse matrix that acts like one."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from kernelbench.linalg.threads import is_on_one_core
from kernelbench.linalg.tiles import ALL, Block, Index

_ALWAYS_DENSE_ENTRIES = 2**20
#: Above this share of non-zeros a dense matrix product beats a sparse one.
_DENSE_SHARE = 0.02
#: With fewer entries, converting to NumPy costs more than its product saves.
_SMALL_PRODUCT = 20_000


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
    return lambda rows, columns: dense_products(take_rows(left, rows), take_rows(right, columns))


def dense_products(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b.T``, by OpenBLAS where possible: on AMD processors it is twice as fast as torch."""
    is_plain = a.is_cpu and not (a.requires_grad or b.requires_grad)
    if is_plain and len(a) * len(b) > _SMALL_PRODUCT and is_on_one_core():
        return torch.from_numpy(a.numpy() @ b.numpy().T)
    return torch.nn.functional.linear(a, b)


def _sparse_by_dense(x: Any, y: Any) -> Tensor:
    if isinstance(x, Tensor):
        return _sparse_by_dense(y, x).T.contiguous()
    return x[ALL] @ y.T if y.requires_grad else as_tensor(x.matrix @ y.numpy().T)
