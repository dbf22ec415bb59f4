"""What the lab scripts share: their command line, and where tables and figures go."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from kernelbench import plotting

REFERENCE = Path(__file__).parents[1] / "tests" / "reference"


class Output:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def figure(self, name: str, count: int = 1, **layout: Any) -> Iterator[Any]:
        """Gives one axes, or a list of ``count``, and saves the figure afterwards."""
        figure, axes = plotting.panels(count, **layout)
        yield axes[0] if count == 1 else axes
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / f"{name}.png").write_bytes(plotting.render(figure))

    def table(self, title: str, rows: Any) -> None:
        print(f"\n{title}\n{pd.DataFrame(rows).to_string(index=False)}")


def run(description: str | None, parts: dict[str, Callable[[Output], None]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", type=str.upper, help=f"any of {' '.join(parts)}")
    parser.add_argument("--out", type=Path, default=Path("kernelbench-results/labs"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in arguments.parts or parts:
        print(f"\n== {name}. {parts[name].__doc__}")
        try:
            parts[name](Output(arguments.out))
        except FileNotFoundError as error:
            parser.exit(1, f"error: {error}\n")
    print(f"\nFigures are in {arguments.out}")
