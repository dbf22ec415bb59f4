"""Kernels, and what models learned about them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from kernelbench.kernels import Scaled, as_kernel
from kernelbench.kernels.starts import IGNORED_COLUMN
from kernelbench.plotting import style
from kernelbench.plotting.tuning import curves


def gram(kernel: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Draw a Gram matrix.

    Parameters
    ----------
    kernel : Kernel, str or callable
    X : array-like or DataFrame of shape (n_rows, n_columns)
        Of more than 1,000 rows, an evenly spaced 1,000 are drawn.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax, n = style.axes(ax), np.shape(X)[0]
    some = (X.iloc if hasattr(X, "iloc") else X)[:: -(-n // 1000)]
    matrix = as_kernel(kernel).for_data(X).gram(some)
    image = ax.imshow(matrix, "cividis", extent=(-0.5, n - 0.5, n - 0.5, -0.5))
    ax.figure.colorbar(image, ax=ax, label="k(x, x′)")
    return style.finish(ax, "row", "row")


def profile(
    kernels: Any, ax: Axes | None = None, *, limits: Any = (-3, 3), at: float = 0.0
) -> Axes:
    """Draw k(x, at) along one input.

    Parameters
    ----------
    kernels : Kernel or str, or a list of them
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    limits : (float, float), default (-3, 3)
        The range of x.
    at : float, default 0

    Returns
    -------
    Axes
    """
    ax, x = style.axes(ax), np.linspace(limits[0], limits[1], 601)[:, None]
    for number, given in enumerate(kernels if isinstance(kernels, list | tuple) else [kernels]):
        kernel = as_kernel(given)
        ax.plot(x, kernel.gram(x, [[at]]), label=style.text(kernel, 50), **style.line(number))
    return style.finish(ax, "x", f"k(x, {at:g})")


def weights(model: Any, ax: Axes | None = None, *, labels: Sequence[str] | None = None) -> Axes:
    """Draw the weights of a sum of kernels, as bars.

    Parameters
    ----------
    model : WeightedSum, or an estimator fitted with one
        Such as ``MKLRegressor``.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    labels : list of str, optional
        A name for each kernel; by default its text.

    Returns
    -------
    Axes
    """
    values, names = _weights(model, labels)
    return _bars(style.axes(ax), names, values, "weight")


def weights_vs_p(
    models: Sequence[Any] | Mapping[Any, Any],
    ax: Axes | None = None,
    *,
    labels: Sequence[str] | None = None,
) -> Axes:
    """Draw each kernel's share of the total weight against p.

    Parameters
    ----------
    models : list or dict of MKL estimators
        Fitted on the same kernels, with different p.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.
    labels : list of str, optional
        A name for each kernel; by default its text.

    Returns
    -------
    Axes
    """
    fitted = sorted(models.values() if isinstance(models, Mapping) else models, key=lambda m: m.p)
    table = np.array([model.weights_ / model.weights_.sum() for model in fitted])
    shares = {
        f"{n + 1}. {name}": table[:, n] for n, name in enumerate(_weights(fitted[0], labels)[1])
    }
    ax = curves(range(len(fitted)), shares, ax, xlabel="p", ylabel="share of the weight", log="")
    ax.set_xticks(range(len(fitted)), [f"{model.p:.3g}".replace("inf", "∞") for model in fitted])
    return ax


def lengthscales(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Draw a model's lengthscales, in standard deviations of their columns. Short ones matter.

    Parameters
    ----------
    model : estimator
        Fitted.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        The training inputs.
    ax : Axes, optional
        Where to draw; by default in a new pyplot figure.

    Returns
    -------
    Axes
    """
    part = next(
        (k for k in model.kernel_.walk() if getattr(k, "lengthscale", None) is not None), None
    )
    if part is None:
        raise ValueError(f"{model.kernel_!r} has no lengthscale")
    values, names = np.asarray(X, float), np.array(style.column_names(X, np.shape(X)[1]))
    chosen = slice(None) if part.positions is None else part.positions
    spreads = values[:, chosen].std(0)
    scales = np.broadcast_to(part.lengthscale.numpy(force=True), spreads.shape)
    used = (spreads > 0) & (scales < IGNORED_COLUMN / 1e10)
    ax = style.axes(ax)
    ax.scatter(scales[used] / spreads[used], range(used.sum()), zorder=3, **style.marks(0))
    ax.set_xscale("log")
    few_decades = np.ptp(np.log10(ax.get_xlim())) < 2.5
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if few_decades else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    ax.grid(axis="y", color="#dddddd")
    return _label_rows(ax, names[chosen][used].tolist(), "lengthscale / standard deviation")


def _weights(model: Any, labels: Sequence[str] | None) -> tuple[list[float], Sequence[str]]:
    kernel = getattr(model, "kernel_", model)
    kernel = kernel.kernel if isinstance(kernel, Scaled) else kernel
    if not hasattr(kernel, "weights"):
        raise ValueError(f"{kernel!r} is not a WeightedSum")
    # As given, kernels are free of the lengthscales that came from the data.
    given = getattr(model, "kernels", None) or getattr(
        getattr(model, "kernel", None), "kernels", kernel.parts
    )
    return kernel.weights.tolist(), labels or [str(part) for part in given]


def _bars(ax: Axes, names: Sequence[str], values: list[float], xlabel: str) -> Axes:
    bars = ax.barh(range(len(names)), values, color=style.colour(0))
    if len(names) <= 25:
        ax.bar_label(bars, [f"{value:.2g}" for value in values], padding=3, fontsize="small")
    ax.margins(x=0.12)
    return _label_rows(ax, names, xlabel)


def _label_rows(ax: Axes, names: Sequence[str], xlabel: str) -> Axes:
    every = -(-len(names) // 50)
    size = 9 if len(names) <= 25 else 5
    ax.set_yticks(
        range(0, len(names), every), [style.text(n, 46) for n in names[::every]], fontsize=size
    )
    ax.set_ylim(len(names) - 0.4, -0.6)
    return style.finish(ax, xlabel, "")
