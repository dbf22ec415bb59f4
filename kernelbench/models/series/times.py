"""Times as users give them, and as numbers: themselves, or days since 1970 in UTC."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array

from kernelbench.data.time_columns import from_codes

YEAR = 365.2425
#: In days.
CALENDAR = {
    "hour": 1 / 24,
    "day": 1.0,
    "week": 7.0,
    "month": YEAR / 12,
    "quarter": YEAR / 4,
    "year": YEAR,
}
_IN_WORDS = re.compile(rf"(\d+)? ?({'|'.join(CALENDAR)})s?")


def as_index(t: Any, codes: bool = True, fewest: int = 3) -> pd.Index:
    """With ``codes``, at least so many distinct values such as 202001 are taken for dates."""
    if np.ndim(t) == 2 and np.shape(t)[1] == 1:
        t = pd.DataFrame(t).iloc[:, 0]
    if np.ndim(t) != 1 or not len(t):
        raise ValueError(f"t must be a flat, non-empty sequence of times, got shape {np.shape(t)}")
    index = pd.Index(t)
    if (
        codes
        and not is_dated(index)
        and (dates := from_codes(index.to_series(), fewest)) is not None
    ):
        index = pd.DatetimeIndex(dates, name=index.name)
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
    stamps = _as_stamps(index)
    naive = stamps.tz_convert(None) if stamps.tz else stamps
    return (naive.to_numpy() - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")


def _as_stamps(index: pd.Index) -> pd.DatetimeIndex:
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def period_as_number(period: Any, index: pd.Index) -> float:
    """A number (days, for dates), a Timedelta, its text such as "7D", or a word such as "year"."""
    value = period
    if isinstance(period, np.timedelta64) or not isinstance(period, Real):
        if not is_dated(index):
            raise ValueError(f"The times are numbers, so a period must be one too, got {period!r}")
        value = _in_days(period)
    # Uneven times can show a period as short as their closest spacings.
    step = np.quantile(np.diff(np.unique(as_numbers(index))), 0.05)
    if not 1.5 * step <= float(value) < np.inf:
        unit = " days (for dates, a number counts days; or write 'year')" if is_dated(index) else ""
        raise ValueError(
            f"The period {period!r} is too short for times that are {step:g}{unit} apart"
        )
    return float(value)


def _in_days(period: Any) -> float:
    """pandas has no months or years, as their lengths vary."""
    if isinstance(period, np.timedelta64) and np.datetime_data(period.dtype)[0] in ("M", "Y"):
        return period.astype("timedelta64[M]").astype(float) * CALENDAR["month"]
    if type(period) is pd.DateOffset and period.kwds.keys() <= {"months", "years"}:
        months = period.kwds.get("months", 0) + 12 * period.kwds.get("years", 0)
        return period.n * months * CALENDAR["month"]
    if isinstance(period, str) and (words := _IN_WORDS.fullmatch(period.strip().lower())):
        return float(words[1] or 1) * CALENDAR[words[2]]
    return pd.Timedelta(period) / pd.Timedelta(days=1)


def usual_gap(ticks: NDArray) -> float:
    """Between distinct, sorted times. Long gaps do not count, and rounded times average out."""
    gaps = np.diff(ticks)
    return float(gaps[gaps < 1.5 * np.quantile(gaps, 0.5, method="lower")].mean())


def on_local_clock(index: pd.Index) -> pd.DatetimeIndex:
    stamps = _as_stamps(index)
    return stamps.tz_localize(None) if stamps.tz else stamps


def like(t: Any, fitted: pd.Index) -> pd.Index:
    """New times, in the zone of those that a model was fitted on."""
    index = as_index(t, codes=is_dated(fitted), fewest=1)
    if is_dated(index) != is_dated(fitted):
        kind = "dates" if is_dated(fitted) else "numbers"
        raise ValueError(f"The forecaster was fitted on {kind}, so t must be {kind} too")
    zone = getattr(fitted, "tz", None)
    if (getattr(index, "tz", None) is None) != (zone is None):
        raise ValueError("t must have a time zone if, and only if, the fitted times had one")
    return index.tz_convert(zone) if zone else index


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

    def subset(self, rows: NDArray) -> "Series":
        return Series(self.index[rows], self.values[rows], self.covariates[rows], self.name)

    def averaged(self) -> "Series":
        """With one row for each time."""
        _, first, labels = np.unique(self.times, return_index=True, return_inverse=True)
        means = pd.DataFrame(np.c_[self.values, self.covariates]).groupby(labels).mean().to_numpy()
        return Series(self.index[first], means[:, 0], means[:, 1:], self.name)

    def observed(self) -> NDArray:
        """The rows with nothing missing, in time order."""
        rows = np.flatnonzero(~np.isnan(self.values) & ~np.isnan(self.covariates).any(1))
        return rows[np.argsort(self.times[rows], kind="stable")]


def in_order(X: Any, names: Any) -> Any:
    """New covariates are matched by name, if both they and those of the fit have names."""
    if not isinstance(X, pd.DataFrame) or names is None:
        return X
    if absent := [name for name in names if name not in X]:
        raise ValueError(f"X lacks the covariate {absent[0]!r}")
    return X[list(names)]


def as_covariates(X: Any, n_rows: int) -> NDArray:
    if X is None:
        return np.zeros((n_rows, 0))
    for name, column in X.items() if isinstance(X, pd.DataFrame) else ():
        if pd.api.types.infer_dtype(column) in ("string", "categorical"):
            raise ValueError(f"The covariate {name!r} is text; give each level a column of 0 and 1")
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
