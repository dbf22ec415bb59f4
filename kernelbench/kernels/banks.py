"""Lists of related kernels, to search over or to combine."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.registry import as_kernel


def one_per_column(X: Any, kernel: Any = "rbf") -> list[Kernel]:
    """One copy of ``kernel`` for each column of X, by name if X is a DataFrame."""
    names = list(getattr(X, "columns", ()))
    named = names and all(isinstance(name, str) for name in names)
    template = as_kernel(kernel)
    return [
        copy.deepcopy(template).set_params(columns=[column])
        for column in (names if named else range(np.shape(X)[1]))
    ]


def width_ladder(
    factors: Sequence[float] = (4.0, 2.0, 1.0, 0.5, 0.25), kernel: Any = "rbf"
) -> list[Kernel]:
    """Copies of ``kernel`` whose lengthscales are ``factors`` times its own.

    Unset lengthscales still come from whichever rows a model is trained on.

    >>> width_ladder([2.0, 0.5])
    [rbf(width=2.0), rbf(width=0.5)]
    """
    template = as_kernel(kernel)
    params = template.get_params(deep=False)
    if "width" not in params:
        raise ValueError(f"{template!r} has no lengthscale to make a ladder of")
    return [copy.deepcopy(template).set_params(width=params["width"] * f) for f in factors]
