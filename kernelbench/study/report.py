"""A study as files: an HTML report, figures, CSV and LaTeX tables, and a JSON record."""

import base64
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from kernelbench import files, plotting
from kernelbench.study.scores import Scores

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("kernelbench.study"), autoescape=True)
_FIGURES = (
    "predicted_vs_observed",
    "residuals",
    "calibration",
    "fold_scores",
    "backtest",
    "horizon_scores",
)
_TABLES = ("summary", "folds", "differences", "predictions", "by_horizon")
#: Every name that ``save`` may write.
FILE_NAMES = [
    *("report.html", "study.json", "summary.tex", "differences.tex"),
    *(f"{name}.csv" for name in _TABLES),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
]
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "²": "$^2$", "\n": " "}
)


def save(result: Scores, folder: Path) -> Path:
    contents = {
        "study.json": json.dumps(result.to_dict(), indent=2).encode(),
        "summary.tex": latex(
            result.table().reset_index(), f"Predicting {result.target}. {result.verdict}"
        ),
        "differences.tex": latex(_differences(result), "Paired differences, with 95% intervals."),
    }
    for name in _TABLES:
        if hasattr(result, name):
            table = getattr(result, name)
            contents[f"{name}.csv"] = files.csv_bytes(
                table.reset_index(drop=table.index.names == [None])
            )
    figures = {name: figure_files(name, panels) for name, panels in _panels(result).items()}
    for pictures in figures.values():
        contents |= pictures
    images = {name: base64.b64encode(contents[f"{name}.png"]).decode() for name in figures}
    chosen = result.folds[["model", "fold", "hyperparameters"]]
    chosen = chosen[chosen["hyperparameters"].map(bool)]
    page = _TEMPLATES.get_template("report.html")
    contents["report.html"] = page.render(
        result=result,
        table=result.table().reset_index(),
        differences=_differences(result),
        images=images,
        chosen=chosen,
    ).encode()
    files.OutputFolder(folder).write(contents, replacing=FILE_NAMES)
    return folder / "report.html"


def figure_files(name: str, panels: list[Callable[..., Any]], **layout: Any) -> dict[str, bytes]:
    """A figure as PNG and PDF. Each panel is a plot that still needs its ``ax``."""
    figure, axes = plotting.panels(len(panels), **layout)
    for draw, ax in zip(panels, axes, strict=True):
        draw(ax=ax)
    return {f"{name}.{kind}": plotting.render(figure, kind) for kind in ("png", "pdf")}


def html_summary(result: Scores) -> str:
    return _TEMPLATES.get_template("summary.html").render(
        result=result, table=result.table().reset_index()
    )


def latex(table: pd.DataFrame, caption: str) -> bytes:
    """A booktabs table."""
    head, *body = (
        " & ".join(str(cell).translate(_LATEX) for cell in row) + r" \\"
        for row in [table.columns, *table.to_numpy()]
    )
    lines = [
        *(r"\begin{table}", r"\centering\small", rf"\caption{{{caption.translate(_LATEX)}}}"),
        rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"),
    ]
    return ("\n".join(lines) + "\n").encode()


def _differences(result: Scores) -> pd.DataFrame:
    return result.differences.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.3g}")


def _panels(result: Scores) -> dict[str, list[Callable[..., Any]]]:
    def each_model(draw: Callable[..., Any], but: str) -> list[Callable[..., Any]]:
        names = [name for name in result.summary.index if name != but] or [but]
        return [partial(draw, result, [name]) for name in names]

    panels: dict[str, list[Callable[..., Any]]] = {
        "fold_scores": [partial(plotting.fold_scores, result)]
    }
    if result.is_backtest:
        horizons: list[Callable[..., Any]] = [partial(plotting.horizon_scores, result)]
        return {
            "backtest": each_model(plotting.backtest, "naive"),
            "horizon_scores": horizons,
            **panels,
        }
    if result.metric == "rmse":
        panels = {
            "predicted_vs_observed": each_model(plotting.predicted_vs_observed, "mean"),
            **panels,
        }
        panels["residuals"] = each_model(plotting.residuals, "mean")
        if "std" in result.predictions:
            panels["calibration"] = [partial(plotting.calibration, result)]
    return panels
