"""Dates as people write them."""

import re
import warnings
from contextlib import suppress

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kernelbench.data.numbers import BadCellError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = (
    r"(?P<time>[ T,]+\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(?P<zone>z|utc|[-+]\d\d(:?\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d\d|\d{4})"
_YEAR_FIRST, _NUMERIC, *_NAMED = (
    re.compile(pattern + _TIME, re.IGNORECASE)
    for pattern in (
        r"\d{4}([-/]\d\d?|([-/.]\d\d?){2})",
        rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark){_YEAR}",
        rf"(?P<day>\d\d?)[-. ]*(?P<month>{_MONTH})[-, ]*{_YEAR}",
        rf"(?P<month>{_MONTH}) (?P<day>\d\d?),? {_YEAR}",
        rf"(?P<month>{_MONTH})(?:-| (?=\d{{4}})){_YEAR}",
        rf"(?P<year>\d{{4}})[- ](?P<month>{_MONTH})(?:[- ](?P<day>\d\d?))?",
        r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])",
        r"q(?P<quarter>[1-4])[-/ ](?P<year>\d{4})",
    )
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
COMPACT_DATE = re.compile(r"[12]\d{3}[01]\d[0-3]\d")
#: A longer column is read in bulk, by a format that reads so many of its cells rightly.
_CHECKED = 200


def _parts(cell: str) -> dict[str, str] | None:
    matches = (pattern.fullmatch(cell) for pattern in (_YEAR_FIRST, _NUMERIC, *_NAMED))
    return next((match.groupdict("") for match in matches if match), None)


def is_date(cell: str) -> bool:
    parts = _parts(cell)
    if parts and parts.get("mark") == "." and len(parts["year"]) == 2:
        return int(parts["first"]) > 0 and 0 < int(parts["second"]) <= 12  # 18.00.00 is a time.
    return parts is not None


def are_seasons(cells: list[str]) -> bool:
    """Such as 2001-02 and 2002-03, which are not February and March."""
    found = (re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", cell) for cell in cells)
    return len(cells) > 1 and all(pair and int(pair[2]) == int(pair[1]) + 1 for pair in found)


def iso_format(cell: str) -> str | None:
    return guess_datetime_format(cell) if _ISO.fullmatch(cell) else None


def read_dates(cells: list[str], dayfirst: bool | None) -> pd.DatetimeIndex:
    """In UTC if any cell has a time zone."""
    found = {cell: _parts(cell) or {} for cell in cells}
    numeric = {cell: parts for cell, parts in found.items() if "first" in parts}
    dayfirst = _day_comes_first(numeric) if dayfirst is None else dayfirst
    years = _full_years(found)
    spelled = []
    for cell in cells:
        parts = found[cell]
        if cell in numeric:
            day, month = (parts["first"], parts["second"])[:: 1 if dayfirst else -1]
            if int(month) > 12:
                raise BadCellError(cell, "has its day and month in another order than the rest")
            spelled.append(f"{years[parts['year']]}-{month:0>2}-{day:0>2}{parts['time']}")
        elif "month" in parts:
            day, month = parts.get("day") or "1", parts["month"][:3]
            spelled.append(f"{day} {month} {years[parts['year']]}{parts['time']}")
        elif "quarter" in parts:
            spelled.append(f"{parts['year']}-{3 * int(parts['quarter']) - 2:02}-01")
        else:
            spelled.append(cell)
    zoned = any(parts.get("zone") for parts in found.values())
    dates = pd.to_datetime(spelled, format="mixed", utc=zoned, errors="coerce")
    if dates.hasnans:
        raise BadCellError(
            cells[dates.isna().argmax()], "is not a date of the calendar; correct it, or use --text"
        )
    return dates


def dates_in_one_format(cells: list[str], dayfirst: bool | None) -> pd.DatetimeIndex | None:
    """The quick way for many cells. None leaves them, and any error, to ``read_dates``."""
    some = cells[:: len(cells) // _CHECKED + 1]
    if len(cells) <= _CHECKED or not all(map(is_date, some)):
        return None
    if min(map(len, cells)) < min(map(len, some)):  # pandas would fill in a date such as "2023".
        return None
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        expected = read_dates(some, dayfirst)
        utc = expected.tz is not None
        guesses = (guess_datetime_format(some[0], order) or "ISO8601" for order in (False, True))
        for form in ("ISO8601", *guesses):
            if pd.to_datetime(some, format=form, utc=utc, errors="coerce").equals(expected):
                return pd.to_datetime(cells, format=form, utc=utc, cache=False)
    return None


def _day_comes_first(numeric: dict[str, dict[str, str]]) -> bool:
    for parts in numeric.values():
        if max(int(parts["first"]), int(parts["second"])) > 12 or parts["mark"] == ".":
            return int(parts["second"]) <= 12
    for cell, parts in numeric.items():
        if int(parts["first"]) != int(parts["second"]):
            raise BadCellError(cell, "may be day or month first; use --dayfirst or --monthfirst")
    return False


def _full_years(found: dict[str, dict[str, str]]) -> dict[str, int]:
    """Two-digit years run on from the widest gap among them, and the last is 1969 to 2068."""
    written = {parts["year"] for parts in found.values() if "year" in parts}
    short = sorted(int(year) for year in written if len(year) == 2)
    gaps = {a: (b - a) % 100 for a, b in zip(short, short[1:] + short[:1], strict=True)}
    last = max(gaps, key=gaps.__getitem__, default=0)
    end = last + (2000 if last < 69 else 1900)
    return {y: int(y) if len(y) == 4 else end - (last - int(y)) % 100 for y in written}
