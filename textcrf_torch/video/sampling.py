"""Choosing the frames to detect in, and detecting in them while the next ones are decoded."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from textcrf_torch.image_detection import BATCH_PIXELS, FrameLines, detect_lines
from textcrf_torch.media.frames import Frame, read_frames
from textcrf_torch.media.streams import group_batches, prefetch_items
from textcrf_torch.video.boxes import Box
from textcrf_torch.video.tracker_config import DEFAULT_CONFIG, TrackerConfig

Video = str | Path | Iterable[Frame]
"""A file, or frames from `read_frames` or from another decoder."""

RATE = 5.0
"""The default number of samples a second."""

_UNDETECTED_FRAME_WEIGHT = 0.25  # A frame between samples counts toward a batch only to bound the queues' memory.


class Zones(NamedTuple):
    """Boxes in fractions of the frame. A line counts if its center is in some `include`, if any, and no `exclude`."""

    include: Sequence[Box] = ()
    exclude: Sequence[Box] = ()

    def select_lines(self, lines: FrameLines, shape: tuple[int, ...]) -> FrameLines:
        """Return the `lines` that count, in a frame of `shape` `(H,W,...)`."""
        centers = (lines.quads.mean(1) / shape[1::-1])[:, None]

        def is_inside(zones: Sequence[Box]) -> np.ndarray:
            corners = np.reshape(zones, (-1, 2, 2))
            return ((corners[:, 0] <= centers) & (centers <= corners[:, 1])).all(2).any(1)

        keep = (is_inside(self.include) | (not self.include)) & ~is_inside(self.exclude)
        return lines.select_lines(keep)


EVERYWHERE = Zones()


class SampledFrame(NamedTuple):
    """A frame, whether the tracker uses it as a sample, and its lines if the detector ran on it."""

    frame: Frame
    sampled: bool
    lines: FrameLines | None


def count_frame_bytes(frame: Frame) -> int:
    """Return the size of a frame as RGB, without converting it."""
    return 3 * frame.height * frame.width


def sample_frames(
    video: Video,
    detector: torch.nn.Module,
    rate: float = RATE,
    zones: Zones = EVERYWHERE,
    *,
    every_frame: bool = False,
    strokes: bool = False,
    config: TrackerConfig = DEFAULT_CONFIG,
) -> Iterator[SampledFrame]:
    """Yield every frame, with its lines if it is sampled or `every_frame` is set.

    Args:
        rate: Samples a second, at least 1.
        strokes: Whether the lines come with a stroke mask.
        config: The tracker's, for its `max_buffer_bytes`.
    """
    if not rate >= 1:
        raise ValueError(f"Expected rate >= 1, since the frames between samples are buffered; got {rate}.")
    frames = read_frames(video) if isinstance(video, str | Path) else video

    def get_weight(item: tuple[Frame, bool]) -> float:
        frame, sampled = item
        return frame.height * frame.width * (1 if sampled or every_frame else _UNDETECTED_FRAME_WEIGHT)

    def detect_batches() -> Generator[list[SampledFrame], None, None]:
        marked = mark_samples(frames, rate, config.max_buffer_bytes // 3)
        with closing(prefetch_items(group_batches(marked, get_weight, BATCH_PIXELS), 1)) as batches:
            for batch in batches:
                items = [SampledFrame(frame, sampled, None) for frame, sampled in batch]
                indices = [index for index, item in enumerate(items) if item.sampled or every_frame]
                results = detect_lines(detector, [items[i].frame.pixels for i in indices], strokes=strokes, grow=True)
                for index, lines in zip(indices, results, strict=True):
                    items[index] = items[index]._replace(lines=zones.select_lines(lines, items[index].frame.shape))
                yield items

    with closing(detect_batches()) as source, closing(prefetch_items(source, 1)) as batches:
        for batch in batches:
            yield from batch


def mark_samples(frames: Iterable[Frame], rate: float, max_interval_bytes: int) -> Iterator[tuple[Frame, bool]]:
    """Yield each frame with whether it is a sample.

    A sample is visible at a multiple of `1 / rate` seconds, or keeps the frames since the previous sample within
    `max_interval_bytes`.
    """
    previous_tick = -math.inf
    interval_bytes = 0
    for frame in frames:
        tick = math.ceil(frame.end * rate - 1e-6)
        interval_bytes += count_frame_bytes(frame)
        sampled = tick > previous_tick or interval_bytes + count_frame_bytes(frame) > max_interval_bytes
        yield frame, sampled
        previous_tick = tick
        if sampled:
            interval_bytes = 0
