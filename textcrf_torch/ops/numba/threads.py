"""Choosing the threads for a kernel: torch's thread count, or one thread while the cores are contended.

OpenMP threads spin at barriers, so one descheduled thread stalls each parallel region for a scheduler time slice.
``parallel_for`` measures how much time its threads save. When that balance turns negative, the calling thread runs
serially, and retries with exponential backoff.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache

import torch

from textcrf_torch.ops import torch_internals
from textcrf_torch.ops.numba.intrinsics.parallel import ThreadPool

_MIN_PARALLEL_NANOSECONDS = 20_000  # Shorter work finishes before another thread could start.
_MAX_LOSS_SECONDS = 0.001  # Above the cost of waking threads; below a scheduler time slice.
_MAX_CREDIT_SECONDS = 0.01  # Savings that may offset an isolated stall.
_MIN_BACKOFF_SECONDS = 0.03
_MAX_BACKOFF_SECONDS = 2.0
_BACKOFF_FACTOR = 4

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_SERIAL_POOL = ThreadPool(thread_count=1)
_SERIAL_POOL_ADDRESS = ctypes.addressof(_SERIAL_POOL)


@cache
def load_openmp() -> ctypes.CDLL | None:
    """Return torch's OpenMP runtime on Linux. Its threads spin between operators and would starve a second pool."""
    if sys.platform != "linux":
        return None
    symbols = ctypes.CDLL(None)
    return symbols if hasattr(symbols, "GOMP_parallel") else None


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return one executor per process, because a fork inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="textcrf")


@ctypes.CFUNCTYPE(None, _Worker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
def _run_in_executor(worker: Callable[[int], None], job: int, thread_count: int, flags: int) -> None:
    """Substitute for ``GOMP_parallel``. It never waits for a thread that has not started."""
    futures = [_get_executor(os.getpid()).submit(worker, job) for _ in range(thread_count - 1)]
    worker(job)
    wait([future for future in futures if not future.cancel()])


class Scheduler(threading.local):
    """The thread pool and the contention state of one calling thread."""

    def __init__(self) -> None:
        openmp = load_openmp()
        functions = (openmp.GOMP_parallel, openmp.omp_get_thread_num, openmp.omp_get_wtime) if openmp else ()
        addresses = (ctypes.cast(function, ctypes.c_void_p).value for function in functions or [_run_in_executor])
        self.pool = ThreadPool(1, *addresses)
        self.backoff_seconds = _MIN_BACKOFF_SECONDS
        self.retry_time = 0.0
        self.is_adapting = False  # Whether contention also limits torch's operators.

    def is_contended(self) -> bool:
        """Update the backoff from the pool's timing, and return whether to run serially now."""
        saved_seconds = self.pool.saved_seconds
        if saved_seconds < -_MAX_LOSS_SECONDS:
            self.pool.saved_seconds = 0
            self.retry_time = time.monotonic() + self.backoff_seconds
            self.backoff_seconds = min(_BACKOFF_FACTOR * self.backoff_seconds, _MAX_BACKOFF_SECONDS)
        elif saved_seconds > _MAX_CREDIT_SECONDS:
            self.pool.saved_seconds = _MAX_CREDIT_SECONDS
            self.backoff_seconds = _MIN_BACKOFF_SECONDS
        return time.monotonic() < self.retry_time


_SCHEDULER = Scheduler()


def _set_local_thread_count(thread_count: int) -> None:
    """Unlike ``torch.set_num_threads``, this affects only the calling thread and keeps oneDNN's primitive cache."""
    if openmp := load_openmp():
        openmp.omp_set_num_threads(thread_count)
        torch_internals.set_local_mkl_thread_count(thread_count)


def select_thread_pool(nanoseconds: float) -> int:
    """Return the address of the ``ThreadPool`` for work that takes one thread about ``nanoseconds``.

    The pool has all of torch's threads or one, because OpenMP terminates the threads that a smaller team omits.
    """
    if nanoseconds < _MIN_PARALLEL_NANOSECONDS or (thread_count := torch.get_num_threads()) == 1:
        return _SERIAL_POOL_ADDRESS
    if _SCHEDULER.is_contended():
        if _SCHEDULER.is_adapting:
            _set_local_thread_count(1)
        return _SERIAL_POOL_ADDRESS
    pool = _SCHEDULER.pool
    pool.thread_count = thread_count
    return ctypes.addressof(pool)


@contextmanager
def adapt_thread_count() -> Iterator[None]:
    """Return a context in which torch's operators also use one thread while the cores are contended.

    It affects only the calling thread, and restores the thread count on exit.
    """
    thread_count = torch.get_num_threads()
    if thread_count == 1 or _SCHEDULER.is_adapting:
        yield
        return
    _SCHEDULER.is_adapting = True
    try:
        if _SCHEDULER.is_contended():
            _set_local_thread_count(1)
        yield
    finally:
        _SCHEDULER.is_adapting = False
        if torch.get_num_threads() != thread_count:
            _set_local_thread_count(thread_count)
