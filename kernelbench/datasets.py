"""Public data sets and seeded generators.

``load_airfoil`` and ``load_istanbul`` look in the folder ``KERNELBENCH_DATA``, then in the user's
cache, and then download.
"""

from kernelbench.data.named import load_airfoil, load_diabetes, load_istanbul
from kernelbench.data.synthetic import make_disc, make_gaussian_classes, make_sinc

__all__ = [
    "load_airfoil",
    "load_diabetes",
    "load_istanbul",
    "make_disc",
    "make_gaussian_classes",
    "make_sinc",
]
