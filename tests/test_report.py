import re
import shutil
import subprocess
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelbench as kb
from kernelbench.study import numbers, report

LONG = "gp:" + " + ".join(["matern(1.5)", "rational_quadratic", "linear"])


@pytest.fixture(scope="module")
def result():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"area": random.uniform(1e5, 9e5, 60), "kind": random.choice(["a", "b"], 60)})
    y = pd.Series(X["area"] * random.lognormal(0, 0.1, 60), name="price_$")
    return kb.compare(X, y, ["mean", "linear", "svr", "gp", "svr_gp_kernel", LONG], 3)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (3984.2, 123, "3,980 ± 120"),
        (73938.4, 2345, "73,900 ± 2,300"),
        (1.02512, 0.0131, "1.025 ± 0.013"),
        (0.5, 0.0999, "0.50 ± 0.10"),
        (1.234e-7, 5.6e-9, "1.234 × 10⁻⁷ ± 0.056 × 10⁻⁷"),
        (0.25, 0, "0.250"),
        (2, np.nan, "2.00"),
    ],
)
def test_a_value_has_the_digits_that_its_error_allows(value, error, text):
    assert numbers.with_error(value, error) == text


@settings(deadline=None, derandomize=True)
@given(st.floats(1e-4, 1e8), st.sampled_from([1, -1]))
def test_three_digits_are_kept(size, sign):
    text = numbers.significant(sign * size)
    assert float(text.replace(",", "")) == pytest.approx(sign * size, rel=5.01e-3)
    assert "e" not in text


def test_the_verdict_leads_with_the_best_and_then_sets_svr_against_the_gp(result):
    first, second = result.verdict.split(". ")
    assert first.startswith(f"{result.summary['rmse'].idxmin()} has the lowest test RMSE")
    assert {"svr", "gp"} <= set(re.findall(r"\w+", second))
    assert not re.search(r"\de[+-]\d", str(result))


def test_the_report_explains_its_names_and_the_best_model(result, tmp_path):
    page = result.save(tmp_path).read_text()
    for term in (*result.summary.index, *result.table().columns):
        assert f"<dt>{term}</dt>" in page
    assert "<h2>Importance</h2>" in page
    assert "<h2>Effects</h2>" in page
    assert pd.read_csv(tmp_path / "importance.csv")["column"].tolist() == ["area", "kind"]
    assert result.fit().model == result._study.models[result.best].model


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_tables_fit_an_article(result, tmp_path):
    result.save(tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{summary}\input{differences}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log


def test_compared_panels_share_axes_and_their_labels_are_apart(result, monkeypatch):
    figures = []
    monkeypatch.setattr(kb.plotting, "render", lambda figure, kind: figures.append(figure))
    for name, panels in report._panels(result).items():
        report.figure_files(name, panels)
    for figure in figures[::2]:
        figure.draw_without_rendering()
        assert len({(ax.get_xlim(), ax.get_ylim()) for ax in figure.axes}) == 1
        for ax in figure.axes:
            boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
            assert all(left.x1 + 4 < right.x0 for left, right in pairwise(boxes))


def test_calibration_includes_svr_and_ends_at_the_coverage(result):
    ax = kb.plotting.calibration(result, ax=kb.plotting.panels()[1][0])
    curves = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert curves["svr"][-1] == pytest.approx(result.summary.loc["svr", "coverage"])
