"""Finding the table in a grid: its header, its rows of data, and what to pass over."""

import re
from collections import Counter
from dataclasses import dataclass

from kernelbench.data.cells import Conventions, is_value, kind_of
from kernelbench.data.dates import ISO_DATE
from kernelbench.data.grid import Grid, Row, Span, TableError
from kernelbench.data.header import Shape, find_top

_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|sum|mean|average|median|sd|std\.?( ?dev\.?)?|min|max):?", re.IGNORECASE
)
_NOTE = re.compile(r"(?i:sources?|notes?)\b|[*†‡©]|.*\w: \S")
#: So many cells show what each column holds.
_TYPICAL_CELLS = 10_000


@dataclass(frozen=True)
class Layout:
    span: Span
    #: The cells of each header row, one for each column of data.
    heads: list[list[str]]
    #: The columns that start as numbers or as ISO dates, and those that start blank.
    plain: dict[int, str]
    blank: set[int]
    has_row_names: bool
    notes: list[str]


def find_layout(grid: Grid, header: bool | None, conventions: Conventions) -> Layout:
    if not grid.top:
        raise TableError("it is empty")
    shape = _shape(grid.top, conventions)
    top, width = find_top(grid.top, shape, header, grid.last_comment), shape.width
    if top.length == len(grid.top):
        raise TableError("it has a header but no rows of data")
    first = grid.top[top.length]
    bottom = [row for row in grid.bottom if row.line >= first.line]
    footnotes = _footnotes(bottom, shape)
    span = Span(first, bottom[-len(footnotes) - 1], width)
    body = [row for row in grid.top[top.length :] if row.line <= span.last.line]
    _refuse_summaries([row for row in bottom if row.line <= span.last.line], body)

    notes = [f"Names are from line {top.heads[0].line}." if top.heads else "There is no header."]
    for kind, rows in (("titles", top.titles), ("footnotes", footnotes)):
        if rows:
            notes.append(f"Skipped as {kind}: line {', '.join(str(row.line) for row in rows)}.")
    heads = [row.cells for row in top.heads]
    named = max(map(len, heads), default=width)
    has_row_names = named == width - 1 and _has_row_names(body)
    if has_row_names:
        heads = [["", *cells] for cells in heads]
        notes.append("The first field of each line is a row name, and was left out.")
    elif any(any(row.cells[named:width]) for row in body):
        raise TableError(
            f"line {top.heads[0].line} has {named} names, but the rows below it have {width} "
            "fields, so the names cannot be matched to columns; correct it, or use --no-header"
        )
    heads = [(cells + [""] * width)[:width] for cells in heads]
    filled = {c for row in body for c, cell in enumerate(row.cells) if cell.strip(",;")}
    plain = {c: "number" for c, kinds in shape.kinds.items() if kinds == {"number"}}
    plain |= {c: "date" for c, cell in enumerate(first.cells[:width]) if ISO_DATE.fullmatch(cell)}
    return Layout(span, heads, plain, set(range(width)) - filled, has_row_names, notes)


def _shape(rows: list[Row], conventions: Conventions) -> Shape:
    """Titles and notes are at the ends, so the middle of the file is what counts."""
    typical = rows[len(rows) // 3 :][:200]
    # Of two widths that are as common, the one with more values is the table's.
    votes = Counter(len(row.cells) for row in typical)
    tied = [row for row in typical if votes[len(row.cells)] == max(votes.values())]
    width = len(max(reversed(tied[:8]), key=lambda row: any(map(is_value, row.cells))).cells)
    fitting = [row.cells for row in typical if len(row.cells) == width]
    kinds = {}
    for c, cells in enumerate(zip(*fitting[: max(5, _TYPICAL_CELLS // width)], strict=True)):
        found = [kind_of(cell) for cell in cells if not conventions.is_missing(cell)]
        values = Counter(kind for kind in found if kind != "text")
        if 2 * values.total() >= len(found) > 0:
            # "5 Year" is a name above plain numbers, though "5 kg" is a value among its like.
            has_units = 2 * values["measure"] > values.total()
            kinds[c] = {"measure", "number"} if has_units else set(values) - {"measure"}
    return Shape(width, kinds, conventions)


def _footnotes(rows: list[Row], shape: Shape) -> list[Row]:
    """The last rows, from one that is plainly a note on, if none of them is plainly data."""
    notes: list[Row] = []
    for i in reversed(range(1, len(rows))):
        filled = [cell for cell in rows[i].cells if cell]
        is_full = not shape.kinds and len(filled) == shape.width
        if is_full or shape.is_clean(rows[i]) or is_value(filled[0]):
            break
        if _is_note(rows[i], shape, is_apart=rows[i].start > rows[i - 1].stop):
            notes = rows[i:]
    return notes


def _is_note(row: Row, shape: Shape, is_apart: bool) -> bool:
    """It reads as prose or stands apart, and it does not fit. A label among gaps does fit."""
    filled = [cell for cell in row.cells if cell]
    values, words = shape.tally(row)
    is_lone, is_marked = len(filled) == 1 < shape.width, bool(_NOTE.match(" ".join(filled)))
    misfits = len(row.cells) < shape.width or len(words) > values
    if is_lone:
        return is_marked or is_apart or (misfits and " " in filled[0])
    return (is_marked and bool(words)) or (misfits and is_apart)


def _has_row_names(body: list[Row]) -> bool:
    """R writes no name over its row names. They are distinct words, or rows' original numbers."""
    names = [row.cells[0] for row in body]
    if all(map(str.isdecimal, names)):
        plausible = min(map(int, names)) <= 100
    else:
        plausible = not any(map(is_value, names))
    return plausible and len(set(names)) == len(names) and any(row.cells[-1] for row in body)


def _refuse_summaries(last: list[Row], first: list[Row]) -> None:
    rows = {row.line: row.cells for row in first + last}.values()
    for row in last[1:][-6:]:
        for c, cell in enumerate(row.cells):
            if _SUMMARY.fullmatch(cell) and sum(cells[c : c + 1] == [cell] for cells in rows) == 1:
                raise TableError(f"line {row.line} looks like a summary of other rows; remove it")
