"""Finding the table in a grid: title rows, header rows, and the body."""

import re
from collections import Counter
from dataclasses import dataclass

from kernelbench.data.cells import is_missing, is_value
from kernelbench.data.grid import Grid, Row, TableError

_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_RULE = re.compile(r"[-=_*:+ ]*")


@dataclass(frozen=True)
class Layout:
    names: list[str]
    body: list[Row]
    notes: list[str]


def find_layout(grid: Grid, header: bool | None) -> Layout:
    rows = [row for row in grid.rows if not _is_rule(row)]
    if not rows:
        raise TableError("it is empty")
    typical = rows[len(rows) // 3 :][:200]
    width = Counter(len(row.cells) for row in reversed(typical)).most_common(1)[0][0]
    typical = [row for row in typical if len(row.cells) == width]
    valued = [column for column in range(width) if _holds_values(typical, column)]
    start = next((i for i, row in enumerate(rows) if _is_data(row, width, valued)), len(rows))
    heads = [row for row in rows[:start] if _could_be_header(row, width)]
    if not heads and start < len(rows) and _is_header(rows[start], valued, header):
        heads, start = [rows[start]], start + 1
    if not heads and grid.last_comment and len(grid.last_comment.cells) == width:
        heads = [] if any(map(is_value, grid.last_comment.cells)) else [grid.last_comment]
    body = rows[start:]
    if not body:
        raise TableError("it has a header but no rows of data")
    heads = [] if header is False else heads

    notes = []
    if skipped := [row for row in rows[:start] if row not in heads]:
        _refuse_skipped_data(skipped, width)
        notes.append(f"Skipped as titles: line {', '.join(str(row.line) for row in skipped)}.")
    main = max(heads, key=lambda row: len(set(row.cells) - {""}), default=None)
    body = [_fitted(row, width) for row in body]
    if main and len(main.cells) == width - 1 and _has_row_names(body):
        body = [Row(row.line, row.cells[1:]) for row in body]
        notes.append("The first field of each line is a row name, and was left out.")
        width -= 1
    elif main and any(any(row.cells[len(main.cells) :]) for row in body):
        raise TableError(
            f"line {main.line} has {len(main.cells)} names, but the rows below it have {width} "
            "fields, so the names cannot be matched to columns"
        )
    if any(_SUMMARY.fullmatch(cell) for cell in body[-1].cells) and _is_unique_label(body):
        raise TableError(f"line {body[-1].line} looks like a summary of the other rows; remove it")

    titles = [[*_fitted(row, width, padded=True).cells] for row in ([main] if main else [])]
    titles += [_fitted(row, width, padded=True).cells for row in heads if row is not main]
    used = [c for c in range(width) if not all(_is_filler(row.cells[c]) for row in body)]
    used = sorted({*used, *(c for c in range(width) if titles and not _is_filler(titles[0][c]))})
    if len(used) < width:
        notes.append(
            f"Left out {width - len(used)} of {width} columns, with no name and no values."
        )
        body = [Row(row.line, [row.cells[c] for c in used]) for row in body]
        body = [row for row in body if any(row.cells)]
    notes.append(f"Names are from line {main.line}." if main else "There is no header.")
    return Layout(_names([[title[c] for c in used] for title in titles], len(used)), body, notes)


def _is_rule(row: Row) -> bool:
    """A line of dashes, as under a header, or Excel's "sep=" line."""
    first = row.cells[0]
    if first.lower().startswith("sep=") and row.line == 1:
        return True
    return (len(first) > 1 or len(row.cells) > 1) and all(
        _RULE.fullmatch(cell) for cell in row.cells
    )


def _is_filler(cell: str) -> bool:
    return not cell.strip(",;")


def _holds_values(rows: list[Row], column: int) -> bool:
    cells = [row.cells[column] for row in rows if not is_missing(row.cells[column])]
    return 2 * sum(map(is_value, cells)) >= max(len(cells), 1)


def _is_data(row: Row, width: int, valued: list[int]) -> bool:
    if len(row.cells) < width or any(row.cells[width:]):
        return False
    if not valued:
        return sum(map(bool, row.cells)) > width / 2
    cells = [row.cells[column] for column in valued]
    values = sum(map(is_value, cells))
    return values > sum(not is_value(cell) and not is_missing(cell) for cell in cells) or (
        not values and all(map(is_missing, cells)) and any(row.cells[1:])
    )


def _could_be_header(row: Row, width: int) -> bool:
    filled = sum(map(bool, row.cells))
    if len(row.cells) < width and sum(map(is_value, row.cells)) > filled / 2:
        return False
    return filled >= min(2, width) and filled >= (width - 1) / 3 and not any(row.cells[width:])


def _is_header(row: Row, valued: list[int], header: bool | None) -> bool:
    """For a first row that looks like data."""
    if header is not None:
        return header
    named = [cell for cell in row.cells if cell]
    counts = len(named) > 2 and named == [str(number) for number in range(len(named))]
    if not valued or counts:
        return True
    for cell in (row.cells[column] for column in valued):
        if not is_value(cell) and not is_missing(cell):
            raise TableError(
                f"line {row.line} has {cell!r} among numbers, so it may be a header or a row with "
                "a bad cell; say which with --header or --no-header"
            )
    return False


def _refuse_skipped_data(skipped: list[Row], width: int) -> None:
    for row in skipped:
        filled = [cell for cell in row.cells if cell]
        if (len(filled) > 1 and sum(map(is_value, filled)) > len(filled) / 2) or len(
            filled
        ) > width:
            _fitted(row, width)


def _fitted(row: Row, width: int, padded: bool = False) -> Row:
    if len(row.cells) == width:
        return row
    if not any(row.cells[width:]) and (padded or len(row.cells) > width):
        return Row(row.line, (row.cells + [""] * width)[:width])
    raise TableError(
        f"line {row.line} does not fit: the table has {width} fields, but it has {len(row.cells)} "
        f"({row.cells[0][:40]!r}…)"
    )


def _has_row_names(body: list[Row]) -> bool:
    """R writes no name over its row names, which are distinct: whole numbers, or words."""
    names = [row.cells[0] for row in body]
    plain = all(name.isdigit() for name in names) or not any(map(is_value, names))
    return plain and len(set(names)) == len(names) and any(row.cells[-1] for row in body)


def _is_unique_label(body: list[Row]) -> bool:
    column = next(c for c, cell in enumerate(body[-1].cells) if _SUMMARY.fullmatch(cell))
    return all(row.cells[column] != body[-1].cells[column] for row in body[:-1])


def _names(titles: list[list[str]], width: int) -> list[str]:
    """From the main header row. Another fills its gaps, and tells its repeated names apart."""
    main, other = [[" ".join(cell.split()) for cell in title] for title in titles][:2] + [
        [""] * width
    ] * (2 - min(len(titles), 2))
    names: list[str] = []
    for column, (name, extra) in enumerate(zip(main, other, strict=True)):
        if name and extra and main.count(name) > 1:
            name = f"{name} ({extra})"
        stem = name = name or extra or f"column {column + 1}"
        copies = 1
        while name in names:
            copies += 1
            name = f"{stem} ({copies})"
        names.append(name)
    return names
