"""The Lomb-Scargle periodogram of a detrended series, which may be unevenly spaced."""

import numpy as np
from numpy.typing import NDArray

_OVERSAMPLING = 6
_MOST_CYCLES = 10_000


def periodogram(times: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    """Cycles over the whole span, from 1 up to the Nyquist rate, and the power at each."""
    distinct = np.unique(times)
    span = distinct[-1] - distinct[0]
    phase = (times - distinct[0]) / span
    detrended = values - np.polynomial.Polynomial.fit(phase, values, 2)(phase)
    nyquist = min(span / np.median(np.diff(distinct)) / 2, 2 * len(distinct), _MOST_CYCLES)
    steps = np.arange(_OVERSAMPLING, int(_OVERSAMPLING * nyquist) + 1)
    # Summing by FFT costs n log n, not n², with times rounded to 1/64 of the shortest period.
    size = 2 ** int(np.ceil(np.log2(64 * steps[-1])))
    slots = np.rint(phase * size / _OVERSAMPLING).astype(int)
    signal = np.fft.rfft(np.bincount(slots, detrended, size))[steps]
    window = np.fft.rfft(np.bincount(slots, minlength=size))[2 * steps]
    rotated, n = signal * np.exp(-0.5j * np.angle(window)), len(times)
    along, across = n + np.abs(window), (n - np.abs(window)).clip(1e-3 * n)
    return steps / _OVERSAMPLING, rotated.real**2 / along + rotated.imag**2 / across
