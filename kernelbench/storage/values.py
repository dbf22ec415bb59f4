"""Containers, times and splitters in a model file."""

import inspect
from collections.abc import Callable, Iterator
from datetime import timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from pandas.tseries.frequencies import to_offset
from sklearn import model_selection

#: A node's type, and its fields.
Parts = tuple[str, dict[str, Any]]

SPLITTERS = {
    name: getattr(model_selection, name)
    for name in model_selection.__all__
    if name.endswith(("KFold", "Split", "Out"))
}


def take_apart(value: Any) -> Parts | None:
    return _container(value) or _times(value) or _splitter(value)


def _container(value: Any) -> Parts | None:
    match value:
        case np.ndarray():
            return "objects", {"items": value.tolist()}
        case torch.Tensor():
            return "tensor", {"array": value.numpy(force=True)}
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
            own = {"freq": value.freqstr} if _has_plain_frequency(value) else {}
            return "dates", {"utc": utc, "zone": _zone_name(value.tz), "name": value.name} | own
        case pd.Index():
            return "index", {"values": value.to_numpy(), "name": value.name}
    return None


def _has_plain_frequency(index: pd.DatetimeIndex) -> bool:
    """One that its text can rebuild, as one with holidays cannot."""
    try:
        return index.freq is not None and to_offset(index.freqstr) == index.freq
    except ValueError:
        return False


def _zone_name(zone: Any) -> str | None:
    """One that has neither a name nor a fixed offset is stored as UTC."""
    if zone is None or isinstance(zone, ZoneInfo | timezone) or hasattr(zone, "zone"):
        return zone and str(zone)
    if (offset := zone.utcoffset(None)) is not None:
        return str(timezone(offset))
    return getattr(zone, "_filename", "UTC").rpartition("zoneinfo/")[2]  # One of dateutil's.


def _splitter(value: Any) -> Parts | None:
    name = type(value).__name__
    if SPLITTERS.get(name) is not type(value):
        return None
    held = vars(value) | getattr(value, "cvargs", {})  # Where a repeated splitter keeps n_splits.
    return "splitter", {"name": name, "parameters": {p: held[p] for p in splitter_parameters(name)}}


def splitter_parameters(name: str) -> list[str]:
    return list(inspect.signature(SPLITTERS[name]).parameters)


def _checked_csr(parts: Any, shape: Any) -> Any:
    matrix = scipy.sparse.csr_array(parts, shape)
    matrix.check_format()  # SciPy trusts indices, and would read outside the arrays.
    return matrix


def _dates(utc: Any, zone: str | None, name: Any, freq: str | None = None) -> pd.DatetimeIndex:
    index = pd.DatetimeIndex(utc, name=name)
    index = index.tz_localize("UTC").tz_convert(zone) if zone else index
    return pd.DatetimeIndex(index, freq=freq) if freq else index


BUILDERS: dict[str, Callable[..., Any]] = {
    "none": lambda: None,
    "float": lambda text: float(text),
    "tuple": lambda items: tuple(items),
    "dict": lambda items: dict(items),
    "slice": lambda bounds: slice(*bounds),
    "objects": lambda items: np.array(items, dtype=object),
    "tensor": lambda array: torch.from_numpy(array),
    "csr": _checked_csr,
    "timedelta": lambda text: pd.Timedelta(text),
    "index": lambda values, name: pd.Index(values, name=name),
    "periods": lambda ordinals, freq, name: pd.PeriodIndex.from_ordinals(
        ordinals, freq=freq, name=name
    ),
    "dates": _dates,
    "splitter": lambda name, parameters: SPLITTERS[name](**parameters),
}
