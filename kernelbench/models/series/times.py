"""Times as users give them, and as numbers: themselves, or days since 1970 in UTC."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array

YEAR = 365.2425
#: In days.
CALENDAR = {"hour": 1 / 24, "day": 1.0, "week": 7.0, "month": YEAR / 12, "year": YEAR}


def as_index(t: Any) -> pd.Index:
    if np.ndim(t) == 2 and np.shape(t)[1] == 1:
        t = pd.DataFrame(t).iloc[:, 0]
    if np.ndim(t) != 1 or not len(t):
        raise ValueError(f"t must be a flat, non-empty sequence of times, got shape {np.shape(t)}")
    index = pd.Index(t)
    if index.inferred_type in ("string", "date", "datetime"):
        try:
            zoned = getattr(index[0], "tzinfo", None) is not None
            index = pd.to_datetime(index, format="ISO8601", utc=zoned)
        except ValueError:
            raise ValueError(
                "Times given as text must be like 2024-01-31 or 2024-01-31T12:00"
            ) from None
    if not (is_dated(index) or pd.api.types.is_numeric_dtype(index)):
        raise ValueError(
            f"t must hold numbers, dates or periods, but it holds {index.inferred_type}"
        )
    if (bad := ~np.isfinite(as_numbers(index))).any():
        raise ValueError(f"t is missing or infinite at position {bad.argmax()}")
    return index


def is_dated(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)


def as_numbers(index: pd.Index) -> NDArray:
    if not is_dated(index):
        return index.to_numpy(np.float64, na_value=np.nan)
    stamps = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    naive = stamps.tz_convert(None) if stamps.tz else stamps
    return (naive.to_numpy() - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")


def period_as_number(period: Any, index: pd.Index) -> float:
    """A number (days, for dates), a Timedelta, its text such as "7D", or a word such as "year"."""
    value = period
    if not isinstance(period, Real):
        if not is_dated(index):
            raise ValueError(f"The times are numbers, so a period must be one too, got {period!r}")
        value = CALENDAR.get(period) or pd.Timedelta(period) / pd.Timedelta(days=1)
    # Uneven times can show a period as short as their closest spacings.
    step = np.quantile(np.diff(np.unique(as_numbers(index))), 0.05)
    if not 1.5 * step <= float(value) < np.inf:
        unit = " days (for dates, a number counts days; or write 'year')" if is_dated(index) else ""
        raise ValueError(
            f"The period {period!r} is too short for times that are {step:g}{unit} apart"
        )
    return float(value)


def following(index: pd.Index, count: int) -> pd.Index:
    """The next ``count`` times, at the series' usual spacing."""
    times = index.unique().sort_values()
    if isinstance(times, pd.PeriodIndex):
        return pd.period_range(times[-1] + 1, periods=count, name=index.name)
    if not is_dated(times):
        steps = np.diff(times)
        usual = steps[steps < 1.5 * np.median(steps)].mean()  # Rounded times average out.
        return pd.Index(times[-1] + usual * np.arange(1, count + 1), name=index.name)
    step = _usual_step(times)
    return pd.DatetimeIndex([times[-1] + k * step for k in range(1, count + 1)], name=index.name)


def _usual_step(times: pd.DatetimeIndex) -> Any:
    step = pd.Series(times[1:] - times[:-1]).quantile(0.5, interpolation="lower")
    days = step / pd.Timedelta(days=1)
    months = round(days / CALENDAR["month"])
    if months and abs(days - months * CALENDAR["month"]) < 3:
        if times.is_month_end.all():
            return pd.offsets.MonthEnd(months)
        if times.day.nunique() == 1:
            return pd.DateOffset(months=months)
    if days == 1 and len(times) > 10 and (times.day_of_week < 5).all():
        return pd.offsets.BusinessDay()
    # Whole days keep the time on the clock when summer time begins or ends.
    return pd.DateOffset(days=int(days)) if days.is_integer() else step


@dataclass(frozen=True)
class Series:
    """Times, values (NaN where missing) and covariates (perhaps no columns), in the order given."""

    index: pd.Index
    values: NDArray
    covariates: NDArray
    name: Any

    @classmethod
    def of(cls, t: Any, y: Any, X: Any) -> "Series":
        index = as_index(t)
        values = _numbers_or_gaps(y, "y")
        if values.shape not in ((len(index),), (len(index), 1)):
            raise ValueError(f"y has shape {values.shape}, but there are {len(index)} times")
        return cls(index, values.ravel(), as_covariates(X, len(index)), getattr(y, "name", None))

    @property
    def times(self) -> NDArray:
        return as_numbers(self.index)

    def observed(self) -> NDArray:
        """The rows with nothing missing, in time order."""
        rows = np.flatnonzero(~np.isnan(self.values) & ~np.isnan(self.covariates).any(1))
        return rows[np.argsort(self.times[rows], kind="stable")]


def as_covariates(X: Any, n_rows: int) -> NDArray:
    if X is None:
        return np.zeros((n_rows, 0))
    X = _numbers_or_gaps(X, "X")
    if len(X) != n_rows:
        raise ValueError(f"X has {len(X)} rows, but there are {n_rows} times")
    return X.reshape(n_rows, -1)


def _numbers_or_gaps(values: Any, name: str) -> NDArray:
    return check_array(
        values,
        ensure_2d=False,
        dtype=np.float64,
        ensure_all_finite="allow-nan",
        input_name=name,
        copy=True,
    )
