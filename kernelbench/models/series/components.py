"""A forecast's parts, which add up on each draw's own scale, in the units of y."""

import numpy as np
from numpy.typing import NDArray

from kernelbench.models.series.predictive import Predictive
from kernelbench.models.series.scales import Scale
from kernelbench.models.series.structural import Parts


def as_summands(parts: Parts, whole: Predictive) -> tuple[NDArray, NDArray]:
    """Means and standard deviations. Each part is what it adds to those before it."""
    totals, stds = parts.means.cumsum(-1), np.sqrt(parts.variances)
    steps = np.diff(whole.inverse(totals), prepend=0)
    spreads = (whole.inverse(totals + stds) - whole.inverse(totals - stds)) / 2
    mean, std = _pooled(steps, spreads, whole.weights)
    # On a curved scale the mean lies above the sum of the parts, and the trend takes that.
    mean[:, 0] += whole.moments()[0] - mean.sum(1)
    return mean, std


def as_factors(parts: Parts, scale: Scale, weights: NDArray) -> tuple[NDArray, NDArray]:
    mean, std = _pooled(parts.means, np.sqrt(parts.variances), weights)
    factors = np.exp(scale.unit * mean)
    factors[:, 0] *= np.exp(scale.centre)
    return factors, factors * scale.unit * std


def _pooled(means: NDArray, stds: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    mean = np.average(means, 0, weights)
    return mean, np.sqrt(np.average(stds**2 + (means - mean) ** 2, 0, weights))
