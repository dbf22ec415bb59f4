"""One sheet of a workbook."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from python_calamine import CalamineError

from kernelbench.data.grid import Body, Row, Span, TableError, is_blank, refuse_if_large, sample

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_STORED_NUMBERS = {int, float}


class SheetGrid:
    last_comment: Row | None = None
    #: A workbook stores its plain numbers as numbers, so 1.234 in text is from some other locale.
    favours_points = False

    def __init__(self, path: Path, sheet: str | int | None, skip: int) -> None:
        sheets = _read(path)
        self._name = _chosen(sheets, sheet)
        self._cells = sheets[self._name].to_numpy()
        self.top = sample(self._rows(range(skip, len(self._cells))))
        self.bottom = sample(self._rows(reversed(range(skip, len(self._cells)))))[::-1]

    def describe(self) -> str:
        return f"sheet {self._name!r} of a workbook"

    def written_cells(self, span: Span) -> list[str]:
        cells = self._cells[span.first.start : min(span.last.stop, self.top[-1].stop)]
        return [cell.strip() for cell in cells.flat if isinstance(cell, str)]

    def body(self, span: Span, plain: dict[int, str], decimal: str | None) -> Body:
        rows = [r for r in range(span.first.start, span.last.stop) if not self._is_blank(r)]
        columns = [_column(cells, c in plain) for c, cells in enumerate(self._cells[rows].T)]
        return Body(columns, [[r + 1 for r in rows]])

    def _rows(self, numbers: Iterable[int]) -> Iterator[Row]:
        for r in numbers:
            if not self._is_blank(r):
                yield Row(r + 1, [str(cell).strip() for cell in self._cells[r]], r, r + 1)

    def _is_blank(self, r: int) -> bool:
        cells = self._cells[r].tolist()
        return all(isinstance(cell, str) for cell in cells) and is_blank(
            list(map(str.strip, cells))
        )


def _column(cells: NDArray, may_be_floats: bool) -> NDArray:
    if may_be_floats and set(map(type, cells[is_filled := cells != ""])) <= _STORED_NUMBERS:
        return np.where(is_filled, cells, np.nan).astype(float)
    return np.array([cell if isinstance(cell, float) else str(cell) for cell in cells], object)


def _read(path: Path) -> dict[str, pd.DataFrame]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            refuse_if_large(sum(member.file_size for member in archive.infolist()))
    try:
        return pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise TableError(f"it is not a workbook that can be opened ({error})") from None


def _chosen(sheets: dict[str, pd.DataFrame], sheet: str | int | None) -> str:
    names = list(sheets)
    if sheet is None:
        tables = [name for name in names if min(sheets[name].shape) > 1]
        if len(tables) > 1:
            raise TableError(f"it has tables on the sheets {tables}; choose one with --sheet")
        return tables[0] if tables else max(names, key=lambda name: sheets[name].size)
    if str(sheet) in names:
        return str(sheet)
    if str(sheet).isdigit() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise TableError(f"it has no sheet {sheet!r}; its sheets are {names}")
