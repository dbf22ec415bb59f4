"""Kernels: GPyTorch modules that serve every model."""

from kernelbench.kernels import markov
from kernelbench.kernels.adapters import from_function, from_gpytorch
from kernelbench.kernels.banks import one_per_column, width_ladder
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.categorical import Categorical
from kernelbench.kernels.combinations import Constant, Product, Scaled, Sum, WeightedSum
from kernelbench.kernels.conformance import check
from kernelbench.kernels.dot_product import CentredLinear, DotProduct, Linear, Polynomial, Sigmoid
from kernelbench.kernels.expressions import as_kernel, parse
from kernelbench.kernels.fields import Hyperparameter, Setting
from kernelbench.kernels.grouped import GroupedMatern
from kernelbench.kernels.overlap import MinMax, Tanimoto
from kernelbench.kernels.registry import names, register
from kernelbench.kernels.stationary import (
    RBF,
    Exponential,
    Matern,
    Periodic,
    RationalQuadratic,
    Stationary,
    lengthscale_per_column,
)
from kernelbench.kernels.temporal import Cosine, IntegratedExponential, Seasonal, Wiener

__all__ = [
    "RBF",
    "Categorical",
    "CentredLinear",
    "Constant",
    "Cosine",
    "DotProduct",
    "Exponential",
    "GroupedMatern",
    "Hyperparameter",
    "IntegratedExponential",
    "Kernel",
    "Linear",
    "Matern",
    "MinMax",
    "Periodic",
    "Polynomial",
    "Product",
    "RationalQuadratic",
    "Scaled",
    "Seasonal",
    "Setting",
    "Sigmoid",
    "Stationary",
    "Sum",
    "Tanimoto",
    "WeightedSum",
    "Wiener",
    "as_kernel",
    "check",
    "from_function",
    "from_gpytorch",
    "lengthscale_per_column",
    "markov",
    "names",
    "one_per_column",
    "parse",
    "register",
    "width_ladder",
]
