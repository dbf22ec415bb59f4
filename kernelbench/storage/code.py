"""Files hold no code. They name it, and the user hands it to ``load``."""

import math
from collections.abc import Iterable
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Interval
from gpytorch.priors import Prior

from kernelbench.kernels import Kernel
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows
from kernelbench.linalg.tiles import ALL

_PROBE_ROWS = 4


def code_name(code: Any) -> str:
    if isinstance(code, gpytorch.kernels.Kernel):
        kernels = (m for m in code.modules() if isinstance(m, gpytorch.kernels.Kernel))
        return " of ".join(type(module).__name__ for module in kernels)
    return getattr(code, "__name__", type(code).__name__)


class SuppliedCode:
    def __init__(self, code: Iterable[Any]) -> None:
        self._code = list(code)

    def named(self, name: str) -> Any:
        for item in self._code:
            if code_name(item) == name:
                return item
        raise ValueError(
            f"The model uses your own {name!r}, and files hold no code. Register it, if it is a "
            "kernel class, or pass it in: load(path, code=[...])"
        )

    def modules(self) -> list[torch.nn.Module]:
        """Those that were handed over, and all inside them."""
        wholes = (item for item in self._code if isinstance(item, torch.nn.Module))
        return list(dict.fromkeys(module for whole in wholes for module in whole.modules()))


@torch.no_grad()
def probe(x: Rows, kernel: Kernel, mean: gpytorch.means.Mean | None = None) -> list[list[float]]:
    """Some values of a kernel and a mean, by which ``verify`` can tell other code."""
    if not len(x):
        return []
    some = x[:: math.ceil(len(x) / _PROBE_ROWS)]
    # Between the rows too, since a narrow kernel is 0 from any one row to another.
    near = some.lerp(some.roll(1, 0), 1e-2) if all(k.continuous for k in kernel.walk()) else some
    values = [kernel.bind(Pairs(near, some, "exact"))(ALL, ALL), *([mean(some)] if mean else [])]
    return [each.ravel().tolist() for each in values]


def verify(stored: Any, x: Rows, kernel: Kernel, mean: gpytorch.means.Mean | None = None) -> None:
    if not stored:  # Format 1 had no probe.
        return
    for expected, found in zip(stored, probe(x, kernel, mean), strict=True):
        if np.abs(np.subtract(found, expected)).max() > 1e-5 * np.abs(expected).max():
            raise ValueError(
                "The kernel or mean does not give the values that it gave when it was saved. Pass "
                "the same code, or one that is built in the same way: load(path, code=[...])"
            )


def build_of(module: torch.nn.Module) -> str:
    """The classes and bounds inside a module, which tell apart two that have the same name."""

    def describe(part: torch.nn.Module) -> str:
        if isinstance(part, Interval):
            return str([bound.float().tolist() for bound in part])
        return type(part).__name__

    return " ".join(describe(part) for part in module.modules() if not isinstance(part, Prior))
