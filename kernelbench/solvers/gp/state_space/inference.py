"""Exact inference by a Kalman filter, with any mean, warp and noise.

The mathematics is that of ``exact.py``. The mean's basis is filtered as further targets, and W is
never formed: the backward pass gives the gradient for any columns in the place of α.
"""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kernelbench.kernels.gradients import backward
from kernelbench.kernels.markov import Term
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.tiles import ALL
from kernelbench.solvers.gp import exact
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.state_space.posterior import FilteredPosterior, FilterFactors, Ordered


class StateSpace:
    """Keeps its steps for as long as it is given the same model and rows, and as many states."""

    def __init__(self, integrate_mean: bool) -> None:
        self._integrate_mean, self._can_do_without_jitter = integrate_mean, False
        self._gp: GP | None = None
        self._data: Sample
        self._shape: list

    def using(self, form: list[Term]) -> Self:
        """That of the kernel of the next call."""
        self._form = form
        return self

    def evidence(self, gp: GP, data: Sample) -> float:
        rows, mean_fit = self._prepared(gp, data)
        columns, log_jacobian = mean_fit.targets()
        filtered, jitter = rows.filtered(gp, data, columns, "gradient")
        if jitter and self._can_do_without_jitter and gp.likelihood.is_learned:
            return math.nan  # A search would let it stand in for the noise, which it has to find.
        self._can_do_without_jitter |= not jitter
        forms = torch.from_numpy(filtered.forms)
        mixing = mean_fit.combination(forms)[:, None]
        value = filtered.log_likelihood(mixing.numpy()[:, 0]) + log_jacobian.item()
        if self._integrate_mean and len(forms) > 1:
            volume, more = exact.integrated_mean(forms, torch.eye(len(forms)).to(forms))
            value, mixing = value + volume, torch.cat([mixing, more], 1)
        if not math.isfinite(value):
            return math.nan
        in_values, (weights, precisions) = filtered.gradient(
            mixing.numpy() if len(forms) > 1 else None
        )
        if fields := rows.system.fields:
            logs = torch.stack([field.read() for field in fields]).log()
            backward([logs], [torch.from_numpy(in_values.dot(rows.system.present_values()[1]))])
        in_variances = (np.einsum("tc,tc->t", weights, weights) - precisions) / 2
        gp.likelihood.backward(data, rows.by_row(in_variances))
        if columns.requires_grad:
            in_target = -rows.by_row(weights[:, 0])
            backward([columns[:, 0], log_jacobian], [in_target, log_jacobian.new_ones(())])
        return value

    @torch.no_grad()
    def condition(self, gp: GP, data: Sample) -> FilteredPosterior:
        rows, mean_fit = self._prepared(gp, data)
        columns, log_jacobian = mean_fit.targets()
        filtered, jitter = rows.filtered(gp, data, columns, "likelihood")
        factors = FilterFactors(rows, filtered, mean_fit)
        mean_fit.keep(factors.combination)
        value = filtered.log_likelihood(factors.combination.numpy()) + log_jacobian.item()
        return FilteredPosterior(gp.snapshot(), data, None, value, jitter, factors)

    @torch.no_grad()
    def latent(self, gp: GP, data: Sample, same_kernel: bool) -> tuple[Tensor, Tensor]:
        rows, mean_fit = self._prepared(gp, data)
        columns = mean_fit.targets()[0]
        filtered, _ = rows.filtered(gp, data, columns, "smoothing")
        solved, precision = map(rows.by_row, filtered.solution)
        return exact.cavities(gp, data, mean_fit, solved, precision, self._integrate_mean)

    def _prepared(self, gp: GP, data: Sample) -> tuple[Ordered, MeanFit]:
        is_same = self._gp is gp and self._data.x is data.x
        if not is_same:
            self._mean_fit = MeanFit(gp.mean, gp.warp, data)
        elif self._data is not data:
            self._mean_fit = self._mean_fit.for_target(data.y)
        shape = [(term.processes, [basis.size for basis in term.bases]) for term in self._form]
        if not (is_same and shape == self._shape):
            self._rows = Ordered(self._form, data.x[ALL])
        self._gp, self._data, self._shape = gp, data, shape
        return self._rows, self._mean_fit
