"""Writing files without losing any: atomically, and never over someone else's."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd
from filelock import FileLock, Timeout

_MANIFEST, _LOCK, _STAGED = ".kernelbench.json", ".kernelbench.lock", ".kernelbench.partial"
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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system lets go of the lock if this process is killed."""
        self.check(())
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path.resolve() / _LOCK, is_singleton=True).acquire(blocking=False)
        except Timeout:
            raise BlockingIOError(
                f"Another run is writing to {self.path}. Wait for it, or choose another folder."
            ) from None
        with held:
            yield

    def write(self, contents: dict[str, bytes], replacing: Iterable[str] = ()) -> None:
        """Write the files, and remove our own among ``replacing`` that an earlier run left.

        The old files stay until all the new ones are on disk, and the two never lie side by side.
        The last of ``contents`` is the first to go and the last to come, so it marks a whole set.
        """
        with self.locked():
            self.check(contents)
            shutil.rmtree(staged := self.path / _STAGED, ignore_errors=True)
            names = dict.fromkeys([*reversed(contents), *replacing])
            old = [name for name in names if self._is_ours(name)]
            checksums = self._checksums()
            for name, content in contents.items():
                write_atomically(staged / name, content)
                before = [_checksum((self.path / name).read_bytes())] if name in old else []
                checksums[name] = [*before, _checksum(content)]
            # The manifest knows both versions, so a crash from here on strands nothing.
            manifest = {"format_version": 1, "files": checksums}
            write_atomically(self._manifest, json.dumps(manifest).encode())
            for name in old:
                (self.path / name).unlink()
            for name in contents:
                (staged / name).replace(self.path / name)
            staged.rmdir()

    def _checksums(self) -> dict[str, list[str]]:
        return json.loads(self._manifest.read_text())["files"] if self._manifest.exists() else {}

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        ordinary = path.is_file() and not path.is_symlink()
        return ordinary and _checksum(path.read_bytes()) in self._checksums().get(name, [])


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
