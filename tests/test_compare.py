import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import integrate, stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import kernelbench as kb
from kernelbench.models.tables import training
from kernelbench.models.tables.dataset import prepare
from kernelbench.study import many, metrics


class Watched(LinearRegression):
    """Records its training inputs, and fails when the allowance is used up."""

    seen: ClassVar[list] = []
    allowance = np.inf

    def fit(self, X, y):
        if len(self.seen) >= self.allowance:
            raise KeyboardInterrupt
        self.seen.append(X)
        return super().fit(X, y)


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(Watched, "seen", [])
    return Watched()


def folds_of(result):
    first = result.predictions[result.predictions["model"] == result.summary.index[0]]
    return first.set_index("row")["fold"].sort_index()


def test_default_study_finds_the_signal(wave):
    result = kb.compare(*wave, cv=3)
    rmse = result.summary["rmse"]
    assert list(rmse.index) == ["mean", "linear", "svr", "gp", "svr_gp_kernel"]
    assert rmse[["svr", "gp", "svr_gp_kernel"]].max() < 0.35 < rmse[["mean", "linear"]].min()
    assert result.summary.loc["gp", "coverage"] > 0.85
    assert {"C", "epsilon", "kernel", "power"} <= result.folds.set_index("model").loc[
        "svr", "hyperparameters"
    ].iloc[0].keys()
    assert result.verdict in str(result)


def test_scores_and_the_corrected_interval(wave):
    folds = KFold(5, shuffle=True, random_state=3)
    result = kb.compare(*wave, {"ols": LinearRegression(), "mean": "mean"}, folds)
    expected = -cross_val_score(
        LinearRegression(), *wave, cv=folds, scoring="neg_root_mean_squared_error"
    )
    assert_allclose(
        result.summary.loc["ols", ["rmse", "rmse_se"]], [expected.mean(), stats.sem(expected)]
    )
    paired = expected - result.folds.query("model == 'mean'")["rmse"].to_numpy()
    plain = stats.ttest_1samp(paired, 0).confidence_interval()
    ours = result.differences.iloc[0]
    assert (ours["upper"] - ours["lower"]) / (plain.high - plain.low) == pytest.approx(
        np.sqrt(1 + 5 / 4)
    )


def test_crps_equals_its_integral():
    below, above = (
        integrate.quad(lambda z, s=s: (stats.norm.cdf(z, 1, 2) - s) ** 2, *span)[0]
        for s, span in ((0, (-40, 2.5)), (1, (2.5, 40)))
    )
    assert metrics.normal_crps(np.array(1.5), np.array(2.0)) == pytest.approx(below + above)
    levels = (np.arange(500) + 0.5) / 500
    assert metrics.quantile_crps(np.array([2.5]), stats.norm.ppf(levels, 1, 2)[None], levels)[
        0
    ] == pytest.approx(below + above, rel=1e-3)


def test_shuffled_targets_score_no_better_than_the_mean(rng):
    result = kb.compare(rng.normal(size=(90, 12)), rng.normal(size=90), cv=3)
    assert (result.summary["rmse"] > 0.98 * result.summary.loc["mean", "rmse"]).all()
    assert "cannot tell" in result.verdict


def test_held_out_rows_change_nothing_that_is_learned(wave):
    X, y = pd.DataFrame(wave[0], columns=["a", "b"]).assign(kind=["p", "q"] * 40), wave[1].copy()
    X.loc[::7, "a"], split = np.nan, [(np.arange(60), np.arange(60, 80))]
    before = kb.compare(X, y, cv=split).predictions.query("row == 60")["predicted"]
    X.loc[61:, ["a", "b", "kind"]], y[60:] = (1e3, -5.0, "new"), 0
    assert_array_equal(
        kb.compare(X, y, cv=split).predictions.query("row == 60")["predicted"], before
    )


def test_inner_folds_follow_the_outer_rules(wave):
    rows = np.arange(80)

    def inner(**options):
        table = pd.DataFrame(wave[0]).assign(order=rows)
        return training.Training(prepare(table, wave[1], "regression", **options), 0).inner(rows)

    assert all(np.ptp(test) > 60 for _, test in inner())
    assert all(not set(train // 8) & set(test // 8) for train, test in inner(groups=rows // 8))
    assert all(train.max() < test.min() for train, test in inner(time="order"))


def test_tuning_helps_on_sorted_airfoil(data):
    table = np.loadtxt(data / "airfoil_self_noise.dat")
    rmse = kb.compare(
        table[:, :-1], table[:, -1], {"tuned": "svr", "untuned": kb.SVR()}, 0.2
    ).summary["rmse"]
    assert rmse["tuned"] < 2 < rmse["untuned"]


def test_copies_and_groups_stay_together(wave):
    X, y = np.tile(wave[0], (2, 1)), np.tile(wave[1], 2)
    result = kb.compare(X, y, ["mean"])
    assert_array_equal(folds_of(result)[:80], folds_of(result)[80:])
    assert "80 rows repeat another's inputs" in str(result)
    groups = np.arange(80) % 10
    assert (
        folds_of(kb.compare(*wave, ["mean"], groups=groups)).groupby(groups).nunique() == 1
    ).all()
    assert "have a copy in training" in str(kb.compare(X, y, ["mean"], KFold(4)))


def test_dates_split_in_time_order(wave, rng, watched):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(80) // 2, "D")
    result = kb.compare(
        pd.DataFrame({"x": wave[0][:, 0], "day": days}), wave[1], [watched], n_jobs=1
    )
    for trained, (_, rows) in zip(watched.seen, result.predictions.groupby("fold"), strict=True):
        assert pd.Timestamp(trained["day"].max(), unit="D") < days[rows["row"]].min()
    assert "time order" in str(result)


def test_dates_as_text_and_a_time_splitter_follow_the_dates(wave):
    days = pd.date_range("2020-01-01", periods=80)[::-1]
    table = pd.DataFrame({"x": wave[0][:, 0], "when": days.strftime("%Y-%m-%d")})
    for cv in (3, TimeSeriesSplit(3)):
        assert (
            folds_of(kb.compare(table, wave[1], ["mean"], cv)).tolist()
            == [2] * 20 + [1] * 20 + [0] * 20
        )
    assert "later than those it tests" in str(kb.compare(table, wave[1], ["mean"], KFold(3)))
    with pytest.raises(ValueError, match="no order in time"):
        kb.compare(table.assign(when="W1"), wave[1], time="when")


def test_leave_one_out_reports_the_pooled_rmse(wave):
    result = kb.compare(*wave, ["mean"], LeaveOneOut())
    assert result.summary.loc["mean", "rmse"] == pytest.approx(wave[1].std() * 80 / 79)


def test_one_split_counts_groups_not_rows(wave):
    by_row = kb.compare(*wave, ["mean", "linear"], 0.25).differences.iloc[0]
    by_group = kb.compare(*wave, ["mean", "linear"], 0.25, np.arange(80) % 4).differences.iloc[0]
    assert by_row["upper"] < by_group["upper"] == np.inf


def test_the_gp_sees_how_often_a_row_repeats(rng):
    X, y = np.r_[np.zeros(100), rng.normal(size=20), 0], np.r_[[5] * 97, [1] * 3, [3, 2] * 10, 5]
    result = kb.compare(X, y, ["gp"], [(np.arange(120), [120])])
    predicted = result.predictions["predicted"][0]
    assert abs(predicted - y[:100].mean()) < abs(predicted - np.mean([5, 1])) / 3


def test_a_pipeline_gets_free_text():
    table = pd.DataFrame({"smiles": ["C" * n + "O" for n in range(1, 31)]})
    model = make_pipeline(kb.Fingerprints("counts"), kb.GPRegressor("minmax"))
    assert kb.compare(table, np.arange(30.0), [model]).summary["r2"].iloc[0] > 0.9


def test_choices_about_the_table_are_stated(wave, watched):
    X, y = wave
    table = pd.DataFrame(
        {"n": np.arange(80), "x": X[:, 0], "name": [f"r{i}" for i in range(80)], "twin": y * 2}
    )
    text = str(kb.compare(table, np.where(np.arange(80) < 3, np.nan, y), [watched]))
    assert list(watched.seen[0]) == ["x", "twin"]
    for note in (
        "'n': it numbers the rows",
        "'name': it is text",
        "3 rows that have no target",
        "'twin' nearly equals",
    ):
        assert note in text


def test_a_single_split_repeats_and_kernel_expressions(wave):
    single = kb.compare(*wave, ["mean", "matern(1.5)", "mkl"], cv=0.2)
    assert list(single.summary.index) == ["mean", "svr:matern(1.5)", "gp:matern(1.5)", "mkl"]
    assert set(single.folds["n_test"]) == {16}
    assert single.summary["rmse_se"].between(0.005, 0.3).all()
    assert len(kb.compare(*wave, ["mean"], cv=4, repeats=3).folds) == 12


def test_a_text_target_is_classified(wave):
    result = kb.compare(wave[0], np.where(wave[1] > 0, "up", "down"), cv=3)
    assert list(result.summary.index) == ["majority", "linear", "svc", "gp"]
    assert result.summary.loc["svc", "error"] < 0.25 < result.summary.loc["majority", "error"]


def test_large_tables_are_approximated_openly(wave, monkeypatch):
    for name, value in {"TUNING_ROWS": 30, "EXACT_ROWS": 40, "INDUCING_ROWS": 20}.items():
        monkeypatch.setattr(training, name, value)
    result = kb.compare(*wave, ["svr", "gp"], cv=0.2)
    assert "inducing=20" in str(result)
    assert (result.summary["rmse"] < 0.45).all()
    monkeypatch.setattr(training, "EXACT_ROWS_WITH_SITES", 35)
    result = kb.compare(wave[0], wave[1] > 0, ["gp"], cv=0.2)
    assert "inducing=20, tune_rows=30" in str(result)
    assert result.summary.loc["gp", "auc"] > 0.8


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"models": ["svm"]}, "not one of the models"),
        ({"cv": 1}, "cv must be"),
        ({"groups": np.zeros(80)}, "5 groups"),
        ({"y": np.ones(80)}, "nothing to predict"),
        ({"y": np.ones(79)}, "80 rows but y has 79"),
        ({"X": np.full((80, 1), np.inf)}, "infinity"),
    ],
)
def test_bad_input(options, problem, wave):
    with pytest.raises(ValueError, match=problem):
        kb.compare(**{"X": wave[0], "y": wave[1]} | options)


def test_an_interrupted_study_resumes(wave, watched, tmp_path, monkeypatch):
    monkeypatch.setattr(Watched, "allowance", 3)
    with pytest.raises(KeyboardInterrupt):
        kb.compare(*wave, [watched], n_jobs=1, checkpoint=tmp_path)
    monkeypatch.setattr(Watched, "allowance", 5)
    resumed = kb.compare(*wave, [watched], n_jobs=1, checkpoint=tmp_path)
    assert_array_equal(
        resumed.predictions["predicted"],
        kb.compare(*wave, [LinearRegression()]).predictions["predicted"],
    )
    with pytest.raises(KeyboardInterrupt):
        kb.compare(wave[0], wave[1] + 1, [watched], n_jobs=1, checkpoint=tmp_path)


def test_the_same_numbers_at_any_n_jobs_and_on_a_cluster_that_loses_a_worker(wave, tmp_path):
    from distributed import Client, LocalCluster

    def run(**options):
        return kb.compare(*wave, ["svr", "gp"], cv=2, **options).predictions

    expected = run(n_jobs=1)
    assert_frame_equal(run(n_jobs=2), expected, check_exact=True)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, ThreadPoolExecutor(1) as pool:

        def kill_a_busy_worker():
            for _ in range(6000):
                if busy := [address for address, tasks in client.processing().items() if tasks]:
                    os.kill(client.run(os.getpid, workers=busy[:1])[busy[0]], 9)
                    return True
                time.sleep(0.01)
            return False

        killed = pool.submit(kill_a_busy_worker)
        with joblib.parallel_config("dask"):
            assert_frame_equal(run(), expected, check_exact=True)
        assert killed.result()


class TestSaving:
    NAME = "<b>$x_1$ 50% \\foo"

    @pytest.fixture
    def result(self, wave):
        return kb.compare(
            wave[0], pd.Series(wave[1], name=self.NAME), {"=A1": "mean", "_$a$": "linear"}
        )

    def test_names_stay_text_everywhere(self, result, tmp_path):
        page = result.save(tmp_path).read_text()
        assert "<b>" not in page + result._repr_html_()
        assert "&lt;b&gt;$x_1$ 50%" in page
        assert 'src="http' not in page
        assert pd.read_csv(tmp_path / "summary.csv")["model"][0] == "'=A1"
        assert (
            r"\textless{}b\textgreater{}\$x\_1\$ 50\% \textbackslash{}foo"
            in (tmp_path / "summary.tex").read_text()
        )
        record = json.loads((tmp_path / "study.json").read_text())
        assert record["models"]["=A1"]["rmse"] == result.summary.loc["=A1", "rmse"]
        assert (record["format_version"], record["seed"], len(record["data"]["sha256"])) == (
            1,
            0,
            64,
        )
        assert (tmp_path / "predicted_vs_observed.pdf").read_bytes().startswith(b"%PDF")

    def test_only_our_own_unedited_files_are_replaced(self, result, tmp_path):
        (tmp_path / "notes.txt").write_text("mine")
        result.save(tmp_path)
        result.save(tmp_path)
        (tmp_path / "summary.csv").write_text("edited")
        with pytest.raises(FileExistsError, match=r"summary\.csv"):
            result.save(tmp_path)
        assert [(tmp_path / name).read_text() for name in ("notes.txt", "summary.csv")] == [
            "mine",
            "edited",
        ]


def test_a_pipeline_may_hand_its_classifier_sparse_rows():
    table = pd.DataFrame({"soil": ["clay", "sand", "peat", "loam"] * 10})
    labels = np.where(table["soil"].isin(["clay", "peat"]), "wet", "dry")
    model = make_pipeline(OneHotEncoder(), LogisticRegression())
    summary = kb.compare(table, labels, [model], KFold(2)).summary.iloc[0]
    assert (summary["error"], summary["auc"]) == (0, 1)


def test_small_work_keeps_to_one_thread_unless_told_otherwise():
    assert many.parallel(None, "threads", holds_lock=True).n_jobs == 1
    assert many.parallel(None, "threads").n_jobs == -1
    assert many.parallel(3, "threads", holds_lock=True).n_jobs == 3
    with joblib.parallel_config("loky"):
        assert many.parallel(None, "threads", holds_lock=True).n_jobs == -1
