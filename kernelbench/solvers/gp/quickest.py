"""Exact inference by a Kalman filter or by dense algebra, whichever is quicker.

The choice is made at each evaluation, since a periodic kernel's states depend on its lengthscale.
"""

import numpy as np
from gpytorch.means import Mean
from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.cholesky import NotPositiveDefiniteError
from kernelbench.linalg.rows import Rows, stack_rows
from kernelbench.linalg.tiles import ALL
from kernelbench.solvers.gp import exact
from kernelbench.solvers.gp.exact import Exact, ExactPosterior
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Posterior, Predictive
from kernelbench.solvers.gp.state_space import smoothing
from kernelbench.solvers.gp.state_space.choice import quicker_form
from kernelbench.solvers.gp.state_space.filter import Filter
from kernelbench.solvers.gp.state_space.inference import StateSpace
from kernelbench.solvers.gp.state_space.posterior import FilteredPosterior, Ordered

#: Dense draws at fewer rows take less time than loading the compiled filter does.
_FEWEST_DRAWN_ROWS = 2000


class Quickest:
    """``integrate_mean`` is as in ``Exact``."""

    leaves_out = True

    def __init__(self, integrate_mean: bool = False) -> None:
        self._dense, self._filter = Exact(integrate_mean), StateSpace(integrate_mean)
        self._has_filtered = False

    def evidence(self, gp: GP, data: Sample) -> float:
        return self._for(gp, data).evidence(gp, data)

    def condition(self, gp: GP, data: Sample) -> Posterior:
        return self._for(gp, data).condition(gp, data)

    def latent(self, gp: GP, data: Sample, same_kernel: bool) -> tuple[Tensor, Tensor]:
        return self._for(gp, data).latent(gp, data, same_kernel)

    def learnables(self) -> list[Learnable]:
        return []

    def _for(self, gp: GP, data: Sample) -> Exact | StateSpace:
        if form := quicker_form(gp.kernel, data.x):
            self._has_filtered = True
            return self._filter.using(form)
        if self._has_filtered:
            try:
                exact.require_memory(len(data), data.x.device)
            except MemoryError as error:  # A search then turns back.
                raise NotPositiveDefiniteError(str(error)) from None
        return self._dense


def restored(gp: GP, data: Sample, weights: Tensor, value: float, jitter: float) -> Posterior:
    """From what a file holds, which is the same for both."""
    kind = FilteredPosterior if quicker_form(gp.kernel, data.x) else ExactPosterior
    return kind(gp, data, weights, value, jitter)


def updated(posterior: Posterior, gp: GP, data: Sample) -> Posterior:
    """As ``Posterior.updated``, but more rows may change which is quicker."""
    if isinstance(posterior, ExactPosterior) and quicker_form(gp.kernel, data.x):
        return Quickest().condition(gp, data)
    if isinstance(posterior, FilteredPosterior):
        exact.require_memory(len(data), data.x.device)
        return Exact().condition(gp, data)
    return posterior.updated(gp, data)


def for_draws(posterior: Posterior, x: Rows) -> Posterior:
    """The same posterior as a filter, if that is the quicker to draw at so many rows."""
    if type(posterior) is not ExactPosterior or len(x) < _FEWEST_DRAWN_ROWS:
        return posterior
    gp, data = posterior.gp, posterior.data
    if not quicker_form(gp.kernel, stack_rows(data.x, x)):
        return posterior
    return FilteredPosterior(
        gp, data, posterior.weights, posterior.log_likelihood, posterior.jitter
    )


def prior_draws(
    kernel: Kernel, mean: Mean, x: Rows, count: int, random: np.random.Generator
) -> Tensor:
    form = quicker_form(kernel, x) if len(x) >= _FEWEST_DRAWN_ROWS else None
    if not form:
        return Predictive(kernel, mean).draws(x, count, random)
    smoothing.require_memory(len(x), count)
    rows = Ordered(form, x[ALL])
    values = rows.system.present_values()[0]
    unseen = Filter(rows.steps, values, np.zeros((len(x), 1)), np.full(len(x), np.inf), "smoothing")
    draws = smoothing.simulated(unseen, rows.steps, unseen.states[0].matrix, count, random)
    return rows.by_row(draws) + Predictive(kernel, mean).mean(x)[:, None]
