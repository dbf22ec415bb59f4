"""Predictions in the user's units: an equal mixture of warped normals, one for each posterior."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize.elementwise import find_root
from scipy.special import ndtri
from torch import Tensor

from kernelbench import progress
from kernelbench.linalg.rows import Rows, take_rows
from kernelbench.linalg.tiles import spans
from kernelbench.solvers.gp import derivatives, quickest
from kernelbench.solvers.gp.functions import Functions, posterior_draws
from kernelbench.solvers.gp.posterior import Factors, Posterior, Predictive
from kernelbench.solvers.gp.sampling import TEMPERING
from kernelbench.solvers.gp.warps import Warp

#: Beyond this, the factors of a mixture are computed again each time that they are needed.
_KEPT_FACTOR_BYTES = 2**29
#: How many means and variances of components are held at once.
_BATCH_ENTRIES = 2**22

#: From a posterior, the noise variance of the rows that are being predicted.
Noise = Callable[[Posterior], Tensor | float]


def no_noise(posterior: Posterior) -> float:
    return 0.0


class Marginals(NamedTuple):
    """The distribution of y at each of some rows, by itself."""

    #: From values of y, and the row that each is for.
    cdf: Callable[[NDArray, NDArray], NDArray]
    #: From probabilities to an array of shape (n_rows, n_probabilities).
    quantiles: Callable[[NDArray], NDArray]


@dataclass(frozen=True)
class Mixture:
    """``uncertain_mean`` tells whether a linear mean's coefficients are integrated out."""

    posteriors: Sequence[Posterior]
    uncertain_mean: bool

    @torch.no_grad()
    def mean(self, x: Rows, noise: Noise) -> Tensor:
        if self._warps[0].name is not None:
            return self.mean_and_variance(x, noise)[0]
        total = reduce(torch.add, (each.mean(x) for _, each in self._components()))
        return total / len(self.posteriors)

    @torch.no_grad()
    def mean_and_variance(self, x: Rows, noise: Noise) -> tuple[Tensor, Tensor]:
        return _pooled(
            self._moments(posterior, *each.mean_and_variance(x), noise)
            for posterior, each in self._components()
        )

    @torch.no_grad()
    def mean_and_covariance(self, x: Rows, noise: Noise) -> tuple[Tensor, Tensor]:
        means, total = [], None
        for posterior, each in self._components():
            mean, covariance = each.mean(x), each.covariance(x)
            means.append(self._moments(posterior, mean, covariance.diagonal(), noise)[0])
            covariance = self._covariance(posterior, mean, covariance, noise)
            total = covariance if total is None else total.add_(covariance)
        assert total is not None
        mean = torch.stack(means).mean(0)
        departures = torch.stack(means) - mean
        return mean, total.addmm_(departures.T, departures).div_(len(means))

    @torch.no_grad()
    def quantiles(self, x: Rows, noise: Noise, probabilities: NDArray) -> Tensor:
        """Of shape (n_rows, n_probabilities)."""
        batches = self._normals(x, noise, len(probabilities))
        return torch.cat(
            [self._quantiles(means, stds, probabilities) for _, means, stds in batches]
        )

    @torch.no_grad()
    def marginals(self, x: Rows, noise: Noise) -> Marginals:
        means, stds = self._all_normals(x, noise)
        return Marginals(
            partial(self._warped_cdf, means, stds),
            lambda probabilities: self._quantiles(means, stds, probabilities).numpy(force=True),
        )

    @torch.no_grad()
    def log_density(self, x: Rows, noise: Noise, y: Tensor) -> Tensor:
        densities = [
            self._log_densities(means, stds, y[rows]).logsumexp(0)
            for rows, means, stds in self._normals(x, noise)
        ]
        return torch.cat(densities) - math.log(len(self.posteriors))

    @torch.no_grad()
    def draws(self, x: Rows, count: int, random: np.random.Generator) -> Tensor:
        """Of shape (n_rows, count). Each is from one component."""
        chosen = np.zeros(count, int)
        if len(self.posteriors) > 1:
            chosen = random.integers(len(self.posteriors), size=count)
        draws = torch.empty(len(x), count, dtype=torch.float64, device=x.device)
        for number, (posterior, _) in enumerate(self._components()):
            if len(own := np.flatnonzero(chosen == number)):
                each = self._predictive(quickest.for_draws(posterior, x))
                draws[:, own] = self._link(posterior).inverse(each.draws(x, len(own), random))
        return draws

    def functions(self, count: int, random: np.random.Generator) -> Functions:
        """Each is from one component."""
        chosen, groups = random.integers(len(self.posteriors), size=count), []
        for number, each in enumerate(self.posteriors):
            if len(own := np.flatnonzero(chosen == number)):
                draws = posterior_draws(
                    each, self._factors(each), self.uncertain_mean, len(own), random
                )
                groups.append((each, own, draws))

        @torch.no_grad()
        def evaluate(x: Rows) -> Tensor:
            values = torch.empty(len(x), count, dtype=torch.float64, device=x.device)
            for rows in spans(len(x), 1 + _BATCH_ENTRIES // (count + x.shape[1])):
                for posterior, own, draws in groups:
                    values[rows, own] = self._link(posterior).inverse(draws(take_rows(x, rows)))
            return values

        return evaluate

    @torch.no_grad()
    def gradient(self, x: Tensor, with_variances: bool) -> tuple[Tensor, Tensor]:
        """The means and variances of the derivatives, each of the shape of x."""
        derivatives.require_derivative(self.posteriors[0].gp.kernel, with_variances)
        return _pooled(
            derivatives.moments(each, x, self._link(posterior), with_variances)
            for posterior, each in self._components()
        )

    @torch.no_grad()
    def terms(self, x: Rows, with_variances: bool) -> tuple[Tensor, Tensor]:
        """Means and variances of shape (n_rows, n_terms), on the warped scale."""

        def moments(posterior: Posterior) -> tuple[Tensor, Tensor]:
            factors = cache(partial(self._factors, posterior))
            terms = (
                posterior.predictive(kernel, None, posterior, factors, self.uncertain_mean, number)
                for number, kernel in enumerate(posterior.gp.kernel.terms())
            )
            if not with_variances:
                means = torch.stack([term.mean(x) for term in terms], 1)
                return means, torch.zeros_like(means)
            pairs = zip(*(term.mean_and_variance(x) for term in terms), strict=True)
            means, variances = (torch.stack(each, 1) for each in pairs)
            return means, variances

        return _pooled(map(moments, self.posteriors))

    @torch.no_grad()
    def leave_one_out(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each observation's mean and variance given only the others.

        The hyperparameters were drawn with that observation's help. Weighting each draw by one over
        the density that it gave the observation takes the help away (Gelfand, 1996).
        """
        normals = [self._left_out(each) for each in self.posteriors]
        means = torch.stack([mean for mean, _, _ in normals])
        variances = torch.stack([variance for _, variance, _ in normals])
        weights = (-TEMPERING * self._log_densities(means, variances.sqrt(), y)).softmax(0)
        pairs = zip(self.posteriors, normals, strict=True)
        moments = (self._moments(posterior, *each) for posterior, each in pairs)
        means, variances = map(torch.stack, zip(*moments, strict=True))
        mean = (weights * means).sum(0)
        return mean, (weights * (variances + (means - mean).square())).sum(0)

    # From one component's normal distribution to that of y.

    def _moments(
        self, posterior: Posterior, mean: Tensor, variance: Tensor, noise: Noise
    ) -> tuple[Tensor, Tensor]:
        return posterior.gp.warp.moments(mean, variance + noise(posterior))

    def _covariance(
        self, posterior: Posterior, mean: Tensor, covariance: Tensor, noise: Noise
    ) -> Tensor:
        covariance.diagonal().add_(noise(posterior))
        return posterior.gp.warp.covariance(mean, covariance)

    def _link(self, posterior: Posterior) -> Warp:
        """Whose inverse takes f to the units of y."""
        return posterior.gp.warp

    def _left_out(self, posterior: Any) -> tuple[Tensor, Tensor, Noise]:
        """Each row's normal given the others, and the noise that it still lacks."""
        mean, variance = posterior.leave_one_out(self._factors(posterior), self.uncertain_mean)
        return mean, variance, no_noise

    @property
    def _warps(self) -> list[Warp]:
        return [posterior.gp.warp for posterior in self.posteriors]

    def _components(self) -> Iterator[tuple[Posterior, Predictive]]:
        several = len(self.posteriors) > 1
        with (
            progress.task("Predicting", len(self.posteriors)) if several else nullcontext() as task
        ):
            for each in self.posteriors:
                yield each, self._predictive(each)
                if task:
                    task.advance()

    def _predictive(self, posterior: Posterior) -> Predictive:
        gp, factors = posterior.gp, cache(partial(self._factors, posterior))
        return posterior.predictive(gp.kernel, gp.mean, posterior, factors, self.uncertain_mean)

    def _factors(self, posterior: Posterior) -> Factors:
        factors = posterior.kept_factors or posterior.factorise()
        if keeps_factors(len(self.posteriors), len(posterior.centres)):
            posterior.kept_factors = factors
        return factors

    def _normals(
        self, x: Rows, noise: Noise, copies: int = 1
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For batches of rows, each component's means and standard deviations before warping."""
        for rows in spans(len(x), _BATCH_ENTRIES // (len(self.posteriors) * copies)):
            means, variances = [], []
            for posterior, each in self._components():
                mean, variance = each.mean_and_variance(take_rows(x, rows))
                means.append(mean)
                own = noise(posterior)
                variances.append(variance + (own[rows] if isinstance(own, Tensor) else own))
            yield rows, torch.stack(means), torch.stack(variances).sqrt().clamp_min(1e-150)

    def _all_normals(self, x: Rows, noise: Noise) -> tuple[Tensor, Tensor]:
        _, means, stds = zip(*self._normals(x, noise), strict=True)
        return torch.cat(means, 1), torch.cat(stds, 1)

    def _log_densities(self, means: Tensor, stds: Tensor, y: Tensor) -> Tensor:
        z = torch.stack([warp(y) for warp in self._warps])
        jacobians = torch.stack([warp.log_derivative(y) for warp in self._warps])
        densities = (
            jacobians - ((z - means) / stds).square() / 2 - (stds * math.sqrt(2 * math.pi)).log()
        )
        return densities.where(y > 0, -math.inf) if self._warps[0].needs_positive else densities

    @torch.no_grad()
    def _warped_cdf(self, means: Tensor, stds: Tensor, y: NDArray, rows: NDArray) -> NDArray:
        values, where = means.new_tensor(y), torch.from_numpy(rows.astype(int))
        z = torch.stack([warp(values) for warp in self._warps])
        if self._warps[0].needs_positive:
            z = z.where(values >= 0, -math.inf)
        return torch.special.ndtr((z - means[:, where]) / stds[:, where]).mean(0).numpy(force=True)

    @torch.no_grad()
    def _quantiles(self, means: Tensor, stds: Tensor, probabilities: NDArray) -> Tensor:
        scores = means.new_tensor(ndtri(probabilities))
        each = zip(self._warps, means[..., None] + stds[..., None] * scores, strict=True)
        own = torch.stack([warp.inverse(z) for warp, z in each]).numpy(force=True)
        cdf = partial(self._warped_cdf, means, stds)
        return means.new_tensor(mixed_quantiles(cdf, own, probabilities))


def mixed_quantiles(
    cdf: Callable[[NDArray, NDArray], NDArray], own: NDArray, probabilities: NDArray
) -> NDArray:
    """A mixture's quantiles, which lie between its components' ``own``, stacked on a first axis."""
    low, high = own.min(0), own.max(0)
    rows, columns = np.nonzero(low < high)
    if len(rows):
        bracket = low[rows, columns], high[rows, columns]
        found = find_root(
            lambda y, rows, probability: cdf(y, rows) - probability,
            bracket,
            args=(rows, probabilities[columns]),
            # With only a relative tolerance, a root at 0 would take a thousand halvings.
            tolerances={
                "fatol": 1e-13,
                "xrtol": 1e-14,
                "xatol": 1e-16 * np.abs(bracket).max(0).min(),
            },
        )
        # No root is bracketed if the lower end already holds enough, as y = 0 can.
        at_end = np.where(found.f_bracket[0] >= 0, *bracket)
        low[rows, columns] = np.where(found.success, found.x, at_end)
    return low


def keeps_factors(n_posteriors: int, n_centres: int) -> bool:
    return n_posteriors == 1 or 8 * n_posteriors * n_centres**2 <= _KEPT_FACTOR_BYTES


def _pooled(moments: Iterator[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The mean and variance of an equal mixture, by Welford's updates, which do not cancel."""
    (mean, total), count = next(moments), 1
    for own_mean, own_variance in moments:
        count += 1
        change = own_mean - mean
        mean = mean + change / count
        total = total + own_variance + change * (own_mean - mean)
    return mean, total / count
