import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernelbench as kb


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
    assert list(parts) == ["trend", "short term", "season"]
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


def test_growing_swings_are_modelled_on_a_log_scale(monthly):
    y = np.exp(monthly / 2)
    model = kb.Forecaster().fit(y.index, y)
    table, logs = model.forecast(6), kb.Forecaster(log=False).fit(y.index, monthly / 2).forecast(6)
    assert model.log_
    assert_allclose(table[["lower", "upper"]], np.exp(logs[["lower", "upper"]]), rtol=1e-3)
    assert_allclose(table["mean"], np.exp(logs["mean"] + logs["std"] ** 2 / 2), rtol=1e-3)
    assert not kb.Forecaster().fit(y.index, monthly + 2).log_


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_random_walks_have_no_period(seed):
    noise = np.random.default_rng(seed).normal(size=300)
    assert kb.Forecaster().fit(np.arange(300), noise).periods_ == []
    assert kb.Forecaster().fit(np.arange(300), noise.cumsum()).periods_ == []


def test_a_whole_kernel_is_a_plain_gp(rng):
    t, y = np.arange(30.0), rng.normal(size=30).cumsum()
    expected = kb.GPRegressor("matern(1.5)").fit(t[:, None], y).predict([[31.0]], True)
    assert_allclose(kb.Forecaster("matern(1.5)").fit(t, y).predict([31], return_std=True), expected)


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (pd.bdate_range("2024-01-01", "2024-01-26"), "2024-01-29"),
        (pd.date_range("2022-01-31", "2024-01-31", freq="ME"), "2024-02-29"),
        (pd.date_range("2020-01-01", periods=12, freq="QS").delete(5), "2023-01-01"),
        (pd.date_range("2024-01-01", periods=30, freq="15min"), "2024-01-01 07:30"),
    ],
)
def test_future_times(times, following, rng):
    model = kb.Forecaster(periods=None).fit(times, rng.normal(size=len(times)))
    assert model.future(1)[0] == pd.Timestamp(following)


def test_bad_input(monthly, rng):
    with pytest.raises(ValueError, match="limit is 20,000"):
        kb.Forecaster().fit(np.arange(20_001), np.zeros(20_001))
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
    assert (before[1]["predicted"] != after[1]["predicted"]).all()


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


def test_public_series(data):
    def run(name, horizon, n_splits=4):
        table = kb.read_table(data / name)
        X = table.iloc[:, 3:] if table.shape[1] > 2 else None
        return kb.backtest(
            kb.Forecaster(), table.iloc[:, 0], table.iloc[:, 1], X, horizon, n_splits
        )

    studies = [
        (run("co2_1959_1997.csv", 24), 0.80),
        (run("airline-passengers.csv", 12), 21),
        (run("data_akbilgic.xlsx", 50, 5), 0.0103),
    ]
    for result, limit in studies:
        assert result.summary.loc["gp", "rmse"] <= limit
    assert "conditional" in str(studies[-1][0])
    rows = pd.concat(
        result.predictions.query("model == 'gp'")[["observed", "lower", "upper"]]
        for result, _ in studies
    )
    assert 0.88 <= rows["observed"].between(rows["lower"], rows["upper"]).mean() <= 0.98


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
