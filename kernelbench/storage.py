"""``save`` and ``load``: fitted models as a zip of JSON and NumPy arrays, in which no code runs.

``model.json`` holds ``format_version`` and the model as a tree. Each node that is not a plain JSON
value is ``{"type": ..., ...}``, and only the types named in this file can be built. A change to a
listed class's attributes is a new format version, with a step in ``_MIGRATIONS``.
"""

import dataclasses
import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gpytorch
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn import model_selection
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import kernelbench as kb
from kernelbench import files, memory
from kernelbench.kernels import Kernel, registry
from kernelbench.kernels.adapters import Function, Stock
from kernelbench.kernels.base import State
from kernelbench.kernels.rows import SparseRows
from kernelbench.models.series.times import Series
from kernelbench.solvers.gp.observations import Observations
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.process import Process
from kernelbench.solvers.svm.machines import Group, KernelExpansion, LinearFunction

FORMAT_VERSION = 1
#: From each earlier version's tree to the next version's.
_MIGRATIONS: dict[int, Callable[[Any], Any]] = {}

_ESTIMATORS = {
    kind.__name__: kind
    for kind in (
        *(kb.SVC, kb.SVR, kb.SVCCV, kb.SVRCV, kb.GPRegressor, kb.MKLClassifier, kb.MKLRegressor),
        *(kb.Forecaster, kb.LaggedSVR, kb.PolynomialRidge, kb.Fingerprints),
    )
}
_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in model_selection.__all__
    if name.endswith(("KFold", "Split", "Out"))
}
_RECORDS = {
    kind.__name__: kind
    for kind in (Group, KernelExpansion, LinearFunction, Observations, Posterior, Process, Series)
}
#: GPyTorch's priors, with the attributes that are their constructor's arguments.
_PRIORS = {
    "GammaPrior": ("concentration", "rate"),
    "HalfCauchyPrior": ("scale",),
    "HalfNormalPrior": ("scale",),
    "LogNormalPrior": ("loc", "scale"),
    "NormalPrior": ("loc", "scale"),
    "UniformPrior": ("low", "high"),
}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Store a fitted kernelbench model. The file is replaced only once the new one is whole.

    Code is never stored. A registered kernel of your own must be registered again before ``load``;
    other kernel classes, functions and GPyTorch's own kernels are handed to ``load``.
    """
    if type(model) not in _ESTIMATORS.values():
        raise TypeError(f"Only kernelbench's own models can be saved, not {type(model).__name__}")
    check_is_fitted(model)
    with files.replacing(Path(path).expanduser()) as file, zipfile.ZipFile(file, "w") as archive:
        tree = _Writer(archive).node(model)
        document = {"format_version": FORMAT_VERSION, "kernelbench": kb.__version__, "model": tree}
        archive.writestr("model.json", json.dumps(document, allow_nan=False))


def load(path: str | os.PathLike[str], code: Iterable[Any] = ()) -> Any:
    """Open a model stored by ``save``. Nothing in the file is run.

    Parameters
    ----------
    code : list, optional
        What the model uses that a file cannot hold: kernel or scoring functions, unregistered
        kernel classes, and for a GPyTorch kernel one built in the same way.
    """
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            memory.require(
                2 * sum(member.file_size for member in archive.infolist()), f"Loading {path}"
            )
            document = json.loads(archive.read("model.json"))
            version, tree = document["format_version"], document["model"]
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format {version}, from kernelbench {document['kernelbench']}; "
                    f"this version reads up to format {FORMAT_VERSION}, so upgrade it"
                )
            for older in range(version, FORMAT_VERSION):
                tree = _MIGRATIONS[older](tree)
            return _Reader(archive, code).value(tree)
    except (zipfile.BadZipFile, json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a whole kernelbench model file ({error!r})") from error


def _code_name(code: Any) -> str:
    if isinstance(code, torch.nn.Module):
        kinds = (m for m in code.modules() if isinstance(m, gpytorch.kernels.Kernel))
        return " of ".join(type(module).__name__ for module in kinds)
    return getattr(code, "__name__", type(code).__name__)


class _Writer:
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

    def _taken_apart(self, value: Any) -> tuple[str, dict[str, Any]]:
        name = type(value).__name__
        if _RECORDS.get(name) is type(value):
            return name, value._asdict() if isinstance(value, Group) else {
                field.name: getattr(value, field.name) for field in dataclasses.fields(value)
            }
        if type(value) in (_ESTIMATORS.get(name), _SPLITTERS.get(name)):
            state = {
                key: item
                for key, item in vars(value).items()
                if key != "cv" or not _is_iterator(item)
            }
            # A model fitted on a GPU is stored, and loaded, as one for the CPU.
            state |= {"device": "cpu"} if "device" in state else {}
            kind = "estimator" if isinstance(value, BaseEstimator) else "splitter"
            return kind, {
                "name": name,
                "state": {"cv": None} | state if "cv" in vars(value) else state,
            }
        match value:
            case np.ndarray() if value.dtype == object:
                return "objects", {"items": value.tolist()}
            case np.ndarray():
                member = f"{len(self._archive.filelist)}.npy"
                with self._archive.open(member, "w", force_zip64=True) as file:
                    np.save(file, value, allow_pickle=False)
                return "array", {"member": member}
            case torch.Tensor():
                return "tensor", {"array": value.numpy(force=True)}
            case SparseRows():
                return "sparse_rows", {"matrix": value.matrix}
            case scipy.sparse.csr_array() | scipy.sparse.csr_matrix():
                return "csr", {
                    "parts": (value.data, value.indices, value.indptr),
                    "shape": value.shape,
                }
            case tuple() | range():
                return "tuple", {"items": list(value)}
            case dict():
                return "dict", {"items": [list(pair) for pair in value.items()]}
            case slice():
                return "slice", {"bounds": [value.start, value.stop, value.step]}
            case pd.Timedelta():
                return "timedelta", {"text": value.isoformat()}
            case pd.PeriodIndex():
                return "periods", {
                    "ordinals": value.asi8,
                    "freq": value.freqstr,
                    "name": value.name,
                }
            case pd.DatetimeIndex():
                utc = (value.tz_convert(None) if value.tz else value).to_numpy()
                return "dates", {"utc": utc, "zone": value.tz and str(value.tz), "name": value.name}
            case pd.Index():
                return "index", {"values": value.to_numpy(), "name": value.name}
            case Stock():
                learned = dict(value.module.named_parameters())
                limits = value.module.named_parameters_and_constraints()
                learned |= {key: limit.transform(raw) for key, raw, limit in limits if limit}
                return "stock", {"name": _code_name(value.module), "values": learned}
            case Kernel():
                positions, priors, frozen, _ = value._state()
                if not all(isinstance(prior[2], str) for prior in priors):
                    raise ValueError("A prior given by a closure is code, so it cannot be saved")
                label = (
                    "Function"
                    if isinstance(value, Function)
                    else vars(type(value)).get("registry_name", name)
                )
                params = value.get_params(deep=False)
                return "kernel", {
                    "name": label,
                    "params": params,
                    "positions": positions,
                    "priors": priors,
                    "frozen": frozen,
                }
            case gpytorch.priors.Prior() if name in _PRIORS:
                return "prior", {
                    "name": name,
                    "arguments": [getattr(value, a) for a in _PRIORS[name]],
                }
            case np.random.Generator() | np.random.RandomState():
                return "none", {}  # Its state has moved on, so it could not repeat the fit anyway.
            case gpytorch.priors.Prior():
                pass
            case _ if callable(value):
                if self._code.setdefault(_code_name(value), value) != value:
                    raise ValueError(
                        f"The model uses two functions named {_code_name(value)!r}, which load "
                        "could not tell apart; give each its own name with def"
                    )
                return "code", {"name": _code_name(value)}
        raise ValueError(f"The model holds a {name}, which cannot be saved")


def _is_iterator(value: Any) -> bool:
    return hasattr(value, "__next__")


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, code: Iterable[Any]) -> None:
        self._archive, self._code = archive, {_code_name(item): item for item in code}

    def value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {name: self.value(field) for name, field in node.items() if name != "type"}
        kind = node["type"]
        return (_RECORDS.get(kind) or self._builders()[kind])(**fields)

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
            "estimator": lambda name, state: _with_state(_ESTIMATORS[name], state),
            "splitter": lambda name, state: _with_state(_SPLITTERS[name], state),
            "prior": lambda name, arguments: getattr(gpytorch.priors, name)(
                *arguments[: len(_PRIORS[name])]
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
            if _code_name(module) == name
            and dict(module.named_parameters()).keys() == values.keys()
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
