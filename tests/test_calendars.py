from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.tseries import offsets

import kernelbench as kb
from kernelbench.data.time_columns import from_codes
from kernelbench.models.series.calendars import following

INPUTS = Path(__file__).parent / "inputs"
FREQUENCIES = [
    *("15min", "h", "6h", "D", "B", "W-FRI", "2W", "28D", "MS", "ME", "BMS", "BME", "QS", "QE"),
    *("BQE", "YS", "YE", "2MS", "SMS", "SME", "WOM-2TUE", "bh"),
    offsets.LastWeekOfMonth(weekday=4),
    offsets.CustomBusinessDay(weekmask="Mon Wed Fri"),
    offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"),
]


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("frequency", FREQUENCIES, ids=str)
def test_the_calendar_is_read_from_the_times_alone(frequency, zone):
    wall = frequency not in ("15min", "h")
    times = pd.date_range("2021-02-25", periods=130, freq=frequency, tz=None if wall else zone)
    times = times.tz_localize(zone) if wall else times
    past = times[:100].delete([7, 40])
    assert past.freq is None
    assert following(past, 30).tolist() == times[100:].tolist()


@given(st.integers(0, 10**6), st.floats(0, 0.4))
def test_chance_gaps_close_nothing(seed, rate):
    times = pd.date_range("2024-01-01", periods=420, freq="h")
    is_kept = np.random.default_rng(seed).random(400) >= rate
    is_kept[[0, -1]] = True
    assert len(following(times[:400][is_kept], 20).difference(times[400:])) <= 1


@pytest.mark.parametrize("day", ["2024-03-01", "2024-03-15", "2024-04-30"])
def test_minutes_within_one_day_go_on_as_minutes(day):
    times = pd.DatetimeIndex(pd.date_range(day, periods=63, freq="min"), freq=None)
    assert following(times[:60], 3).equals(times[60:])


@pytest.mark.parametrize("days", [[5, 20], [1, 11, 21]])
def test_fixed_days_of_the_month(days):
    times = pd.date_range("2023-01-01", "2024-03-31")
    times = times[times.day.isin(days)]
    assert following(times[:-6], 6).equals(times[-6:])


def test_a_midnight_that_the_clock_skips():
    times = pd.date_range(end="2023-09-01", periods=30, tz="America/Santiago")
    assert following(times, 3).day.tolist() == [2, 3, 4]


def test_a_frequency_with_holidays_is_kept(rng):
    days = offsets.CustomBusinessDay(holidays=["2024-12-25"])
    t = pd.date_range(end="2024-12-24", periods=30, freq=days)
    assert kb.Forecaster().fit(t, rng.normal(size=30)).future(1)[0] == pd.Timestamp("2024-12-26")


def test_months_that_are_never_observed_are_passed_over():
    months = pd.period_range("2018-01", "2023-12", freq="M")
    summers = months[months.month.isin([5, 6, 7, 8, 9])]
    assert following(summers[:-5], 5).equals(summers[-5:])


def forecast_of(name, horizon, **options):
    return kb.forecast(kb.read_table(INPUTS / name), horizon, **options)


def test_first_business_days_and_opening_hours():
    table = forecast_of("first_business_day.csv", 4)
    assert table["date"].dt.strftime("%m-%d").tolist() == ["01-02", "02-01", "03-01", "04-03"]
    assert table["mean"].tolist() == pytest.approx([100, 110, 117, 120], abs=2)
    table = forecast_of("opening_hours.csv", 11)
    assert table["time"].dt.hour.tolist() == [*range(9, 18), 9, 10]
    assert table["mean"][[0, 4, 9]].tolist() == pytest.approx([50, 100, 50], abs=4)


@pytest.mark.parametrize("name", ["time_yyyymm.csv", "time_year_dot_month.csv"])
def test_codes_for_months_are_dates(name):
    source = kb.read_table(INPUTS / name)
    model = kb.Forecaster().fit(*(column for _, column in source.items()))
    for table in (model.forecast(3), forecast_of(name, 3).set_index("month")):
        assert table.index.equals(pd.date_range("2023-01-01", periods=3, freq="MS"))
        assert table["mean"].tolist() == pytest.approx([100, 110, 117], abs=2)
    assert model.predict(source.iloc[9:10, 0]).index[0] == pd.Timestamp("2020-10-01")


def test_codes_for_days_and_times_in_several_columns(rng):
    assert forecast_of("time_yyyymmdd.csv", 30)["day"].diff().dropna().dt.days.eq(1).all()
    assert forecast_of("date_and_time_columns.csv", 2)["date"].dt.hour.tolist() == [0, 1]
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    table = pd.DataFrame({"year": months.year, "month": months.month, "y": rng.normal(size=30)})
    assert kb.forecast(table, 1)["time"][0] == pd.Timestamp("2022-07-01")
    weeks = pd.date_range("2020-10-05", periods=30, freq="W-MON").isocalendar()
    table = weeks[["year", "week"]].reset_index(drop=True).assign(y=table["y"])
    assert kb.forecast(table, 1)["time"][0] == pd.Timestamp("2021-05-03")


@pytest.mark.parametrize(
    ("codes", "last"),
    [
        ([20193, 20194, 20201], "2020-01-01"),
        ([202052, 202053, 202101], "2021-01-04"),
        ([2020365, 2020366, 2021001], "2021-01-01"),
        (["2020M11", "2020M12", "2021M01"], "2021-01-01"),
        ([2019.3, 2019.4, 2020.1], "2020-01-01"),
        ([2020013122, 2020013123, 2020020100], "2020-02-01"),
        ([1700000000, 1700000060, 1700000120], None),
        ([2020.0, 2020.1, 2020.2], None),
        ([2020.1, 2020.2, 2020.3], None),
        ([1959.0, 1959.08, 1959.17], None),
        ([2001, 2002, 2003], None),
        ([45001, 45002, 45003], None),
    ],
)
def test_codes_are_told_from_numbers(codes, last):
    dates = from_codes(pd.Series(codes))
    assert (None if dates is None else str(dates.iloc[-1].date())) == last
