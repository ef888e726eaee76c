"""Separating a line's strokes from its background, and rendering it as Tesseract expects: dark on plain white."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from textcrf_torch.ops import compile_kernel

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_MIN_CONTRAST = 8  # Gray levels. Stretching a lower contrast turns noise into characters.
_MIN_FOREGROUND_FRACTION = 0.2  # A response below this fraction of the peak is background between the glyphs.
_BRIGHT_TEXT_ODDS = 1.6  # Outlined text has both polarities, and is nearly always bright inside a dark outline.


def render_pages(crop: Tensor) -> Iterator[np.ndarray]:
    """Yield `(h,w+16)` uint8 renderings of a `(C,h,w)` uint8 crop, most likely first; none for a blank crop."""
    pixels = crop.cpu().expand(3, -1, -1).permute(1, 2, 0).numpy()
    gray = (pixels.reshape(-1, 3).astype(np.float32) @ LUMA_WEIGHTS).reshape(pixels.shape[:2])
    if np.ptp(gray) >= _MIN_CONTRAST:
        polarity, response, opposite_response = estimate_foreground(gray)
        yield from map(_render_page, (response, polarity * gray, opposite_response))


def estimate_foreground(gray: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """Estimate the polarity of the line in `(h,w)` float `gray`.

    Returns:
        The polarity (1 for bright text, -1 for dark), and `subtract_background` for it and for the opposite one.
    """
    bright, dark = subtract_background(gray), subtract_background(-gray)
    if _BRIGHT_TEXT_ODDS * abs(np.diff(bright)).sum() > abs(np.diff(dark)).sum():
        return 1, bright, dark
    return -1, dark, bright


def subtract_background(gray: np.ndarray) -> np.ndarray:
    """Return `(h,w)` float `gray` minus its morphological reconstruction from the border.

    Bright glyphs remain. Bright regions, rules and neighboring lines touch the border, and are removed.
    """
    return gray - _reconstruct_from_border(np.ascontiguousarray(gray, np.float32))


@compile_kernel
def _dilate_geodesic(marker: np.ndarray, neighbor: np.ndarray, mask: np.ndarray) -> None:
    """Apply one geodesic dilation step in place: `marker = minimum(maximum(marker, neighbor), mask)`."""
    for x in range(len(marker)):
        value = marker[x] if marker[x] > neighbor[x] else neighbor[x]
        marker[x] = value if value < mask[x] else mask[x]


@compile_kernel
def _reconstruct_from_border(gray: np.ndarray) -> np.ndarray:
    height, width = gray.shape
    marker = np.full(gray.shape, -np.inf, np.float32)
    for is_reversed in range(2):  # Straight paths from each border.
        column_minima = np.full(width, np.inf, np.float32)
        for step in range(height):
            y = height - 1 - step if is_reversed else step
            _dilate_geodesic(column_minima, column_minima, gray[y])
            _dilate_geodesic(marker[y], column_minima, gray[y])
            marker_row, gray_row = marker[y], gray[y]
            row_minimum = np.float32(np.inf)
            for k in range(width):
                x = np.uint64(width - 1 - k if is_reversed else k)
                row_minimum = row_minimum if row_minimum < gray_row[x] else gray_row[x]
                marker_row[x] = marker_row[x] if marker_row[x] > row_minimum else row_minimum
    for _ in range(height // 4):  # Paths around the corners of glyphs.
        for y in range(height):
            _dilate_geodesic(marker[y, 1:], marker[y, :-1].copy(), gray[y, 1:])
            _dilate_geodesic(marker[y, :-1], marker[y, 1:].copy(), gray[y, :-1])
        for y in range(height - 1, 0, -1):
            _dilate_geodesic(marker[y], marker[y - 1], gray[y])
        for y in range(height - 1):
            _dilate_geodesic(marker[y], marker[y + 1], gray[y])
    return marker


def _render_page(response: np.ndarray) -> np.ndarray:
    background, peak = np.percentile(response, (40, 98))
    normalized = (response - background) / max(peak - background, _MIN_CONTRAST)
    darkness = np.clip((normalized - _MIN_FOREGROUND_FRACTION) / (1 - _MIN_FOREGROUND_FRACTION), 0, 1)
    return np.pad(255 - 255 * darkness, ((0, 0), (8, 8)), constant_values=255).astype(np.uint8)
