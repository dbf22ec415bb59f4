"""Times that a table holds as codes, such as 202001, or spread over several columns."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

_PART_NAMES = {
    "year": ("year", "yr"),
    "quarter": ("quarter", "qtr"),
    "month": ("month", "mon", "mo"),
    "week": ("week",),
    "day": ("day",),
    "hour": ("hour", "hr"),
    "minute": ("minute",),
}
_TIME_NAME = re.compile(r"(?i)date|time|day|week|month|quarter|period|year|^(t|y+m+d*|ym)$")
_TIME_OF_DAY = re.compile(r"\d\d?[:.]\d\d([:.]\d\d)?")
_CODE = re.compile(r"\d{4}[Mm]?[\d.]{1,4}")
_YEARS = range(1700, 2200)


class Times(NamedTuple):
    #: The columns that they were read from.
    columns: list[str]
    dates: pd.Series


def find_dates(table: pd.DataFrame) -> Times | None:
    """The first column of dates or their codes, with any time of day; or a year and its parts."""
    for name, column in table.items():
        if is_datetime64_any_dtype(column) and column.nunique() > 1:
            return with_time_of_day(table, name, column)
    for position, (name, column) in enumerate(table.items()):
        is_likely = _TIME_NAME.search(str(name)) or not position
        if is_likely and (dates := from_codes(column)) is not None:
            return with_time_of_day(table, name, dates)
    return _from_parts(table)


def from_codes(column: pd.Series, fewest: int = 3) -> pd.Series | None:
    """Dates, if there are so many distinct values and all are codes of one kind.

    Those are like 2020013123, 20200131, 202001, 2020.01 and 2020M01; or they count the days
    (2020031), weeks (202053) or quarters (20204, 2020.4) of a year.
    """
    column = column.reset_index(drop=True)
    present = column.dropna()
    if not is_numeric_dtype(column):
        if present.empty or not all(map(_CODE.fullmatch, present.head(5).astype(str))):
            return None
        return from_codes(
            pd.to_numeric(column.str.replace("[Mm]", "", regex=True), "coerce"), fewest
        )
    if not present.min() >= _YEARS[0] or present.nunique() < fewest:
        return None
    codes = column.astype(float)
    if present.max() < _YEARS[-1]:
        # As a month, 2020.1 is October; but a column of tenths alone holds decimal years.
        is_tenths = not (codes.dropna() * 10).round(6).mod(1).any()
        codes = (codes * 100).round(6)
        dates = (
            None
            if is_tenths and fewest > 1
            else _assembled(year=codes // 100, month=codes % 100, day=1)
        )
        if is_tenths and codes.min() // 100 < codes.max() // 100:
            dates = _assembled(year=codes // 100, month=codes % 100 * 3 / 10 - 2, day=1)
    elif present.max() < 1e5:
        is_running = codes.min() // 10 == codes.max() // 10 and fewest > 1
        dates = (
            None if is_running else _assembled(year=codes // 10, month=codes % 10 * 3 - 2, day=1)
        )
    elif present.max() < 1e6:
        dates = _assembled(year=codes // 100, month=codes % 100, day=1)
        dates = _counted(codes, 100, 53, "%G%V%u", "1") if dates is None else dates
    elif present.max() < 1e7:
        dates = _counted(codes, 1000, 366, "%Y%j")
    else:
        form = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}.get(len(f"{present.max():.0f}"))
        dates = _counted(codes, 10 ** (len(form) - 2), np.inf, form) if form else None
    return None if dates is None else dates.rename(column.name)


def _counted(
    codes: pd.Series, base: int, most: float, form: str, ending: str = ""
) -> pd.Series | None:
    """A year times ``base``, plus a number up to ``most``, in the ``form`` of strptime."""
    whole = codes.dropna()
    years = whole // base
    if (whole % 1).any() or not (
        years.isin(_YEARS).all() and (whole % base).between(1, most).all()
    ):
        return None
    dates = pd.to_datetime(whole.astype(int).astype(str) + ending, format=form, errors="coerce")
    return None if dates.hasnans else dates.reindex(codes.index)


def with_time_of_day(table: pd.DataFrame, name: str, dates: pd.Series) -> Times:
    """Whole days are joined to a column of clock times or hours."""
    if (dates.dropna() == dates.dropna().dt.normalize()).all():
        for other, column in table.items():
            if (offsets := _time_of_day(str(other), column)) is not None:
                return Times([name, other], (dates + offsets).rename(name))
    return Times([name], dates)


def _time_of_day(name: str, column: pd.Series) -> pd.Series | None:
    present = column.dropna()
    if is_numeric_dtype(column):
        is_hour = name.lower() in _PART_NAMES["hour"] and present.between(0, 24).all()
        return pd.to_timedelta(column, "h") if is_hour else None
    if present.empty or not all(map(_TIME_OF_DAY.fullmatch, present.astype(str))):
        return None
    parts = column.astype("string").str.split("[:.]", expand=True).astype(float)
    seconds = parts[0] * 3600 + parts[1] * 60 + (parts[2].fillna(0) if 2 in parts else 0)
    return pd.to_timedelta(seconds, "s") if seconds.max() <= 86_400 else None


def _from_parts(table: pd.DataFrame) -> Times | None:
    names = {
        part: name
        for part, spellings in _PART_NAMES.items()
        for name in table
        if str(name).strip().lower() in spellings
    }
    if names.keys() == {"year", "week"}:
        codes = 100 * _as_number("year", table[names["year"]]) + _as_number(
            "week", table[names["week"]]
        )
        dates = _counted(codes, 100, 53, "%G%V%u", "1")
        return None if dates is None else Times(list(names.values()), dates.rename("time"))
    names.pop("week", None)
    if "month" in names:
        names.pop("quarter", None)
    elif "quarter" in names:
        names = {part: names[part] for part in ("year", "quarter") if part in names}
    if "year" not in names or not names.keys() & {"month", "quarter"}:
        return None
    parts = {part: _as_number(part, table[name]) for part, name in names.items()}
    if "quarter" in parts:
        parts["month"] = 3 * parts.pop("quarter") - 2
    if "day" not in parts or parts["day"].isna().all():  # It may name days of the week.
        parts = {"year": parts["year"], "month": parts["month"], "day": 1}
        names = {part: name for part, name in names.items() if part in ("year", "month", "quarter")}
    dates = _assembled(**parts)
    return None if dates is None else Times(list(names.values()), dates.rename("time"))


def _as_number(part: str, column: pd.Series) -> pd.Series:
    if is_numeric_dtype(column):
        return column.astype(float)
    text = column.astype("string").str.strip()
    if part == "month":
        named = pd.to_datetime(text.str[:3], format="%b", errors="coerce").dt.month
        return named.fillna(pd.to_numeric(text, "coerce").astype(float))
    return pd.to_numeric(text.str.lstrip("Qq"), "coerce").astype(float)


def _assembled(**parts: pd.Series | int) -> pd.Series | None:
    """None unless each row that has all its parts is a day of the calendar."""
    table = pd.DataFrame(parts)
    whole = table.dropna()
    if whole.empty or (whole % 1).any(axis=None) or not np.isin(whole["year"], _YEARS).all():
        return None
    if not (whole["month"].between(1, 12).all() and whole["day"].between(1, 31).all()):
        return None
    dates = pd.to_datetime(whole.astype(int), errors="coerce")
    return None if dates.hasnans else dates.reindex(table.index)
