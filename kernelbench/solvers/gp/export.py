"""A fitted model as a GPyTorch ``ExactGP``, which BoTorch accepts too."""

import copy
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from torch import Tensor

from kernelbench.linalg.rows import as_tensor
from kernelbench.solvers.gp.likelihoods import ConstantNoise, PerRowNoise
from kernelbench.solvers.gp.posterior import Posterior

# GPyTorch's settings are process-wide, so two threads must not enter and leave them crosswise.
_SETTINGS_LOCK = threading.RLock()


@contextmanager
def _by_cholesky() -> Iterator[None]:
    """Left alone, GPyTorch turns to conjugate gradients and random probes above 800 rows."""
    with _SETTINGS_LOCK, gpytorch.settings.max_cholesky_size(sys.maxsize):
        yield


class _ExactNormal(MultivariateNormal):
    """Stays exact after the model has returned it. A likelihood's result keeps this class."""

    def log_prob(self, value: Tensor) -> Tensor:
        with _by_cholesky():
            return super().log_prob(value)

    def rsample(self, *arguments: Any, **options: Any) -> Tensor:
        with _by_cholesky():
            return super().rsample(*arguments, **options)

    @property
    def variance(self) -> Tensor:
        # GPyTorch's floor is 1e-10 in any units. This one only keeps a square root differentiable.
        diagonal = self.lazy_covariance_matrix.diagonal(dim1=-1, dim2=-2)
        return diagonal.expand(self.mean.shape).clamp_min(torch.finfo(diagonal.dtype).tiny)


class ExactModel(gpytorch.models.ExactGP):
    """Copies of a posterior's modules and data, in the user's units.

    The methods below ``__call__`` are BoTorch's. It is imported only when one of them is called,
    because importing it changes GPyTorch's settings.
    """

    def __init__(self, posterior: Posterior) -> None:
        gp, x = copy.deepcopy(posterior.gp), posterior.data.x[:].clone()
        y = gp.warp(as_tensor(posterior.data.y).to(x, copy=True)).detach()
        noise = gp.likelihood
        if not isinstance(noise, ConstantNoise):
            noise = PerRowNoise(noise.variances(posterior.data))
        super().__init__(x, y, noise.increased(posterior.jitter))
        self.mean_module, self.covar_module = gp.mean, gp.kernel
        self.eval()

    def forward(self, x: Tensor) -> MultivariateNormal:
        return _ExactNormal(self.mean_module(x).reshape(x.shape[:-1]), self.covar_module(x))

    def __call__(self, *inputs: Tensor, **options: Any) -> MultivariateNormal:
        with _by_cholesky():
            return super().__call__(*inputs, **options)

    def get_fantasy_model(self, *observations: Any, **options: Any) -> "ExactModel":
        with _by_cholesky():
            return super().get_fantasy_model(*observations, **options)

    num_outputs = 1

    @property
    def batch_shape(self) -> torch.Size:
        return self.train_inputs[0].shape[:-2]

    def transform_inputs(self, X: Tensor) -> Tensor:
        return X

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: Any = None,
    ) -> Any:
        from botorch.posteriors import GPyTorchPosterior
        from botorch.settings import propagate_grads

        self.eval()
        with _SETTINGS_LOCK, gpytorch.settings.debug(False):
            with gpytorch.settings.detach_test_caches(propagate_grads.off()):
                normal = self(X)
            if isinstance(observation_noise, Tensor):
                noise = observation_noise.squeeze(-1).expand(normal.mean.shape)
                normal = self.likelihood(normal, noise=noise)
            elif observation_noise:
                noise = self.likelihood.noise.mean(-1, keepdim=True).expand(normal.mean.shape)
                normal = self.likelihood(normal, noise=noise)
        posterior = GPyTorchPosterior(normal)
        if posterior_transform is None:
            return posterior
        return posterior_transform(posterior=posterior, X=X)

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None
    ) -> "ExactModel":
        model, known = self, {} if noise is None else {"noise": noise.squeeze(-1)}
        if known and not isinstance(self.likelihood, PerRowNoise):
            # GPyTorch would ignore the noise of the new rows.
            model = copy.copy(self)
            variances = self.likelihood.noise.detach().expand(self.train_targets.shape[-1])
            model._modules = self._modules | {"likelihood": PerRowNoise(variances.clone())}
            model.prediction_strategy = None
        if model.prediction_strategy is None:
            model.posterior(X)
        return model.get_fantasy_model(X, Y.squeeze(-1), **known)

    def subset_output(self, idcs: list[int]) -> "ExactModel":
        if list(idcs) != [0]:
            raise IndexError(f"This model has only output 0, not {idcs}")
        return self

    def fantasize(self, *arguments: Any, **options: Any) -> "ExactModel":
        from botorch.models.model import FantasizeMixin

        return FantasizeMixin.fantasize(self, *arguments, **options)
