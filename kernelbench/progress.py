"""Progress of long work: shown on a terminal, and the place where worker threads are stopped."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Lock, Timer

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

#: Work that ends sooner than this shows nothing.
QUIET_SECONDS = 2.0

_outermost: ContextVar["Task | None"] = ContextVar("outermost", default=None)
#: Set for worker threads, which Ctrl-C does not reach.
cancellation: ContextVar["Signal | None"] = ContextVar("cancellation", default=None)


class Signal(Event):
    """Tells worker threads to stop, on leaving its context or when their own caller is told."""

    def __init__(self) -> None:
        super().__init__()
        self._outer = cancellation.get()

    def is_set(self) -> bool:
        return super().is_set() or (self._outer is not None and self._outer.is_set())

    def __enter__(self) -> "Signal":
        return self

    def __exit__(self, *error: object) -> None:
        self.set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Signal, ()  # Other processes are stopped by whatever started them.


class Task:
    """One piece of work, with an optional number of steps."""

    def __init__(self, title: str, total: int | None, visible: bool) -> None:
        self._total, self._lock, self._closed = total, Lock(), False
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
            self._timer = Timer(QUIET_SECONDS, self._show)
            self._timer.start()

    def advance(self, steps: int = 1) -> None:
        if self._display is not None:
            self._display.advance(self._id, steps)
            done = self._display.tasks[0].completed
            self._display.update(self._id, detail=f"{done:.0f} of {self._total}")
        checkpoint()

    def describe(self, detail: str) -> None:
        if self._display is not None and self._total is None:
            self._display.update(self._id, detail=detail)

    def _show(self) -> None:
        with self._lock:
            if self._display is not None and not self._closed:
                self._display.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._display is not None:
                self._timer.cancel()
                if self._display.live.is_started:
                    self._display.stop()


def checkpoint() -> None:
    """Called often from long loops."""
    if (cancelled := cancellation.get()) and cancelled.is_set():
        raise KeyboardInterrupt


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


@contextmanager
def in_background(stop: Signal) -> Iterator[None]:
    """For work on behalf of a task elsewhere: it shows nothing itself, and ends at the signal."""
    outermost = _outermost.set(_outermost.get() or Task("", None, visible=False))
    cancelled = cancellation.set(stop)
    try:
        yield
    finally:
        cancellation.reset(cancelled)
        _outermost.reset(outermost)
