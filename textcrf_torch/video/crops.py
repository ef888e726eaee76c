"""Collecting a track's pixels over time into the crops that are read."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from textcrf_torch.image_detection import as_tensor
from textcrf_torch.media.frames import Frame
from textcrf_torch.ops.crops import MARGIN, crop_lines
from textcrf_torch.video.boxes import compute_bounds, compute_height, compute_length, get_window, pad_quad
from textcrf_torch.video.segments import Style
from textcrf_torch.video.track import Observation

_MAX_VIEW_COUNT = 12
_VIEW_PADDING = 4.0, 0.6  # Line heights along and across, since a later detection may be larger.
_END_PADDING = 0.6  # Line heights. A longer crop recovers a last character that the detector left out.
_MAX_HEIGHT_RATIO = 1.5
_MIN_RELATIVE_QUALITY = 0.6  # A view with less than this fraction of the best quality is in a fade, or occluded.


class _View(NamedTuple):
    """The pixels around a line in one sample. `corner` is their position (x, y) minus the track's displacement."""

    pixels: np.ndarray
    corner: np.ndarray
    observation: Observation
    quality: float

    def crop_region(self, corner: np.ndarray, size: np.ndarray) -> np.ndarray | None:
        """Return the pixels of the region at `corner` (x, y) of `size` (width, height), if the view contains it."""
        x1, y1 = corner - self.corner
        region = self.pixels[max(y1, 0) : y1 + size[1], max(x1, 0) : x1 + size[0]]
        return region if min(x1, y1) >= 0 and region.shape[1::-1] == tuple(size) else None


class LineImages(NamedTuple):
    """Aligned `(h,w,3)` uint8 images of one line from different frames, best first, its quad and its polarity."""

    images: list[np.ndarray]
    quad: np.ndarray
    polarity: int = 1

    def iter_crops(self, margin: float = MARGIN) -> Iterator[Tensor]:
        """Yield crops for a recognizer, with `margin` in line heights, most useful first.

        The temporal mean blurs a moving background and cancels noise. Single frames have independent errors.
        """
        long_quad = pad_quad(self.quad, _END_PADDING, 0)
        mean = (np.sum(self.images, 0, np.uint16) // len(self.images)).astype(np.uint8)
        yield crop_line(mean, self.quad, margin)
        yield crop_line(self.images[0], long_quad, margin)
        if len(self.images) > 1:
            yield crop_line(self._suppress_midtones(mean), long_quad, margin)
            yield crop_line(self._suppress_midtones(self.images[len(self.images) // 2]), self.quad, margin)
        if len(self.images) > 2:
            yield crop_line(self.images[-1], long_quad, margin)

    def _suppress_midtones(self, image: np.ndarray) -> np.ndarray:
        """Apply a gamma of 2 away from the text's level, which weakens the background between and inside glyphs."""
        table = (np.arange(256) ** 2 // 255).astype(np.uint8)
        return (table if self.polarity > 0 else 255 - table[::-1])[image]


class CropAccumulator:
    """Keeps a bounded number of views of one track, evenly spread over its duration."""

    def __init__(self) -> None:
        self._views: list[_View] = []
        self._stride = 1
        self._sample_count = 0
        self._revision = 0
        self._revision_sample_count = 0
        self._best: _View | None = None
        self._best_rank = 0.0

    def add_sample(self, frame: Frame, observation: Observation) -> None:
        self._sample_count += 1
        quad = observation.quad
        self._revision_sample_count = 1 + self._revision_sample_count * (observation.revision == self._revision)
        self._revision = observation.revision
        rank = self._rank_observation(observation, frame)
        if self._sample_count % self._stride and rank <= self._best_rank:
            return
        rows, columns = get_window(pad_quad(quad, *_VIEW_PADDING), frame.shape)
        match = observation.template.match_image(frame, observation.shift, check_strokes=False)
        view = _View(
            frame.pixels[rows, columns].copy(),
            np.array([columns.start, rows.start]) - observation.displacement,
            observation,
            match.correlation * match.contrast * observation.template.weight,
        )
        self._views.append(view)
        # Within one revision, a later quad is the median of more detections.
        if rank > self._best_rank or (
            self._best and self._is_aligned(view, self._best) and rank > 0.9 * self._best_rank
        ):
            self._best = view
            self._best_rank = rank
        if len(self._views) > _MAX_VIEW_COUNT:
            self._views = self._views[::2]
            self._stride *= 2

    def get_observation(self) -> Observation | None:
        """Return the observation with the most complete quad."""
        return self._best and self._best.observation

    def get_images(self) -> LineImages:
        """Return the views with the same pixels as that of `get_observation`, cut to one region."""
        assert self._best
        best = self._best
        quad = best.observation.quad - best.observation.displacement - best.corner
        rows, columns = get_window(pad_quad(quad, 1.2, 0.5), best.pixels.shape)
        offset = np.array([columns.start, rows.start])
        size = np.array([columns.stop, rows.stop]) - offset
        views = [view for view in self._views if view is not best and self._is_aligned(view, best)]
        views = sorted([best, *views], key=lambda view: -view.quality)
        regions = [(view.quality, view.crop_region(best.corner + offset, size)) for view in views]
        complete = [(quality, region) for quality, region in regions if region is not None]
        min_quality = min(_MIN_RELATIVE_QUALITY * complete[0][0], complete[0][0])
        images = [region for quality, region in complete if quality >= min_quality]
        return LineImages(images, quad - offset, best.observation.template.polarity)

    def estimate_style(self) -> Style:
        """Measure the line's colors in its best view."""
        assert self._best
        view = max((v for v in (self._best, *self._views) if self._is_aligned(v, self._best)), key=lambda v: v.quality)
        observation = view.observation
        offset = -observation.displacement - view.corner
        color = observation.template.measure_color(view.pixels, observation.shift + offset)
        return Style(color, observation.template.polarity, has_panel(view.pixels, observation.quad + offset))

    def _rank_observation(self, observation: Observation, frame: Frame) -> float:
        """Prefer a long, unclipped quad of typical height, and pixels that are stable for several samples."""
        _, top, _, bottom = compute_bounds(observation.quad)
        is_clipped = top < 2 or bottom > frame.height - 2
        heights = [compute_height(item.quad) for item in (observation, *(view.observation for view in self._views))]
        includes_other_row = heights[0] > _MAX_HEIGHT_RATIO * median(heights)
        stability = 1 + 0.2 * min(self._revision_sample_count, 3)
        return compute_length(observation.quad) * stability * (0.5 if is_clipped or includes_other_row else 1)

    @staticmethod
    def _is_aligned(view: _View, other: _View) -> bool:
        return view.observation.revision == other.observation.revision


def has_panel(pixels: np.ndarray, quad: np.ndarray) -> bool:
    """Whether the background of the line at `quad` in `(H,W,3)` `pixels` is opaque: uniform along the line.

    The rows just above and just below the glyphs are tested. One of them may be the panel's border.
    """
    rows, columns = get_window(pad_quad(quad, 0, 0.15), pixels.shape)
    if rows.stop - rows.start < 2 or columns.stop - columns.start < 4:
        return False
    edges = pixels[[rows.start, rows.stop - 1], columns].astype(np.float32)
    deviations = np.abs(edges - np.median(edges, 1, keepdims=True)).max(2)
    return bool(np.quantile(deviations, 0.7, axis=1).min() < 12)


def crop_line(image: np.ndarray, quad: np.ndarray, margin: float = MARGIN) -> Tensor:
    """Return the recognizer's crop of one `(4,2)` quad in an `(H,W,3)` uint8 image."""
    return crop_lines(as_tensor(image), torch.from_numpy(quad)[None], margin)[0]
