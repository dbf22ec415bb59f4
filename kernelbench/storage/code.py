"""Files hold no code. They name it, and the user hands it to ``load``."""

from collections.abc import Iterable
from typing import Any

import gpytorch
import torch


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
