"""What all plots share: colours, axes, labels and figures. No global setting is changed."""

import io
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator
from matplotlib.transforms import ScaledTranslation
from numpy.typing import NDArray

from kernelbench.plotting import fonts
from kernelbench.text import printable

#: Okabe and Ito's colours. Markers and dashes differ too, so that grey prints stay legible.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
MARKERS = ("o", "^", "s", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
INK, FAINT = "#222222", "#888888"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marks(number: int) -> dict[str, Any]:
    return {"color": colour(number), "marker": MARKERS[number % len(MARKERS)]}


def line(number: int) -> dict[str, Any]:
    return {"color": colour(number), "linestyle": DASHES[number % len(DASHES)]}


def text(value: Any, longest: int = 60) -> str:
    """A user's text as a label: never mathematics, never hidden from a legend, never too long."""
    plain = " ".join(printable(value).split())
    plain = plain if len(plain) <= longest else plain[: longest - 1] + "…"
    return (" " if plain.startswith("_") else "") + plain.replace("$", r"\$")


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        # Only here is pyplot needed, so that the user's own plt.show() finds the figure.
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def divided(
    ax: Axes | None, count: int, across: int, size: tuple[float, float]
) -> tuple[Axes, list[Axes]]:
    """Panels in the place of ``ax``, which is hidden. ``size`` is that of each, in a new figure."""
    down, is_new = -(-count // across), ax is None
    ax = axes(ax)
    figure: Any = ax.figure
    if is_new:
        figure.set_size_inches(size[0] * across + 0.5, size[1] * down)
    ax.set_axis_off()
    if (place := ax.get_subplotspec()) is None:
        raise ValueError("This plot has several panels, so ax must be one of a grid of subplots")
    grid = place.subgridspec(down, across)
    return ax, [axes(figure.add_subplot(grid[number])) for number in range(count)]


def share(panels: Sequence[Axes], which: str) -> None:
    """Give panels that have been drawn the same limits in "x", "y" or "xy"."""
    for name in which if len(panels) > 1 else "":
        ends = [end for panel in panels for end in getattr(panel, f"get_{name}lim")()]
        for panel in panels:
            panel.set(**{f"{name}lim": (min(ends), max(ends))})


class _RoomyLocator(AutoLocator):
    """matplotlib leaves room for labels of about four digits; this takes fewer, longer ones."""

    def __call__(self) -> Any:
        self.set_params(nbins="auto")
        axis: Any = self.axis
        labels = axis.get_major_formatter().format_ticks(super().__call__())
        if (longest := max(map(len, labels), default=0)) > 4:
            self.set_params(nbins=max(min(axis.get_tick_space(), 9) * 4 // longest, 2))
        return super().__call__()


def finish(ax: Axes, xlabel: Any, ylabel: Any, legend: bool = True) -> Axes:
    """Label the axes, and put the legend below them, where it covers nothing."""
    ax.set(xlabel=text(xlabel), ylabel=text(ylabel, 44))
    if type(ax.xaxis.get_major_locator()) is AutoLocator:
        ax.xaxis.set_major_locator(_RoomyLocator())
    labels = ax.get_legend_handles_labels()[1]
    if legend and labels:
        widths = [len(label) + 6 for label in labels]
        per_row = len(labels) if sum(widths) <= 62 else max(62 // max(widths), 1)
        below = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
        ax.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=below,
            ncols=min(per_row, len(labels)),
            frameon=False,
            fontsize="small",
            columnspacing=1.2,
        )
    fonts.add_fallbacks(ax)
    return ax


def band(ax: Axes, x: Any, lower: Any, upper: Any, label: str | None, alpha: float = 0.22) -> None:
    ax.fill_between(x, lower, upper, color=colour(0), alpha=alpha, linewidth=0, label=label)


def name_of(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return default if name is None else str(name)


def column_names(X: Any, count: int) -> list[str]:
    default = ["x"] if count == 1 else [f"x{number + 1}" for number in range(count)]
    return [
        str(name) for name in getattr(X, "columns", [name_of(X, "x")] if count == 1 else default)
    ]


def like(X: Any, values: NDArray) -> Any:
    """New rows in the form of X, so that a model fitted on named columns accepts them."""
    return pd.DataFrame(values, columns=X.columns) if isinstance(X, pd.DataFrame) else values


def time_axis(ax: Axes, t: Any) -> Any:
    """Times that matplotlib can draw; dates get an axis whose labels do not collide."""
    index = pd.Index(t)
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if isinstance(index, pd.DatetimeIndex):
        locator = dates.AutoDateLocator(tz=index.tz, minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=index.tz))
    return index


def panels(
    count: int = 1, columns: int | None = None, size: tuple[float, float] | None = None
) -> tuple[Figure, Sequence[Axes]]:
    """Make a figure that needs no display, nor closing.

    Parameters
    ----------
    count : int, default 1
        The number of axes.
    columns : int, optional
        How many go side by side; by default up to three.
    size : (float, float), optional
        The width and height of each, in inches.

    Returns
    -------
    figure : Figure
    axes : list of Axes
    """
    columns = columns or (2 if count == 4 else min(count, 3))
    rows = -(-count // columns)
    width, height = size or ((6.4, 4.6) if count == 1 else (4.4, 4.0))
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def render(figure: Figure, kind: str = "png") -> bytes:
    """Give a figure as the contents of a file.

    Parameters
    ----------
    figure : Figure
    kind : {"png", "pdf", "svg"}, default "png"

    Returns
    -------
    bytes
    """
    file = io.BytesIO()
    with fonts.one_note():
        figure.savefig(file, format=kind, dpi=150)
    return file.getvalue()
