"""SMILES to fingerprints, with RDKit."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

_KINDS = ("bits", "counts", "bits+fragments")


class Fingerprints(TransformerMixin, BaseEstimator):
    """Turns SMILES into Morgan fingerprints. Needs the ``chem`` extra.

    Parameters
    ----------
    kind : {"bits", "counts", "bits+fragments"}
        The last appends RDKit's 85 ``fr_*`` counts of functional groups.
    radius : int, default 2
    n_bits : int, default 2048
    """

    def __init__(self, kind: str = "bits", radius: int = 2, n_bits: int = 2048) -> None:
        self.kind = kind
        self.radius = radius
        self.n_bits = n_bits

    def fit(self, X: Any, y: Any = None) -> Self:
        """Do nothing, as nothing is learned.

        Parameters
        ----------
        X, y
            Ignored.

        Returns
        -------
        self
        """
        return self

    def transform(self, X: Any) -> NDArray:
        """Compute the fingerprints.

        Parameters
        ----------
        X : list of str, or array-like of shape (n_rows, 1)
            SMILES.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            Integers.
        """
        fragments = self._fragments()
        from rdkit import Chem, rdBase
        from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

        smiles = np.asarray(X, dtype=object)
        if smiles.ndim == 0 or smiles.shape[1:] not in ((), (1,)):
            raise ValueError(f"X must be a list or one column of SMILES, got shape {smiles.shape}")
        morgan = GetMorganGenerator(radius=int(self.radius), fpSize=int(self.n_bits))
        encode = (
            morgan.GetCountFingerprintAsNumPy
            if self.kind == "counts"
            else morgan.GetFingerprintAsNumPy
        )
        dtype = np.uint8 if self.kind == "bits" else np.int32
        out = np.zeros((len(smiles), self.n_bits + len(fragments)), dtype)
        with rdBase.BlockLogs():
            for row, text in enumerate(smiles.ravel()):
                molecule = Chem.MolFromSmiles(text.strip()) if isinstance(text, str) else None
                if molecule is None or not molecule.GetNumAtoms():
                    raise ValueError(f"Row {row} (counting from 0) is not valid SMILES: {text!r}")
                out[row, : self.n_bits] = encode(molecule)
                out[row, self.n_bits :] = [count(molecule) for count in fragments.values()]
        return out

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Name the columns.

        Parameters
        ----------
        input_features
            Ignored.

        Returns
        -------
        ndarray of shape (n_features,)
            ``morgan_0``, ``morgan_1``, ..., and the fragments' names.
        """
        fragments = self._fragments()
        return np.array([*(f"morgan_{bit}" for bit in range(self.n_bits)), *fragments], object)

    def _fragments(self) -> dict[str, Any]:
        if self.kind not in _KINDS:
            raise ValueError(f"kind must be one of {_KINDS}, got {self.kind!r}")
        for name, value, least in (("radius", self.radius, 0), ("n_bits", self.n_bits, 1)):
            if not isinstance(value, Integral) or value < least:
                raise ValueError(
                    f"{name} must be a whole number of at least {least}, got {value!r}"
                )
        try:
            from rdkit.Chem import Descriptors
        except ImportError as error:
            raise ImportError('Fingerprints needs RDKit: pip install ".[chem]"') from error
        wanted = self.kind == "bits+fragments"
        return {name: f for name, f in Descriptors.descList if wanted and name.startswith("fr_")}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags
