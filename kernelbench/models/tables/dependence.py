"""Which rows are not independent: copies, groups, and rows in time order."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from kernelbench.data import smiles
from kernelbench.data.time_columns import Times, find_dates
from kernelbench.models.tables.frames import is_text, require_columns

#: Spreadsheets' day numbers and seconds since 1970 put rows in the same order as dates.
_DATE_NAMES = ("date", "datetime", "timestamp")
_STEP_NAME = re.compile(r"(?i)t|time|step|period|year|month|week|day|hour")
#: With fewer distinct inputs than this, a test fold would be one setting or none.
_ENOUGH_DISTINCT = 10
_MOST_UNDATED = 0.1


def find_clock(table: pd.DataFrame, time: Any) -> Times | None:
    """What puts the rows in time order, if anything does."""
    if time is None or time is False:
        return None
    if time != "auto":
        require_columns(table, [time])
        if is_text(table[time]) and not getattr(table[time].dtype, "ordered", False):
            raise ValueError(f"{time!r} is text, which has no order in time; give dates or numbers")
        return Times([time], table[time])
    # A date that many rows lack, such as that of a last complaint, is not when they were seen.
    if found := find_dates(table.loc[:, table.isna().mean() <= _MOST_UNDATED]):
        return found
    for name in table:
        if name.lower() in _DATE_NAMES and is_numeric_dtype(table[name]):
            return Times([name], table[name])
        if _STEP_NAME.fullmatch(name) and table.shape[1] > 1 and _rises_evenly(table[name]):
            return Times([name], table[name])
    return None


def _rises_evenly(column: pd.Series) -> bool:
    if column.dtype.kind not in "fiu" or len(column) < 3:
        return False
    steps = np.diff(column.to_numpy(float, na_value=np.nan))
    return steps[0] > 0 and np.allclose(steps, steps[0])


def row_hashes(table: pd.DataFrame, molecules: list[str]) -> NDArray:
    """Equal for rows that a model cannot tell apart."""
    canonical = {
        name: [getattr(smiles.describe(text), "canonical", None) for text in table[name]]
        for name in molecules
    }
    if not table.shape[1]:
        return np.arange(len(table), dtype=np.uint64)
    return pd.util.hash_pandas_object(table.assign(**canonical), index=False).to_numpy()


def replicates(inputs: NDArray, copies: NDArray) -> NDArray:
    """Labels for rows with the same inputs or, if few distinct ones remain, for whole copies."""
    labels = pd.factorize(inputs)[0]
    return labels if labels.max() + 1 >= _ENOUGH_DISTINCT else pd.factorize(copies)[0]


def merge_identical_groups(groups: NDArray, copies: NDArray) -> NDArray:
    """Labels under which two groups are one if all their rows are the same."""
    contents = np.zeros(groups.max() + 1, np.uint64)
    np.add.at(contents, groups, copies)
    return pd.factorize(contents[groups])[0]
