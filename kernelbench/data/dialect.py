"""How a text file marks its cells and comments."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass

import clevercsv

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
#: Two numbers with spaces between them, where the second is not a group of thousands.
_ALIGNED = re.compile(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?( {2,}| (?!\d{3}\b))[-+\d.?N][^,;|]*$")
#: "#N/A", "#1" and a column named "#" are cells.
_CELL_WITH_HASH = re.compile(r"#([,;\t|\d]|[A-Z/0]+[!?,;\t])")
#: Detection is slow, and learns nothing more from a longer text.
_DETECTED_LINES, _DETECTED_CHARACTERS = 12, 20_000


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quote: str = '"'
    comment: str = "#"

    def is_comment(self, line: str) -> bool:
        text = line.lstrip()
        return text.startswith(self.comment) and not _CELL_WITH_HASH.match(text)

    def split(self, line: str, following: Iterable[str] = ()) -> tuple[list[str], int]:
        """A row's cells, and how many of the following lines its quotations took in."""
        if self.quote not in line:
            cells = line.split(None if self.separator == " " else self.separator)
            return list(map(str.strip, cells)), 0
        lines = (self._without_tabs(text) for part in ([line], following) for text in part)
        reader = csv.reader(
            lines, delimiter=self.separator, quotechar=self.quote, skipinitialspace=True
        )
        return list(map(str.strip, next(reader))), reader.line_num - 1

    def _without_tabs(self, line: str) -> str:
        return line.replace("\t", " ").strip() + "\n" if self.separator == " " else line


def detect_separator(lines: list[str]) -> str:
    # Titles are at the start, so the lines after the first third are what counts.
    typical = lines[len(lines) // 3 :][:_DETECTED_LINES]
    if all(_ALIGNED.match(line) for line in typical):
        return " "
    if len({line.count("\t") for line in typical}) == 1 and "\t" in typical[0]:
        return "\t"
    # A spreadsheet that expected commas pads each line of a semicolon file with them.
    unpadded = [line.rstrip(",\n") + "\n" for line in typical]
    if any(line.endswith(",\n") for line in typical) and _detected(unpadded) == ";":
        return ";"
    return _detected(typical)


def _detected(lines: list[str]) -> str:
    while len(lines) > 2 and sum(map(len, lines)) > _DETECTED_CHARACTERS:
        lines = sorted(lines, key=len)[:-1]
    dialect = clevercsv.Detector().detect("".join(lines), delimiters=list(SEPARATORS))
    return dialect.delimiter if dialect and dialect.delimiter in SEPARATORS else ","
