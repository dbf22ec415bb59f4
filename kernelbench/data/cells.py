"""Columns of text as numbers, dates or text. A cell that fits none of them is named."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelbench.data.grid import TableError

_MISSING = {"", "na", "n/a", "nan", "null", "?", "#n/a"}
#: Missing among numbers or dates, though they could be categories in text.
_MISSING_VALUE = _MISSING | {
    *("-", "--", "–", "—", ".", "none", "missing", "n.a.", "nat", "<na>"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
}
_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?)(?P<currency>[$€£¥]?) ?(?P<inner_sign>-?)"
    r"(?P<digits>\d+(?:[ ']\d{3})*(?:[.,]\d*)?|\d{1,3}(?:,\d{3})+(?:\.\d*)?"
    r"|\d{1,3}(?:\.\d{3})+(?:,\d*)?|[.,]\d+|[iI]nf(?:inity)?)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<minus>-?)(?(open)\))(?P<unit> ?[%$€£°][A-Z]?| [^\W\d][\w/]{0,7})?"
)
_DECIMAL = {
    mark: re.compile(
        rf"\d*\{mark}(\d{{0,2}}|\d{{4,}})|(0?|\d{{4,}})\{mark}\d+|.*[{other}].*\{mark}\d*"
    )
    for mark, other in ((".", ", '"), (",", ". '"))
}
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+([.,]\d*)?") for mark in ".,"}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"([ T,]+\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/]\d\d?|([-/.]\d\d?){{2}}|-?q[1-4]){_TIME}", re.IGNORECASE)
_YEAR_LAST = re.compile(
    rf"(\d\d?)[-/](\d\d?)[-/](\d\d){{1,2}}{_TIME}|(\d\d?)\.(\d\d?)\.\d{{4}}{_TIME}", re.I
)
_COMPACT_DATE = re.compile(r"[12]\d{3}[01]\d[0-3]\d")
_MONTH_NAME = re.compile(
    rf"(\d\d?[-. ]+{_MONTH}[-, ]+(\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}}|{_MONTH}[- ]\d{{4}})"
    + _TIME,
    re.IGNORECASE,
)


def _plain(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING_VALUE


def _is_date(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (_YEAR_FIRST, _YEAR_LAST, _MONTH_NAME))


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    return bool(_NUMBER.fullmatch(_plain(cell))) or _is_date(_plain(cell))


def decimal_mark(cells: Sequence[str]) -> str | None:
    """The decimal mark of the first cell that can be read in only one way."""
    for cell in cells:
        if number := _NUMBER.fullmatch(_plain(cell)):
            for mark, other in (".,", ",."):
                if _DECIMAL[mark].fullmatch(number["digits"]) or number["digits"].count(other) > 1:
                    return mark
    return None


@dataclass(frozen=True)
class Conventions:
    """How this file spells things. None means that its cells must show it."""

    missing: Sequence[str]
    decimal: str | None
    dayfirst: bool | None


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

    def refusal(self, cell: str, problem: str) -> CellError:
        line = self.lines[self.cells.index(cell)]
        return CellError(f"line {line}, column {self.name!r}: {cell[:60]!r} {problem}", line)

    def as_text(self, conventions: Conventions) -> pd.Series:
        absent = _MISSING | {code.lower() for code in conventions.missing}
        text = [
            None if c.lower() in absent else unicodedata.normalize("NFC", c) for c in self.cells
        ]
        return pd.Series(text, dtype=object).infer_objects()

    def typed(self, conventions: Conventions) -> pd.Series:
        """As numbers or dates if most cells are; then every other cell must be missing."""
        if re.search("date", self.name, re.I) and all(map(_COMPACT_DATE.fullmatch, self.cells)):
            return self._dates(list(dict.fromkeys(self.cells)), False)[
                list(self.cells)
            ].reset_index(drop=True)
        if conventions.decimal == "." and (numbers := _ordinary_numbers(self.cells)) is not None:
            return _without_codes(numbers, conventions)
        codes, distinct = pd.factorize(np.array(self.cells, dtype=object))
        present = [c for c in distinct if not is_missing(c) and c not in conventions.missing]
        counts = dict(zip(distinct, np.bincount(codes), strict=True))
        half = sum(counts[cell] for cell in present) / 2
        numeric = {cell: match for cell in present if (match := _NUMBER.fullmatch(_plain(cell)))}
        dates = {cell for cell in present if cell not in numeric and _is_date(_plain(cell))}
        for kind, fitting in (("number", numeric), ("date", dates)):
            if sum(counts[cell] for cell in fitting) < half:
                continue
            if bad := [cell for cell in present if cell not in fitting]:
                # So many are not slips of the keyboard: the column holds descriptions.
                if sum(counts[cell] for cell in bad) >= max(10, 2 * half / 5):
                    warnings.warn(
                        f"Column {self.name!r} mixes {kind}s with text such as {bad[0][:40]!r}, "
                        "and was kept as text.",
                        MixedColumnWarning,
                        stacklevel=2,
                    )
                    break
                advice = "correct it, or use --missing, --text or --drop"
                raise self.refusal(bad[0], f"is not a {kind} like the rest of the column; {advice}")
            if kind == "date":
                values = self._dates(present, conventions.dayfirst).reindex(distinct)
                return values.iloc[codes].reset_index(drop=True)
            by_cell = self._numbers(numeric, conventions.decimal)
            return _without_codes(
                np.array([by_cell.get(c, np.nan) for c in distinct])[codes], conventions
            )
        return self.as_text(conventions)

    def _numbers(self, matches: dict[str, re.Match[str]], decimal: str | None) -> dict[str, float]:
        decimal = decimal_mark(list(matches)) or decimal
        numbers, units = {}, set()
        for cell, parts in matches.items():
            units.add((parts["currency"] + (parts["unit"] or "")).strip())
            if len(units - {""}) > 1 or ("%" in units and len(units) > 1):
                raise self.refusal(cell, "is not in the same unit as the cells above it")
            digits = re.sub("[ ']", "", parts["digits"])
            if decimal is None and re.search("[.,]", digits):
                raise self.refusal(
                    cell, "may have a decimal mark or a thousands mark; use --decimal"
                )
            grouping = "," if decimal == "." else "."
            if grouping in digits and not _GROUPED[grouping].fullmatch(digits):
                raise self.refusal(cell, f"does not use the column's decimal mark, {decimal!r}")
            value = float(
                digits.replace(grouping, "").replace(",", ".") + (parts["exponent"] or "")
            )
            negative = parts["open"] or "-" in parts["sign"] + parts["inner_sign"] + parts["minus"]
            numbers[cell] = -value if negative else value
        return numbers

    def _dates(self, cells: list[str], dayfirst: bool | None) -> pd.Series:
        plain = [_plain(cell) for cell in cells]
        triples = {
            cell: re.split(r"[-/.]", text)[:2]
            for cell, text in zip(cells, plain, strict=True)
            if _YEAR_LAST.fullmatch(text)
        }
        if dayfirst is None and triples:
            dayfirst = self._day_comes_first(triples)
        for cell, (first, second) in triples.items():
            if int(second if dayfirst else first) > 12:
                raise self.refusal(cell, "has its day and month in another order than the rest")
        zoned = any(re.search(r":\d\d.*(z|utc|[-+]\d\d:?\d\d)$", text, re.I) for text in plain)
        # Given dayfirst, pandas would read 2020-01-02 as the first of February.
        parts = [
            pd.Series(
                pd.to_datetime(
                    [_plain(cell) for cell in group],
                    format="mixed",
                    dayfirst=first,
                    utc=zoned,
                    errors="coerce",
                ),
                index=group,
            )
            for group, first in (
                (list(triples), bool(dayfirst)),
                ([cell for cell in cells if cell not in triples], False),
            )
            if group
        ]
        dates = pd.concat(parts)
        if dates.isna().any():
            raise self.refusal(dates.index[dates.isna()][0], "is not a date of the calendar")
        return dates

    def _day_comes_first(self, triples: dict[str, list[str]]) -> bool:
        for cell, (first, second) in triples.items():
            if int(first) > 12 or int(second) > 12 or f"{first}.{second}" in cell:
                return int(second) <= 12
        if ambiguous := [cell for cell, (first, second) in triples.items() if first != second]:
            raise self.refusal(
                ambiguous[0], "may be day or month first; use --dayfirst or --monthfirst"
            )
        return False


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
