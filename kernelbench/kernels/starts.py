"""Values that unset hyperparameters take from the training data."""

import numpy as np
from numpy.typing import NDArray

from kernelbench.kernels.periodogram import periodogram
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import SparseRows, squared_norms

#: The lengthscale of a column that never varies: so long that the column has no effect.
IGNORED_COLUMN = 1e30


def column_lengthscales(sample: Sample) -> NDArray:
    """Standard deviation times √(d/2), which is γ = 1/d on standardised data."""
    spreads = sample.spreads()
    return np.where(spreads > 0, spreads * np.sqrt(np.count_nonzero(spreads) / 2), IGNORED_COLUMN)


def column_scales(sample: Sample) -> NDArray:
    """Scales in which the rows' mean squared distance from their centre is 1.

    They follow the columns' standard deviations, except that a column with two values counts by
    half their difference. Its deviation says only how rare one of them is.
    """
    spreads, x = sample.spreads(), sample.x[:].numpy(force=True)
    low, high = x.min(0), x.max(0)
    scales = np.where(((x == low) | (x == high)).all(0), (high - low) / 2, spreads)
    varies = spreads > 0
    size = np.linalg.norm(spreads[varies] / scales[varies])
    return np.where(varies, scales * size, IGNORED_COLUMN)


def column_means(sample: Sample) -> NDArray:
    if isinstance(sample.x, SparseRows):
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        return weights @ sample.x.matrix / weights.sum()
    return np.average(sample.x.numpy(force=True), axis=0, weights=sample.weights)


def shared_lengthscale(sample: Sample) -> float:
    return _typical(column_lengthscales(sample), sample)


def inverse_mean_square(sample: Sample) -> float:
    """The factor that makes x·x equal to 1 on average."""
    norms = squared_norms(sample.x).numpy(force=True)
    return 1 / (float(np.average(norms, weights=sample.weights)) or 1.0)


def scale_gamma(sample: Sample) -> float:
    """scikit-learn's ``gamma="scale"``: one over the columns times the variance of all entries."""
    means = column_means(sample)
    return 1 / (float((sample.spreads() ** 2 + (means - means.mean()) ** 2).sum()) or 1.0)


def column_periods(sample: Sample) -> NDArray:
    """For each column, the period at which the detrended target has most power."""
    return spectral_peaks(sample, 1)[0][0]


def shared_period(sample: Sample) -> float:
    return _typical(column_periods(sample), sample)


def spectral_peaks(sample: Sample, count: int) -> tuple[NDArray, NDArray]:
    """The periods and powers of the highest peaks, each of shape (count, n_columns).

    Power is relative to the periodogram's mean, so that white noise has about 1.
    """
    columns = sample.x[:].numpy(force=True).T
    periods, powers = np.stack([_peaks(column, sample.y, count) for column in columns], -1)
    return periods, powers


def _peaks(times: NDArray, values: NDArray | None, count: int) -> NDArray:
    # Where the periodogram has too few peaks, overtones of the whole span stand in.
    cycles, powers = np.arange(2.0, count + 2), np.zeros(count)
    if values is not None and len(np.unique(times)) >= 5 and np.ptp(values) > 0:
        grid, power = periodogram(times, values)
        padded = np.pad(power, 1)
        (peaks,) = np.nonzero((power > padded[:-2]) & (power >= padded[2:]))
        peaks = peaks[np.argsort(-power[peaks], kind="stable")][:count]
        cycles[: len(peaks)], powers[: len(peaks)] = grid[peaks], power[peaks] / power.mean()
    return np.array([(np.ptp(times) or 2.0) / cycles, powers])


def _typical(values: NDArray, sample: Sample) -> float:
    """One value for all the columns. Those that never vary have no say."""
    varying = values[sample.ranges() > 0]
    return float(np.quantile(varying, 0.5, method="lower")) if len(varying) else float(values[0])
