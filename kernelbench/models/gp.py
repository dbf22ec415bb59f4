"""GPRegressor."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from kernelbench import memory
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.registry import as_kernel
from kernelbench.kernels.rows import ALL, Rows, SparseRows, as_rows, as_tensor
from kernelbench.kernels.sample import Sample
from kernelbench.kernels.stationary import Stationary
from kernelbench.models import validation
from kernelbench.solvers.gp import exact
from kernelbench.solvers.gp.module import ExactModel
from kernelbench.solvers.gp.observations import Observations
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.process import Plan, Process
from kernelbench.solvers.gp.starting import prepare_stock_kernels, with_amplitudes


class GPRegressor(RegressorMixin, validation.KernelEstimator):
    """Gaussian process regression, exact unless ``inducing`` is set. All values are in your units.

    Parameters
    ----------
    kernel : Kernel, str, callable or GPyTorch kernel, optional
        By default Matérn 5/2 with a lengthscale for each column. Its values are starting points.
        When optimising, each additive term that has no amplitude is given one.
    noise_variance : float, optional
        A known noise variance. If None it is learned, even with ``optimize=False``.
    mean : {"constant", "zero"}
        A constant mean takes its generalised least squares value.
    optimize : bool, default True
        Whether to learn the kernel's hyperparameters by maximising the marginal likelihood.
    n_restarts : int, default 0
        Further searches, from starting values up to 20 times larger or smaller.
    random_state : int or Generator, optional
        Seeds restarts and the choice of rows. None means 0, so fits are repeatable.
    tune_rows : int, optional
        Learn the hyperparameters on this many random rows, then condition on all.
    inducing : int, optional
        Use Titsias's sparse variational approximation, with this many inducing rows.
    max_iter : int, optional
        L-BFGS-B iterations for each search: by default 300, or 30 while moving inducing rows.
    device : str, default "cpu"
        A torch device such as "cuda".

    Attributes
    ----------
    kernel_ : Kernel
    noise_variance_ : float, or ndarray after a fit with per-row noise
    mean_ : float
        The prior mean.
    log_marginal_likelihood_value_ : float
        The total over all training rows, without priors; with ``inducing``, its lower bound.
    jitter_ : float
        What had to be added to the diagonal to factorise it; nearly always 0.
    history_ : DataFrame
        The run and the objective of each evaluation.
    model_ : gpytorch.models.ExactGP
        The same posterior, as a GPyTorch model.

    With several targets, each of these is a list with one item a target.

    Examples
    --------
    >>> x = np.linspace(0, 6, 25)[:, None]
    >>> gp = GPRegressor().fit(x, 100 * np.sin(x[:, 0]))
    >>> gp.predict([[np.pi / 2]]).round(1)
    array([100.])
    """

    _default_kernel = "matern"

    def __init__(
        self,
        kernel: Any = None,
        noise_variance: float | None = None,
        mean: str = "constant",
        optimize: bool = True,
        n_restarts: int = 0,
        random_state: Any = None,
        *,
        tune_rows: int | None = None,
        inducing: int | None = None,
        max_iter: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.noise_variance = noise_variance
        self.mean = mean
        self.optimize = optimize
        self.n_restarts = n_restarts
        self.random_state = random_state
        self.tune_rows = tune_rows
        self.inducing = inducing
        self.max_iter = max_iter
        self.device = device

    def fit(self, X: Any, y: Any, noise_variance: Any = None) -> Self:
        """Learn the hyperparameters and condition on the data.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            A single column is the same as a flat array.
        noise_variance : array-like of shape (n_rows,), optional
            Each row's known noise variance, in place of the learned one.
        """
        self.__dict__.pop("processes_", None)
        plan, device = self._plan(), self._device()
        X, y = validation.training_data(self, X, y, multi_output=True, copy=True)
        x = self._learnable_form(as_rows(X))
        targets = self._observations(x, y, noise_variance)
        plan.require_memory(len(x), len(targets), device)
        self.per_row_noise_ = np.ndim(noise_variance) > 0
        processes = []
        for data in targets:
            kernel = self._starting_kernel(x, data).to(device)
            processes.append(Process.fit(kernel, data, copy.deepcopy(plan)))
        self.processes_ = processes
        return self

    def append(self, X: Any, y: Any, noise_variance: Any = None) -> Self:
        """Condition on more rows, keeping the hyperparameters, by extending the Cholesky factor."""
        check_is_fitted(self)
        X, y = validation.training_data(self, X, y, multi_output=True, reset=False)
        learned = self.processes_[0].data.noise is None
        if noise_variance is not None and learned:
            raise ValueError("This model learned its noise, so new rows cannot bring their own")
        if noise_variance is None and not learned:
            noise_variance = self._new_noise(self.processes_[0], len(y), None).numpy(force=True)
        targets = self._observations(as_rows(X), y, noise_variance)
        if len(targets) != len(self.processes_):
            raise ValueError(
                f"y has {len(targets)} targets, but the fit had {len(self.processes_)}"
            )
        self.processes_ = [
            p.appended(data) for p, data in zip(self.processes_, targets, strict=True)
        ]
        noise = self.processes_[0].data.noise
        self.per_row_noise_ |= noise is not None and bool(noise.diff().any())
        return self

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = True,
        noise_variance: Any = None,
    ) -> Any:
        """The posterior mean and, if asked for, the standard deviation or the covariance.

        Parameters
        ----------
        include_noise : bool, default True
            True describes a new observation; False describes the function itself.
        noise_variance : float or array-like of shape (n_rows,), optional
            The noise of these rows. Needed, to include noise, after a fit with per-row noise.

        Returns
        -------
        mean, or (mean, std), or (mean, covariance). Several targets add a last axis.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both")
        x = self._new_rows(X)
        if not (return_std or return_cov):
            return self._by_target(lambda process: [process.posterior.mean(x)])[0]

        def moments(process: Process) -> list[Tensor]:
            noise = self._new_noise(process, len(x), noise_variance) if include_noise else 0.0
            if return_std:
                mean, variance = process.posterior.mean_and_variance(x)
                return [mean, (variance + noise).sqrt()]
            covariance = process.posterior.covariance(x)
            covariance.diagonal().add_(noise)
            return [process.posterior.mean(x), covariance]

        return self._by_target(moments)

    def predict_interval(
        self, X: Any, level: float = 0.95, include_noise: bool = True, noise_variance: Any = None
    ) -> tuple[NDArray, NDArray]:
        """(lower, upper): the central interval that holds ``level`` of the probability."""
        width = ndtri((1 + validation.number("level", level, below=1)) / 2)
        mean, std = self.predict(
            X, True, include_noise=include_noise, noise_variance=noise_variance
        )
        return mean - width * std, mean + width * std

    def predict_terms(self, X: Any, return_std: bool = False) -> Any:
        """The posterior of each of ``kernel_.terms()``, as columns, without noise.

        The means and ``mean_`` add up to ``predict(X)``.
        """
        x = self._new_rows(X)

        def moments(process: Process) -> list[Tensor]:
            whole = process.posterior
            terms = [replace(whole, kernel=term, constant=0.0) for term in whole.kernel.terms()]
            if not return_std:
                return [torch.stack([term.mean(x) for term in terms], 1)]
            means, variances = zip(*(term.mean_and_variance(x) for term in terms), strict=True)
            return [torch.stack(means, 1), torch.stack(variances, 1).sqrt()]

        if not self.processes_[0].is_exact:
            raise ValueError("predict_terms needs an exact fit, without inducing")
        results = self._by_target(moments)
        return results if return_std else results[0]

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = None) -> NDArray:
        """Draws of the function, without noise: from the posterior, or the prior before ``fit``.

        Returns shape (n_rows, n_samples), or (n_rows, n_targets, n_samples).
        """
        count, random = validation.count("n_samples", n_samples), validation.generator(random_state)
        if not self.__sklearn_is_fitted__():
            x = self._on_device(as_rows(check_array(X, accept_sparse="csr", input_name="X")))
            kernel = self._checked_kernel().for_data(X).to(self._device())
            return Posterior.prior(kernel, x).draws(x, count, random).numpy(force=True)
        x = self._new_rows(X)
        (draws,) = self._by_target(lambda process: [process.posterior.draws(x, count, random)])
        return np.moveaxis(draws, 1, -1)

    def leave_one_out(self) -> tuple[NDArray, NDArray]:
        """(mean, std) of each training observation given all the others, in closed form.

        The hyperparameters are held; a constant mean is estimated again without the row.
        """
        check_is_fitted(self)
        if not self.processes_[0].is_exact or len(self.processes_[0].data) < 2:
            raise ValueError(
                "leave_one_out needs an exact fit, without inducing, on 2 or more rows"
            )
        mean, variance = self._by_target(lambda p: exact.leave_one_out(p.posterior, p.data))
        return mean, np.sqrt(variance)

    @property
    def kernel_(self) -> Any:
        return self._each(lambda process: process.posterior.kernel)

    @property
    def noise_variance_(self) -> Any:
        def noise(process: Process) -> Any:
            variances = process.data.noise_variances(process.noise)
            return (
                variances.numpy(force=True).copy() if self.per_row_noise_ else variances[0].item()
            )

        return self._each(noise)

    @property
    def mean_(self) -> Any:
        return self._each(lambda process: process.posterior.constant)

    @property
    def log_marginal_likelihood_value_(self) -> Any:
        return self._each(lambda process: process.posterior.log_likelihood)

    @property
    def jitter_(self) -> Any:
        return self._each(lambda process: process.posterior.jitter)

    @property
    def history_(self) -> Any:
        return self._each(lambda p: pd.DataFrame(p.history, columns=["run", "objective"]))

    @property
    def n_iter_(self) -> Any:
        return self._each(lambda process: len(process.history))

    @property
    def model_(self) -> Any:
        if self.__sklearn_is_fitted__() and not self.processes_[0].is_exact:
            raise AttributeError("A fit with inducing rows has no ExactGP")
        return self._each(ExactModel)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "processes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def _plan(self) -> Plan:
        if self.mean not in ("constant", "zero"):
            raise ValueError(f"mean must be 'constant' or 'zero', got {self.mean!r}")

        def optional(name: str, least: int) -> int | None:
            value = getattr(self, name)
            return None if value is None else validation.count(name, value, least)

        return Plan(
            bool(self.optimize),
            validation.count("n_restarts", self.n_restarts, 0),
            optional("max_iter", 1),
            optional("tune_rows", 2),
            optional("inducing", 1),
            validation.generator(0 if self.random_state is None else self.random_state),
            any(part.is_unset("lengthscale") for part in self._checked_kernel().walk()),
        )

    def _device(self) -> torch.device:
        kind = str(self.device).partition(":")[0]
        if kind not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu' or 'cuda', got {self.device!r}")
        if kind == "cuda" and not torch.cuda.is_available():
            raise ValueError(
                f"device={self.device!r} needs a CUDA GPU and a CUDA build of torch, "
                f"but torch {torch.__version__} finds none"
            )
        return torch.device(self.device)

    def _learnable_form(self, x: Rows) -> Rows:
        """A lengthscale's gradient passes through the scaled rows, which must then be dense."""
        if not (self.optimize and isinstance(x, SparseRows)):
            return x
        parts = self._checked_kernel().walk()
        if all(not isinstance(k, Stationary) or "lengthscale" in k.fixed for k in parts):
            return x
        advice = 'Hold them with fixed="lengthscale", or use a kernel such as tanimoto or linear.'
        memory.require(80 * len(x) * x.shape[1], "Learning lengthscales on this sparse X", advice)
        return x[ALL]

    def _on_device(self, x: Rows) -> Rows:
        return x if self._device().type == "cpu" else x[ALL].to(self._device())

    def _new_rows(self, X: Any) -> Rows:
        return self._on_device(validation.new_rows(self, X))

    def _observations(self, x: Rows, y: NDArray, noise_variance: Any) -> list[Observations]:
        device, noise = self._device(), None
        if noise_variance is None and self.noise_variance is not None:
            noise_variance = validation.number("noise_variance", self.noise_variance, zero=True)
        if noise_variance is not None:
            noise = as_tensor(validation.per_row("noise_variance", noise_variance, len(x))).to(
                device
            )
            if self.inducing is not None and not noise.all():
                raise ValueError("With inducing rows, noise_variance must be positive")
        x, columns = self._on_device(x), validation.numeric_target(y).reshape(len(x), -1).T
        constant = self.mean == "constant"
        return [
            Observations(x, as_tensor(column).to(device), noise, constant) for column in columns
        ]

    def _checked_kernel(self) -> Kernel:
        kernel = as_kernel(self._default_kernel if self.kernel is None else self.kernel)
        return validation.definite(kernel, "a Gaussian process")

    def _starting_kernel(self, x: Rows, data: Observations) -> Kernel:
        sample = Sample(x, data.y.numpy(force=True), names=validation.column_names(self))
        kernel = self._checked_kernel().adapted(sample)
        if self.optimize:
            prepare_stock_kernels(kernel, sample, data.variance)
        if self.optimize or self.kernel is None:
            return with_amplitudes(kernel, x, data.variance)
        return kernel

    def _new_noise(self, process: Process, n_rows: int, given: Any) -> Tensor:
        if given is None and self.per_row_noise_:
            raise ValueError(
                "This model was fitted with per-row noise, so new rows need their own "
                "noise_variance (or, to predict the function itself, include_noise=False)"
            )
        if given is None:
            return process.data.noise_variances(process.noise)[0].expand(n_rows)
        return as_tensor(validation.per_row("noise_variance", given, n_rows)).to(process.data.y)

    def _each(self, read: Callable[[Process], Any]) -> Any:
        check_is_fitted(self)
        values = [read(process) for process in self.processes_]
        return values[0] if len(values) == 1 else values

    def _by_target(self, compute: Callable[[Process], Any]) -> tuple[NDArray, ...]:
        results = zip(*map(compute, self.processes_), strict=True)
        return tuple(
            (parts[0] if len(parts) == 1 else torch.stack(parts, -1)).numpy(force=True)
            for parts in results
        )
