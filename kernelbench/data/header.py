"""The top of a table: which rows are titles, which are names, and where the data start.

A row that fits the table and lies below its names is data, unless it plainly gives their units.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from kernelbench.data.cells import Conventions, kind_of
from kernelbench.data.grid import Row, TableError

_UNIT = re.compile(
    r"""[(\[].*[)\]] | .*[%°/^²³$€£].* | [kcmµμunMGh]?(m|g|s|l|L|Hz|Pa|N|J|W|V|A|mol|M|bar|Wh)[23]?
    | K | C | h | d | dB | pp[mb] | ha | ft | in | lbs? | rpm | USD | EUR | GBP
    | (?i:deg.* | pct | percent | units? | counts? | (sec|second|min|minute|hr|hour|day|year)s?)""",
    re.VERBOSE,
)
#: Such as "<0.1" or "~5": a value with a flaw, and no name.
_FLAWED = re.compile(r"[<>≤≥~?]=? ?[-.\d]|[-.,\d]+[*+?]")
_YEARS = range(1800, 2101)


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
    #: The columns that are in use, and for those of numbers or dates, the kinds of their cells.
    used: set[int]
    kinds: dict[int, set[str]]
    conventions: Conventions

    def tally(self, row: Row) -> tuple[int, list[str]]:
        """How many values the row has in those columns, and the words that it has there."""
        cells = {c: row.cells[c] for c in self.kinds if c < len(row.cells)}
        # Among numbers "Na" is a gap, but above them it is sodium.
        present = {
            c: s for c, s in cells.items() if s == "Na" or not self.conventions.is_missing(s)
        }
        words = [cell for c, cell in present.items() if kind_of(cell) not in self.kinds[c]]
        return len(present) - len(words), words

    def is_clean(self, row: Row) -> bool:
        """Whether it is data beyond doubt."""
        values, words = self.tally(row)
        is_lone = sum(map(bool, row.cells)) == 1 and len(self.used) > 2
        return values > 0 and not words and not is_lone and len(row.cells) >= self.width

    def could_name(self, row: Row) -> bool:
        filled = sum(map(bool, row.cells))
        least = min(2, len(self.used)) - (row.cells[0] == "" and len(self.used) == self.width)
        is_enough = filled >= max(least, (len(self.used) - 1) / 3)
        fits = len(row.cells) >= self.width - 1 or row.cells[0] == "" or filled > 2
        values, words = self.tally(row)
        is_wordy = len(words) > values and not any(map(_FLAWED.match, words))
        return (
            is_enough and fits and not any(row.cells[self.width :]) and (is_wordy or not self.kinds)
        )

    def is_full(self, row: Row) -> bool:
        return all(c < len(row.cells) and row.cells[c] for c in self.used)

    def with_whole_names(self, row: Row) -> Row:
        has_phrases = row.phrases and len(row.phrases) == self.width != len(row.cells)
        return row._replace(cells=row.phrases or []) if has_phrases else row


def find_top(rows: list[Row], shape: Shape, header: bool | None, comment: Row | None) -> Top:
    if not shape.kinds:
        return _top_of_text(rows, shape, header)
    clean = next((i for i, row in enumerate(rows) if shape.is_clean(row)), len(rows))
    rows = [*map(shape.with_whole_names, rows[:clean]), *rows[clean:]]
    heads = _heads(rows[:clean], shape)
    start = _start_of_data(rows, heads, clean, shape)
    if len(heads) > 1 and start < clean and _names_the_index(rows[start], heads, shape):
        heads = [heads[0]._replace(cells=[rows[start].cells[0], *heads[0].cells[1:]]), *heads[1:]]
        start += 1
    is_open = not (heads and shape.is_full(heads[0]))
    if (
        is_open
        and start < len(rows)
        and _names_columns(rows[start : start + 6], heads, shape, header)
    ):
        heads = [*(row for row in heads[-1:] if row.line == rows[start].line - 1), rows[start]]
        start += 1
    if not heads and comment:
        comment = shape.with_whole_names(comment)
        is_header = len(comment.cells) == shape.width and not shape.tally(comment)[0]
        heads = [comment] if is_header else []
    heads = [] if header is False else heads
    lines = {row.line for row in heads}
    return Top(heads, [row for row in rows[:start] if row.line not in lines], start)


def _top_of_text(rows: list[Row], shape: Shape, header: bool | None) -> Top:
    """With no numbers to go by, the first row that spans the table is the header."""

    def spans(row: Row) -> bool:
        named = [c for c, cell in enumerate(row.cells) if cell and kind_of(cell) != "number"]
        return shape.is_full(row) or len(named) >= len(shape.used - {0}) + (0 in named)

    start = next((i for i, row in enumerate(rows[:20]) if spans(row)), 0)
    heads = [] if header is False else [rows[start]]
    return Top(heads, rows[:start], start + len(heads))


def _heads(above: list[Row], shape: Shape) -> list[Row]:
    """The last run of rows that could hold names, less any title at its top or data at its end."""
    run: list[Row] = []
    for before, row in zip([None, *above], above, strict=False):
        if shape.could_name(row):
            follows = bool(run) and run[-1] is before
            is_close = follows and (row.start == run[-1].stop or _gives_units(row, shape, all))
            run = [*run, row] if is_close else [row]
    while len(run) > 1 and "number" in map(kind_of, run[0].cells):
        del run[0]
    while len(run) > 1 and shape.is_full(run[-2]) and _is_flawed_data(run[-1], shape):
        del run[-1]
    if shape.width != 2:
        return run
    # Settings such as "Operator,Ann" are as wide as a table of two columns.
    named = [i for i, row in enumerate(run) if _could_name_two(row, shape)]
    return run[max(named, default=0) :]


def _could_name_two(row: Row, shape: Shape) -> bool:
    return len(set(row.cells) - {""}) == 2 and not _gives_units(row, shape, any)


def _gives_units(row: Row, shape: Shape, how_many: Callable[[Iterable], bool]) -> bool:
    return how_many(map(_UNIT.fullmatch, shape.tally(row)[1]))


def _is_flawed_data(row: Row, shape: Shape) -> bool:
    """A label, and then one word such as "nd" wherever there should be values."""
    labels = [row.cells[c] for c in shape.used - shape.kinds.keys() if c < len(row.cells)]
    is_one_word = len(set(shape.tally(row)[1])) == 1
    return bool(labels) and all(labels) and is_one_word and not _gives_units(row, shape, any)


def _start_of_data(rows: list[Row], heads: list[Row], clean: int, shape: Shape) -> int:
    """A row that fits badly starts the data too, and is then refused by its line."""
    for i in range(rows.index(heads[-1]) + 1 if heads else 0, clean):
        cells, (values, words) = rows[i].cells, shape.tally(rows[i])
        if heads:
            is_marker = len(cells) == 1 < shape.width and not values  # Such as "[Data]".
            lacks_units = "-" in cells and set(cells) <= {"-", ""}
            if not (is_marker or lacks_units):
                return i
        elif shape.is_full(rows[i]) if len(cells) == shape.width else values > max(len(words), 1):
            return i
    return clean


def _names_the_index(row: Row, heads: list[Row], shape: Shape) -> bool:
    """pandas gives that name a row of its own, below a header of several rows."""
    is_unnamed = not any(head.cells[0] for head in heads)
    return not any(row.cells[1:]) and (is_unnamed or bool(shape.tally(row)[1]))


def _names_columns(rows: list[Row], heads: list[Row], shape: Shape, header: bool | None) -> bool:
    """Whether the first of these rows is a header, though it has numbers."""
    first, *others = rows
    counts = first.cells[first.cells[0] == "" :]  # pandas numbers columns that have no names.
    is_count = counts == [str(number) for number in range(len(counts))]
    if is_count and (len(counts) > 2 or not first.cells[0]) and header is not False and not heads:
        return True
    has_labels = len(shape.kinds) < len(shape.used)
    scale = _scale(first, shape) if has_labels else None
    rises = scale is not None and any(_scale(row, shape) != scale for row in others)
    if header is not None:
        return header and (rises or not heads)
    words = [] if heads else shape.tally(first)[1]
    if words or rises:
        sign = f"{words[0]!r} among numbers" if words else "numbers like years or wavelengths"
        raise TableError(
            f"line {first.line} has {sign}, so it may be a header, data or a title; say which "
            f"with --header, --no-header or --skip {first.line}"
        )
    return False


def _scale(row: Row, shape: Shape) -> str | None:
    """Whether its numbers are "years", or rise "evenly" as wavelengths do."""
    cells = (row.cells[c] for c in shape.kinds if c < len(row.cells))
    numbers = [float(cell) for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell)]
    if len(numbers) == len(shape.kinds) > 1 and all(number in _YEARS for number in numbers):
        return "years"
    steps = np.diff(numbers)
    return "evenly" if len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0]) else None
