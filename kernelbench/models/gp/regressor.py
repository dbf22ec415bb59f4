"""GPRegressor."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from gpytorch.likelihoods import Likelihood
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from kernelbench.kernels.calls import deterministic
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import Rows, as_rows, as_tensor
from kernelbench.linalg.threads import for_factorising
from kernelbench.linalg.tiles import ALL
from kernelbench.models import validation
from kernelbench.models.gp.base import GaussianProcess, one_or_list
from kernelbench.solvers.gp import families, fitting, quickest
from kernelbench.solvers.gp.exact import ExactPosterior
from kernelbench.solvers.gp.export import ExactModel
from kernelbench.solvers.gp.likelihoods import ConstantNoise, GaussianNoise, PerRowNoise
from kernelbench.solvers.gp.mixture import Marginals, Noise, no_noise
from kernelbench.solvers.gp.observations import NonGaussian
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.varying import VaryingNoise

_LIKELIHOODS = ("gaussian", "varying", "student", "poisson")


class GPRegressor(RegressorMixin, GaussianProcess):
    """Gaussian process regression, exact unless ``inducing`` is set. All values are in your units.

    Parameters
    ----------
    kernel : Kernel, str, callable or GPyTorch kernel, optional
        By default Matérn 7/2, with a lengthscale for each column, plus a linear term; where there
        are no priors, Matérn 5/2 alone. Its values are starting points. When optimising, each
        additive term that has no amplitude is given one.
    noise_variance : float, optional
        A known noise variance. If None it is learned, even with ``optimize=False``.
    mean : {"constant", "linear", "zero"} or GPyTorch mean, default "constant"
        A mean that is linear in its parameters takes their generalised least squares values. Any
        other is learned with the kernel.
    optimize : bool, default True
        Whether to learn the values of the kernel, and of a GPyTorch mean.
    n_restarts : int, default 0
        Further searches, from starting values up to 20 times larger or smaller.
    random_state : int or Generator, optional
        Seeds averaging, restarts and the choice of rows. None means 0, so fits are repeatable.
    hyperparameters : {"auto", "average", "mode", "likelihood"}, default "auto"
        "likelihood" is plain maximum likelihood. "mode" adds weak priors on the values that came
        from the data. "average" averages predictions over their posterior. "auto" averages where
        that matters, and otherwise takes the mode.
    likelihood : {"gaussian", "varying", "student", "poisson"} or GPyTorch likelihood
        Noise of one variance; noise whose variance depends on X; heavy tails, for outliers; counts,
        whose rate is exp(f); or any likelihood that gives one value of y for each value of f.
    warp : {None, "log", "power"}, default None
        Model log y, or a learned power of y. Predictions are mapped back to y; the kernel, the mean
        and the noise are on the warped scale.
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
        At the mode, as are the noise, the mean, the likelihood and ``model_``.
    noise_variance_ : float or ndarray
        An array, for the training rows, if the noise is per-row or varying. For "student", the
        square of its scale. Other likelihoods have none.
    likelihood_ : GPyTorch likelihood
        With its learned values, such as Student's ``degrees``.
    mean_ : float or GPyTorch mean
        The prior mean: its value if it is constant, otherwise the fitted module.
    log_marginal_likelihood_value_ : float
        The total over all training rows, without priors; with ``inducing``, its lower bound.
    power_ : float
        The power of y that is modelled: 1 without a warp, and 0 for the logarithm.
    n_draws_ : int
        How many draws of the hyperparameters predictions average over; 0 if they use the mode.
    jitter_ : float
        What had to be added to the diagonal to factorise it; nearly always 0.
    history_ : DataFrame
        The run and the objective of each evaluation.
    model_ : gpytorch.models.ExactGP
        The posterior at the mode, as a GPyTorch model that BoTorch accepts.

    With several targets, each of these is a list with one item a target.

    Examples
    --------
    >>> x = np.linspace(0, 6, 25)[:, None]
    >>> gp = GPRegressor().fit(x, 100 * np.sin(x[:, 0]))
    >>> gp.predict([[np.pi / 2]]).round(1)
    array([100.])
    """

    def __init__(
        self,
        kernel: Any = None,
        noise_variance: float | None = None,
        mean: Any = "constant",
        optimize: bool = True,
        n_restarts: int = 0,
        random_state: Any = None,
        *,
        hyperparameters: str = "auto",
        likelihood: Any = "gaussian",
        warp: str | None = None,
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
        self.hyperparameters = hyperparameters
        self.likelihood = likelihood
        self.warp = warp
        self.tune_rows = tune_rows
        self.inducing = inducing
        self.max_iter = max_iter
        self.device = device

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, noise_variance: Any = None) -> Self:
        """Learn the hyperparameters and condition on the data.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            A single column is the same as a flat array.
        noise_variance : array-like of shape (n_rows,), optional
            Each row's known noise variance, in place of the learned one.

        Returns
        -------
        self
        """
        self.__dict__.pop("fits_", None)
        X, y = validation.training_data(self, X, y, multi_output=True, copy=True)
        likelihood = self._likelihood(noise_variance, len(y))
        self._fit_each(self._plan(), as_rows(X), lambda x: self._targets(x, y), likelihood)
        return self

    @torch.inference_mode(False)
    def append(self, X: Any, y: Any, noise_variance: Any = None) -> Self:
        """Condition on more rows, keeping the hyperparameters.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
        noise_variance : float or array-like of shape (n_rows,), optional
            The noise of these rows. Needed after a fit with per-row noise.

        Returns
        -------
        self
        """
        first, noise = self._posteriors()[0], None
        X, y = validation.training_data(self, X, y, multi_output=True, reset=False)
        if not first.gp.likelihood.is_learned:
            noise = self._usable_noise(self._new_noise(first, as_rows(X), noise_variance))
        elif noise_variance is not None:
            raise ValueError("This model learned its noise, so new rows cannot bring their own")
        pairs = zip(self.fits_, self._same_targets(X, y), strict=True)
        with for_factorising(len(first.centres)):
            self.fits_ = [fitting.append(fitted, more, noise) for fitted, more in pairs]
        return self

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = True,
        noise_variance: Any = None,
    ) -> Any:
        """Give the posterior mean and, if asked for, the standard deviation or the covariance.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        return_std, return_cov : bool, default False
            At most one may be True.
        include_noise : bool, default True
            True describes a new observation; False describes the function itself.
        noise_variance : float or array-like of shape (n_rows,), optional
            The noise of these rows. Needed, to include noise, after a fit with per-row noise.

        Returns
        -------
        mean : ndarray of shape (n_rows,)
            Several targets add a last axis, to each result.
        std : ndarray of shape (n_rows,)
            Only with ``return_std``.
        covariance : ndarray of shape (n_rows, n_rows)
            Only with ``return_cov``.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both")
        x = self._new_rows(X)
        if not (return_std or return_cov):
            # Only a warp makes the mean depend on the noise.
            warped = self._posteriors()[0].gp.warp.name is not None
            noise = self._noise(x, include_noise and warped, noise_variance)
            return self._by_target(lambda fit: [fit.mixture.mean(x, noise)], warped)[0]
        noise = self._noise(x, include_noise, noise_variance)
        if return_cov:
            return self._by_target(lambda fit: fit.mixture.mean_and_covariance(x, noise))
        mean, variance = self._by_target(lambda fit: fit.mixture.mean_and_variance(x, noise))
        return mean, np.sqrt(variance)

    def predict_quantiles(
        self, X: Any, probabilities: Any, include_noise: bool = True, noise_variance: Any = None
    ) -> NDArray:
        """Give quantiles of the predictive distribution.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        probabilities : list of float
            Each between 0 and 1.
        include_noise, noise_variance
            As in ``predict``.

        Returns
        -------
        ndarray of shape (n_rows, n_probabilities) or (n_rows, n_probabilities, n_targets)
        """
        x, levels = self._new_rows(X), validation.probabilities(probabilities)
        noise = self._noise(x, include_noise, noise_variance)
        return self._by_target(lambda fit: [fit.mixture.quantiles(x, noise, levels)])[0]

    def log_predictive_density(self, X: Any, y: Any, noise_variance: Any = None) -> NDArray:
        """Give the log density of each new observation, by itself, in the units of y.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
        noise_variance
            As in ``predict``.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        check_is_fitted(self)
        X, y = validation.training_data(self, X, y, multi_output=True, reset=False)
        targets = self._same_targets(X, y)
        remaining, noise = iter(targets), self._noise(targets[0].x, True, noise_variance)

        def density(fit: fitting.Fit) -> list[Tensor]:
            data = next(remaining)
            return [fit.mixture.log_density(data.x, noise, as_tensor(data.y).to(data.x.device))]

        return self._by_target(density)[0]

    def predict_interval(
        self, X: Any, level: float = 0.95, include_noise: bool = True, noise_variance: Any = None
    ) -> tuple[NDArray, NDArray]:
        """Give the central interval that holds ``level`` of the probability.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        level : float, default 0.95
        include_noise, noise_variance
            As in ``predict``.

        Returns
        -------
        lower, upper : ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        ends = self.predict_quantiles(X, validation.tails(level), include_noise, noise_variance)
        return ends[:, 0], ends[:, 1]

    def predict_terms(self, X: Any, return_std: bool = False) -> Any:
        """Give the posterior of each of ``kernel_.terms()``, without noise.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        return_std : bool, default False

        Returns
        -------
        means : ndarray of shape (n_rows, n_terms)
            With the prior mean, they add up to ``predict(X)``, or with a warp to the warped mean.
            Several targets add a last axis.
        stds : ndarray of the same shape
            Only with ``return_std``.
        """
        x = self._new_rows(X)
        if not self._is_exact():
            raise ValueError("predict_terms needs an exact fit, without inducing")
        means, variances = self._by_target(lambda fit: fit.mixture.terms(x, return_std), return_std)
        return (means, np.sqrt(variances)) if return_std else means

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = None) -> NDArray:
        """Draw the function, without noise: from the posterior, or before ``fit`` the prior.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        n_samples : int, default 1
        random_state : int or Generator, optional

        Returns
        -------
        ndarray of shape (n_rows, n_samples) or (n_rows, n_targets, n_samples)
        """
        count, random = validation.count("n_samples", n_samples), validation.generator(random_state)
        if not self.__sklearn_is_fitted__():
            given = Sample.of(X)
            x = self._on_device(given.x)
            kernel = self._checked_kernel().adapted(replace(given, x=x))
            draws = quickest.prior_draws(kernel, self._checked_mean(x.shape[1]), x, count, random)
            likelihood = self._likelihood(None, len(x))
            if isinstance(likelihood, NonGaussian):
                draws = likelihood.link().inverse(draws)
            return (draws.exp() if self.warp == "log" else draws).numpy(force=True)
        x = self._new_rows(X)
        (found,) = self._by_target(lambda fit: [fit.mixture.draws(x, count, random)])
        return np.moveaxis(found, 1, -1)

    def sample_functions(
        self, n_samples: int = 1, random_state: Any = None
    ) -> Callable[[Any], NDArray]:
        """Draw functions from the posterior, which can be evaluated anywhere and repeatedly.

        They take time linear in the rows. Unlike ``sample_y`` they are approximate: their mean and
        covariance are the posterior's, but their distribution is not quite Gaussian.

        Parameters
        ----------
        n_samples : int, default 1
        random_state : int or Generator, optional

        Returns
        -------
        callable
            From X to what ``sample_y`` would give, with the same draws at every call.
        """
        count, random = validation.count("n_samples", n_samples), validation.generator(random_state)
        with for_factorising(len(self._posteriors()[0].centres)):
            each = [fit.mixture.functions(count, random) for fit in self.fits_]
        fitted = copy.copy(self)  # A later fit must not change how X is read.

        def functions(X: Any) -> NDArray:
            x = fitted._new_rows(X)
            values = [own(x).numpy(force=True) for own in each]
            return values[0] if len(values) == 1 else np.stack(values, 1)

        return functions

    def predict_gradient(self, X: Any, return_std: bool = False) -> Any:
        """Give the posterior mean of the function's gradient, in units of y for each unit of X.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        return_std : bool, default False

        Returns
        -------
        mean : ndarray of shape (n_rows, n_columns)
            NaN in a column of text. Several targets add a last axis.
        std : ndarray of the same shape
            Only with ``return_std``.
        """
        x = self._new_rows(X)[ALL]
        with torch.inference_mode(False):
            mean, variance = self._by_target(
                lambda fit: fit.mixture.gradient(x.clone(), return_std)
            )
        for column, levels in enumerate(validation.levels_of(self) or ()):
            if levels:
                mean[:, column] = variance[:, column] = np.nan
        return (mean, np.sqrt(variance)) if return_std else mean

    def leave_one_out(self) -> tuple[NDArray, NDArray]:
        """Predict each training observation from all the others, in closed form.

        A row's copies are left out with it, and a constant or linear mean is estimated without it.
        Averaged hyperparameters are reweighted to undo its influence; others are held.

        Returns
        -------
        mean, std : ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        if not self._is_exact() or len(self._posteriors()[0].data) < 2:
            raise ValueError(
                "leave_one_out needs an exact fit, without inducing, on 2 or more rows"
            )

        def moments(fit: fitting.Fit) -> list[Tensor]:
            rows = ALL if fit.rows is None else fit.rows
            y = as_tensor(fit.data.y).to(fit.data.x.device)
            return [each[rows] for each in fit.mixture.leave_one_out(y)]

        mean, variance = self._by_target(moments)
        return mean, np.sqrt(variance)

    @property
    def noise_variance_(self) -> Any:
        def noise(fit: fitting.Fit) -> Any:
            likelihood = fit.mode.gp.likelihood
            if isinstance(likelihood, ConstantNoise | families.Student):
                return torch.as_tensor(likelihood.variance, dtype=torch.float64).item()
            if isinstance(likelihood, NonGaussian):
                raise AttributeError("This likelihood has no noise variance")
            variances = likelihood.variances(fit.data).numpy(force=True)
            return variances.copy() if fit.rows is None else variances[fit.rows]

        check_is_fitted(self)
        return one_or_list([noise(fit) for fit in self.fits_])

    @property
    def likelihood_(self) -> Any:
        def likelihood(posterior: Posterior) -> Any:
            own = posterior.gp.likelihood
            return own.module if isinstance(own, families.FromGPyTorch) else own

        return self._each(likelihood)

    @property
    def power_(self) -> Any:
        return self._each(lambda posterior: float(posterior.gp.warp.power.detach()))

    @property
    def model_(self) -> Any:
        if not self._is_exact():
            raise AttributeError("A fit with inducing rows has no ExactGP")
        return self._each(ExactModel)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _marginals(self, X: Any) -> Marginals:
        """Of new observations of the first target."""
        x, (fit, *_) = self._new_rows(X), self.fits_
        with for_factorising(len(fit.mode.centres)):
            return fit.mixture.marginals(x, self._noise(x, True, None))

    def _targets(self, x: Rows, y: NDArray) -> list[Sample]:
        columns = validation.numeric_target(y).reshape(len(x), -1).T
        return [self._sample(x, np.ascontiguousarray(column)) for column in columns]

    def _same_targets(self, X: Any, y: NDArray) -> list[Sample]:
        targets = self._targets(self._on_device(as_rows(X)), y)
        if len(targets) != len(self.fits_):
            raise ValueError(f"y has {len(targets)} targets, but the fit had {len(self.fits_)}")
        return targets

    def _noise(self, x: Rows, included: bool, given: Any) -> Noise:
        if given is not None and isinstance(self.fits_[0].mode.gp.likelihood, NonGaussian):
            raise ValueError("noise_variance needs a Gaussian likelihood")
        return (lambda posterior: self._new_noise(posterior, x, given)) if included else no_noise

    def _likelihood(self, noise_variance: Any, n_rows: int) -> fitting.Given:
        given: Any = self.likelihood
        known = self._known_noise(noise_variance, n_rows)
        if not (
            isinstance(given, Likelihood) or (isinstance(given, str) and given in _LIKELIHOODS)
        ):
            raise ValueError(
                f"likelihood must be one of {_LIKELIHOODS} or a GPyTorch likelihood, got {given!r}"
            )
        if known is not None and given != "gaussian":
            raise ValueError('A known noise_variance needs likelihood="gaussian"')
        if given in ("gaussian", "varying"):
            return known or ("varying" if given == "varying" else "gaussian")
        if self.warp is not None:
            raise ValueError('A warp needs likelihood="gaussian" or "varying"')
        if isinstance(given, str):
            return families.named(given)
        module = deterministic(copy.deepcopy(given).to(self._device(), torch.float64))
        return families.FromGPyTorch(module if self.optimize else module.requires_grad_(False))

    def _known_noise(self, given: Any, n_rows: int) -> GaussianNoise | None:
        if given is None and self.noise_variance is not None:
            given = validation.number("noise_variance", self.noise_variance, zero=True)
        if given is None:
            return None
        if self.warp == "power":
            raise ValueError(
                "A known noise_variance is on the warped scale, which warp='power' has yet to "
                "learn. Leave the noise to be learned, or use warp='log'."
            )
        variances = self._usable_noise(
            as_tensor(validation.per_row("noise_variance", given, n_rows))
        )
        return PerRowNoise(variances) if np.ndim(given) else ConstantNoise(given, learned=False)

    def _usable_noise(self, variances: Tensor) -> Tensor:
        if self.inducing is not None and not variances.all():
            raise ValueError("With inducing rows, noise_variance must be positive")
        return variances

    def _new_noise(self, posterior: Posterior, x: Rows, given: Any) -> Tensor:
        n_rows = len(x)
        if given is not None:
            return as_tensor(validation.per_row("noise_variance", given, n_rows)).to(x.device)
        if isinstance(posterior.gp.likelihood, VaryingNoise):
            return posterior.gp.likelihood.at(x).detach()
        if isinstance(posterior.gp.likelihood, PerRowNoise):
            raise ValueError(
                "This model was fitted with per-row noise, so new rows need their own "
                "noise_variance (or, to predict the function itself, include_noise=False)"
            )
        return posterior.gp.likelihood.noise.detach().expand(n_rows)

    def _is_exact(self) -> bool:
        return isinstance(self._posteriors()[0], ExactPosterior)

    def _by_target(
        self, compute: Callable[[fitting.Fit], Any], solves: bool = True
    ) -> tuple[NDArray, ...]:
        """``solves`` tells whether triangular solves will be most of the work."""
        with for_factorising(len(self.fits_[0].mode.centres)) if solves else nullcontext():
            results = zip(*map(compute, self.fits_), strict=True)
        return tuple(
            (parts[0] if len(parts) == 1 else torch.stack(parts, -1)).numpy(force=True)
            for parts in results
        )
