"""Columns of text as numbers, dates or text. A cell that fits none of them is named."""

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import chain, islice, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelbench.data.dates import (
    COMPACT_DATE,
    are_seasons,
    dates_in_one_format,
    is_date,
    read_dates,
)
from kernelbench.data.grid import TableError
from kernelbench.data.numbers import BadCellError, is_number, number_kind, read_numbers

_MISSING = {"", "na", "n/a", "nan", "null", "?", "#n/a"}
#: The same in every mixture of cases, so that cells can be looked up in bulk. Na is sodium.
MISSING_SPELLINGS = {
    "".join(letters)
    for mark in _MISSING
    for letters in product(*zip(mark, mark.upper(), strict=True))
} - {"Na"}
#: Missing among numbers or dates, though they could be categories in text.
_MISSING_VALUE = _MISSING | {
    *("-", "--", "–", "—", ".", "none", "missing", "n.a.", "nat", "<na>"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
}
#: So many cells, spread over a long column, show what it is meant to hold.
_GLANCE = 1000
_ASCII = str.maketrans("−’", "-'")


def _plain(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_ASCII)


@lru_cache(2**14)  # The rows at the top of a table are looked at several times.
def kind_of(cell: str) -> str:
    """One of "date", "number", "measure" (a number with a unit) and "text"."""
    kind = number_kind(cell := _plain(cell))
    return "date" if kind != "number" and is_date(cell) else kind or "text"


def is_value(cell: str) -> bool:
    return kind_of(cell) != "text"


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
    """``cells`` are as a ``Body`` holds them. Each distinct one is worked on only once."""

    name: str
    cells: Any
    lines: list[Sequence[int]]
    is_bare: bool = False

    def as_written(self) -> NDArray:
        return self._spread(np.array(self.spellings, object), "")

    def as_text(self, conventions: Conventions) -> Any:
        if self.is_bare and not conventions.missing:
            return self.cells
        texts = self.spellings
        if not all(map(str.isascii, texts)):
            texts = [unicodedata.normalize("NFC", text) for text in texts]
        codes = {code.lower() for code in conventions.missing}
        absent = MISSING_SPELLINGS.union(
            text for text in (texts if codes else ()) if text.lower() in codes
        )
        if not absent.isdisjoint(texts):
            return self._spread_text([None if text in absent else text for text in texts])
        return self.cells if texts == self._distinct[1].tolist() else self._spread_text(texts)

    def typed(self, conventions: Conventions) -> NDArray | pd.DatetimeIndex:
        """As numbers or dates if most cells are; then every other cell must be missing."""
        if self.cells.dtype.kind == "M":
            return self.cells
        if self.cells.dtype.kind == "f":
            return self._from_numbers(self.cells, conventions)
        glance = [cell for cell in map(_plain, self._glance) if not conventions.is_missing(cell)]
        if 3 * sum(map(is_value, glance)) < len(glance):
            return self.as_text(conventions)
        spellings = list(map(_plain, self.spellings))
        for position, number in self._stored_numbers.items():
            spellings[position] = _without_mark(number)
        is_present = np.array([not conventions.is_missing(cell) for cell in spellings], bool)
        present = np.array(spellings, object)[is_present].tolist()
        try:
            values = self._values(present, is_present, glance, conventions)
        except BadCellError as bad:
            is_at = self._distinct[0] == spellings.index(bad.cell)
            raise self._refusal(is_at, bad.cell, bad.problem) from None
        if values is None:
            return self.as_text(conventions)
        positions = self._spread(np.where(is_present, is_present.cumsum() - 1, -1), -1)
        filled = pd.api.extensions.take(values, positions, allow_fill=True)
        is_dates = isinstance(values, pd.DatetimeIndex)
        return pd.DatetimeIndex(filled) if is_dates else self._from_numbers(filled, conventions)

    @cached_property
    def spellings(self) -> list[str]:
        """The distinct cells, without the spaces around them."""
        cells = self._distinct[1].tolist()
        return list(map(str.strip, map(str, cells) if self._stored_numbers else cells))

    @cached_property
    def _distinct(self) -> tuple[NDArray, NDArray]:
        """Each row's position among the distinct cells, or −1 if it has none; and those cells."""
        if len(set(self._glance)) < _GLANCE / 2:
            positions, distinct = pd.Series(self.cells, dtype=self.cells.dtype).factorize()
            return positions, distinct.to_numpy(object)
        is_cell = pd.notna(self.cells)  # Repeats are too few to be worth finding.
        return np.where(is_cell, is_cell.cumsum() - 1, -1), np.asarray(self.cells[is_cell], object)

    @cached_property
    def _glance(self) -> list[str]:
        rows = range(0, len(self.cells), len(self.cells) // _GLANCE + 1)
        return [str(cell).strip() for row in rows if pd.notna(cell := self.cells[row])]

    @cached_property
    def _stored_numbers(self) -> dict[int, float]:
        cells = self._distinct[1]
        if pd.api.types.infer_dtype(cells, skipna=False) == "string":
            return {}
        return {i: cell for i, cell in enumerate(cells) if isinstance(cell, float)}

    def written_cells(self) -> list[str]:
        """Some that show how the writer spelled numbers."""
        cells = self._distinct[1][:_GLANCE] if self.cells.dtype.kind == "O" else ()
        return [cell.strip() for cell in cells if isinstance(cell, str)]

    def _spread(self, values: NDArray, gap: object) -> NDArray:
        """From a value for each distinct cell, one for each row."""
        return np.append(values, np.array([gap], values.dtype))[self._distinct[0]]

    def _spread_text(self, texts: Sequence[str | None]) -> Any:
        """In pandas' own type for text, which with pyarrow holds no Python strings."""
        return pd.Series(texts).array.take(self._distinct[0], allow_fill=True)

    def _values(
        self, present: list[str], is_present: NDArray, glance: list[str], conventions: Conventions
    ) -> NDArray | pd.DatetimeIndex | None:
        """Of the distinct cells that are present; or None if the column is text after all."""
        if (numbers := _plain_numbers(present, conventions.decimal)) is not None:
            return numbers
        if (dates := dates_in_one_format(present, conventions.dayfirst)) is not None:
            return dates
        counts = np.bincount(self._distinct[0] + 1, minlength=len(is_present) + 1)[1:][is_present]
        if 2 * sum(map(is_date, glance)) > len(glance):
            if are_seasons(present):
                return None
            is_dates = self._holds("date", present, counts, list(map(is_date, present)))
            return read_dates(present, conventions.dayfirst) if is_dates else None
        is_numbers = self._holds("number", present, counts, list(map(is_number, present)))
        return np.array(read_numbers(present, conventions.decimal)) if is_numbers else None

    def _holds(self, kind: str, cells: list[str], counts: NDArray, fits: list[bool]) -> bool:
        if all(fits):
            return True
        first, n_others = cells[fits.index(False)], counts[~np.array(fits)].sum()
        if 2 * n_others > counts.sum():
            return False
        # So many are not slips of the keyboard: the column holds descriptions.
        if n_others >= max(10, counts.sum() / 5):
            warnings.warn(
                f"Column {self.name!r} mixes {kind}s with text such as {first[:40]!r}, "
                "and was kept as text.",
                MixedColumnWarning,
                stacklevel=2,
            )
            return False
        advice = "correct it, or use --missing, --text or --drop"
        raise BadCellError(first, f"is not a {kind} like the rest of the column; {advice}")

    def _from_numbers(
        self, numbers: NDArray, conventions: Conventions
    ) -> NDArray | pd.DatetimeIndex:
        numbers = without_codes(numbers, conventions.missing)
        if "date" not in self.name.lower():
            return numbers
        positions, distinct = pd.factorize(numbers)
        if not (len(distinct) and all(COMPACT_DATE.fullmatch(f"{n:.17g}") for n in distinct)):
            return numbers
        days = np.append(distinct.astype(int).astype(str), "NaT")
        dates = pd.to_datetime(days, format="%Y%m%d", errors="coerce")
        if (is_bad := dates[:-1].isna()).any():
            bad = is_bad.argmax()
            raise self._refusal(positions == bad, str(days[bad]), "is not a date of the calendar")
        return dates[positions]

    def _refusal(self, is_at: NDArray, cell: str, problem: str) -> CellError:
        line = next(islice(chain(*self.lines), int(is_at.argmax()), None))
        return CellError(f"line {line}, column {self.name!r}: {cell[:60]!r} {problem}", line)


def without_codes(numbers: NDArray, missing: Sequence[str]) -> NDArray:
    if not missing:
        return numbers
    codes = pd.to_numeric([code.replace(",", ".") for code in missing], errors="coerce")
    return np.where(np.isin(numbers, codes), np.nan, numbers)


def _without_mark(number: float) -> str:
    """1.25 as 125e-2, which reads the same under either decimal mark."""
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def _plain_numbers(cells: list[str], decimal: str | None) -> NDArray | None:
    """The quick way, for cells that are all numbers as Python writes them."""
    joined = "".join(cells)
    if "_" in joined or (decimal != "." and "." in joined):  # Python reads "1_2" as 12.
        return None
    try:
        return np.array(cells, np.float64)
    except ValueError:
        return None
