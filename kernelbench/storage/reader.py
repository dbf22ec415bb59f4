"""From the tree in a model file back to objects."""

import io
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import gpytorch
import numpy as np
import pandas as pd
import scipy.sparse
import torch

from kernelbench.kernels import Kernel, registry
from kernelbench.kernels.adapters import Function, Stock
from kernelbench.kernels.base import State
from kernelbench.kernels.rows import SparseRows
from kernelbench.storage.catalogue import ESTIMATORS, PRIORS, RECORDS, SPLITTERS, code_name


class Reader:
    def __init__(self, archive: zipfile.ZipFile, code: Iterable[Any]) -> None:
        self._archive, self._code = archive, {code_name(item): item for item in code}

    def value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {name: self.value(field) for name, field in node.items() if name != "type"}
        kind = node["type"]
        return (RECORDS.get(kind) or self._builders()[kind])(**fields)

    def _builders(self) -> dict[str, Callable[..., Any]]:
        return {
            "none": lambda: None,
            "float": lambda text: float(text),
            "tuple": lambda items: tuple(items),
            "dict": lambda items: dict(items),
            "slice": lambda bounds: slice(*bounds),
            "objects": lambda items: np.array(items, dtype=object),
            "array": lambda member: np.load(
                io.BytesIO(self._archive.read(member)), allow_pickle=False
            ),
            "tensor": lambda array: torch.from_numpy(array),
            "csr": _checked_csr,
            "sparse_rows": lambda matrix: SparseRows(matrix),
            "timedelta": lambda text: pd.Timedelta(text),
            "index": lambda values, name: pd.Index(values, name=name),
            "periods": lambda ordinals, freq, name: pd.PeriodIndex.from_ordinals(
                ordinals, freq=freq, name=name
            ),
            "dates": _dates,
            "estimator": lambda name, state: _with_state(ESTIMATORS[name], state),
            "splitter": lambda name, state: _with_state(SPLITTERS[name], state),
            "prior": lambda name, arguments: getattr(gpytorch.priors, name)(
                *arguments[: len(PRIORS[name])]
            ),
            "code": self._supplied,
            "kernel": self._kernel,
            "stock": self._stock,
        }

    def _supplied(self, name: str) -> Any:
        if name not in self._code:
            raise ValueError(
                f"The model uses your own {name!r}, and files hold no code. Register it, if it is "
                "a kernel class, or pass it in: load(path, code=[...])"
            )
        return self._code[name]

    def _kernel(
        self,
        name: str,
        params: dict[str, Any],
        positions: Any,
        priors: list[Any],
        frozen: list[str],
    ) -> Kernel:
        kind = Function if name == "Function" else registry.registered(name) or self._supplied(name)
        kernel = kind(**params)
        kernel.__setstate__(State(positions, priors, frozen))
        return kernel

    @torch.no_grad()
    def _stock(self, name: str, values: dict[str, torch.Tensor]) -> Kernel:
        """Values are stored after their constraints, which learning may have changed."""
        whole = [
            module
            for item in self._code.values()
            if isinstance(item, torch.nn.Module)
            for module in item.modules()
        ]
        matches = [
            module
            for module in whole
            if code_name(module) == name and dict(module.named_parameters()).keys() == values.keys()
        ]
        if len(matches) > 1:
            raise ValueError(
                f"Several of the kernels passed in are {name}, so they cannot be told apart"
            )
        kernel = Stock(matches[0] if matches else self._supplied(name))
        for key, raw, limit in kernel.module.named_parameters_and_constraints():
            raw.copy_(limit.inverse_transform(values[key]) if limit else values[key])
        return kernel


def _with_state(kind: Any, state: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    vars(instance).update(state)
    return instance


def _checked_csr(parts: Any, shape: Any) -> Any:
    matrix = scipy.sparse.csr_array(parts, shape)
    matrix.check_format()  # SciPy trusts indices, and would read outside the arrays.
    return matrix


def _dates(utc: Any, zone: str | None, name: Any) -> pd.DatetimeIndex:
    index = pd.DatetimeIndex(utc, name=name)
    return index.tz_localize("UTC").tz_convert(zone) if zone else index
