"""Iterator stages that overlap decoding, inference and writing, with bounded memory."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from typing import Any, NamedTuple


class _EndOfStream(NamedTuple):
    error: BaseException | None


def prefetch_items[T](items: Iterable[T], depth: int) -> Generator[T, None, None]:
    """Yield `items`, which a thread produces up to `depth` in advance. Its exception is raised in sequence."""
    buffer: queue.Queue[Any] = queue.Queue(depth)
    stop_event = threading.Event()

    def fill_buffer() -> None:
        try:
            for item in items:
                buffer.put(item)
                if stop_event.is_set():
                    return
            buffer.put(_EndOfStream(None))
        except BaseException as error:
            buffer.put(_EndOfStream(error))

    thread = threading.Thread(target=fill_buffer, daemon=True)
    thread.start()
    try:
        while not isinstance(item := buffer.get(), _EndOfStream):
            yield item
        if item.error is not None:
            raise item.error
    finally:
        # The caller may close the file next, so the thread must have stopped reading it.
        stop_event.set()
        while thread.is_alive():
            if not buffer.empty():
                buffer.get()
            thread.join(0.01)


def map_concurrently[T, U](function: Callable[[T], U], items: Iterable[T], pool: Executor, depth: int) -> Iterator[U]:
    """Yield `function(item)` in order, with up to `depth` calls pending. `Executor.map` would consume all items."""
    with closing(prefetch_items((pool.submit(function, item) for item in items), depth)) as futures:
        yield from (future.result() for future in futures)


def group_batches[T](items: Iterable[T], weight: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """Yield lists of consecutive items, each closed when its total `weight` reaches `limit`.

    If `items` raises an exception, the items before it are yielded first.
    """
    batch: list[T] = []
    total_weight = 0.0
    failure = None
    try:
        for item in items:
            batch.append(item)
            total_weight += weight(item)
            if total_weight >= limit:
                yield batch
                batch, total_weight = [], 0.0
    except Exception as error:
        failure = error
    if batch:
        yield batch
    if failure:
        raise failure
