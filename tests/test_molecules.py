import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from rdkit import Chem, DataStructs
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from sklearn.pipeline import make_pipeline

import kernelbench as kb

SMILES = ["CCO", "CCCCCCCCO", "c1ccccc1O", "CC(=O)Oc1ccccc1C(=O)O", "Cn1cnc2c1c(=O)n(C)c(=O)n2C"]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, lambda X: X.astype(np.uint8)])
@pytest.mark.parametrize(
    ("kind", "kernel"), [("bits", "tanimoto"), ("bits", "minmax"), ("counts", "minmax")]
)
def test_similarities_equal_rdkits(kind, kernel, form):
    morgan = GetMorganGenerator(radius=2, fpSize=2048)
    encode = morgan.GetFingerprint if kind == "bits" else morgan.GetCountFingerprint
    prints = [encode(Chem.MolFromSmiles(text)) for text in SMILES]
    expected = [DataStructs.BulkTanimotoSimilarity(one, prints) for one in prints]
    assert_allclose(
        kb.kernels.parse(kernel).gram(form(kb.Fingerprints(kind).transform(SMILES))), expected
    )


def test_fragments_are_appended_and_named():
    encoder = kb.Fingerprints("bits+fragments", n_bits=64)
    counts = dict(zip(encoder.get_feature_names_out(), encoder.transform(SMILES)[2], strict=True))
    assert (len(counts), counts["fr_benzene"], counts["fr_phenol"], counts["fr_ester"]) == (
        149,
        1,
        1,
        0,
    )


def test_in_a_pipeline():
    model = make_pipeline(kb.Fingerprints(), kb.SVR("tanimoto", C=100, epsilon=0)).fit(
        SMILES, range(5)
    )
    assert_allclose(model.predict(SMILES), range(5), atol=1e-9)


@pytest.mark.parametrize("bad", ["C1CC", "", None, np.nan])
def test_a_bad_smiles_names_its_row(bad):
    with pytest.raises(ValueError, match="Row 1 "):
        kb.Fingerprints().transform(["CC", bad])


def test_all_bad_rows_are_named_and_can_be_passed_over():
    texts = ["CCO", "CC O", "CC", "C1C"]
    with pytest.raises(ValueError, match="Rows 1, 3 "):
        kb.Fingerprints().transform(texts)
    with pytest.warns(UserWarning, match="Rows 1, 3 "):
        prints = kb.Fingerprints(errors="nan").transform(texts)
    assert np.isnan(prints).all(1).tolist() == [False, True, False, True]
    assert_allclose(prints[::2], kb.Fingerprints().transform(texts[::2]))


def test_enantiomers_differ_on_request():
    pair = ["C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"]
    assert np.array_equal(*kb.Fingerprints().transform(pair))
    assert not np.array_equal(*kb.Fingerprints(chirality=True).transform(pair))
