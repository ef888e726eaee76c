"""Splitting lines into words at the gaps in their foreground. It reads only pixels, so it serves every preset."""

import numpy as np
import torch
from torch import Tensor

from textcrf_torch.ocr.preprocessing import subtract_background
from textcrf_torch.ops.crops import CROP_HEIGHT, MARGIN, crop_lines

_LINE_HEIGHT = CROP_HEIGHT / (1 + 2 * MARGIN)  # In crop pixels.
_BORDER = MARGIN * _LINE_HEIGHT
_SLANTS = (0.0, 0.1, -0.1, 0.2, 0.3)
# The remaining constants were tuned on the training split of ICDAR 2003.
_FOREGROUND_THRESHOLD = 0.4  # Of the 97th percentile.
_EDGE_THRESHOLD = 0.4  # Of the 97th percentile.
_EDGE_EXCLUDED_ROWS = int(0.3 * CROP_HEIGHT)  # Above and below the rows that every glyph crosses.
_MIN_GLYPH_HEIGHT = 0.3  # In line heights. Shorter components are dots, punctuation or noise.
_MIN_GLYPH_SPAN = 0.45  # Of the line's length. A line whose glyphs span less is not split.
_MIN_COMPONENT_HEIGHT = 0.08  # In glyph heights.
_WORD_PADDING = 0.015  # In glyph heights.
# A space exceeds _SPACE_OFFSET glyph heights plus _SPACE_GAIN letter gaps, and _MIN_SPACE glyph heights.
_SPACE_OFFSET = 0.14
_SPACE_GAIN = 1.3
_MIN_SPACE = 0.22
_MAX_SPACE_EDGE_FRACTION = 0.3


def split_lines(frame: Tensor, quads: Tensor) -> tuple[Tensor, Tensor]:
    """Return the words ``(W,4,2)`` of the lines ``quads (L,4,2)`` in ``frame (C,H,W)``, and each one's line ``(W,)``.

    Both are on the CPU, ordered by line and then along it. A line whose glyphs cannot be segmented is one word.
    """
    quads = quads.detach().float().cpu()
    words = []
    for quad, crop in zip(quads, crop_lines(frame, quads), strict=True):
        boxes = _find_word_boxes(crop.numpy())
        words.append(_map_to_frame(torch.tensor(boxes).float(), quad, crop.shape[2]) if len(boxes) else quad[None])
    word_counts = torch.tensor([len(line_words) for line_words in words], dtype=torch.int64)
    word_quads = torch.cat([quads[:0], *words]).clamp(min=0).minimum(torch.tensor(frame.shape[:0:-1]))
    return word_quads, torch.repeat_interleave(word_counts)


def _map_to_frame(boxes: Tensor, quad: Tensor, crop_width: int) -> Tensor:
    """Map ``boxes (W,4)`` in the crop of the line ``quad (4,2)`` to quads in the frame."""
    top_left, top_right, bottom_right, bottom_left = quad
    length = (top_right - top_left + bottom_right - bottom_left).norm().clamp(min=2)
    margin = MARGIN * (bottom_left - top_left + bottom_right - top_right).norm().clamp(min=2) / length
    along = boxes[:, [0, 2, 2, 0], None] / crop_width * (1 + 2 * margin) - margin
    across = (boxes[:, [1, 1, 3, 3], None] - _BORDER) / _LINE_HEIGHT
    return top_left.lerp(top_right, along).lerp(bottom_left.lerp(bottom_right, along), across)


def _segment_crop(crop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the foreground and the edges, ``(h,w)`` bool, along the principal color axis of ``crop (C,h,w)``."""
    colors = crop.reshape(len(crop), -1).astype(np.float32)
    colors -= colors.mean(1, keepdims=True)
    gray = (np.linalg.eigh(colors @ colors.T).eigenvectors[:, -1] @ colors).reshape(crop.shape[1:])
    foreground = max(subtract_background(gray), subtract_background(-gray), key=lambda image: image.max(0).sum())
    gradient = np.hypot(*np.gradient(gray))
    gradient[:_EDGE_EXCLUDED_ROWS] = gradient[-_EDGE_EXCLUDED_ROWS:] = 0
    is_foreground = foreground > _FOREGROUND_THRESHOLD * np.percentile(foreground, 97)
    return is_foreground, gradient > _EDGE_THRESHOLD * np.percentile(gradient, 97)


def _find_word_boxes(crop: np.ndarray) -> np.ndarray:
    """Return the boxes ``(W,4)`` of the words in ``crop (C,h,w)``."""
    from scipy import ndimage  # Slow to import.

    foreground, edges = _segment_crop(crop)
    labels, _ = ndimage.label(foreground, np.ones((3, 3)))
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)]).reshape(-1, 4)
    _, top, _, bottom = boxes.T
    heights, center_y = bottom - top, (top + bottom) / 2
    is_in_line = (center_y > _BORDER) & (center_y < CROP_HEIGHT - _BORDER)
    is_glyph = is_in_line & (heights >= _MIN_GLYPH_HEIGHT * _LINE_HEIGHT)
    if not is_glyph.any() or np.ptp(boxes[is_glyph, ::2]) < _MIN_GLYPH_SPAN * (foreground.shape[1] - 2 * _BORDER):
        return boxes[:0]
    glyph_height = np.percentile(heights[is_glyph], 75)
    indices = np.flatnonzero(is_in_line & (heights >= _MIN_COMPONENT_HEIGHT * glyph_height) | is_glyph)
    groups = [indices[group] for group in _group_components(labels, indices + 1, edges, glyph_height)]
    words = [(*boxes[group, :2].min(0), *boxes[group, 2:].max(0)) for group in groups if is_glyph[group].any()]
    return np.array(words) + _WORD_PADDING * glyph_height * np.array([-1, -1, 1, 1])


def _group_components(
    labels: np.ndarray, selected: np.ndarray, edges: np.ndarray, glyph_height: float
) -> list[np.ndarray]:
    """Group the components with the ``selected`` labels into words. Return each word's indices into ``selected``."""
    y, x = np.nonzero(labels)
    slant = min(_SLANTS, key=lambda slant: len(np.unique((x + slant * y).round())))
    starts, ends = np.full(labels.max() + 1, np.inf), np.full(labels.max() + 1, -np.inf)
    np.minimum.at(starts, labels[y, x], x + slant * y)
    np.maximum.at(ends, labels[y, x], x + slant * y + 1)
    order = starts[selected].argsort()
    gap_starts, gap_ends = np.maximum.accumulate(ends[selected[order]])[:-1], starts[selected[order]][1:]
    gaps = gap_ends - gap_starts
    letter_gap = np.percentile(gaps[gaps > 0], 40) if (gaps > 0).sum() > 1 else 0.1 * glyph_height
    # A gap that is full of edges contains a glyph that the foreground missed, such as one under a highlight.
    y, x = np.nonzero(edges)
    edge_columns = np.unique((x + slant * y).round())
    edge_counts = edge_columns.searchsorted(gap_ends - 2) - edge_columns.searchsorted(gap_starts + 1)
    is_wide = gaps > max(_SPACE_OFFSET * glyph_height + _SPACE_GAIN * letter_gap, _MIN_SPACE * glyph_height)
    is_space = is_wide & (edge_counts / (gaps - 3).clip(min=1) < _MAX_SPACE_EDGE_FRACTION)
    return np.split(order, np.flatnonzero(is_space) + 1)
