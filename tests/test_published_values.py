"""Values from R's e1071 and kernlab, closed forms, and other libraries' published examples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernelbench as kb
from kernelbench.kernels import RBF, Linear, Periodic, RationalQuadratic


def by_row(model):
    """Row numbers counted from 1, and their coefficients."""
    return dict(sorted(zip(model.support_ + 1, model.dual_coef_[0], strict=True)))


def test_separable_points(reference):
    model = kb.SVC("linear", C=10).fit(*reference("sep12"))
    assert by_row(model) == pytest.approx({6: 680 / 441, 7: -16 / 49, 11: -536 / 441}, abs=1e-12)
    assert_allclose(model.coef_, [[-4 / 3, -8 / 7]], atol=1e-12)
    assert_allclose(model.intercept_, 167 / 21, atol=1e-12)


BOUNDED = [1, 2, 3, 5, 10, 12, 14, 27, 30, 33, 34, 35, 36, 39, 40, 45, 47]


@pytest.mark.parametrize(
    ("C", "free", "rho"),
    [
        (10, {1: 5.125138, 2: 3.667902, 36: -8.793040}, -1.312340),
        (0.5, {2: 0.086409, 18: 0.094738, 38: -0.181146}, -1.146052),
    ],
)
def test_overlapping_classes(reference, C, free, rho):
    X, y = reference("gauss50")
    model = kb.SVC("linear", C=C).fit(X, y == y[0])
    found = by_row(model)
    assert set(found) == {*BOUNDED, *free}
    assert {row: found.pop(row) for row in free} == pytest.approx(free, abs=1e-3)
    assert set(np.abs(list(found.values()))) == {C}
    assert model.intercept_[0] == pytest.approx(-rho, abs=1e-3)


def test_disc(reference):
    model = kb.SVC(RBF(gamma=0.5), C=100).fit(*reference("radial20"))
    exact = [2.037113, 0.675199, -37.960054, -2.460769, 6.138624, 29.967890, 1.601997]
    assert_array_equal(list(by_row(model)), [9, 11, 13, 15, 16, 17, 19])
    assert_allclose(list(by_row(model).values()), exact, atol=1e-3)
    assert model.intercept_[0] == pytest.approx(2.251603, abs=1e-3)


def test_sinc_equals_kernlab(reference):
    table, kernlab = reference("sinc100")
    scaled = (table - table.mean()) / table.std()
    model = kb.SVR(RBF(gamma=100), C=1, epsilon=0.05).fit(scaled[["x"]], scaled["z"])
    assert_allclose(
        model.predict(scaled[["x"]]) * table["z"].std() + table["z"].mean(), kernlab, atol=1e-5
    )


def test_istanbul(data, monkeypatch):
    monkeypatch.setenv("KERNELBENCH_DATA", str(data))
    table = kb.datasets.load_istanbul().drop(columns=["date", "ISE_USD"])
    X = (table - table.mean()) / table.std()
    y, unit = X.pop("ISE"), table["ISE"].std()
    mean, std = kb.GPRegressor(RBF(gamma=1), 1.0, "zero", False).fit(X, y).predict(X[:3], True)
    assert_allclose(
        mean * unit + table["ISE"].mean(), [0.0189148335, 0.0169358879, -0.0141354144], atol=1e-10
    )
    assert_allclose(std * unit, [0.0199119757, 0.0183804748, 0.0199054580], atol=1e-10)


def test_mauna_loa(data):
    table = pd.read_csv(data / "co2_1959_1997.csv")
    kernel = (
        34.4**2 * RBF(41.8)
        + 3.27**2 * RBF(180) * Periodic(1, 1.44)
        + 0.446**2 * RationalQuadratic(0.957, 17.7)
        + 0.197**2 * RBF(0.138)
    )
    gp = kb.GPRegressor(kernel, 0.0336, "zero", False)
    gp.fit(table[["year"]], table["co2"] - table["co2"].mean())
    assert gp.log_marginal_likelihood_value_ == pytest.approx(-83.214652, abs=1e-6)


@pytest.mark.parametrize(
    ("p", "weights"), [(1, [0, 1]), (2, np.array([1, 4]) / 17**0.5), (4, [0.607343, 0.964097])]
)
def test_closed_form_kernel_weights(p, weights):
    model = kb.MKLClassifier([Linear(columns=0), Linear(columns=1)], p, 1e3, False, 1e-10)
    assert_allclose(model.fit([[1, 2], [-1, -2]], [1, -1]).weights_, weights, atol=1e-5)


def test_photoswitch(data):
    from sklearn.model_selection import train_test_split

    target = "E isomer pi-pi* wavelength in nm"
    table = pd.read_csv(data / "Photoswitch.csv").dropna(subset=target)
    X, errors = kb.Fingerprints("bits+fragments", radius=3).transform(table["SMILES"]), []
    for seed in range(20):
        train, test, y, held_out = train_test_split(
            X, table[target], test_size=0.2, random_state=seed
        )
        gp = kb.GPRegressor("tanimoto", hyperparameters="likelihood").fit(train, y)
        errors.append(np.sqrt(np.mean((gp.predict(test) - held_out) ** 2)))
    assert np.mean(errors) == pytest.approx(20.858, abs=0.1)
