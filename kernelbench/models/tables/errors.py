"""A predictive distribution for a model that gives only one number: from its held-out errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats

from kernelbench.models.conformal import conformal_quantile
from kernelbench.solvers.gp.mixture import Marginals
from kernelbench.solvers.gp.warps import Warp

_LEVEL = 0.95
#: Student's t by its degrees, and for errors with light tails a generalised normal by its power.
_SHAPES = (*(("t", degrees) for degrees in (2.5, 3, 4, 6, 10, 20, 100)), ("gennorm", 4))
_FAMILIES = {"t": stats.t, "gennorm": stats.gennorm}
_NODES = (np.arange(64) + 0.5) / 64


def apply(function: Any, values: NDArray) -> NDArray:
    """One of a warp's methods, on an array."""
    with torch.no_grad():
        return function(torch.tensor(values, dtype=torch.float64)).numpy()


@dataclass(frozen=True)
class WithErrors:
    """warp(y) is the model's prediction plus ``scale`` times an error from one of ``_FAMILIES``.

    It has the methods of ``GPRegressor`` that a table model calls.
    """

    model: Any
    warp: Warp
    scale: float
    family: str
    shape: float

    @classmethod
    def fit(cls, model: Any, warp: Warp, errors: NDArray) -> "WithErrors":
        """The 95% interval is the conformal one, and the tails are the likeliest that go with it.

        With too few errors for that, it is Student's interval, as for normal errors.
        """
        sizes, tail = np.sort(np.abs(errors)).clip(1e-150), (1 + _LEVEL) / 2
        half_width = conformal_quantile(sizes, np.ones(len(sizes)), _LEVEL)
        if half_width is None:
            return cls(model, warp, float(np.sqrt(np.mean(sizes**2))), "t", max(len(sizes), 2.5))

        def matched(family: str, shape: float) -> "WithErrors":
            scale = half_width / _FAMILIES[family].ppf(tail, shape)
            return cls(model, warp, float(scale), family, shape)

        def likelihood(each: "WithErrors") -> float:
            return _FAMILIES[each.family].logpdf(sizes, each.shape, scale=each.scale).sum()

        with np.errstate(over="ignore"):
            return max((matched(*each) for each in _SHAPES), key=likelihood)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        centres = self.model.predict(X)
        family = _FAMILIES[self.family]
        nodes = family.ppf(_NODES, self.shape)
        # The nodes miss the far tails, and with them a part of the variance.
        nodes *= self.scale * family.std(self.shape) / nodes.std()
        if self.warp.name is None:
            return (centres, np.full(len(centres), nodes.std())) if return_std else centres
        values = apply(self.warp.inverse, centres[:, None] + nodes)
        return (values.mean(1), values.std(1)) if return_std else values.mean(1)

    def log_predictive_density(self, X: Any, y: NDArray) -> NDArray:
        errors = self._warped(y) - self.model.predict(X)
        density = _FAMILIES[self.family].logpdf(errors, self.shape, scale=self.scale)
        return np.nan_to_num(density + apply(self.warp.log_derivative, y), nan=-np.inf)

    def _marginals(self, X: Any) -> Marginals:
        centres, family = self.model.predict(X), _FAMILIES[self.family]

        def cdf(y: NDArray, rows: NDArray) -> NDArray:
            return family.cdf(self._warped(y), self.shape, centres[rows.astype(int)], self.scale)

        def quantiles(probabilities: NDArray) -> NDArray:
            errors = self.scale * family.ppf(probabilities, self.shape)
            return apply(self.warp.inverse, centres[:, None] + errors)

        return Marginals(cdf, quantiles)

    def _warped(self, y: NDArray) -> NDArray:
        return np.where((y < 0) & self.warp.needs_positive, -np.inf, apply(self.warp, y))
