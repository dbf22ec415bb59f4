import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kernelbench.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, wave):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"y": wave[1], "a": wave[0][:, 0], "b": wave[0][:, 1]}).to_csv(
        "table.csv", index=False
    )
    return tmp_path


def test_compare_needs_no_arguments(capsys, folder):
    assert main(["compare", "--model", "mean", "--model", "linear"]) == 0
    assert "linear predicts better than mean" in capsys.readouterr().out
    assert (
        folder / "kernelbench-results/compare-diabetes-progression/predicted_vs_observed.png"
    ).exists()


def test_compare_prints_only_json(capsys, folder):
    assert (
        main(
            [
                "compare",
                "table.csv",
                "--target",
                "y",
                "--drop",
                "b",
                "--folds",
                "2",
                "--json",
                "--out",
                "o",
            ]
        )
        == 0
    )
    printed = json.loads(capsys.readouterr().out)
    assert printed["models"]["gp"]["rmse"] < 0.6 * printed["models"]["mean"]["rmse"]
    assert printed["inputs"] == ["a"]
    assert not (folder / "o" / ".unfinished").exists()


def test_a_named_data_set_brings_its_target_inputs_and_order(data, capsys, monkeypatch):
    monkeypatch.setenv("KERNELBENCH_DATA", str(data))
    assert main(["compare", "istanbul", "--model", "mean", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["target"], "ISE_USD" in printed["inputs"]) == ("ISE", False)
    assert "time order" in printed["notes"][1]


def test_forecast(capsys, folder, rng):
    months, x = pd.date_range("2020-01-01", periods=50, freq="MS"), rng.normal(size=50)
    y = np.where(np.arange(50) < 48, 3 * x + rng.normal(0, 0.01, 50), np.nan)
    pd.DataFrame({"month": months, "x": x, "y": y}).to_csv("series.csv", index=False)
    assert (
        main(
            [
                "forecast",
                "series.csv",
                "--horizon",
                "2",
                "--covariate",
                "x",
                "--backtest",
                "2",
                "--out",
                "o",
            ]
        )
        == 0
    )
    assert "Conditional forecast of y" in capsys.readouterr().out
    table = pd.read_csv("o/forecast.csv")
    assert table["month"].tolist() == ["2024-01-01", "2024-02-01"]
    assert table["mean"].tolist() == pytest.approx(3 * x[48:], abs=0.05)
    assert {"forecast.png", "components.pdf", "backtest.png"} <= {
        path.name for path in (folder / "o").iterdir()
    }


def test_inspect(capsys):
    assert main(["inspect", "table.csv"]) == 0
    assert "80 rows × 3 columns" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare", "absent.csv"], "neither a file"),
        (["compare", "table.csv", "--target", "z"], "no column 'z'"),
        (["compare", "table.csv", "--model", "svm"], "not one of the models"),
        (["compare", "table.csv", "--out", "table.csv"], "not a folder"),
        (["compare", "--folds", "many"], "--folds"),
        (["forecast", "table.csv"], "--horizon"),
    ],
)
def test_errors_are_one_line(arguments, cause, capsys):
    assert main(arguments) != 0
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert cause in printed.err


def test_import_and_help_load_nothing_heavy():
    code = "import sys; from kernelbench.cli import main; main(['--help']); "
    code += "print({'numpy', 'torch'} & set(sys.modules))"
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert printed.stdout.endswith("set()\n")
