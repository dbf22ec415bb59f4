"""A kernel's ``columns=`` argument: positions, a slice, a mask or DataFrame names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Columns = slice | list[int] | list[str] | None


def as_columns(value: Any) -> Columns:
    if value is None or isinstance(value, slice):
        return value
    items = np.atleast_1d(np.asarray(value, dtype=object)).tolist()
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return np.flatnonzero(items).tolist()
    if items and all(isinstance(item, str) for item in items):
        return [str(item) for item in items]
    if items and all(isinstance(item, int | np.integer) for item in items):
        return [int(item) for item in items]
    raise ValueError(f"columns must be positions, a slice or column names, got {value!r}")


def names_of(X: Any) -> list[str] | None:
    """A table's column names, if all are text. That is scikit-learn's rule too."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def are_names(columns: Columns) -> bool:
    return isinstance(columns, list) and any(isinstance(column, str) for column in columns)


def locate(columns: Any, names: Sequence[str] | None) -> list[int]:
    """The positions of named columns."""
    if names is None:
        raise ValueError(f"columns={columns} are names, so X must be a DataFrame that has them")
    positions = {name: position for position, name in enumerate(names)}
    if missing := [column for column in columns if column not in positions]:
        raise ValueError(f"X has no column {missing[0]!r}; its columns are {list(names)}")
    return [positions[column] for column in columns]


def check_positions(positions: slice | list[int], width: int) -> None:
    if isinstance(positions, slice):
        found = len(range(width)[positions]) > 0
    else:
        found = len(positions) > 0 and all(-width <= position < width for position in positions)
    if not found:
        raise ValueError(f"columns={positions} is outside X, which has {width} columns")
