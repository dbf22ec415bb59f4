import io
import json
import zipfile
from pathlib import Path

import gpytorch
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Cauchy, laplacian
from sklearn.base import clone
from sklearn.model_selection import KFold

import kernelbench as kb
from kernelbench.kernels import RBF, Linear

STORED = Path(__file__).parent / "stored"
STEPS = np.arange(24)
TABLE = pd.DataFrame({"a": np.sin(STEPS), "b": np.cos(3 * STEPS)})
Y = TABLE["a"] ** 2 + TABLE["b"] + 0.1 * np.sin(17 * STEPS)
LABELS = np.array(["low", "mid", "high"], object)[np.digitize(Y, [0, 1])]
DAYS = pd.date_range("2024-03-20", periods=24, tz="Europe/Paris")
WIDE = scipy.sparse.csr_array((Y, (STEPS, STEPS % 7)), (24, 50_000))
PRIOR = RBF(columns="a").with_prior("lengthscale", gpytorch.priors.GammaPrior(3.0, 2.0))

#: A model, what it is fitted to, and where it predicts.
CASES = {
    "svc": (kb.SVC(class_weight={"low": 2}), (TABLE, LABELS), TABLE),
    "svr_linear": (kb.SVR("linear"), (TABLE, Y), TABLE),
    "svr_sparse": (kb.SVR(RBF(1.0)), (WIDE, Y), WIDE),
    "svrcv": (kb.SVRCV(["rbf", Cauchy()], [1], cv=KFold(3)), (TABLE, Y), TABLE),
    "svccv": (kb.SVCCV("rbf", cv=2), (TABLE, LABELS), TABLE),
    "gp": (kb.GPRegressor(PRIOR + Linear(columns=slice(1, 2))), (TABLE, np.c_[Y, -Y]), TABLE),
    "gp_sparse": (kb.GPRegressor(inducing=6), (TABLE, Y), TABLE),
    "mkl_regressor": (kb.MKLRegressor(["rbf", "linear"], p=np.inf), (TABLE, Y), TABLE),
    "mkl_classifier": (kb.MKLClassifier(["rbf", "linear"], p=1), (TABLE, LABELS), TABLE),
    "polynomial": (kb.PolynomialRidge(3), (STEPS, Y), STEPS),
    "forecaster": (kb.Forecaster(periods="week"), (DAYS, Y), DAYS),
    "lagged": (kb.LaggedSVR(), (STEPS, Y), STEPS + 24),
}


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, tmp_path):
    model, training, new = CASES[name]
    kb.save(model := clone(model).fit(*training), tmp_path / "model.kb")
    loaded = kb.load(tmp_path / "model.kb")
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.predict(new), model.predict(new))
    assert_array_equal(loaded.fit(*training).predict(new), model.predict(new))


@pytest.mark.parametrize("name", CASES)
def test_files_of_format_1_still_open(name):
    expected = json.loads((STORED / "format-1" / "predictions.json").read_text())[name]
    predicted = kb.load(STORED / "format-1" / f"{name}.kb").predict(CASES[name][2])
    (assert_array_equal if isinstance(expected[0], str) else assert_allclose)(predicted, expected)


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
