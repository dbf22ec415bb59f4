"""Between objects and the JSON tree in a model file. Arrays go in members of their own."""

import hashlib
import io
import math
import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from kernelbench import memory
from kernelbench.storage import models, modules, records, values
from kernelbench.storage.code import SuppliedCode, code_name

_KINDS: tuple[Any, ...] = (models, records, modules, values)


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members: dict[bytes, str] = {}
        self._code: dict[str, Any] = {}

    def node(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.node(item) for item in value]
        if isinstance(value, dict) and all(type(key) is str and key != "type" for key in value):
            return {key: self.node(item) for key, item in value.items()}
        if isinstance(value, np.ndarray) and value.dtype != object:
            return {"type": "array", "member": self._member(value)}
        parts = next(filter(None, (each.take_apart(value) for each in _KINDS)), None)
        kind, fields = parts or ("code", {"name": self._name_of_code(value)})
        return {"type": kind} | self.node(fields)

    def _member(self, array: np.ndarray) -> str:
        """Equal arrays, such as the rows behind each of several targets, are stored once."""
        np.save(content := io.BytesIO(), array, allow_pickle=False)
        digest = hashlib.sha256(content.getbuffer()).digest()
        if digest not in self._members:
            self._members[digest] = name = f"{len(self._members)}.npy"
            self._archive.writestr(name, content.getbuffer())
        return self._members[digest]

    def _name_of_code(self, value: Any) -> str:
        if not callable(value) or isinstance(value, torch.nn.Module):
            raise ValueError(f"The model holds a {type(value).__name__}, which cannot be saved")
        if self._code.setdefault(code_name(value), value) != value:
            raise ValueError(
                f"The model uses two functions named {code_name(value)!r}, which load could not "
                "tell apart; give each its own name with def"
            )
        return code_name(value)


class Reader:
    def __init__(self, archive: zipfile.ZipFile, code: Iterable[Any]) -> None:
        supplied, self._archive = SuppliedCode(code), archive
        self._builders = (
            models.BUILDERS | records.BUILDERS | modules.builders(supplied) | values.BUILDERS
        )
        self._builders |= {"array": self._array, "code": supplied.named}

    def value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {name: self.value(field) for name, field in node.items() if name != "type"}
        return self._builders[node["type"]](**fields) if "type" in node else fields

    def member(self, name: str) -> bytes:
        memory.require(
            2 * self._archive.getinfo(name).file_size, f"Loading {self._archive.filename}"
        )
        return self._archive.read(name)

    def _array(self, member: str, entry: int | None = None) -> Any:
        array = np.load(io.BytesIO(self.member(member)), allow_pickle=False)
        return array if entry is None else array.item(entry)
