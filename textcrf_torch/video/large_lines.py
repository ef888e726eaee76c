"""Rejecting very large false positives, each of which would cover much of a frame."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from textcrf_torch.media.frames import Frame
from textcrf_torch.video.sampling import SampledFrame

_MIN_HEIGHT_FRACTION = 0.12  # Of the frame's shorter side. A large line also exceeds `_MIN_AREA_FRACTION`.
_MIN_AREA_FRACTION = 0.01
_STRONG_SCORE = 0.9
_MIN_MEAN_SCORE = 0.3
_MIN_IOU = 0.3
_WINDOW_SECONDS = 0.5  # On each side of a frame.
_MAX_BUFFERED_PIXELS = 64_000_000  # Shortens the lookahead above 1080p at 60 fps.


class _LargeLines(NamedTuple):
    time: float
    boxes: np.ndarray
    """`(N,4)` as x1, y1, x2, y2."""
    scores: np.ndarray


def filter_large_lines(samples: Iterable[SampledFrame]) -> Iterator[SampledFrame]:
    """Yield `samples` without the large lines that have neither strong nor persistent evidence.

    A large line is matched by IoU in each detected frame within `_WINDOW_SECONDS`, and scores 0 where it has no
    match. It is kept if its maximum score reaches `_STRONG_SCORE` or its mean score reaches `_MIN_MEAN_SCORE`.
    Frames are buffered only while a decision is pending.
    """
    history: deque[_LargeLines] = deque()
    pending: deque[SampledFrame] = deque()

    def release_sample() -> SampledFrame:
        sample = pending.popleft()
        while history and history[0].time < sample.frame.time - _WINDOW_SECONDS:
            history.popleft()
        is_uncertain = _find_uncertain_lines(sample)
        if sample.lines is None or not is_uncertain.any():
            return sample
        boxes = _compute_boxes(sample.lines.quads[is_uncertain])
        window = [other for other in history if other.time <= sample.frame.time + _WINDOW_SECONDS]
        scores = np.array([_match_scores(boxes, other) for other in window])
        keep = ~is_uncertain
        keep[is_uncertain] = (scores.max(0) >= _STRONG_SCORE) | (scores.mean(0) >= _MIN_MEAN_SCORE)
        return sample._replace(lines=sample.lines.select_lines(keep))

    def is_decidable(sample: SampledFrame, latest: SampledFrame) -> bool:
        return (
            not _find_uncertain_lines(sample).any()
            or latest.frame.time >= sample.frame.time + _WINDOW_SECONDS
            or len(pending) * sample.frame.height * sample.frame.width > _MAX_BUFFERED_PIXELS
        )

    for sample in samples:
        if sample.lines is not None:
            lines = sample.lines.select_lines(find_large_lines(sample.lines.quads, sample.frame))
            history.append(_LargeLines(sample.frame.time, _compute_boxes(lines.quads), lines.scores))
        pending.append(sample)
        while pending and is_decidable(pending[0], sample):
            yield release_sample()
    while pending:
        yield release_sample()


def find_large_lines(quads: np.ndarray, frame: Frame) -> np.ndarray:
    """Return `(L,)` bool: which of `quads (L,4,2)` are large for `frame`."""
    lengths, heights = np.linalg.norm(quads[:, [1, 3]] - quads[:, :1], axis=2).T
    is_tall = np.minimum(lengths, heights) > _MIN_HEIGHT_FRACTION * min(frame.height, frame.width)
    return is_tall & (lengths * heights > _MIN_AREA_FRACTION * frame.height * frame.width)


def _find_uncertain_lines(sample: SampledFrame) -> np.ndarray:
    if sample.lines is None:
        return np.zeros(0, bool)
    return find_large_lines(sample.lines.quads, sample.frame) & (sample.lines.scores < _STRONG_SCORE)


def _compute_boxes(quads: np.ndarray) -> np.ndarray:
    return np.concatenate([quads.min(1), quads.max(1)], 1)


def _match_scores(boxes: np.ndarray, other: _LargeLines) -> np.ndarray:
    """Return `(N,)`: for each of `boxes (N,4)`, the highest score of an overlapping line in `other`, or 0."""
    first, second = boxes[:, None], other.boxes[None]
    intersection = (np.minimum(first, second)[..., 2:] - np.maximum(first, second)[..., :2]).clip(0).prod(2)
    union = sum((box[..., 2:] - box[..., :2]).prod(2) for box in (first, second)) - intersection
    return np.where(intersection > _MIN_IOU * union, other.scores, 0).max(1, initial=0)
