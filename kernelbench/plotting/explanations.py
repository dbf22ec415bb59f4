"""Which inputs matter to a fitted model, and how."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from kernelbench.models.tables.effects import Slices
from kernelbench.models.tables.frames import is_text
from kernelbench.plotting import style

_MOST_CURVES, _CURVE_POINTS, _MAP_POINTS = 6, 40, 40


def importance(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 20) -> Axes:
    """Draw each column's importance, with its 95% interval.

    Parameters
    ----------
    table : DataFrame
        From ``kernelbench.importance``, or a ``Comparison``'s ``importance``.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    top : int, default 20
        How many columns to draw.

    Returns
    -------
    Axes
    """
    if not isinstance(table, pd.DataFrame):
        raise TypeError("This plot takes the table that kernelbench.importance(model, X, y) gives")
    ax, shown = style.axes(ax), table.head(top)
    rows = np.arange(len(shown))
    ax.axvline(0, color=style.FAINT, linewidth=0.8)
    ax.hlines(rows, shown["lower"], shown["upper"], color=style.colour(0), label="95% interval")
    ax.scatter(shown["importance"], rows, 24, **style.marks(0))
    ax.set_yticks(rows, [style.text(name, 30) for name in shown.index])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    score = table.attrs.get("score", "error")
    return style.finish(ax, f"rise in held-out {score} when the column is shuffled", "")


def effects(model: Any, X: Any, columns: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the prediction along each input, with the others at their median or commonest level.

    The band is the model's 95% interval, if it has one. For classes, the curves are probabilities.
    The panels lie inside ``ax``, and share their vertical axis.

    Parameters
    ----------
    model : estimator
        Fitted.
    X : DataFrame or array-like of shape (n_rows, n_columns)
        Gives the ranges and the typical values.
    columns : list of str or int, optional
        By default the six along which the prediction changes most.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    slices = Slices(model, X)
    names = slices.strongest(_MOST_CURVES) if columns is None else slices.named(columns)
    if not names:
        raise ValueError("X has no column of numbers, dates or levels that varies")
    across = 2 if len(names) == 4 else min(len(names), 3)
    ax, panels = style.divided(ax, len(names), across, (3.3, 2.8))
    target = "probability" if is_classifier(model) else getattr(model, "target_", "prediction")
    if is_classifier(model) and len(model.classes_) == 2:
        target = f"probability of {model.classes_[1]}"
    for number, (name, panel) in enumerate(zip(names, panels, strict=True)):
        _effect(panel, slices, name)
        panel.tick_params(labelleft=not number % across)
        style.finish(panel, style.text(name, 34), "" if number % across else target, legend=False)
    style.share(panels, "y")
    if is_classifier(model) and len(model.classes_) > 2:
        panels[0].legend(frameon=False, fontsize="small")
    return ax


def surface(model: Any, X: Any, columns: Any = None, ax: Axes | None = None) -> Axes:
    """Draw maps of the mean and the standard deviation over two inputs, side by side inside ``ax``.

    The other inputs are at their median or commonest level. Dots are the rows of X.

    Parameters
    ----------
    model : estimator
        Fitted, and with ``predict(X, return_std=True)``.
    X : DataFrame or array-like of shape (n_rows, n_columns)
    columns : pair of str or int, optional
        By default the two columns of numbers along which the prediction changes most.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    if is_classifier(model):
        raise ValueError("surface maps a number. For classes, use effects or decision_regions.")
    slices = Slices(model, X)
    numbers = [name for name in slices.names if slices.table[name].dtype.kind in "fiu"]
    if columns is None:
        names = numbers if len(numbers) <= 2 else slices.strongest(2, numbers)
    else:
        names = slices.named(columns)
    if len(names) != 2 or not set(names) <= set(numbers):
        raise ValueError(f"surface needs two columns of numbers that vary, got {names}")
    points = slices.table[names].dropna()
    grids = np.meshgrid(*(np.linspace(c.min(), c.max(), _MAP_POINTS) for _, c in points.items()))
    rows = slices.rows({name: grid.ravel() for name, grid in zip(names, grids, strict=True)})
    title = f"mean of {model.target_}" if hasattr(model, "target_") else "predicted mean"
    looks = (title, "viridis"), ("standard deviation", "magma")
    ax, panels = style.divided(ax, 2, 2, (5.0, 4.0))
    for panel, values, (title, colours) in zip(
        panels, slices.mean_and_std(rows), looks, strict=True
    ):
        image = panel.pcolormesh(
            *grids, values.reshape(grids[0].shape), cmap=colours, shading="gouraud", rasterized=True
        )
        panel.figure.colorbar(image, ax=panel)
        some = points.iloc[:: 1 + len(points) // 2000].to_numpy(float).T
        panel.scatter(some[0], some[1], 7, color="white", edgecolors=style.INK, linewidths=0.4)
        panel.set_title(style.text(title, 40))
        style.finish(panel, *names)
    return ax


def _effect(panel: Axes, slices: Slices, name: str) -> None:
    grid = slices.grid(name, _CURVE_POINTS)
    rows = slices.rows({name: grid})
    means, band = slices.means(rows), slices.band(rows)
    labels = getattr(slices.model, "classes_", [""])[-means.shape[1] :]
    if is_text(slices.table[name]) or len(grid) <= 2:
        places = np.arange(len(grid))
        if band is not None:
            panel.vlines(places, *band.T, color=style.colour(0), alpha=0.3, linewidth=6)
        for number, (curve, label) in enumerate(zip(means.T, labels, strict=True)):
            panel.scatter(places, curve, 24, label=style.text(label, 20), **style.marks(number))
        texts = [style.text(f"{v:g}" if isinstance(v, float) else v, 14) for v in grid]
        is_crowded = len(texts) * max(map(len, texts)) > 28
        panel.set_xticks(places, texts, rotation=90 * is_crowded, fontsize="small")
        panel.set_xlim(-0.5, len(grid) - 0.5)
        return
    x = style.time_axis(panel, grid)
    if band is not None:
        style.band(panel, x, band[:, 0], band[:, 1], None)
    for number, (curve, label) in enumerate(zip(means.T, labels, strict=True)):
        panel.plot(x, curve, label=style.text(label, 20), **style.line(number))
    deciles = slices.table[name].quantile(np.linspace(0.1, 0.9, 9))
    panel.vlines(deciles, 0, 0.03, style.INK, linewidth=0.7, transform=panel.get_xaxis_transform())
