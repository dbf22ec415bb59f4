"""The command line: arguments in, library calls out, errors to one line.

Commands import the library only when they run, so that ``--help`` is quick.
"""

import sys
import warnings
from functools import partial
from typing import Any

import typer

from kernelbench.cli.compare import compare
from kernelbench.cli.fit import fit
from kernelbench.cli.forecast import forecast
from kernelbench.cli.inspect import inspect
from kernelbench.cli.predict import predict
from kernelbench.text import printable

app = typer.Typer(
    help="Exact support vector machines and Gaussian processes, compared fairly.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (compare, fit, predict, forecast, inspect):
    app.command()(command)


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, set())
            return app(arguments or ["--help"], "kernelbench", standalone_mode=False) or 0
    except (ValueError, OSError, MemoryError, ImportError) as error:
        _say("error", error)
        return 1
    except Exception as error:
        # Typer keeps the class of its usage errors private.
        if not hasattr(error, "format_message"):
            raise
        _say("error", error.format_message())
        return 2


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(printable(message).split())}", file=sys.stderr)


def _show_warning(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    if str(message) not in shown:
        shown.add(str(message))
        _say("warning", message)
