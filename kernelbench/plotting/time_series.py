"""Time series."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kernelbench.plotting import style

_FAN = (0.95, 0.8, 0.5)


def series(
    t: Any, y: Any, mean: Any, std: Any, ax: Axes | None = None, *, rows: slice = slice(None)
) -> Axes:
    """Draw observations against time, with a model's mean and ±2σ band.

    Parameters
    ----------
    t : array-like of shape (n_times,)
        Numbers, dates or periods.
    y, mean, std : array-like of shape (n_times,)
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    rows : slice, optional
        Which to draw; by default all.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax)
    times = style.time_axis(ax, t)[rows]
    order = times.argsort()
    observed, middle, spread = (np.asarray(values, float)[rows][order] for values in (y, mean, std))
    style.band(ax, times[order], middle - 2 * spread, middle + 2 * spread, "±2σ")
    ax.plot(times[order], observed, ".", color=style.INK, markersize=4, label="observed")
    ax.plot(times[order], middle, linewidth=1.2, label="mean", **style.line(0))
    return style.finish(ax, style.name_of(t, "time"), style.name_of(y, "y"))


def forecast(
    forecaster: Any,
    horizon: Any,
    X: Any = None,
    ax: Axes | None = None,
    *,
    history: int | None = None,
) -> Axes:
    """Draw a forecast's median in a fan of 50%, 80% and 95% intervals.

    Parameters
    ----------
    forecaster : Forecaster
        Fitted.
    horizon : int or array-like
        A number of steps, or the times themselves.
    X : array-like or DataFrame of shape (n_times, n_covariates), optional
        The covariates at those times, if the model has any.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    history : int, optional
        How many past observations to draw; by default five horizons, and at least 60.

    Returns
    -------
    Axes
    """
    ax, fitted = style.axes(ax), forecaster.series_
    future = forecaster.future(horizon) if np.ndim(horizon) == 0 else horizon
    table = forecaster.forecast(future, X)
    past = fitted.observed()[-(history or max(5 * len(table), 60)) :]
    ax.plot(
        style.time_axis(ax, fitted.index[past]),
        fitted.values[past],
        ".-",
        color=style.INK,
        linewidth=0.7,
        markersize=3,
        label="observed",
    )
    times = style.time_axis(ax, table.index)
    tails = forecaster.predict_quantiles(
        future, [(1 + side * p) / 2 for p in _FAN for side in (-1, 1)], X
    )
    for number, level in enumerate(_FAN):
        lower, upper = tails[:, 2 * number : 2 * number + 2].T
        style.band(ax, times, lower, upper, f"{level:.0%}", alpha=0.14 + 0.12 * number)
    name = "conditional forecast" if forecaster.conditional_ else "forecast"
    ax.plot(
        times, table["median"], marker="o" if len(times) == 1 else "", label=name, **style.line(0)
    )
    return style.finish(ax, style.name_of(fitted.index, "time"), style.name_of(fitted, "y"))


def components(forecaster: Any, t: Any = None, X: Any = None, ax: Axes | None = None) -> Axes:
    """Draw a forecaster's components, as strips stacked inside ``ax``, each on its own scale.

    Their bands are ±2σ.

    Parameters
    ----------
    forecaster : Forecaster
        Fitted.
    t : array-like of shape (n_times,), optional
        By default the times fitted.
    X : array-like or DataFrame of shape (n_times, n_covariates), optional
        The covariates at those times, if the model has any.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax)
    table, stds = (each.sort_index() for each in forecaster.components(t, X, return_std=True))
    ax.set_axis_off()
    height = 1 / table.shape[1]
    for number, (name, values) in enumerate(table.items()):
        strip = style.axes(ax.inset_axes((0, 1 - (number + 1) * height, 1, 0.86 * height)))
        times = style.time_axis(strip, table.index)
        style.band(strip, times, values - 2 * stds[name], values + 2 * stds[name], None)
        strip.plot(times, values, color=style.colour(0), linewidth=1)
        last = number == table.shape[1] - 1
        strip.tick_params(labelbottom=last)
        strip.xaxis.offsetText.set_visible(last)
        label = f"{name} (×)" if forecaster.log_ and number else name
        style.finish(strip, style.name_of(table.index, "time") if last else "", label)
    return ax
