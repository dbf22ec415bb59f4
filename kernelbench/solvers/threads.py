"""Running independent solves side by side, one core each."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401 (its BLAS must be loaded before pools are looked up)
import torch
from threadpoolctl import ThreadpoolController

from kernelbench import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

#: More workers than this mostly wait for the interpreter lock.
_MOST_WORKERS = 4


def worker_count(n_items: int) -> int:
    """Follows torch's thread count, and so ``OMP_NUM_THREADS`` and joblib's caps."""
    return max(1, min(torch.get_num_threads(), n_items, _MOST_WORKERS))


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[function(item) for item in items]``. An error or Ctrl-C stops all workers promptly."""
    workers = worker_count(len(items))
    if workers == 1:
        return [function(item) for item in items]
    cancelled = progress.Signal()
    context = contextvars.copy_context()
    context.run(progress.cancellation.set, cancelled)
    share = torch.get_num_threads() // workers
    pool = ThreadPoolExecutor(workers, initializer=_limit_this_thread, initargs=(share,))
    try:
        futures = [pool.submit(context.copy().run, function, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


@cache
def _pools(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)


class _QuietBlas:
    """A context in which NumPy's and SciPy's BLAS have one thread.

    SciPy's optimisers wake that pool for tiny solves, and it then spins on the cores that torch
    needs, at three times the cost. The limit is process-wide, so the last thread out lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._inside = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = _pools("blas").select(threading_layer="pthreads").limit(limits=1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


quiet_blas = _QuietBlas()


def _limit_this_thread(threads: int) -> Any:
    """OpenMP's limit belongs to the calling thread; ``torch.set_num_threads`` is process-wide."""
    torch.get_num_threads()  # torch sets a new thread's limit on first use, which must come first.
    return _pools("openmp").limit(limits=threads)


@contextmanager
def one_core() -> Iterator[None]:
    """Keep the calling thread's work on one core, so that its rounding is always the same."""
    with _limit_this_thread(1), quiet_blas:
        yield
