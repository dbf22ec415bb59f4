"""What a forecaster says of some times: a mixture of normals, each on its own scale of y."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from kernelbench.linalg.tiles import spans
from kernelbench.models.series.scales import Scale, from_scales
from kernelbench.solvers.gp.mixture import mixed_quantiles

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(48)
_BATCH_ROWS = 2000


def floor_of(given: Any, y: NDArray) -> float:
    if given is None or given is False or given == "auto":
        return 0.0 if given == "auto" and y.min() >= 0 else -np.inf
    if not (isinstance(given, Real) and given <= y.min()):
        raise ValueError(f"floor must be 'auto', None or at most {y.min():g}, got {given!r}")
    return float(given)


@dataclass(frozen=True)
class Predictive:
    """Whatever would fall below ``floor`` is the floor itself.

    ``means`` and ``stds`` have the shape (n_draws, n_times).
    """

    scales: list[Scale]
    scale_of_draw: NDArray
    weights: NDArray
    means: NDArray
    stds: NDArray
    floor: float

    def inverse(self, z: NDArray) -> NDArray:
        """Along the first axis, each draw's values go back by its own scale."""
        return from_scales(self.scales, self.scale_of_draw, z).clip(self.floor)

    def moments(self) -> tuple[NDArray, NDArray]:
        mean, variance = np.empty((2, self.means.shape[1]))
        weights = np.outer(self.weights, _NODE_WEIGHTS / _NODE_WEIGHTS.sum())
        for rows in spans(len(mean), _BATCH_ROWS):
            y = self.inverse(self.means[:, rows, None] + self.stds[:, rows, None] * _NODES)
            mean[rows] = np.einsum("dtk,dk->t", y, weights)
            variance[rows] = np.einsum("dtk,dk->t", (y - mean[rows, None]) ** 2, weights)
        return mean, np.sqrt(variance)

    def quantiles(self, probabilities: NDArray) -> NDArray:
        batches = spans(self.means.shape[1], 1 + 50 * _BATCH_ROWS // len(probabilities))
        return np.concatenate([self._quantiles(rows, probabilities) for rows in batches])

    def _quantiles(self, batch: slice, probabilities: NDArray) -> NDArray:
        means, stds = self.means[:, batch], self.stds[:, batch]

        def cdf(y: NDArray, rows: NDArray) -> NDArray:
            z, rows = np.array([scale(y) for scale in self.scales]), rows.astype(int)
            return self.weights.dot(ndtr((z[self.scale_of_draw] - means[:, rows]) / stds[:, rows]))

        own = self.inverse(means[..., None] + stds[..., None] * ndtri(probabilities))
        return mixed_quantiles(cdf, own, probabilities)
