"""The same Gaussian processes in other libraries, from the same starting values.

Each function takes standardised data, fits a zero-mean model, and returns its log likelihood.
"composite" is RBF + Matérn 3/2 + linear, each with its own amplitude.
"""

import math
import signal
import warnings
from collections.abc import Callable
from typing import Any

import gpytorch
import numpy as np
import torch
from common import timed
from linear_operator.utils.errors import NotPSDError
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

NOISE = 0.1


def sklearn_kernel(name: str, d: int) -> Any:
    scales = np.full(d, np.sqrt(d / 2))
    signal = {
        "rbf": sk.ConstantKernel() * sk.RBF(scales),
        "matern": sk.ConstantKernel() * sk.Matern(scales, nu=2.5),
        "composite": sk.ConstantKernel(1 / 3) * sk.RBF(scales)
        + sk.ConstantKernel(1 / 3) * sk.Matern(scales, nu=1.5)
        + sk.ConstantKernel(1 / 3 / d) * sk.DotProduct(0, "fixed"),
    }[name]
    return signal + sk.WhiteKernel(NOISE)


def fit_sklearn(name: str, X: NDArray, y: NDArray) -> float:
    with warnings.catch_warnings(action="ignore"):
        model = GaussianProcessRegressor(sklearn_kernel(name, X.shape[1])).fit(X, y)
    return model.log_marginal_likelihood_value_


def fit_gpy(name: str, X: NDArray, y: NDArray) -> float:
    import GPy

    d = X.shape[1]
    shape = {"lengthscale": np.full(d, np.sqrt(d / 2)), "ARD": True}
    kernel = {
        "rbf": lambda: GPy.kern.RBF(d, **shape),
        "matern": lambda: GPy.kern.Matern52(d, **shape),
        "composite": lambda: (
            GPy.kern.RBF(d, 1 / 3, **shape)
            + GPy.kern.Matern32(d, 1 / 3, **shape)
            + GPy.kern.Linear(d, 1 / 3 / d)
        ),
    }[name]()
    with warnings.catch_warnings(action="ignore"):
        model = GPy.models.GPRegression(X, y[:, None], kernel, noise_var=NOISE)
        model.optimize()
    return float(model.log_likelihood())


class PlainModel(gpytorch.models.ExactGP):
    def __init__(self, X: NDArray, y: NDArray, kernel: Any, mean: Any = None) -> None:
        likelihood = gpytorch.likelihoods.GaussianLikelihood().initialize(noise=NOISE)
        super().__init__(torch.from_numpy(X), torch.from_numpy(y), likelihood)
        self.kernel, self.mean = kernel, mean or gpytorch.means.ZeroMean()
        self.double()

    def forward(self, x: torch.Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    def fit(self, **options: Any) -> float:
        """Cholesky and L-BFGS-B, as BoTorch fits a GPyTorch model."""
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        parameters = list(self.parameters())

        def descent(point: NDArray) -> tuple[float, NDArray]:
            torch.nn.utils.vector_to_parameters(torch.tensor(point), parameters)
            loss = -objective(self(*self.train_inputs), self.train_targets)
            slopes = torch.autograd.grad(loss, parameters)
            return loss.item(), torch.cat([slope.flatten() for slope in slopes]).numpy()

        start = torch.nn.utils.parameters_to_vector(parameters).detach().numpy()
        with gpytorch.settings.max_cholesky_size(10**6), warnings.catch_warnings(action="ignore"):
            result = minimize(descent, start, jac=True, method="L-BFGS-B", options=options)
        return -result.fun * len(self.train_targets)


def gpytorch_kernel(name: str, d: int) -> Any:
    def term(kind: Any, amplitude: float, **options: Any) -> Any:
        base = kind(ard_num_dims=d, **options).initialize(lengthscale=np.sqrt(d / 2))
        return gpytorch.kernels.ScaleKernel(base).initialize(outputscale=amplitude)

    if name == "rbf":
        return term(gpytorch.kernels.RBFKernel, 1.0)
    if name == "matern":
        return term(gpytorch.kernels.MaternKernel, 1.0)
    return (
        term(gpytorch.kernels.RBFKernel, 1 / 3)
        + term(gpytorch.kernels.MaternKernel, 1 / 3, nu=1.5)
        + gpytorch.kernels.LinearKernel().initialize(variance=1 / 3 / d)
    )


def fit_gpytorch(name: str, X: NDArray, y: NDArray) -> float:
    return PlainModel(X, y, gpytorch_kernel(name, X.shape[1])).fit()


PEERS = {
    "GPyTorch": fit_gpytorch,
    "GPy": fit_gpy,
    "scikit-learn": fit_sklearn,
}


def within(seconds: float, fit: Callable[..., float], *arguments: Any) -> tuple[float, float, str]:
    """A peer's time, its log likelihood, and both as text."""

    def stop(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(0 if math.isinf(seconds) else math.ceil(seconds))
    try:
        taken, likelihood = timed(fit, *arguments)
    except TimeoutError:
        return seconds, -math.inf, f"stopped at {seconds:.0f}"
    except NotPSDError:
        return math.inf, -math.inf, "failed"
    finally:
        signal.alarm(0)
    return taken, likelihood, f"{taken:.1f} ({likelihood:.1f})"
