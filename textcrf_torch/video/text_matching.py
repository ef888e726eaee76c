"""Finding the tracked lines whose text matches a regular expression."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from textcrf_torch.image_detection import as_tensor
from textcrf_torch.media.frames import Frame
from textcrf_torch.media.streams import group_batches
from textcrf_torch.ocr import Recognizer, crop_lines
from textcrf_torch.ocr.reading import get_crop_margin
from textcrf_torch.video.boxes import compute_bounds, compute_height, compute_length, is_same_line
from textcrf_torch.video.track import Track
from textcrf_torch.video.tracking import TrackedFrame

_INITIAL_READ_COUNT = 3  # Consecutive samples, so that one falls after a fade-in.
_READ_INTERVAL_SECONDS = 1.0
_BATCH_CROP_COUNT = 128


@dataclass(eq=False)
class _LineState:
    """The reading state of a track, or of a detection that belongs to no track."""

    is_match: bool = False
    read_count: int = 0
    read_time: float = 0.0
    read_length: float = 0.0

    def needs_reading(self, frame: Frame, quad: np.ndarray, is_stationary: bool) -> bool:
        return not self.is_match and (
            self.read_count < _INITIAL_READ_COUNT
            or not is_stationary
            or frame.time - self.read_time >= _READ_INTERVAL_SECONDS
            or abs(compute_length(quad) - self.read_length) > 0.3 * compute_height(quad)
        )


class _FrameQuads(NamedTuple):
    quads: np.ndarray
    """`(N,4,2)`."""
    states: list[_LineState]
    """The line of each quad."""


def find_matching_quads(
    tracked_frames: Iterable[TrackedFrame], pattern: re.Pattern[str], recognizer: Recognizer
) -> list[np.ndarray]:
    """Return, for each frame, the `(N,4,2)` quads of the lines in which `pattern` is found.

    One matching reading selects a track in all of its frames, so a misread frame or a fade does not expose it.
    """
    frames: list[_FrameQuads] = []
    crops = _collect_crops(tracked_frames, frames, get_crop_margin(recognizer))
    for batch in group_batches(crops, lambda _: 1, _BATCH_CROP_COUNT):
        for (state, _), reading in zip(batch, recognizer([crop for _, crop in batch]), strict=True):
            # A line in a script that the recognizer cannot read could match, so it is covered.
            state.is_match |= pattern.search(reading.text) is not None or getattr(reading, "script", None) is not None
    return [quads[np.array([state.is_match for state in states], bool)] for quads, states in frames]


def _collect_crops(
    tracked_frames: Iterable[TrackedFrame], frames: list[_FrameQuads], margin: float
) -> Iterator[tuple[_LineState, Tensor]]:
    """Yield the crops to read, and append each frame's quads to `frames`."""
    states: dict[Track, _LineState] = {}
    for (frame, sampled, lines), tracks in tracked_frames:
        assert lines is not None
        states = {track: states.get(track) or _LineState() for track in tracks}
        track_quads = [(states[track], quad) for track in tracks for quad in track.get_covering_quads(frame)]
        to_read = [
            (state, quad)
            for track, state in states.items()
            if (sampled or not state.read_count)
            and state.needs_reading(frame, quad := track.get_quad(frame), track.is_stationary)
        ]
        detected_quads = []
        for quad in lines.quads:
            owners = _find_owners(quad, track_quads)
            if not owners:
                owners = {_LineState()}
                to_read += [(owner, quad) for owner in owners]
            detected_quads += [(owner, quad) for owner in owners]
        items = track_quads + detected_quads
        frames.append(_FrameQuads(_stack_quads(items), [state for state, _ in items]))

        for state, quad in to_read:
            state.read_count += 1
            state.read_time = frame.time
            state.read_length = compute_length(quad)
        crops = crop_lines(as_tensor(frame.pixels), torch.from_numpy(_stack_quads(to_read)), margin) if to_read else []
        yield from zip((state for state, _ in to_read), crops, strict=True)


def _find_owners(quad: np.ndarray, track_quads: list[tuple[_LineState, np.ndarray]]) -> set[_LineState]:
    """Return the lines that lie in the row of a detection and overlap it."""
    box = compute_bounds(quad)
    return {state for state, other in track_quads if is_same_line(box, compute_bounds(other))}


def _stack_quads(items: list[tuple[_LineState, np.ndarray]]) -> np.ndarray:
    return np.array([quad for _, quad in items], np.float32).reshape(-1, 4, 2)
