"""Covering text with black boxes."""

import copy
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from textcrf_torch.image_detection import detect_lines, get_device
from textcrf_torch.media.frames import Frame
from textcrf_torch.ocr import Recognizer, TextRecognizer
from textcrf_torch.video.boxes import Box, get_window, pad_quad
from textcrf_torch.video.large_lines import filter_large_lines, find_large_lines
from textcrf_torch.video.masking import rasterize_quads
from textcrf_torch.video.rewriting import ProgressCallback, rewrite_file
from textcrf_torch.video.sampling import EVERYWHERE, SampledFrame, Video, Zones, sample_frames
from textcrf_torch.video.text_matching import find_matching_quads
from textcrf_torch.video.tracking import TrackedFrame, track_lines

REDACTION_THRESHOLD = 0.02
"""The default minimum line score, chosen for recall on validation data by `benchmarks/redaction.py`."""

_END_PADDING = 0.6  # In line heights; covers a missed first or last glyph.
_SIDE_PADDING = 0.25
_MARGIN_FRAME_COUNT = 3  # Before and after the text; covers the ends of a fade and the encoder's residue.
_AUGMENTATION_SCALE = 2.0
_MAX_AUGMENTED_PIXELS = 3840 * 2160
_GAMMA_TABLE = [round(255 * (level / 255) ** 0.5) for level in range(256)] * 3
_MAX_COVERED_FRACTION = 0.9  # A line of the augmented copy that is covered beyond this is a duplicate.


def redacted(
    video: Video,
    detector: torch.nn.Module,
    *,
    zones: Zones = EVERYWHERE,
    threshold: float | None = None,
    regions: Sequence[Box] = (),
) -> Iterator[Frame]:
    """Yield every frame with a black box over each line of text.

    Args:
        video: a path, or an iterable of `Frame`.
        detector: a `TextDetector`, on any device. It is not modified.
        zones: the parts of the frame in which lines count.
        threshold: the minimum line score. By default, the lower of `REDACTION_THRESHOLD` and `detector.threshold`.
        regions: boxes `(x1, y1, x2, y2)`, in fractions of the frame, that are covered in every frame.
    """
    _check_regions(regions)
    tracked_frames = _track_for_recall(video, detector, zones, threshold)
    return _paint_frames(((item[0].frame, _get_all_quads(item)) for item in tracked_frames), regions)


def redact(
    source: str | Path,
    output: str | Path,
    detector: torch.nn.Module,
    *,
    zones: Zones = EVERYWHERE,
    threshold: float | None = None,
    regions: Sequence[Box] = (),
    match: str | re.Pattern[str] | None = None,
    recognizer: Recognizer | None = None,
    gpu: int | None = None,
    progress: ProgressCallback | None = None,
) -> None:
    """Write a copy of a video or an image with its text covered. A video keeps its audio, frames and timestamps.

    Args:
        source, output: two videos or two images. The suffix of `output` selects the format.
        detector, zones, threshold, regions: as for `redacted`.
        match: cover only the lines in whose text this regular expression is found.
        recognizer: reads the lines for `match`; by default, the one that `extract` uses.
        gpu: index of the CUDA device that decodes a video.
        progress: called with each decoded frame.

    Raises:
        MediaError: `source` is damaged, or `output` is `source` or cannot be written. No partial output remains.
    """
    _check_regions(regions)
    pattern = None if match is None else re.compile(match)
    if pattern is not None:
        recognizer = recognizer or TextRecognizer.pretrained().to(get_device(detector))

    def process_frames(frames: Iterable[Frame], analysis_frames: Iterable[Frame]) -> Iterator[Frame]:
        if pattern is None or recognizer is None:
            yield from redacted(frames, detector, zones=zones, threshold=threshold, regions=regions)
        else:
            tracked_frames = _track_for_recall(analysis_frames, detector, zones, threshold)
            quads_by_frame = find_matching_quads(tracked_frames, pattern, recognizer)
            yield from _paint_frames(zip(frames, quads_by_frame, strict=True), regions)

    rewrite_file(source, output, process_frames, gpu, progress)


def _check_regions(regions: Sequence[Box]) -> None:
    for region in regions:
        x1, y1, x2, y2 = region
        if not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
            raise ValueError(f"Expected a region with 0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1; got {region}.")


def _track_for_recall(
    video: Video, detector: torch.nn.Module, zones: Zones, threshold: float | None
) -> Iterator[TrackedFrame]:
    if threshold is None:
        threshold = min(REDACTION_THRESHOLD, getattr(detector, "threshold", 1.0))
    elif not 0 <= threshold <= 1:
        raise ValueError(f"Expected 0 <= threshold <= 1; got {threshold}.")
    detector = copy.copy(detector)  # Shares the weights. Other threads may be using the caller's threshold.
    detector.threshold = threshold  # type: ignore[assignment]
    samples = filter_large_lines(sample_frames(video, detector, zones=zones, every_frame=True))
    return track_lines(
        _add_augmented_lines(sample, detector, zones) if sample.sampled else sample for sample in samples
    )


def _add_augmented_lines(sample: SampledFrame, detector: torch.nn.Module, zones: Zones) -> SampledFrame:
    """Add the lines that are detected only in an enlarged, brightened copy: mostly tiny text and single glyphs."""
    frame, _, lines = sample
    assert lines is not None
    scale = float(np.clip(math.sqrt(_MAX_AUGMENTED_PIXELS / (frame.height * frame.width)), 1, _AUGMENTATION_SCALE))
    size = round(frame.width * scale), round(frame.height * scale)
    image = Image.fromarray(frame.pixels).point(_GAMMA_TABLE).resize(size, Image.Resampling.BICUBIC)
    (extra,) = detect_lines(detector, [np.asarray(image)], allow_truncated=True)
    extra = zones.select_lines(extra._replace(quads=extra.quads / scale), frame.shape)

    is_covered = rasterize_quads((pad_quad(quad, _END_PADDING, _SIDE_PADDING) for quad in lines.quads), frame)
    windows = [is_covered[get_window(quad, frame.shape)] for quad in extra.quads]
    is_new = np.array([window.sum() < _MAX_COVERED_FRACTION * window.size for window in windows], bool)
    extra = extra.select_lines(is_new & ~find_large_lines(extra.quads, frame))
    quads, scores = np.concatenate([lines.quads, extra.quads]), np.concatenate([lines.scores, extra.scores])
    return sample._replace(lines=lines._replace(quads=quads, scores=scores))


def _get_all_quads(tracked_frame: TrackedFrame) -> list[np.ndarray]:
    (frame, _, lines), tracks = tracked_frame
    assert lines is not None
    return [*lines.quads, *(quad for track in tracks for quad in track.get_covering_quads(frame))]


def _paint_frames(items: Iterable[tuple[Frame, Iterable[np.ndarray]]], regions: Sequence[Box]) -> Iterator[Frame]:
    """Yield each frame with `regions` covered, and the quads of all frames within `_MARGIN_FRAME_COUNT`."""
    pending: deque[Frame] = deque()
    recent_quads: deque[list[np.ndarray]] = deque(maxlen=2 * _MARGIN_FRAME_COUNT + 1)

    def paint_frame(frame: Frame) -> Frame:
        distinct_quads = {quad.round().tobytes(): quad for quad in chain(*recent_quads)}.values()
        pixels = frame.pixels.copy()
        pixels[rasterize_quads(distinct_quads, frame)] = 0
        for region in regions:
            corners = np.reshape(region, (2, 2)) * (frame.width, frame.height)
            (x1, y1), (x2, y2) = np.floor(corners[0]).astype(int), np.ceil(corners[1]).astype(int)
            pixels[y1:y2, x1:x2] = 0
        return frame.with_pixels(pixels)

    for frame, quads in items:
        pending.append(frame)
        recent_quads.append([pad_quad(quad, _END_PADDING, _SIDE_PADDING) for quad in quads])
        if len(pending) > _MARGIN_FRAME_COUNT:
            yield paint_frame(pending.popleft())
    yield from map(paint_frame, pending)
