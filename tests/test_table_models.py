import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, cross_val_score

import kernelbench as kb
from kernelbench.models.tables import baselines, scaling

ALCOHOLS = [f"{ring}{'C' * n}O" for ring in ("", "c1ccccc1", "C1CC1") for n in range(1, 13)]


@pytest.fixture
def plots(rng):
    """Yield rises with water and is higher on clay; the day and the label have no effect."""
    n = 90
    table = pd.DataFrame(
        {
            "water": rng.uniform(0, 6, n),
            "soil": rng.choice(["clay", "loam", "sand"], n),
            "noise": rng.normal(size=n),
            "note": [f"visit {i}" for i in range(n)],
        }
    )
    y = 10 + 3 * np.sin(table["water"]) + 2 * (table["soil"] == "clay") + rng.normal(0, 0.2, n)
    table.loc[::11, "noise"], table.loc[5, "soil"] = np.nan, None
    return table, y.rename("yield")


@pytest.mark.parametrize("name", ["gp", "svr", "svr_gp_kernel", "linear"])
def test_cross_validating_by_hand_gives_compares_numbers(name, plots):
    folds, scoring = KFold(3, shuffle=True, random_state=1), "neg_root_mean_squared_error"
    by_hand = -cross_val_score(kb.AutoRegressor(name), *plots, cv=folds, scoring=scoring)
    assert_allclose(kb.compare(*plots, [name], folds).folds["rmse"], by_hand, rtol=1e-9)


@pytest.mark.parametrize("name", ["gp", "svc", "linear", "mkl"])
def test_class_scores_equal_scikit_learns(name, plots):
    X, y = plots[0], np.where(plots[1] > 10.5, "high", "low")
    folds = list(StratifiedKFold(3, shuffle=True, random_state=1).split(X, y))
    found = kb.compare(X, y, [name], folds[:1]).folds.iloc[0]
    train, test = folds[0]
    model = kb.AutoClassifier(name).fit(X.iloc[train], y[train])
    probabilities = model.predict_proba(X.iloc[test])
    assert found["auc"] == pytest.approx(roc_auc_score(y[test], probabilities[:, 1]))
    assert found["log_loss"] == pytest.approx(log_loss(y[test], probabilities))
    balanced = balanced_accuracy_score(y[test], model.predict(X.iloc[test]))
    assert found["balanced_error"] == pytest.approx(1 - balanced)
    assert found["auc"] > 0.85


def test_new_rows_are_matched_by_name_and_flagged(plots):
    model = kb.AutoRegressor().fit(*plots)
    new = pd.DataFrame(
        {"extra": 1, "soil": ["clay", "peat", None], "noise": 0, "water": [1.5, 1, 40]}
    )
    assert model.predict(new)[0] == pytest.approx(12 + 3 * np.sin(1.5), abs=0.3)
    expected = ["", "soil has the new level peat", "water is above the training range"]
    assert model.outside(new).tolist() == expected
    with pytest.warns(UserWarning, match="2 of 3 rows lie outside"):
        lower, upper = model.predict_interval(new)
    assert (np.diff(upper - lower) > 0).all()
    with pytest.raises(ValueError, match="no column 'water'; is 'waters' meant"):
        model.predict(new.rename(columns={"water": "waters"}))
    assert_array_equal(model.predict(new.rename(columns=str.upper)), model.predict(new))
    assert model.outside(new.assign(water=np.nan, noise=np.nan))[0] == "water has no usable value"
    with pytest.raises(ValueError, match=r"'water' should hold numbers, but row 1 .* 'wet'"):
        model.predict(new.assign(water=[1, "wet", 2]))


def test_columns_are_read_as_files_and_single_rows_spell_them(rng):
    seen = pd.date_range("2020", periods=60, tz="Asia/Tokyo").where(np.arange(60) % 5 < 2)
    X = pd.DataFrame({"x": rng.normal(size=60), "wet": rng.random(60) > 0.5, "seen": seen})
    y = X["x"] + 5 * X["wet"] + 10 * X["seen"].isna()
    model = kb.AutoRegressor("linear").fit(X, y)
    assert_allclose(model.predict(X.assign(wet=X["wet"].astype(str).str.upper())), y, atol=0.01)
    assert_allclose(model.predict(X.iloc[0]), y[0], atol=0.01)
    with pytest.raises(ValueError, match="'seen' must have a time zone"):
        model.predict(X.assign(seen=seen.tz_localize(None)))


def test_a_text_column_is_one_input(plots):
    kernel = kb.AutoRegressor().fit(*plots).members_[0].model.kernel_
    # Water, soil, noise, and the indicator of the gaps in noise.
    assert kernel.parts[0].kernel.lengthscale.shape == (4,)


def test_grouped_columns_learn_as_one_lengthscale_would(wave):
    X, y = np.c_[wave[0], wave[0][:, 1]], wave[1]
    plain, grouped = (
        kb.GPRegressor(kernel, hyperparameters="likelihood").fit(rows, y)
        for kernel, rows in (
            (kb.kernels.Matern(), wave[0]),
            (kb.kernels.GroupedMatern(groups=[0, 1, 1]), X),
        )
    )
    assert grouped.log_marginal_likelihood_value_ == pytest.approx(
        plain.log_marginal_likelihood_value_, abs=0.02
    )


@pytest.mark.parametrize("name", ["gp", "svr", "mean"])
def test_quantiles_density_and_moments_are_of_one_distribution(name, rng):
    X = rng.lognormal(size=(60, 2))
    model = kb.AutoRegressor(name).fit(X, 5 + X[:, 0] ** 0.5 * rng.lognormal(0, 0.3, 60))
    quantiles = model.predict_quantiles(X[:1], [1e-4, 0.1, 0.7, 1 - 1e-4])[0]

    def integral(low, high, power=0):
        y = np.linspace(low, high, 4001)
        density = np.exp(model.log_predictive_density(X[[0] * len(y)], y))
        return integrate.simpson(density * y**power, x=y)

    assert integral(*quantiles[1:3]) == pytest.approx(0.6, abs=1e-4)
    assert integral(*quantiles[::3], 1) == pytest.approx(model.predict(X[:1])[0], rel=5e-3)


@pytest.mark.parametrize("name", ["gp", "svr"])
def test_a_skewed_target_has_positive_bounds_and_each_quarter_is_covered(name, rng):
    X = rng.normal(size=(1200, 3))
    y = np.exp(11 + X[:, 0] + X[:, 1] / 2 + rng.normal(0, 0.3, 1200))
    model = kb.AutoRegressor(name).fit(X[:200], y[:200])
    lower, upper = model.predict_quantiles(X[200:], [0.025, 0.975]).T
    covered = pd.Series((lower <= y[200:]) & (y[200:] <= upper))
    assert lower.min() > 0
    assert covered.groupby(pd.qcut(y[200:], 4), observed=True).mean().min() > 0.88
    # A trend on the log scale must not explode far from the data.
    assert model.predict([[15, 15, 0]])[0] < 100 * y.max()


def test_the_noise_is_what_the_data_ask_for(rng):
    x = rng.uniform(0, 6, (150, 1))
    f, noise = np.sin(x[:, 0]), rng.normal(size=150)

    def likelihoods(y):
        model = kb.AutoRegressor().fit(x, y)
        return model, {each["likelihood"] for each in model.chosen_}

    assert likelihoods(f + 0.1 * noise)[1] == {"gaussian"}
    varying, names = likelihoods(f + 0.1 * noise * (0.1 + x[:, 0]))
    assert "gaussian" not in names
    assert np.divide(*varying.predict([[5.5], [0.5]], return_std=True)[1]) > 4
    robust, names = likelihoods(f + 0.1 * noise + 9 * (np.arange(150) % 30 == 0))
    assert names == {"student"}
    assert np.abs(robust.predict(x) - f).max() < 0.2


def test_noise_that_varies_a_hundredfold_is_not_taken_for_outliers(rng):
    X = rng.normal(size=(500, 3))
    model = kb.AutoRegressor().fit(X, X[:, 0] + rng.normal(size=500) * np.exp(X[:, 1]) / 5)
    assert model.chosen_[0]["likelihood"] == "varying"


@pytest.mark.parametrize("name", ["gp", "svr", "linear"])
def test_a_column_of_smiles_is_read(name):
    table = pd.DataFrame({"compound": ALCOHOLS})
    y = table["compound"].str.count("[Cc]").to_numpy(float)
    model = kb.AutoRegressor(name).fit(table[::2], y[::2])
    assert model.score(table[1::2], y[1::2]) > 0.95
    new = pd.DataFrame({"compound": ["CCO", "CC O", "C1C"]})
    with pytest.raises(ValueError, match="Rows 1, 2 "):
        model.predict(new)
    with pytest.warns(UserWarning, match="Rows 1, 2 "):
        assert np.isnan(model.set_params(errors="nan").predict(new)).tolist() == [False, True, True]


def test_labels_that_happen_to_be_smiles_are_levels(rng):
    table = pd.DataFrame({"element": rng.choice([*"BCNOPSFI", "Cl", "Br", "CO", "NO"], 60)})
    assert kb.AutoRegressor("linear").fit(table, rng.normal(size=60)).encoder_.kinds_ == ["text"]


def test_fingerprint_columns_get_tanimoto_and_one_importance():
    bits = pd.DataFrame(kb.Fingerprints(n_bits=128).transform(ALCOHOLS)).add_prefix("bit")
    y = np.array([text.count("c") + len(text) / 9 for text in ALCOHOLS])
    model = kb.AutoRegressor().fit(bits, y)
    assert "minmax" in model.chosen_[0]["kernel"]
    assert kb.importance(model, bits, y).index.tolist() == ["fingerprint"]


def test_dates_in_any_form_give_the_same_predictions(rng):
    days = pd.Series(pd.date_range("2019-01-01", periods=80, freq="17D"))
    y = np.cos(2 * np.pi * days.dt.day_of_year / 365) + rng.normal(0, 0.05, 80)
    model = kb.AutoRegressor().fit(pd.DataFrame({"when": days}), y)
    future = pd.to_datetime(["2023-01-01", "2023-07-01"])
    assert_allclose(model.predict(pd.DataFrame({"when": future})), [1, -1], atol=0.15)
    assert_allclose(
        model.predict(pd.DataFrame({"when": ["1 Jan 2023", "1 Jul 2023"]})),
        model.predict(pd.DataFrame({"when": future})),
    )


@pytest.mark.parametrize("name", ["gp", "svc", "linear"])
def test_a_rare_class_is_predicted_and_its_probability_is_its_own(name, rng):
    y = np.arange(2300) % 10 == 0
    X = rng.normal(size=(2300, 2)) + y[:, None]
    model = kb.AutoClassifier(name).fit(X[:300], y[:300])
    assert balanced_accuracy_score(y[300:], model.predict(X[300:])) > 0.68
    assert model.predict_proba(X[300:])[:, 1].mean() == pytest.approx(0.1, abs=0.03)
    plain = kb.AutoClassifier(name, class_weight=None).fit(X[:300], y[:300])
    assert_array_equal(plain.predict(X), plain.predict_proba(X).argmax(1))


@pytest.mark.parametrize("name", ["gp", "svc", "linear"])
def test_many_classes_of_which_one_has_a_single_row(name, wave):
    y = np.digitize(wave[0][:, 0], np.quantile(wave[0][:, 0], [1 / 3, 2 / 3]))
    y[0] = 3
    with warnings.catch_warnings(action="ignore"):
        predicted = cross_val_predict(
            kb.AutoClassifier(name, class_weight=None), wave[0], y, cv=KFold(2)
        )
    assert np.mean(predicted == y) > 0.75


@pytest.mark.parametrize("name", ["gp", "svr", "svr_gp_kernel", "mkl", "linear", "mean"])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0.0], [1], [2]], [1, 3, 2]),
        (np.ones((12, 2)), np.arange(12)),
        (pd.DataFrame({"a": ["p", "q"] * 6}), [0, 1] * 6),
        (np.arange(24.0).reshape(12, 2), [0] * 11 + [5]),
    ],
)
def test_degenerate_tables_give_finite_intervals(name, X, y):
    lower, upper = kb.AutoRegressor(name).fit(X, y).predict_interval(X)
    assert np.isfinite(upper).all()
    assert (lower <= upper).all()


@pytest.mark.parametrize("name", ["gp", "svr"])
def test_units_change_only_the_units_of_the_answer(name, plots):
    X, y = plots
    first = kb.AutoRegressor(name).fit(X, y).predict(X)
    X = X.assign(water=X["water"] * 1e6, noise=X["noise"] * 1e-6)
    assert_allclose(kb.AutoRegressor(name).fit(X, y * 1e9).predict(X) / 1e9, first, atol=0.03)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(-3, 3), st.floats(0.1, 3))
def test_powers_are_box_coxs_and_rise_no_faster_outside_the_data(seed, shift, spread):
    x = np.random.default_rng(seed).lognormal(0, spread, (50, 1)) + shift
    powers = scaling.Powers.fit(x, np.array([0]))
    expected = stats.boxcox_normmax(x[:, 0] - powers.shifts, method="mle")
    assert powers.powers[0] == pytest.approx(np.clip(expected, -2, 2), abs=0.051)
    low, high, span = x.min(), x.max(), np.ptp(x)
    steps = np.diff(powers(np.array([[low - span], [low], [high], [high + span]]))[:, 0])
    assert (steps > 0).all()
    assert steps.max() <= steps[1] * (1 + 1e-9)


@pytest.mark.parametrize("shape", [(30, 4), (10, 25)])
def test_ridge_equals_scikit_learns(shape, rng):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    expected = [Ridge(alpha).fit(X, y).predict(X + 1) for alpha in baselines._PENALTIES]
    assert_allclose(baselines._ridges(X, y).predict(X + 1).T, expected, atol=1e-8)


def test_your_own_kernel_can_read_text(plots):
    X, y = plots
    assert kb.AutoRegressor("gp:rbf * categorical").fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.9


class TestImportance:
    def test_it_equals_the_closed_form_for_a_linear_model(self, rng):
        X = rng.normal(size=(2000, 3))
        y = X @ [2, 1, 0] + rng.normal(size=2000)
        table = kb.importance(Ridge().fit(X, y), X, y)
        expected = np.sqrt(1 + 2 * np.array([4, 1, 0])) - 1
        assert table.index.tolist() == ["column 1", "column 2", "column 3"]
        assert (np.abs(table["importance"] - expected) < 3 * table["se"] + 1e-3).all()
        assert table["se"].iloc[0] == pytest.approx(0.04, abs=0.02)

    def test_rows_that_the_model_has_seen_are_cross_validated(self, rng):
        X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
        memoriser = kb.AutoRegressor("svr:rbf(0.05)").fit(X, y)
        assert (kb.importance(memoriser, X, y)["lower"] < 0.02).all()

    def test_each_original_column_has_a_row(self, plots):
        table = kb.importance(kb.AutoRegressor("svr"), *plots)
        assert table.index[:2].tolist() == ["water", "soil"]
        assert (table["lower"] > 0).tolist() == [True, True, False, False]


class TestPlots:
    def test_effects_follow_the_true_curves(self, plots):
        X, y = plots
        figure, (ax,) = kb.plotting.panels()
        kb.plotting.effects(kb.AutoRegressor().fit(X, y), X, ax=ax)
        water, soil, noise = figure.axes[1:]
        assert [each.get_xlabel() for each in (water, soil, noise)] == ["water", "soil", "noise"]
        x, curve = water.lines[0].get_data()
        assert np.std(curve - 3 * np.sin(x)) < 0.15
        assert water.get_ylim() == noise.get_ylim()
        assert kb.plotting.render(figure).startswith(b"\x89PNG")

    def test_the_surface_shows_the_models_mean_and_std(self, wave):
        model, (figure, (ax,)) = kb.GPRegressor().fit(*wave), kb.plotting.panels()
        kb.plotting.surface(model, wave[0], ax=ax)
        corner = model.predict(wave[0].min(0)[None], return_std=True)
        drawn = [panel.collections[0].get_array().ravel()[0] for panel in figure.axes[1:3]]
        assert_allclose(drawn, np.ravel(corner))

    def test_a_classifiers_band_holds_its_curve(self, wave):
        model, (figure, (ax,)) = kb.AutoClassifier().fit(wave[0], wave[1] > 0), kb.plotting.panels()
        kb.plotting.effects(model, wave[0], [0], ax)
        band = figure.axes[1].collections[0].get_paths()[0].vertices[:, 1]
        curve = figure.axes[1].lines[0].get_ydata()
        assert 0 <= band.min() <= curve.min() < 0.2 < 0.8 < curve.max() <= band.max() <= 1
