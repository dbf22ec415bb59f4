"""What the Gaussian process estimators share: their options, and the attributes of their fits."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, get_args

import pandas as pd
import torch
from gpytorch.means import Mean
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from kernelbench import memory
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.calls import deterministic
from kernelbench.kernels.dot_product import CentredLinear
from kernelbench.kernels.expressions import as_kernel
from kernelbench.kernels.sample import Sample
from kernelbench.kernels.stationary import Matern
from kernelbench.linalg.rows import Rows, SparseRows
from kernelbench.linalg.threads import for_factorising
from kernelbench.linalg.tiles import ALL
from kernelbench.models import validation
from kernelbench.solvers.gp import fitting, means, warps
from kernelbench.solvers.gp.posterior import Posterior


class GaussianProcess(validation.KernelEstimator):
    """``fits_`` has a fit for each target, or for each pair of classes."""

    mean: Any
    optimize: bool
    n_restarts: int
    random_state: Any
    hyperparameters: str
    device: str
    warp: str | None = None
    fits_: list[fitting.Fit]
    _default_kernel = "matern"

    @property
    def kernel_(self) -> Any:
        return self._each(lambda posterior: posterior.gp.kernel)

    @property
    def mean_(self) -> Any:
        def mean(posterior: Posterior) -> Any:
            value = means.constant_value(posterior.gp.mean)
            return posterior.gp.mean if value is None else value

        return self._each(mean)

    @property
    def log_marginal_likelihood_value_(self) -> Any:
        return self._each(lambda posterior: posterior.log_likelihood)

    @property
    def n_draws_(self) -> Any:
        check_is_fitted(self)
        return one_or_list([len(fit.draws) for fit in self.fits_])

    @property
    def jitter_(self) -> Any:
        return self._each(lambda posterior: posterior.jitter)

    @property
    def history_(self) -> Any:
        check_is_fitted(self)
        columns = ["run", "objective"]
        return one_or_list([pd.DataFrame(fit.history, columns=columns) for fit in self.fits_])

    @property
    def n_iter_(self) -> Any:
        check_is_fitted(self)
        return one_or_list([len(fit.history) for fit in self.fits_])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit_each(
        self,
        plan: fitting.Plan,
        x: Rows,
        samples: Callable[[Rows], list[Sample]],
        likelihood: fitting.Given,
    ) -> None:
        """``samples`` gives the data of each fit, from the rows in the form that it needs."""
        kernel, mean = self._checked_kernel(plan.uses_priors), self._checked_mean(x.shape[1])
        each = samples(self._on_device(self._learnable_form(x, kernel)))
        size = max(map(len, each))
        starts = self.__dict__.pop("_starts", [None] * len(each))
        with for_factorising(plan.inducing or size):
            self.fits_ = [
                fitting.fit(
                    kernel,
                    mean,
                    likelihood,
                    data,
                    replace(copy.deepcopy(plan), start=start, n_fits=len(each) - number),
                    self.kernel is None,
                )
                for number, (data, start) in enumerate(zip(each, starts, strict=True))
            ]

    def _starting_from(self, other: "GaussianProcess") -> Self:
        """Make the next fit set out from the mode of one with the same kernel."""
        self._starts = [fit.point for fit in other.fits_]
        return self

    def _sample(self, x: Rows, y: NDArray) -> Sample:
        return Sample(x, y, names=validation.column_names(self), levels=validation.levels_of(self))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fits_")

    def _plan(self) -> fitting.Plan:
        def optional(name: str, least: int) -> int | None:
            value = getattr(self, name)
            return None if value is None else validation.count(name, value, least)

        return fitting.Plan(
            bool(self.optimize),
            validation.choice(
                "hyperparameters", self.hyperparameters, get_args(fitting.Hyperparameters)
            ),
            validation.choice("warp", self.warp, warps.NAMES),
            validation.count("n_restarts", self.n_restarts, 0),
            optional("max_iter", 1),
            optional("tune_rows", 2),
            optional("inducing", 1),
            validation.generator(0 if self.random_state is None else self.random_state),
        )

    def _checked_kernel(self, with_priors: bool = False) -> Kernel:
        if self.kernel is not None:
            return validation.definite(as_kernel(self.kernel), "a Gaussian process")
        if not with_priors:
            return Matern(2.5)
        return Matern(3.5) if self.mean == "linear" else Matern(3.5) + CentredLinear()

    def _checked_mean(self, n_columns: int) -> Mean:
        if validation.levels_of(self) and self.mean == "linear":
            raise ValueError("A linear mean cannot read text columns; use a linear kernel")
        if isinstance(self.mean, Mean):
            mean = deterministic(copy.deepcopy(self.mean).to(self._device(), torch.float64))
            return mean if self.optimize else mean.requires_grad_(False)
        if not (isinstance(self.mean, str) and self.mean in means.NAMES):
            raise ValueError(
                f"mean must be one of {means.NAMES} or a gpytorch.means.Mean, got {self.mean!r}"
            )
        return means.named(self.mean, n_columns).to(self._device())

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

    def _learnable_form(self, x: Rows, kernel: Kernel) -> Rows:
        """A lengthscale's gradient passes through the scaled rows, which must then be dense."""
        if not (self.optimize and isinstance(x, SparseRows)):
            return x
        if all(part.learns_from_sparse_rows for part in kernel.walk()):
            return x
        advice = 'Hold them with fixed="lengthscale", or use a kernel such as tanimoto or linear.'
        memory.require(80 * len(x) * x.shape[1], "Learning lengthscales on this sparse X", advice)
        return x[ALL]

    def _on_device(self, x: Rows) -> Rows:
        return x if self._device().type == "cpu" else x[ALL].to(self._device())

    def _new_rows(self, X: Any) -> Rows:
        return self._on_device(validation.new_rows(self, X))

    def _posteriors(self) -> list[Posterior]:
        check_is_fitted(self)
        return [fit.mode for fit in self.fits_]

    def _each(self, read: Callable[[Posterior], Any]) -> Any:
        return one_or_list([read(posterior) for posterior in self._posteriors()])


def one_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
