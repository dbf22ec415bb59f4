from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

import kernelbench as kb

INPUTS = Path(__file__).parent / "inputs"


@pytest.fixture
def monthly(rng):
    steps = np.arange(96)
    values = 0.05 * steps + np.sin(2 * np.pi * steps / 12) + rng.normal(0, 0.1, 96)
    return pd.Series(values, pd.date_range("2010-01-01", periods=96, freq="MS"), name="sales")


def days(model):
    return [period / pd.Timedelta(days=1) for period in model.periods_]


def test_finds_the_year_and_forecasts_in_pandas(monthly):
    model = kb.Forecaster().fit(monthly.index[:84], monthly[:84])
    table = model.forecast(12)
    assert days(model) == [365.2425]
    assert table.index.equals(monthly.index[84:])
    assert np.abs(table["mean"] - monthly[84:]).max() < 0.35
    assert model.predict(table.index).name == "sales"
    parts = model.components(table.index)
    assert list(parts) == ["trend", "short term", "yearly"]
    assert_allclose(parts.sum(axis=1), table["mean"])
    paths = model.sample_y(table.index, n_samples=4000, random_state=0)
    assert_allclose(paths.std(axis=1), table["std"], rtol=0.05)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.to_numpy().astype("datetime64[M]"),
        lambda t: t.to_period("M"),
        lambda t: t.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        lambda t: list(t.date),
        lambda t: t.strftime("%Y-%m-%d"),
    ],
)
def test_any_kind_of_time_in_any_order(convert, monthly, rng):
    order = rng.permutation(96)
    expected = kb.Forecaster(periods="year").fit(monthly.index, monthly).predict(monthly.index)
    model = kb.Forecaster(periods="year").fit(
        convert(monthly.index[order]), monthly.to_numpy()[order]
    )
    assert_allclose(model.predict(convert(monthly.index)), expected, atol=1e-6)


def test_uneven_repeated_times_and_missing_values(rng):
    t = np.repeat(rng.uniform(0, 100, 90), 2)
    truth = np.sin(2 * np.pi * t / 7.3)
    y = np.where(np.arange(180) % 9, truth + rng.normal(0, 0.1, 180), np.nan)
    model = kb.Forecaster().fit(t, y)
    assert model.periods_ == [pytest.approx(7.3, abs=0.03)]
    assert_allclose(model.fill_missing(), np.where(np.isnan(y), truth, y), atol=0.15)


def test_two_calendar_periods_in_a_long_series(rng):
    t = pd.date_range("2015-01-01", periods=1500)
    y = (
        3 * np.sin(2 * np.pi * np.arange(1500) / 365.25)
        + 2 * (t.day_of_week > 4)
        + rng.normal(0, 0.5, 1500)
    )
    assert sorted(days(kb.Forecaster().fit(t, y))) == [7, 365.2425]


def test_log_is_the_same_model_on_logarithms(monthly):
    y = np.exp(monthly / 2)
    model = kb.Forecaster(log=True).fit(y.index, y)
    logs = kb.Forecaster(log=False, floor=None).fit(y.index, np.log(y)).forecast(6)
    table, ends = model.forecast(6), ["lower", "median", "upper"]
    assert_allclose(table[ends], np.exp(logs[ends]), rtol=1e-3)
    assert_allclose(table["mean"], np.exp(logs["mean"] + logs["std"] ** 2 / 2), rtol=1e-3)
    assert_allclose(model.components(table.index).prod(axis=1), table["median"], rtol=1e-3)


def test_swings_that_grow_are_forecast_to_go_on_growing(monthly):
    y = np.exp(monthly / 2)
    model = kb.Forecaster().fit(y.index[:84], y[:84])
    table = model.forecast(12)
    assert np.ptp(table["median"]) > np.ptp(y[60:72])
    assert y[84:].between(table["lower"], table["upper"]).mean() > 0.8
    means, stds = model.components(table.index, return_std=True)
    assert_allclose(means.sum(axis=1), table["mean"])
    assert (stds["trend"].diff().dropna() > 0).all()
    paths = model.sample_y(table.index, n_samples=6000, random_state=0)
    assert_allclose(paths.quantile([0.025, 0.975], axis=1).T, table[["lower", "upper"]], rtol=0.02)


@pytest.mark.parametrize("n", [20, 60, 200])
def test_random_walks_are_covered_at_every_step(n):
    walks, spreads = (
        np.random.default_rng(n).normal(size=(60, n)).cumsum(1),
        np.arange(1, 11) ** 0.5,
    )
    tables = [kb.Forecaster().fit(np.arange(n), walk).forecast(10) - walk[-1] for walk in walks]
    # The future of each walk is known to be normal, so its coverage and error are exact.
    lower, median, upper = (
        np.array([t[c] for t in tables]) / spreads for c in ("lower", "median", "upper")
    )
    assert (ndtr(upper) - ndtr(lower)).mean(0).min() > 0.9
    assert np.sqrt(1 + (median**2).mean(0)).max() < 1.1


def test_a_level_shift_stays(rng):
    y = np.repeat([100, 120], [60, 15]) + rng.normal(size=75)
    median = kb.Forecaster().fit(np.arange(75), y).forecast(30)["median"]
    assert_allclose(median, y[-1], atol=3)


def fitted_to(name, **options):
    table = kb.read_table(INPUTS / name)
    return kb.Forecaster(**options).fit(table.iloc[:, 0], table.iloc[:, -1])


def test_a_decay_does_not_rebound():
    assert fitted_to("decay_rebounds.csv").forecast(30)["median"].max() < 10


def test_a_series_that_was_never_negative_is_not_forecast_so():
    model = fitted_to("counts_go_negative.csv")
    assert model.forecast(12).min().min() >= 0
    assert model.sample_y(model.future(12), n_samples=50).min().min() >= 0
    assert fitted_to("counts_go_negative.csv", floor=None).forecast(12)["lower"].min() < -20


def test_a_skewed_series_has_moments_of_its_own_order():
    table = fitted_to("skewed_positive.csv").forecast(6)
    assert table["mean"].between(7 / 3, 7 * 3).all()
    assert table["std"].between(15 / 4, 15 * 4).all()


@pytest.mark.parametrize("y", [np.zeros(30), np.full(30, 7.0), 3.0 * np.arange(30) - 9])
def test_series_without_noise(y):
    table = kb.Forecaster().fit(np.arange(30), y).forecast(3)
    expected = y[-1] + (y[1] - y[0]) * np.arange(1, 4)
    assert_allclose(table[["lower", "mean", "upper"]].T, [expected] * 3, atol=0.01)


def test_units_change_only_the_units_of_the_answer(monthly):
    first, second = (
        kb.Forecaster().fit(monthly.index, (monthly + 2) * k).forecast(6) / k for k in (1, 1e9)
    )
    assert_allclose(first, second, rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_weekday_peak_in_five_weeks_of_hours(seed):
    t = pd.date_range("2024-01-01", periods=6 * 168, freq="h")
    y = 20 + 5 * np.sin(t.hour * np.pi / 12) + 30 * ((t.hour == 8) & (t.day_of_week < 5))
    y = np.asarray(y) + np.random.default_rng(seed).normal(0, 1, len(t))
    model = kb.Forecaster().fit(t[:-168], y[:-168])
    assert sorted(days(model)) == [1, 7]
    assert list(model.components(t[-2:])) == ["trend", "short term", "daily", "weekly"]
    errors = model.predict(t[-168:]) - y[-168:]
    assert np.linalg.norm(errors) < np.linalg.norm(y[-168:] - y[-336:-168])


def test_a_peak_of_three_days_each_december(rng):
    t = pd.date_range("2019-01-01", "2022-12-31")
    is_peak = (t.month == 12) & t.day.isin([22, 23, 24])
    y = 100 + 200 * is_peak + 10 * (t.day_of_week == 5) + rng.normal(0, 3, len(t))
    model = kb.Forecaster(periods=["week", "year"]).fit(t[:-40], y[:-40])
    assert_allclose(model.predict(t[-40:]), y[-40:], atol=20)


def test_cycles_follow_the_local_clock(rng):
    t = pd.date_range("2024-03-10", "2024-04-02", freq="h", tz="Europe/Berlin")
    y = 20 + 80 * (t.hour == 8) + rng.normal(0, 1, len(t))
    model = kb.Forecaster().fit(t[:-72], y[:-72])
    table = model.forecast(72)
    assert table.index.equals(t[-72:])
    assert_allclose(table["mean"], y[-72:], atol=5)
    assert_allclose(model.predict(t[-72:].tz_convert("UTC")), table["mean"])


def test_covariates_may_act_in_a_curve(rng):
    x = rng.uniform(-2, 2, 130)
    y = x**2 + np.arange(130) / 20 + rng.normal(0, 0.05, 130)
    model = kb.Forecaster().fit(np.arange(120), y[:120], x[:120])
    assert_allclose(model.forecast(10, x[120:])["mean"], y[120:], atol=0.25)


@pytest.mark.parametrize(
    ("period", "length"),
    [
        (np.timedelta64(6, "M"), 365.2425 / 2),
        (np.timedelta64(7, "D"), 7),
        (pd.DateOffset(months=3), 365.2425 / 4),
        ("7 days", 7),
        ("6 months", 365.2425 / 2),
        ("36h", 1.5),
    ],
)
def test_periods_in_any_spelling(period, length, rng):
    t = pd.date_range("2020-01-01", periods=40, freq="12h")
    model = kb.Forecaster(periods=period).fit(t, rng.normal(size=40))
    assert days(model) == [pytest.approx(length)]


def test_lagged_svr_predicts_the_time_that_is_asked_for(rng):
    y = np.sin(np.arange(90) * np.pi / 6) + rng.normal(0, 0.02, 90)
    model = kb.LaggedSVR().fit(np.arange(80), y[:80])
    assert (
        model.predict([86])[0]
        == model.predict(np.arange(80, 90))[6]
        == pytest.approx(y[86], abs=0.1)
    )


def test_lagged_svr_takes_a_repeated_time_for_one_step(monthly):
    future, thrice = pd.date_range("2018-01-01", periods=4, freq="MS"), monthly.repeat(3)
    expected = kb.LaggedSVR().fit(monthly.index, monthly).predict(future)
    assert_allclose(kb.LaggedSVR().fit(thrice.index, thrice).predict(future), expected, atol=1e-6)


def test_lagged_svrs_intervals_widen_and_hold():
    walks, covered = np.random.default_rng(0).normal(size=(25, 130)).cumsum(1), []
    for walk in walks:
        lower, upper = (
            kb.LaggedSVR().fit(np.arange(120), walk[:120]).predict_interval(np.arange(120, 130))
        )
        covered.append((lower <= walk[120:]) & (walk[120:] <= upper))
        assert (np.diff(upper - lower) >= 0).all()
    assert np.mean(covered) > 0.88


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_random_walks_have_no_period(seed):
    noise = np.random.default_rng(seed).normal(size=300)
    assert kb.Forecaster().fit(np.arange(300), noise).periods_ == []
    assert kb.Forecaster().fit(np.arange(300), noise.cumsum()).periods_ == []


def test_a_whole_kernel_is_a_plain_gp(rng):
    t, y = np.arange(30.0), rng.normal(size=30).cumsum()
    expected = kb.GPRegressor("matern(1.5)").fit(t[:, None], y).predict([[31.0]], True)
    assert_allclose(kb.Forecaster("matern(1.5)").fit(t, y).predict([31], return_std=True), expected)


def test_bad_input(monthly, rng):
    with pytest.raises(ValueError, match="limit is 20,000"):
        kb.Forecaster("rbf").fit(np.arange(20_001), np.zeros(20_001))
    with pytest.raises(ValueError, match="a number counts days"):
        kb.Forecaster(periods=12).fit(monthly.index, monthly)
    with pytest.raises(ValueError, match="position 1"):
        kb.Forecaster().fit([0, np.nan, 2, 3, 4], np.zeros(5))
    model = kb.Forecaster(periods=None).fit(monthly.index, monthly, rng.normal(size=96))
    with pytest.raises(ValueError, match="conditional forecast needs"):
        model.forecast(3)
    with pytest.raises(ValueError, match="fitted on dates"):
        model.predict([1.0], [0.0])


def test_the_future_cannot_change_a_forecast(monthly):
    def forecasts(values):
        result = kb.backtest(
            [kb.Forecaster(), kb.LaggedSVR()], monthly.index, values, horizon=6, n_splits=2
        )
        return [
            result.predictions.query(f"fold == {fold}")[["predicted", "upper", "scale"]]
            for fold in (0, 1)
        ]

    before, after = forecasts(monthly), forecasts(monthly.where(np.arange(96) < 84, 50.0))
    assert_array_equal(before[0], after[0])
    assert (before[1]["predicted"] != after[1]["predicted"])[:12].all()  # The GP's and SVR's.


def test_baselines_and_scores(monthly):
    result = kb.backtest(
        [kb.Forecaster(), kb.LaggedSVR()], monthly.index, monthly, horizon=14, n_splits=1
    )
    predicted, y = result.predictions.groupby("model")["predicted"], monthly.to_numpy()
    assert_array_equal(predicted.get_group("naive"), y[81])
    assert_array_equal(predicted.get_group("seasonal_naive"), y[np.r_[70:82, 70:72]])
    scale = np.abs(y[12:82] - y[:70]).mean()
    assert result.summary.loc["naive", "mase"] == pytest.approx(
        np.abs(y[82:] - y[81]).mean() / scale
    )
    assert result.by_horizon.loc[("naive", 3), "rmse"] == pytest.approx(abs(y[84] - y[81]))
    assert (
        result.summary["rmse"][["gp", "svr"]].max() < result.summary.loc["seasonal_naive", "rmse"]
    )


def test_competition_series_are_forecast_better_than_by_last_year(data):
    table, errors = pd.read_csv(data / "competitions" / "tourism_quarterly.csv.gz"), []
    for _, rows in list(table.groupby("series"))[::8]:
        train, test = (rows["y"][rows["part"] == part].to_numpy() for part in ("train", "test"))
        t = pd.period_range("1990Q1", periods=len(train), freq="Q")
        found = kb.Forecaster().fit(t, train).forecast(8)
        misses = [np.abs(test - each).mean() for each in (found["median"], np.tile(train[-4:], 2))]
        errors.append(
            [misses[0] / misses[1], np.mean((found["lower"] <= test) & (test <= found["upper"]))]
        )
    ratios, coverages = np.transpose(errors)
    assert np.log(ratios).mean() < 0
    assert coverages.mean() > 0.88


@pytest.mark.parametrize(
    ("name", "years"), [("daily-min-temperatures.csv", (1, 1)), ("monthly-sunspots.csv", (10, 12))]
)
def test_public_periods(name, years, data):
    table = kb.read_table(data / name)
    assert (
        years[0]
        <= days(kb.Forecaster().fit(table.iloc[:, 0], table.iloc[:, 1]))[0] / 365.2425
        <= years[1]
    )


def test_lagged_svr_matches_covariates_by_name_after_saving(rng, tmp_path):
    X = pd.DataFrame(rng.normal(size=(62, 2)), columns=["rain", "sun"])
    kb.save(kb.LaggedSVR().fit(np.arange(60), 5 * X["sun"][:60], X[:60]), tmp_path / "model.kb")
    model = kb.load(tmp_path / "model.kb")
    found = model.predict([60, 61], X[60:][["sun", "rain"]])
    assert found == pytest.approx(5 * X["sun"][60:].to_numpy(), abs=1)
    with pytest.raises(ValueError, match="lacks the covariate 'rain'"):
        model.predict([60, 61], X[60:][["sun"]])
