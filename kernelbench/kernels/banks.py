"""Lists of related kernels, to search over or to combine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.columns import names_of
from kernelbench.kernels.expressions import as_kernel


def one_per_column(X: Any, kernel: Any = "rbf") -> list[Kernel]:
    """Copy a kernel once for each column.

    Parameters
    ----------
    X : array-like or DataFrame of shape (n_rows, n_columns)
        A DataFrame's columns are taken by name.
    kernel : Kernel or str, default "rbf"

    Returns
    -------
    list of Kernel
    """
    template, columns = as_kernel(kernel), names_of(X) or range(np.shape(X)[1])
    return [template.with_params(columns=[column]) for column in columns]


def width_ladder(
    factors: Sequence[float] = (4.0, 2.0, 1.0, 0.5, 0.25), kernel: Any = "rbf"
) -> list[Kernel]:
    """Copy a kernel at several widths.

    Parameters
    ----------
    factors : list of float, default (4, 2, 1, 0.5, 0.25)
        Each multiplies the kernel's lengthscales. Unset ones still come from whichever rows a
        model is trained on.
    kernel : Kernel or str, default "rbf"

    Returns
    -------
    list of Kernel

    Examples
    --------
    >>> width_ladder([2.0, 0.5])
    [rbf(width=2.0), rbf(width=0.5)]
    """
    template = as_kernel(kernel)
    if not hasattr(template, "width"):
        raise ValueError(f"{template!r} has no lengthscale to make a ladder of")
    return [template.with_params(width=template.width * factor) for factor in factors]
