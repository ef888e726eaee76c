"""Measuring how much text a clip contains."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from textcrf_torch.ocr import Reading, Recognizer
from textcrf_torch.video.events import Event
from textcrf_torch.video.extraction import extract_events
from textcrf_torch.video.large_lines import filter_large_lines
from textcrf_torch.video.masking import rasterize_quads
from textcrf_torch.video.sampling import EVERYWHERE, RATE, Video, Zones, sample_frames
from textcrf_torch.video.tracking import TrackedFrame, track_lines

_MIN_OVERLAY_SECONDS = 10.0  # Or half of the clip, if that is less.


class Coverage(NamedTuple):
    """The text statistics of one clip. Fractions are in [0, 1]."""

    frames: int
    seconds: float
    mean_coverage: float
    """The fraction of the frame's area under text lines, averaged over time."""
    peak_coverage: float
    text_share: float
    """The fraction of the time with any text."""
    overlay: bool
    """Whether one line is stationary for half of the clip, or for 10 seconds."""
    subtitle_share: float
    """The fraction of the time with an event of kind `subtitle`; likewise for the other kinds."""
    graphic_share: float
    ticker_share: float
    scene_share: float


@dataclass
class _AreaStatistics:
    frame_count: int = 0
    seconds: float = 0.0
    text_seconds: float = 0.0
    area_integral: float = 0.0
    peak_area: float = 0.0
    max_stationary_seconds: float = 0.0

    def accumulate_frames(self, tracked_frames: Iterable[TrackedFrame]) -> Iterator[TrackedFrame]:
        """Yield `tracked_frames` unchanged, and update the statistics."""
        area = 0.0
        for item in tracked_frames:
            (frame, sampled, _), tracks = item
            if sampled:
                tracks = [track for track in tracks if track.is_confirmed]
                mask = rasterize_quads((track.get_quad(frame) for track in tracks), frame)
                area = int(np.count_nonzero(mask)) / mask.size
                durations = [track.end - track.start for track in tracks if track.is_stationary]
                self.max_stationary_seconds = max([self.max_stationary_seconds, *durations])
            duration = frame.end - frame.time
            self.frame_count += 1
            self.seconds += duration
            self.text_seconds += duration * (area > 0)
            self.area_integral += duration * area
            self.peak_area = max(self.peak_area, area)
            yield item


def coverage(
    video: Video,
    detector: torch.nn.Module,
    recognizer: Recognizer | None = None,
    *,
    rate: float = RATE,
    zones: Zones = EVERYWHERE,
) -> Coverage:
    """Measure the text in a clip or an image. Detections that adjacent samples do not confirm are not counted.

    Args:
        video: a path, or an iterable of `Frame`.
        detector: a `TextDetector`, on any device.
        recognizer: makes the kinds those of `extract`. By default nothing is read, and kinds come from layout and time.
        rate: detections per second.
        zones: the parts of the frame in which lines count.

    Raises:
        MediaError: the clip is damaged. It gets no result, because the missing part could contain text.
    """
    statistics = _AreaStatistics()
    tracked_frames = track_lines(filter_large_lines(sample_frames(video, detector, rate, zones)))
    events = list(
        extract_events(statistics.accumulate_frames(tracked_frames), recognizer or _skip_reading, zones=zones)
    )
    if not statistics.frame_count:
        raise ValueError("Expected a video with at least one frame.")
    seconds = statistics.seconds

    def compute_time_fraction(kind: str) -> float:
        return round(_compute_union_seconds(event for event in events if event.kind == kind) / seconds, 6)

    min_overlay_seconds = min(seconds / 2, _MIN_OVERLAY_SECONDS)
    return Coverage(
        frames=statistics.frame_count,
        seconds=round(seconds, 6),
        mean_coverage=round(statistics.area_integral / seconds, 6),
        peak_coverage=round(statistics.peak_area, 6),
        text_share=round(statistics.text_seconds / seconds, 6),
        overlay=statistics.frame_count > 1 and statistics.max_stationary_seconds >= min_overlay_seconds,
        subtitle_share=compute_time_fraction("subtitle"),
        graphic_share=compute_time_fraction("graphic"),
        ticker_share=compute_time_fraction("ticker"),
        scene_share=compute_time_fraction("scene"),
    )


def _skip_reading(crops: Sequence[Tensor]) -> list[Reading]:
    return [Reading()] * len(crops)


def _compute_union_seconds(events: Iterable[Event]) -> float:
    total = 0.0
    covered_until = float("-inf")
    for event in sorted(events, key=lambda event: event.start):
        total += max(event.end - max(event.start, covered_until), 0)
        covered_until = max(covered_until, event.end)
    return total
