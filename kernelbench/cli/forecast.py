"""``kernelbench forecast``"""

import json
import zoneinfo
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kernelbench.cli import options
from kernelbench.text import printable

_FILES = [
    "forecast.csv",
    *(f"{n}.{kind}" for n in ("forecast", "components") for kind in ("png", "pdf")),
]


@options.with_layout
def forecast(
    data: Annotated[str, Argument(help="A file with a time column and a value column.")],
    horizon: Annotated[int, Option(min=1, help="How many steps to forecast.")],
    time: Annotated[
        str | None, Option(help="The time column. [default: the dates, or the first]")
    ] = None,
    target: options.Target = None,
    by: Annotated[
        list[str] | None, Option(help="A column that tells many series apart; may be repeated.")
    ] = None,
    timezone: Annotated[
        str | None, Option(help="Whose clock the cycles follow, such as Europe/Berlin.")
    ] = None,
    floor: Annotated[
        str,
        Option(
            help="The least forecast, or none. [default: 0 if no value is negative]",
            show_default=False,
        ),
    ] = "auto",
    covariate: Annotated[
        list[str] | None,
        Option(help="A column to condition on; its future values go in rows with no target."),
    ] = None,
    period: Annotated[
        list[str] | None,
        Option(help="A period: year, week, 36h; or a number, in days for dates. [default: found]"),
    ] = None,
    backtest: Annotated[
        int, Option(min=0, help="Also score GP and SVR from this many past origins.")
    ] = 0,
    jobs: Annotated[int | None, Option(help="Series at a time. [default: one a core]")] = None,
    out: options.Out = None,
    as_json: options.Json = False,
    drop: options.Drop = None,
    missing: options.Missing = None,
    real: options.Real = None,
    text: options.Text = None,
    **layout: Any,
) -> None:
    """Forecast a series, or many, with 95% intervals."""
    table, target = options.load(data, target, real, drop, missing=missing, text=text, **layout)
    labels, inputs = (
        [options.column(table, name) for name in names or []] for names in (by, covariate)
    )
    options.refuse_codes(table[[target, *inputs]], real)

    import kernelbench as kb
    from kernelbench import files
    from kernelbench.study import report
    from kernelbench.study.forecast import series_table

    notes = table.attrs["notes"]
    table, clock = series_table(table, time and options.column(table, time), target, labels, inputs)
    table[clock] = _in_zone(table[clock], timezone)
    folder = files.OutputFolder(options.out_folder(out, "forecast", Path(data).name, target))
    folder.check(names := _FILES + report.FILE_NAMES * bool(backtest))
    periods = [float(p) if p.replace(".", "", 1).isdigit() else p for p in period or []]
    least = {"auto": "auto", "none": None}[floor] if floor in ("auto", "none") else float(floor)
    model = kb.Forecaster(periods=periods or "auto", floor=least)
    t, y, X = table[clock], table[target], table[inputs] if inputs else None
    if labels:
        rows = kb.forecast(
            table, horizon, clock, target, labels, covariates=inputs, forecaster=model, n_jobs=jobs
        )
        figures: dict[str, bytes] = {}
        found = None
        notes = [
            f"{rows.groupby(labels, dropna=False).ngroups:,} series.",
            *rows.attrs["notes"],
            *notes,
        ]
    else:
        rows, figures = _one(model, table, clock, target, inputs, horizon)
        found = [_spelled(period) for period in model.periods_]
        notes = [f"Periods: {', '.join(found) or 'none'}.", *notes]
    notes += [f"Conditional on {', '.join(inputs)} at the times forecast."] * bool(inputs)
    if skipped := table[[target, *inputs]].isna().any(axis=1).sum():
        notes.append(f"Skipped {skipped:,} rows with missing values.")
    contents, study = figures | {"forecast.csv": files.csv_bytes(rows)}, None
    if backtest:
        models = [model, kb.LaggedSVR(floor=least)]
        study = kb.backtest(
            models, t, y, X, horizon, backtest, by=table[labels] if labels else None, n_jobs=jobs
        )
        contents |= report.study_files(study)
    folder.write(contents, replacing=names)

    when = rows.columns[len(labels)]
    if as_json:
        records = (
            rows.assign(**{when: rows[when].map(str)})
            .rename(columns={when: "time"})
            .to_dict("records")
        )
        own = {"forecast": records, "periods": found, "conditional": bool(inputs), "notes": notes}
        print(json.dumps((study.to_dict() if study else {}) | own, default=str))
        return
    heading = f"{'Conditional forecast' if inputs else 'Forecast'} of {target}, with 95% intervals"
    body = rows.to_string(
        index=False, float_format="{:.6g}".format, max_rows=200 if labels else None
    )
    parts = [heading, body, "\n".join(f"- {note}" for note in notes), *([study] if study else [])]
    print(printable("\n\n".join(map(str, [*parts, f"Results: {folder.path}"]))))


def _one(
    model: Any, table: Any, clock: str, target: str, inputs: list[str], horizon: int
) -> tuple[Any, dict[str, bytes]]:
    """Fits the model, and gives its forecast and figures."""
    from kernelbench import plotting
    from kernelbench.study.forecast import fit_to_table
    from kernelbench.study.report import figure_files

    future, X = fit_to_table(model, table, clock, target, inputs, horizon)
    result = model.forecast(future, X)
    figures = figure_files(
        "forecast", [partial(plotting.forecast, model, future, X)], size=(8, 4.4)
    )
    figures |= figure_files("components", [partial(plotting.components, model)], size=(8, 6))
    return result.rename_axis("time" if clock in result else clock).reset_index(), figures


def _spelled(period: Any) -> str:
    return (
        f"{period:.5g}"
        if isinstance(period, float)
        else f"{period.total_seconds() / 86400:.5g} days"
    )


def _in_zone(times: Any, zone: str | None) -> Any:
    if zone is None:
        return times
    if getattr(times.dtype, "tz", None) is None:
        raise ValueError("--timezone is for times with an offset, as those without one are local")
    if zone not in zoneinfo.available_timezones():
        raise ValueError(f"{zone!r} is not a time zone such as Europe/Berlin")
    return times.dt.tz_convert(zone)
