import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from textcrf_torch.media.streams import group_batches, map_concurrently, prefetch_items


def test_items_before_an_exception_are_yielded():
    def generate_items():
        yield from range(5)
        raise OSError("read error")

    batches = []
    with pytest.raises(OSError, match="read error"):
        batches.extend(prefetch_items(group_batches(generate_items(), lambda _: 1, 2), 1))
    assert batches == [[0, 1], [2, 3], [4]]


def test_closing_stops_the_producer():
    counter = itertools.count()
    stream = prefetch_items(counter, 2)
    next(stream)
    stream.close()
    assert next(counter) <= 5


def test_map_concurrently_preserves_order_with_bounded_prefetch():
    later_call_started, numbers = threading.Event(), itertools.count()

    def compute_square(number):
        assert later_call_started.wait(30) if number == 0 else not later_call_started.set()
        return number**2

    with ThreadPoolExecutor(2) as pool, closing(map_concurrently(compute_square, numbers, pool, 2)) as squares:
        assert list(itertools.islice(squares, 5)) == [0, 1, 4, 9, 16]
    assert next(numbers) < 10
