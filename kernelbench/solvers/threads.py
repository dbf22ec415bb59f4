"""Running independent solves side by side, one core each."""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Event
from typing import TypeVar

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
    cancelled = Event()
    context = contextvars.copy_context()
    context.run(progress.cancellation.set, cancelled)
    share = torch.get_num_threads() // workers
    pool = ThreadPoolExecutor(workers, initializer=_limit_this_thread, initargs=(share,))
    try:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _limit_this_thread(threads: int) -> None:
    """OpenMP's limit belongs to the calling thread; ``torch.set_num_threads`` is process-wide."""
    torch.get_num_threads()  # torch sets a new thread's limit on first use, which must come first.
    _openmp().limit(limits=threads)
