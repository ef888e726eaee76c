"""Template matching: finding a line's strokes in another frame, at a fraction of the cost of detection.

A template is a list of pixel pairs, one just inside a stroke and one just outside, with their intensity steps s.
In another frame the same pairs have steps t. The correlation s.t / |s||t| is invariant to fading and insensitive to
the background, and a changed character is a cluster of pairs whose inner pixel is no longer foreground.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import fft

from textcrf_torch.ocr.preprocessing import LUMA_WEIGHTS, estimate_foreground
from textcrf_torch.video import template_kernels as kernels
from textcrf_torch.video.boxes import compute_height, get_window, pad_quad
from textcrf_torch.video.tracker_config import DEFAULT_CONFIG, TrackerConfig

ZERO_SHIFT = np.zeros(2, int)

_WORKING_HEIGHT = 32  # Text of twice this height or more is subsampled.
_MIN_POOLED_HEIGHT = 18
_REFINEMENT_STEP_COUNT = 4
_MIN_PAIR_COUNT = 16
_MAX_PAIR_COUNT = 3000
# R, G, B and luma. A primary is used only where its deviation is twice that of luma: on nearly isoluminant text.
_CHANNEL_WEIGHTS = np.vstack([0.5 * np.eye(3, dtype=np.float32), LUMA_WEIGHTS])
_LUMA_CHANNEL = 3
_MIN_BACKGROUND_CHECK_CORRELATION = 0.8


class Image(Protocol):
    """A `Frame`, or a region of one: `(H,W,3)` uint8 `pixels` and `(H,W)` uint8 `luma`."""

    @property
    def pixels(self) -> np.ndarray: ...

    @property
    def luma(self) -> np.ndarray: ...


class TemplateMatch(NamedTuple):
    """The result of comparing a template with an image.

    Attributes:
        correlation: The cosine between the steps.
        contrast: The image's steps, relative to the template's.
        stroke_loss: The lost fraction of the pairs, beyond noise, in the character that lost the most.
        is_present: Whether the line is in the image, possibly with changed characters.
        is_intact: Whether it is present, and no character has changed.
    """

    correlation: float = 0.0
    contrast: float = 0.0
    stroke_loss: float = 1.0
    is_present: bool = False
    is_intact: bool = False

    @property
    def quality(self) -> float:
        return self.correlation - self.stroke_loss / 2


class EdgeTemplate:
    """The stroke edges of one line. It is falsy if there are too few of them to match.

    Args:
        image: The frame in which the line was detected.
        quad: `(4,2)` pixels.
        adjacent_images: Neighboring samples. Edges that none of those with the line repeats are background.

    Attributes:
        foreground: `(h,w)` bool, the strokes at every `stride`-th pixel from `corner` (x, y).
    """

    def __init__(
        self,
        image: Image,
        quad: np.ndarray,
        adjacent_images: Sequence[Image] = (),
        config: TrackerConfig = DEFAULT_CONFIG,
    ) -> None:
        self.quad = quad
        self.height = compute_height(quad)
        self.stride = max(int(self.height // _WORKING_HEIGHT), 1)
        rows, columns = get_window(pad_quad(quad, 0.2, 0.2), image.luma.shape)
        self.corner = np.array([columns.start, rows.start])
        self._config = config
        self._pairs = np.zeros((0, 4), int)
        patch = image.pixels[rows, columns][:: self.stride, :: self.stride]
        if min(patch.shape[:2]) >= 5:
            colors = patch[::3, ::3].reshape(-1, 3).T.astype(np.float32)
            self._channel = int((_CHANNEL_WEIGHTS @ colors).var(1).argmax())
            self._find_pairs(image, np.array(patch.shape[1::-1]))
        if self:
            self._remove_background_pairs(adjacent_images)

    def __bool__(self) -> bool:
        return len(self._pairs) >= _MIN_PAIR_COUNT

    @cached_property
    def weight(self) -> float:
        """The mean step times the number of cells with strokes: it grows with contrast and with length."""
        return float(self._reference[1].mean()) * np.count_nonzero(np.bincount(self._cells))

    def match_image(self, image: Image, shift: np.ndarray = ZERO_SHIFT, check_strokes: bool = True) -> TemplateMatch:
        """Compare with `image`, in which the line has moved by `shift` (x, y).

        Without `check_strokes`, which is half of the cost, the result is never intact.
        """
        if not self:
            return TemplateMatch()
        samples = self._sample_pairs(image, shift)
        correlation = kernels.compute_correlation(self._reference, samples)
        contrast = kernels.compute_contrast(self._reference, samples)
        is_present = correlation > self._config.min_correlation and contrast > self._config.min_contrast
        if not check_strokes:
            return TemplateMatch(correlation, contrast, is_present=is_present)
        is_lost = kernels.find_lost_pairs(self._reference, samples, contrast)
        stroke_loss = kernels.compute_stroke_loss(is_lost, self._cells, self._pair_counts)
        is_intact = is_present and stroke_loss < self._config.max_stroke_loss
        return TemplateMatch(correlation, contrast, stroke_loss, is_present, is_intact)

    def compute_correlation(self, image: Image, shift: np.ndarray = ZERO_SHIFT) -> float:
        """Return `match_image(image, shift).correlation` alone."""
        return kernels.compute_correlation(self._reference, self._sample_pairs(image, shift))

    def measure_color(self, pixels: np.ndarray, shift: np.ndarray) -> tuple[float, float, float]:
        """Return the median RGB of the strokes' cores in `(H,W,3)` `pixels`, where the line has moved by `shift`."""
        inner_values = self._reference[0]
        x, y = (self._pairs[inner_values >= np.median(inner_values), :2] + shift).T
        colors = pixels[y.clip(0, pixels.shape[0] - 1), x.clip(0, pixels.shape[1] - 1)]
        red, green, blue = np.median(colors, 0).tolist()
        return red, green, blue

    def refine_shift(self, image: Image, shift: np.ndarray) -> np.ndarray:
        """Return the shift (x, y) at the nearest local maximum of the correlation, a few pixels from `shift`."""
        plane = self._get_plane(image)
        step_count = _REFINEMENT_STEP_COUNT * self.stride
        return kernels.maximize_correlation(plane, self._pairs, self._reference, self.polarity, shift, step_count)

    def search_shift(self, image: Image, center: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """Return the shift (x, y) within `radius` (x, y) pixels of `center` with the highest cross-correlation.

        All but small text is searched at half resolution, and the result is then refined.
        """
        edge_filter, sample_window, scale = self._filter, kernels.sample_window, self.stride
        if self.height >= _MIN_POOLED_HEIGHT:
            height, width = (side // 2 for side in edge_filter.shape)
            edge_filter = edge_filter[: 2 * height, : 2 * width].reshape(height, 2, width, 2).sum(1).sum(2)
            sample_window, scale = kernels.sample_pooled_window, 2 * self.stride
        radius = (radius / scale).astype(int) + 2
        corner = self.corner + center - radius * scale
        window = sample_window(self._get_plane(image), corner, edge_filter.shape[::-1] + 2 * radius, self.stride)
        row_count, column_count = (fft.next_fast_len(side, real=True) for side in window.shape)
        # The row transforms run first and last, so they skip the rows that are padding or are discarded.
        window_spectrum, filter_spectrum = (
            fft.fft(fft.rfft(array, column_count), row_count, 0, overwrite_x=True) for array in (window, edge_filter)
        )
        rows = fft.ifft(window_spectrum * filter_spectrum.conj(), axis=0)[: 2 * radius[1] + 1]
        scores = fft.irfft(rows, column_count)[:, : 2 * radius[0] + 1]
        peak = np.unravel_index(scores.argmax(), scores.shape)[::-1]
        return self.refine_shift(image, center + (peak - radius) * scale)

    def _find_pairs(self, image: Image, size: np.ndarray) -> None:
        gray = kernels.sample_window(self._get_plane(image), self.corner, size, self.stride)
        self.polarity, response, _ = estimate_foreground(gray)
        peak = max(kernels.compute_quantile(response.ravel(), 0.97), 8)
        self.foreground = response > 0.55 * peak
        distance = 1 if self.height < 14 else 2
        pairs = kernels.find_edge_pairs(self.foreground, self.polarity * gray, distance, 0.4 * peak)
        pairs = pairs[:: len(pairs) // _MAX_PAIR_COUNT + 1] * self.stride
        long_axis = int(size[1] > size[0])
        self._cells = (pairs[:, long_axis] / (0.2 * self.height)).astype(int)
        self._pairs = pairs + np.tile(self.corner, 2)
        self._reference = self._sample_pairs(image, ZERO_SHIFT)

    def _remove_background_pairs(self, adjacent_images: Sequence[Image]) -> None:
        repeated = []
        for image in adjacent_images:
            samples = self._sample_pairs(image, ZERO_SHIFT)
            if kernels.compute_correlation(self._reference, samples) > _MIN_BACKGROUND_CHECK_CORRELATION:
                contrast = kernels.compute_contrast(self._reference, samples)
                repeated.append(~kernels.find_lost_pairs(self._reference, samples, contrast))
        if repeated:
            indices = np.flatnonzero(np.any(repeated, 0))
            self._pairs = self._pairs[indices]
            self._reference = self._reference.take(indices, 1)
            self._cells = self._cells[indices]

    @cached_property
    def _pair_counts(self) -> np.ndarray:
        """Pairs in each character-wide window of cells. The mean is a lower bound, since a period has very few."""
        counts = np.convolve(np.bincount(self._cells), np.ones(kernels.CELLS_PER_CHARACTER))
        return np.maximum(counts, counts[counts > 0].mean())

    @cached_property
    def _filter(self) -> np.ndarray:
        """The `(h,w)` linear filter whose response is the sum of the steps."""
        indices = ((self._pairs.reshape(-1, 2, 2) - self.corner) // self.stride) @ (1, self.foreground.shape[1])
        inner, outer = (np.bincount(side, minlength=self.foreground.size) for side in indices.T)
        return (self.polarity * (inner - outer)).astype(np.float32).reshape(self.foreground.shape)

    def _get_plane(self, image: Image) -> np.ndarray:
        """Luma needs no RGB conversion of the frames between samples."""
        return image.luma if self._channel == _LUMA_CHANNEL else image.pixels[..., self._channel]

    def _sample_pairs(self, image: Image, shift: np.ndarray) -> np.ndarray:
        return kernels.sample_pairs(self._get_plane(image), self._pairs, shift, self.polarity)
