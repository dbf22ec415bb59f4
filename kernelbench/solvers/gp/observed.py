"""Predictions of y under a likelihood that is not Gaussian.

Without noise, what is predicted is the mean of y given f, such as the rate of a count.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize.elementwise import bracket_root, find_root
from torch import Tensor

from kernelbench.linalg.rows import Rows
from kernelbench.solvers.gp.mixture import Marginals, Mixture, Noise, no_noise
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.warps import Warp

#: Float64 holds every whole number up to here.
_LARGEST_COUNT = 2.0**53


class ObservedMixture(Mixture):
    """``noise`` only tells whether there is any, since the likelihood knows how much."""

    @torch.no_grad()
    def mean(self, x: Rows, noise: Noise) -> Tensor:
        if type(self._likelihoods[0].link()) is Warp:
            return super().mean(x, no_noise)
        return self.mean_and_variance(x, no_noise)[0]

    @torch.no_grad()
    def quantiles(self, x: Rows, noise: Noise, probabilities: NDArray) -> Tensor:
        link = self._likelihoods[0].link()
        if noise is no_noise:
            ends = super().quantiles(
                x, no_noise, np.concatenate([probabilities, 1 - probabilities])
            )
            rising, falling = link.inverse(ends).chunk(2, 1)
            is_rising = link.inverse(ends.max()[None, None]) >= link.inverse(ends.min()[None, None])
            return rising if is_rising else falling
        batches = self._normals(x, no_noise, 100 * len(probabilities))
        return torch.cat(
            [self._quantiles_of_y(means, stds, probabilities) for _, means, stds in batches]
        )

    @torch.no_grad()
    def marginals(self, x: Rows, noise: Noise) -> Marginals:
        means, stds = self._all_normals(x, no_noise)
        return Marginals(
            partial(self._cdf, means, stds),
            lambda probabilities: self._quantiles_of_y(means, stds, probabilities).numpy(
                force=True
            ),
        )

    @torch.no_grad()
    def log_density(self, x: Rows, noise: Noise, y: Tensor) -> Tensor:
        possible = self._likelihoods[0].support(y).check(y[:, None])[:, 0]
        return super().log_density(x, no_noise, y).where(possible, -math.inf)

    @torch.no_grad()
    def log_probabilities(self, x: Rows, values: list[float]) -> Tensor:
        """Of each of these values of y at every row, of shape (n_values, n_rows)."""
        batches = self._normals(x, no_noise, len(values))
        parts = [self._log_densities_of(means, stds, values) for _, means, stds in batches]
        return torch.cat(parts, -1).logsumexp(1) - math.log(len(self.posteriors))

    @torch.no_grad()
    def left_out_log_probabilities(self, values: list[float]) -> Tensor:
        """The same at each training row, given only the others. For exact inference."""
        normals = [self._left_out(each) for each in self.posteriors]
        means = torch.stack([mean for mean, _, _ in normals])
        stds = torch.stack([variance.sqrt() for _, variance, _ in normals])
        return self._log_densities_of(means, stds, values).logsumexp(1) - math.log(
            len(self.posteriors)
        )

    @property
    def _likelihoods(self) -> list[Any]:
        return [posterior.gp.likelihood for posterior in self.posteriors]

    def _moments(
        self, posterior: Posterior, mean: Tensor, variance: Tensor, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        likelihood: Any = posterior.gp.likelihood
        expected, spread = likelihood.link().moments(mean, variance)
        return expected, spread + (0 if noise is no_noise else likelihood.noise_at(mean, variance))

    def _covariance(
        self, posterior: Posterior, mean: Tensor, covariance: Tensor, noise: Noise
    ) -> Tensor:
        likelihood: Any = posterior.gp.likelihood
        _, variance = self._moments(posterior, mean, covariance.diagonal().clone(), noise)
        covariance = likelihood.link().covariance(mean, covariance)
        covariance.diagonal().copy_(variance)
        return covariance

    def _link(self, posterior: Posterior) -> Warp:
        likelihood: Any = posterior.gp.likelihood
        return likelihood.link()

    def _left_out(self, posterior: Any) -> tuple[Tensor, Tensor, Noise]:
        mean, variance, _ = super()._left_out(posterior)
        return (
            mean,
            (variance - posterior.gp.likelihood.site_variances).clamp_min(1e-300),
            _with_noise,
        )

    def _log_densities(self, means: Tensor, stds: Tensor, y: Tensor) -> Tensor:
        each = zip(self._likelihoods, means, stds.square(), strict=True)
        return torch.stack([own.tilted(y, mean, variance)[0] for own, mean, variance in each])

    def _log_densities_of(self, means: Tensor, stds: Tensor, values: list[float]) -> Tensor:
        """Log densities, of shape (n_values, n_posteriors, n_rows)."""
        return torch.stack([self._log_densities(means, stds, 0 * means[0] + y) for y in values])

    @torch.no_grad()
    def _cdf(self, means: Tensor, stds: Tensor, y: NDArray, rows: NDArray) -> NDArray:
        values, where = means.new_tensor(y.ravel()), torch.from_numpy(rows.astype(int).ravel())
        each = zip(self._likelihoods, means[:, where], stds[:, where].square(), strict=True)
        below = torch.stack([own.cdf(values, mean, variance) for own, mean, variance in each])
        return below.mean(0).numpy(force=True).reshape(y.shape)

    @torch.no_grad()
    def _quantiles_of_y(self, means: Tensor, stds: Tensor, probabilities: NDArray) -> Tensor:
        def excess(y: NDArray, rows: NDArray, probability: NDArray) -> NDArray:
            return self._cdf(means, stds, y, rows) - probability

        first, support = self._likelihoods[0], self._likelihoods[0].support(means)
        rows, levels = np.meshgrid(range(means.shape[1]), probabilities, indexing="ij")
        typical = first.forward(means.mean(0)[:, None])
        centres = typical.mean.nan_to_num().numpy(force=True) + 0 * levels
        if support.is_discrete:
            return means.new_tensor(_least_count(excess, centres, rows, levels))
        low = float(getattr(support, "lower_bound", -np.inf))
        high = float(getattr(support, "upper_bound", np.inf))
        widths = typical.stddev.nan_to_num(1.0, 1.0).numpy(force=True)
        starts = (
            np.maximum(centres - widths, (centres + low) / 2),
            np.minimum(centres + widths, (centres + high) / 2),
        )
        bracket = bracket_root(excess, *starts, xmin=low, xmax=high, args=(rows, levels)).bracket
        found = find_root(excess, bracket, args=(rows, levels), tolerances={"fatol": 1e-10})
        return means.new_tensor(found.x)


def _with_noise(posterior: Posterior) -> float:
    """Any ``Noise`` but ``no_noise`` will do, as its value is not read."""
    return 1.0


def _least_count(
    excess: Callable[..., NDArray], guesses: NDArray, rows: NDArray, levels: NDArray
) -> NDArray:
    """The least whole number whose excess is not negative: by doubling, and then by bisection."""
    low, high = np.full(rows.shape, -1.0), np.full(rows.shape, np.inf)
    trial = np.floor(guesses.clip(0, _LARGEST_COUNT))
    while (is_open := (high - low > 1) & (low < _LARGEST_COUNT)).any():
        enough = np.zeros_like(is_open)
        enough[is_open] = excess(trial[is_open], rows[is_open], levels[is_open]) >= 0
        low, high = np.where(is_open & ~enough, trial, low), np.where(enough, trial, high)
        trial = np.where(np.isinf(high), 2 * low + 1, np.floor((low + high) / 2))
        trial = trial.clip(max=_LARGEST_COUNT)
    return high
