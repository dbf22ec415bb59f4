"""Sharing the cores between thread pools, and running independent solves side by side.

torch, NumPy and SciPy each have a pool whose threads spin when they are idle. Work that alternates
between two pools can take ten times as long, so each piece of work leaves only one of them awake.
"""

import contextvars
import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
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
    share = torch.get_num_threads() // workers

    is_inference = torch.is_inference_mode_enabled()

    def run(item: Item) -> Result:
        with torch_threads(share), torch.inference_mode(is_inference):
            return function(item)

    with quiet_blas:
        pool, context = ThreadPoolExecutor(workers), contextvars.copy_context()
        context.run(progress.cancellation.set, cancelled)
        try:
            futures = [pool.submit(context.copy().run, run, item) for item in items]
            for future in as_completed(futures):
                future.result()
            return [future.result() for future in futures]
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


@cache
def _pools(kind: str) -> list:
    return ThreadpoolController().select(user_api=kind).lib_controllers


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit torch in the calling thread alone; ``torch.set_num_threads`` reaches new ones too."""
    before = torch.get_num_threads()  # This also makes torch set a new thread's limit, first.
    if count == before:
        yield
        return
    set_mkl_threads = _mkl_limiter()
    mkl_before = set_mkl_threads(count)
    for pool in _pools("openmp"):
        pool.set_num_threads(count)
    try:
        yield
    finally:
        set_mkl_threads(mkl_before)
        for pool in _pools("openmp"):
            pool.set_num_threads(before)


@cache
def _mkl_limiter() -> Callable[[int], int]:
    """torch links MKL in, where threadpoolctl cannot see it. Without MKL there is nothing to do."""
    return getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", int)


def _set_blas_threads(pool: Any, count: int) -> None:
    """Recent threadpoolctl ignores all other threads until the one that set a limit lets go."""
    pool.set_num_threads(count)
    if hasattr(pool, "clear_controlling_thread"):
        pool.clear_controlling_thread()


class _BlasLimit:
    """A context in which NumPy's and SciPy's BLAS have one thread.

    That limit is process-wide, so the first thread in sets it and the last one out lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._inside = Lock(), 0

    def __enter__(self) -> None:
        _limits_held.set(_limits_held.get() + 1)
        with self._lock:
            if not self._inside:
                own = (p for p in _pools("blas") if p.threading_layer == "pthreads")
                self._before = [(pool, pool.get_num_threads()) for pool in own]
                for pool, _ in self._before:
                    _set_blas_threads(pool, 1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        _limits_held.set(_limits_held.get() - 1)
        with self._lock:
            self._inside -= 1
            if not self._inside:
                for pool, count in self._before:
                    _set_blas_threads(pool, count)


quiet_blas = _BlasLimit()
_limits_held = contextvars.ContextVar("limits_held", default=0)


def _after_fork() -> None:
    """OpenMP would wait for ever for the parent's threads, so a child keeps to one of its own."""
    torch.set_num_threads(1)
    quiet_blas._lock = Lock()  # One of those threads may have held it.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def is_on_one_core() -> bool:
    """Whether the caller may mix NumPy's products with torch's, as neither would start threads."""
    return _limits_held.get() > 0 and torch.get_num_threads() == 1


@contextmanager
def one_core() -> Iterator[None]:
    """Keep the calling thread's work on one core, so that its rounding is always the same."""
    with torch_threads(1), quiet_blas:
        yield


#: Sharing fewer multiplications than this among cores gains little, and stalls if one is busy.
_SHARED_WORK = 1e8


def for_kernel_values(n_entries: int, n_columns: int) -> AbstractContextManager:
    """One core if there are few. A formula is taken to cost as much as 20 columns."""
    return one_core() if n_entries * (n_columns + 20) < _SHARED_WORK else nullcontext()


#: Below this many rows, handing a matrix from core to core costs more than sharing the work saves.
_ONE_CORE_ROWS = 700


@contextmanager
def for_factorising(n_rows: int) -> Iterator[None]:
    """Give the cores to SciPy's BLAS, which factorises; or only one, if torch has only one."""
    with ExitStack() as limits:
        if torch.get_num_threads() == 1 and not _factorising.get():
            limits.enter_context(quiet_blas)
        elif n_rows < _ONE_CORE_ROWS:
            limits.enter_context(one_core())
        else:
            limits.enter_context(torch_threads(1))
        limits.callback(_factorising.reset, _factorising.set(True))
        yield


_factorising = contextvars.ContextVar("factorising", default=False)
