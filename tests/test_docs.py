import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import kernelbench as kb

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
PAGES = {
    page.name: examples
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (examples := EXAMPLE.findall(page.read_text(encoding="utf-8")))
}
NUMBER = re.compile(r"-?\d+\.?\d*")


def numbers(text):
    """All but a table's last column if that is a time."""
    untimed = re.sub(r"(?m)(±.*) \S+$", r"\1", text)
    return [float(number) for number in NUMBER.findall(untimed)]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example, shown in PAGES[page]:
        exec(compile(example, page, "exec"), names)
        printed = capsys.readouterr().out
        if shown:
            assert NUMBER.sub("0", printed).split() == NUMBER.sub("0", shown).split()
            assert numbers(printed) == pytest.approx(numbers(shown), rel=0.03, abs=0.3)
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


def public_callables():
    """Each function, constructor and method in the manual, where it is first defined."""
    for home in (kb, kb.datasets, kb.kernels, kb.plotting):
        for thing in (getattr(home, name) for name in home.__all__):
            if inspect.isfunction(thing):
                yield thing
            elif inspect.isclass(thing) and not issubclass(thing, Exception):
                yield from [thing] * (thing is not kb.Comparison)
                for name, method in inspect.getmembers(thing, inspect.isfunction):
                    ours = method.__module__.startswith("kernelbench")
                    if ours and not name.startswith("_") and name not in FOR_SOLVERS:
                        yield getattr(thing, name)


#: A kernel's methods that only the solvers and GPyTorch call.
FOR_SOLVERS = (
    *("adapted", "bind", "diagonal", "embed", "features", "forward", "state_space", "walk"),
    "random_functions",
    *("register_constraint", "register_prior", "get_extra_state", "set_extra_state"),
)


def test_all_that_users_call_describes_its_parameters_and_result():
    faults = set()
    for thing in public_callables():
        doc, signature = inspect.getdoc(thing) or "", inspect.signature(thing)
        section = doc.partition("Parameters\n----------\n")[2]
        headings = (line.partition(":")[0] for line in section.splitlines() if line[:1] != " ")
        described = set(re.findall(r"\w+", " ".join(headings)))
        for name in signature.parameters.keys() - described - {"self"}:
            faults.add(f"{thing.__qualname__}: {name}")
        returns = inspect.isfunction(thing) and signature.return_annotation is not None
        if returns and "Returns\n-------" not in doc:
            faults.add(f"{thing.__qualname__}: its result")
    assert not faults
