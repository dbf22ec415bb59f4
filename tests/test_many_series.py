from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import kernelbench as kb
from kernelbench.cli import main

SHOPS = Path(__file__).parent / "inputs" / "two_series_long.csv"


@pytest.fixture
def shops():
    return kb.read_table(SHOPS)


def test_each_series_gets_the_forecast_that_it_would_alone(shops):
    table = kb.forecast(shops, 3, by="shop")
    assert list(table) == ["shop", "month", "mean", "std", "lower", "upper", "median"]
    south = shops[shops["shop"] == "south"]
    alone = kb.Forecaster().fit(south["month"], south["sales"]).forecast(3)
    assert_allclose(table[table["shop"] == "south"][alone.columns], alone)
    assert_allclose(table["mean"], np.repeat([100, 900], 3), atol=8)


def test_several_series_are_not_pooled_unasked(shops):
    with pytest.raises(ValueError, match="--by shop"):
        kb.forecast(shops, 3)
    both = pd.concat([shops.assign(item="tea"), shops.assign(item="rice")], ignore_index=True)
    with pytest.raises(ValueError, match="--by shop --by item"):
        kb.forecast(both, 3, target="sales", by="shop")
    by = both[["shop", "item"]]
    assert "over 4 series" in str(
        kb.backtest(kb.Forecaster(), both["month"], both["sales"], None, 2, 1, by=by)
    )


def test_one_bad_series_does_not_stop_the_rest(shops):
    table = pd.concat([shops[:2].assign(shop="new"), shops])
    with pytest.warns(UserWarning, match="1 of 3 series failed.*'new'.*4 or more"):
        found = kb.forecast(table, 2, "month", "sales", "shop")
    assert found["shop"].tolist() == ["north"] * 2 + ["south"] * 2
    assert list(found.attrs["failures"]) == ["new"]


def test_dask_gives_the_same_numbers(shops):
    from distributed import Client

    expected = kb.forecast(shops, 2, by="shop", n_jobs=1)
    with Client(processes=False, dashboard_address=None), joblib.parallel_config("dask"):
        assert_frame_equal(kb.forecast(shops, 2, by="shop"), expected, check_exact=True)


def test_backtests_are_pooled_over_series(shops):
    def run(table, **options):
        return kb.backtest(kb.Forecaster(), table["month"], table["sales"], None, 3, 2, **options)

    pooled = run(shops, by=shops["shop"])
    each = [run(rows).summary["mase"] for _, rows in shops.groupby("shop")]
    assert_allclose(pooled.summary["mase"], np.mean(each, axis=0))
    assert_allclose(pooled.predictions["observed"], shops["sales"][pooled.predictions["row"]])
    assert "lowest MASE" in pooled.verdict


def test_the_command(tmp_path, capsys):
    command = ["forecast", str(SHOPS), "--horizon", "2", "--out", str(tmp_path)]
    assert main(command) == 1
    assert "--by shop" in capsys.readouterr().err
    assert main([*command, "--by", "shop", "--backtest", "2"]) == 0
    assert "Pooled over 2 series" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "forecast.csv")["shop"].nunique() == 2
