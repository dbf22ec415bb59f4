"""Plots of a ``Comparison``. ``models`` chooses which of its models to draw."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from kernelbench.plotting import style
from kernelbench.plotting.tuning import curves

_BASELINES = ("mean", "naive")


def predicted_vs_observed(result: Any, models: Any = None, ax: Axes | None = None) -> Axes:
    """Draw held-out predictions against the observations, with the line of equality.

    Parameters
    ----------
    result : Comparison
    models : str or list of str, optional
        Which to draw; by default all but "mean" and "naive".
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax)
    for number, name, rows in _each(result, models):
        rmse = result.table().loc[name, "test RMSE"].partition(" ±")[0]
        _cloud(
            ax,
            rows["observed"],
            rows["predicted"],
            number,
            f"{style.text(name, 30)} (RMSE {rmse})",
        )
    low, high = np.quantile([*ax.get_xlim(), *ax.get_ylim()], [0, 1])
    ax.axline((low, low), slope=1, color=style.INK, linewidth=0.8)
    ax.set(xlim=(low, high), ylim=(low, high))
    return _finish_clouds(ax, f"observed {result.target}", "predicted")


def residuals(result: Any, models: Any = None, ax: Axes | None = None) -> Axes:
    """Draw held-out errors against the predictions.

    Parameters
    ----------
    result : Comparison
    models : str or list of str, optional
        Which to draw; by default all but "mean" and "naive".
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax)
    for number, name, rows in _each(result, models):
        _cloud(
            ax,
            rows["predicted"],
            rows["observed"] - rows["predicted"],
            number,
            style.text(name, 30),
        )
    ax.axhline(0, color=style.INK, linewidth=0.8)
    return _finish_clouds(ax, f"predicted {result.target}", "observed − predicted")


def calibration(result: Any, models: Any = None, ax: Axes | None = None) -> Axes:
    """Draw how often central intervals held the observation, for models that give them.

    Parameters
    ----------
    result : Comparison
    models : list of str, optional
        Which to draw; by default all.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax, levels = style.axes(ax), np.arange(0.05, 1, 0.1)
    ax.plot([0, 1], [0, 1], color=style.FAINT, linewidth=0.8, label="calibrated")
    for number, name, rows in _each(result, result.summary.index if models is None else models):
        if "level" in rows and rows["level"].notna().all():
            covered = (rows["level"].to_numpy()[:, None] <= levels + 1e-9).mean(0)
            ax.plot(levels, covered, label=style.text(name, 30), **style.line(number))
    return style.finish(ax, "stated probability of the interval", "share of observations inside")


def fold_scores(result: Any, models: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each model's test score in each fold. A grey line joins the scores of one fold.

    Parameters
    ----------
    result : Comparison
    models : list of str, optional
        Which to draw; by default all.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax, names = style.axes(ax), list(result.summary.index if models is None else models)
    scores = result.folds.pivot(index="model", columns="fold", values=result.metric).loc[names]
    ax.plot(scores.to_numpy(), range(len(names)), color="#bbbbbb", linewidth=0.7, zorder=1)
    for row, name in enumerate(names):
        look = style.marks(result.summary.index.get_loc(name))
        ax.scatter(scores.loc[name], [row] * scores.shape[1], 24, **look)
    ax.set_yticks(range(len(names)), [style.text(name, 30) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    labels = {"rmse": f"test RMSE of {result.target}", "error": "test error rate", "mase": "MASE"}
    return style.finish(ax, labels.get(result.metric, "balanced error rate"), "")


def backtest(result: Any, models: Any = None, ax: Axes | None = None) -> Axes:
    """Draw a backtest's forecasts from each origin, with the first model's 95% band.

    Of many series, the first is drawn.

    Parameters
    ----------
    result : Comparison
    models : str or list of str, optional
        Which to draw; by default all but "mean" and "naive".
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax)
    for position, (number, name, rows) in enumerate(_each(result, models)):
        rows = rows[pd.factorize(rows["series"])[0] == 0] if "series" in rows else rows
        if not position:
            ax.plot(
                style.time_axis(ax, rows["time"]),
                rows["observed"],
                ".",
                color=style.INK,
                markersize=4,
                label="observed",
                zorder=3,
            )
        for fold, part in rows.groupby("fold"):
            times = style.time_axis(ax, part["time"])
            ax.plot(
                times,
                part["predicted"],
                label=None if fold else style.text(name, 30),
                **style.line(number),
            )
            if not position:
                ax.axvline(times[0], color=style.FAINT, linewidth=0.5)
                if "lower" in part and part["lower"].notna().all():
                    style.band(
                        ax, times, part["lower"], part["upper"], None if fold else "95% interval"
                    )
    return style.finish(ax, "time", result.target)


def horizon_scores(result: Any, score: str = "rmse", ax: Axes | None = None) -> Axes:
    """Draw a backtest's score against the number of steps ahead.

    Parameters
    ----------
    result : Comparison
    score : {"rmse", "mae", "mase", "crps", "coverage"}, default "rmse"
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    table = result.by_horizon[score].unstack("model")[result.summary.index]
    ax = curves(table.index, table, ax, xlabel="steps ahead", ylabel=score.upper(), log="")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _each(result: Any, models: Any) -> Iterator[tuple[int, str, pd.DataFrame]]:
    """A model keeps its colour from plot to plot."""
    names = list(result.summary.index)
    if models is None:
        models = [name for name in names if name not in _BASELINES] or names
    for name in [models] if isinstance(models, str) else models:
        if name not in names:
            raise ValueError(f"There is no model {name!r}; the models are {names}")
        yield names.index(name), name, result.predictions[result.predictions["model"] == name]


def _cloud(ax: Axes, x: Any, y: Any, number: int, label: str) -> None:
    many = len(x) > 2000
    look: dict[str, Any] = style.marks(number) | {"alpha": 0.3 if many else 0.6, "linewidths": 0}
    ax.scatter(x, y, 5 if many else 11, label=label, rasterized=many, **look)


def _finish_clouds(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """One model is named in the title, and several in a legend."""
    labels = ax.get_legend_handles_labels()[1]
    if len(labels) == 1:
        ax.set_title(labels[0])
    return style.finish(ax, xlabel, ylabel, legend=len(labels) > 1)
