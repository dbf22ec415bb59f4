"""Finding the table in a grid: its names and its body."""

import re
from collections import Counter
from dataclasses import dataclass

from kernelbench.data.cells import Conventions, is_value
from kernelbench.data.grid import Grid, Row, TableError
from kernelbench.data.header import Shape, column_names, find_top

_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|sum|mean|average|median|sd|std\.?( ?dev\.?)?|min|max):?", re.IGNORECASE
)
_RULE = re.compile(r"[-=_*:+ ]*")


@dataclass(frozen=True)
class Layout:
    names: list[str]
    body: list[Row]
    notes: list[str]


def find_layout(grid: Grid, header: bool | None, conventions: Conventions) -> Layout:
    rows = [row for row in grid.rows if not _is_rule(row)]
    if not rows:
        raise TableError("it is empty")
    shape = _shape(rows, conventions)
    top, width = find_top(rows, shape, header, grid.last_comment), shape.width
    body = [_fitted(row, width) for row in rows[top.length :]]
    if not body:
        raise TableError("it has a header but no rows of data")
    _refuse_summaries(body)

    notes = [f"Names are from line {top.heads[0].line}." if top.heads else "There is no header."]
    if top.titles:
        notes.append(f"Skipped as titles: line {', '.join(str(row.line) for row in top.titles)}.")
    named = len(top.heads[0].cells) if top.heads else width
    if named == width - 1 and _has_row_names(body):
        body, width = [Row(row.line, row.cells[1:]) for row in body], named
        notes.append("The first field of each line is a row name, and was left out.")
    elif any(any(row.cells[named:]) for row in body):
        raise TableError(
            f"line {top.heads[0].line} has {named} names, but the rows below it have {width} "
            "fields, so the names cannot be matched to columns"
        )

    heads = [(row.cells + [""] * width)[:width] for row in top.heads]
    every = [*heads[:1], *(row.cells for row in body)]
    used = [c for c in range(width) if any(cells[c].strip(",;") for cells in every)]
    if len(used) < width:
        notes.append(f"Left out {width - len(used)} of {width} columns, as they are empty.")
        body = [Row(row.line, [row.cells[c] for c in used]) for row in body]
        body = [row for row in body if any(row.cells)]
    return Layout(column_names([[head[c] for c in used] for head in heads], len(used)), body, notes)


def _shape(rows: list[Row], conventions: Conventions) -> Shape:
    """Titles and notes are at the ends, so the middle of the file is what counts."""
    typical = rows[len(rows) // 3 :][:200]
    width = Counter(len(row.cells) for row in reversed(typical)).most_common(1)[0][0]
    columns = zip(*(row.cells for row in typical if len(row.cells) == width), strict=True)
    present = [[cell for cell in cells if not conventions.is_missing(cell)] for cells in columns]
    valued = [
        c for c, cells in enumerate(present) if 2 * sum(map(is_value, cells)) >= len(cells) > 0
    ]
    return Shape(width, valued, conventions)


def _is_rule(row: Row) -> bool:
    """A line of dashes, as under a header, or Excel's "sep=" line."""
    if row.line == 1 and row.cells[0].lower().startswith("sep="):
        return True
    return row.cells != ["-"] and all(map(_RULE.fullmatch, row.cells))


def _fitted(row: Row, width: int) -> Row:
    if len(row.cells) == width:
        return row
    if len(row.cells) > width and not any(row.cells[width:]):
        return Row(row.line, row.cells[:width])
    raise TableError(
        f"line {row.line} does not fit: the table has {width} fields, but it has {len(row.cells)} "
        f"({row.cells[0][:40]!r}…)"
    )


def _has_row_names(body: list[Row]) -> bool:
    """R writes no name over its row names. They are distinct words, or rows' original numbers."""
    names = [row.cells[0] for row in body]
    if all(map(str.isdecimal, names)):
        plausible = min(map(int, names)) <= 100
    else:
        plausible = not any(map(is_value, names))
    return plausible and len(set(names)) == len(names) and any(row.cells[-1] for row in body)


def _refuse_summaries(body: list[Row]) -> None:
    for row in body[1:][-6:]:
        for column, cell in enumerate(row.cells):
            if _SUMMARY.fullmatch(cell) and sum(r.cells[column] == cell for r in body) == 1:
                raise TableError(f"line {row.line} looks like a summary of other rows; remove it")
