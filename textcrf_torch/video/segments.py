"""What is kept of a track after it ends: the input of merging and classification."""

from bisect import bisect
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from textcrf_torch.ocr import Reading
from textcrf_torch.video.boxes import Box, compute_bounds
from textcrf_torch.video.voting import vote_readings


class Style(NamedTuple):
    """A line's RGB stroke `color`, its `polarity` (1 for bright text, -1 for dark), and whether it is on a panel."""

    color: tuple[float, float, float] = (255.0, 255.0, 255.0)
    polarity: int = 1
    has_panel: bool = False


class Position(NamedTuple):
    """A line's `(4,2)` quad from `time` on."""

    time: float
    quad: np.ndarray


@dataclass(eq=False)
class Segment:
    """One line from `start` until `end` in seconds.

    Attributes:
        positions: One at the start, and one for each sample in which the line had moved.
        readings: Of crops from different frames.
        move_fraction: The fraction of the samples in which the line had moved.
        is_confirmed: Whether the detections alone show that it is text.
        replacement_loss: How much its strokes differ from those of the line that it replaced, from 0 to 1.
        thumbnail: A JPEG image, if requested.
    """

    start: float
    end: float
    positions: list[Position]
    readings: list[Reading] = field(default_factory=list)
    style: Style = field(default_factory=Style)
    move_fraction: float = 0.0
    is_ticker: bool = False
    is_confirmed: bool = True
    replacement_loss: float = 0.0
    thumbnail: bytes = b""

    @property
    def duration(self) -> float:
        return self.end - self.start

    @cached_property
    def reading(self) -> Reading:
        return vote_readings(self.readings)

    @cached_property
    def quad(self) -> np.ndarray:
        """`(4,2)` pixels, halfway between `start` and `end`."""
        return self.get_quad((self.start + self.end) / 2)

    @cached_property
    def box(self) -> Box:
        return compute_bounds(self.quad)

    def get_box(self, time: float) -> Box:
        return self.box if len(self.positions) == 1 else compute_bounds(self.get_quad(time))

    def get_quad(self, time: float) -> np.ndarray:
        index = bisect(self.positions, time, key=lambda position: position.time)
        return self.positions[max(index - 1, 0)].quad
