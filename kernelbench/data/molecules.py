"""SMILES to fingerprints, with RDKit."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from kernelbench.data import smiles

_KINDS = ("bits", "counts", "bits+fragments")


class Fingerprints(TransformerMixin, BaseEstimator):
    """Turns SMILES into Morgan fingerprints. Needs the ``chem`` extra.

    Parameters
    ----------
    kind : {"bits", "counts", "bits+fragments"}
        The last appends RDKit's 85 ``fr_*`` counts of functional groups.
    radius : int, default 2
    n_bits : int, default 2048
    chirality : bool, default False
        Whether to tell enantiomers apart.
    errors : {"raise", "nan"}, default "raise"
        What to do about text that is not valid SMILES: name all such rows, or give each a row of
        NaN, with a warning that names them.
    """

    def __init__(
        self,
        kind: str = "bits",
        radius: int = 2,
        n_bits: int = 2048,
        *,
        chirality: bool = False,
        errors: str = "raise",
    ) -> None:
        self.kind = kind
        self.radius = radius
        self.n_bits = n_bits
        self.chirality = chirality
        self.errors = errors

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
            Integers, or with ``errors="nan"`` floats.
        """
        fragments = self._fragments()
        from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

        texts = np.asarray(X, dtype=object)
        if texts.ndim == 0 or texts.shape[1:] not in ((), (1,)):
            raise ValueError(f"X must be a list or one column of SMILES, got shape {texts.shape}")
        morgan = GetMorganGenerator(
            radius=int(self.radius), fpSize=int(self.n_bits), includeChirality=bool(self.chirality)
        )
        encode = (
            morgan.GetCountFingerprintAsNumPy
            if self.kind == "counts"
            else morgan.GetFingerprintAsNumPy
        )
        dtype = float if self.errors == "nan" else np.uint8 if self.kind == "bits" else np.int32
        out = np.zeros((len(texts), self.n_bits + len(fragments)), dtype)
        is_bad = np.zeros(len(texts), bool)
        for row, text in enumerate(texts.ravel()):
            if (molecule := smiles.parse(text)) is None:
                is_bad[row] = True
                continue
            out[row, : self.n_bits] = encode(molecule)
            out[row, self.n_bits :] = [count(molecule) for count in fragments.values()]
        smiles.report_invalid(texts.ravel(), is_bad, self.errors)
        if is_bad.any():
            out[is_bad] = np.nan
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
        smiles.require_rdkit()
        from rdkit.Chem import Descriptors

        wanted = self.kind == "bits+fragments"
        return {name: f for name, f in Descriptors.descList if wanted and name.startswith("fr_")}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags
