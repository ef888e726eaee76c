"""The detections of one sampled frame, and their assignment to tracks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from textcrf_torch.image_detection import FrameLines
from textcrf_torch.media.frames import Frame
from textcrf_torch.structures.merging import merge_quads
from textcrf_torch.video.boxes import (
    Box,
    compute_bounds,
    get_window,
    is_same_line,
    merge_row_quads,
    pad_quad,
)
from textcrf_torch.video.template import EdgeTemplate
from textcrf_torch.video.tracker_config import TrackerConfig

_BAND_ALIGNMENT = 16  # Rows. Aligned bounds let the cells of one table row use one band.


class FrameBand(NamedTuple):
    """A copy of full-width rows of a frame, from row `top`. Keeping it does not keep the frame in memory."""

    top: int
    pixels: np.ndarray
    luma: np.ndarray


class Detection(NamedTuple):
    """A detected line: its `(4,2)` quad, its score and the rows around it."""

    quad: np.ndarray
    score: float
    band: FrameBand


class SampleDetections[Owner]:
    """The lines of one sample, with the fragments of each row merged.

    Attributes:
        adjacent_frames: The previous and the next sample, where they exist.
        owners: For each assigned line's index, the first track that claimed it.
    """

    def __init__(
        self, frame: Frame, lines: FrameLines, adjacent_frames: Sequence[Frame], config: TrackerConfig
    ) -> None:
        self.frame = frame
        self.adjacent_frames = adjacent_frames
        self.owners: dict[int, Owner] = {}
        self._config = config
        self._quads, groups = merge_row_quads(lines.quads)
        self._scores = [float(lines.scores[group].max()) for group in groups]
        self._boxes = [compute_bounds(quad) for quad in self._quads]
        self._box_array = np.reshape(self._boxes, (-1, 4))
        self._templates: dict[bytes, EdgeTemplate] = {}
        self._bands: dict[tuple[int, int], FrameBand] = {}

    def find_indices(self, box: Box) -> list[int]:
        """Return the indices of the lines that coincide with a line at `box`."""
        intersects = ((self._box_array[:, :2] < box[2:]) & (self._box_array[:, 2:] > box[:2])).all(1)
        return [index for index in np.flatnonzero(intersects).tolist() if is_same_line(box, self._boxes[index])]

    def merge_lines(self, indices: Sequence[int]) -> Detection | None:
        """Return the lines at `indices` as one detection."""
        if not indices:
            return None
        quad = self._quads[indices[0]] if len(indices) == 1 else merge_quads([self._quads[i] for i in indices])
        return Detection(quad, max(self._scores[i] for i in indices), self._get_band(quad))

    def get_template(self, quad: np.ndarray) -> EdgeTemplate:
        if (key := quad.tobytes()) not in self._templates:
            self._templates[key] = EdgeTemplate(self.frame, quad, self.adjacent_frames, self._config)
        return self._templates[key]

    def assign_lines(self, indices: Sequence[int], track: Owner) -> Owner:
        """Assign the unassigned lines among `indices` to `track`. Return another track that owns one, or `track`."""
        owners = [self.owners.setdefault(index, track) for index in indices]
        return next((owner for owner in owners if owner is not track), track)

    def iter_unassigned(self) -> Iterator[tuple[Detection, EdgeTemplate]]:
        """Yield the lines that no track owns and that have enough edges to track."""
        for index, quad in enumerate(self._quads):
            if index not in self.owners and (template := self.get_template(quad)):
                yield Detection(quad, self._scores[index], self._get_band(quad)), template

    def _get_band(self, quad: np.ndarray) -> FrameBand:
        rows, _ = get_window(pad_quad(quad, 0.5, 0.5), self.frame.shape)
        top = min(rows.start, self.frame.height - 1) // _BAND_ALIGNMENT * _BAND_ALIGNMENT
        bottom = (rows.stop // _BAND_ALIGNMENT + 1) * _BAND_ALIGNMENT
        if (top, bottom) not in self._bands:
            pixels, luma = (array[top:bottom].copy() for array in (self.frame.pixels, self.frame.luma))
            self._bands[top, bottom] = FrameBand(top, pixels, luma)
        return self._bands[top, bottom]
