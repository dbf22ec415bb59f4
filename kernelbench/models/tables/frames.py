"""Whatever users pass as a table, as a DataFrame whose columns are numbers, dates or text."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_numeric_dtype

from kernelbench.data.cells import Column, Conventions
from kernelbench.data.dates import is_date

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_TRUTHS = {"true": True, "false": False}


def has_names(X: Any) -> bool:
    if isinstance(X, pd.Series):
        return X.name is not None
    return isinstance(X, pd.DataFrame) and not isinstance(X.columns, pd.RangeIndex)


def default_names(count: int) -> list[str]:
    return [f"column {number}" for number in range(1, count + 1)]


def as_table(X: Any) -> pd.DataFrame:
    """Names become text, and an index of dates becomes the first column."""
    if scipy.sparse.issparse(X):
        X = X.toarray()
    if not isinstance(X, pd.DataFrame | pd.Series | list | tuple):
        X = np.asarray(X)
    if np.ndim(X) == 2 and len(X) and not np.size(X):
        raise ValueError(
            f"X has 0 feature(s) (shape={np.shape(X)}) while a minimum of 1 is required."
        )
    if np.ndim(X) not in (1, 2) or not np.size(X):
        raise ValueError(f"X must be a table with rows and columns, got shape {np.shape(X)}")
    table = pd.DataFrame(X).copy(deep=False)
    table.attrs = {}  # pandas would copy them at each access to a column.
    table.columns = list(map(str, table)) if has_names(X) else default_names(table.shape[1])
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"X has two columns named {twice!r}")
    if isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex):
        name = str(table.index.name or "date")
        table = table if name in table else table.reset_index(names=name)
    return table.reset_index(drop=True)


def refuse_flat(X: Any) -> None:
    """Flat numbers may be one column or one row, so scikit-learn's estimators refuse them."""
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "fiu":
        raise ValueError("X is flat. Reshape your data: X[:, None] is a column, and X[None] a row.")


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers and dates that came as objects or text get their own types."""
    others = [name for name, kind in table.dtypes.items() if kind.kind not in "fiubM"]
    return table.assign(**{name: _typed(name, table[name]) for name in others})


def _typed(name: str, column: pd.Series) -> pd.Series:
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in column {name!r}")
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if column.dtype == object and infer_dtype(column) in _NUMBERS:
        return as_numbers(name, column)
    first = column.dropna().head(20).astype(str)
    if isinstance(column.dtype, pd.PeriodDtype) or (len(first) and all(map(is_date, first))):
        return as_dates(name, column)
    return column


def as_numbers(name: str, column: pd.Series) -> pd.Series:
    if infer_dtype(column) in ("timedelta", "timedelta64"):
        return pd.to_timedelta(column).dt.total_seconds()
    if is_text(column):  # Files spell a column of True and False as text.
        column = column.astype(object).map(lambda cell: _TRUTHS.get(str(cell).lower(), cell))
    numbers = pd.to_numeric(column.astype(object) if column.dtype.kind == "M" else column, "coerce")
    if (is_bad := numbers.isna() & column.notna()).any():
        raise ValueError(
            f"Column {name!r} should hold numbers, but row {is_bad.argmax()} (counting from 0) is "
            f"{column[is_bad].iloc[0]!r}"
        )
    return pd.Series(numbers.to_numpy(float, na_value=np.nan), column.index)


def as_dates(name: str, column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if is_datetime64_any_dtype(column):
        return column
    cells = column.astype(object).where(column.notna(), "").astype(str).to_numpy(object)
    dates = pd.Series(Column(name, cells, [range(1, len(cells) + 1)]).typed(Conventions()))
    if dates.notna().any() and not is_datetime64_any_dtype(dates):
        raise ValueError(f"Column {name!r} should hold dates, but has {dates.dropna().iloc[0]!r}")
    return pd.to_datetime(dates).set_axis(column.index)


def as_text(column: pd.Series) -> pd.Series:
    """The level 1.0 is the same as "1", and "TRUE" as True. Gaps are None."""

    def spelled(value: Any) -> str:
        is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
        return f"{value:.0f}" if is_whole else str(_TRUTHS.get(str(value).lower(), value))

    positions, values = pd.factorize(column)
    texts = np.array([*map(spelled, values), None], object)
    return pd.Series(texts[positions], column.index, object)


def is_text(column: pd.Series) -> bool:
    return not (is_numeric_dtype(column) or is_datetime64_any_dtype(column))


def as_target(y: Any) -> pd.Series:
    if y is None:
        raise ValueError("The model requires y to be passed, but the target y is None")
    y = y if isinstance(y, pd.DataFrame | pd.Series | list | tuple) else np.asarray(y)
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else np.asarray(y)[:, 0]
    if np.ndim(y) != 1:
        raise ValueError(f"y must be one column, got shape {np.shape(y)}")
    return pd.Series(y).infer_objects().reset_index(drop=True)


def respelled(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A column that differs from a missing name only in its case takes that name."""
    missing = {name.casefold(): name for name in set(names) - set(table)}
    if not missing:
        return table
    spare = Counter(name.casefold() for name in table)
    spellings = {
        n: missing.get(n.casefold(), n)
        for n in table
        if spare[n.casefold()] == 1 and n not in names
    }
    return table.rename(columns=spellings)


def require_columns(table: pd.DataFrame, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in table]:
        spare = [name for name in table if name not in names]
        close = difflib.get_close_matches(missing[0], spare, 1)
        hint = f"; is {close[0]!r} meant for {missing[0]!r}?" if close else ""
        if re.fullmatch(r"column \d+", missing[0]):
            hint = "; without names, the columns must be in the places that they had in the fit"
        listed = ", ".join(map(repr, missing[:8])) + ", ..." * (len(missing) > 8)
        raise ValueError(f"The table has no column {listed}{hint}")


def refuse_infinities(table: pd.DataFrame) -> None:
    numbers = table.select_dtypes("floating")
    if (is_infinite := np.isinf(numbers.to_numpy(float, na_value=np.nan)).any(0)).any():
        name = numbers.columns[is_infinite.argmax()]
        raise ValueError(f"Column {name!r} holds infinity; correct it or mark it as missing")
