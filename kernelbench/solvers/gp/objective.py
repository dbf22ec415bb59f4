"""The evidence and the user's own priors, as a function of one vector of raw parameters."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench.kernels.learnable import UserPrior, learnables, priors_of
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp.exact import Exact
from kernelbench.solvers.gp.inference import Evidence
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Predictive
from kernelbench.solvers.gp.varying import LearnedVaryingNoise
from kernelbench.solvers.gp.warps import Warp

#: The rows and the simulated targets that measure a parameter's units. Being right to within a
#: factor of two is enough.
_PROBE_ROWS, _PROBES = 200, 8


class Objective:
    """Each array has an entry for each number that is learned.

    The model's parameters become views of one vector, and their gradients of another, so that
    setting and reading them costs the same however many there are.
    """

    #: A search ends when two iterations gain less than this.
    tolerance = 5e-3

    def __init__(self, gp: GP, data: Sample, inference: Evidence) -> None:
        self.gp, self.data, self.inference = gp, data, inference
        by_least_squares = MeanFit(gp.mean, gp.warp, data).parameters
        self.learnables = [
            *learnables(gp.kernel, data),
            *([] if by_least_squares else learnables(gp.mean, data)),
            *gp.warp.learnables(),
            *inference.learnables(),
            *gp.likelihood.learnables(),
        ]
        self._priors = priors_of(gp)
        self.start = self._flat([each.raw.numpy(force=True) for each in self.learnables])
        self.names, self.roles, self.lower, self.upper, self.from_data, self.has_prior = (
            self._flat([getattr(each, name) for each in self.learnables])
            for name in ("name", "role", "lower", "upper", "from_data", "has_prior")
        )
        self.step = self._flat([each.step or np.nan for each in self.learnables])
        #: These have no bounds, unless the user gave some.
        self.in_users_units = np.isnan(self.step)
        #: Those that restarts and averaging leave alone, since there are many and all are settled.
        self.is_auxiliary = np.isin(self.roles, ["inducing", "noise shape"])
        #: Those that it is a fault to end on.
        self.has_own_bounds = ~self.in_users_units
        if self.in_users_units.any():
            self.step = np.where(self.in_users_units, self._measured_steps(), self.step)

        self._point = torch.tensor(self.start, device=data.x.device)
        self._gradient = torch.zeros_like(self._point)
        sizes = [each.raw.numel() for each in self.learnables]
        views = zip(self._point.split(sizes), self._gradient.split(sizes), strict=True)
        for each, (value, gradient) in zip(self.learnables, views, strict=True):
            each.raw.data, each.raw.grad = value.view_as(each.raw), gradient.view_as(each.raw)

    def assign(self, point: NDArray) -> None:
        self._point.copy_(torch.from_numpy(point))

    def __call__(self, point: NDArray, tempering: float | None = None) -> tuple[float, NDArray]:
        """The value and its gradient.

        With ``tempering``, the evidence is raised to that power, and priors count as densities of
        the raw parameters, which is what a sampler needs.
        """
        self.assign(point)
        self._gradient.zero_()
        with torch.enable_grad():
            value = self.inference.evidence(self.gp, self.data)
            if tempering is not None:
                value *= tempering
                self._gradient.mul_(tempering)
            if isinstance(self.gp.likelihood, LearnedVaryingNoise):
                (log_prior := self.gp.likelihood.log_prior()).backward()
                value += log_prior.item()
            for prior in self._priors:
                value += _log_prior(prior, of_raw=tempering is not None)
        return value, self._gradient.numpy(force=True).copy()

    def _flat(self, values: list) -> NDArray:
        shapes = (each.raw.shape for each in self.learnables)
        flat = [np.full(shape, value).ravel() for value, shape in zip(values, shapes, strict=True)]
        return np.concatenate(flat) if flat else np.zeros(0)

    @torch.enable_grad()
    def _measured_steps(self) -> NDArray:
        """Steps over which each parameter has a Fisher information of 1 for each row.

        That information is the variance of the gradient, on targets drawn from the model itself.
        """
        random = np.random.default_rng(0)
        data = self.data.subset(np.sort(random.permutation(len(self.data))[:_PROBE_ROWS]))
        gp, twins = copy.deepcopy((self.gp, self.learnables))
        raws: list[Any] = [each.raw for each in twins]
        gp.warp = Warp()
        draws = Predictive(gp.kernel, gp.mean).draws(data.x, _PROBES, random).numpy(force=True)
        noise = gp.likelihood.variances(data).sqrt().numpy(force=True)
        information = np.zeros_like(self.start)
        for draw in draws.T:
            for raw in raws:
                raw.grad = torch.zeros_like(raw)
            Exact().evidence(gp, replace(data, y=draw + random.normal(0, noise)))
            gradient = self._flat([raw.grad.numpy(force=True) for raw in raws])
            information += gradient**2 / (_PROBES * len(data))
        return np.where(information > 0, information, 1.0) ** -0.5


def _log_prior(each: UserPrior, of_raw: bool) -> float:
    """Adds to the gradient."""
    value = each.closure(each.module)
    if not each.prior.support.check(value).all():
        return -math.inf
    total = each.prior.log_prob(value).sum()
    if of_raw and [raw.numel() for raw in each.parameters] == [value.numel()]:
        (jacobian,) = torch.autograd.grad(value.sum(), each.parameters, create_graph=True)
        total = total + jacobian.abs().log().sum()
    if total.requires_grad:
        total.backward()
    return total.item()
