"""A study as files: an HTML report, figures, CSV and LaTeX tables, and a JSON record."""

import base64
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from kernelbench import files, plotting
from kernelbench.models.tables.effects import Slices
from kernelbench.plotting import fonts
from kernelbench.study import glossary, latex
from kernelbench.study.scores import Scores

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("kernelbench.study"), autoescape=True)
_FIGURES = (
    *("importance", "effects", "predicted_vs_observed", "residuals", "calibration"),
    *("backtest", "horizon_scores", "fold_scores"),
)
_TABLES = ("summary", "folds", "differences", "predictions", "by_horizon")
#: Every name that ``save`` may write.
FILE_NAMES = [
    *("report.html", "study.json", "summary.tex", "differences.tex", "importance.csv"),
    *(f"{name}.csv" for name in _TABLES),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
]
#: Models that ignore the inputs, and so need no explaining.
_CONSTANTS = ("mean", "majority")
#: A plot that still needs its ``ax``.
_Panel = Callable[..., Any]


def save(result: Any, folder: Path) -> Path:
    files.OutputFolder(folder).write(study_files(result), replacing=FILE_NAMES)
    return folder / "report.html"


@fonts.one_note()
def study_files(result: Any) -> dict[str, bytes]:
    """Each file's contents by its name, with the report last."""
    table, differences = result.table().reset_index(), result.difference_table()
    score = glossary.SCORES[result.metric][0]
    contents = {
        "study.json": json.dumps(result.to_dict(), indent=2).encode(),
        "summary.tex": latex.table(table, f"Predicting {result.target}. {result.verdict}"),
        "differences.tex": latex.table(
            differences, f"Paired differences in {score}, with 95% intervals.", n_labels=2
        ),
    }
    for name in _TABLES:
        if (own := getattr(result, name, None)) is not None:
            contents[f"{name}.csv"] = files.csv_bytes(
                own.reset_index(drop=own.index.names == [None])
            )
    for name, panels in _panels(result).items():
        contents |= figure_files(name, panels)
    contents |= _explanation(result)
    pictures = {name: contents.get(f"{name}.png") for name in _FIGURES}
    models = result._study.models if result._study else {}
    chosen = result.folds[["model", "fold", "hyperparameters"]]
    chosen = chosen[chosen["hyperparameters"].map(bool)]
    page = _TEMPLATES.get_template("report.html")
    contents["report.html"] = page.render(
        result=result,
        table=table,
        differences=differences,
        score=score,
        images={name: base64.b64encode(png).decode() for name, png in pictures.items() if png},
        models={name: glossary.describe(name, models.get(name)) for name in result.summary.index},
        scores=[entry for entry in glossary.SCORES.values() if entry[0] in table],
        chosen=chosen,
    ).encode()
    return contents


def figure_files(name: str, panels: list[_Panel], **layout: Any) -> dict[str, bytes]:
    """A figure as PNG and PDF. Its panels share their axes."""
    figure, axes = plotting.panels(len(panels), **layout)
    for draw, ax in zip(panels, axes, strict=True):
        draw(ax=ax)
    plotting.style.share(axes, "xy")
    return {f"{name}.{kind}": plotting.render(figure, kind) for kind in ("png", "pdf")}


def html_summary(result: Scores) -> str:
    return _TEMPLATES.get_template("summary.html").render(
        result=result, table=result.table().reset_index()
    )


def _explanation(result: Any) -> dict[str, bytes]:
    """The best model's importances and effects, unless it ignores the inputs."""
    study = result._study
    if study is None or getattr(study.models[result.best], "model", None) in _CONSTANTS:
        return {}
    model, table = study.explain(result.best)
    height = 1.6 + 0.25 * min(len(table), 20)
    contents = {"importance.csv": files.csv_bytes(table.reset_index())}
    contents |= figure_files(
        "importance", [partial(plotting.importance, table)], size=(6.4, height)
    )
    can_vary = Slices(model, study.data.table).names
    names = [name for name in table.index if name in can_vary and name in study.data.X][:6]
    if names and (hasattr(model, "predict_proba") or not study.data.classification):
        draw = partial(plotting.effects, model, study.data.table, names)
        size = (3.3 * min(len(names), 3) + 0.5, 3.0 * (1 + (len(names) > 3)))
        contents |= figure_files("effects", [draw], size=size)
    return contents


def _panels(result: Scores) -> dict[str, list[_Panel]]:
    """By the name of each figure."""

    def each_model(draw: Callable[..., Any], but: str) -> list[_Panel]:
        names = [name for name in result.summary.index if name != but] or [but]
        return [partial(draw, result, [name]) for name in names]

    panels: dict[str, list[_Panel]] = {}
    if result.is_backtest:
        panels["backtest"] = each_model(plotting.backtest, "naive")
        panels["horizon_scores"] = [partial(plotting.horizon_scores, result, result.metric)]
    elif result.metric == "rmse":
        panels["predicted_vs_observed"] = each_model(plotting.predicted_vs_observed, "mean")
        panels["residuals"] = each_model(plotting.residuals, "mean")
        if "level" in result.predictions:
            panels["calibration"] = [partial(plotting.calibration, result)]
    panels["fold_scores"] = [partial(plotting.fold_scores, result)]
    return panels
