"""Training data, as kernels and both solvers receive them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_array

from kernelbench.kernels.columns import names_of
from kernelbench.kernels.levels import Levels, encoded
from kernelbench.linalg.rows import Rows, SparseRows, as_rows, take_columns, take_rows


@dataclass(frozen=True, eq=False)
class Sample:
    """Validated training rows, with whatever else is known about them.

    Attributes
    ----------
    x : Tensor or SparseRows of shape (n_rows, n_columns)
    y : ndarray of shape (n_rows,), optional
        The target; for classes, each row's class counted from 0.
    weights : ndarray of shape (n_rows,), optional
        Positive.
    names : list of str, optional
        Of the columns.
    origin : ndarray of shape (n_rows,), optional
        For a subset, the position of each row in the whole.
    levels : list, optional
        If some columns hold codes for text: each column's texts, or None where it holds numbers.
    """

    x: Rows
    y: Any = None
    weights: Any = None
    names: Sequence[str] | None = None
    origin: NDArray | None = None
    levels: Levels | None = None

    @classmethod
    def of(cls, X: Any, name: str = "X") -> "Sample":
        """From a user's array, DataFrame or sparse matrix."""
        X, levels = encoded(X)
        values = check_array(X, accept_sparse="csr", dtype="float64", input_name=name)
        return cls(as_rows(values), names=names_of(X), levels=levels)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def positions(self) -> NDArray:
        return np.arange(len(self)) if self.origin is None else self.origin

    def subset(self, rows: NDArray) -> "Sample":
        """The rows at these increasing positions."""
        if len(rows) == len(self):
            return self
        x = take_rows(self.x, torch.from_numpy(rows).to(self.x.device))
        y, weights = (None if part is None else part[rows] for part in (self.y, self.weights))
        return Sample(x, y, weights, self.names, self.positions[rows], self.levels)

    def select(self, columns: slice | list[int] | None) -> "Sample":
        if columns is None:
            return self
        names = None if self.names is None else np.asarray(self.names)[columns].tolist()
        seen = np.arange(self.x.shape[1])[columns] if self.levels else ()
        levels = [self.levels[j] for j in seen] if self.levels else []
        return replace(
            self,
            x=take_columns(self.x, columns),
            names=names,
            levels=levels if any(levels) else None,
        )

    def spreads(self) -> NDArray:
        """Each column's weighted standard deviation; exactly 0 where it is constant."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        shares = weights / weights.sum()
        if isinstance(self.x, SparseRows):
            matrix = self.x.matrix
            variance = shares @ matrix.multiply(matrix) - (shares @ matrix) ** 2
            return np.sqrt(variance.clip(0)) * (self.ranges() > 0)
        x = self.x.numpy(force=True)
        centred = x - x[0]
        centred -= np.einsum("i,ij->j", shares, centred)
        return np.sqrt(np.einsum("i,ij,ij->j", shares, centred, centred))

    def ranges(self) -> NDArray:
        """Each column's largest value less its smallest."""
        if isinstance(self.x, SparseRows):
            return (self.x.matrix.max(axis=0) - self.x.matrix.min(axis=0)).toarray().ravel()
        return np.ptp(self.x.numpy(force=True), axis=0)

    def target_spread(self) -> float:
        return weighted_spread(self.y, self.weights)


def weighted_spread(values: NDArray, weights: NDArray | None) -> float:
    """The standard deviation; exactly 0 if the values that have weight are equal."""
    weights = np.ones(len(values)) if weights is None else weights
    shifted, shares = values - values[weights.argmax()], weights / weights.sum()
    centred = shifted - (shares * shifted).sum()
    return float(np.sqrt((shares * centred**2).sum()))
