"""``kernelbench compare``"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kernelbench.cli import options


def compare(
    data: Annotated[str, Argument(help="A file, or airfoil, diabetes or istanbul.")] = "diabetes",
    target: options.Target = None,
    out: options.Out = None,
    as_json: options.Json = False,
    model: Annotated[
        list[str] | None, Option(help="A model's name, or a kernel; may be repeated.")
    ] = None,
    folds: Annotated[int, Option(help="The number of folds.")] = 5,
    holdout: Annotated[float | None, Option(help="Hold out this share once, such as 0.2.")] = None,
    repeats: Annotated[int, Option(help="How many times to shuffle and split.")] = 1,
    groups: Annotated[str | None, Option(help="A column whose groups stay in one fold.")] = None,
    time: Annotated[str, Option(help="The column that orders rows in time, or none.")] = "auto",
    task: Annotated[str, Option(help="regression or classification.")] = "auto",
    seed: Annotated[int, Option(help="Seeds the folds.")] = 0,
    jobs: Annotated[int | None, Option(help="Fits at a time. [default: one a core]")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    drop: options.Drop = None,
    missing: options.Missing = None,
    text: options.Text = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
) -> None:
    """Cross-validate SVR and a Gaussian process on a table, and say which predicts better."""
    table, target = options.load(data, locals(), target)
    if table.shape[1] < 2:
        raise ValueError(f"{data} has only one column, but a study needs a target and an input")
    grouping = groups and options.column(table, groups)
    clock = (
        {"auto": "auto", "none": None}[time]
        if time in ("auto", "none")
        else options.column(table, time)
    )

    import kernelbench as kb
    from kernelbench.files import OutputFolder
    from kernelbench.study.report import FILE_NAMES

    folder = options.out_folder(out, "compare", Path(data).name, target)
    OutputFolder(folder).check(FILE_NAMES)
    unfinished = folder / ".unfinished"
    with _cluster(scheduler) if scheduler else nullcontext():
        result = kb.compare(
            table.drop(columns=target),
            table[target],
            model,
            folds if holdout is None else holdout,
            grouping,
            jobs,
            seed,
            repeats=repeats,
            time=clock,
            task=task,
            checkpoint=unfinished,
        )
    result.notes += table.attrs["notes"]
    report = result.save(folder)
    for kept in unfinished.glob("fold-*.json"):
        kept.unlink()
    with suppress(OSError):
        unfinished.rmdir()
    print(json.dumps(result.to_dict()) if as_json else f"{result}\n\nReport and figures: {report}")


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    import joblib

    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError('--scheduler needs Dask: pip install ".[dask]"') from error
    with Client(address, timeout=10), joblib.parallel_config("dask"):
        yield
