"""``kernelbench forecast``"""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kernelbench.cli import options

_FILES = [
    "forecast.csv",
    *(f"{n}.{kind}" for n in ("forecast", "components") for kind in ("png", "pdf")),
]


def forecast(
    data: Annotated[str, Argument(help="A file with a time column and a value column.")],
    horizon: Annotated[int, Option(min=1, help="How many steps to forecast.")],
    time: Annotated[
        str | None, Option(help="The time column. [default: the dates, or the first]")
    ] = None,
    target: options.Target = None,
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
    out: options.Out = None,
    as_json: options.Json = False,
    drop: options.Drop = None,
    missing: options.Missing = None,
    real: options.Real = None,
    text: options.Text = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Forecast a series, with 95% intervals."""
    table, target = options.load(data, locals(), target)
    dates = table.select_dtypes(["datetime", "datetimetz"]).columns
    clock = options.column(table, time or (dates[0] if len(dates) else table.columns[0]))
    if clock == target:
        raise ValueError(
            f"{clock!r} cannot be both the time and the target; use --time and --target"
        )
    if time is None and table[clock].nunique() < table[clock].count() / 2:
        raise ValueError(
            f"Most values of {clock!r} repeat, so it may be only a part of the time. Put the whole "
            "time in one column, or confirm with --time"
        )
    inputs = [options.column(table, name) for name in covariate or []]
    for name in (target, *inputs):
        if table[name].dtype.kind not in "fi":
            raise ValueError(f"The column {name!r} does not hold numbers")
    options.refuse_codes(table[[target, *inputs]], real)
    t, y, X = table[clock], table[target], table[inputs] if inputs else None

    import kernelbench as kb
    from kernelbench import files, plotting
    from kernelbench.study import report

    folder = files.OutputFolder(options.out_folder(out, "forecast", Path(data).name, target))
    folder.check(_FILES + report.FILE_NAMES * bool(backtest))
    future, X_future = (
        _future_rows(table, clock, target, inputs, horizon) if inputs else (horizon, None)
    )
    periods = [float(p) if p.replace(".", "", 1).isdigit() else p for p in period or []]
    model = kb.Forecaster(periods=periods or "auto").fit(t, y, X)
    result = model.forecast(future, X_future)
    study = kb.backtest([model, kb.LaggedSVR()], t, y, X, horizon, backtest) if backtest else None
    rows = result.rename_axis("time" if clock in result else clock).reset_index()
    fan = partial(plotting.forecast, model, future, X_future)
    folder.write(
        {"forecast.csv": files.csv_bytes(rows)}
        | report.figure_files("forecast", [fan], size=(8, 4.4))
        | report.figure_files("components", [partial(plotting.components, model)], size=(8, 6))
    )
    if study:
        study.save(folder.path)

    found = [
        f"{p:.5g}" if isinstance(p, float) else f"{p.total_seconds() / 86400:.5g} days"
        for p in model.periods_
    ]
    notes = [f"Periods: {', '.join(found) or 'none'}.", *table.attrs["notes"]]
    notes += ["Modelled on a log scale."] * model.log_
    notes += [f"Conditional on {', '.join(inputs)} at the times forecast."] * model.conditional_
    if skipped := len(table) - len(model.series_.observed()):
        notes.append(f"Skipped {skipped:,} rows with missing values.")
    if as_json:
        rows = [{"time": str(when), **row} for when, row in result.to_dict("index").items()]
        scores = study.to_dict() if study else {}
        print(
            json.dumps(
                scores
                | {"forecast": rows, "periods": found, "conditional": bool(inputs), "notes": notes}
            )
        )
        return
    heading = f"{'Conditional forecast' if inputs else 'Forecast'} of {target}, with 95% intervals"
    body = result.to_string(float_format="{:.6g}".format)
    parts = [heading, body, "\n".join(f"- {note}" for note in notes), *([study] if study else [])]
    print(options.printable("\n\n".join(map(str, [*parts, f"Table and figures: {folder.path}"]))))


def _future_rows(
    table: Any, clock: str, target: str, inputs: list[str], horizon: int
) -> tuple[Any, Any]:
    last = table.dropna(subset=target)[clock].max()
    rows = table[table[clock] > last].sort_values(clock).head(horizon)
    if len(rows) < horizon:
        raise ValueError(
            f"A conditional forecast needs the covariates' future values: {horizon} last rows "
            f"with {target!r} left empty, but there are {len(rows)}"
        )
    return rows[clock], rows[inputs]
