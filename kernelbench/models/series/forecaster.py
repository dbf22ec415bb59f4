"""Forecaster."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from kernelbench import progress
from kernelbench.models import validation
from kernelbench.models.gp.regressor import GPRegressor
from kernelbench.models.series import design, structure, times
from kernelbench.models.series.times import Series

#: An exact posterior on this many observations takes 3 GB.
MOST_OBSERVATIONS = 20_000


class Forecaster(validation.KernelEstimator):
    """A Gaussian process for a time series, which builds its own kernel.

    Times are numbers, dates or pandas periods, in any order, and may repeat. Results are pandas
    objects if ``t`` or the fitted ``y`` is one.

    Parameters
    ----------
    kernel : Kernel or str, optional
        Used in place of the built one. Column 0 is time (days, for dates), then the covariates.
    periods : "auto", None, or one or more periods
        Numbers (days, for dates), Timedeltas, or "hour", "day", "week", "month", "year".
    log : "auto" or bool
        Whether to model log y. "auto" does if y is positive and swings grow with its level,
        unless you gave a kernel.
    tune_rows : int, default 600
        A longer series has its hyperparameters learned on this many rows, in short stretches.
        The forecast is conditioned on all rows.

    Attributes
    ----------
    periods_ : list of float, or of Timedelta for dates
        The strongest first.
    log_ : bool
    conditional_ : bool
        Whether forecasts depend on covariates that you supply for the future.
    kernel_ : Kernel
    gp_ : GPRegressor

    Examples
    --------
    >>> t = np.arange(100)
    >>> y = np.sin(2 * np.pi * t / 12) + np.random.default_rng(0).normal(0, 0.1, 100)
    >>> np.round(Forecaster().fit(t, y).periods_, 1)
    array([12.])
    """

    def __init__(
        self, kernel: Any = None, periods: Any = "auto", *, log: Any = "auto", tune_rows: int = 600
    ) -> None:
        self.kernel = kernel
        self.periods = periods
        self.log = log
        self.tune_rows = tune_rows

    def fit(self, t: Any, y: Any, X: Any = None) -> Self:
        """Fit the series. Rows with NaN are skipped.

        Parameters
        ----------
        t : array-like of shape (n_times,)
            Numbers, dates or periods.
        y : array-like of shape (n_times,)
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            Covariates.

        Returns
        -------
        self
        """
        self.__dict__.pop("gp_", None)
        series = Series.of(t, y, X)
        rows = series.observed()
        when, values = series.times[rows], series.values[rows]
        if len(rows) > MOST_OBSERVATIONS:
            raise ValueError(
                f"The series has {len(rows):,} observations, and the limit is "
                f"{MOST_OBSERVATIONS:,}. Use its most recent part, or average over longer steps."
            )
        if len(np.unique(when)) < 4:
            raise ValueError(
                f"A series needs values at 4 or more times; it has {len(np.unique(when))}"
            )
        self.series_, self.pandas_ = series, isinstance(y, pd.Series | pd.DataFrame)
        self.conditional_ = X is not None
        self.covariate_names_ = list(X.columns) if isinstance(X, pd.DataFrame) else None
        self.log_ = self._uses_log(values)
        target, known = np.log(values) if self.log_ else values, series.covariates[rows]
        built = self.kernel is None
        self.centre_ = known.mean(0) * built
        self.spread_ = np.where(built & (np.ptp(known, axis=0) > 0), known.std(0), 1.0)
        inputs = np.column_stack([when, (known - self.centre_) / self.spread_])
        some = structure.stretches(len(rows), validation.count("tune_rows", self.tune_rows, 20))
        with progress.task("Fitting a forecaster"):
            gp = self._learn(inputs, target, some)
            if len(some) < len(rows):
                gp = GPRegressor(gp.kernel_, gp.noise_variance_, optimize=False).fit(inputs, target)
        self.gp_ = gp
        periods = design.periods_of(gp.kernel_)
        dated = times.is_dated(series.index)
        self.periods_ = [pd.Timedelta(seconds=round(p * 86400, 3)) if dated else p for p in periods]
        return self

    def predict(self, t: Any, X: Any = None, return_std: bool = False) -> Any:
        """Give the mean of a new observation at each time.

        Parameters
        ----------
        t : array-like of shape (n_times,)
            Numbers, dates or periods.
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any.
        return_std : bool, default False

        Returns
        -------
        mean : ndarray or Series of shape (n_times,)
        std : ndarray or Series of shape (n_times,)
            Only with ``return_std``.
        """
        inputs = self._inputs(t, X)
        if not (return_std or self.log_):
            return self._out(self.gp_.predict(inputs), t)
        mean, std = self._moments(*self.gp_.predict(inputs, return_std=True))
        return (self._out(mean, t), self._out(std, t)) if return_std else self._out(mean, t)

    def predict_quantiles(self, t: Any, probabilities: Any, X: Any = None) -> NDArray:
        """Give quantiles of a new observation at each time.

        Parameters
        ----------
        t : array-like of shape (n_times,)
            Numbers, dates or periods.
        probabilities : list of float
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any.

        Returns
        -------
        ndarray of shape (n_times, n_probabilities)
        """
        inputs = self._inputs(t, X)
        scores = ndtri(validation.probabilities(probabilities))
        mean, std = self.gp_.predict(inputs, return_std=True)
        return self._from_model_scale(mean[:, None] + std[:, None] * scores)

    def predict_interval(self, t: Any, X: Any = None, level: float = 0.95) -> tuple[Any, Any]:
        """Give the central interval that holds ``level`` of the probability.

        Parameters
        ----------
        t : array-like of shape (n_times,)
            Numbers, dates or periods.
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any.
        level : float, default 0.95

        Returns
        -------
        lower, upper : ndarray or Series of shape (n_times,)
        """
        tail = (1 - validation.number("level", level, below=1)) / 2
        lower, upper = self.predict_quantiles(t, [tail, 1 - tail], X).T
        return self._out(lower, t), self._out(upper, t)

    def future(self, horizon: int) -> pd.Index:
        """Give the times after the last observation, at the series' usual spacing.

        Parameters
        ----------
        horizon : int
            How many.

        Returns
        -------
        Index of length horizon
        """
        check_is_fitted(self)
        series = self.series_
        past = series.times <= series.times[series.observed()[-1]]
        return times.following(series.index[past], validation.count("horizon", horizon))

    def forecast(self, horizon: Any, X: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Tabulate a forecast.

        Parameters
        ----------
        horizon : int or array-like
            A number of steps, or the times themselves.
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any.
        level : float, default 0.95

        Returns
        -------
        DataFrame
            A row for each time, with mean, std, lower and upper.
        """
        t = self.future(horizon) if np.ndim(horizon) == 0 else times.as_index(horizon)
        columns = (*self.predict(t, X, return_std=True), *self.predict_interval(t, X, level))
        table = pd.DataFrame(np.column_stack(columns), t, ["mean", "std", "lower", "upper"])
        table.attrs["conditional"] = self.conditional_
        return table

    def sample_y(self, t: Any, X: Any = None, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draw paths that the observations might take, noise included.

        Parameters
        ----------
        t : array-like of shape (n_times,)
            Numbers, dates or periods.
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any.
        n_samples : int, default 1
        random_state : int or Generator, optional

        Returns
        -------
        ndarray or DataFrame of shape (n_times, n_samples)
        """
        inputs, random = self._inputs(t, X), validation.generator(random_state)
        paths = self.gp_.sample_y(inputs, n_samples, random)
        paths += random.normal(0, np.sqrt(self.gp_.noise_variance_), paths.shape)
        return self._out(self._from_model_scale(paths), t)

    def components(self, t: Any = None, X: Any = None) -> pd.DataFrame:
        """Split the forecast into trend, seasons, short term and covariates.

        Parameters
        ----------
        t : array-like of shape (n_times,), optional
            By default the times fitted.
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any.

        Returns
        -------
        DataFrame
            Its columns add up to the forecast. On a log scale the trend is in y's units and the
            others are factors, and their product is the median forecast.
        """
        check_is_fitted(self)
        if t is None:
            t, X = self._rows(self.series_.observed())
        terms = self.gp_.predict_terms(self._inputs(t, X))
        terms[:, 0] += self.gp_.mean_
        names = [f"term {number + 1}" for number in range(terms.shape[1])]
        if self.kernel is None:
            names = design.term_names(len(self.periods_), len(self.centre_))
        table = pd.DataFrame(terms.T, names, times.as_index(t)).groupby(level=0, sort=False).sum().T
        return self._from_model_scale(table)

    def fill_missing(self) -> Any:
        """Replace each missing value of the fitted y by its posterior mean.

        Returns
        -------
        ndarray or Series of shape (n_times,)
        """
        check_is_fitted(self)
        series, filled = self.series_, self.series_.values.copy()
        gaps = np.flatnonzero(np.isnan(filled) & ~np.isnan(series.covariates).any(1))
        if len(gaps):
            filled[gaps] = self.predict(*self._rows(gaps))
        return pd.Series(filled, series.index, name=series.name) if self.pandas_ else filled

    @property
    def kernel_(self) -> Any:
        return self.gp_.kernel_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "gp_")

    def _uses_log(self, values: NDArray) -> bool:
        if self.log not in ("auto", True, False):
            raise ValueError(f"log must be 'auto', True or False, got {self.log!r}")
        if self.log == "auto":
            return self.kernel is None and structure.swings_grow_with_level(values)
        if self.log and values.min() <= 0:
            raise ValueError(f"log=True needs positive values, but y holds {values.min():g}")
        return bool(self.log)

    def _learn(self, inputs: NDArray, target: NDArray, rows: NDArray) -> GPRegressor:
        dated = times.is_dated(self.series_.index)
        automatic = isinstance(self.periods, str) and self.periods == "auto"
        if self.kernel is not None:
            if not automatic and self.periods is not None:
                raise ValueError("Give periods or a whole kernel, not both")
            return GPRegressor(self.kernel).fit(inputs[rows], target[rows])
        if automatic:
            return design.search_design(inputs, target, rows, dated)
        given = [] if self.periods is None else self.periods
        given = list(given) if pd.api.types.is_list_like(given) else [given]
        seasons = [
            structure.Candidate(times.period_as_number(p, self.series_.index), True) for p in given
        ]
        return design.fit_design(inputs[rows], target[rows], seasons)

    def _rows(self, rows: NDArray) -> tuple[pd.Index, NDArray | None]:
        series = self.series_
        return series.index[rows], series.covariates[rows] if self.conditional_ else None

    def _inputs(self, t: Any, X: Any) -> NDArray:
        check_is_fitted(self)
        index, fitted = times.as_index(t), self.series_.index
        if times.is_dated(index) != times.is_dated(fitted):
            kind = "dates" if times.is_dated(fitted) else "numbers"
            raise ValueError(f"The forecaster was fitted on {kind}, so t must be {kind} too")
        if (getattr(index, "tz", None) is None) != (getattr(fitted, "tz", None) is None):
            raise ValueError("t must have a time zone if, and only if, the fitted times had one")
        if isinstance(X, pd.DataFrame) and self.covariate_names_ is not None:
            if absent := [name for name in self.covariate_names_ if name not in X]:
                raise ValueError(f"X lacks the covariate {absent[0]!r}")
            X = X[self.covariate_names_]
        covariates = times.as_covariates(X, len(index))
        if covariates.shape[1] != len(self.centre_):
            raise ValueError(
                f"The forecaster was fitted with {len(self.centre_)} covariates, but X has "
                f"{covariates.shape[1]}; a conditional forecast needs their values at each time"
            )
        if np.isnan(covariates).any():
            raise ValueError(f"X is missing a value in row {np.isnan(covariates).any(1).argmax()}")
        return np.column_stack(
            [times.as_numbers(index), (covariates - self.centre_) / self.spread_]
        )

    def _moments(self, mean: NDArray, std: NDArray) -> tuple[NDArray, NDArray]:
        if not self.log_:
            return mean, std
        mean = np.exp(mean + std**2 / 2)
        return mean, mean * np.sqrt(np.expm1(std**2))

    def _from_model_scale(self, values: Any) -> Any:
        return np.exp(values) if self.log_ else values

    def _out(self, values: NDArray, t: Any) -> Any:
        if not (self.pandas_ or isinstance(t, pd.Index | pd.Series)):
            return values
        if values.ndim == 2:
            return pd.DataFrame(values, times.as_index(t))
        return pd.Series(values, times.as_index(t), name=self.series_.name)
