"""``kernelbench compare``"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kernelbench.cli import fit, options


@options.with_layout
def compare(
    data: options.Data = "diabetes",
    target: options.Target = None,
    out: options.Out = None,
    as_json: options.Json = False,
    model: Annotated[
        list[str] | None, Option(help="A model's name, or a kernel; may be repeated.")
    ] = None,
    folds: Annotated[int, Option(help="The number of folds.")] = 5,
    holdout: Annotated[float | None, Option(help="Hold out this share once, such as 0.2.")] = None,
    repeats: Annotated[int, Option(help="How many times to shuffle and split.")] = 1,
    save: Annotated[
        Path | None, Option(help="Fit the best model to all rows, and save it here.")
    ] = None,
    groups: options.Groups = None,
    time: options.Time = "auto",
    task: options.Task = "auto",
    seed: options.Seed = 0,
    jobs: Annotated[int | None, Option(help="Fits at a time. [default: one a core]")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    keep: options.Keep = None,
    drop: options.Drop = None,
    missing: options.Missing = None,
    real: options.Real = None,
    text: options.Text = None,
    **layout: Any,
) -> None:
    """Cross-validate SVR and a Gaussian process on a table, and say which predicts better."""
    X, y, settings = options.study(data, locals())
    if save:
        fit.require_replaceable(save)

    import kernelbench as kb
    from kernelbench.files import OutputFolder
    from kernelbench.study.report import FILE_NAMES

    folder = options.out_folder(out, "compare", Path(data).name, y.name)
    output, unfinished = OutputFolder(folder), folder / ".unfinished"
    output.check(FILE_NAMES)
    with output.locked():
        with _cluster(scheduler) if scheduler else nullcontext():
            result = kb.compare(
                X,
                y,
                model,
                folds if holdout is None else holdout,
                n_jobs=jobs,
                random_state=seed,
                repeats=repeats,
                checkpoint=unfinished,
                **settings,
            )
        result.notes += X.attrs["notes"]
        places = f"Report and figures: {result.save(folder)}"
        if save:
            fit.write(result.fit(), save, missing, real)
            places += f"\nModel ({result.best}, fitted to all rows): {save}"
        for kept in unfinished.glob("fold-*.json"):
            kept.unlink()
        with suppress(OSError):
            unfinished.rmdir()
    print(json.dumps(result.to_dict()) if as_json else f"{result}\n\n{places}")


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    import joblib

    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError('--scheduler needs Dask: pip install ".[dask]"') from error
    with Client(address, timeout=10), joblib.parallel_config("dask"):
        yield
