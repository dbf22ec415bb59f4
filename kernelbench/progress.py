"""Progress of long work: shown on a terminal, and the place where worker threads are stopped."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

#: Work that ends sooner than this shows nothing.
QUIET_SECONDS = 2.0

_outermost: ContextVar["Task | None"] = ContextVar("outermost", default=None)
#: Set for worker threads, which Ctrl-C does not reach.
cancellation: ContextVar[Event | None] = ContextVar("cancellation", default=None)


class Task:
    """One piece of work, with an optional number of steps."""

    def __init__(self, title: str, total: int | None, visible: bool) -> None:
        self._started, self._total = time.monotonic(), total
        self._display = None
        if visible:
            self._display = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TextColumn("{task.fields[detail]}", markup=False),
                TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._id = self._display.add_task(title, total=total, detail="")

    def advance(self) -> None:
        if self._display is not None:
            self._display.advance(self._id)
            done = self._display.tasks[0].completed
            self._display.update(self._id, detail=f"{done:.0f} of {self._total}")
        checkpoint()

    def describe(self, detail: str) -> None:
        if self._display is not None and self._total is None:
            self._display.update(self._id, detail=detail)

    def show_if_slow(self) -> None:
        if self._display is not None and time.monotonic() - self._started >= QUIET_SECONDS:
            self._display.start()

    def close(self) -> None:
        if self._display is not None and self._display.live.is_started:
            self._display.stop()


def checkpoint() -> None:
    """Called often from long loops."""
    if (cancelled := cancellation.get()) and cancelled.is_set():
        raise KeyboardInterrupt
    if outermost := _outermost.get():
        outermost.show_if_slow()


def report(detail: str) -> None:
    """Say how far a task that has no count of steps has come."""
    if outermost := _outermost.get():
        outermost.describe(detail)
    checkpoint()


@contextmanager
def task(title: str, total: int | None = None) -> Iterator[Task]:
    """Track some work. Of nested tasks only the outermost is shown."""
    outermost = _outermost.get()
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    current = Task(title, total, visible=outermost is None and on_terminal)
    token = _outermost.set(outermost or current)
    try:
        yield current
    finally:
        _outermost.reset(token)
        current.close()
