"""LaggedSVR: support vector regression as a forecaster."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import stdtrit
from scipy.stats import linregress
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from kernelbench.kernels import width_ladder
from kernelbench.models import validation
from kernelbench.models.folds import FoldPolicy, Split
from kernelbench.models.series import calendars, peaks, times
from kernelbench.models.series.predictive import floor_of
from kernelbench.models.series.times import Series
from kernelbench.models.svm.search import SVRCV

_MOST_ROWS, _MOST_STEPS = 1500, 100_000
#: Past errors are measured up to so many steps ahead, from up to so many origins in each fold.
_MEASURED_STEPS, _ORIGINS = 48, 100
_FEWEST_DEGREES = 3


class LaggedSVR(BaseEstimator):
    """Predicts each value from those before it, and from covariates at its own time.

    Observations count as evenly spaced steps. A wandering series is differenced first, and one
    whose swings grow is logged. ``SVRCV`` tunes the model in time order on the last 1,500 steps.

    Parameters
    ----------
    lags : int, optional
        By default enough to span the strongest period, between 4 and 24.
    floor : "auto", float or None
        As in ``Forecaster``.

    Attributes
    ----------
    errors_ : ndarray of shape (n_steps,)
        The root mean squared error of its forecasts of the past, at each step ahead.
    """

    def __init__(self, lags: int | None = None, *, floor: Any = "auto") -> None:
        self.lags = lags
        self.floor = floor

    def fit(self, t: Any, y: Any, X: Any = None) -> Self:
        """Fit the series. Rows with NaN are skipped, and those at one time are averaged.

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
        series = Series.of(t, y, X)
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame):
            self.feature_names_in_ = X.columns.to_numpy(object)
        series = series.subset(series.observed()).averaged()
        rows = series.observed()[-_MOST_ROWS:]
        when, values = series.times[rows], series.values[rows]
        self.floor_, self.times_ = floor_of(self.floor, values), series.index[rows]
        self.log_ = _swings_grow_with_level(values)
        values = np.log(values) if self.log_ else values
        lags = (
            self._lags(when, values) if self.lags is None else validation.count("lags", self.lags)
        )
        if len(values) < lags + 10:
            raise ValueError(f"{lags} lags need {lags + 10} observations; there are {len(values)}")
        self.differenced_ = bool(np.diff(values).var() < 0.2 * values.var())
        steps = np.diff(values) if self.differenced_ else values
        windows = sliding_window_view(steps, lags + 1)
        features = np.column_stack([windows[:, :-1], series.covariates[rows][-len(windows) :]])
        folds = FoldPolicy(np.arange(len(features)), ordered=True).folds(3, seed=None)
        search = SVRCV(width_ladder((16.0, 4.0, 1.0)), cv=folds)
        self.svr_ = search.fit(features, windows[:, -1]).best_estimator_
        self.recent_, self.last_value_, self.last_time_ = steps[-lags:], values[-1], when[-1]
        self._measure_errors(features, windows[:, -1], folds)
        return self

    def predict(self, t: Any, X: Any = None) -> NDArray:
        """Predict each step up to the last of these times, feeding each back as a lag.

        Parameters
        ----------
        t : array-like of shape (n_times,)
            Numbers, dates or periods.
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any. A step between them takes those
            of the next.

        Returns
        -------
        ndarray of shape (n_times,)
        """
        return self._to_y(self._medians(t, X)[0])

    def predict_quantiles(self, t: Any, probabilities: Any, X: Any = None) -> NDArray:
        """Give quantiles, from the model's past errors at each number of steps ahead.

        Beyond the steps that the past could test, errors are taken to grow as a random walk's do.

        Parameters
        ----------
        t, X
            As in ``predict``.
        probabilities : list of float

        Returns
        -------
        ndarray of shape (n_times, n_probabilities)
        """
        medians, steps = self._medians(t, X)
        if self.errors_ is None:
            raise ValueError("This model was saved without its past errors; fit it again")
        measured = np.minimum(steps, len(self.errors_) - 1)
        errors = self.errors_[measured] * np.sqrt((steps + 1) / (measured + 1))
        scores = stdtrit(self.degrees_[measured, None], validation.probabilities(probabilities))
        return self._to_y(medians[:, None] + errors[:, None] * scores)

    def predict_interval(self, t: Any, X: Any = None, level: float = 0.95) -> tuple[Any, Any]:
        """Give the central interval that holds ``level`` of the probability.

        Parameters
        ----------
        t, X
            As in ``predict``.
        level : float, default 0.95

        Returns
        -------
        lower, upper : ndarray of shape (n_times,)
        """
        lower, upper = self.predict_quantiles(t, validation.tails(level), X).T
        return lower, upper

    def _medians(self, t: Any, X: Any) -> tuple[NDArray, NDArray]:
        """On the model's scale; and how many steps come before each time."""
        check_is_fitted(self)
        index = (
            times.as_index(t, codes=False) if self.times_ is None else times.like(t, self.times_)
        )
        if times.as_numbers(index).min() <= self.last_time_:
            raise ValueError("LaggedSVR predicts only times after the last observation")
        steps = self._steps(index)
        given, first = np.unique(steps, return_index=True)
        X = times.in_order(X, getattr(self, "feature_names_in_", None))
        covariates = times.as_covariates(X, len(steps))[first]
        covariates = covariates[np.searchsorted(given, np.arange(given[-1] + 1))]
        (path,) = _recursive_forecast(self.svr_, self.recent_[None], covariates[None])
        return (self.last_value_ + path.cumsum() if self.differenced_ else path)[steps], steps

    def _steps(self, index: pd.Index) -> NDArray:
        """The nearest of the calendar's next times. A model that has no calendar counts these."""
        when = times.as_numbers(index)
        if self.times_ is None:
            return np.unique(when, return_inverse=True)[1]
        gap = times.usual_gap(np.unique(times.as_numbers(self.times_)))
        if (count := int(1.2 * (when.max() - self.last_time_) / gap) + 2) > _MOST_STEPS:
            raise ValueError(f"LaggedSVR predicts up to about {_MOST_STEPS:,} steps ahead")
        grid = times.as_numbers(calendars.following(self.times_, count))
        return np.rint(np.interp(when, grid, np.arange(count))).astype(int)

    def _measure_errors(self, features: NDArray, targets: NDArray, folds: list[Split]) -> None:
        """Each fold's model forecasts from many origins among the rows that it did not train on."""
        lags, errors = len(self.recent_), []
        horizon = int(np.clip(len(folds[0][1]), 1, _MEASURED_STEPS))
        for train, test in folds:
            model = clone(self.svr_).fit(features[train], targets[train])
            rows = test[:: 1 + len(test) // _ORIGINS, None] + np.arange(horizon)
            inside = rows.clip(max=len(targets) - 1)
            paths = _recursive_forecast(model, features[rows[:, 0], :lags], features[inside, lags:])
            misses = np.where(rows == inside, paths - targets[inside], np.nan)
            errors.append(misses.cumsum(1) if self.differenced_ else misses)
        self.errors_ = np.maximum.accumulate(np.sqrt(np.nanmean(np.vstack(errors) ** 2, axis=0)))
        # Forecasts whose steps overlap err together.
        tested = sum(len(test) for _, test in folds)
        self.degrees_ = np.maximum(tested / np.arange(1, horizon + 1), _FEWEST_DEGREES)

    def _to_y(self, values: NDArray) -> NDArray:
        return (np.exp(values) if self.log_ else values).clip(self.floor_)

    def _lags(self, when: NDArray, values: NDArray) -> int:
        season = peaks.next_period(when, values)
        steps = round(season * len(when) / np.ptp(when)) + 1 if season else 0
        return int(np.clip(steps, 4, np.clip(len(when) // 4, 4, 24)))


def _recursive_forecast(model: Any, recent: NDArray, covariates: NDArray) -> NDArray:
    """A path from each row of lags. ``covariates`` has the shape (n_paths, n_steps, n_columns)."""
    lags, count = recent.shape[1], covariates.shape[1]
    values = np.c_[recent, np.empty((len(recent), count))]
    for step in range(count):
        values[:, lags + step] = model.predict(
            np.c_[values[:, step : lags + step], covariates[:, step]]
        )
    return values[:, lags:]


def _swings_grow_with_level(values: NDArray) -> bool:
    """Whether a positive series' changes, stretch by stretch, are nearer relative than absolute."""
    if len(values) < 24 or values.min() <= 0:
        return False
    stretches = np.array_split(values, int(np.clip(len(values) // 12, 6, 20)))
    levels = np.array([stretch.mean() for stretch in stretches])
    swings = np.array([np.diff(stretch).std() for stretch in stretches])
    if levels.max() < 1.3 * levels.min() or not swings.all():
        return False
    line = linregress(np.log(levels), np.log(swings))
    return bool(line.slope > max(0.5, 3 * line.stderr))
