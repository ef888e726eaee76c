"""Splitting concatenated MPEG-TS recordings where the video PID changes.

PyAV discards the packets of a stream that first appears after the header, so each part needs its own demuxer.
"""

import mmap
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, groupby, islice
from pathlib import Path

# A TS header with payload_unit_start_indicator and the PID, an optional adaptation field, and a video PES start code.
_VIDEO_PES_START = re.compile(rb"\x47([\x40-\x5f].)(?:[\x10-\x1f]|[\x30-\x3f].{1,180}?)\0\0\x01[\xe0-\xef]", re.DOTALL)
_PAT_START = b"\x47\x40\x00"
_MAX_CHUNK_SIZE = 1 << 20
_WINDOW_LENGTH = 24  # PES packets. Concurrent programs interleave within this distance.
_MAX_PAT_DISTANCE = 64 * 188  # Bytes from a recording's first program association table to its first video packet.


class ChunkReader:
    """A non-seekable binary file over an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = memoryview(b"")

    def read(self, size: int) -> bytes:
        buffer = self._buffer or memoryview(next(self._chunks, b""))
        self._buffer = buffer[size:]
        return bytes(buffer[:size])


def split_transport_stream(path: Path) -> Iterator[ChunkReader]:
    """Yield a file object for each part, scanning only as far as the parts are read. Read them in order."""
    with path.open("rb") as file:
        # Not closed explicitly: a suspended regular expression scan holds a buffer export.
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for _, spans in groupby(_iter_spans(data), key=lambda span: span[0]):
            yield ChunkReader(
                data[offset : min(offset + _MAX_CHUNK_SIZE, stop)]
                for _, start, stop in spans
                for offset in range(start, stop, _MAX_CHUNK_SIZE)
            )


def _iter_spans(data: mmap.mmap) -> Iterator[tuple[int, int, int]]:
    """Yield consecutive `(part_index, start, stop)` byte ranges. A part ends where every video PID is replaced."""
    packets = ((match.start(), match[1]) for match in _VIDEO_PES_START.finditer(data))
    following = deque(islice(packets, _WINDOW_LENGTH))
    preceding_pids: deque[bytes] = deque(maxlen=_WINDOW_LENGTH)
    part_index = start = 0
    for packet in chain(packets, [None] * len(following)):
        position, pid = following[0]
        is_boundary = bool(preceding_pids) and all(other not in preceding_pids for _, other in following)
        if is_boundary:
            table_position = data.rfind(_PAT_START, max(start, position - _MAX_PAT_DISTANCE), position)
            position = position if table_position < 0 else table_position
        yield part_index, start, position
        part_index += is_boundary
        start = position
        preceding_pids.append(pid)
        following.popleft()
        if packet:
            following.append(packet)
    yield part_index, start, len(data)
