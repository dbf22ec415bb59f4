"""Columns that name a row or a subject, and so are not measurements."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_datetime64_any_dtype

from kernelbench.models.tables.frames import is_text

FREE_TEXT = "it is text that differs in most rows, so only a pipeline of yours sees it"
_IDENTIFIER = re.compile(r"(?i:(^|[ _.])(id|index|row|no|nr|#)\.?$|^unnamed:|^\s*$)|[a-z](ID|Id)$")
_ROW_NAME = re.compile(r"(?i)n|obs|observation|number|record|serial|case|row_?(names?|num\w*|id)")
_SUBJECT_NAME = re.compile(
    r"(?i:subj(ect)?|patient|participant|individual|animal|sample|(.*[ _.])?id)|.*[a-z](ID|Id)"
)


def unused_columns(table: pd.DataFrame, kept: list[str]) -> dict[str, str]:
    """Columns that only name the row, and why. In a sorted file they give the target away."""
    reasons = {}
    for name, column in table.items():
        if column.isna().all():
            reasons[name] = "it is empty"
        elif name in kept or is_datetime64_any_dtype(column):
            continue
        elif is_text(column):
            if column.nunique() > max(column.count() / 2, 20):
                reasons[name] = FREE_TEXT
        elif table.shape[1] > 1 and _numbers_rows(name, column):
            reasons[name] = "it numbers the rows"
    return reasons


def counts_rows(column: pd.Series) -> bool:
    """Whether it runs from 0 or 1 up to n, in any order."""
    if column.dtype.kind not in "fiu" or len(column) < 5 or column.max() < len(column) - 1:
        return False
    ordered = np.sort(column.to_numpy(float, na_value=np.nan))
    return ordered[0] in (0, 1) and bool((np.diff(ordered) == 1).all())


def subject_column(table: pd.DataFrame, spared: list[str], least: int) -> str | None:
    """One that labels at least so many subjects, each of which has several rows.

    Either its name says so, or its rows come in runs, along each of which another column rises as
    time does.
    """
    for name, column in table.items():
        if name in spared or not least <= column.nunique() <= len(column) / 2 or column.hasnans:
            continue
        is_whole = column.dtype.kind in "fiu" and not (column % 1).any()
        if (is_text(column) or is_whole) and _SUBJECT_NAME.fullmatch(name):
            return name
        is_numbered = is_whole and column.min() in (0, 1) and np.ptp(column) < column.nunique()
        if is_text(column) or is_numbered:
            labels = pd.factorize(column)[0]
            if (np.diff(labels) >= 0).all() and _has_time_within(table, np.diff(labels) == 0):
                return name
    return None


def _numbers_rows(name: str, column: pd.Series) -> bool:
    if _ROW_NAME.fullmatch(name):
        return counts_rows(column)
    if not _IDENTIFIER.search(name) or len(column) < 5:
        return False
    return column.is_unique and not column.hasnans and not (column % 1).any()


def _has_time_within(table: pd.DataFrame, same_run: NDArray) -> bool:
    """Whether some column rises all along each run, and starts again at most."""
    for _, column in table.items():
        if not is_text(column):
            steps = column.rank().diff().to_numpy()[1:]
            if (steps[same_run] > 0).all() and np.mean(steps[~same_run] < 0) > 0.5:
                return True
    return False
