"""AutoRegressor."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from sklearn.base import RegressorMixin

from kernelbench.models import validation
from kernelbench.models.tables import baselines, frames, gp, svm
from kernelbench.models.tables.base import TableModel
from kernelbench.models.tables.training import Training
from kernelbench.solvers.gp.mixture import mixed_quantiles


class AutoRegressor(RegressorMixin, TableModel):
    """One of ``compare``'s models of a number. It takes a raw table, and gives intervals.

    Parameters
    ----------
    model : {"gp", "svr", "svr_gp_kernel", "mkl", "linear", "mean"}, default "gp"
    kernel : Kernel or str, optional
        For "gp" or "svr": your own, on inputs that are encoded but not scaled. "gp:KERNEL" as
        the ``model`` is the same.
    errors : {"raise", "nan"}, default "raise"
        What a new row gives if its SMILES is not valid.
    random_state : int, default 0

    Attributes
    ----------
    chosen_ : list of dict
        For each of the fits that predictions average, its weight and what it learned.
    notes_ : list of str
        The rows and columns that were left out, and why.
    target_ : str
        The name of y.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"dose": np.arange(20.0), "soil": ["clay", "sand"] * 10})
    >>> model = AutoRegressor().fit(table, 2 * table["dose"] + 30 * (table["soil"] == "clay"))
    >>> model.predict(pd.DataFrame({"soil": ["clay"], "dose": [7]})).round()
    array([44.])
    """

    _task = "regression"
    _named: ClassVar = {
        "mean": baselines.constant,
        "linear": baselines.ridge,
        "svr": svm.default,
        "gp": gp.default,
        "svr_gp_kernel": svm.on_gp_kernel,
        "mkl": svm.mkl,
    }
    _on_kernel: ClassVar = {"svr": svm.on_kernel, "gp": gp.on_kernel}

    def __init__(
        self, model: str = "gp", *, kernel: Any = None, errors: str = "raise", random_state: int = 0
    ) -> None:
        self.model = model
        self.kernel = kernel
        self.errors = errors
        self.random_state = random_state

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Give the expected value of a new observation.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Columns are matched by name, and any others are ignored.
        return_std : bool, default False

        Returns
        -------
        mean : ndarray of shape (n_rows,)
        std : ndarray of shape (n_rows,)
            Only with ``return_std``.
        """

        def means(inputs: list[Any], _: slice) -> NDArray:
            return self._weights @ self._each(inputs, lambda model, X: model.predict(X))

        def moments(inputs: list[Any], _: slice) -> NDArray:
            own = np.array(self._each(inputs, lambda model, X: model.predict(X, return_std=True)))
            mean = self._weights @ own[:, 0]
            return np.c_[mean, np.sqrt(self._weights @ (own[:, 1] ** 2 + (own[:, 0] - mean) ** 2))]

        if not return_std:
            return self._by_batch(X, means).clip(self.floor_)
        mean, std = self._by_batch(X, moments).T
        return mean.clip(self.floor_), std

    def predict_quantiles(self, X: Any, probabilities: Any) -> NDArray:
        """Give quantiles of a new observation.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
        probabilities : list of float
            Each between 0 and 1.

        Returns
        -------
        ndarray of shape (n_rows, n_probabilities)
        """
        levels = validation.probabilities(probabilities)

        def quantiles(inputs: list[Any], _: slice) -> NDArray:
            marginals = self._each(inputs, lambda model, X: model._marginals(X))

            def cdf(y: NDArray, rows: NDArray) -> NDArray:
                return self._weights @ [each.cdf(y, rows) for each in marginals]

            return mixed_quantiles(cdf, np.array([m.quantiles(levels) for m in marginals]), levels)

        return self._by_batch(X, quantiles).clip(self.floor_)

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[NDArray, NDArray]:
        """Give the central interval for a new observation. Rows that are ``outside`` get a warning.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
        level : float, default 0.95

        Returns
        -------
        lower, upper : ndarray of shape (n_rows,)
        """
        lower, upper = self.predict_quantiles(X, validation.tails(level)).T
        reasons = self.outside(X).to_numpy()
        if len(rows := np.flatnonzero(reasons != "")):
            warnings.warn(
                f"{len(rows)} of {len(reasons)} rows lie outside the training data, such as row "
                f"{rows[0]}, where {reasons[rows[0]]}. outside(X) lists them.",
                stacklevel=2,
            )
        return lower, upper

    def log_predictive_density(self, X: Any, y: Any) -> NDArray:
        """Give the log density of each new observation, in the units of y.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        values = frames.as_target(y).to_numpy(float)
        if len(values) != len(self._matched(X)):
            raise ValueError(f"X has {len(self._matched(X))} rows but y has {len(values)}")

        def densities(inputs: list[Any], rows: slice) -> NDArray:
            own = self._each(inputs, lambda model, X: model.log_predictive_density(X, values[rows]))
            return logsumexp(own, 0, self._weights[:, None])

        return self._by_batch(X, densities)

    def _fit(self, training: Training) -> Self:
        # A target that was never negative is not predicted to be.
        self.floor_ = 0.0 if training.y.min() >= 0 else -np.inf
        return super()._fit(training)
