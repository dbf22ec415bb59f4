"""The function that an SVM has learned: a column of values for each of its machines."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray

from kernelbench.kernels.base import Kernel
from kernelbench.linalg.pairs import expansions
from kernelbench.linalg.rows import Rows, SparseRows, as_rows, as_tensor

_ONLY_LINEAR = "coef_ exists only for a linear kernel"


class Coefficients(NamedTuple):
    """Of consecutive support vectors that take part in the same machines, such as a class's."""

    machines: NDArray
    #: Of shape (n_vectors, len(machines)).
    values: NDArray


@dataclass(frozen=True)
class KernelExpansion:
    """f(x) = Σ β_i k(x, x_i) + intercept."""

    kernel: Kernel
    centres: Rows
    blocks: list[Coefficients]
    intercepts: NDArray

    def __call__(self, x: Rows) -> NDArray:
        values = np.tile(self.intercepts, (len(x), 1))
        sums = expansions(self.kernel, x, self.centres, [as_tensor(b.values) for b in self.blocks])
        for block, part in zip(self.blocks, sums, strict=True):
            values[:, block.machines] += part.numpy()
        return values

    def column_weights(self, n_columns: int) -> NDArray:
        raise AttributeError(_ONLY_LINEAR)


@dataclass(frozen=True)
class LinearFunction:
    """f(x) = features(x) @ weights + intercept. Without a kernel, x is its own features."""

    kernel: Kernel | None
    weights: NDArray
    intercepts: NDArray

    @torch.no_grad()
    def __call__(self, x: Rows) -> NDArray:
        features: Any = x if self.kernel is None else self.kernel.features(x)
        if isinstance(features, SparseRows):
            return features.matrix @ self.weights + self.intercepts
        return (features @ as_tensor(self.weights)).numpy() + self.intercepts

    def column_weights(self, n_columns: int) -> NDArray:
        if self.kernel is None:
            raise AttributeError(_ONLY_LINEAR)
        unit_rows = as_rows(scipy.sparse.eye_array(n_columns))
        origin = as_rows(scipy.sparse.csr_array((1, n_columns)))
        without_intercept = replace(self, intercepts=np.zeros(1))
        return (without_intercept(unit_rows) - without_intercept(origin)).T


FittedFunction: TypeAlias = KernelExpansion | LinearFunction
