import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import root_mean_squared_error

import kernelbench as kb
from kernelbench.kernels import RBF


@pytest.fixture
def table(rng):
    table = pd.DataFrame({"x": rng.uniform(0, 6, 90), "site": rng.choice(["n", "s", "é"], 90)})
    return table, np.sin(table["x"]) + (table["site"] == "s") + rng.normal(0, 0.1, 90)


def test_it_is_an_rbf_on_indicator_columns(table):
    X, y = table
    new = X.replace("n", "unseen")
    wide = pd.get_dummies(pd.concat([X, new]), dtype=float).to_numpy()
    ours, plain = "rbf(gamma=0.5) * categorical(0.8)", RBF(gamma=[0.5, 0.4, 0.4, 0.4, 0.4])
    for kind in (kb.SVR, lambda kernel: kb.GPRegressor(kernel, 0.01, optimize=False)):
        expected = kind(plain).fit(wide[:90], y).predict(wide[90:])
        for dtype in (object, "category", "string"):
            model = kind(ours).fit(X.astype({"site": dtype}), y)
            assert_allclose(model.predict(new), expected, atol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        kb.SVRCV("rbf * categorical"),
        kb.MKLRegressor(["rbf", "categorical"], C=10),
        kb.NuSVR("rbf + categorical"),
        kb.GPRegressor("matern + categorical", inducing=20),
        kb.GPRegressor(
            "matern * categorical(rank=2)", likelihood="varying", hyperparameters="mode"
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_model_takes_text(model, table):
    assert model.fit(*table).score(*table) > 0.9


@pytest.mark.parametrize("multiple", [1, -2])
def test_a_dense_output_informs_a_sparse_one(multiple, rng):
    x, grid = np.r_[rng.uniform(0, 5, 7), np.linspace(0, 10, 60)], np.linspace(0, 10, 50)
    y = rng.normal(np.sin(x) * np.where(np.arange(67) < 7, 1, multiple), 0.05)
    X = pd.DataFrame({"x": x, "output": ["a"] * 7 + ["b"] * 60})
    model = kb.GPRegressor("rbf * categorical(rank=1)").fit(X, y)
    found = model.predict(pd.DataFrame({"x": grid, "output": "a"}))
    alone = kb.GPRegressor("rbf").fit(x[:7, None], y[:7]).predict(grid[:, None])
    errors = [root_mean_squared_error(np.sin(grid), each) for each in (found, alone)]
    assert errors[0] < errors[1] / 2
    covariance = model.kernel_.kernel.parts[1].covariance
    assert covariance.loc["a", "b"] / covariance.loc["a", "a"] == pytest.approx(multiple, rel=0.3)


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_unseen_levels_keep_it_positive_definite(seed, rank):
    random = np.random.default_rng(seed)
    values = np.exp(random.normal(size=3)), 3 * random.normal(size=3 * rank)
    kernel = kb.kernels.Categorical(None, rank, *values, levels=["a", "b", "c"])
    gram = kernel.gram(pd.DataFrame({"level": list("abcyz")}))
    assert np.linalg.eigvalsh(gram)[0] > 0
    assert_allclose(gram.diagonal(), np.r_[values[0] ** 2, 2 * [np.mean(values[0] ** 2)]])
    assert_allclose(gram[3, :3], gram[4, :3])


@pytest.mark.parametrize(
    "kernel", ["rbf", "rbf(columns=['x', 'site']) * categorical", "rbf + constant"]
)
def test_text_is_never_taken_for_numbers_or_dropped(kernel, table):
    with pytest.raises(ValueError, match=r"Column 'site' holds text.*Categorical"):
        kb.SVR(kernel).fit(*table)


def test_text_that_does_not_belong_is_refused(table):
    model = kb.SVR("rbf * categorical").fit(*table)
    with pytest.raises(ValueError, match="n/a"):
        model.predict(pd.DataFrame({"x": ["n/a"], "site": ["s"]}))
    with pytest.raises(ValueError, match="'site' is missing in row 1"):
        model.predict(pd.DataFrame({"x": [1, 2], "site": ["s", None]}))
