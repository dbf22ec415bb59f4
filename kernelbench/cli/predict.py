"""``kernelbench predict``"""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kernelbench.cli import options
from kernelbench.text import printable

if TYPE_CHECKING:
    import pandas as pd


@options.with_layout
def predict(
    file: Annotated[Path, Argument(help="A model from kernelbench fit, or compare --save.")],
    data: Annotated[str, Argument(help="A file of new rows. Columns are matched by name.")],
    out: Annotated[Path | None, Option(help="A new CSV file. [default: standard output]")] = None,
    level: Annotated[float, Option(help="The probability of each interval.")] = 0.95,
    missing: options.Missing = None,
    real: options.Real = None,
    **layout: Any,
) -> None:
    """Write a table again, with a saved model's predictions beside each row."""
    if out is not None and out.suffix.lower() not in ("", ".csv", ".txt"):
        raise ValueError(f"--out is written as CSV, so it cannot be a {out.suffix} file")
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, got {level}")

    import kernelbench as kb
    from kernelbench import files

    model = kb.load(file)
    if not isinstance(model, kb.AutoRegressor | kb.AutoClassifier):
        raise ValueError(
            f"{file} holds a {type(model).__name__}, which Python can use through kb.load. "
            "This command takes a model from kernelbench fit or compare --save."
        )
    written, inputs = _read(model, data, missing or [], real or [], layout)
    columns = _predictions(model.set_params(errors="nan"), inputs, level)
    reasons = model.outside(inputs)
    if count := (reasons != "").sum():
        columns["outside"] = reasons
        warnings.warn(
            f"{count:,} of {len(reasons):,} rows lie outside the training data; the last column "
            "says how.",
            stacklevel=1,
        )
    for name in columns.keys() & set(written):
        written = written.rename(columns={name: f"{name} (given)"})
    content = files.csv_bytes(written.assign(**columns))
    if out is None:
        text = content.decode()
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    else:
        _require_ours(out, list(columns))
        files.write_atomically(out.expanduser(), content)


def _read(
    model: Any, data: str, missing: list[str], real: list[float], layout: dict[str, Any]
) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    """The file's cells as they were written, and the model's inputs as it needs them."""
    from kernelbench.models.tables.frames import require_columns, respelled

    if not Path(data).expanduser().is_file():
        table, _ = options.load(data, missing=missing or None, **layout)
        return table, table
    encoder = model.encoder_
    written, _ = options.load(data, text=True, **layout)
    matched = respelled(written, encoder.inputs_)
    require_columns(matched, encoder.inputs_)
    inputs, _ = options.load(
        data,
        drop=[own for own, n in zip(written, matched, strict=True) if n not in encoder.inputs_],
        missing=[*missing, *getattr(model, "missing", [])],
        text=encoder.of_kind("text", "smiles"),
        **layout,
    )
    options.refuse_codes(inputs, [*real, *getattr(model, "real", [])])
    return written, inputs


def _predictions(model: Any, inputs: "pd.DataFrame", level: float) -> dict[str, Any]:
    from kernelbench.models.validation import tails
    from kernelbench.study.metrics import probability_column

    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(inputs)
        names = map(probability_column, model.classes_.tolist())
        return {"prediction": model._decide(probabilities)} | dict(
            zip(names, probabilities.T, strict=True)
        )
    lower, upper = model.predict_quantiles(inputs, tails(level)).T
    with warnings.catch_warnings(action="ignore"):  # Any bad SMILES have just been named.
        return {"prediction": model.predict(inputs), "lower": lower, "upper": upper}


def _require_ours(path: Path, columns: list[str]) -> None:
    """Only earlier predictions are replaced."""
    if (path := path.expanduser()).exists():
        with path.open(errors="replace") as file:
            names = file.readline().strip().split(",")
        if not set(columns[:2]) <= set(names):
            raise FileExistsError(f"{path} exists and holds no predictions; choose another --out")
