"""Times as a model takes them: elapsed steps, and the phase of each cycle on the local calendar."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelbench.models.series import calendars, times
from kernelbench.models.series.times import CALENDAR


@dataclass(frozen=True)
class Clock:
    """A monthly series counts whole months, so that their lengths and first days do not matter.

    Attributes
    ----------
    origin, step : float
        As numbers: in days for dates, or in months if ``counts_months``.
    """

    is_dated: bool
    counts_months: bool
    origin: float
    step: float

    @classmethod
    def of(cls, index: pd.Index) -> "Clock":
        counts_months = times.is_dated(index) and calendars.is_monthly(index)
        ticks = np.unique(_months(index) if counts_months else times.as_numbers(index))
        return cls(times.is_dated(index), counts_months, float(ticks[0]), times.usual_gap(ticks))

    @property
    def step_length(self) -> float:
        """In the units of periods, which for dates are days."""
        return self.step * (CALENDAR["month"] if self.counts_months else 1)

    def elapsed(self, index: pd.Index) -> NDArray:
        ticks = _months(index) if self.counts_months else times.as_numbers(index)
        # Rounding makes equal gaps exactly equal, so that the filter prepares each once.
        return ((ticks - self.origin) / self.step * 2**30).round() / 2**30

    def phase(self, index: pd.Index, period: float) -> NDArray:
        """In cycles. Periods of whole months follow the calendar, and of whole hours the clock."""
        if not times.is_dated(index):
            return (times.as_numbers(index) - self.origin) / period
        months, local = period / CALENDAR["month"], times.on_local_clock(index)
        if self.counts_months:
            return _months(index) / months
        days = times.as_numbers(local)
        if _is_whole(months / 12):
            # A date has the same phase in every year, so 29 February is always given its place.
            day = local.day_of_year - 1 + days % 1 + ((local.month > 2) & ~local.is_leap_year)
            return np.asarray(local.year + day / 366) / round(months / 12)
        if _is_whole(months):
            into_month = np.asarray((local.day - 1 + days % 1) / local.days_in_month)
            return (_months(index) + into_month) / round(months)
        return (days if _is_whole(24 * period) else times.as_numbers(index)) / period


def _months(index: pd.Index) -> NDArray:
    return times.on_local_clock(index).to_numpy().astype("datetime64[M]").astype(float)


def _is_whole(value: float) -> bool:
    return round(value) > 0 and abs(value - round(value)) < 1e-6
