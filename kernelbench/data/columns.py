"""From a grid to a table: which columns are wanted, and how each is to be read."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import pandas as pd

from kernelbench.data.cells import CellError, Column, Conventions, is_value
from kernelbench.data.grid import Body, Grid, TableError
from kernelbench.data.layout import Layout, find_layout
from kernelbench.data.names import column_names
from kernelbench.data.numbers import decimal_mark


@dataclass(frozen=True)
class Choice:
    drop: Sequence[str]
    text: Sequence[str]
    as_written: bool

    def among(self, names: list[str]) -> tuple[list[str], set[str]]:
        """The columns that are kept, and those that stay text."""
        known = set(names)
        dropped, verbatim = (
            {name if name in known else find_column(names, name) for name in wanted}
            for wanted in (self.drop, self.text)
        )
        if dropped == known:
            raise TableError("every column was dropped")
        return [name for name in names if name not in dropped], verbatim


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


def read_columns(
    grid: Grid, header: bool | None, conventions: Conventions, choice: Choice
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The table, the names of all the file's columns, and the notes."""
    layout = find_layout(grid, header, conventions)
    try:
        return _read(grid, layout, conventions, choice)
    except TableError as error:
        raise TableError(f"{error}{_later_header(grid, layout)}") from None


def _read(
    grid: Grid, layout: Layout, conventions: Conventions, choice: Choice
) -> tuple[pd.DataFrame, list[str], list[str]]:
    decimal = conventions.decimal or decimal_mark(grid.written_cells(layout.span))
    plain = {} if choice.as_written else layout.plain
    body = grid.body(layout.span, plain, decimal)

    used = _used_columns(layout, body)
    names = column_names([[head[c] for c in used] for head in layout.heads], len(used))
    places = dict(zip(names, used, strict=True))
    kept, verbatim = choice.among(names)
    # Names are known only once the empty columns are, so 007 may have been read as 7 by now.
    if hasty := plain.keys() & {places[name] for name in verbatim}:
        body = grid.body(layout.span, {c: plain[c] for c in plain.keys() - hasty}, decimal)
    columns = [Column(name, body.columns[places[name]], body.lines, body.is_bare) for name in kept]
    conventions = replace(conventions, decimal=decimal or _late_decimal(grid, columns))

    typed, refusals = {}, []
    for column in columns:
        try:
            read = column.as_text if column.name in verbatim else column.typed
            typed[column.name] = column.as_written() if choice.as_written else read(conventions)
        except CellError as refusal:
            refusals.append(refusal)
    if refusals:
        raise min(refusals, key=lambda refusal: refusal.line)

    marks = ", with decimal commas" if conventions.decimal == "," else ""
    notes = [f"Read as {grid.describe()}{marks}.", *layout.notes]
    if n_empty := layout.span.width - layout.has_row_names - len(used):
        notes.append(f"Left out {n_empty} of {n_empty + len(used)} columns, as they are empty.")
    return pd.DataFrame(typed, copy=False), names, notes


def _used_columns(layout: Layout, body: Body) -> list[int]:
    def is_empty(c: int) -> bool:
        if c not in layout.blank or any(head[c].strip(",;") for head in layout.heads):
            return False
        return not any(
            str(cell).strip(",; ") for cell in pd.Series(body.columns[c]).dropna().unique()
        )

    return [c for c in range(layout.has_row_names, layout.span.width) if not is_empty(c)]


def _late_decimal(grid: Grid, columns: list[Column]) -> str | None:
    """For a file whose first rows decide nothing, as cells such as 1,234 do not."""
    cells = [cell for column in columns for cell in column.written_cells()]
    has_commas = any(re.search(r"\d,\d", cell) for cell in cells)
    return decimal_mark(cells) or ("." if grid.favours_points and not has_commas else None)


def _later_header(grid: Grid, layout: Layout) -> str:
    """Advice, if what was taken for data may be a preamble with numbers in it."""
    rows = [row for row in grid.top if row.line >= layout.span.first.line]
    for row, below in pairwise(rows):
        is_wordy = len(row.cells) > 1 and all(row.cells) and not any(map(is_value, row.cells))
        if is_wordy and len(below.cells) == len(row.cells) and any(map(is_value, below.cells)):
            if any(row.cells[0] == head[0] for head in layout.heads):
                break  # It only repeats the header.
            return f". If line {row.line} is the header, use --skip {row.line - 1}"
    return ""
