"""``save`` and ``load``: fitted models as a zip of JSON and NumPy arrays, in which no code runs.

``model.json`` holds ``format_version`` and the model as a tree. Each node that is not a plain JSON
value is ``{"type": ..., ...}``, and only classes in ``catalogue`` can be built. A change to such a
class's attributes is a new format version, with a step in ``_MIGRATIONS``.
"""

import json
import os
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

import kernelbench as kb
from kernelbench import files, memory
from kernelbench.storage.catalogue import ESTIMATORS
from kernelbench.storage.reader import Reader
from kernelbench.storage.writer import Writer

FORMAT_VERSION = 1
#: From each earlier version's tree to the next version's.
_MIGRATIONS: dict[int, Callable[[Any], Any]] = {}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Store a fitted kernelbench model. The file is replaced only once the new one is whole.

    Code is never stored. A registered kernel of your own must be registered again before ``load``;
    other kernel classes, functions and GPyTorch's own kernels are handed to ``load``.
    """
    if type(model) not in ESTIMATORS.values():
        raise TypeError(f"Only kernelbench's own models can be saved, not {type(model).__name__}")
    check_is_fitted(model)
    with files.replacing(Path(path).expanduser()) as file, zipfile.ZipFile(file, "w") as archive:
        tree = Writer(archive).node(model)
        document = {"format_version": FORMAT_VERSION, "kernelbench": kb.__version__, "model": tree}
        archive.writestr("model.json", json.dumps(document, allow_nan=False))


def load(path: str | os.PathLike[str], code: Iterable[Any] = ()) -> Any:
    """Open a model stored by ``save``. Nothing in the file is run.

    Parameters
    ----------
    code : list, optional
        What the model uses that a file cannot hold: kernel or scoring functions, unregistered
        kernel classes, and for a GPyTorch kernel one built in the same way.
    """
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            memory.require(
                2 * sum(member.file_size for member in archive.infolist()), f"Loading {path}"
            )
            document = json.loads(archive.read("model.json"))
            version, tree = document["format_version"], document["model"]
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format {version}, from kernelbench {document['kernelbench']}; "
                    f"this version reads up to format {FORMAT_VERSION}, so upgrade it"
                )
            for older in range(version, FORMAT_VERSION):
                tree = _MIGRATIONS[older](tree)
            return Reader(archive, code).value(tree)
    except (zipfile.BadZipFile, json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a whole kernelbench model file ({error!r})") from error
