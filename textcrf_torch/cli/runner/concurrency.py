"""Parallelism across sources: worker threads in one process, and processes under torchrun."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

import torch
import torch.distributed as dist

from textcrf_torch.media.limits import MediaError

_DEFAULT_WORKER_RANGE = 2, 8
_BARRIER_TIMEOUT = timedelta(days=20)  # One rank's sources may take far longer than another's.


class EndOfSource(NamedTuple):
    """The sentinel that follows the last item of a source."""

    error: str | None = None


def describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, MediaError) else f"{type(error).__name__}: {error}"


def get_default_worker_count() -> int:
    """Return half of this process's CPU cores, within `_DEFAULT_WORKER_RANGE`."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    minimum, maximum = _DEFAULT_WORKER_RANGE
    return min(max(core_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) // 2, minimum), maximum)


def map_sources[T](
    sources: Sequence[str],
    produce: Callable[[str], Iterable[T]],
    worker_count: int = 1,
    cancelled: threading.Event | None = None,
) -> Generator[tuple[str, T | EndOfSource], None, None]:
    """Yield `(source, item)` for each item of `produce(source)`, then `(source, EndOfSource)`.

    An exception ends its source only. The items of one source are in order; those of different sources interleave.

    Args:
        worker_count: the number of sources in progress at once. At most twice as many items are buffered.
        cancelled: is set if the caller stops early, so that a long call of `produce` can return.
    """
    if min(worker_count, len(sources)) <= 1:
        for source in sources:
            yield from _iter_source(source, produce)
        return
    cancelled = cancelled or threading.Event()
    pending = iter(sources)  # A list iterator is safe to share between threads.
    results: queue.Queue[tuple[str, T | EndOfSource] | BaseException | None] = queue.Queue(worker_count)

    def run_worker() -> None:
        try:
            for source in pending:
                for result in _iter_source(source, produce):
                    if cancelled.is_set():
                        return
                    results.put(result)
        except BaseException as error:
            results.put(error)
        finally:
            results.put(None)

    active_count = min(worker_count, len(sources))
    for _ in range(active_count):
        threading.Thread(target=run_worker, daemon=True).start()
    try:
        while active_count:
            if (result := results.get()) is None:
                active_count -= 1
            elif isinstance(result, BaseException):
                raise result
            else:
                yield result
    finally:
        if active_count:
            cancelled.set()
        while active_count:  # No worker may write an output after the caller has released its lock.
            active_count -= results.get() is None


def _iter_source[T](source: str, produce: Callable[[str], Iterable[T]]) -> Iterator[tuple[str, T | EndOfSource]]:
    try:
        for item in produce(source):
            yield source, item
    except Exception as error:
        yield source, EndOfSource(describe_error(error))
    else:
        yield source, EndOfSource()


@contextmanager
def divide_torch_threads(worker_count: int) -> Iterator[None]:
    """Divide torch's intra-op threads among `worker_count` threads that start inside the block."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(max(thread_count // max(worker_count, 1), 1))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


class ProcessGroup(NamedTuple):
    """This process's position among those that torchrun started."""

    rank: int = 0
    world_size: int = 1

    def wait_for_ranks(self) -> None:
        if self.world_size > 1:
            dist.barrier()

    def run_on_first_rank(self, function: Callable[[], object]) -> None:
        """Call `function` on rank 0. If it raises `OSError` or `ValueError`, raise that on every rank."""
        errors: list[Exception | None] = [None]
        if self.rank == 0:
            try:
                function()
            except (OSError, ValueError) as error:
                errors[0] = error
        if self.world_size > 1:
            dist.broadcast_object_list(errors)
        if errors[0]:
            raise errors[0]


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield ProcessGroup()
        return
    store, rank, world_size = next(dist.rendezvous("env://", timeout=_BARRIER_TIMEOUT))
    # torchrun's store outlives a restart. Without a prefix, a rank can read a dead process's address and hang.
    store = dist.PrefixStore(f"attempt_{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=_BARRIER_TIMEOUT)
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
