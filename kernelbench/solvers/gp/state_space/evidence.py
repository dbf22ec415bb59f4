"""The marginal likelihood by a Kalman filter, for a zero mean and constant noise."""

import math
from typing import Any

import numpy as np

from kernelbench import progress
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.state_space.system import Steps, System


class FilteredEvidence:
    """For one model, whose kernel has this system, on the rows of these steps or the first few."""

    def __init__(self, system: System, steps: Steps) -> None:
        self._system, self._steps = system, steps
        self._raws: list[Any] = []

    def learnables(self) -> list[Learnable]:
        return []

    def logs(self, gp: GP) -> Any:
        """The model's present hyperparameters, as the system takes them."""
        if not self._raws:
            # An objective keeps the parameters in one place, so views of them stay good.
            raws = [getattr(kernel, f"raw_{name}") for kernel, name in self._system.fields]
            raws.append(gp.likelihood.raw_noise)
            self._raws = [raw.detach().numpy().reshape(()) for raw in raws]
            self._gradients = [
                (j, raw.grad.numpy()) for j, raw in enumerate(raws) if raw.requires_grad
            ]
            self._starts = self._system.logs(gp.likelihood.variance) - self._raws
        return self._starts + self._raws

    def evidence(self, gp: GP, data: Sample) -> float:
        progress.checkpoint()
        logs = self.logs(gp)
        if logs.max() > 100:
            return math.nan
        (gaps, gap_before, H), n = self._steps, len(data.y)
        value, gradient = self._system.likelihood(logs, Steps(gaps, gap_before[:n], H[:n]), data.y)
        for position, view in self._gradients:
            np.add(view, gradient[position], out=view)
        return value
