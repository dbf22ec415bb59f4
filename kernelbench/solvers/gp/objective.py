"""What learning maximises, as a function of one vector."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench.kernels.learnable import learnables
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp.exact import Exact
from kernelbench.solvers.gp.inference import Inference
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Predictive

#: The rows and the simulated targets that measure a parameter's units. Being right to within a
#: factor of two is enough.
_PROBE_ROWS, _PROBES = 200, 8


class Objective:
    """The evidence plus the log priors.

    Each array has an entry for each number that is learned. A point holds the raw parameters.
    """

    def __init__(self, gp: GP, data: Sample, inference: Inference) -> None:
        self.gp, self.data, self.inference = gp, data, inference
        by_least_squares = MeanFit(gp.mean, data).parameters
        self._learnables = [
            *learnables(gp.kernel, data),
            *([] if by_least_squares else learnables(gp.mean, data)),
            *inference.learnables(),
            *gp.likelihood.learnables(),
        ]
        self._priors = list(gp.named_priors())
        self.start = self._flat([each.raw.numpy(force=True) for each in self._learnables])
        self.names, self.roles, self.lower, self.upper, self.from_data = (
            self._flat([getattr(each, name) for each in self._learnables])
            for name in ("name", "role", "lower", "upper", "from_data")
        )
        self.step = self._flat([each.step or np.nan for each in self._learnables])
        #: These have no bounds, unless the user gave some.
        self.in_users_units = np.isnan(self.step)
        if self.in_users_units.any():
            self.step = np.where(self.in_users_units, self._measured_steps(), self.step)

    def assign(self, point: NDArray) -> None:
        pieces = torch.from_numpy(point).split([each.raw.numel() for each in self._learnables])
        for each, piece in zip(self._learnables, pieces, strict=True):
            each.raw.data.copy_(piece.view_as(each.raw))
            each.raw.grad = None

    @torch.enable_grad()
    def __call__(self, point: NDArray) -> tuple[float, NDArray]:
        """The value and its gradient."""
        self.assign(point)
        value = self.inference.evidence(self.gp, self.data)
        for _, module, prior, closure, _ in self._priors:
            if not prior.support.check(closure(module)).all():
                return -math.inf, np.zeros_like(point)
            log_prior = prior.log_prob(closure(module)).sum()
            value += log_prior.item()
            if log_prior.requires_grad:
                log_prior.backward()
        return value, _gradient(self._learnables)

    def _flat(self, values: list) -> NDArray:
        shapes = (each.raw.shape for each in self._learnables)
        flat = [np.broadcast_to(v, shape).ravel() for v, shape in zip(values, shapes, strict=True)]
        return np.concatenate(flat) if flat else np.zeros(0)

    @torch.enable_grad()
    def _measured_steps(self) -> NDArray:
        """Steps over which each parameter has a Fisher information of 1 for each row.

        That information is the variance of the gradient, on targets drawn from the model itself.
        """
        random = np.random.default_rng(0)
        data = self.data.subset(np.sort(random.permutation(len(self.data))[:_PROBE_ROWS]))
        gp, twins = copy.deepcopy((self.gp, self._learnables))
        draws = Predictive(gp.kernel, gp.mean).draws(data.x, _PROBES, random).numpy(force=True)
        noise = gp.likelihood.variances(data).sqrt().numpy(force=True)
        information = np.zeros_like(self.start)
        for draw in draws.T:
            gp.zero_grad()
            Exact().evidence(gp, replace(data, y=draw + random.normal(0, noise)))
            information += _gradient(twins) ** 2 / (_PROBES * len(data))
        return np.where(information > 0, information, 1.0) ** -0.5


def _gradient(parameters: list[Learnable]) -> NDArray:
    raws = (each.raw for each in parameters)
    return np.concatenate(
        [np.zeros(r.numel()) if r.grad is None else r.grad.numpy(force=True).ravel() for r in raws]
    )
