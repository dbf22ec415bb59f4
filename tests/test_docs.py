import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {
    page.name: examples
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (examples := EXAMPLE.findall(page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in PAGES[page]:
        exec(compile(example, page, "exec"), names)
    pyplot.close("all")
    assert "kb" in names


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    def run(script, *parts):
        monkeypatch.syspath_prepend(ROOT / "scripts")
        monkeypatch.setattr(sys, "argv", [script, *parts, "--out", str(tmp_path)])
        runpy.run_path(str(ROOT / "scripts" / script), run_name="__main__")
        return capsys.readouterr().out, {path.stem[:2] for path in tmp_path.glob("*.png")}

    return run


def test_svm_lab(lab):
    printed, figures = lab("svm_lab.py")
    assert "ρ = -7.952381" in printed
    assert figures == {f"A{number}" for number in range(1, 7)}


def test_regression_lab(lab, data, monkeypatch):
    monkeypatch.setenv("KERNELBENCH_DATA", str(data))
    printed, figures = lab("regression_lab.py")
    assert float(re.search(r"^ +SVR +\S+ +(\S+)$", printed, re.MULTILINE)[1]) < 3
    assert figures == {f"B{number}" for number in range(1, 9)}
