"""A file as rows of text cells, each with its line number."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import clevercsv
import pandas as pd
from python_calamine import CalamineError

#: The largest table that is read, measured after decompression.
SIZE_LIMIT = 200 * 2**20
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
#: Among all encodings, the few letters in a table of numbers are too little to go on.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
#: Two numbers with spaces between them, where the second is not a group of thousands.
_ALIGNED = re.compile(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?( {2,}| (?!\d{3}\b))[-+\d.?N][^,;|]*$")


class TableError(ValueError):
    """A file cannot be read as a table without guessing."""


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Grid:
    rows: list[Row]
    #: How the file was read, in words.
    description: str
    separator: str | None = None
    #: The cells of the last comment before the table, which may be its header.
    last_comment: Row | None = None


def refuse_if_large(size: int) -> None:
    if size > SIZE_LIMIT:
        raise TableError(
            f"it holds more than {SIZE_LIMIT // 2**20} MB, which is the limit; "
            "take a sample of its rows"
        )


def read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(SIZE_LIMIT + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TableError(f"it is not a whole gzip file ({error})") from None
    refuse_if_large(len(content))
    decoded = charset_normalizer.from_bytes(content, threshold=1, cp_isolation=_ENCODINGS).best()
    if decoded is None or "\0" in (text := str(decoded))[:100]:
        raise TableError(f"it is neither UTF-8 text nor a workbook named {', '.join(WORKBOOKS)}")
    return text


def text_grid(text: str) -> Grid:
    lines = io.StringIO(text, newline=None).readlines()
    comments = {number: line for number, line in enumerate(lines) if _is_comment(line)}
    for number in comments:
        lines[number] = "\n"
    separator = _separator([line for line in lines if line.strip()])
    rows, last_comment = _split(lines, separator), None
    for number, line in comments.items() if rows else ():
        cells = line.split(None if separator == " " else separator)
        if number < rows[0].line:
            names = line.lstrip("# ").split(None if separator == " " else separator)
            last_comment = Row(number + 1, [name.strip().strip('"') for name in names])
        elif len(cells) == len(rows[-1].cells) > 1 and re.match(r"\s*[-+]?[\d.]", cells[-1]):
            raise TableError(
                f"line {number + 1} starts with #, but looks like a row of the table; delete it, "
                "or put its first cell in quotation marks"
            )
    skipped = f", less {len(comments)} lines of comments" if comments else ""
    return Grid(
        rows, f"text separated by {SEPARATORS[separator]}{skipped}", separator, last_comment
    )


def _is_comment(line: str) -> bool:
    """Not "#N/A", "#1" or a column named "#", which are cells."""
    return line.lstrip()[:1] == "#" and not re.match(r"\s*#([,;\t|\d]|[A-Z/0]+[!?,;\t])", line)


def _separator(lines: list[str]) -> str:
    # Titles and notes are at the ends, so the middle of the file is what counts.
    middle = lines[len(lines) // 3 :][:12]
    if all(_ALIGNED.match(line) for line in middle):
        return " "
    if len({line.count("\t") for line in middle}) == 1 and "\t" in "".join(middle):
        return "\t"
    dialect = clevercsv.Detector().detect("".join(middle), delimiters=list(SEPARATORS))
    return dialect.delimiter if dialect and dialect.delimiter in SEPARATORS else ","


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            # A cell may hold line breaks, but not as many separators as whole rows have.
            breaks = reader.line_num - line
            if breaks and "".join(cells).count(separator) >= breaks * max(len(cells) - 1, 1):
                raise csv.Error
            cells = list(map(str.strip, cells))
            if any(cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise TableError(f"line {line} opens a quotation that runs on into later rows") from None
    return rows


def workbook_grid(path: Path, sheet: str | int | None) -> Grid:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            refuse_if_large(sum(member.file_size for member in archive.infolist()))
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise TableError(f"it is not a workbook that can be opened ({error})") from None
    name = _chosen_sheet(sheets, sheet)
    cells = ([cell.strip() for cell in row] for row in sheets[name].to_numpy().tolist())
    rows = [Row(line, row) for line, row in enumerate(cells, start=1) if any(row)]
    return Grid(rows, f"sheet {name!r} of a workbook")


def _chosen_sheet(sheets: dict[str, pd.DataFrame], sheet: str | int | None) -> str:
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
