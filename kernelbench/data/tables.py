"""``read_table``: a file, as people really save it, to a DataFrame."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelbench.data import formats
from kernelbench.data.cells import Conventions, without_codes
from kernelbench.data.codes import suspected_codes
from kernelbench.data.columns import Choice, read_columns
from kernelbench.data.decoding import read_utf8
from kernelbench.data.grid import TableError, refuse_if_large
from kernelbench.data.sheet_grid import WORKBOOKS, SheetGrid
from kernelbench.data.text_grid import TextGrid, long_cells


class Names(tuple):
    """A file's columns, before any were dropped.

    pandas copies ``attrs`` at each access to a column, which for a list would be quadratic.
    """

    def __deepcopy__(self, memo: dict) -> Self:
        return self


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
    encoding: str | None = None,
    skip: int | None = None,
) -> pd.DataFrame:
    """Read delimited, space-aligned, LIBSVM or ARFF text (perhaps gzipped), a workbook or Parquet.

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
    encoding : str, optional
        Such as "cp1250". By default the text is Unicode, or else taken as Windows-1252.
    skip : int, optional
        How many lines to pass over at the top.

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
    if skip is not None and not (isinstance(skip, Integral) and skip >= 0):
        raise ValueError(f"skip must be a number of lines, got {skip!r}")
    conventions = Conventions(_listed(missing), decimal, dayfirst)
    choice = Choice(_listed(drop), () if text is True else _listed(text), text is True)
    try:
        refuse_if_large(path.stat().st_size)
        with long_cells():
            table, names, notes = _read(
                path, sheet, encoding, skip or 0, header, conventions, choice
            )
    except TableError as error:
        raise TableError(f"Cannot read {path.name}: {error}") from None
    questions = [suspect.question for suspect in suspected_codes(table)]
    table.attrs = {"notes": notes, "warnings": questions, "columns": Names(names)}
    return table


def _read(
    path: Path,
    sheet: str | int | None,
    encoding: str | None,
    skip: int,
    header: bool | None,
    conventions: Conventions,
    choice: Choice,
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The table, the names of all the file's columns, and the notes."""
    if path.suffix.lower() in (".parquet", ".pq"):
        return _chosen(formats.parquet_table(path), conventions, choice, "Read as Parquet.")
    if path.suffix.lower() in WORKBOOKS:
        return read_columns(SheetGrid(path, sheet, skip), header, conventions, choice)
    content, assumed = read_utf8(path, encoding)
    if formats.is_libsvm(content):
        note = "Read as LIBSVM text; the label is the last column."
        return _chosen(formats.libsvm_table(content), conventions, choice, note)
    if formats.is_arff(content):
        grid, text = formats.arff_grid(content)
        header, choice = True, replace(choice, text=[*choice.text, *text])
        conventions = replace(conventions, decimal=".")
    else:
        grid = TextGrid(content, skip, conventions.decimal)
    table, names, notes = read_columns(grid, header, conventions, choice)
    return table, names, notes + assumed


def _chosen(
    table: pd.DataFrame, conventions: Conventions, choice: Choice, note: str
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Applies the options to a table whose format gave its columns their types."""
    names, columns = list(table), {}
    kept, verbatim = choice.among(names)
    for name in kept:
        column = table[name]
        if name in verbatim or choice.as_written:
            column = column.astype(object).map(_spelled, na_action="ignore").astype(object)
        if (column := formats.plain(name, column)).dtype.kind == "f":
            column = pd.Series(without_codes(column.to_numpy(), conventions.missing))
        elif column.dtype.kind != "M":
            column = column.mask(column.isin(conventions.missing))
        columns[name] = column
    return pd.DataFrame(columns), names, [note]


def _spelled(cell: Any) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def describe(table: pd.DataFrame) -> pd.DataFrame:
    """Each column's kind, gaps and range, as text, numbered as in the file."""
    rows, numbers = {}, {name: i + 1 for i, name in enumerate(table.attrs.get("columns", table))}
    for name, column in table.items():
        kind = {"f": "number", "i": "number", "M": "date"}.get(column.dtype.kind, "text")
        ends = column.dropna().agg(["min", "max", "mean"][: 2 + (kind != "text")])
        shown = [
            f"{end:.6g}" if kind == "number" else str(end)[:19].removesuffix(" 00:00:00")
            for end in ends
        ]
        rows[numbers[name]] = [name, kind, column.isna().sum(), column.nunique(), *shown, ""][:7]
    headings = ["name", "kind", "missing", "distinct", "least", "greatest", "mean"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=headings)


def _listed(values: Any) -> list[str]:
    return [str(value) for value in ([values] if np.isscalar(values) else values)]
