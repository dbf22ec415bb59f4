"""Numbers such as -999 that stand for a missing value."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray


class Suspect(NamedTuple):
    code: float
    columns: list[Any]
    #: Whether a result that took it for a measurement could not be believed.
    is_glaring: bool

    @property
    def finding(self) -> str:
        names = ", ".join(map(repr, self.columns))
        return f"{self.code:g} in {names} looks like a mark for a missing value"

    @property
    def question(self) -> str:
        return f"{self.finding}; if it is, use --missing {self.code:g}."


def suspected_codes(table: pd.DataFrame) -> list[Suspect]:
    """Extremes that are spelled like a code, and lie apart from the other values."""
    suspects: dict[float, Suspect] = {}
    for name, column in table.items():
        if column.dtype.kind not in "fiu":
            continue
        for code, is_glaring in _codes(column.to_numpy(float, na_value=np.nan)):
            before = suspects.get(code, Suspect(code, [], False))
            before.columns.append(name)
            suspects[code] = Suspect(code, before.columns, before.is_glaring or is_glaring)
    return list(suspects.values())


def _codes(column: NDArray) -> Iterator[tuple[float, bool]]:
    """Each suspected code, and whether it is glaring."""
    if not (is_finite := np.isfinite(column)).all():
        column = column[is_finite]
    least, greatest = column.min(initial=np.inf), column.max(initial=-np.inf)
    for code in (least, greatest) if least < greatest else ():
        nines = re.fullmatch(r"-?99+(\.9+)?|-9\.9+", f"{code:g}")
        hundreds = code <= -99 and code % 100 == 0
        if not (nines or hundreds):
            continue
        others = column[column != code]
        low, high = others.min(), others.max()
        neighbour, spread = low if code == least else high, high - low
        distance = abs(code - neighbour)
        is_apart = (nines and distance > spread / 4) or (hundreds and neighbour > code / 4)
        if not (spread and is_apart):
            continue
        is_repeated = len(column) - len(others) > 1 and len(pd.unique(others)) >= 10
        if is_repeated or (nines and distance > spread):
            yield float(code), bool(code < 0 or distance > spread)


def refuse_codes(table: pd.DataFrame, real: Any, remedy: str) -> None:
    """``real`` are the codes that the user vouches for. ``remedy`` has ``{code}`` in it."""
    for suspect in suspected_codes(table):
        if suspect.is_glaring and suspect.code not in np.ravel(real).astype(float):
            raise ValueError(f"{suspect.finding}. " + remedy.format(code=f"{suspect.code:g}"))
