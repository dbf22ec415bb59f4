"""A series' cycles, and how many harmonics each needs. Times are sorted."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import pinvh
from scipy.optimize import minimize_scalar
from scipy.signal import find_peaks

from kernelbench.kernels.periodogram import periodogram
from kernelbench.linalg.tiles import spans
from kernelbench.models.series import times
from kernelbench.models.series.clock import Clock
from kernelbench.models.series.times import CALENDAR

_FEWEST_CYCLES = 1.9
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
            waves = [_waves(phase[wider], count) for phase, count in self._waves]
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
    if (steps := next_period(elapsed, z, taken)) is None:
        return None
    period, span = steps * clock.step_length, np.ptp(elapsed) * clock.step_length
    usual = CALENDAR.values() if times.is_dated(index) else ()
    near = [each for each in usual if abs(span / each - span / period) < 0.5]
    period = near[0] if near else _refined(steps, elapsed, z) * clock.step_length
    if any(season.period == period for season in seasons):
        return None
    count = _harmonics(period, [season.period for season in seasons], clock, index, z)
    return [*seasons, Season(_name(period, index), period, count)]


def _name(period: float, index: pd.Index) -> str:
    if not times.is_dated(index):
        return f"period {period:.4g}"
    word = max(
        (name for name in CALENDAR if name in ("hour", "day", "year") and CALENDAR[name] <= period),
        key=CALENDAR.__getitem__,
        default="hour",
    )
    named = [_NAMES[name] for name, days in CALENDAR.items() if np.isclose(period, days)]
    return named[0] if named else f"{period / CALENDAR[word]:.4g}-{word}"


def _waves(phase: NDArray, count: int) -> NDArray:
    angles = 2 * np.pi * np.outer(phase % 1, np.arange(1, count + 1))
    return np.column_stack([np.cos(angles), np.sin(angles)])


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


def _refined(period: float, elapsed: NDArray, z: NDArray) -> float:
    """The best fit near a peak of the periodogram; or whole steps, if they fit as well."""
    trend = np.polynomial.legendre.legvander(2 * elapsed / elapsed[-1] - 1, 2)

    def misfit(cycles: float) -> float:
        basis = np.c_[trend, _waves(elapsed / elapsed[-1] * cycles, int(np.clip(period / 2, 1, 3)))]
        return float(np.square(z - basis @ np.linalg.lstsq(basis, z)[0]).sum())

    cycles = elapsed[-1] / period
    best = minimize_scalar(misfit, bounds=(cycles - 0.2, cycles + 0.2), options={"xatol": 1e-4}).x
    whole = round(elapsed[-1] / best)
    is_whole = (
        not (elapsed - elapsed.round()).round(1).any() and abs(elapsed[-1] / whole - best) < 0.1
    )
    return float(whole if is_whole else elapsed[-1] / best)


def next_period(when: NDArray, values: NDArray, known: Sequence[float] = ()) -> float | None:
    """The most powerful peak of the periodogram that stands out from the power around it."""
    if len(np.unique(when)) < 8 or not np.ptp(values):
        return None
    span = np.ptp(when)
    cycles, power = periodogram(when, values)
    peaks = find_peaks(np.append(power, 0))[0]
    peaks = peaks[cycles[peaks] >= _FEWEST_CYCLES]
    peaks = peaks[np.argsort(-power[peaks])][:20]
    # Noise has exponentially distributed power. The first candidate gets the benefit of the doubt,
    # since the likelihood has the last word.
    needed = np.log(len(when)) + 4 if known else 4
    standing = [
        peak
        for peak in peaks
        if power[peak] > needed * _background(cycles, power, cycles[peak])
        and power[peak] > 1e-12 * len(values) * values.var()
        and not any(abs(cycles[peak] - span / period) < 1 for period in known)
    ]
    if not standing:
        return None
    # Slow wandering has much power too, so a peak counts by how far it stands out as well.
    top = max(
        standing, key=lambda peak: power[peak] ** 2 / _background(cycles, power, cycles[peak])
    )
    # A spiky season can put more power in an overtone than in its fundamental.
    fundamentals = [
        cycles[peak]
        for peak in standing
        for k in (2, 3, 4)
        if abs(k * cycles[peak] - cycles[top]) < 0.15 * k and power[peak] > power[top] / 3
    ]
    found = min(fundamentals, default=cycles[top])
    return float(span / found)


def _background(cycles: NDArray, power: NDArray, at: float) -> float:
    """The mean power near a frequency, from the median so that peaks do not count."""
    near = (cycles > min(at / 1.5, at - 3)) & (cycles < max(at * 1.5, at + 3))
    return float(np.median(power[near]) / np.log(2))
