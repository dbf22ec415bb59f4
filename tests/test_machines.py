"""Clusters, forked workers and runs that meet each other. Most need a process of their own."""

import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernelbench as kb
from kernelbench import files, memory, plotting
from kernelbench.cli import main
from kernelbench.plotting import fonts

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
GB = 2**30
START = """
import numpy as np, kernelbench as kb
X = np.random.default_rng(0).normal(size=(900, 3))
y = np.sin(X[:, 0]) + X[:, 1] / 10
"""


def run(script):
    threads = {f"{name}_NUM_THREADS": "2" for name in ("OMP", "OPENBLAS", "MKL")}
    command = [sys.executable, "-c", START + textwrap.dedent(script)]
    done = subprocess.run(
        command, env=os.environ | threads, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_read_only_install_and_home():
    # Permissions do not bind root, so numba's own test of each folder is made to fail.
    done = run("""
        from numba.core import caching
        def refuse(self):
            raise PermissionError
        caching._CacheLocator.ensure_cache_path = refuse
        kb.SVR
        from kernelbench.linalg import vectors
        print(vectors.inner(np.ones(3), np.ones(3)))
    """)
    assert done.stdout == "3.0\n"
    assert done.stderr.count("Set NUMBA_CACHE_DIR") == 1


@linux
def test_forked_workers_after_a_fit_and_compiling_before_threads():
    done = run("""
        import multiprocessing, threading, torch
        from numba.core.dispatcher import Dispatcher

        in_workers, compile = [], Dispatcher.compile
        def watched(self, signature):
            if threading.current_thread() is not threading.main_thread():
                in_workers.append(self.py_func.__name__)
            return compile(self, signature)
        Dispatcher.compile = watched
        many = np.random.default_rng(1).normal(size=(3000, 3))
        kb.SVC().fit(many, np.digitize(many[:, 0], [-1, -0.5, 0, 0.5, 1]))
        print(in_workers)

        def work(_):
            torch.ones(1000, 1000).exp().sum()
            gp = kb.GPRegressor("rbf", 0.1, optimize=False).fit(X, y)
            return [kb.SVR().fit(X, y).predict(X).sum(), gp.predict(X, True)[1].sum()]

        expected = work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            found = pool.map_async(work, range(2)).get(60)
        print(np.allclose(found, expected), torch.get_num_threads())
    """)
    assert done.stdout.split("\n")[:2] == ["[]", f"True {min(2, os.cpu_count())}"]


def test_thread_limits_apply_in_workers_and_are_lifted():
    done = run(
        """
        import joblib, threadpoolctl, torch
        from sklearn.dummy import DummyRegressor
        from sklearn.model_selection import cross_val_score

        def counts():
            pools = threadpoolctl.threadpool_info()
            return [torch.get_num_threads(), *(pool["num_threads"] for pool in pools)]

        class Watcher(DummyRegressor):
            def fit(self, X, y):
                seen.update(counts())
                return super().fit(X, y)

        gp, seen = kb.GPRegressor("rbf", hyperparameters="mode"), set()
        kb.compare  # Loads cvxopt, which has a pool too.
        before = counts()
        with joblib.parallel_config("threading"):
            cross_val_score(gp, X[:60], y[:60], n_jobs=2)
        gp.fit(X[:60], y[:60])
        kb.compare(X[:60], y[:60], [Watcher()], n_jobs=2)
        print(seen, counts() == before)
        """,
    )
    assert done.stdout == "{1} True\n"


@linux
@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_ulimit_is_seen(kind):
    import resource

    import psutil

    used = psutil.Process().memory_info()
    limit, before = getattr(resource, kind), resource.getrlimit(getattr(resource, kind))
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    gp = kb.GPRegressor()
    resource.setrlimit(
        limit, ((used.vms if kind == "RLIMIT_AS" else used.data) + 2 * GB, before[1])
    )
    try:
        with pytest.raises(MemoryError, match=r"needs 3\.\d GB of memory, but [12]\.\d GB"):
            gp.fit(X, X[:, 0])
    finally:
        resource.setrlimit(limit, before)


@pytest.mark.parametrize(
    ("membership", "root", "names", "unlimited", "prefix"),
    [
        ("0::/slurm/job/step/task", "", ("memory.max", "memory.current"), "max", ""),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job/step/task\n0::/",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
            2**63 - 4096,
            "total_",
        ),
    ],
)
def test_a_limit_on_an_outer_cgroup_is_seen(
    membership, root, names, unlimited, prefix, tmp_path, monkeypatch
):
    (tmp_path / "self").write_text(membership + "\n")
    for group, limit in (("slurm", unlimited), ("slurm/job", GB), ("slurm/job/step", unlimited)):
        (folder := tmp_path / root / group).mkdir(parents=True)
        (folder / names[0]).write_text(f"{limit}\n")
        (folder / names[1]).write_text(f"{GB * 3 // 4}\n")
        (folder / "memory.stat").write_text(f"anon 5\n{prefix}inactive_file {GB // 4}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    with pytest.raises(MemoryError, match=r"needs 1\.0 GB of memory, but 512\.0 MB is available"):
        memory.require(GB, "This")


def test_a_second_run_into_one_folder_is_refused_and_a_killed_one_frees_it(tmp_path, capsys):
    script = f"""
from pathlib import Path
from kernelbench.files import OutputFolder
with OutputFolder(Path({str(tmp_path)!r})).locked():
    print(flush=True)
    input()
"""
    (fold := tmp_path / ".unfinished" / "fold-other.json").parent.mkdir()
    fold.write_text("{}")
    arguments = ["compare", "--model", "mean", "--out", str(tmp_path)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        status = main(arguments)
        other.kill()
    assert (status, fold.exists()) == (1, True)
    assert "Another run is writing" in capsys.readouterr().err
    assert main(arguments) == 0


@pytest.mark.parametrize("steps", range(16))
def test_a_kill_at_any_step_never_mixes_two_runs(steps, tmp_path, monkeypatch):
    def contents(run):
        return dict.fromkeys([f"{run}.png", "a.csv", "report.html"], run.encode())

    def dying(action):
        def counted(*arguments, **options):
            if next(remaining, None) is None:
                raise KeyboardInterrupt
            return action(*arguments, **options)

        return counted

    def visible():
        return {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}

    folder, remaining = files.OutputFolder(tmp_path), iter(range(steps))
    folder.write(contents("old"))
    with (
        monkeypatch.context() as patch,
        pytest.raises(KeyboardInterrupt) if steps < 14 else patch.context(),
    ):
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, dying(getattr(Path, name)))
        folder.write(contents("new"), replacing=["old.png"])
    assert len(set(visible().values())) <= 1
    assert "report.html" not in visible() or visible() in (contents("old"), contents("new"))
    folder.write(contents("next"), replacing=["old.png", "new.png"])
    assert visible() == contents("next")


def test_an_emptied_checkpoint_is_run_again(wave, tmp_path):
    first = kb.compare(*wave, ["linear"], checkpoint=tmp_path)
    next(tmp_path.glob("fold-*.json")).write_text("")
    again = kb.compare(*wave, ["linear"], checkpoint=tmp_path)
    assert "Resumed: 4 of 5" in again.notes[-1]
    assert again.predictions.equals(first.predictions)


def test_control_characters_and_chinese_in_names_stay_text(wave, tmp_path, capsys):
    X, y = wave
    table = pd.DataFrame({"温度": X[:, 0], "a\x1b[2Jb": X[:, 1], "产量\x1b[31m": y})
    table.to_csv(path := tmp_path / "names.csv", index=False)
    with warnings.catch_warnings(action="default"):
        assert main(["compare", str(path), "--model", "linear", "--out", str(tmp_path / "o")]) == 0
        assert main(["compare", str(path), "--target", "other"]) == 1
    printed, errors = capsys.readouterr()
    latex = (tmp_path / "o" / "summary.tex").read_text(encoding="utf-8")
    assert "\x1b" not in printed + errors + latex
    assert "产量" in printed
    assert latex.startswith("% Some names may need XeLaTeX")
    assert errors.count("warning:") == (fonts._family_with(ord("温")) is None)


def test_a_letter_is_drawn_from_any_font_that_has_it():
    # matplotlib brings STIX, which has this letter; its default font does not.
    figure, (ax,) = plotting.panels()
    plotting.samples(pd.Series([1, 2], name="ℊ"), [1, 2], ax=ax)
    with warnings.catch_warnings(action="error"):
        plotting.render(figure)
    assert len(ax.xaxis.label.get_fontfamily()) == 2


def test_a_band_without_the_noise_says_so(wave):
    X, y = wave[0][:, :1], wave[1]
    gp = kb.GPRegressor("rbf", optimize=False).fit(X, y, np.linspace(0.1, 0.2, len(y)))
    ax = plotting.fit(gp, X, y, ax=plotting.panels()[1][0])
    assert "±2σ without noise" in ax.get_legend_handles_labels()[1]
