"""Delimited text: its rows one at a time, and its body in blocks."""

import csv
import io
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice, pairwise

from kernelbench.data.blocks import Block, BlockParser, count_breaks
from kernelbench.data.dialect import SEPARATORS, Dialect, detect_separator
from kernelbench.data.grid import SIZE_LIMIT, Body, Row, Span, TableError, is_blank, sample
from kernelbench.data.numbers import is_number

#: A block fits in the cache, unless it has so many columns that their overhead would show.
_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 2**22, 2**14
_TOP_BYTES, _BOTTOM_BYTES = 2**17, 2**14
_THREADS = min(4, os.cpu_count() or 1)


@contextmanager
def long_cells() -> Iterator[None]:
    """Lifts the csv module's limit of 128 kB on a cell."""
    before = csv.field_size_limit(SIZE_LIMIT)
    try:
        yield
    finally:
        csv.field_size_limit(before)


class TextGrid:
    def __init__(
        self, content: bytes, skip: int, decimal: str | None, quote: str = '"', comment: str = "#"
    ) -> None:
        if skip == 0 and re.match(rb'(?i)"?sep=', content):  # Excel's way to name the separator.
            skip = 1
        start = sum(map(len, islice(io.BytesIO(content), skip)))
        self._content = content
        lines = self._first_lines(start, Dialect(comment=comment))
        self._dialect = dialect = Dialect(detect_separator(lines, decimal, quote), quote, comment)
        # A spreadsheet that expected commas pads each line of a semicolon file with them.
        if dialect.separator == ";" and b",\n" in content:
            self._content = content[:start] + re.sub(rb",,*(\n|\Z)", rb"\1", content[start:])

        self.favours_points = dialect.separator != ";"
        self._comments: dict[int, Row] = {}
        self.top = [self._with_phrases(row) for row in sample(self._rows(start, skip + 1))]
        above = [row for n, row in self._comments.items() if self.top and n < self.top[0].line]
        self.last_comment = self._with_phrases(above[-1]) if above else None
        self.bottom = self._bottom_rows() if self.top else []

    def describe(self) -> str:
        comments = f", less {len(self._comments)} lines of comments" if self._comments else ""
        return f"text separated by {SEPARATORS[self._dialect.separator]}{comments}"

    def written_cells(self, span: Span) -> list[str]:
        rows = (row for row in self.top if span.first.line <= row.line <= span.last.line)
        return [cell for row in rows for cell in row.cells]

    def body(self, span: Span, plain: dict[int, str], decimal: str | None) -> Body:
        parser = BlockParser(self._dialect, span.width, plain, decimal)
        # Each row takes a line, and a byte for each field.
        n_rows = min(span.last.line - span.first.line, span.last.start // span.width) + 1
        body = parser.joined(self._blocks(span, parser), n_rows)
        if not isinstance(body, Body):
            return self.body(span, {c: plain[c] for c in plain.keys() - body}, decimal)
        self._refuse_commented_rows(span)
        return body

    def _blocks(self, span: Span, parser: BlockParser) -> Iterator[Block]:
        cuts, end = [span.first.start], span.last.stop
        size = max(_BLOCK_BYTES, span.width * _BLOCK_BYTES_PER_COLUMN)
        size = min(size, max(_BLOCK_BYTES, end // (2 * _THREADS)))  # A share for each thread.
        while cuts[-1] < end:
            cuts.append(self._content.find(b"\n", cuts[-1] + size, end) + 1 or end)
        start, line, pool = cuts[0], span.first.line, ThreadPoolExecutor(_THREADS)
        try:
            found = pool.map(lambda a, b: parser.regular(self._content[a:b]), cuts, cuts[1:])
            for (cut, stop), block in zip(pairwise(cuts), found, strict=True):
                # A cell with a line break in it may have carried the last block past the cut.
                if block is not None and cut == start:
                    yield block._replace(lines=range(line, line + len(block.lines)))
                    start, line = stop, line + len(block.lines)
                elif start < stop:
                    if rows := list(self._rows(start, line, stop)):
                        yield parser.tidied(rows)
                        stop = max(stop, rows[-1].stop)
                    start, line = stop, line + self._content.count(b"\n", start, stop)
        finally:
            pool.shutdown(cancel_futures=True)

    def _rows(self, start: int, line: int, stop: int | None = None) -> Iterator[Row]:
        """The rows from a byte on, one at a time. Comments are set aside as they are met."""
        file, dialect = io.BytesIO(self._content), self._dialect
        file.seek(start)
        lines = map(bytes.decode, file)
        while (stop is None or start < stop) and (text := next(lines, "")):
            breaks = 0
            if dialect.is_comment(text):
                cells, _ = dialect.split(text.strip().lstrip(dialect.comment + " "))
                self._comments[line] = Row(line, cells, start, file.tell())
            else:
                cells, breaks = dialect.split(text, lines)
                if breaks and self._swallows_rows(
                    cells, breaks, self._content[start : file.tell()]
                ):
                    raise TableError(f"line {line} opens a quotation that runs on into later rows")
                if not is_blank(cells):
                    yield Row(line, cells, start, file.tell())
            start, line = file.tell(), line + 1 + breaks

    def _swallows_rows(self, cells: list[str], breaks: int, text: bytes) -> bool:
        """A cell may hold line breaks, but not lines with numbers and a whole row's separators."""
        separator, inside = self._dialect.separator, "\n".join(c for c in cells if "\n" in c)
        is_open = text.count(self._dialect.quote.encode()) % 2 == 1
        has_numbers = any(map(is_number, inside.replace("\n", separator).split(separator)))
        is_as_wide = inside.count(separator) >= breaks * max(len(cells) - 1, 1)
        return is_as_wide and (is_open or has_numbers)

    def _first_lines(self, start: int, dialect: Dialect) -> list[str]:
        file = io.BytesIO(self._content)
        file.seek(start)
        lines = (line for line in map(bytes.decode, file) if line.strip())
        first: list[str] = []
        for line in islice((line for line in lines if not dialect.is_comment(line)), 600):
            first.append(line)
            if len(first) >= 6 and file.tell() > start + _TOP_BYTES:
                break
        return first

    def _bottom_rows(self) -> list[Row]:
        """Enough to hold the last row of data and any notes below it."""
        known, size = self.top[-1], _BOTTOM_BYTES + 4 * (self.top[-1].stop - self.top[-1].start)
        while (start := self._content.rfind(b"\n", known.stop, -size) + 1) > known.stop:
            try:
                rows = list(self._rows(start, count_breaks(memoryview(self._content)[:start]) + 1))
            except TableError:  # It began inside a quotation.
                rows = []
            if len(rows) > 1:
                return rows
            size *= 4
        return self.top[:-1] + list(self._rows(known.start, known.line))

    def _with_phrases(self, row: Row) -> Row:
        if self._dialect.separator != " ":
            return row
        text = self._content[row.start : row.stop].decode().lstrip("# \t").rstrip()
        return row._replace(phrases=re.split(r"\s{2,}|\t", text))

    def _refuse_commented_rows(self, span: Span) -> None:
        is_delimited = self._dialect.separator != " "
        for row in self._comments.values() if self._dialect.comment == "#" else ():
            fits = row.line > self.top[0].line and len(row.cells) == span.width > 1
            is_tag = self._content[row.start + 1 : row.start + 2].isalpha()
            if fits and (re.match(r"[-+]?[\d.]", row.cells[-1]) or (is_tag and is_delimited)):
                raise TableError(
                    f"line {row.line} starts with #, but looks like a row of the table; delete it, "
                    "or put its first cell in quotation marks"
                )
