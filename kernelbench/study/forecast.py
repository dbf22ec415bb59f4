"""``forecast``: from a long table to a forecast for each series in it."""

from functools import partial
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import clone

from kernelbench.data import time_columns
from kernelbench.models import validation
from kernelbench.models.series.forecaster import Forecaster
from kernelbench.models.tables import frames
from kernelbench.study import many


def forecast(
    table: pd.DataFrame,
    horizon: int,
    time: str | None = None,
    target: str | None = None,
    by: Any = None,
    *,
    covariates: Any = (),
    level: float = 0.95,
    forecaster: Forecaster | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Forecast each series of a long table, by itself.

    Parameters
    ----------
    table : DataFrame
    horizon : int
        How many steps follow each series' last value.
    time : str, optional
        By default the dates, which may be codes or in several columns; or else the first column.
    target : str, optional
        By default the last column.
    by : str or list of str, optional
        The columns that tell the series apart.
    covariates : list of str, optional
        Columns to condition on. Each series then ends with ``horizon`` rows that have no target.
    level : float, default 0.95
    forecaster : Forecaster, optional
        For other settings than the default.
    n_jobs : int, optional
        By default what ``joblib.parallel_config`` says, such as Dask, or else every core.

    Returns
    -------
    DataFrame
        The ``by`` columns, the time, and those of ``Forecaster.forecast``. A series that fails has
        no rows: there is a warning, and ``attrs["failures"]`` gives each one's reason.
    """
    horizon = validation.count("horizon", horizon)
    by, covariates = (
        [names] if isinstance(names, str) else list(names or ()) for names in (by, covariates)
    )
    table = frames.as_table(table)
    if target is None:
        target = [name for name in table if name not in (time, *by, *covariates)][-1]
    table, time = series_table(table, time, target, by, covariates)
    run = partial(
        _forecast_one,
        forecaster=Forecaster() if forecaster is None else forecaster,
        time=time,
        target=target,
        covariates=covariates,
        horizon=horizon,
        level=level,
    )
    if not by:
        return run(table)
    positions = many.rows_by_label(table[by])
    jobs = {label: table.iloc[rows] for label, rows in positions.items()}
    results, failures = many.run_each(run, jobs, n_jobs)
    rows = pd.concat(results.values(), ignore_index=True)
    firsts = [positions[label][0] for label in results for _ in range(horizon)]
    rows = pd.concat([table[by].iloc[firsts].reset_index(drop=True), rows], axis=1)
    rows.attrs = {"failures": failures, "notes": many.describe(failures)}
    return rows


def series_table(
    table: pd.DataFrame, time: str | None, target: str, by: list[str], covariates: list[str]
) -> tuple[pd.DataFrame, str]:
    """The columns that are needed, with the whole time in one; and the name of that."""
    table = frames.typed(frames.as_table(table))
    frames.require_columns(table, [target, *by, *covariates, *([time] if time else [])])
    if time == target:
        raise ValueError(f"{time!r} cannot be both the time and the target")
    for name in (target, *covariates):
        if not is_numeric_dtype(table[name]):
            raise ValueError(f"The column {name!r} does not hold numbers")
    others = table.drop(columns=[name for name in (target, *by, *covariates) if name != time])
    if others.columns.empty:
        raise ValueError(f"There is no column of times beside {target!r}; use --time and --target")
    clock = _clock(others, time)
    name, rows = str(clock.dates.name), table[by].assign(**{"\0": clock.dates})
    _refuse_several_series(others.drop(columns=clock.columns), rows, by)
    if time is None and not by and len(rows.drop_duplicates()) < len(rows) / 2:
        raise ValueError(
            f"Most values of {name!r} repeat, so it may be only a part of the time. Put the whole "
            "time in one column, or confirm with --time"
        )
    return table[[*by, *covariates, target]].assign(**{name: clock.dates}), name


def fit_to_table(
    model: Forecaster,
    table: pd.DataFrame,
    time: str,
    target: str,
    covariates: list[str],
    horizon: int,
) -> tuple[Any, Any]:
    """Fits the model, and gives the times to forecast, with their covariates."""
    if not covariates:
        return model.fit(table[time], table[target]).future(horizon), None
    last = table.dropna(subset=target)[time].max()
    rows = table[table[time] > last].sort_values(time).head(horizon)
    if len(rows) < horizon:
        raise ValueError(
            f"A conditional forecast needs the covariates' future values: {horizon} last rows "
            f"with {target!r} left empty, but there are {len(rows)}"
        )
    model.fit(table[time], table[target], table[covariates])
    return rows[time], rows[covariates]


def _forecast_one(
    table: pd.DataFrame,
    forecaster: Forecaster,
    time: str,
    target: str,
    covariates: list[str],
    horizon: int,
    level: float,
) -> pd.DataFrame:
    model = clone(forecaster)
    result = model.forecast(*fit_to_table(model, table, time, target, covariates, horizon), level)
    result.attrs = {}
    return result.rename_axis("time" if time in result else time).reset_index()


def _clock(others: pd.DataFrame, time: str | None) -> time_columns.Times:
    found = time_columns.find_dates(others)
    if found and (time is None or time in found.columns):
        return found
    name = time or others.columns[0]
    return time_columns.find_dates(others[[name]]) or time_columns.Times([name], others[name])


def _refuse_several_series(others: pd.DataFrame, keys: pd.DataFrame, by: list[str]) -> None:
    """Times that repeat only across some column's values are not replicates."""
    if not keys.duplicated().any():
        return
    labels = [
        name
        for name, column in others.items()
        if 1 < column.nunique() <= len(column) / 4
        and (frames.is_text(column) or not (column.dropna() % 1).any())
    ]
    for names in [*([name] for name in labels), labels]:
        if names and not others[names].join(keys).duplicated().any():
            whole = [*by, *names]
            options = " ".join(f"--by {name}" for name in whole)
            raise ValueError(
                f"Each time comes once for each {' and '.join(map(repr, names))}, so these are "
                f"several series: use {options} (by={whole if len(whole) > 1 else whole[0]!r}), "
                "or drop that column to pool them"
            )
