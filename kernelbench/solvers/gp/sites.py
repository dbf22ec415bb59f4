"""Any likelihood, through a Gaussian *site* for each row: a stand-in target and noise variance.

An inference for Gaussian noise does all the algebra. All the sites are updated at once from what it
says of f, until they agree with it. At that fixed point the gradient of the evidence in the kernel
and the mean is that of the Gaussian fit to the sites.

With exact inference this is expectation propagation (Minka, 2001): a site gives f the mean and
variance that the true likelihood would, beside all the other sites. With inducing rows the sites
maximise the variational bound instead (Khan and Lin, 2017), of which Titsias's is a case.

A heavy tail can ask for a negative precision. It gets almost none, and the right mean.
"""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from kernelbench import progress
from kernelbench.kernels.gradients import backward
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import as_tensor
from kernelbench.solvers.gp.inference import GaussianInference
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.observations import NonGaussian
from kernelbench.solvers.gp.posterior import Posterior

#: Sites have converged when an update would move f by less than this many standard deviations. The
#: evidence is stationary in them, so a search needs less.
_TOLERANCE, _SEARCH_TOLERANCE = 1e-6, 3e-3
_MOST_SWEEPS, _MOST_SEARCH_SWEEPS = 500, 60
#: In those units, the moves from which the user is told, and from which the sites are of no use.
_WORTH_A_WARNING, _UNSETTLED = 1e-2, 1.0
#: The share of an update that is taken. It is cut whenever the updates grow.
_DAMPING, _LEAST_DAMPING = 0.85, 0.05
#: A site's precision is at least this share of that which f has without it.
_LEAST_PRECISION = 1e-6


class _NaturalParameters(NamedTuple):
    precisions: Tensor
    #: Each site's precision times its mean.
    shifts: Tensor


class _FixedPoint(NamedTuple):
    #: The data, with the sites' means as the target.
    data: Sample
    #: Of f at each row: without the row's own site, if the inference leaves it out.
    mean: Tensor
    variance: Tensor
    #: How far another update would move f, in standard deviations.
    change: float


@torch.no_grad()
def starting_targets(likelihood: NonGaussian, y: Tensor) -> Tensor:
    """Rough values of f, with any outliers pulled in so that they do not set its scale."""
    rough = likelihood.rough_latent(y)
    low, high = rough.sort().values[[len(y) // 8, -1 - len(y) // 8]]
    return rough.clamp(2 * low - high, 2 * high - low) if high > low else rough


class Sites:
    """Each evaluation starts from the last one's sites, as long as the data are the same."""

    def __init__(self, inner: GaussianInference) -> None:
        self._inner = inner
        self._data: Sample | None = None

    def learnables(self) -> list[Learnable]:
        return self._inner.learnables()

    def evidence(self, gp: GP, data: Sample) -> float:
        found = self._converge(gp, data, _SEARCH_TOLERANCE, _MOST_SEARCH_SWEEPS)
        # Sites that are far from agreeing give a value that means nothing, so a search turns back.
        if not found.change < (_UNSETTLED if self._has_settled else math.inf):
            return math.nan
        correction = self._correction(gp.likelihood, found)
        backward([correction], [correction.new_ones(())])
        return self._inner.evidence(gp, found.data) + correction.item()

    @torch.no_grad()
    def condition(self, gp: GP, data: Sample) -> Posterior:
        found = self._converge(gp, data, _TOLERANCE, _MOST_SWEEPS)
        if not math.isfinite(found.change):
            raise ValueError("Inference diverged: the likelihood gives NaN or 0 near the data")
        if found.change > _WORTH_A_WARNING:
            warnings.warn(
                f"Inference did not converge in {_MOST_SWEEPS} sweeps: some rows' f still moves by "
                f"{found.change:.2g} standard deviations. The posterior may have several modes.",
                ConvergenceWarning,
                stacklevel=2,
            )
        posterior = self._inner.condition(gp, found.data)
        posterior.log_likelihood += self._correction(gp.likelihood, found).item()
        return posterior

    @torch.no_grad()
    def _converge(self, gp: GP, data: Sample, tolerance: float, most: int) -> _FixedPoint:
        likelihood: Any = gp.likelihood
        if self._data is not data:
            self._data, self._y = data, as_tensor(data.y).to(data.x.device)
            targets, likelihood.largest = starting_targets(likelihood, self._y), float(data.y.max())
            precisions = torch.full_like(targets, 2 / (targets.var(correction=0).item() or 2.0))
            self._state = _NaturalParameters(precisions, precisions * targets)
            self._has_settled = False
        state, damping, last = self._state, _DAMPING, math.inf
        for sweep in range(most):
            progress.checkpoint()
            likelihood.site_variances = 1 / state.precisions
            means = (state.shifts / state.precisions).numpy(force=True)
            stand_in = replace(data, y=means, origin=None)
            mean, variance = self._inner.latent(gp, stand_in, same_kernel=sweep > 0)
            wanted, change = self._update(likelihood, state, mean, variance)
            if not tolerance < change < math.inf or sweep == most - 1:
                break
            damping = min(damping * 1.1, _DAMPING) if change < last else damping * 0.6
            damping, last = max(damping, _LEAST_DAMPING), change
            state = _NaturalParameters(
                *(old.lerp(new, damping) for old, new in zip(state, wanted, strict=True))
            )
        if change < _UNSETTLED:  # A search's wild step must not spoil the start of the next.
            self._state, self._has_settled = state, True
        return _FixedPoint(stand_in, mean, variance, change)

    def _update(
        self, likelihood: NonGaussian, state: _NaturalParameters, mean: Tensor, variance: Tensor
    ) -> tuple[_NaturalParameters, float]:
        """The sites that the likelihood asks for, and how far they would move f."""
        precision = 1 / variance
        if self._inner.leaves_out:
            _, mean_after, variance_after = likelihood.tilted(self._y, mean, variance)
            own = torch.maximum(1 / variance_after - precision, _LEAST_PRECISION * precision)
            wanted = _NaturalParameters(own, own * mean_after + precision * (mean_after - mean))
            mean, variance = mean_after, 1 / (precision + torch.minimum(own, state.precisions))
        else:
            _, gradient, curvature = likelihood.expected(self._y, mean, variance)
            own = torch.maximum(-curvature, _LEAST_PRECISION * precision)
            wanted = _NaturalParameters(own, own * mean + gradient)
        in_precision = wanted.precisions - state.precisions
        in_mean = (wanted.shifts - state.shifts - in_precision * mean) * variance.sqrt()
        return wanted, torch.maximum((in_precision * variance).abs(), in_mean.abs()).max().item()

    def _correction(self, likelihood: Any, found: _FixedPoint) -> Tensor:
        """What the true likelihood adds to the evidence, less what the sites do."""
        _, mean, variance, _ = found
        squares = (as_tensor(found.data.y).to(mean) - mean).square()
        noise = likelihood.site_variances
        if self._inner.leaves_out:
            true, noise = likelihood.tilted(self._y, mean, variance)[0], noise + variance
        else:
            true, squares = likelihood.expected(self._y, mean, variance)[0], squares + variance
        return (true + (squares / noise + (2 * math.pi * noise).log()) / 2).sum()
