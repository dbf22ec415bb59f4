"""Reading SMILES with RDKit, which is imported only when there are some."""

import re
import warnings
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

N_BITS = 2048
#: RDKit's names for properties of a whole molecule, which its fragments do not show.
DESCRIPTORS = (
    *("MolWt", "MolLogP", "TPSA", "NumHDonors", "NumHAcceptors", "NumRotatableBonds"),
    *("NumAromaticRings", "FractionCSP3"),
)
#: Labels such as "B", "CO" and "NO" are valid SMILES too, so an unnamed column needs longer ones.
_SPELLING = re.compile(r"(?:\[[^\]]+\]|Cl|Br|[BCNOPSFIbcnops\d()=#$:/\\.%+*-]){4,}")


class Molecule(NamedTuple):
    """What a table model knows of one."""

    #: The same for all spellings, and for stereoisomers, as its features are.
    canonical: str
    descriptors: NDArray
    #: A Morgan fingerprint of radius 2.
    counts: NDArray


def require_rdkit() -> None:
    if find_spec("rdkit") is None:
        raise ImportError('Reading SMILES needs RDKit: pip install ".[chem]"')


def parse(text: Any) -> Any:
    """RDKit's molecule, or None."""
    from rdkit import Chem, rdBase

    # RDKit would take whatever follows a space for the molecule's name.
    if not isinstance(text, str) or len(text.split()) != 1:
        return None
    with rdBase.BlockLogs():
        return Chem.MolFromSmiles(text.strip())


@lru_cache(2**15)
def describe(text: Any) -> Molecule | None:
    """Cached, since every fold and model asks again."""
    require_rdkit()
    from rdkit import Chem
    from rdkit.Chem import Descriptors
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    if (molecule := parse(text)) is None:
        return None
    counts = GetMorganGenerator(radius=2, fpSize=N_BITS).GetCountFingerprintAsNumPy(molecule)
    return Molecule(
        Chem.MolToSmiles(molecule, isomericSmiles=False),
        np.array([getattr(Descriptors, name)(molecule) for name in DESCRIPTORS]),
        counts.clip(max=255).astype(np.uint8),
    )


def scaffold(text: str) -> str:
    """Bemis and Murcko's: the rings and the chains between them. Empty if there are no rings."""
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    return MurckoScaffoldSmiles(mol=parse(text))


def holds_smiles(name: str, column: pd.Series) -> bool:
    """By its name, or else by nearly all of its first values."""
    texts = column.dropna().astype(str).unique()[:100]
    if "smiles" in name.lower():
        return True
    if len(texts) < 10 or np.mean([bool(_SPELLING.fullmatch(text)) for text in texts]) < 0.7:
        return False
    if find_spec("rdkit") is None:
        return False
    return bool(np.mean([parse(text) is not None for text in texts]) >= 0.9)


def are_invalid(column: pd.Series) -> NDArray:
    return np.array([describe(text) is None for text in column], bool)


def name_invalid(texts: Any, is_bad: NDArray) -> str:
    rows = np.flatnonzero(is_bad)
    listed, first = ", ".join(map(str, rows)), np.asarray(texts, object)[rows[0]]
    if len(rows) == 1:
        return f"Row {listed} (counting from 0) is not valid SMILES: {first!r}"
    return f"Rows {listed} (counting from 0) are not valid SMILES, such as {first!r}"


def report_invalid(texts: Any, is_bad: NDArray, errors: str) -> None:
    if errors not in ("raise", "nan"):
        raise ValueError(f"errors must be 'raise' or 'nan', got {errors!r}")
    if is_bad.any() and errors == "raise":
        raise ValueError(f"{name_invalid(texts, is_bad)}. errors='nan' passes over such rows.")
    if is_bad.any():
        warnings.warn(name_invalid(texts, is_bad), stacklevel=3)
