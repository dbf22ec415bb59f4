"""A fitted process as a GPyTorch model."""

import copy
import sys
import threading
from typing import Any

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from torch import Tensor

from kernelbench.solvers.gp.process import Process

# GPyTorch's settings are process-wide, so two threads must not enter and leave them crosswise.
_SETTINGS_LOCK = threading.RLock()


class ExactModel(gpytorch.models.ExactGP):
    """An ``ExactGP`` in the user's units, which solves by Cholesky at every size."""

    def __init__(self, process: Process) -> None:
        data, posterior = process.data, process.posterior
        super().__init__(data.x[:].clone(), data.y.clone(), _likelihood(process))
        self.covar_module = copy.deepcopy(posterior.kernel)
        self.mean_module = gpytorch.means.ZeroMean()
        if data.constant_mean:
            self.mean_module = gpytorch.means.ConstantMean().to(data.y)
            self.mean_module.raw_constant.data.fill_(posterior.constant)
        self.eval()

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(self.mean_module(x), self.covar_module(x))

    def __call__(self, *inputs: Tensor, **options: Any) -> MultivariateNormal:
        # Left alone, GPyTorch turns to conjugate gradients above 800 rows.
        with _SETTINGS_LOCK, gpytorch.settings.max_cholesky_size(sys.maxsize):
            return super().__call__(*inputs, **options)


def _likelihood(process: Process) -> gpytorch.likelihoods.Likelihood:
    noise = process.data.noise_variances(process.noise) + process.posterior.jitter
    if (noise == noise[0]).all():
        on_log_scale = gpytorch.constraints.Positive(torch.exp, torch.log)
        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=on_log_scale).to(
            noise
        )
        likelihood.raw_noise.data.copy_(noise[0].log())
        likelihood.raw_noise.requires_grad_(process.data.noise is None)
        return likelihood
    # The constructor would round small variances up to 1e-6, whatever their units.
    per_row = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(torch.ones_like(noise))
    per_row.noise_covar.noise = noise
    return per_row
