"""Blocks of delimited text, parsed by pandas. A block that is not regular is tidied first."""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from kernelbench.data.cells import MISSING_SPELLINGS
from kernelbench.data.dialect import Dialect
from kernelbench.data.grid import Body, Row, TableError, is_blank

_TIDY = Dialect("|")
#: A comment, or a line with nothing in it.
_NOT_DATA = re.compile(rb'\n(?:[ \t]*[#%]|[-=_*:+` \t,;|"]*\n)')
#: Before 3.1, pandas' default conversion could be wrong in the last bit.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}


class Block(NamedTuple):
    #: The numeric columns, as the rows of one matrix; and the other columns.
    numbers: NDArray
    others: dict[int, pd.Series]
    lines: Sequence[int]
    #: The columns that did not turn out as plain as they began.
    misfits: set[int]
    is_bare: bool = False


class BlockParser:
    def __init__(
        self, dialect: Dialect, width: int, plain: dict[int, str], decimal: str | None
    ) -> None:
        self._dialect, self._width = dialect, width
        self._numeric = sorted(c for c in plain if plain[c] == "number")
        self._dated = sorted(c for c in plain if plain[c] != "number")
        self._text = [c for c in range(width) if c not in plain]
        self._options: dict[str, Any] = _EXACT | {
            "parse_dates": self._dated,
            "date_format": {c: plain[c] for c in self._dated},
            "na_values": MISSING_SPELLINGS if plain else (),
            # With a mark that no file has, a column that holds any mark stays text.
            "decimal": decimal or "\x01",
        }

    def regular(self, text: bytes) -> Block | None:
        """The block, if each of its lines is one whole row. Its lines count from 0."""
        try:
            cells = self._parse(text, self._dialect)
        except ValueError:  # Such as a row that is too long, or a quotation that is not closed.
            return None
        n_lines = count_breaks(text) + (not text.endswith(b"\n"))
        if cells.shape != (n_lines, self._width):
            return None
        block = self._block(cells, range(n_lines))
        if self._may_hold_other_lines(text, block) and _NOT_DATA.search(b"\n" + text):
            return None
        if not self._has_every_field(text, cells):
            return None
        return block._replace(is_bare=bool(self._text and self._numeric) and self._is_bare(text))

    def tidied(self, rows: list[Row]) -> Block:
        for row in rows:
            if len(row.cells) < self._width or any(row.cells[self._width :]):
                raise TableError(
                    f"line {row.line} does not fit: the table has {self._width} fields, but it "
                    f"has {len(row.cells)} ({row.cells[0][:40]!r}…)"
                )
        text = io.StringIO()
        writer = csv.writer(text, delimiter=_TIDY.separator)
        writer.writerows(row.cells[: self._width] for row in rows)
        lines = array("l", (row.line for row in rows))
        return self._block(self._parse(text.getvalue().encode(), _TIDY), lines)

    def joined(self, blocks: Iterable[Block], most_rows: int) -> Body | set[int]:
        """The body; or the columns that are not plain after all, as soon as one is met."""
        numbers, n_rows = np.empty((len(self._numeric), most_rows)), 0
        pieces, lines, is_bare = [], [], True
        for block in blocks:
            if block.misfits:
                return block.misfits
            numbers[:, n_rows : n_rows + len(block.lines)] = block.numbers
            n_rows += len(block.lines)
            pieces.append(block.others)
            lines.append(block.lines)
            is_bare &= block.is_bare
        columns: dict[int, Any] = dict(zip(self._numeric, numbers[:, :n_rows], strict=True))
        for c in self._dated + self._text:
            columns[c] = pd.concat([piece[c] for piece in pieces], ignore_index=True).array
        return Body([columns[c] for c in range(self._width)], lines, is_bare)

    def _parse(self, text: bytes, dialect: Dialect) -> pd.DataFrame:
        """pandas reads text twice as fast if it is left to find that it is text."""
        if self._numeric or self._dated:
            cells = self._read_csv(text, dialect, None)
            if all(infer_dtype(cells.get(c, ())) == "string" for c in self._text):
                return cells
        return self._read_csv(text, dialect, dict.fromkeys(self._text, str))

    def _read_csv(self, text: bytes, dialect: Dialect, dtype: Any) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(text),
            dtype=dtype,
            sep=r"\s+" if dialect.separator == " " else dialect.separator,
            quotechar=dialect.quote,
            header=None,
            skipinitialspace=b" " in text,  # It slows the parser by a third.
            keep_default_na=False,
            low_memory=False,
            **self._options,
        )

    def _block(self, cells: pd.DataFrame, lines: Sequence[int]) -> Block:
        kinds = [dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in cells.dtypes]
        misfits = {c for c in self._numeric if kinds[c] not in "fiu"}
        misfits |= {c for c in self._dated if kinds[c] != "M"}
        numeric = [c for c in self._numeric if c not in misfits]
        numbers = (cells if len(numeric) == self._width else cells[numeric]).to_numpy().T
        others = {c: cells[c] for c in self._dated + self._text}
        return Block(numbers, others, lines, misfits)

    def _may_hold_other_lines(self, text: bytes, block: Block) -> bool:
        """Spares the search for comments and blank rows, which takes as long as the parsing."""
        if block.misfits or not self._numeric or self._dialect.comment.encode() in text:
            return True
        has_no_number = pd.isna(block.numbers).all(axis=0)
        if not block.others:
            return has_no_number.any()
        cells = next(iter(block.others.values()))[has_no_number].unique()
        return any(pd.isna(cell) or is_blank([str(cell), ""]) for cell in cells)

    def _is_bare(self, text: bytes) -> bool:
        if not text.isascii() or (self._dialect.separator != "\t" and b"\t" in text):
            return False
        codes = np.frombuffer(text, np.uint8)
        spaces = np.flatnonzero(codes == ord(" "))
        edges = list(f"{self._dialect.separator}{self._dialect.quote}\n ".encode())
        is_trailing = np.isin(codes.take(spaces + 1, mode="clip"), edges)
        return not (is_trailing.any() or (codes[spaces - 1] == ord(self._dialect.quote)).any())

    def _has_every_field(self, text: bytes, cells: pd.DataFrame) -> bool:
        """pandas pads a short row, which leaves a gap at its end and too few separators."""
        if (separator := self._dialect.separator) == " ":
            last = cells.iloc[:, -1]
            return not (last.isna().any() or last.eq("").any())
        codes = np.frombuffer(text, np.uint8)
        is_separator = codes == ord(separator)
        n_separators = np.count_nonzero(is_separator)
        if self._dialect.quote.encode() in text:
            quotes = np.flatnonzero(codes == ord(self._dialect.quote))
            n_separators -= np.add.reduceat(is_separator, quotes, dtype=np.uint16)[::2].sum()
        return n_separators == len(cells) * (self._width - 1)


def count_breaks(text: bytes | memoryview) -> int:
    """Several times as quick as ``bytes.count``, and free of the interpreter lock."""
    codes, step = np.frombuffer(text, np.uint8), 2**20
    pieces = (codes[start : start + step] for start in range(0, len(codes), step))
    return sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)
