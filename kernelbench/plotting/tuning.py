"""How scores depend on hyperparameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from kernelbench.plotting import style


def curves(
    values: Any,
    scores: Mapping[str, Any],
    ax: Axes | None = None,
    *,
    xlabel: str = "",
    ylabel: str = "error",
    log: str = "x",
) -> Axes:
    """Draw named scores, such as train and test error, against a parameter.

    Parameters
    ----------
    values : array-like of shape (n_values,)
    scores : dict of str to array-like of shape (n_values,)
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    xlabel, ylabel : str, optional
    log : {"x", "y", "xy", ""}, default "x"
        The axes that have a log scale.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax)
    for number, (name, curve) in enumerate(dict(scores).items()):
        ax.plot(
            values,
            curve,
            markersize=4,
            label=style.text(name),
            **style.line(number) | style.marks(number),
        )
    ax.set(xscale="log" if "x" in log else "linear", yscale="log" if "y" in log else "linear")
    return style.finish(ax, xlabel or style.name_of(values, "parameter"), ylabel)


def validation_curve(search: Any, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated error against C, for each kernel at its best ε.

    Parameters
    ----------
    search : SVRCV or SVCCV
        Fitted.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    table, label = _errors(search)
    ax = curves(table.columns, dict(table.iterrows()), ax, xlabel="C", ylabel=label)
    ax.axvline(search.C_, color=style.FAINT, linewidth=0.8, zorder=0)
    return ax


def search_map(search: Any, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated error as a map of C by kernel or γ. The best is starred.

    Parameters
    ----------
    search : SVRCV or SVCCV
        Fitted.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    (table, label), ax = _errors(search), style.axes(ax)
    image = ax.imshow(table, "cividis_r", aspect="auto", origin="lower")
    ax.figure.colorbar(image, ax=ax, label=label)
    names = table.index.str.extract(r"^rbf\(gamma=([^,\[]+)\)$")[0]
    by_gamma = names.notna().all()
    rows = (
        [f"{float(name):.3g}" for name in names]
        if by_gamma
        else [style.text(n, 30) for n in table.index]
    )
    ax.set_xticks(range(table.shape[1]), [f"{C:.3g}" for C in table.columns])
    ax.set_yticks(range(len(table)), rows)
    row, column = np.unravel_index(np.nanargmin(table), table.shape)
    ax.scatter(column, row, 160, "white", marker="*", edgecolors=style.INK)
    return style.finish(ax, "C", "γ" if by_gamma else "kernel")


def _errors(search: Any) -> tuple[pd.DataFrame, str]:
    results = search.cv_results_
    scores = pd.Series(results["mean_test_score"])
    kernels = pd.Series([str(kernel) for kernel in results["param_kernel"]])
    best = (
        scores.groupby([kernels, pd.Series(results["param_C"])])
        .max()
        .unstack()
        .loc[kernels.unique()]
    )
    if search.scoring is not None:
        return -best, "− cross-validated score"
    if hasattr(search, "classes_"):
        return 1 - best, "cross-validated error rate"
    return np.sqrt(-best), "cross-validated RMSE"
