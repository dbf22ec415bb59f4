"""``read_table``: a file, as people really save it, to a DataFrame."""

import difflib
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernelbench.data.cells import CellError, Column, Conventions
from kernelbench.data.codes import suspected_codes
from kernelbench.data.grid import (
    WORKBOOKS,
    Grid,
    TableError,
    read_text,
    refuse_if_large,
    text_grid,
    workbook_grid,
)
from kernelbench.data.layout import find_layout
from kernelbench.data.numbers import decimal_mark

_LIBSVM = re.compile(
    r"(?:#[^\n]*\n\s*)*+[-+\d.eE]+([ \t]+\d+:[-+\d.eE]+)+\s*?(#.*)?\r?\n[-+\d.eE]+\s"
)
_LIBSVM_CELLS = 10**8


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    missing: Any = (),
    drop: Any = (),
    text: Any = (),
    header: bool | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, space-aligned text, LIBSVM text (each perhaps gzipped), xlsx, xls or ods.

    Columns come back as float64, dates or text. ``attrs["notes"]`` says how the file was read.

    Parameters
    ----------
    path : path
    sheet : str or int, optional
        A workbook's sheet, by name or counted from 1. Needed if several hold tables.
    missing : str, number or list
        Further marks for a missing value, such as -999.
    drop, text : str or list
        Columns to leave out, and columns to keep as text; by name or counted from 1. ``text=True``
        gives every cell as it is written.
    header, decimal, dayfirst : optional
        Whether the first row holds names, the decimal mark, and the order in 01/02/2024. Needed
        only if the file itself does not show it.

    Returns
    -------
    DataFrame

    Raises
    ------
    ValueError
        Naming the line and the cause, if reading would take a guess; or above 200 MB.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    try:
        refuse_if_large(path.stat().st_size)
        if path.suffix.lower() in WORKBOOKS:
            grid = workbook_grid(path, sheet)
        elif _LIBSVM.match(content := read_text(path)):
            table = _libsvm_table(content)
            table = table.mask(table.isin(pd.to_numeric(_listed(missing))))
            return table.drop(columns=[find_column(table.columns, name) for name in _listed(drop)])
        else:
            grid = text_grid(content)
        conventions = Conventions(_listed(missing), decimal, dayfirst)
        return _table(grid, header, conventions, _listed(drop), text)
    except TableError as error:
        raise TableError(f"Cannot read {path.name}: {error}") from None


def find_column(names: Sequence[Any], wanted: str | int) -> Any:
    """A column by its name, its name in any case, or its position counted from 1."""
    names, wanted = list(names), str(wanted)
    spelled = [str(name).casefold() for name in names]
    if wanted in names:
        return wanted
    if spelled.count(wanted.strip().casefold()) == 1:
        return names[spelled.index(wanted.strip().casefold())]
    if wanted.isdigit() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    shown = names if len(names) <= 12 else difflib.get_close_matches(wanted, map(str, names), 8, 0)
    raise ValueError(f"There is no column {wanted!r}; the columns include {shown}")


def describe(table: pd.DataFrame) -> pd.DataFrame:
    """Each column's kind, gaps and range, as text, numbered as in the file."""
    rows = {}
    for name, column in table.items():
        kind = {"f": "number", "i": "number", "M": "date"}.get(column.dtype.kind, "text")
        ends = column.dropna().agg(["min", "max", "mean"][: 2 + (kind != "text")])
        shown = [
            f"{end:.6g}" if kind == "number" else str(end)[:19].removesuffix(" 00:00:00")
            for end in ends
        ]
        number = table.attrs.get("columns", list(table)).index(name) + 1
        rows[number] = [name, kind, column.isna().sum(), column.nunique(), *shown, ""][:7]
    headings = ["name", "kind", "missing", "distinct", "least", "greatest", "mean"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=headings)


def _listed(values: Any) -> list[str]:
    return [str(value) for value in ([values] if np.isscalar(values) else values)]


def _table(
    grid: Grid, header: bool | None, conventions: Conventions, drop: list[str], text: Any
) -> pd.DataFrame:
    layout = find_layout(grid, header, conventions)
    dropped = {find_column(layout.names, name) for name in drop}
    verbatim = {find_column(layout.names, name) for name in (() if text is True else _listed(text))}
    lines = [row.line for row in layout.body]
    by_column = zip(
        layout.names, zip(*(row.cells for row in layout.body), strict=True), strict=True
    )
    columns = [Column(name, cells, lines) for name, cells in by_column if name not in dropped]
    if not columns:
        raise TableError("every column was dropped")
    if conventions.decimal is None:
        conventions = Conventions(
            conventions.missing, _file_decimal(grid, columns), conventions.dayfirst
        )
    typed, refusals = {}, []
    for column in columns:
        try:
            read = column.as_text if column.name in verbatim else column.typed
            typed[column.name] = pd.Series(column.cells) if text is True else read(conventions)
        except CellError as refusal:
            refusals.append(refusal)
    if refusals:
        raise min(refusals, key=lambda refusal: refusal.line)
    table = pd.DataFrame(typed)
    marks = ", with decimal commas" if conventions.decimal == "," else ""
    table.attrs["notes"] = [f"Read as {grid.description}{marks}.", *layout.notes]
    table.attrs["columns"] = layout.names
    table.attrs["warnings"] = [suspect.question for suspect in suspected_codes(table)]
    return table


def _file_decimal(grid: Grid, columns: list[Column]) -> str | None:
    """A workbook's numbers have points. In text, cells such as 1,234 decide nothing."""
    if grid.separator is None:
        return "."
    if mark := decimal_mark([cell for column in columns for cell in column.cells[:1000]]):
        return mark
    commas = any(re.search(r"\d,\d", "\n".join(column.cells)) for column in columns)
    return None if commas or grid.separator == ";" else "."


def _libsvm_table(content: str) -> pd.DataFrame:
    from sklearn.datasets import load_svmlight_file  # Slow to import, and rarely needed.

    try:
        X, y = load_svmlight_file(io.BytesIO(content.encode()))
    except (ValueError, OverflowError) as error:
        raise TableError(f"it starts as LIBSVM text, but then: {error}") from None
    if X.shape[0] * X.shape[1] > _LIBSVM_CELLS:
        raise TableError(
            f"as a table it has {X.shape[0]:,} × {X.shape[1]:,} cells, and the limit is "
            f"{_LIBSVM_CELLS:,}; load it with sklearn.datasets.load_svmlight_file to keep it sparse"
        )
    table = pd.DataFrame(X.toarray(), columns=[f"column {c + 1}" for c in range(X.shape[1])])
    table["label"] = y
    table.attrs = {
        "notes": ["Read as LIBSVM text; the label is the last column."],
        "warnings": [],
        "columns": list(table),
    }
    return table
