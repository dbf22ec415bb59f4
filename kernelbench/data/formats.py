"""Formats that declare their own layout: LIBSVM, Parquet and ARFF."""

import io
import re
from pathlib import Path

import pandas as pd
from pandas.api.types import infer_dtype

from kernelbench.data.grid import TableError
from kernelbench.data.text_grid import TextGrid

#: These formats can be far smaller than their tables.
_MOST_CELLS = 10**8
_LIBSVM = re.compile(
    rb"(?:#[^\n]*\n\s*)*[-+\d.eE]+([ \t]+\d+:[-+\d.eE]+)+[ \t]*(#.*)?\n[-+\d.eE]+\s"
)
_ARFF = re.compile(rb"\s*(?:%[^\n]*\n\s*)*@relation\b", re.IGNORECASE)
_ARFF_DATA = re.compile(rb"^[ \t]*@data\b.*", re.IGNORECASE | re.MULTILINE)
_ARFF_ATTRIBUTE = re.compile(
    rb"""^[ \t]*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\{|string)?""",
    re.IGNORECASE | re.MULTILINE,
)


def is_libsvm(content: bytes) -> bool:
    return bool(_LIBSVM.match(content))


def libsvm_table(content: bytes) -> pd.DataFrame:
    from sklearn.datasets import load_svmlight_file  # Slow to import, and rarely needed.

    try:
        X, y = load_svmlight_file(io.BytesIO(content))
    except (ValueError, OverflowError) as error:
        raise TableError(f"it starts as LIBSVM text, but then: {error}") from None
    advice = "load it with sklearn.datasets.load_svmlight_file to keep it sparse"
    _refuse_if_large(X.shape[0], X.shape[1], advice)
    names = [f"column {c + 1}" for c in range(X.shape[1])]
    return pd.DataFrame(X.toarray(), columns=names).assign(label=y)


def parquet_table(path: Path) -> pd.DataFrame:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise ImportError(f"Reading {path.name} needs pyarrow: pip install pyarrow") from None
    try:
        metadata = parquet.read_metadata(path)
        _refuse_if_large(metadata.num_rows, metadata.num_columns, "take a sample of its rows")
        table = pd.read_parquet(path)
    except ArrowException as error:
        raise TableError(f"it is not a Parquet file that can be opened ({error})") from None
    if table.empty:
        raise TableError("it is empty")
    has_labels = any(table.index.names) or table.index.dtype.kind not in "iu"
    table = table.reset_index(drop=not has_labels)
    return table.rename(columns=str)


def plain(name: str, column: pd.Series) -> pd.Series:
    """As float64, dates or text, which are what every other format gives."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    match infer_dtype(column):
        case "integer" | "floating" | "decimal" | "empty":
            return column.astype(float)
        case "date" | "datetime" | "datetime64":
            return pd.to_datetime(column)
        case "timedelta64":
            return column.dt.total_seconds()
        case "string" | "boolean" | "time":
            return column.astype(object).map(str, na_action="ignore")
    raise TableError(f"its column {name!r} holds neither numbers, dates nor text; use --drop")


def is_arff(content: bytes) -> bool:
    return bool(_ARFF.match(content))


def arff_grid(content: bytes) -> tuple[TextGrid, list[str]]:
    """With the columns that are declared as text.

    The @data line is replaced by a header, so that the other lines keep their numbers.
    """
    if not (data := _ARFF_DATA.search(content)):
        raise TableError("it starts as ARFF, but has no @data line")
    declarations, rows = content[: data.start()], content[data.end() :]
    if re.search(rb"\n[ \t]*\{", rows):
        raise TableError("it is sparse ARFF; save it as dense ARFF or as LIBSVM text")
    quote = b'"' if b'"' in rows and b"'" not in rows else b"'"
    attributes = _ARFF_ATTRIBUTE.findall(declarations)
    names = [b"".join(spellings).replace(quote, 2 * quote) for *spellings, _ in attributes]
    first_row = re.search(rb"(?m)^[^%\s].*", rows)
    separator = next((mark for mark in (b",", b"\t") if first_row and mark in first_row[0]), b" ")
    header = separator.join(quote + name + quote for name in names)
    content = declarations + header + rows.replace(b"\\" + quote, 2 * quote)
    grid = TextGrid(content, declarations.count(b"\n"), ".", quote.decode(), comment="%")
    return grid, [str(c + 1) for c, attribute in enumerate(attributes) if attribute[-1]]


def _refuse_if_large(n_rows: int, n_columns: int, advice: str) -> None:
    if n_rows * n_columns > _MOST_CELLS:
        raise TableError(
            f"as a table it has {n_rows:,} × {n_columns:,} cells, and the limit is "
            f"{_MOST_CELLS:,}; {advice}"
        )
