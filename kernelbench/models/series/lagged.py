"""LaggedSVR: support vector regression as a forecaster."""

from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from kernelbench.kernels import width_ladder
from kernelbench.models import validation
from kernelbench.models.folds import FoldPolicy
from kernelbench.models.series import structure, times
from kernelbench.models.series.times import Series
from kernelbench.models.svm.search import SVRCV

_MOST_ROWS = 1500


class LaggedSVR(BaseEstimator):
    """Predicts each value from those before it, and from covariates at its own time.

    Observations count as evenly spaced steps. A wandering series is differenced first, and one
    whose swings grow is logged. ``SVRCV`` tunes the model in time order on the last 1,500 steps.

    Parameters
    ----------
    lags : int, optional
        By default enough to span the strongest period, between 4 and 24.
    """

    def __init__(self, lags: int | None = None) -> None:
        self.lags = lags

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
        series = Series.of(t, y, X)
        rows = series.observed()[-_MOST_ROWS:]
        when, values = series.times[rows], series.values[rows]
        self.log_ = structure.swings_grow_with_level(values)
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
        return self

    def predict(self, t: Any, X: Any = None) -> NDArray:
        """Predict the next steps, one for each distinct time, each fed back as a lag.

        Parameters
        ----------
        t : array-like of shape (n_times,)
            Numbers, dates or periods.
        X : array-like or DataFrame of shape (n_times, n_covariates), optional
            The covariates at those times, if the model has any.

        Returns
        -------
        ndarray of shape (n_times,)
        """
        check_is_fitted(self)
        when = times.as_numbers(times.as_index(t))
        if when.min() <= self.last_time_:
            raise ValueError("LaggedSVR predicts only times after the last observation")
        _, first, back = np.unique(when, return_index=True, return_inverse=True)
        steps, lags = list(self.recent_), len(self.recent_)
        for covariates in times.as_covariates(X, len(when))[first]:
            steps.append(self.svr_.predict([[*steps[-lags:], *covariates]])[0])
        path = (
            self.last_value_ + np.cumsum(steps[lags:])
            if self.differenced_
            else np.array(steps[lags:])
        )
        return (np.exp(path) if self.log_ else path)[back]

    def _lags(self, when: NDArray, values: NDArray) -> int:
        season = structure.next_period(when, values, dated=False)
        steps = round(season.period * len(when) / np.ptp(when)) + 1 if season else 0
        return int(np.clip(steps, 4, np.clip(len(when) // 4, 4, 24)))
