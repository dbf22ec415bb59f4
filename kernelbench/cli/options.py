"""Options that several commands share, and the table that they name."""

import re
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    import pandas as pd

Data = Annotated[str, Argument(help="A file, or airfoil, diabetes or istanbul.")]
Target = Annotated[
    str | None, Option(help="The column to predict, by name or number. [default: the last]")
]
Drop = Annotated[list[str] | None, Option(help="A column to leave out; may be repeated.")]
Text = Annotated[list[str] | None, Option(help="A column to read as text; may be repeated.")]
Missing = Annotated[list[str] | None, Option(help="A mark for a missing value; may be repeated.")]
Real = Annotated[
    list[float] | None,
    Option(help="A value such as -999 that is not a missing mark; may be repeated."),
]
Keep = Annotated[
    list[str] | None, Option(help="A column to use though it looks like a label; may be repeated.")
]
Groups = Annotated[
    str | None, Option(help="A column whose groups stay in one fold; or scaffold, or none.")
]
Time = Annotated[str, Option(help="The column that orders rows in time, or none.")]
Task = Annotated[str, Option(help="regression or classification.")]
Seed = Annotated[int, Option(min=0, help="Seeds the folds and the fits.")]
Out = Annotated[
    Path | None, Option(help="The folder for the results. [default: in kernelbench-results]")
]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]

#: How a file is laid out and spelled. Every command takes these, and hands them to read_table.
_LAYOUT = {
    "sheet": Annotated[str | None, Option(help="A workbook's sheet, by name or number.")],
    "skip": Annotated[int | None, Option(min=0, help="How many lines to pass over at the top.")],
    "header": Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row holds names.")
    ],
    "decimal": Annotated[str | None, Option(help="The decimal mark: . or ,")],
    "dayfirst": Annotated[
        bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")
    ],
    "encoding": Annotated[str | None, Option(help="A text file's encoding, such as cp1250.")],
}


def with_layout(command: Any) -> Any:
    """Turns a command's ``**layout`` into the options above."""
    *own, _ = signature(command).parameters.values()
    shared = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _LAYOUT.items()
    ]
    command.__signature__ = Signature([*own, *shared])
    return command


def load(
    data: str,
    target: str | None = None,
    real: list[float] | None = None,
    drop: list[str] | None = None,
    **reading: Any,
) -> tuple["pd.DataFrame", Any]:
    """The table in a file or named data set, and its target."""
    from kernelbench.data.columns import find_column
    from kernelbench.data.named import NAMED
    from kernelbench.data.tables import read_table

    dropped = drop or []
    reading = {name: value for name, value in reading.items() if value is not None}
    if Path(data).expanduser().is_file():
        table = read_table(data, drop=dropped, **reading)
        vouched = tuple(f"{code:g} " for code in real or ())
        table.attrs["notes"] += [w for w in table.attrs["warnings"] if not w.startswith(vouched)]
        return table, column(table, target or table.columns[-1])
    if data not in NAMED:
        raise FileNotFoundError(
            f"{data!r} is neither a file nor one of the data sets {list(NAMED)}"
        )
    if reading:
        raise ValueError(f"--{next(iter(reading))} applies to files, not to the data set {data!r}")
    loader, twins = NAMED[data]
    names = list(table := loader())
    target = find_column(names, target or twins[0])
    leaks = [name for name in twins if name != target and target in twins]
    table = table.drop(columns=[*leaks, *(find_column(names, name) for name in dropped)])
    notes = [f"Left out {name!r}: it gives the target away." for name in leaks]
    table.attrs = {"columns": names, "notes": notes}
    return table, column(table, target)


def study(data: str, options: dict[str, Any]) -> tuple["pd.DataFrame", "pd.Series", dict[str, Any]]:
    """The inputs, the target, and what the options say of how to learn from them."""
    reading = {name: options[name] for name in ("target", "real", "drop", "missing", "text")}
    table, target = load(data, **reading, **options["layout"])
    if table.shape[1] < 2:
        raise ValueError(f"{data} has only one column, but a model needs a target and an input")
    refuse_codes(table, options["real"])
    groups, time = options["groups"], options["time"]
    settings = {
        "groups": groups if groups in (None, "none", "scaffold") else column(table, groups),
        "time": {"auto": "auto", "none": None}[time]
        if time in ("auto", "none")
        else column(table, time),
        "keep": [column(table, name) for name in options["keep"] or []],
        "real": options["real"] or (),
        "task": options["task"],
    }
    return table.drop(columns=target), table[target], settings


def refuse_codes(table: "pd.DataFrame", real: list[float] | None) -> None:
    from kernelbench.data import codes

    remedy = "If it is, use --missing {code}; if it is a real value, use --real {code}."
    codes.refuse_codes(table, real or (), remedy)


def column(table: "pd.DataFrame", wanted: str) -> Any:
    """Numbers count the file's columns, before any were dropped."""
    from kernelbench.data.columns import find_column

    if (name := find_column(table.attrs["columns"], wanted)) not in table:
        raise ValueError(f"The column {name!r} is needed, but was dropped")
    return name


def out_folder(out: Path | None, *words: str) -> Path:
    """By default one for each command, data set and target, so that none replaces another."""
    return out or Path("kernelbench-results", re.sub(r"[^\w-]+", "_", "-".join(words))[:120])
