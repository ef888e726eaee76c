"""Stitching a horizontally scrolling line into one strip, so that each word is read once."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from textcrf_torch.media.frames import Frame
from textcrf_torch.video.boxes import compute_bounds, compute_height, get_window, pad_quad
from textcrf_torch.video.crops import LineImages
from textcrf_torch.video.track import Observation

MAX_VERTICAL_DRIFT = 0.15  # Line heights.
_SECTION_LENGTH = 60  # Line heights of a ticker that make one event.
_MIN_SCROLL_DISTANCE = 4  # Line heights.
_MIN_STEP_COUNT = 4
_SEAM_OVERLAP = 3  # Line heights. Text is often dimmed or cut where it enters, so a later view replaces this much.


class TickerSection(NamedTuple):
    """A part of a ticker, and the seconds between which any of it was visible."""

    start: float
    end: float
    images: LineImages


class TickerStitcher:
    """The strip of one ticker. It grows at its end, and is stored mirrored for text that moves right.

    Args:
        direction: The sign of the text's velocity in x.
    """

    def __init__(self, frame: Frame, observation: Observation, direction: int) -> None:
        self._rows, _ = get_window(pad_quad(observation.quad, 0, 0.7), frame.shape)
        self._height = compute_height(observation.quad)
        self._vertical_bounds = deque([compute_bounds(observation.quad)[1::2]], 50)  # Of recent detections.
        self._origin = observation.displacement
        self._column_step = -direction
        self._offset, view = self._get_view(frame, observation)
        self._strip = view.copy()
        self._times = np.repeat([[frame.time], [frame.end]], view.shape[1], 1)  # Each column's start and end.
        self._exited_count = 0  # Columns that have left the frame.
        self._step_count = 0
        self._distance = 0.0

    @property
    def is_scrolling(self) -> bool:
        """Whether the text has moved far enough, in enough samples, to be a ticker."""
        return self._distance > _MIN_SCROLL_DISTANCE and self._step_count >= _MIN_STEP_COUNT

    def is_in_row(self, observation: Observation) -> bool:
        return abs(observation.displacement[1] - self._origin[1]) <= MAX_VERTICAL_DRIFT * self._height

    def add_sample(self, frame: Frame, observation: Observation) -> None:
        """Append the columns that have scrolled into view."""
        distance = abs(observation.displacement[0] - self._origin[0]) / self._height
        self._step_count += distance != self._distance
        self._distance = distance
        self._vertical_bounds.append(compute_bounds(observation.quad)[1::2])
        position, view = self._get_view(frame, observation)
        left = position - self._offset
        right = left + view.shape[1]
        width = self._strip.shape[1]
        if left <= width < right:
            seam = max(width - round(_SEAM_OVERLAP * self._height), left, 0)
            self._strip = np.hstack([self._strip[:, :seam], view[:, seam - left :]])
            self._times = np.pad(self._times, ((0, 0), (0, right - width)), constant_values=frame.time)
        self._exited_count = min(max(left, 0), width)
        self._times[1, self._exited_count : max(right, 0)] = frame.end

    def split_sections(self) -> Iterator[TickerSection]:
        """Remove and yield a section that has left the frame, if it is long enough. It ends in a word space."""
        if self._exited_count < _SECTION_LENGTH * self._height:
            return
        first = self._exited_count * 2 // 3
        top, bottom = self._estimate_text_rows()
        activity = self._strip[top:bottom, first : self._exited_count].std(0).mean(1)
        window = np.hanning(max(round(self._height), 3))
        end = first + len(window) // 2 + int(np.convolve(activity, window, "valid").argmin())
        yield self.get_section(end)
        self._strip = self._strip[:, end:]
        self._times = self._times[:, end:]
        self._offset += end
        self._exited_count -= end

    def get_section(self, end: int | None = None) -> TickerSection:
        """Return the strip up to column `end`, or all of it."""
        strip = self._strip[:, :end][:, :: self._column_step].copy()
        times = self._times[:, :end]
        top, bottom = self._estimate_text_rows()
        quad = np.array([[0, top], [strip.shape[1], top], [strip.shape[1], bottom], [0, bottom]], float)
        return TickerSection(float(times[0].min()), float(times[1].max()), LineImages([strip], quad))

    def _get_view(self, frame: Frame, observation: Observation) -> tuple[int, np.ndarray]:
        """Return the line's position along the strip, and its pixels in `frame`."""
        _, columns = get_window(pad_quad(observation.quad, 0.3, 0), frame.shape)
        edge = columns.start if self._column_step > 0 else columns.stop
        position = self._column_step * (edge - int(observation.displacement[0]))
        return position, frame.pixels[self._rows, columns][:, :: self._column_step]

    def _estimate_text_rows(self) -> tuple[int, int]:
        """Return outer quartiles of the detections' bounds, since not every view has ascenders and descenders."""
        tops, bottoms = np.array(self._vertical_bounds).T - self._rows.start
        return max(int(np.quantile(tops, 0.25)), 0), int(np.quantile(bottoms, 0.75)) + 1
