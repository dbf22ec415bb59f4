"""Numbers such as -999 that stand for a missing value."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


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
    numbers = table.select_dtypes("number", exclude="timedelta")
    for name, column in zip(numbers, numbers.to_numpy(float, na_value=np.nan).T, strict=True):
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        for end, neighbour in ((0, 1), (-1, -2)) if len(values) > 2 else ():
            code, distance = float(values[end]), abs(values[end] - values[neighbour])
            spread, repeated = np.ptp(np.delete(values, end)), counts[end] > 1 and len(values) > 10
            nines = re.fullmatch(r"-?99+(\.9+)?|-9\.9+", f"{code:g}")
            lone_negative = code <= -99 and code % 100 == 0 and values[neighbour] > code / 4
            if (nines and distance > spread / (4 if repeated else 1)) or (
                repeated and lone_negative
            ):
                before = suspects.get(code, Suspect(code, [], False))
                is_glaring = before.is_glaring or code < 0 or distance > spread
                suspects[code] = Suspect(code, [*before.columns, name], bool(is_glaring))
    return list(suspects.values())


def refuse_codes(table: pd.DataFrame, real: Any, remedy: str) -> None:
    """``real`` are the codes that the user vouches for. ``remedy`` has ``{code}`` in it."""
    for suspect in suspected_codes(table):
        if suspect.is_glaring and suspect.code not in np.ravel(real).astype(float):
            raise ValueError(f"{suspect.finding}. " + remedy.format(code=f"{suspect.code:g}"))
