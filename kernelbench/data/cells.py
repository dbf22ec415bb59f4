"""Columns of text as numbers, dates or text. A cell that fits none of them is named."""

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelbench.data.dates import COMPACT_DATE, is_date, read_dates
from kernelbench.data.grid import TableError
from kernelbench.data.numbers import BadCellError, is_number, read_numbers

_MISSING = {"", "na", "n/a", "nan", "null", "?", "#n/a"}
#: Missing among numbers or dates, though they could be categories in text.
_MISSING_VALUE = _MISSING | {
    *("-", "--", "–", "—", ".", "none", "missing", "n.a.", "nat", "<na>"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
}


def _plain(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    return is_number(_plain(cell)) or is_date(_plain(cell))


@dataclass(frozen=True)
class Conventions:
    """How this file spells things. None means that its cells must show it."""

    missing: Sequence[str] = ()
    decimal: str | None = None
    dayfirst: bool | None = None

    def is_missing(self, cell: str) -> bool:
        return cell.lower() in _MISSING_VALUE or cell in self.missing


class MixedColumnWarning(UserWarning):
    """A column of numbers or dates holds too much text to be read as either."""


class CellError(TableError):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Column:
    name: str
    cells: Sequence[str]
    lines: Sequence[int]

    def as_text(self, conventions: Conventions) -> pd.Series:
        absent = _MISSING | {code.lower() for code in conventions.missing}
        text = [
            None if c.lower() in absent else unicodedata.normalize("NFC", c) for c in self.cells
        ]
        return pd.Series(text, dtype=object).infer_objects()

    def typed(self, conventions: Conventions) -> pd.Series:
        """As numbers or dates if most cells are; then every other cell must be missing."""
        compact = "date" in self.name.lower() and all(map(COMPACT_DATE.fullmatch, self.cells))
        ordinary = None if compact or conventions.decimal != "." else _ordinary_numbers(self.cells)
        if ordinary is not None:
            return _without_codes(ordinary, conventions)
        cells = pd.Series([_plain(cell) for cell in self.cells], dtype=object)
        counts = cells.value_counts(sort=False)
        counts = counts[[not conventions.is_missing(cell) for cell in counts.index]]
        present = counts.index.tolist()
        try:
            if not compact and self._holds("number", counts, [is_number(c) for c in present]):
                numbers = pd.Series(read_numbers(present, conventions.decimal), present, float)
                return _without_codes(numbers.reindex(cells).to_numpy(), conventions)
            if compact or self._holds("date", counts, [is_date(c) for c in present]):
                dates = pd.Series(read_dates(present, conventions.dayfirst), present)
                return dates.reindex(cells).reset_index(drop=True)
        except BadCellError as bad:
            line = self.lines[cells.eq(bad.cell).argmax()]
            where = f"line {line}, column {self.name!r}"
            raise CellError(f"{where}: {bad.cell[:60]!r} {bad.problem}", line) from None
        return self.as_text(conventions)

    def _holds(self, kind: str, counts: pd.Series, fits: list[bool]) -> bool:
        others = counts[~np.array(fits, bool)]
        if others.empty or 2 * others.sum() > counts.sum():
            return others.empty
        # So many are not slips of the keyboard: the column holds descriptions.
        if others.sum() >= max(10, counts.sum() / 5):
            warnings.warn(
                f"Column {self.name!r} mixes {kind}s with text such as {others.index[0][:40]!r}, "
                "and was kept as text.",
                MixedColumnWarning,
                stacklevel=2,
            )
            return False
        advice = "correct it, or use --missing, --text or --drop"
        raise BadCellError(
            others.index[0], f"is not a {kind} like the rest of the column; {advice}"
        )


def _ordinary_numbers(cells: Sequence[str]) -> NDArray | None:
    """The quick way, for a column that holds nothing but plain numbers."""
    try:
        # Python reads "1_2" as 12.
        return None if "_" in "".join(cells) else np.array(cells, dtype=np.float64)
    except ValueError:
        return None


def _without_codes(numbers: NDArray, conventions: Conventions) -> pd.Series:
    codes = pd.to_numeric([code.replace(",", ".") for code in conventions.missing], errors="coerce")
    return pd.Series(np.where(np.isin(numbers, codes), np.nan, numbers))
