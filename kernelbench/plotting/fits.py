"""Fitted models, in one or two dimensions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.contour import ContourSet
from numpy.typing import NDArray
from sklearn.base import is_outlier_detector

from kernelbench.plotting import style


def decision_regions(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    resolution: int = 301,
    numbered: bool = False,
) -> Axes:
    """Draw a classifier's regions on two inputs, its boundary, and its support vectors.

    Parameters
    ----------
    model : classifier or OneClassSVM
        Fitted. With two classes, each margin is drawn in its class's colour; or, if the model
        gives probabilities, their contours.
    X : array-like or DataFrame of shape (n_rows, 2)
    y : array-like of shape (n_rows,), optional
        The classes by which to mark the rows; by default, those that the model predicts.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    resolution : int, default 301
        Points of the grid along each axis.
    numbered : bool, default False
        Whether to label the rows, counting from 1.

    Returns
    -------
    Axes
    """
    points, labels = _columns(X, 2), np.asarray(model.predict(X) if y is None else y)
    if is_outlier_detector(model):
        classes, names = np.array([1, -1]), ["inlier", "outlier"]
    else:
        classes = names = model.classes_
    ax, spans = style.axes(ax), np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    across, up = np.linspace(points.min(0) - spans / 8, points.max(0) + spans / 8, resolution).T
    grid = style.like(X, np.stack(np.meshgrid(across, up), -1).reshape(-1, 2))
    has_probabilities = hasattr(model, "predict_proba")
    if len(classes) == 2:
        values = (
            model.predict_proba(grid)[:, 1] - 0.5
            if has_probabilities
            else model.decision_function(grid)
        )
        values = values.reshape(resolution, resolution)
        regions = (values < 0 if is_outlier_detector(model) else values > 0).astype(int)
        _contour(ax, across, up, values, 0, "--", style.INK)
        if has_probabilities:
            for level in (0.1, 0.25, 0.75, 0.9):
                _labelled_contour(ax, across, up, values + 0.5, level, style.colour(level > 0.5))
        elif not is_outlier_detector(model):
            _contour(ax, across, up, values, -1, "-", style.colour(0))
            _contour(ax, across, up, values, 1, "-", style.colour(1))
    else:
        shares = (
            model.predict_proba(grid).T.reshape(-1, resolution, resolution)
            if has_probabilities
            else []
        )
        regions = np.searchsorted(classes, model.predict(grid)).reshape(resolution, resolution)
        for number in np.unique(regions):
            ax.contour(across, up, regions == number, [0.5], colors=style.INK, linewidths=0.6)
        for number, values in enumerate(shares):
            _labelled_contour(ax, across, up, values, 0.75, style.colour(number))
    ax.imshow(
        regions,
        ListedColormap([style.colour(number) for number in range(len(classes))]),
        vmin=-0.5,
        vmax=len(classes) - 0.5,
        extent=(across[0], across[-1], up[0], up[-1]),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        alpha=0.13,
    )
    size = 30 if len(points) < 300 else 8
    for number, label in enumerate(classes):
        own, marks = points[labels == label], style.marks(number)
        ax.scatter(
            own[:, 0], own[:, 1], size, label=style.text(names[number], 24), zorder=3, **marks
        )
    _ring_support(ax, model, points, 4 * size)
    if numbered:
        _number_points(ax, points, spans)
    xlabel, ylabel = style.column_names(X, 2)
    return style.finish(ax, xlabel, ylabel)


def fit(model: Any, X: Any, y: Any, ax: Axes | None = None, *, limits: Any = None) -> Axes:
    """Draw a regressor on one input: an SVR with its ε-tube and support vectors, a GP with ±2σ.

    With a warp, or a likelihood that is not Gaussian, the band is the 95% interval.

    Parameters
    ----------
    model : regressor
        Fitted.
    X : array-like or DataFrame of shape (n_rows, 1)
    y : array-like of shape (n_rows,)
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    limits : (float, float), optional
        The range of the input to draw; by default that of X.

    Returns
    -------
    Axes
    """
    x, observed, ax = _columns(X, 1)[:, 0], np.ravel(y), style.axes(ax)
    low, high = limits or (x.min(), x.max())
    grid = np.linspace(low, high, 600)
    rows = style.like(X, grid[:, None])
    ax.scatter(x, observed, 12, style.INK, label="data", zorder=3)
    if hasattr(model, "log_marginal_likelihood_value_"):
        mean = _draw_band(ax, model, grid, rows)
    else:
        mean = model.predict(rows)
        if getattr(model, "epsilon_", 0):
            style.band(ax, grid, mean - model.epsilon_, mean + model.epsilon_, "ε-tube")
    quantile = getattr(model, "quantile", None)
    ax.plot(grid, mean, label=f"{quantile:g} quantile" if quantile else "fit", **style.line(0))
    _ring_support(ax, model, np.column_stack([x, observed]), 50)
    return style.finish(ax, style.column_names(X, 1)[0], style.name_of(y, "y"))


def samples(x: Any, draws: Any, ax: Axes | None = None) -> Axes:
    """Draw the functions that ``sample_y`` returns.

    Parameters
    ----------
    x : array-like of shape (n_rows,) or (n_rows, 1)
        One input, or times.
    draws : array-like of shape (n_rows, n_samples)
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax)
    where = style.time_axis(ax, np.ravel(x) if np.ndim(x) == 2 else x)
    order = where.argsort()
    for number, draw in enumerate(np.asarray(draws).reshape(len(where), -1).T):
        ax.plot(where[order], draw[order], linewidth=1.2, **style.line(number))
    return style.finish(ax, style.column_names(x, 1)[0], "f(x)")


def epsilon_loss(epsilon: float = 0.1, ax: Axes | None = None) -> Axes:
    """Draw SVR's loss, max(0, |error| - ε), beside the absolute error.

    Parameters
    ----------
    epsilon : float, default 0.1
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax, errors = style.axes(ax), (epsilon or 1.0) * np.array([-4, -1, 0, 1, 4])
    ax.axvspan(-epsilon, epsilon, color=style.colour(0), alpha=0.15, linewidth=0, label="ε-tube")
    ax.plot(
        errors, (np.abs(errors) - epsilon).clip(0), label=f"loss, ε = {epsilon:g}", **style.line(0)
    )
    ax.plot(errors, np.abs(errors), label="absolute error", **style.line(1))
    return style.finish(ax, "observed − predicted", "loss")


def _columns(X: Any, count: int) -> NDArray:
    values = np.asarray(X, float).reshape(len(X), -1)
    if values.shape[1] != count:
        raise ValueError(f"This plot needs {count} input column(s), but X has {values.shape[1]}")
    return values


def _draw_band(ax: Axes, model: Any, grid: NDArray, rows: Any) -> NDArray:
    """Returns the mean."""
    likelihood = getattr(model, "likelihood", "gaussian")
    is_per_row = likelihood == "gaussian" and np.ndim(getattr(model, "noise_variance_", 0))
    options, note = ({"include_noise": False}, " without noise") if is_per_row else ({}, "")
    if likelihood in ("gaussian", "varying") and getattr(model, "warp", None) is None:
        mean, std = model.predict(rows, True, **options)
        style.band(ax, grid, mean - 2 * std, mean + 2 * std, f"±2σ{note}")
        return mean
    lower, upper = model.predict_interval(rows, **options)
    style.band(ax, grid, lower, upper, f"95% interval{note}")
    return model.predict(rows, **options)


def _contour(
    ax: Axes, across: NDArray, up: NDArray, values: NDArray, level: float, dashes: str, colour: str
) -> ContourSet | None:
    if not values.min() < level < values.max():
        return None
    return ax.contour(across, up, values, [level], linestyles=dashes, colors=colour, linewidths=1.3)


def _labelled_contour(
    ax: Axes, across: NDArray, up: NDArray, values: NDArray, level: float, colour: str
) -> None:
    if lines := _contour(ax, across, up, values, level, "-", colour):
        ax.clabel(lines, fmt="%g", fontsize=7)


def _ring_support(ax: Axes, model: Any, points: NDArray, size: float) -> None:
    """Found by value, as the rows drawn need not be the rows fitted, nor in their order."""
    if not hasattr(model, "support_vectors_"):
        return
    vectors = set(map(tuple, model.support_vectors_))
    width = model.support_vectors_.shape[1]
    matches = np.array([tuple(point[:width]) in vectors for point in points])
    own = model.support_[model.support_ < len(points)]
    ringed = own if len(own) == len(model.support_) and matches[own].all() else matches
    look: dict[str, Any] = {"facecolors": "none", "edgecolors": style.INK, "linewidths": 0.7}
    ax.scatter(points[ringed, 0], points[ringed, 1], size, label="support vector", zorder=4, **look)


def _number_points(ax: Axes, points: NDArray, spans: NDArray) -> None:
    """Put each number on the side of its point that is furthest from other points and numbers."""
    angles = np.linspace(0.25 * np.pi, 2.25 * np.pi, 12, endpoint=False)
    sides, taken = np.column_stack([np.cos(angles), np.sin(angles)]), points / spans
    for row, point in enumerate(points):
        places = point / spans + sides * [0.04, 0.05]
        room = np.linalg.norm(places[:, None] - np.delete(taken, row, 0), axis=2).min(1)
        side = room.clip(max=0.08).argmax()
        taken = np.vstack([taken, places[side]])
        offset = tuple(11 * sides[side])
        ax.annotate(
            str(row + 1),
            point,
            offset,
            textcoords="offset points",
            ha="center",
            va="center",
            size=7,
        )
