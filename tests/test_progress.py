import io
import threading
import time

import pytest
import torch
from numpy.testing import assert_allclose

import kernelbench as kb
from kernelbench import progress
from kernelbench.linalg import threads


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_only_the_outermost_task_shows_and_only_on_a_terminal(stream, shown, monkeypatch):
    monkeypatch.setattr("sys.stderr", output := stream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.task("Outer") as outer, progress.task("Inner"):
        progress.report("[gap] 1e-3")
        if shown:
            outer._timer.join()
    assert [text in output.getvalue() for text in ("Outer", "[gap] 1e-3", "Inner")] == [
        shown,
        shown,
        False,
    ]


@pytest.mark.usefixtures("two_threads")
def test_an_interrupt_stops_the_other_workers():
    started, ended = threading.Event(), []

    def work(item):
        if not item:
            started.wait(30)
            raise KeyboardInterrupt
        started.set()
        for _ in range(3000):
            progress.checkpoint()
            time.sleep(0.01)
        ended.append(item)

    with pytest.raises(KeyboardInterrupt):
        threads.map_in_threads(work, [0, 1])
    assert not ended


@pytest.mark.usefixtures("two_threads")
def test_threaded_pairs_equal_serial_ones(wave):
    X, y = wave[0], wave[1].round()
    threaded = kb.SVC().fit(X, y)
    assert torch.get_num_threads() == 2
    with threads.one_core():
        assert threads.worker_count(9) == 1
        assert_allclose(kb.SVC().fit(X, y).dual_coef_, threaded.dual_coef_, atol=1e-9)
