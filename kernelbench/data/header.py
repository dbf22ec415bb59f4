"""The top of a table: which rows are titles, which are names, and where the data start."""

from dataclasses import dataclass

import numpy as np

from kernelbench.data.cells import Conventions, is_value
from kernelbench.data.grid import Row, TableError


@dataclass(frozen=True)
class Top:
    #: The header rows, the one with the names first.
    heads: list[Row]
    titles: list[Row]
    #: How many rows come before the data.
    length: int


@dataclass(frozen=True)
class Shape:
    """What the body's rows look like: their width, and which columns hold numbers or dates."""

    width: int
    valued: list[int]
    conventions: Conventions

    def tally(self, row: Row) -> tuple[int, list[str]]:
        """How many values the row has in those columns, and the words that it has there."""
        cells = [row.cells[c] for c in self.valued if c < len(row.cells)]
        cells = [cell for cell in cells if not self.conventions.is_missing(cell)]
        words = [cell for cell in cells if not is_value(cell)]
        return len(cells) - len(words), words

    def starts_data(self, row: Row) -> bool:
        """A row that fits badly starts the data too, and is then refused by its line."""
        filled = sum(map(bool, row.cells))
        if not self.valued:
            return len(row.cells) >= self.width and filled > self.width / 2
        values, words = self.tally(row)
        if len(row.cells) < self.width or filled < 2 <= self.width - 1:
            return values > max(len(words), 1)
        return values > 0 if values or words else any(row.cells[1:])

    def could_name(self, row: Row) -> bool:
        filled = sum(map(bool, row.cells))
        enough = filled >= min(2, self.width) and filled >= (self.width - 1) / 3
        return enough and not any(row.cells[self.width :])


def find_top(rows: list[Row], shape: Shape, header: bool | None, comment: Row | None) -> Top:
    start = next((i for i, row in enumerate(rows) if shape.starts_data(row)), len(rows))
    # Names and their units are the last rows above the data; anything earlier is a preamble.
    heads = [row for row in rows[:start] if shape.could_name(row)]
    heads = heads[-1:] if len(heads) > 2 and shape.width == 2 else heads[-3:]
    heads = [row for row in heads if heads[-1].line - row.line < len(heads)]
    if not heads and start < len(rows) and _names_columns(rows[start : start + 2], shape, header):
        heads, start = [rows[start]], start + 1
    if not heads and comment and len(comment.cells) == shape.width and not shape.tally(comment)[0]:
        heads = [comment]
    heads = [] if header is False else sorted(heads, key=lambda row: -len(set(row.cells) - {""}))
    return Top(heads, [row for row in rows[:start] if row not in heads], start)


def _names_columns(rows: list[Row], shape: Shape, header: bool | None) -> bool:
    """Whether the first of two rows is a header, though it has numbers."""
    if header is not None or not shape.valued:
        return header is not False
    filled = [cell for cell in rows[0].cells if cell]
    if len(filled) > 2 and filled == [str(number) for number in range(len(filled))]:
        return True
    words = shape.tally(rows[0])[1]
    if words or (
        _rises_evenly(rows[0]) and not _rises_evenly(rows[-1]) and len(shape.valued) < shape.width
    ):
        sign = f"{words[0]!r} among numbers" if words else "evenly rising numbers"
        raise TableError(
            f"line {rows[0].line} has {sign}, so it may be a header or a row of data; "
            "say which with --header or --no-header"
        )
    return False


def _rises_evenly(row: Row) -> bool:
    """As years or wavelengths do."""
    steps = np.diff([int(cell) for cell in row.cells if cell.isdecimal()])
    return len(steps) >= 2 and steps[0] > 0 and (steps == steps[0]).all()


def column_names(heads: list[list[str]], width: int) -> list[str]:
    """From the main header row. The next fills its gaps, and tells its repeated names apart."""
    tidy = [[" ".join(cell.split()) for cell in head] for head in heads]
    main, other, *_ = [*tidy, [""] * width, [""] * width]
    names: list[str] = []
    for column, (name, extra) in enumerate(zip(main, other, strict=True)):
        if name and extra and main.count(name) > 1:
            name = f"{name} ({extra})"
        unnamed = "index" if heads and not column else f"column {column + 1}"
        stem = name = name or extra or unnamed
        copies = 1
        while name in names:
            copies += 1
            name = f"{stem} ({copies})"
        names.append(name)
    return names
