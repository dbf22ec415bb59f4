"""The top of a table: which rows are titles, which are names, and where the data start."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from kernelbench.data.cells import Conventions, kind_of
from kernelbench.data.grid import Row, TableError


@dataclass(frozen=True)
class Top:
    heads: list[Row]
    titles: list[Row]
    #: How many rows come before the data.
    length: int


@dataclass(frozen=True)
class Shape:
    """What the body's rows look like."""

    width: int
    #: The columns that hold numbers or dates, with the kinds of cell that belong in each.
    kinds: dict[int, set[str]]
    conventions: Conventions

    def tally(self, row: Row) -> tuple[int, list[str]]:
        """How many values the row has in those columns, and the words that it has there."""
        present = {
            c: row.cells[c]
            for c in self.kinds
            if c < len(row.cells) and not self.conventions.is_missing(row.cells[c])
        }
        words = [cell for c, cell in present.items() if kind_of(cell) not in self.kinds[c]]
        return len(present) - len(words), words

    def is_clean(self, row: Row) -> bool:
        """Whether it is data beyond doubt."""
        values, words = self.tally(row)
        return values > 0 and not words and len(row.cells) >= self.width

    def starts_data(self, row: Row) -> bool:
        """A row that fits badly starts the data too, and is then refused by its line."""
        filled = sum(map(bool, row.cells))
        if not self.kinds:
            return len(row.cells) >= self.width and filled > self.width / 2
        values, words = self.tally(row)
        if len(row.cells) < self.width or filled < 2 <= self.width - 1:
            return values > max(len(words), 1)
        if any(row.cells[self.width :]):
            return values > len(words)
        return values > 0 if values or words else any(row.cells[1:])

    def could_name(self, row: Row) -> bool:
        filled = sum(map(bool, row.cells))
        enough = filled >= min(2, self.width) and filled >= (self.width - 1) / 3
        return enough and not any(row.cells[self.width :])

    def is_all_names(self, row: Row) -> bool:
        return self.could_name(row) and len(self.tally(row)[1]) == len(self.kinds) > 0

    def with_whole_names(self, row: Row) -> Row:
        has_phrases = row.phrases and len(row.phrases) == self.width != len(row.cells)
        return row._replace(cells=row.phrases or []) if has_phrases else row


def find_top(rows: list[Row], shape: Shape, header: bool | None, comment: Row | None) -> Top:
    clean = next((i for i, row in enumerate(rows) if shape.is_clean(row)), 0)
    rows = [*map(shape.with_whole_names, rows[:clean]), *rows[clean:]]
    # Whatever stands above a full row of names is a preamble, even if it has numbers in it.
    names = next((i for i in range(clean) if shape.is_all_names(rows[i])), 0)
    start = next((i for i in range(names, len(rows)) if shape.starts_data(rows[i])), len(rows))
    # Names and their units are the last rows above the data.
    heads = [row for row in rows[:start] if shape.could_name(row)]
    heads = heads[-1:] if len(heads) > 2 and shape.width == 2 else heads[-3:]
    heads = [row for row in heads if heads[-1].line - row.line < len(heads)]
    heads = [row for row in heads if row is heads[-1] or "number" not in map(kind_of, row.cells)]
    if not heads and start < len(rows) and _names_columns(rows[start : start + 2], shape, header):
        heads, start = [rows[start]], start + 1
    if not heads and comment:
        comment = shape.with_whole_names(comment)
        heads = (
            [comment] if len(comment.cells) == shape.width and not shape.tally(comment)[0] else []
        )
    heads = [] if header is False else heads
    return Top(heads, [row for row in rows[:start] if row not in heads], start)


def _names_columns(rows: list[Row], shape: Shape, header: bool | None) -> bool:
    """Whether the first of two rows is a header, though it has numbers."""
    if header is not None or not shape.kinds:
        return header is not False
    filled = [cell for cell in rows[0].cells if cell]
    if len(filled) > 2 and filled == [str(number) for number in range(len(filled))]:
        return True
    words = shape.tally(rows[0])[1]
    if words or (
        _rises_evenly(rows[0]) and not _rises_evenly(rows[-1]) and len(shape.kinds) < shape.width
    ):
        sign = f"{words[0]!r} among numbers" if words else "evenly rising numbers"
        raise TableError(
            f"line {rows[0].line} has {sign}, so it may be a header, data or a title; say which "
            f"with --header, --no-header or --skip {rows[0].line}"
        )
    return False


def _rises_evenly(row: Row) -> bool:
    """As years or wavelengths do."""
    steps = np.diff([int(cell) for cell in row.cells if cell.isdecimal()])
    return len(steps) >= 2 and steps[0] > 0 and (steps == steps[0]).all()


def column_names(heads: list[list[str]], width: int) -> list[str]:
    """From the fullest header row. The next fills its gaps, and tells its repeated names apart."""
    tidy = [[" ".join(cell.split()) for cell in head] for head in heads]
    if len(tidy) > 1 and (joined := _joined(*tidy[:2])):
        tidy[:2] = [joined]
    tidy.sort(key=lambda head: -len(set(head) - {""}))
    main, other, *_ = [*tidy, [""] * width, [""] * width]
    counts = Counter(main)
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for column, (name, extra) in enumerate(zip(main, other, strict=True)):
        if name and extra and counts[name] > 1:
            name = f"{name} ({extra})"
        unnamed = "index" if heads and not column else f"column {column + 1}"
        stem = name = name or extra or unnamed
        while name in names:
            copies[stem] += 1
            name = f"{stem} ({copies[stem] + 1})"
        names[name] = None
    return list(names)


def _joined(upper: list[str], lower: list[str]) -> list[str] | None:
    """The names, if the two rows are parts of them and not names over their units."""
    pairs = [pair for pair in zip(upper, lower, strict=True) if any(pair)]
    counts = Counter(lower)
    if any(not above and counts[below] > 1 for above, below in pairs):
        left = ""  # A merged cell leaves blanks over the rest of the columns that it spans.
        upper = [left := own or left for own in upper]
    elif not (all(lower) and not upper[0] and all(upper[1:]) and len(counts) == len(lower)):
        return None
    return [f"{above} {below}".strip() for above, below in zip(upper, lower, strict=True)]
