"""Choosing the lines to erase, and computing stable stroke masks for them."""

from bisect import bisect
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from textcrf_torch.image_detection import upload_images
from textcrf_torch.masks import compute_stroke_masks
from textcrf_torch.media.frames import Frame
from textcrf_torch.ocr import Recognizer
from textcrf_torch.video.boxes import (
    compute_bounds,
    compute_height,
    compute_length,
    get_window,
    is_horizontal,
    is_same_line,
    pad_quad,
)
from textcrf_torch.video.events import Event
from textcrf_torch.video.extraction import extract_events
from textcrf_torch.video.large_lines import filter_large_lines
from textcrf_torch.video.sampling import Zones, sample_frames
from textcrf_torch.video.track import Track
from textcrf_torch.video.tracking import TrackedFrame, track_lines

_MAX_FADE_CONTRAST = 0.5  # A line whose first or last frame has a lower relative contrast is fading.
_FADE_MARGIN_SECONDS = 0.07  # Covers the end of a fade, which is too faint for the tracker.
_MASK_INTERVAL_SECONDS = 1.0  # A stationary line's mask comes from frames within this interval.
_MAX_BUFFERED_PIXELS = 64_000_000
_MASK_SAMPLE_POSITIONS = (0.3, 0.6, 0.95)  # The frames that are segmented, as fractions of the interval.
_TICKER_WINDOW_SECONDS = 1.0
_END_PADDING = 0.7  # In line heights; includes punctuation that the quad misses.
_SIDE_PADDING = 0.08  # Includes descenders and accents.
_GLYPH_DILATION = 0.1  # In line heights.


@dataclass(eq=False)
class Trajectory:
    """The position of one tracked line, from `start` until `end` in seconds."""

    start: float = 0.0
    end: float = 0.0
    is_stationary: bool = True
    lead_seconds: float = 0.0
    """How long before `start` the line is masked."""
    trail_seconds: float = 0.0
    times: list[float] = field(default_factory=list)
    quads: list[np.ndarray] = field(default_factory=list)

    def add_quad(self, time: float, quad: np.ndarray) -> None:
        """Append a position. Of a run of equal positions, only the first and the last are stored."""
        if len(self.quads) >= 2 and all(np.abs(quad - other).max() < 1 for other in self.quads[-2:]):
            self.times[-1] = time
        else:
            self.times.append(time)
            self.quads.append(quad)

    def get_quad(self, time: float) -> np.ndarray:
        """Return the `(4,2)` quad at `time`. A stationary line has its longest quad throughout."""
        if self.is_stationary:
            return max(self.quads, key=compute_length)
        index = max(bisect(self.times, time) - 1, 0)
        times, quads = self.times[index : index + 2], self.quads[index : index + 2]
        return quads[0] + (quads[-1] - quads[0]) * np.interp(time, times, range(len(times)))

    def is_growing(self, time: float) -> bool:
        """Return whether a stationary line is still incomplete at `time`, as it is while it is typed."""
        quad = self.quads[max(bisect(self.times, time) - 1, 0)]
        return compute_length(quad) < compute_length(self.get_quad(time)) - compute_height(quad) / 2

    def get_covering_quad(self, time: float) -> np.ndarray:
        """Return `get_quad`, extended over a ticker's recent positions, because entering words are detected late."""
        quad = self.get_quad(time)
        first, last = (bisect(self.times, time + sign * _TICKER_WINDOW_SECONDS) for sign in (-1, 1))
        quads = np.array([quad, *self.quads[first:last]])
        if self.is_stationary or not is_horizontal(quad) or np.ptp(quads[:, 0, 1]) > compute_height(quad) / 2:
            return quad
        left, right = quads[..., 0].min(), quads[..., 0].max()
        return np.stack([[left, right, right, left], quad[:, 1]], 1)


@dataclass(frozen=True, eq=False)
class MaskPatch:
    """The `(h,w)` bool `mask` of one line, whose top left pixel is at (`x`, `y`) in the frame."""

    line: Trajectory
    x: int
    y: int
    mask: np.ndarray

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.x, self.y, self.x + self.mask.shape[1], self.y + self.mask.shape[0]

    def draw_mask(self, target: np.ndarray, x: int, y: int) -> None:
        """Set this mask's pixels in `target`, whose top left pixel is at (`x`, `y`) in the frame."""
        source = self.mask[max(y - self.y, 0) :, max(x - self.x, 0) :]
        window = target[max(self.y - y, 0) :, max(self.x - x, 0) :][: source.shape[0], : source.shape[1]]
        window |= source[: window.shape[0], : window.shape[1]]


class MaskedFrame(NamedTuple):
    frame: Frame
    patches: tuple[MaskPatch, ...]

    @property
    def lines(self) -> frozenset[Trajectory]:
        return frozenset(patch.line for patch in self.patches)


def find_trajectories(
    frames: Iterable[Frame],
    detector: torch.nn.Module,
    recognizer: Recognizer | None,
    kinds: Collection[str],
    zones: Zones,
) -> list[Trajectory]:
    """Return the lines that belong to events of `kinds`."""
    trajectories: list[Trajectory] = []

    def record_tracks(tracked_frames: Iterable[TrackedFrame]) -> Iterator[TrackedFrame]:
        active: dict[Track, Trajectory] = {}
        for item in tracked_frames:
            (frame, sampled, _), tracks = item
            active = {track: active.get(track) or Trajectory(frame.time) for track in tracks}
            for track, trajectory in active.items():
                if not trajectory.quads:
                    trajectories.append(trajectory)
                    trajectory.lead_seconds = _get_margin(track, frame)
                if frame.number == track.last_frame:
                    trajectory.trail_seconds = _get_margin(track, frame)
                if sampled or not trajectory.quads or frame.number == track.last_frame:
                    trajectory.add_quad(frame.time, track.get_quad(frame))
                trajectory.end = frame.end
                trajectory.is_stationary = track.is_stationary
            yield item

    tracked_frames = record_tracks(track_lines(filter_large_lines(sample_frames(frames, detector, zones=zones))))
    events = [event for event in extract_events(tracked_frames, recognizer, zones=zones) if event.kind in kinds]
    intervals = np.array([(event.start, event.end) for event in events]).reshape(-1, 2)
    return [trajectory for trajectory in trajectories if _is_part_of_events(trajectory, events, intervals)]


def _get_margin(track: Track, frame: Frame) -> float:
    """Return the seconds to mask beyond a track's first or last `frame`. A cut needs none, which saves clean frames."""
    return _FADE_MARGIN_SECONDS if track.match(frame, check_strokes=False).contrast < _MAX_FADE_CONTRAST else 0.0


def _is_part_of_events(trajectory: Trajectory, events: Sequence[Event], intervals: np.ndarray) -> bool:
    """Return whether the line coincides with `events`, whose times are `intervals (E,2)`, for half of its duration."""
    overlaps = intervals.clip(trajectory.start, trajectory.end)
    seconds = sum(
        overlaps[index, 1] - overlaps[index, 0]
        for index in np.flatnonzero(overlaps[:, 1] > overlaps[:, 0]).tolist()
        if is_same_line(
            compute_bounds(np.array(events[index].quad)), compute_bounds(trajectory.get_quad(overlaps[index].mean()))
        )
    )
    return seconds >= (trajectory.end - trajectory.start) / 2


def attach_masks(frames: Iterable[Frame], lines: Sequence[Trajectory], device: torch.device) -> Iterator[MaskedFrame]:
    """Yield each frame with the stroke masks of the `lines` that are visible in it."""
    upcoming = deque(sorted(lines, key=lambda line: line.start - line.lead_seconds))
    buffer: deque[Frame] = deque()
    masks: dict[Trajectory, tuple[MaskPatch | None, float]] = {}  # Each with the time at which it expires.

    def release_frame() -> MaskedFrame:
        frame = buffer[0]
        while upcoming and upcoming[0].start - upcoming[0].lead_seconds < frame.end:
            masks[upcoming.popleft()] = None, frame.time
        for line, (_, expiry_time) in list(masks.items()):
            if line.end + line.trail_seconds <= frame.time:
                del masks[line]
            elif expiry_time <= frame.time:
                masks[line] = _compute_mask(line, buffer, device)
        return MaskedFrame(buffer.popleft(), tuple(patch for patch, _ in masks.values() if patch is not None))

    for frame in frames:
        buffer.append(frame)
        while buffer and (
            frame.time - buffer[0].time > _MASK_INTERVAL_SECONDS
            or len(buffer) * frame.height * frame.width > _MAX_BUFFERED_PIXELS
        ):
            yield release_frame()
    while buffer:
        yield release_frame()


def _compute_mask(line: Trajectory, buffer: Sequence[Frame], device: torch.device) -> tuple[MaskPatch | None, float]:
    """Return the mask of `line` from `buffer[0]` on, and the time at which it expires."""
    visible = [frame for frame in buffer if line.start < frame.end and frame.time < line.end] or [buffer[0]]
    if not line.is_stationary:
        return _extract_strokes(line, visible[:1], device), buffer[0].end
    # A vote over several frames recovers strokes that are lost in a fade or against a similar background.
    frames = list(dict.fromkeys(visible[int(fraction * len(visible))] for fraction in _MASK_SAMPLE_POSITIONS))
    expiry_time = visible[-1].end if line.is_growing(visible[-1].time) else float("inf")
    return _extract_strokes(line, frames, device), expiry_time


@torch.inference_mode()
def _extract_strokes(line: Trajectory, frames: Sequence[Frame], device: torch.device) -> MaskPatch | None:
    quad = pad_quad(line.get_covering_quad(frames[0].time), _END_PADDING, _SIDE_PADDING)
    rows, columns = get_window(pad_quad(quad, 0.5, 0.5), frames[0].shape)
    if min(rows.stop - rows.start, columns.stop - columns.start) < 4:
        return None
    crops = upload_images([frame.pixels[rows, columns] for frame in frames], device).contiguous()
    quads = torch.tensor(quad - (columns.start, rows.start), dtype=torch.float32, device=device)
    valid = torch.ones(len(frames), 1, dtype=torch.bool, device=device)
    quads = quads.expand(len(frames), 1, 4, 2)
    votes = compute_stroke_masks(crops, quads, valid, grow=True).sum(0).cpu().numpy()
    middle = slice(len(frames) // 2, len(frames) // 2 + 1)
    glyphs = compute_stroke_masks(crops[middle], quads[middle], valid[middle])[0].cpu().numpy()
    # Outline pixels need two votes, because background edges resemble outlines. Dilated glyphs close the gaps.
    radius = max(round(_GLYPH_DILATION * compute_height(quad)), 1)
    disk = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius + 0.5
    mask = ndimage.binary_dilation(glyphs, disk) | (votes >= min(2, len(frames)))
    if not mask.any():
        return None
    ((mask_rows, mask_columns),) = ndimage.find_objects(mask.view(np.uint8))
    return MaskPatch(
        line, columns.start + mask_columns.start, rows.start + mask_rows.start, mask[mask_rows, mask_columns]
    )
