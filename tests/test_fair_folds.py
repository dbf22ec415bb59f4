"""Tables on which careless folds would flatter a model."""

from pathlib import Path

import gpytorch
import numpy as np
import pandas as pd
import pytest
import sklearn
from pandas.testing import assert_frame_equal
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernelbench as kb

INPUTS = Path(__file__).parent / "inputs"


def read(name):
    table = kb.read_table(INPUTS / name)
    return table.iloc[:, :-1], table.iloc[:, -1]


def folds_of(result):
    first = result.predictions[result.predictions["model"] == result.summary.index[0]]
    return first.set_index("row")["fold"].sort_index()


@pytest.mark.parametrize("dropped", [[], ["sample"]])
def test_replicates_of_a_random_target_cannot_be_predicted(dropped):
    X, y = read("replicates.csv")
    assert kb.compare(X.drop(columns=dropped), y, ["gp", "svr"]).summary["r2"].max() < 0.1


def test_a_few_settings_with_many_replicates_are_split(rng):
    dose = np.repeat([1.0, 2.5, 4.0], 20)
    result = kb.compare(dose, dose**2 + rng.normal(0, 0.1, 60), ["gp"])
    assert result.summary.loc["gp", "r2"] > 0.99


@pytest.mark.parametrize("name", ["mouse", "patient_id"])
@pytest.mark.parametrize("spell", [lambda k: k + 1, lambda k: f"m{k}"])
def test_subjects_over_time_are_the_groups(name, spell, rng):
    subject = np.repeat(np.arange(12), 6)
    X = pd.DataFrame({name: list(map(spell, subject)), "week": np.tile(range(6), 12)})
    y = rng.normal(size=12)[subject] + rng.normal(0, 0.05, 72)
    result = kb.compare(X, y, [KNeighborsRegressor(2)])
    assert (folds_of(result).groupby(subject).nunique() == 1).all()
    assert result.record["inputs"] == ["week"]
    assert f"{name!r} labels 12 subjects" in str(result)
    assert kb.compare(X, y, ["mean"], groups="none").record["inputs"] == [name, "week"]


def test_a_sorted_factor_is_not_a_subject(rng):
    X = pd.DataFrame({"variety": np.repeat(list("abcdef"), 10), "rain": rng.normal(size=60)})
    assert kb.compare(X, rng.normal(size=60), ["mean"]).record["inputs"] == ["variety", "rain"]


def test_one_shared_row_does_not_chain_groups_but_a_whole_copy_does():
    X, y = read("groups_merged.csv")
    assert "each of 8 groups" in str(kb.compare(X, y, ["mean"], groups="plant"))
    X, y = pd.concat([X, X[:3].assign(plant="again")]), pd.concat([y, y[:3]])
    assert "each of 8 groups" in str(kb.compare(X, y, ["mean"], groups="plant"))


MONTHS = pd.date_range("2015-01-01", periods=72, freq="MS")


@pytest.mark.parametrize(
    "columns",
    [
        {"when": MONTHS.year * 100 + MONTHS.month},
        {"period": MONTHS.year + MONTHS.month / 100},
        {"month": MONTHS.strftime("%YM%m")},
        {"day": MONTHS.strftime("%Y%m%d").astype(int)},
        {"Year": MONTHS.year, "Month": MONTHS.month},
        {"month": MONTHS.strftime("%B"), "year": MONTHS.year},
        {"t": np.arange(72) + 1},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_a_random_walk_is_split_in_time_order(columns, rng):
    X = pd.DataFrame(columns).assign(x=rng.normal(size=72))
    result = kb.compare(X, rng.normal(size=72).cumsum(), ["mean"])
    assert folds_of(result).tolist() == np.repeat(range(5), 12).tolist()


def test_a_count_is_left_out_only_if_it_is_named_like_a_row_number(rng):
    x, z = kb.datasets.make_sinc(random_state=0)
    X = pd.DataFrame({"x": np.ravel(x), "other": rng.normal(size=100)})
    assert kb.compare(X, z, ["gp"]).summary.loc["gp", "rmse"] < 0.13
    for name in ("", "Unnamed: 0", "row", "ID"):
        named = X.rename(columns={"x": name})
        assert kb.compare(named, z, ["mean"]).record["inputs"] == ["other"]
        assert kb.compare(named, z, ["mean"], keep=[name]).record["inputs"] == [name, "other"]


def test_models_that_print_alike_get_a_row_each(wave):
    models = [kb.GPRegressor(gpytorch.kernels.MaternKernel(nu)) for nu in (0.5, 2.5)]
    assert kb.compare(*wave, models, 2).summary["rmse"].nunique() == 2


def test_a_rare_class_is_scored_by_balanced_error(rng):
    y = np.where(np.arange(200) % 10, "ok", "fault")
    result = kb.compare(rng.normal(size=(200, 2)) + (y == "fault")[:, None], y, cv=3)
    scores = result.summary
    assert result.metric == "balanced_error"
    assert scores.loc[["svc", "gp"], "balanced_error"].max() < 0.4
    assert scores.loc["majority", ["balanced_error", "auc"]].tolist() == [0.5, 0.5]
    assert (scores.loc[["svc", "gp"], "log_loss"] < scores.loc["majority", "log_loss"]).all()


def test_a_late_class_is_named_with_remedies_that_work():
    X, y = read("late_class.csv")
    with pytest.raises(ValueError, match=r"class 'worn'.*--holdout 0.2.*--time none"):
        kb.compare(X, y)
    for options in ({"cv": 0.2}, {"time": None, "cv": 2}):
        assert len(kb.compare(X, y, **options).summary) == 4


def test_a_code_for_a_missing_value_stops_the_study(wave):
    X, y = wave[0], np.r_[-999, wave[1][1:]]
    with pytest.raises(ValueError, match=r"-999 in 'y' looks like a mark.*real=-999"):
        kb.compare(X, y)
    assert kb.compare(X, y, ["mean"], real=-999).predictions["observed"].min() == -999


@pytest.mark.parametrize(
    "config", [{"transform_output": "pandas"}, {"enable_metadata_routing": True}]
)
def test_scikit_learns_settings_reach_the_workers(config, wave):
    models = {
        "svr": "svr",
        "linear": "linear",
        "own": make_pipeline(StandardScaler(), Ridge()),
        "bare": Ridge(),
    }
    expected = kb.compare(*wave, models, 2, n_jobs=1).predictions
    with sklearn.config_context(**config):
        assert_frame_equal(kb.compare(*wave, models, 2, n_jobs=2).predictions, expected)


def test_spellings_of_a_molecule_and_its_scaffolds_stay_together():
    rings = ["c1ccccc1", "C1CC1", "C1CCC1", "C1CCCC1", "c1ccncc1"]
    smiles = [
        form.format(ring, "C" * n)
        for ring in rings
        for n in (1, 2, 3)
        for form in ("{0}{1}O", "O{1}{0}")
    ]
    X, y = pd.DataFrame({"smiles": smiles}), np.arange(30.0)
    assert (
        folds_of(kb.compare(X[:24], y[:24], ["mean"])).groupby(y[:24] // 2).nunique() == 1
    ).all()
    assert (
        folds_of(kb.compare(X, y, ["mean"], groups="scaffold")).groupby(y // 6).nunique() == 1
    ).all()


def test_a_seed_gives_the_folds_that_it_gave_in_the_first_release(wave):
    dealt = np.argsort(np.random.default_rng(0).permutation(80)) % 5
    assert folds_of(kb.compare(*wave, ["mean"])).tolist() == dealt.tolist()
