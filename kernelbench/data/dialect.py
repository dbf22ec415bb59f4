"""How a text file marks its cells and comments."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kernelbench.data.cells import is_value
from kernelbench.data.dates import is_date
from kernelbench.data.grid import TableError

#: Of two that fit as well, the earlier is the less likely to lie inside a cell.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
#: "#N/A", "#1", the colour "#ff0000" and a column named "#" are cells.
_CELL_WITH_HASH = re.compile(r"#([,;\t|\d]|[A-Z/0]+[!?,;\t]|[a-fA-F][a-fA-F\d]{5}[,;\t|])")
_TYPICAL_ROWS, _TYPICAL_CELLS = 12, 50
#: For a file of one column, whose cells may hold commas or spaces.
_ABSENT = ";"


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quote: str = '"'
    comment: str = "#"

    def is_comment(self, line: str) -> bool:
        text = line.lstrip()
        return text.startswith(self.comment) and not _CELL_WITH_HASH.match(text)

    def split(self, line: str, following: Iterable[str] = ()) -> tuple[list[str], int]:
        """A row's cells, and how many of the following lines its quotations took in."""
        if self.quote not in line:
            cells = line.split(None if self.separator == " " else self.separator)
            return list(map(str.strip, cells)), 0
        lines = (self._without_tabs(text) for part in ([line], following) for text in part)
        reader = csv.reader(
            lines, delimiter=self.separator, quotechar=self.quote, skipinitialspace=True
        )
        return list(map(str.strip, next(reader))), reader.line_num - 1

    def _without_tabs(self, line: str) -> str:
        return line.replace("\t", " ").strip() + "\n" if self.separator == " " else line


class _Fit(NamedTuple):
    """How well a separator splits a file's first lines."""

    #: The share of the typical rows that have the commonest width, unless that is 1.
    regularity: float
    #: How many rows lie above the run of that width, and the width of the last of them.
    n_above: int
    width_above: int
    #: The share of the typical cells that are numbers or dates.
    values: float


def detect_separator(lines: list[str], decimal: str | None, quote: str = '"') -> str:
    """The one that gives rows of one width, up to and with the header. ``lines`` are not blank."""
    if not lines:
        return ","
    fits = {each: _fit(lines, Dialect(each, quote)) for each in SEPARATORS}
    if (best := _best_fitting(fits)) is None:
        return max(",;\t|", key="".join(lines).count)

    # It may yet lie inside the cells of a single column.
    typical = [line.strip() for line in _typical(lines)]
    is_under_one_name = fits[best].width_above == 1
    if best == " " and all(map(is_date, typical)):
        return ","
    if best == " " and is_under_one_name and (all(map(is_value, typical)) or not fits[best].values):
        return _ABSENT
    may_be_one = decimal == "," or (is_under_one_name and decimal is None)
    if best == "," and may_be_one and all(map(is_value, typical)):
        if decimal is None:
            raise TableError(
                f"{typical[0]!r} may be one number or two; use --decimal with a comma for one, "
                "or with a point for two"
            )
        return _ABSENT
    return best


def _best_fitting(fits: dict[str, _Fit]) -> str | None:
    """Spaces are common inside cells, so they must give more values than any other separator."""
    regular = [each for each, fit in fits.items() if fit.regularity >= 0.5]
    marks = [each for each in regular if each != " "]
    if not marks:
        return " " if regular else None
    best = min(marks, key=lambda each: (fits[each].regularity < 0.75, fits[each].n_above))
    spaces, mark = fits[" "], fits[best]
    reaches_header = spaces.n_above <= mark.n_above or not mark.values
    return " " if " " in regular and spaces.values > mark.values and reaches_header else best


def _typical(rows: list) -> list:
    """Titles are at the start, so the rows after the first third are what counts."""
    return rows[max(len(rows) // 3, len(rows) > 1) :][:_TYPICAL_ROWS]


def _fit(lines: list[str], dialect: Dialect) -> _Fit:
    remaining = iter(lines)
    rows = [dialect.split(line, remaining)[0] for line in remaining]
    typical, widths = _typical(rows), list(map(len, rows))
    width, count = Counter(map(len, typical)).most_common(1)[0]
    start = widths.index(width, rows.index(typical[0]))
    while start and widths[start - 1] == width:
        start -= 1
    cells = [cell for row in typical for cell in row[:_TYPICAL_CELLS] if cell]
    values = sum(map(is_value, cells)) / max(len(cells), 1)
    return _Fit(count / len(typical) * (width > 1), start, start and widths[start - 1], values)
