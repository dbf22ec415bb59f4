"""Cycles that a periodogram shows. Times are sorted numbers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.signal import find_peaks

from kernelbench.kernels.periodogram import periodogram

_FEWEST_CYCLES = 1.9


def waves(phase: NDArray, count: int) -> NDArray:
    angles = 2 * np.pi * np.outer(phase % 1, np.arange(1, count + 1))
    return np.column_stack([np.cos(angles), np.sin(angles)])


def refined(period: float, elapsed: NDArray, z: NDArray) -> float:
    """The best fit near a peak of the periodogram; or whole steps, if they fit as well."""
    trend = np.polynomial.legendre.legvander(2 * elapsed / elapsed[-1] - 1, 2)

    def misfit(cycles: float) -> float:
        basis = np.c_[trend, waves(elapsed / elapsed[-1] * cycles, int(np.clip(period / 2, 1, 3)))]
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
