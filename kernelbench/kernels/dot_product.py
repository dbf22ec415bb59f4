"""Kernels that are a function of the inner product of rows."""

import math
from typing import TYPE_CHECKING, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.calls import in_torch
from kernelbench.kernels.fields import Hyperparameter, Setting, is_positive_integer
from kernelbench.kernels.markov import Basis, Form, Term
from kernelbench.kernels.parameters import Common
from kernelbench.kernels.random_functions import RandomFunctions, linear_combinations
from kernelbench.kernels.registry import register
from kernelbench.kernels.starts import column_means, column_scales, inverse_mean_square
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, inner_products, squared_norms
from kernelbench.linalg.tiles import Block


class DotProduct(Kernel):
    """Base class of kernels ``profile(x·y)``. A subclass defines ``profile``.

    Parameters
    ----------
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    broadcasts = True

    def profile(self, products: Tensor) -> Tensor:
        """The kernel as a function of the inner product, entry by entry.

        Parameters
        ----------
        products : Tensor
            Of any shape. It may be overwritten.

        Returns
        -------
        Tensor
        """
        raise NotImplementedError(f"{type(self).__name__} must define profile(self, products)")

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        return in_torch(self.profile, x @ y.mT)

    def _bind(self, pairs: Pairs) -> Block:
        products = inner_products(pairs.x, pairs.y, pairs.dtype)
        return lambda rows, columns: in_torch(self.profile, products(rows, columns))

    def _diagonal(self, x: Rows) -> Tensor:
        return in_torch(self.profile, squared_norms(x))


@register("linear")
class Linear(DotProduct):
    """x·y.

    Parameters
    ----------
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    if TYPE_CHECKING:

        def __init__(self, **common: Unpack[Common]) -> None: ...

    def profile(self, products: Tensor) -> Tensor:
        return products

    def _features(self, x: Rows) -> Rows:
        return x

    def state_space_form(self, columns: list[int]) -> Form:
        return [Term(bases=(Basis(self._features, tuple(columns), len(columns), "linear"),))]


@register("centred_linear")
class CentredLinear(Kernel):
    """Σ (x_i - centre_i) (y_i - centre_i) / scale_i², a linear kernel that suits any units.

    Parameters
    ----------
    centre : float or array-like of shape (n_columns,), optional
        By default each column's mean. It is never learned.
    scale : float or array-like of shape (n_columns,), optional
        By default from each column's spread, so that k(x, x) averages 1. It is never learned.
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    centre = Hyperparameter(column_means, "real", per_column=True)
    scale = Hyperparameter(column_scales, per_column=True)
    broadcasts = True

    if TYPE_CHECKING:

        def __init__(
            self,
            centre: ArrayLike | None = None,
            scale: ArrayLike | None = None,
            **common: Unpack[Common],
        ) -> None: ...

    def _fixed_hyperparameters(self) -> set[str]:
        return super()._fixed_hyperparameters() | {"centre", "scale"}

    def _features(self, x: Rows) -> Tensor:
        return (x[:] - self.centre) / self.scale

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        return self._features(x) @ self._features(y).mT

    def _bind(self, pairs: Pairs) -> Block:
        return inner_products(self._features(pairs.x), self._features(pairs.y), pairs.dtype)

    def _diagonal(self, x: Rows) -> Tensor:
        return squared_norms(self._features(x))

    def state_space_form(self, columns: list[int]) -> Form:
        return [Term(bases=(Basis(self._features, tuple(columns), len(columns), id(self)),))]


@register("polynomial")
class Polynomial(DotProduct):
    """(gamma x·y + offset)^degree.

    Parameters
    ----------
    degree : int, default 3
    gamma : float or "scale", default 1
        "scale" takes it from the data, as scikit-learn does, which suits unscaled columns.
    offset : float, default 1
        0 gives the homogeneous kernel, and is not learned.
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    degree = Setting(3, is_positive_integer, "a positive integer")
    gamma = Hyperparameter(1.0)
    offset = Hyperparameter(1.0, "non-negative")

    if TYPE_CHECKING:

        def __init__(
            self,
            degree: int = 3,
            gamma: float | str = 1.0,
            offset: float = 1.0,
            **common: Unpack[Common],
        ) -> None: ...

    def profile(self, products: Tensor) -> Tensor:
        return products.mul(self.gamma).add_(self.offset).pow_(self.degree)

    def _random_functions(
        self, x: Rows, count: int, random: np.random.Generator
    ) -> RandomFunctions:
        def basis(rows: Rows) -> Tensor:
            return torch.cat(
                [self.gamma.sqrt() * rows[:], self.offset.sqrt().expand(len(rows), 1)], 1
            )

        factors = [linear_combinations(basis, x, count, random) for _ in range(self.degree)]
        return lambda rows: math.prod(factor(rows) for factor in factors)  # type: ignore[return-value]


@register("sigmoid")
class Sigmoid(DotProduct):
    """tanh(gamma x·y + offset), which is not positive semi-definite in general.

    Parameters
    ----------
    gamma : float or "scale", optional
        By default such that gamma x·x is 1 on average.
    offset : float, default 0
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    gamma = Hyperparameter(inverse_mean_square)
    offset = Hyperparameter(0.0, "real")
    indefinite = True

    if TYPE_CHECKING:

        def __init__(
            self, gamma: float | str | None = None, offset: float = 0.0, **common: Unpack[Common]
        ) -> None: ...

    def profile(self, products: Tensor) -> Tensor:
        return products.mul(self.gamma).add_(self.offset).tanh_()
