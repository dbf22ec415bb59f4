"""Forecaster."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from kernelbench import progress
from kernelbench.kernels.expressions import as_kernel
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import as_rows
from kernelbench.linalg.threads import one_core
from kernelbench.models import validation
from kernelbench.models.gp.regressor import GPRegressor
from kernelbench.models.series import calendars, components, learning, periods, times
from kernelbench.models.series.clock import Clock
from kernelbench.models.series.design import Design, choose_knots
from kernelbench.models.series.predictive import Predictive, floor_of
from kernelbench.models.series.scales import Scale, from_scales
from kernelbench.models.series.structural import OnKernel, Structural
from kernelbench.models.series.times import Series
from kernelbench.solvers.gp.state_space.choice import quicker_form

#: A kernel that has no state-space form takes an n×n matrix, which at the second limit is 3 GB.
MOST_OBSERVATIONS, MOST_WITHOUT_FORM = 1_000_000, 20_000


class Forecaster(validation.KernelEstimator):
    """A Gaussian process for a time series, which builds its own kernel.

    Times are numbers, dates or pandas periods, in any order, and may repeat. Results are pandas
    objects if ``t`` or the fitted ``y`` is one.

    Parameters
    ----------
    kernel : Kernel or str, optional
        Used in place of the built one. Column 0 is time (days, for dates), then the covariates.
    periods : "auto", None, or one or more periods
        Numbers (days, for dates), durations, or words such as "week" and "6 months". "auto" offers
        the calendar's day, week and year, and looks for others.
    log : "auto" or bool
        Whether to model log y. "auto" averages over y, its square root and its logarithm if y is
        never negative, unless you gave a kernel.
    floor : "auto", float or None
        The least value that is forecast. "auto" is 0 if y is never negative, and otherwise None.
    tune_rows : int, default 600
        With a kernel of yours that has no state-space form, a longer series has its hyperparameters
        learned on this many rows, in short stretches. The forecast is conditioned on all rows.

    Attributes
    ----------
    periods_ : list of float, or of Timedelta for dates
        The strongest first. A season that was offered but cannot be told from 0 is not listed.
    log_ : bool
        Whether log y alone is modelled.
    conditional_ : bool
        Whether forecasts depend on covariates that you supply for the future.
    kernel_ : Kernel
        At the mode, for y or with ``log_`` for log y. In the built one, column 0 counts steps.
    gp_ : GPRegressor
        With that kernel. For the built one it is fitted on first use.

    Examples
    --------
    >>> t = np.arange(100)
    >>> y = np.sin(2 * np.pi * t / 12) + np.random.default_rng(0).normal(0, 0.1, 100)
    >>> np.round(Forecaster().fit(t, y).periods_, 1)
    array([12.])
    """

    def __init__(
        self,
        kernel: Any = None,
        periods: Any = "auto",
        *,
        log: Any = "auto",
        floor: Any = "auto",
        tune_rows: int = 600,
    ) -> None:
        self.kernel = kernel
        self.periods = periods
        self.log = log
        self.floor = floor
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
        self.__dict__.pop("model_", None)
        series = Series.of(t, y, X)
        rows = series.observed()
        index, values, known = series.index[rows], series.values[rows], series.covariates[rows]
        self._check(index, values)
        self.series_, self.pandas_ = series, isinstance(y, pd.Series | pd.DataFrame)
        self.conditional_, self.log_ = X is not None, self.log != "auto" and bool(self.log)
        self.covariate_names_ = list(X.columns) if isinstance(X, pd.DataFrame) else None
        self.floor_ = floor_of(self.floor, values)
        built = self.kernel is None
        # A kernel of the user's reads the covariates in their own units.
        self.centre_ = known.mean(0) * built
        self.spread_ = np.where(built & (np.ptp(known, axis=0) > 0), known.std(0), 1.0)
        with progress.task("Fitting a forecaster"):
            fit = self._fit_design if built else self._fit_kernel
            model, found = fit(index, (known - self.centre_) / self.spread_, values)
        dated = times.is_dated(index)
        self.periods_ = [pd.Timedelta(seconds=round(p * 86400, 3)) if dated else p for p in found]
        self.model_: Structural | OnKernel = model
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
        index, inputs = self._inputs(t, X)
        mean, std = (self._out(each, t, index) for each in self._predictive(inputs).moments())
        return (mean, std) if return_std else mean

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
        levels = validation.probabilities(probabilities)
        return self._predictive(self._inputs(t, X)[1]).quantiles(levels)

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
        index, inputs = self._inputs(t, X)
        lower, upper = self._predictive(inputs).quantiles(validation.tails(level)).T
        return self._out(lower, t, index), self._out(upper, t, index)

    def future(self, horizon: int) -> pd.Index:
        """Give the times after the last observation, on the calendar that the series keeps.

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
        is_past = series.times <= series.times[series.observed()[-1]]
        # A slice keeps the index's frequency, which a mask would lose.
        past = (
            series.index[: is_past.sum()]
            if is_past[: is_past.sum()].all()
            else series.index[is_past]
        )
        return calendars.following(past, validation.count("horizon", horizon))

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
            A row for each time, with mean, std, lower, upper and median.
        """
        index, inputs = self._inputs(self.future(horizon) if np.ndim(horizon) == 0 else horizon, X)
        predictive = self._predictive(inputs)
        columns = [
            *predictive.moments(),
            predictive.quantiles(np.append(validation.tails(level), 0.5)),
        ]
        table = pd.DataFrame(
            np.column_stack(columns), index, ["mean", "std", "lower", "upper", "median"]
        )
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
        (index, inputs), random = self._inputs(t, X), validation.generator(random_state)
        model, count = self.model_, validation.count("n_samples", n_samples)
        draws = random.choice(len(model.weights), count, p=model.weights)
        paths = from_scales(
            model.scales, model.scale_of_draw[draws], model.paths(inputs, draws, random).T
        ).T
        return self._out(paths.clip(self.floor_), t, index)

    def components(self, t: Any = None, X: Any = None, return_std: bool = False) -> Any:
        """Split the forecast into trend, short term, named seasons and covariates.

        Parameters
        ----------
        t : array-like of shape (n_times,), optional
            By default the times fitted.
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any.
        return_std : bool, default False

        Returns
        -------
        means : DataFrame
            Its columns add up to the mean forecast. With ``log_`` the trend is in y's units and the
            others are factors, whose product is about the median.
        stds : DataFrame
            Only with ``return_std``.
        """
        check_is_fitted(self)
        if t is None:
            t, X = self._rows(self.series_.observed())
        index, inputs = self._inputs(t, X)
        parts = self.model_.parts(inputs)
        if self.log_:
            found = components.as_factors(parts, self.model_.scales[0], self.model_.weights)
        else:
            found = components.as_summands(parts, self._predictive(inputs))
        means, stds = (pd.DataFrame(each, index, parts.names) for each in found)
        return (means, stds) if return_std else means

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
        return self.model_.scaled_kernel

    @property
    def gp_(self) -> GPRegressor:
        return self.model_.gp

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _check(self, index: pd.Index, values: NDArray) -> None:
        _require_at_most(len(values), MOST_OBSERVATIONS)
        if index.nunique() < 4:
            raise ValueError(f"A series needs values at 4 or more times; it has {index.nunique()}")
        if self.log not in ("auto", True, False):
            raise ValueError(f"log must be 'auto', True or False, got {self.log!r}")
        if self.log != "auto" and self.log and values.min() <= 0:
            raise ValueError(f"log=True needs positive values, but y holds {values.min():g}")
        if self.kernel is not None and not self._finds_periods and self.periods is not None:
            raise ValueError("Give periods or a whole kernel, not both")

    @property
    def _finds_periods(self) -> bool:
        return isinstance(self.periods, str) and self.periods == "auto"

    def _fit_design(
        self, index: pd.Index, covariates: NDArray, y: NDArray
    ) -> tuple[Any, list[float]]:
        scales = [Scale.of(y, 0.0 if self.log_ else 1.0, is_exact=True)]
        if self.log == "auto" and y.min() >= 0 and np.ptp(y):
            scales = [Scale.of(y, power, is_exact=False) for power in learning.POWERS]
        # Times whose value is missing belong to the calendar too.
        clock, is_auto = Clock.of(self.series_.index), self._finds_periods
        given = [] if self.periods is None or is_auto else self.periods
        given = list(given) if pd.api.types.is_list_like(given) else [given]
        lengths = [times.period_as_number(period, self.series_.index) for period in given]
        lengths += periods.of_calendar(clock, index) if is_auto else []
        with one_core():
            seasons = periods.as_seasons(lengths, clock, index, scales[0](y), is_auto)
            design = Design(clock, seasons, choose_knots(covariates))
            model = learning.fit(design, index, covariates, y, scales, is_auto)
        return model, model.periods()

    def _fit_kernel(
        self, index: pd.Index, covariates: NDArray, y: NDArray
    ) -> tuple[Any, list[float]]:
        inputs = np.column_stack([times.as_numbers(index), covariates])
        z = np.log(y) if self.log_ else y
        some = _stretches(len(y), validation.count("tune_rows", self.tune_rows, 20))
        data = Sample(as_rows(inputs), z)
        if quicker_form(as_kernel(self.kernel).adapted(data), data.x):
            some = np.arange(len(y))
        else:
            _require_at_most(len(y), MOST_WITHOUT_FORM, " for a kernel with no state-space form")
        gp = GPRegressor(self.kernel).fit(inputs[some], z[some])
        if len(some) < len(y):
            gp = GPRegressor(gp.kernel_, gp.noise_variance_, optimize=False).fit(inputs, z)
        cycles = (part for part in gp.kernel_.walk() if hasattr(part, "period"))
        return OnKernel(gp, None, self.log_), [part.period.mean().item() for part in cycles]

    def _rows(self, rows: NDArray) -> tuple[pd.Index, NDArray | None]:
        series = self.series_
        return series.index[rows], series.covariates[rows] if self.conditional_ else None

    def _inputs(self, t: Any, X: Any) -> tuple[pd.Index, NDArray]:
        check_is_fitted(self)
        index = times.like(t, self.series_.index)
        covariates = times.as_covariates(times.in_order(X, self.covariate_names_), len(index))
        if covariates.shape[1] != len(self.centre_):
            raise ValueError(
                f"The forecaster was fitted with {len(self.centre_)} covariates, but X has "
                f"{covariates.shape[1]}; a conditional forecast needs their values at each time"
            )
        if np.isnan(covariates).any():
            raise ValueError(f"X is missing a value in row {np.isnan(covariates).any(1).argmax()}")
        return index, self.model_.inputs(index, (covariates - self.centre_) / self.spread_)

    def _predictive(self, inputs: NDArray) -> Predictive:
        model = self.model_
        normals = model.normals(inputs)
        return Predictive(model.scales, model.scale_of_draw, model.weights, *normals, self.floor_)

    def _out(self, values: NDArray, t: Any, index: pd.Index) -> Any:
        if not (self.pandas_ or isinstance(t, pd.Index | pd.Series)):
            return values
        if values.ndim == 2:
            return pd.DataFrame(values, index)
        return pd.Series(values, index, name=self.series_.name)


def _require_at_most(count: int, most: int, reason: str = "") -> None:
    if count > most:
        raise ValueError(
            f"The series has {count:,} observations, and the limit is {most:,}{reason}. Use its "
            "most recent part, or average over longer steps."
        )


def _stretches(n_rows: int, wanted: int) -> NDArray:
    """About ``wanted`` rows, in short runs spread over the series, the last at its end.

    Neighbours show the noise and the short term; the spread shows the trend and the seasons.
    Runs start irregularly, so that they do not keep step with a period.
    """
    if n_rows <= wanted:
        return np.arange(n_rows)
    length = 10
    count = max(wanted // length, 1)
    edges = np.linspace(0, n_rows, count + 1).astype(int)
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - length + 1)
    starts[-1] = n_rows - length
    return (starts[:, None] + np.arange(length)).ravel()
