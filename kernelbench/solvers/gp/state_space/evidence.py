"""The marginal likelihood for a zero mean and constant noise, with no call to torch.

The forecaster evaluates a short series hundreds of times, and such calls would be most of the cost.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.state_space.filter import Filter
from kernelbench.solvers.gp.state_space.steps import Steps

_WHOLE = np.ones(1)


class FilteredEvidence:
    """For one model, without constraints, on the rows of these steps or the first few."""

    def __init__(self, steps: Steps) -> None:
        self._all, self._steps, self._system = steps, steps, steps.system
        self._raws: list[Any] = []

    def learnables(self) -> list[Learnable]:
        return []

    def logs(self, gp: GP) -> NDArray:
        """The model's present hyperparameters, as the system takes them, and then its noise."""
        if not self._raws:
            # An objective keeps the parameters in one place, so views of them stay good.
            raws = [getattr(field.kernel, f"raw_{field.name}") for field in self._system.fields]
            raws.append(gp.likelihood.raw_noise)
            self._raws = [raw.detach().numpy().reshape(()) for raw in raws]
            self._gradients = [
                (j, raw.grad.numpy()) for j, raw in enumerate(raws) if raw.requires_grad
            ]
            self._starts = np.append(self._system.logs(), math.log(gp.likelihood.variance))
            self._starts -= self._raws
        return self._starts + self._raws

    def evidence(self, gp: GP, data: Sample) -> float:
        logs, n = self.logs(gp), len(data.y)
        if logs.max() > 100:
            return math.nan
        if n != len(self._steps.x):
            self._steps = (
                self._all if n == len(self._all.x) else Steps(self._system, self._all.x[:n])
            )
        (values, jacobian), noise = self._system.values(logs[:-1]), math.exp(logs[-1])
        filtered = Filter(self._steps, values, data.y[:, None], np.full(n, noise), "gradient")
        if not math.isnan(value := filtered.log_likelihood(_WHOLE)):
            in_values, (weights, precisions) = filtered.gradient()
            in_noise = noise * (weights[:, 0].dot(weights[:, 0]) - precisions.sum()) / 2
            gradient = [*in_values.dot(jacobian).tolist(), in_noise]
            for position, view in self._gradients:
                np.add(view, gradient[position], out=view)
        return value
