"""What a series looks like, before any model is fitted. Times are sorted numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import find_peaks
from scipy.stats import linregress

from kernelbench.kernels.periodogram import periodogram
from kernelbench.models.series.times import CALENDAR

_FEWEST_CYCLES = 1.9


class Candidate(NamedTuple):
    period: float
    on_calendar: bool


def next_period(
    times: NDArray, values: NDArray, dated: bool, known: Sequence[float] = ()
) -> Candidate | None:
    """The most powerful peak of the periodogram that stands out from the power around it."""
    if len(np.unique(times)) < 8 or not np.ptp(values):
        return None
    span = np.ptp(times)
    cycles, power = periodogram(times, values)
    peaks = find_peaks(np.append(power, 0))[0]
    peaks = peaks[cycles[peaks] >= _FEWEST_CYCLES]
    peaks = peaks[np.argsort(-power[peaks])][:20]
    # Noise has exponentially distributed power. The first candidate gets the benefit of the doubt,
    # since the likelihood has the last word.
    needed = np.log(len(times)) + 4 if known else 4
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
    for period in CALENDAR.values() if dated else ():
        if abs(span / period - found) < 0.5 and period not in known:
            return Candidate(period, True)
    return Candidate(float(span / found), False)


def _background(cycles: NDArray, power: NDArray, at: float) -> float:
    """The mean power near a frequency, from the median so that peaks do not count."""
    near = (cycles > min(at / 1.5, at - 3)) & (cycles < max(at * 1.5, at + 3))
    return float(np.median(power[near]) / np.log(2))


def swings_grow_with_level(values: NDArray) -> bool:
    """Whether a positive series' changes, stretch by stretch, are nearer relative than absolute."""
    if len(values) < 24 or values.min() <= 0:
        return False
    stretches = np.array_split(values, int(np.clip(len(values) // 12, 6, 20)))
    levels = np.array([stretch.mean() for stretch in stretches])
    swings = np.array([np.diff(stretch).std() for stretch in stretches])
    if levels.max() < 1.3 * levels.min() or not swings.all():
        return False
    line = linregress(np.log(levels), np.log(swings))
    return bool(line.slope > max(0.5, 3 * line.stderr))


def stretches(n_rows: int, wanted: int) -> NDArray:
    """About ``wanted`` rows, in short runs spread over the series, the last at its end.

    Neighbours show the noise and the short term; the spread shows the trend and the seasons.
    Runs start irregularly, so that they do not keep step with a period.
    """
    if n_rows <= wanted:
        return np.arange(n_rows)
    length = 10
    count = max(wanted // length, 1)
    edges = np.linspace(0, n_rows, count + 1).astype(int)
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - length + 1)
    starts[-1] = n_rows - length
    return (starts[:, None] + np.arange(length)).ravel()
