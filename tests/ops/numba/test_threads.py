"""``parallel_for``, and the fallback to one thread under contention."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch

from textcrf_torch import TextDetector, ops
from textcrf_torch.ops.numba import threads
from textcrf_torch.ops.numba.compilation import register_task
from textcrf_torch.ops.numba.intrinsics.parallel import ThreadPool, parallel_for

needs_openmp = pytest.mark.skipif(threads.load_openmp() is None, reason="needs torch's OpenMP runtime")


@pytest.fixture
def scheduler(request, monkeypatch):
    """A fresh scheduler with two threads. The parameter "executor" hides OpenMP."""
    if getattr(request, "param", None) == "executor":
        monkeypatch.setattr(threads, "load_openmp", lambda: None)
    monkeypatch.setattr(threads, "_SCHEDULER", threads.Scheduler())
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield threads._SCHEDULER
    torch.set_num_threads(thread_count)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def get_pool_size():
    return ThreadPool.from_address(threads.select_thread_pool(1e9)).thread_count


@register_task
def count_call(index, counts, size):
    counts[index] += len(np.empty(size if index == 5 else 1, np.uint8))


@numba.njit(nogil=True)
def count_calls(pool, counts, size):
    parallel_for(pool, count_call, len(counts), (counts, size))


@pytest.mark.parametrize("scheduler", ["openmp", "executor"], indirect=True)
@pytest.mark.parametrize("task_count", [0, 1, 7, 1000])
def test_each_task_runs_once_and_a_failure_is_raised(scheduler, task_count):
    pool, counts = threads.select_thread_pool(1e9), np.zeros(task_count, int)
    count_calls(pool, counts, 1)
    assert counts.tolist() == [1] * task_count
    with pytest.raises(MemoryError):
        count_calls(pool, np.zeros(9, int), -1)


@pytest.mark.parametrize("scheduler", ["openmp", "executor"], indirect=True)
@torch.no_grad()
def test_thread_count_and_memory_format_change_no_result(scheduler, captioned, monkeypatch):
    monkeypatch.setattr(threads, "_MAX_LOSS_SECONDS", np.inf)
    detector, frames = TextDetector.pretrained(), captioned[0].repeat(2, 1, 3, 2)
    actual = detector(frames.contiguous(memory_format=torch.channels_last))
    torch.set_num_threads(1)
    expected = detector(frames.contiguous())
    assert expected.valid.any()
    torch.testing.assert_close(actual.quads, expected.quads, atol=1e-3, rtol=0)


def test_a_stalled_parallel_region_is_recorded_as_a_loss():
    elapsed = SimpleNamespace(seconds=0.0)

    @ctypes.CFUNCTYPE(None, ctypes.CFUNCTYPE(None, ctypes.c_void_p), ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    def run_with_stall(worker, job, thread_count, flags):
        worker(job)
        elapsed.seconds += 0.25

    get_time = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: elapsed.seconds)
    run_address, time_address = (ctypes.cast(f, ctypes.c_void_p).value for f in (run_with_stall, get_time))
    pool = ThreadPool(thread_count=2, run_parallel=run_address, get_time=time_address)
    count_calls(ctypes.addressof(pool), np.zeros(4, int), 1)
    assert pool.saved_seconds == -0.25


def test_backoff_grows_under_contention_and_resets_after_savings(scheduler, clock):
    def measure_serial_period():
        scheduler.pool.saved_seconds = -0.004
        start = clock.now
        while get_pool_size() == 1:
            clock.now += 0.01
        return clock.now - start

    assert get_pool_size() == 2
    assert [measure_serial_period() for _ in range(6)] == pytest.approx([0.03, 0.12, 0.48, 1.92, 2, 2], abs=0.011)
    scheduler.pool.saved_seconds = 1.0
    assert get_pool_size() == 2
    assert measure_serial_period() == pytest.approx(0.03, abs=0.011)


@needs_openmp
def test_contention_limits_torch_only_inside_the_context_and_the_thread(scheduler, clock):
    with ops.adapt_thread_count(), ThreadPoolExecutor(1) as executor:
        assert torch.get_num_threads() == 2
        scheduler.pool.saved_seconds = -0.004
        assert get_pool_size() == torch.get_num_threads() == 1
        assert executor.submit(torch.get_num_threads).result() == 2
    assert torch.get_num_threads() == 2
    with ops.adapt_thread_count():
        assert torch.get_num_threads() == 1
    clock.now += 1
    with ops.adapt_thread_count():
        assert get_pool_size() == torch.get_num_threads() == 2
