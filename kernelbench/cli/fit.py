"""``kernelbench fit``"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kernelbench.cli import options
from kernelbench.text import printable


@options.with_layout
def fit(
    data: options.Data,
    save: Annotated[Path, Option(help="The model file to write, such as model.kb.")],
    model: Annotated[str, Option(help="One of compare's models, or gp:KERNEL.")] = "gp",
    target: options.Target = None,
    groups: options.Groups = None,
    time: options.Time = "auto",
    task: options.Task = "auto",
    seed: options.Seed = 0,
    keep: options.Keep = None,
    drop: options.Drop = None,
    missing: options.Missing = None,
    real: options.Real = None,
    text: options.Text = None,
    **layout: Any,
) -> None:
    """Fit a model to all the rows of a table, and save it for kernelbench predict."""
    X, y, settings = options.study(data, locals())
    require_replaceable(save)

    from kernelbench.models.tables.dataset import prepare
    from kernelbench.models.tables.training import Training
    from kernelbench.study import cautions, selection

    rows = prepare(X, y, **settings)
    chosen, *others = selection.resolve([model], rows, seed).values()
    if others:
        raise ValueError(f"Say which model is to have that kernel, as in --model 'gp:{model}'")
    write(selection.fit(chosen, Training(rows, seed)), save, missing, real)
    notes = [*rows.notes, *cautions.cautions(rows), *X.attrs["notes"]]
    heading = (
        f"Fitted {model} to {len(rows.y):,} rows and {rows.X.shape[1]} inputs, to predict {y.name}."
    )
    print(printable("\n".join([heading, *(f"- {n}" for n in notes), f"\nModel: {save}"])))


def require_replaceable(path: Path) -> None:
    """Before any work is done. A slip such as ``--save table.csv`` must not cost the table."""
    import zipfile

    if (path := path.expanduser()).exists() and not (
        zipfile.is_zipfile(path) and (zipfile.Path(path) / "model.json").exists()
    ):
        raise FileExistsError(f"{path} exists and is not a model file, so it will not be replaced")


def write(model: Any, path: Path, missing: list[str] | None, real: list[float] | None) -> None:
    """New files are likely to mark their gaps as this one did, so the model remembers how."""
    import kernelbench as kb

    model.missing, model.real = missing or [], real or []
    kb.save(model, path)
