import io
import json
import subprocess
import sys
from pathlib import Path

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


@pytest.fixture
def field(rng):
    table = pd.DataFrame({"site": rng.choice(["1", "2", "B"], 60), "rain": rng.uniform(0, 6, 60)})
    table["yield"] = np.sin(table["rain"]) + 3 * (table["site"] == "2") + rng.normal(0, 0.05, 60)
    table.loc[::15, "rain"] = np.nan, -999, np.nan, -999
    table.to_csv("field.csv", index=False)


@pytest.mark.usefixtures("field")
@pytest.mark.filterwarnings("ignore:Column .site. mixes")
def test_from_a_csv_with_text_and_gaps_to_predictions_in_a_new_process(folder):
    assert (
        main(["compare", "field.csv", "--missing", "-999", "--folds", "2", "--save", "m.kb"]) == 0
    )
    (folder / "new.csv").write_text("plot,Rain,site\n007,1.5,2\n008,-999,1\n009,30,1\n")
    command = [sys.executable, "-m", "kernelbench", "predict", "m.kb", "new.csv"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    table = pd.read_csv(io.StringIO(run.stdout), dtype={"plot": str})
    assert list(table) == ["plot", "Rain", "site", "prediction", "lower", "upper", "outside"]
    assert table["plot"].tolist() == ["007", "008", "009"]
    assert table["lower"][0] < 3 + np.sin(1.5) < table["upper"][0] < table["lower"][0] + 3
    assert table["outside"].notna().tolist() == [False, False, True]
    assert "1 of 3 rows lie outside" in run.stderr


@pytest.mark.usefixtures("field")
@pytest.mark.filterwarnings("ignore:Column .site. mixes")
def test_a_code_for_a_gap_must_be_settled_and_no_file_is_lost(capsys, folder):
    fit, before = ["fit", "field.csv", "--model", "linear", "--save"], Path("field.csv").read_text()
    assert main([*fit, "m.kb"]) == 1
    assert "--missing -999; if it is a real value, use --real -999" in capsys.readouterr().err
    assert main([*fit, "m.kb", "--real", "-999"]) == 0
    assert main([*fit, "field.csv", "--real", "-999"]) == 1
    assert main(["predict", "m.kb", "field.csv", "--out", "field.csv"]) == 1
    assert Path("field.csv").read_text() == before
    assert [main(["predict", "m.kb", "field.csv", "--out", "p.csv"]) for _ in range(2)] == [0, 0]
    assert main(["predict", "m.kb", "table.csv"]) == 1
    assert "no column 'site', 'rain'" in capsys.readouterr().err


@pytest.mark.filterwarnings("always:Row 1", r"always:\d of 3 rows")
def test_molecules_are_classified_with_no_code(capsys, folder):
    rings = ["c1ccccc1", "C1CC1", "C1CCC1", "C1CCCC1"]
    rows = [f"{r}{'C' * n}{end},{end}" for r in rings for n in range(1, 5) for end in "ON"]
    (folder / "known.csv").write_text("\n".join(["smiles,kind", *rows]))
    (folder / "new.csv").write_text("smiles\nC1CCCCCC1CCO\nC1C\nC1CCCCCC1CCN\n")
    assert (
        main(["compare", "known.csv", "--groups", "scaffold", "--folds", "2", "--save", "m.kb"])
        == 0
    )
    assert "each of 4 groups" in capsys.readouterr().out
    assert main(["predict", "m.kb", "new.csv"]) == 0
    printed = capsys.readouterr()
    table = pd.read_csv(io.StringIO(printed.out)).fillna({"prediction": ""})
    assert table["prediction"].tolist() == ["O", "", "N"]
    assert table["p(O)"][0] + table["p(N)"][0] == pytest.approx(1)
    assert "Row 1 " in printed.err
