"""Writing files without losing any: atomically, and never over someone else's."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

_MANIFEST = ".kernelbench.json"
_SIGNED_NUMBER = re.compile(r"[-+][\d.,]+([eE][-+]?\d+)?")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes ``path``'s place only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def csv_bytes(table: pd.DataFrame) -> bytes:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""

    def inert(cell: Any) -> Any:
        formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if formula and not _SIGNED_NUMBER.fullmatch(cell) else cell

    safe = table.apply(lambda column: column.map(inert) if column.dtype.kind in "OUT" else column)
    return safe.rename(columns=inert).to_csv(index=False).encode()


class OutputFolder:
    """A folder whose manifest holds the checksum of each file that kernelbench wrote there."""

    def __init__(self, path: Path) -> None:
        self.path, self._manifest = path, path / _MANIFEST

    def check(self, names: Iterable[str]) -> None:
        """Raise if writing these would replace a file that is not ours, or has been edited."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, not a folder")
        for name in names:
            if os.path.lexists(self.path / name) and not self._is_ours(name):
                raise FileExistsError(
                    f"{self.path / name} was not written by kernelbench, or has been edited, so it "
                    "will not be overwritten. Move it, or choose another folder."
                )

    def write(self, contents: dict[str, bytes], replacing: Iterable[str] = ()) -> None:
        """Write the files, and remove our own among ``replacing`` that an earlier run left."""
        self.check(contents)
        stale = [name for name in replacing if name not in contents and self._is_ours(name)]
        checksums = self._checksums()
        # The manifest comes first and keeps the last checksum too, so a crash strands nothing.
        for name, content in contents.items():
            old = [_checksum((self.path / name).read_bytes())] if self._is_ours(name) else []
            checksums[name] = [*old, _checksum(content)]
        write_atomically(
            self._manifest, json.dumps({"format_version": 1, "files": checksums}).encode()
        )
        for name, content in contents.items():
            write_atomically(self.path / name, content)
        for name in stale:
            (self.path / name).unlink()

    def _checksums(self) -> dict[str, list[str]]:
        return json.loads(self._manifest.read_text())["files"] if self._manifest.exists() else {}

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        ordinary = path.is_file() and not path.is_symlink()
        return ordinary and _checksum(path.read_bytes()) in self._checksums().get(name, [])


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
