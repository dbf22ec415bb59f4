import io
import json
import zipfile

import gpytorch
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import laplacian
from sklearn.model_selection import KFold
from storage_cases import CASES, CODE, STORED, TABLE, Y, readings

import kernelbench as kb


def assert_alike(found, expected, where=""):
    """Equal text and structure, and numbers equal but for rounding."""
    if isinstance(expected, dict | list):
        assert len(found) == len(expected), where
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_alike(found[key], expected[key], f"{where}/{key}")
    else:
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-10, nan_ok=True), where


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, tmp_path):
    case = CASES[name]
    kb.save(model := case.fitted(), tmp_path / "model.kb")
    loaded = kb.load(tmp_path / "model.kb", [*CODE, KFold])
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_alike(readings(loaded, case), readings(model, case))


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/*.kb")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_stored_files_open_whole(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_alike(readings(kb.load(path, [*CODE, KFold]), CASES[path.stem]), expected)


@pytest.mark.parametrize(
    "kernel",
    [laplacian, gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())],
    ids=["function", "stock"],
)
def test_code_is_handed_to_load(kernel, tmp_path):
    kb.save(model := kb.GPRegressor(kernel).fit(TABLE, Y), tmp_path / "model.kb")
    with pytest.raises(ValueError, match="files hold no code"):
        kb.load(tmp_path / "model.kb")
    assert_allclose(
        kb.load(tmp_path / "model.kb", [kernel]).predict(TABLE, True), model.predict(TABLE, True)
    )


def test_a_failed_save_leaves_the_old_file(tmp_path):
    kb.save(model := kb.SVR().fit(TABLE, Y), tmp_path / "model.kb")
    before, model.extra = (tmp_path / "model.kb").read_bytes(), object()
    with pytest.raises(ValueError, match="cannot be saved"):
        kb.save(model, tmp_path / "model.kb")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize(
    ("version", "tree", "problem"),
    [
        (2, None, "upgrade"),
        (1, {"type": "estimator", "name": "Popen", "state": None}, "not a whole"),
        (1, {"type": "code", "name": "print"}, "files hold no code"),
        (1, {"type": "array", "member": "pickled.npy"}, "allow_pickle"),
    ],
)
def test_foreign_files_are_refused(version, tree, problem, tmp_path):
    np.save(pickled := io.BytesIO(), np.array([{}], object))
    with zipfile.ZipFile(tmp_path / "model.kb", "w") as archive:
        archive.writestr(
            "model.json", json.dumps({"format_version": version, "kernelbench": "9", "model": tree})
        )
        archive.writestr("pickled.npy", pickled.getvalue())
    with pytest.raises(ValueError, match=problem):
        kb.load(tmp_path / "model.kb")
