import io
import json
import re
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from gpytorch.constraints import GreaterThan, Interval
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Decay, Deep, laplacian
from storage_cases import CASES, CODE, LABELS, STORED, TABLE, Y, readings

import kernelbench as kb
from kernelbench.kernels import RBF, Linear, Matern
from kernelbench.linalg import cholesky


def assert_alike(found, expected, where=""):
    """Equal text and structure, and numbers equal but for rounding."""
    if isinstance(expected, dict | list):
        assert len(found) == len(expected) or not where, where  # Later versions have more to read.
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_alike(found[key], expected[key], f"{where}/{key}")
    elif not isinstance(expected, float):
        assert found == expected, where
    elif where.startswith(("/std", "/leave_one_out/1")):
        # A factor is computed again on loading, and its rounding is that of a variance.
        assert found**2 == pytest.approx(expected**2, rel=1e-7, abs=1e-13), where
    else:
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-10, nan_ok=True), where


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, tmp_path):
    case = CASES[name]
    kb.save(model := case.fitted(), tmp_path / "model.kb")
    loaded = kb.load(tmp_path / "model.kb", CODE)
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_alike(readings(loaded, case), readings(model, case))


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/*.kb")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_stored_files_open_whole(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_alike(readings(kb.load(path, CODE), CASES[path.stem]), expected)


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_can_be_fitted_and_saved_again(name, tmp_path):
    case, old = CASES[name], STORED / "format-1" / f"{name}.kb"
    model = kb.load(old if old.exists() else STORED / "format-2" / old.name, CODE)
    kb.save(model, tmp_path / "model.kb")
    assert_alike(readings(kb.load(tmp_path / "model.kb", CODE), case), readings(model, case))
    with warnings.catch_warnings(action="ignore"):
        assert model.fit(*case.training) is model


@pytest.mark.parametrize("name", CASES)
def test_files_hold_only_what_the_manual_describes(name, tmp_path):
    kb.save(CASES[name].fitted(), tmp_path / "model.kb")
    manual = (Path(__file__).parents[1] / "docs" / "model-files.md").read_text(encoding="utf-8")
    described = set(re.findall(r"`(\w+)`", manual))

    def names(node):
        if isinstance(node, list):
            yield from (name for item in node for name in names(item))
        elif isinstance(node, dict):
            yield node.get("type", "type")
            for key, value in node.items():
                yield key
                if key in (
                    "parameters",
                    "state",
                    "cv_results",
                    "best_params",
                    "constraints",
                    "chosen",
                ):
                    value = list(value.values())
                yield from names(value)

    with zipfile.ZipFile(tmp_path / "model.kb") as archive:
        assert set(names(json.loads(archive.read("model.json")))) <= {*described, *LABELS}


def test_a_large_gp_is_a_small_file_and_is_factorised_only_when_needed(rng, tmp_path, monkeypatch):
    X = rng.normal(size=(5000, 8))
    gp = kb.GPRegressor("rbf", 0.1, optimize=False).fit(X, X[:, 0])
    kb.save(gp, tmp_path / "model.kb")
    assert (tmp_path / "model.kb").stat().st_size < 400_000
    with monkeypatch.context() as patch:
        patch.delattr(cholesky, "cholesky_with_jitter")
        loaded = kb.load(tmp_path / "model.kb")
        assert_array_equal(loaded.predict(X[:9] + 1), gp.predict(X[:9] + 1))
    assert_allclose(loaded.predict(X[:9] + 1, True), gp.predict(X[:9] + 1, True), rtol=1e-10)


@pytest.mark.parametrize("inducing", [None, 8])
def test_a_loaded_gp_takes_more_rows(inducing, tmp_path):
    kb.save(gp := kb.GPRegressor(inducing=inducing).fit(TABLE[:20], Y[:20]), tmp_path / "model.kb")
    both = (model.append(TABLE[20:], Y[20:]) for model in (gp, kb.load(tmp_path / "model.kb")))
    assert_allclose(*(model.predict(TABLE + 0.1, True) for model in both), rtol=1e-7)


def constrained():
    kernel = RBF(1.5) + Matern(1.5, columns="b")
    kernel.parts[0].register_constraint("raw_lengthscale", Interval(1.4, 1.7))
    kernel.parts[1].register_constraint("raw_lengthscale", GreaterThan(3.3, transform=None))
    return kernel


def two_alike():
    first, second = MaternKernel(0.5, active_dims=[0]), MaternKernel(2.5, active_dims=[1])
    return ScaleKernel(first) + ScaleKernel(second)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"kernel": laplacian}, [laplacian]),
        ({"kernel": ScaleKernel(RBFKernel())}, [ScaleKernel(RBFKernel())]),
        ({"kernel": ScaleKernel(RBF(columns="b"))}, [ScaleKernel(RBF())]),
        ({"kernel": two_alike()}, [two_alike()]),
        ({"kernel": constrained()}, []),
        ({"kernel": Deep(), "max_iter": 5}, []),
        ({"kernel": Deep(hidden=5) + Linear(), "max_iter": 5}, []),
        ({"mean": "linear"}, []),
        ({"mean": Decay()}, [Decay()]),
    ],
    ids=[
        "function",
        "gpytorch",
        "ours-inside",
        "two-alike",
        "constrained",
        "deep",
        "wider",
        "linear",
        "decay",
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_modules_keep_their_state_and_code_is_handed_to_load(options, code, tmp_path):
    kb.save(model := kb.GPRegressor(**options).fit(TABLE, Y), tmp_path / "model.kb")
    if code:
        with pytest.raises(ValueError, match="files hold no code"):
            kb.load(tmp_path / "model.kb")
    loaded = kb.load(tmp_path / "model.kb", code)
    assert_allclose(loaded.predict(TABLE + 0.1, True), model.predict(TABLE + 0.1, True), rtol=1e-6)
    refitted = (gp.fit(TABLE[:15], Y[:15]).predict(TABLE) for gp in (loaded, model))
    assert_allclose(*refitted, atol=1e-3)


def test_a_kernel_whose_constructor_needs_arguments_is_handed_over_as_an_instance(tmp_path):
    class Layered(Deep):
        def __init__(self, depth):
            super().__init__()
            self.net = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(depth)))

    kb.save(model := kb.SVR(Layered(2)).fit(TABLE, Y), tmp_path / "model.kb")
    for wrong in (Layered, Layered(1), Layered(3)):
        with pytest.raises(ValueError, match="built in the same way"):
            kb.load(tmp_path / "model.kb", [wrong])
    loaded = kb.load(tmp_path / "model.kb", [Layered(2)])
    assert_array_equal(loaded.predict(TABLE), model.predict(TABLE))


def test_terms_that_differ_only_in_their_bounds_or_layers_are_told_apart(tmp_path):
    class Activated(Deep):
        def __init__(self, activation=torch.nn.Tanh, gain=abs):
            super().__init__()
            self.net, self.gain = torch.nn.Sequential(self.net, activation()), gain

        def matrix(self, x, y):
            return self.gain(-2) * super().matrix(x, y)

    bounded = ScaleKernel(RBFKernel(lengthscale_constraint=GreaterThan(5)))
    for kernel in (bounded + ScaleKernel(RBFKernel()), Activated(torch.nn.ReLU) + Activated()):
        kb.save(
            model := kb.GPRegressor(kernel, hyperparameters="mode").fit(TABLE, Y),
            tmp_path / "model.kb",
        )
        assert_allclose(
            kb.load(tmp_path / "model.kb", [kernel]).predict(TABLE), model.predict(TABLE)
        )
    for kernel in (Activated(torch.nn.ReLU), Activated(gain=np.square)):
        kb.save(kb.SVR(kernel).fit(TABLE, Y), tmp_path / "model.kb")
        with pytest.raises(ValueError, match="built in the same way"):
            kb.load(tmp_path / "model.kb", [Activated])


def test_a_users_own_attributes_and_output_setting_are_kept(tmp_path):
    model = kb.Fingerprints(n_bits=8).set_output(transform="pandas")
    model.note = {"run": 7}
    kb.save(model, tmp_path / "model.kb")
    loaded = kb.load(tmp_path / "model.kb")
    assert loaded.note == {"run": 7}
    assert loaded.transform(["CCO"]).columns[0] == "morgan_0"


def test_a_failed_save_leaves_the_old_file(tmp_path):
    kb.save(model := kb.SVR().fit(TABLE, Y), tmp_path / "model.kb")
    before, model.extra = (tmp_path / "model.kb").read_bytes(), object()
    with pytest.raises(ValueError, match="cannot be saved"):
        kb.save(model, tmp_path / "model.kb")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def holding(value):
    fields = {"columns": {}, "fitted": {}, "output": None, "annotations": {"x": value}}
    return {"type": "Fingerprints", "parameters": {}, **fields}


@pytest.mark.parametrize(
    ("version", "tree", "problem"),
    [
        (3, None, "upgrade"),
        (0, holding(1), "not a whole"),
        (1, 3, "not a whole"),
        (2, 3, "not a whole"),
        (1, {"type": "estimator", "name": "Popen", "state": None}, "not a whole"),
        (2, {"type": "tuple", "items": []}, "not a whole"),
        (2, holding({"type": "Popen"}), "not a whole"),
        (2, holding({"type": "code", "name": "print"}), "files hold no code"),
        (2, holding({"type": "array", "member": "pickled.npy"}), "allow_pickle"),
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


def test_a_damaged_file_is_refused_or_gives_the_same_model(rng, tmp_path):
    path = STORED / "format-2" / "gp_sparse.kb"
    whole, expected, refusals = path.read_bytes(), kb.load(path).predict(TABLE), 0
    for position in rng.permutation(len(whole))[:400]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << rng.integers(8)
        (tmp_path / "model.kb").write_bytes(damaged)
        try:
            model = kb.load(tmp_path / "model.kb")
        except ValueError:
            refusals += 1
        else:
            assert_array_equal(model.predict(TABLE), expected)
    assert refusals > 200
