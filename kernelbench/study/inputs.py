"""The table that a study runs on, with a note of each choice made about it."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from kernelbench.data.cells import Column, Conventions
from kernelbench.data.dates import is_date

_LABEL_NAME = re.compile(r"(?i:(^|[ _.])(id|index|row|no|nr|#)\.?$|^unnamed:)|[a-z](ID|Id)$")
_FREE_TEXT = "it is text that differs in most rows, so only a pipeline of yours sees it"
_CLOCK_NAMES = ("date", "datetime", "timestamp")


@dataclass(frozen=True)
class Dataset:
    """Rows that have a target. ``rows`` are their positions in the table as it was given."""

    X: pd.DataFrame
    #: Text such as names or SMILES, which only a user's own pipeline can make use of.
    free_text: pd.DataFrame
    y: NDArray
    rows: NDArray
    target: str
    classification: bool
    groups: NDArray | None
    #: What orders the rows in time, if anything does.
    times: NDArray | None
    notes: list[str]
    #: Whether models see the columns in the positions in which they were given.
    keeps_positions: bool

    def fingerprint(self) -> str:
        """SHA-256 of the names and values that the models see."""
        table = self.X.join(self.free_text).assign(**{"\0target": self.y})
        cells = pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes()
        return hashlib.sha256(repr(list(table)).encode() + cells).hexdigest()


def prepare(X: Any, y: Any, groups: Any, time: Any, task: str) -> Dataset:
    table, target = _as_table(X), _as_target(y)
    if len(table) != len(target):
        raise ValueError(f"X has {len(table)} rows but y has {len(target)}")
    notes: list[str] = []
    given = list(table)
    if isinstance(groups, str):
        groups = table.pop(_existing(table, groups))
    if groups is not None:
        if np.shape(groups) != (len(table),) or pd.isna(groups).any():
            raise ValueError(
                f"groups must have one label, not missing, for each of {len(table)} rows"
            )
        groups = pd.factorize(np.asarray(groups))[0]
    clock = _clock(table, time, groups is not None, notes)
    unused = _labels(table, clock)
    notes += [f"Left out {name!r}: {reason}." for name, reason in unused.items()]
    rows = _usable_rows(target, None if clock is None else table[clock], notes)
    table = table.iloc[rows].reset_index(drop=True)
    target = target.iloc[rows].reset_index(drop=True)
    inputs = table.drop(columns=list(unused))

    classification = _is_classification(target, task, notes)
    _refuse_infinities(inputs, target)
    if gaps := int(inputs.isna().sum().sum()):
        notes.append(f"{gaps:,} missing inputs are filled in from each training fold.")
    target = target if classification else target.astype(float)
    notes += _near_copies(inputs, target, classification) + _near_spellings(inputs, target)
    return Dataset(
        inputs,
        table[[name for name in unused if unused[name] == _FREE_TEXT]],
        target.to_numpy() if is_numeric_dtype(target) else target.to_numpy(object).astype(str),
        rows,
        "target" if target.name is None else str(target.name),
        classification,
        None if groups is None else groups[rows],
        None if clock is None else pd.factorize(table[clock], sort=True)[0],
        notes,
        list(inputs.select_dtypes(["number", "bool"])) == given,
    )


def _usable_rows(target: pd.Series, clock: pd.Series | None, notes: list[str]) -> NDArray:
    usable = target.notna().to_numpy()
    if not usable.all():
        notes.append(f"Left out {np.count_nonzero(~usable):,} rows that have no target.")
    if clock is not None and (undated := usable & clock.isna().to_numpy()).any():
        notes.append(f"Left out {np.count_nonzero(undated):,} rows that have no {clock.name!r}.")
        usable = usable & ~undated
    return np.flatnonzero(usable)


def _as_table(X: Any) -> pd.DataFrame:
    if scipy.sparse.issparse(X):
        X = X.toarray()
    if np.ndim(X) not in (1, 2) or not np.size(X):
        raise ValueError(f"X must be a table with rows and columns, got shape {np.shape(X)}")
    table = pd.DataFrame(X).infer_objects()
    for name, column in table.items():
        if isinstance(column.dtype, pd.PeriodDtype):
            table[name] = column.dt.to_timestamp()
        elif (
            column.dtype.kind in "OUT"
            and column.count()
            and all(map(is_date, column.dropna().head(20).astype(str)))
        ):
            cells = column.astype(object).fillna("").astype(str).tolist()
            table[name] = (
                Column(str(name), cells, range(1, len(cells) + 1)).typed(Conventions()).array
            )
    if isinstance(table.index, pd.DatetimeIndex):
        table = table.reset_index(names=table.index.name or "date")
    named = isinstance(X, pd.DataFrame | pd.Series) and not isinstance(table.columns, pd.RangeIndex)
    table.columns = [str(name) if named else f"column {i + 1}" for i, name in enumerate(table)]
    if table.columns.has_duplicates:
        raise ValueError(
            f"X has two columns named {table.columns[table.columns.duplicated()][0]!r}"
        )
    return table.reset_index(drop=True)


def _as_target(y: Any) -> pd.Series:
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else np.asarray(y)[:, 0]
    if np.ndim(y) != 1:
        raise ValueError(f"y must be one column, got shape {np.shape(y)}")
    return pd.Series(y).infer_objects()


def _existing(table: pd.DataFrame, name: str) -> str:
    if name not in table:
        raise ValueError(f"X has no column {name!r}")
    return name


def _clock(table: pd.DataFrame, time: Any, grouped: bool, notes: list[str]) -> str | None:
    if time is None or time is False:
        return None
    if time != "auto":
        if grouped:
            raise ValueError("Give groups or time, not both")
        column = table[_existing(table, time)]
        if column.dtype.kind in "OUT" and not getattr(column.dtype, "ordered", False):
            raise ValueError(f"{time!r} is text, which has no order in time; give dates or numbers")
        return time
    dates = [n for n, c in table.items() if is_datetime64_any_dtype(c) and c.nunique() > 1]
    # Spreadsheets' day numbers and seconds since 1970 put rows in the same order as dates.
    dates += [n for n, c in table.items() if n.lower() in _CLOCK_NAMES and is_numeric_dtype(c)]
    if dates and grouped:
        notes.append(f"Folds follow the groups, not the order of {dates[0]!r}.")
    return dates[0] if dates and not grouped else None


def _labels(table: pd.DataFrame, clock: str | None) -> dict[str, str]:
    """Columns that only name the row, and why. In a sorted file they give the target away."""
    reasons = {}
    for name, column in table.items():
        if name == clock or is_datetime64_any_dtype(column):
            continue
        if column.isna().all():
            reasons[name] = "it is empty"
        elif not is_numeric_dtype(column):
            if column.nunique() > max(column.count() / 2, 20):
                reasons[name] = _FREE_TEXT
        elif table.shape[1] > 1 and _numbers_rows(name, column):
            reasons[name] = "it numbers the rows"
    return reasons


def _numbers_rows(name: str, column: pd.Series) -> bool:
    """0 or 1 up to n in any order; or distinct whole numbers under a name such as "id"."""
    ordered = np.sort(column.to_numpy(float, na_value=np.nan))
    if len(ordered) < 5 or (ordered % 1 != 0).any() or not np.diff(ordered).all():
        return False
    counts = ordered[0] in (0, 1) and ordered[-1] - ordered[0] == len(ordered) - 1
    return counts or bool(_LABEL_NAME.search(name))


def _is_classification(target: pd.Series, task: str, notes: list[str]) -> bool:
    if task not in ("auto", "regression", "classification"):
        raise ValueError(f"task must be 'auto', 'regression' or 'classification', got {task!r}")
    name = "The target" if target.name is None else f"The target {target.name!r}"
    distinct = target.nunique()
    if is_datetime64_any_dtype(target):
        raise ValueError(f"{name} holds dates; choose another column")
    if distinct < 2:
        raise ValueError(f"{name} has {distinct} distinct value, so there is nothing to predict")
    numeric = is_numeric_dtype(target) and not is_bool_dtype(target)
    if task == "regression" and not is_numeric_dtype(target):
        raise ValueError(f"{name} is text, so it cannot be used for regression")
    classification = task == "classification" or (task == "auto" and not numeric)
    if classification and distinct > max(len(target) / 4, 2):
        raise ValueError(
            f"{name} has {distinct:,} classes in {len(target):,} rows, which is too many to learn; "
            "choose another column"
        )
    if task == "auto" and numeric and distinct == 2:
        notes.append(
            f"{name} has two values but is treated as a number; see task='classification'."
        )
    return classification


def _refuse_infinities(table: pd.DataFrame, target: pd.Series) -> None:
    for name, column in [*table.items(), (target.name or "y", target)]:
        if is_numeric_dtype(column) and np.isinf(column.to_numpy(float, na_value=np.nan)).any():
            raise ValueError(f"Column {name!r} holds infinity; correct it or mark it as missing")


def _near_copies(table: pd.DataFrame, target: pd.Series, classification: bool) -> list[str]:
    notes = []
    for name, column in table.items():
        if column.nunique() < 2:
            continue
        if classification and column.nunique() <= 2 * target.nunique():
            agreement = pd.crosstab(column, target).max(axis=1).sum() / column.count()
            if agreement >= 0.99 > target.value_counts(normalize=True).max():
                notes.append(
                    f"{name!r} nearly equals the target; drop it if it would not be known."
                )
        elif not classification and is_numeric_dtype(column):
            values = column.astype(float)
            correlation = values.corr(target) if target[values.notna()].nunique() > 1 else 0.0
            same_units = ((values - target) ** 2).mean() < target.var() / 3
            if abs(correlation) >= (0.9 if same_units else 0.99):
                notes.append(
                    f"{name!r} nearly equals the target (correlation {correlation:.3f}); "
                    "drop it if it would not be known."
                )
    return notes


def _near_spellings(table: pd.DataFrame, target: pd.Series) -> list[str]:
    """Case can matter, as in genotypes, so such values are pointed out and not merged."""
    notes = []
    for name, column in [*table.items(), (target.name or "y", target)]:
        if column.dtype.kind in "OUT":
            values = pd.Series(column.dropna().astype(str).unique())
            plain = values.str.normalize("NFKC").str.casefold().str.strip(" .")
            if len(alike := values[plain.isin(plain[plain.duplicated()][:1])]):
                notes.append(f"In {name!r}, {' and '.join(map(repr, alike))} count as different.")
    return notes
