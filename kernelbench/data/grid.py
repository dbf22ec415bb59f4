"""What every source of cells gives the reader: its two ends as text, and its body in bulk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

#: The largest file that is read, measured after decompression.
SIZE_LIMIT = 200 * 2**20
#: The layout is worked out from so many rows, or from fewer that hold so many cells.
_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 50_000
_LEAST_SAMPLE_ROWS = 30


class TableError(ValueError):
    """A file cannot be read as a table without guessing."""


class Row(NamedTuple):
    line: int
    cells: list[str]
    #: Where it lies in its source: bytes of text, or rows of a sheet.
    start: int = 0
    stop: int = 0
    #: Its cells if single spaces do not part them, as in the names "Load kN   Angle deg".
    phrases: list[str] | None = None


@dataclass(frozen=True)
class Span:
    """The rows of data."""

    first: Row
    last: Row
    width: int


@dataclass(frozen=True)
class Body:
    #: Arrays of floats, dates or text. Among text, a workbook may store numbers.
    columns: list[Any]
    #: The line of each row, in runs.
    lines: list[Sequence[int]]
    #: Whether text is known to be ASCII, with its gaps marked and no spaces around its cells.
    is_bare: bool = False


class Grid(Protocol):
    #: The first and last rows that are not blank. In a small file, they overlap.
    top: list[Row]
    bottom: list[Row]
    #: The last comment before the table, which may be its header.
    last_comment: Row | None
    #: Whether, in the absence of any sign, the point in 1.234 can be taken as a decimal mark.
    favours_points: bool

    def describe(self) -> str:
        """How the file was read, in words."""

    def body(self, span: Span, plain: dict[int, str], decimal: str | None) -> Body:
        """``plain`` gives "number" or a date format. Such a column is parsed if its cells fit."""

    def written_cells(self, span: Span) -> list[str]:
        """Those of the top rows' cells that show how the writer spelled numbers."""


def refuse_if_large(size: int) -> None:
    if size > SIZE_LIMIT:
        raise TableError(
            f"it holds more than {SIZE_LIMIT // 2**20} MB, which is the limit; "
            "take a sample of its rows"
        )


def sample(rows: Iterable[Row]) -> list[Row]:
    taken, n_cells = [], 0
    for row in rows:
        taken.append(row)
        n_cells += len(row.cells)
        if len(taken) == _SAMPLE_ROWS or (
            n_cells >= _SAMPLE_CELLS and len(taken) >= _LEAST_SAMPLE_ROWS
        ):
            break
    return taken


def is_blank(cells: list[str]) -> bool:
    """Empty, or a rule as under a header. One or two dashes are a value, or a missing one."""
    return not any(cells) or (not "".join(cells).strip("-=_*:+` ") and max(map(len, cells)) > 2)
