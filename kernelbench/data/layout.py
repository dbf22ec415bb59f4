"""Finding the table in a grid: its header, its rows of data, and what to pass over."""

import re
from collections import Counter
from dataclasses import dataclass

from kernelbench.data.cells import Conventions, is_value, kind_of
from kernelbench.data.dates import is_date, iso_format
from kernelbench.data.grid import Grid, Row, Span, TableError
from kernelbench.data.header import Shape, find_top

_SUMMARY = re.compile(
    r"(?i)(grand |sub)?(totals?( \(.*\))?|sum|summe|gesamt|mean|average|median|std\.?( ?dev\.?)?):?"
)
#: Alone, these may be a state or a name.
_FURTHER_SUMMARY = re.compile(r"(?i)(sd|min|max):?")
_NOTE = re.compile(r"(?i)(data )?(sources?|notes?) ?\d*[:.]|[*†‡©]")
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
    footnotes = _footnotes(bottom, shape, grid.top[top.length :])
    span = Span(first, bottom[-len(footnotes) - 1], width)
    body = [row for row in grid.top[top.length :] if row.line <= span.last.line]
    _refuse_summaries([row for row in bottom if row.line <= span.last.line], body)

    lines = " and ".join(str(row.line) for row in top.heads)
    notes = [f"Names are from line {lines}." if top.heads else "There is no header."]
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
    if not any(map(is_date, conventions.missing)):
        plain |= {
            c: form for c in shape.kinds if (form := iso_format("".join(first.cells[c : c + 1])))
        }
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
    used = {c for cells in fitting for c, cell in enumerate(cells) if cell}
    return Shape(width, used, kinds, conventions)


def _footnotes(rows: list[Row], shape: Shape, first_rows: list[Row]) -> list[Row]:
    """The last rows, from one that is plainly a note on, if none of them is plainly data."""
    labels = (row.cells[0] for row in first_rows[: len(first_rows) // 2 + 1])
    usual_words, notes = max(len(label.split()) for label in labels), rows[:0]
    for i in reversed(range(1, len(rows))):
        row, filled = rows[i], [cell for cell in rows[i].cells if cell]
        if shape.is_clean(row) or is_value(filled[0]) or (not shape.kinds and shape.is_full(row)):
            break
        if _is_note(row, shape, row.start > rows[i - 1].stop, usual_words):
            notes = rows[i:]
    return notes


def _is_note(row: Row, shape: Shape, is_apart: bool, usual_words: int) -> bool:
    """A label among gaps is data, unless it reads as prose beside the other labels."""
    filled = [cell for cell in row.cells if cell]
    values, words = shape.tally(row)
    if _NOTE.match(filled[0]):
        return True
    is_prose = len(filled[0].split()) > usual_words + 2 * (not is_apart)
    if len(filled) > 1 or len(shape.used) == 1:
        return is_apart and is_prose and len(words) > values
    is_short = len(row.cells) < shape.width
    return is_prose or (is_apart and is_short) or bool(words and not re.match(r"\W?\d", words[0]))


def _has_row_names(body: list[Row]) -> bool:
    """R writes no name over its row names. They are distinct words, or rows' original numbers."""
    names = [row.cells[0] for row in body]
    if all(map(str.isdecimal, names)):
        plausible = min(map(int, names)) <= 100
    else:
        plausible = not any(map(is_value, names))
    return plausible and len(set(names)) == len(names) and any(row.cells[-1] for row in body)


def _refuse_summaries(last: list[Row], first: list[Row]) -> None:
    labels = {row.line: next(filter(None, row.cells)) for row in first + last}
    counts = Counter(labels.values())
    lines = [row.line for row in last[1:][-6:] if counts[labels[row.line]] == 1]
    further = [line for line in lines if _FURTHER_SUMMARY.fullmatch(labels[line])]
    for line in lines:
        if _SUMMARY.fullmatch(labels[line]) or (line in further and len(further) > 1):
            raise TableError(f"line {line} looks like a summary of other rows; remove it")
