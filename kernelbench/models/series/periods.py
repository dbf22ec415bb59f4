"""A series' seasons, and how many harmonics each needs. Times are sorted."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import pinvh

from kernelbench.linalg.tiles import spans
from kernelbench.models.series import peaks, times
from kernelbench.models.series.clock import Clock
from kernelbench.models.series.times import CALENDAR

_NAMES = {
    "hour": "hourly",
    "day": "daily",
    "week": "weekly",
    "month": "monthly",
    "quarter": "quarterly",
    "year": "yearly",
}
#: A season always has so many harmonics, if its steps can show them, and never more than these.
_FEWEST_HARMONICS, _MOST_HARMONICS = 6, 200
#: A harmonic beyond the fewest must have this many times the power between the harmonics.
_NEEDED_POWER = 2.0
_BLOCK_ROWS = 10_000


class Season(NamedTuple):
    name: str
    #: In days, for dates.
    period: float
    harmonics: int
    #: Whether it is there only because the calendar has it.
    is_offered: bool = False


class Adjustment:
    """Takes seasons and covariates out of a series, by least squares on its differences.

    Differences keep a wandering level from spoiling the fit.
    """

    def __init__(
        self, seasons: list[Season], clock: Clock, index: pd.Index, covariates: NDArray
    ) -> None:
        self._waves = [(clock.phase(index, season.period), season.harmonics) for season in seasons]
        self._covariates = covariates
        products = sum(changes.T @ changes for _, changes in self._blocks())
        self._inverse, self._rank = pinvh(products, rtol=1e-9, return_rank=True)

    def __call__(self, z: NDArray) -> NDArray:
        """It keeps its first value."""
        steps = np.diff(z)
        weights = self._inverse @ sum(steps[rows] @ changes for rows, changes in self._blocks())
        explained = np.concatenate([changes @ weights for _, changes in self._blocks()])
        return z - np.append(0, explained.cumsum())

    def _blocks(self) -> Iterator[tuple[slice, NDArray]]:
        """The differences of the seasons' waves and of the covariates, some rows at a time."""
        for rows in spans(len(self._covariates) - 1, _BLOCK_ROWS):
            wider = slice(rows.start, rows.stop + 1)
            waves = [peaks.waves(phase[wider], count) for phase, count in self._waves]
            yield rows, np.diff(np.column_stack([*waves, self._covariates[wider]]), axis=0)

    def changes(self, z: NDArray) -> NDArray:
        """Those that are left, scaled up for what the fit took; or all, if it took most."""
        left = 1 - self._rank / (len(z) - 1)
        return np.diff(self(z)) / np.sqrt(left) if left > 0.4 else np.diff(z)


def of_calendar(clock: Clock, index: pd.Index) -> list[float]:
    """Those of the day, week and year that the times can show."""
    if not times.is_dated(index):
        return []
    span = np.ptp(times.as_numbers(index)) + clock.step_length
    periods = (CALENDAR[name] for name in ("day", "week", "year"))
    return [period for period in periods if 1.9 * clock.step_length < period < span / 1.05]


def as_seasons(
    periods: list[float], clock: Clock, index: pd.Index, z: NDArray, is_offered: bool = False
) -> list[Season]:
    seasons: list[Season] = []
    for period in sorted(set(periods)):
        count = _harmonics(period, [season.period for season in seasons], clock, index, z)
        seasons.append(Season(_name(period, index), period, count, is_offered))
    return seasons


def with_another(
    seasons: list[Season], clock: Clock, index: pd.Index, covariates: NDArray, z: NDArray
) -> list[Season] | None:
    """The seasons, and one for the strongest cycle that they leave; or None if there is none."""
    elapsed = clock.elapsed(index)
    z = Adjustment(seasons, clock, index, covariates)(z)
    taken = [s.period / clock.step_length / k for s in seasons for k in range(1, s.harmonics + 1)]
    # On a curved scale a slow season swells a quick one, which puts peaks beside its harmonics.
    slow = max((season.period for season in seasons), default=0) / clock.step_length
    taken += [1 / (1 / quick + j / slow) for quick in taken if 20 * quick < slow for j in (-1, 1)]
    if (steps := peaks.next_period(elapsed, z, taken)) is None:
        return None
    period, span = steps * clock.step_length, np.ptp(elapsed) * clock.step_length
    usual = CALENDAR.values() if times.is_dated(index) else ()
    near = [each for each in usual if abs(span / each - span / period) < 0.5]
    period = near[0] if near else peaks.refined(steps, elapsed, z) * clock.step_length
    if any(season.period == period for season in seasons):
        return None
    count = _harmonics(period, [season.period for season in seasons], clock, index, z)
    return [*seasons, Season(_name(period, index), period, count)]


def _name(period: float, index: pd.Index) -> str:
    if not times.is_dated(index):
        return f"period {period:.4g}"
    for name, days in CALENDAR.items():
        if np.isclose(period, days):
            return _NAMES[name]
    unit = "hour" if period < 1 else "day" if period < CALENDAR["year"] else "year"
    return f"{period / CALENDAR[unit]:.4g}-{unit}"


def _harmonics(
    period: float, others: list[float], clock: Clock, index: pd.Index, z: NDArray
) -> int:
    """Up to the last that still has clearly more power than lies half way between them."""
    most = int(np.clip(period / clock.step_length / 2 + 0.01, 1, _MOST_HARMONICS))
    if most <= 2 * _FEWEST_HARMONICS:
        return most
    changes, phase = np.diff(z) - np.diff(z).mean(), clock.phase(index, period)[1:]
    # On 64 slots for each cycle of the last harmonic, over two periods, one FFT gives them all.
    slots = np.rint(phase % 2 * 64 * most).astype(int) % (128 * most)
    power = np.abs(np.fft.rfft(np.bincount(slots, changes, 128 * most))) ** 2
    own, between = power[2 : 2 * most + 1 : 2], power[1 : 2 * most : 2]
    background = pd.Series(between).rolling(15, 1, center=True).mean().to_numpy()
    gains = (own / background.clip(1e-12 * power.max() + 1e-300)).clip(max=100) - _NEEDED_POWER
    for other in others:  # Harmonics that another season has count for nothing here.
        multiples = np.arange(1, most + 1) * other / period
        gains[np.abs(multiples - multiples.round()) < 0.01] = 0
    return _FEWEST_HARMONICS + int(np.cumsum([0, *gains[_FEWEST_HARMONICS:]]).argmax())
