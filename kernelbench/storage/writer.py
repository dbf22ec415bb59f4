"""From a model to the tree in its file."""

import math
import zipfile
from collections.abc import Iterator
from datetime import timezone
from typing import Any
from zoneinfo import ZoneInfo

import gpytorch
import numpy as np
import pandas as pd
import scipy.sparse
import torch

from kernelbench.kernels import Kernel
from kernelbench.kernels.adapters import Stock
from kernelbench.kernels.rows import SparseRows
from kernelbench.storage.catalogue import ESTIMATORS, PRIORS, RECORDS, SPLITTERS, code_name

#: A node's type, and its fields.
Parts = tuple[str, dict[str, Any]]


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._code: dict[str, Any] = {}

    def node(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.node(item) for item in value]
        kind, fields = self._taken_apart(value)
        return {"type": kind} | {name: self.node(field) for name, field in fields.items()}

    def _taken_apart(self, value: Any) -> Parts:
        name = type(value).__name__
        if RECORDS.get(name) is type(value):
            fields = value._fields if isinstance(value, tuple) else value.__dataclass_fields__
            return name, {field: getattr(value, field) for field in fields}
        if ESTIMATORS.get(name) is type(value):
            return "estimator", {"name": name, "state": _estimator_state(value)}
        if SPLITTERS.get(name) is type(value):
            return "splitter", {"name": name, "state": vars(value)}
        if isinstance(value, np.ndarray) and value.dtype != object:
            member = f"{len(self._archive.filelist)}.npy"
            with self._archive.open(member, "w", force_zip64=True) as file:
                np.save(file, value, allow_pickle=False)
            return "array", {"member": member}
        if parts := _container(value) or _times(value) or _kernel(value):
            return parts
        if not callable(value) or isinstance(value, gpytorch.priors.Prior):
            raise ValueError(f"The model holds a {name}, which cannot be saved")
        if self._code.setdefault(code_name(value), value) != value:
            raise ValueError(
                f"The model uses two functions named {code_name(value)!r}, which load could not "
                "tell apart; give each its own name with def"
            )
        return "code", {"name": code_name(value)}


def _estimator_state(model: Any) -> dict[str, Any]:
    """A model fitted on a GPU is stored as one for the CPU."""
    return vars(model) | ({"device": "cpu"} if hasattr(model, "device") else {})


def _container(value: Any) -> Parts | None:
    match value:
        case np.ndarray():
            return "objects", {"items": value.tolist()}
        case torch.Tensor():
            return "tensor", {"array": value.numpy(force=True)}
        case SparseRows():
            return "sparse_rows", {"matrix": value.matrix}
        case scipy.sparse.csr_array() | scipy.sparse.csr_matrix():
            return "csr", {"parts": (value.data, value.indices, value.indptr), "shape": value.shape}
        case tuple() | range():
            return "tuple", {"items": list(value)}
        case dict():
            return "dict", {"items": [list(pair) for pair in value.items()]}
        case slice():
            return "slice", {"bounds": [value.start, value.stop, value.step]}
        case np.random.Generator() | np.random.RandomState() | Iterator():
            return "none", {}  # The fit has used it up, so it could not be repeated anyway.
    return None


def _times(value: Any) -> Parts | None:
    match value:
        case pd.Timedelta():
            return "timedelta", {"text": value.isoformat()}
        case pd.PeriodIndex():
            return "periods", {"ordinals": value.asi8, "freq": value.freqstr, "name": value.name}
        case pd.DatetimeIndex():
            utc = (value.tz_convert(None) if value.tz else value).to_numpy()
            # A zone that has no name, such as one of dateutil's, is stored as UTC.
            named = isinstance(value.tz, ZoneInfo | timezone) or hasattr(value.tz, "zone")
            zone = value.tz and (str(value.tz) if named else "UTC")
            return "dates", {"utc": utc, "zone": zone, "name": value.name}
        case pd.Index():
            return "index", {"values": value.to_numpy(), "name": value.name}
    return None


def _kernel(value: Any) -> Parts | None:
    name = type(value).__name__
    match value:
        case Stock():
            limits = value.module.named_parameters_and_constraints()
            values = {key: limit.transform(raw) if limit else raw for key, raw, limit in limits}
            return "stock", {"name": code_name(value.module), "values": values}
        case Kernel():
            positions, priors, frozen, _ = value._state()
            if not all(isinstance(prior[2], str) for prior in priors):
                raise ValueError("A prior given by a closure is code, so it cannot be saved")
            name = vars(type(value)).get("registry_name", name)
            state = {"positions": positions, "priors": priors, "frozen": frozen}
            return "kernel", {"name": name, "params": value.get_params(deep=False), **state}
        case gpytorch.priors.Prior() if name in PRIORS:
            return "prior", {"name": name, "arguments": [getattr(value, a) for a in PRIORS[name]]}
    return None
