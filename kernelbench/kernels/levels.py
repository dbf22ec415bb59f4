"""Text columns as numbers, which only a categorical kernel may read.

A level's code is a hash of its text. So it is the same in every table, seen in training or not.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

#: For each column, its distinct texts; or None if it holds numbers.
Levels: TypeAlias = Sequence[list[str] | None]


def code_of(level: str | float) -> float:
    """Between 0 and 1 for a text. A number is its own code."""
    if not isinstance(level, str):
        return float(level)
    digest = hashlib.blake2b(level.encode(errors="surrogatepass"), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53


def encoded(X: Any, text_columns: Sequence[int] | None = None) -> tuple[Any, Levels | None]:
    """A DataFrame with codes in these columns, by default all that hold text, and their levels."""
    if not isinstance(X, pd.DataFrame):
        return X, None
    if text_columns is None:
        text_columns = [
            j for j, kind in enumerate(X.dtypes) if kind.kind in "OSU" and _is_text(X.iloc[:, j])
        ]
    if not text_columns or max(text_columns) >= X.shape[1]:
        return X, None
    X, levels = X.copy(deep=False), [None] * X.shape[1]
    for j in text_columns:
        positions, values = pd.factorize(X.iloc[:, j])
        if (positions < 0).any():
            raise ValueError(
                f"Column {X.columns[j]!r} is missing in row {positions.argmin()} (counting from "
                "0). Fill it in, perhaps with a level of its own."
            )
        texts = [str(value) for value in values]
        X.isetitem(j, np.array([code_of(text) for text in texts])[positions])
        levels[j] = sorted(set(texts))  # type: ignore[call-overload]
    return X, levels


def _is_text(column: pd.Series) -> bool:
    try:
        np.asarray(column.dropna(), dtype=float)
    except ValueError:
        return True
    return False
