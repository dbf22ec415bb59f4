"""``save`` and ``load``: fitted models as a zip of JSON and NumPy arrays, in which no code runs.

``docs/model-files.md`` describes the format. A change to it is a new version, with a step in
``migrations``.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from kernelbench import files
from kernelbench.storage.migrations import MIGRATIONS
from kernelbench.storage.models import SCHEMAS, require_model
from kernelbench.storage.tree import Reader, Writer
from kernelbench.version import __version__

FORMAT_VERSION = 2
#: What reading raises if a file is cut short, altered, or of another kind.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeDecodeError),
    *(json.JSONDecodeError, LookupError, TypeError, AttributeError),
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Store a fitted model. An existing file is replaced only once the new one is whole.

    Code is never stored; see ``load``.

    Parameters
    ----------
    model : estimator
        One of kernelbench's, or a scikit-learn pipeline of them.
    path : path
        By convention its name ends in ``.kb``.
    """
    require_model(model)
    check_is_fitted(model)
    with (
        files.replacing(Path(path).expanduser()) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        tree = Writer(archive).node(model)
        document = {"format_version": FORMAT_VERSION, "kernelbench": __version__, "model": tree}
        archive.writestr("model.json", json.dumps(document, allow_nan=False))


def load(path: str | os.PathLike[str], code: Iterable[Any] = ()) -> Any:
    """Open a model stored by this or any earlier version. Nothing in the file is run.

    Parameters
    ----------
    path : path
    code : list, optional
        What the model uses that a file cannot hold: kernel or scoring functions, kernel classes
        that are not registered, and for a GPyTorch kernel or mean one built in the same way.

    Returns
    -------
    estimator
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(Reader(archive, code), path)
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a whole kernelbench model file ({error!r})") from error


def _read(reader: Reader, path: str | os.PathLike[str]) -> Any:
    document = json.loads(reader.member("model.json"))
    version, tree = document["format_version"], document["model"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, from kernelbench {document['kernelbench']}; "
            f"this version reads up to format {FORMAT_VERSION}, so upgrade it"
        )
    for older in range(version, FORMAT_VERSION):
        tree = MIGRATIONS[older](tree)
    if tree["type"] not in SCHEMAS:
        raise TypeError(f"it holds a {tree['type']}")
    return reader.value(tree)
