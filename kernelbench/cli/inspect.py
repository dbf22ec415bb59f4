"""``kernelbench inspect``"""

from typing import Annotated, Any

from typer import Argument

from kernelbench.cli import options
from kernelbench.text import printable


@options.with_layout
def inspect(
    data: Annotated[str, Argument(help="A file, or a data set's name.")],
    drop: options.Drop = None,
    missing: options.Missing = None,
    text: options.Text = None,
    **layout: Any,
) -> None:
    """Show how a file is read: its layout, and each column's kind, gaps and range."""
    table, _ = options.load(data, drop=drop, missing=missing, text=text, **layout)

    from kernelbench.data.tables import describe

    notes = table.attrs["notes"]
    parts = [f"{len(table):,} rows × {table.shape[1]} columns", describe(table).to_string()]
    print(printable("\n\n".join([*parts, "\n".join(f"- {note}" for note in notes)]).rstrip()))
