"""Kernels that are a function of the inner product of rows."""

from numbers import Integral

from torch import Tensor

from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.fields import Hyperparameter, Setting
from kernelbench.kernels.registry import register
from kernelbench.kernels.rows import Block, Rows, inner_products, squared_norms
from kernelbench.kernels.sample import inverse_mean_square


class DotProduct(Kernel):
    """Base class of kernels ``profile(x·y)``."""

    def profile(self, products: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define profile(self, products)")

    def _bind(self, pairs: Pairs) -> Block:
        products = inner_products(pairs.x, pairs.y, pairs.dtype)
        return lambda rows, columns: self.profile(products(rows, columns))

    def _diagonal(self, x: Rows) -> Tensor:
        return self.profile(squared_norms(x))


@register("linear")
class Linear(DotProduct):
    """x·y."""

    def profile(self, products: Tensor) -> Tensor:
        return products

    def _features(self, x: Rows) -> Rows:
        return x


@register("polynomial")
class Polynomial(DotProduct):
    """(gamma x·y + offset)^degree."""

    degree = Setting(3, lambda n: isinstance(n, Integral) and int(n) > 0, "a positive integer")
    gamma = Hyperparameter(1.0)
    offset = Hyperparameter(1.0, "non-negative")

    def profile(self, products: Tensor) -> Tensor:
        return products.mul_(self.gamma).add_(self.offset).pow_(self.degree)


@register("sigmoid")
class Sigmoid(DotProduct):
    """tanh(gamma x·y + offset), which is not positive semi-definite in general.

    An unset gamma makes gamma x·x equal to 1 on average.
    """

    gamma = Hyperparameter(inverse_mean_square)
    offset = Hyperparameter(0.0, "real")
    indefinite = True

    def profile(self, products: Tensor) -> Tensor:
        return products.mul_(self.gamma).add_(self.offset).tanh_()
