import itertools
import threading

from textcrf_torch.cli.runner.concurrency import EndOfSource, map_sources


def test_sources_run_concurrently_and_fail_independently():
    barrier = threading.Barrier(3, timeout=60)

    def produce_items(source):
        barrier.wait()
        yield from range(20)
        if source == "b":
            raise ValueError("damaged")

    results = list(map_sources(list("abcdef"), produce_items, 3))
    for source in "abcdef":
        end = EndOfSource("ValueError: damaged" if source == "b" else None)
        assert [item for name, item in results if name == source] == [*range(20), end]


def test_closing_stops_every_worker():
    active = set()

    def produce_items(source):
        try:
            active.add(source)
            yield from itertools.count()
        finally:
            active.remove(source)

    results = map_sources(list("abcd"), produce_items, 2)
    next(results)
    assert active
    results.close()
    assert not active
