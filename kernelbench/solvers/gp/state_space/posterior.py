"""A posterior that is held as a Kalman filter, behind the interface of the dense one."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kernelbench.kernels.markov import Term
from kernelbench.kernels.sample import Sample
from kernelbench.linalg import cholesky
from kernelbench.linalg.rows import Rows
from kernelbench.linalg.tiles import ALL
from kernelbench.solvers.gp.exact import ExactPosterior
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Factors, Predictive
from kernelbench.solvers.gp.state_space import smoothing
from kernelbench.solvers.gp.state_space.filter import Filter, Purpose
from kernelbench.solvers.gp.state_space.steps import Steps
from kernelbench.solvers.gp.state_space.system import System


class Ordered:
    """Training rows as the steps of a system, and the way between their order and that of time."""

    def __init__(self, form: list[Term], x: Tensor) -> None:
        self.system, rows = System(form), x.numpy()
        times = rows[:, self.system.column]
        self._order = None if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")
        self.steps = Steps(self.system, self.in_time(x))

    def in_time(self, by_row: Tensor) -> NDArray:
        values = by_row.numpy(force=True)
        return values if self._order is None else values.take(self._order, 0)

    def by_row(self, in_time: NDArray) -> Tensor:
        if self._order is None:
            return torch.from_numpy(in_time)
        values = np.empty_like(in_time)
        values[self._order] = in_time
        return torch.from_numpy(values)

    @torch.no_grad()
    def filtered(
        self, gp: GP, data: Sample, columns: Tensor, purpose: Purpose, jitter: float = 0.0
    ) -> tuple[Filter, float]:
        """And all the jitter that it took, which is tried as in dense algebra."""
        values = self.system.present_values()[0]
        Y, noises = self.in_time(columns), self.in_time(gp.likelihood.variances(data))
        scale = 0.0
        for relative in cholesky.RELATIVE_JITTERS:
            # Without noise, a repeated time leaves a variance that is only rounding error.
            is_doubtful = not jitter and not noises.all()
            if relative or is_doubtful:
                scale = scale or gp.kernel.diagonal(data.x).mean().item() or 1.0
            total = jitter + relative * scale
            found = Filter(self.steps, values, Y, noises + total if total else noises, purpose)
            if found.least_variance > (1e-16 * scale if is_doubtful else 0):
                return found, total
        raise cholesky.NotPositiveDefiniteError()


class FilterFactors(Factors):
    """It is its own triangle, since the filter applies the inverse of C's Cholesky factor."""

    def __init__(self, rows: Ordered, filtered: Filter, mean_fit: MeanFit) -> None:
        self.rows, self.filtered, self.mean_fit = rows, filtered, mean_fit
        forms = torch.from_numpy(filtered.forms)
        self.basis_precision, self.combination = forms[1:, 1:], mean_fit.combination(forms)

    @property
    def triangles(self) -> list[tuple[int, Any]]:  # type: ignore[override]
        return [(-1, self)]

    @cached_property
    def solved(self) -> Tensor:
        """C⁻¹ times the mean fit's columns. It takes a backward pass, which a forecast does not."""
        return self.rows.by_row(self.filtered.solution.weights)

    @property
    def basis_weights(self) -> Tensor:  # type: ignore[override]
        return self.solved[:, 1:]

    def whiten(self, rows: Tensor) -> Tensor:
        columns = np.ascontiguousarray(self.rows.in_time(rows.T))
        return torch.from_numpy(self.filtered.whitened(columns)).T

    def solve(self, columns: Tensor) -> Tensor:
        own, Y = self.filtered, self.rows.in_time(columns)
        return self.rows.by_row(
            Filter(own.steps, own.values, Y, own.noises, "smoothing").solution.weights
        )

    def inverse_diagonal(self) -> Tensor:
        return self.rows.by_row(self.filtered.solution.precisions)


class FilteredPredictive(Predictive):
    """By the smoother. Before a process's origin there is no state, and the formulas serve."""

    def mean(self, x: Rows) -> Tensor:
        return self.mean_and_variance(x)[0]

    @torch.no_grad()
    def mean_and_variance(self, x: Rows) -> tuple[Tensor, Tensor]:
        x, factors = x[ALL], self._factors()
        if (is_early := self._is_early(x)).any():
            mean, variance = x.new_empty(2, len(x))
            mean[is_early], variance[is_early] = super().mean_and_variance(x[is_early])
            if not is_early.all():
                mean[~is_early], variance[~is_early] = self.mean_and_variance(x[~is_early])
            return mean, variance
        mean, variance, by_mean = self._smoothed(x, factors)
        return mean, variance + by_mean.square().sum(1)

    @torch.no_grad()
    def covariance(self, x: Rows) -> Tensor:
        if self._is_early(x := x[ALL]).any():
            return super().covariance(x)
        self._require_memory(x, 0)
        factors = self._factors()
        found = torch.from_numpy(smoothing.covariance(factors.filtered, x.numpy()))
        by_mean = self._smoothed(x, factors)[2]
        found.addmm_(by_mean, by_mean.T).diagonal().clamp_min_(0)
        return found

    @torch.no_grad()
    def draws(self, x: Rows, count: int, random: np.random.Generator) -> Tensor:
        if self._is_early(x := x[ALL]).any():
            return super().draws(x, count, random)
        smoothing.require_memory(len(x), count)
        mean, _, by_mean = self._smoothed(x, factors := self._factors())
        (own,) = smoothing.departures([factors.filtered], x.numpy(), [count], random)
        normal = torch.from_numpy(random.standard_normal((by_mean.shape[1], count)))
        return torch.from_numpy(own).add_(mean[:, None]).addmm_(by_mean, normal)

    def _factors(self) -> Any:
        assert self.factors is not None
        return self.factors()

    def _is_early(self, x: Tensor) -> Tensor:
        system = self._factors().rows.system
        return x[:, system.column] < system.origin

    def _smoothed(self, x: Tensor, factors: FilterFactors) -> tuple[Tensor, Tensor, Tensor]:
        """The mean; the variance if the prior mean were known; and a root of what that adds."""
        means, variances = smoothing.moments([factors.filtered], x.numpy(), self._mask(factors))
        explained = torch.from_numpy(means[0, :, 0])
        mean = self._prior_mean(x) + explained @ factors.combination
        by_mean = x[:, :0]
        if self.uncertain_mean and len(factors.basis_precision):
            by_mean = self._mean_correction(factors, x, explained[:, 1:])
        return mean, torch.from_numpy(variances[0, :, 0]), by_mean

    def _mask(self, factors: FilterFactors) -> NDArray | None:
        """Of the states that belong to this term. A sum's form lists those of its terms in turn."""
        if self.term is None or self.posterior is None:
            return None
        system, columns = factors.rows.system, list(range(self.posterior.data.x.shape[1]))
        each = self.posterior.gp.kernel.terms()[: self.term + 1]
        ends = np.cumsum([0, *(len(term.state_space(columns) or ()) for term in each)])
        mask = np.zeros((1, system.sizes.states))
        mask[0, np.concatenate(system.states_of_term[ends[-2] : ends[-1]])] = 1
        return mask


class FilteredPosterior(ExactPosterior):
    """Its weights are found when they are first needed."""

    predictive = FilteredPredictive

    def __init__(
        self,
        gp: GP,
        data: Sample,
        weights: Tensor | None,
        log_likelihood: float,
        jitter: float,
        kept_factors: Factors | None = None,
    ) -> None:
        self.gp, self.data, self._weights = gp, data, weights
        self.log_likelihood, self.jitter, self.kept_factors = log_likelihood, jitter, kept_factors

    @property
    def weights(self) -> Tensor:  # type: ignore[override]
        if self._weights is None:
            factors: Any = self.kept_factors or self.factorise()
            self._weights = factors.solved @ factors.combination
        return self._weights

    @torch.no_grad()
    def factorise(self) -> Factors:
        gp, x = self.gp, self.data.x[ALL]
        rows = Ordered(gp.kernel.state_space(list(range(x.shape[1]))) or [], x)
        mean_fit = MeanFit(gp.mean, gp.warp, self.data)
        filtered, _ = rows.filtered(gp, self.data, mean_fit.targets()[0], "likelihood", self.jitter)
        return FilterFactors(rows, filtered, mean_fit)
