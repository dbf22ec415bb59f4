"""A text file's bytes as UTF-8."""

import codecs
import gzip
import warnings
import zlib
from pathlib import Path

from bs4.dammit import UnicodeDammit

from kernelbench.data import grid
from kernelbench.data.grid import TableError

#: No detector is right on tables with few letters, so this is assumed of what is not Unicode.
_ASSUMED = "windows-1252"
#: Fits any bytes, and so ends the search before a detector is asked.
_NO_FIT = "latin_1"
_ADVICE = "name its encoding with --encoding, such as cp1250, shift_jis or utf-16-le"


def read_utf8(path: Path, encoding: str | None) -> tuple[bytes, list[str]]:
    """The text with "\\n" to end each line, and a note if its encoding had to be assumed."""
    tried = [_known(encoding)] if encoding else ["utf-8", _ASSUMED]
    content = _read(path)
    decoded = UnicodeDammit(content, user_encodings=[*tried, _NO_FIT])
    text, found = decoded.unicode_markup or "", decoded.original_encoding
    content = content.removeprefix(codecs.BOM_UTF8) if found == "utf-8" else text.encode()
    del decoded, text
    if found == _NO_FIT:
        raise TableError(f"it is not {encoding or 'UTF-8 or Windows-1252'} text; {_ADVICE}")
    if b"\0" in content:
        raise TableError(f"it holds NUL bytes, so it is damaged or is not text; or else {_ADVICE}")
    notes = []
    if found == _ASSUMED and not encoding:
        notes = [f"Assumed Windows-1252, as it is not UTF-8; if letters look wrong, {_ADVICE}."]
        warnings.warn(f"{path.name}: {notes[0]}", UnicodeWarning, stacklevel=4)
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content, notes


def _known(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}; try one such as cp1250") from None
    return codecs.lookup(encoding).name


def _read(path: Path) -> bytes:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(grid.SIZE_LIMIT + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TableError(f"it is not a whole gzip file ({error})") from None
    grid.refuse_if_large(len(content))
    if not content:
        raise TableError("it is empty")
    return content
