"""Projecting the logits of rectified tiles back onto their frames, as masks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.numba import strokes as numba_strokes
from textcrf_torch.ops.numba.strokes import COLOR_BINS, EDGE_TOLERANCE, MIN_GLYPH_FRACTION
from textcrf_torch.ops.segments import expand_counts, segment_sum


def paint_tiles(
    masks: Tensor,
    frames: Tensor,
    logits: Tensor,
    cores: Tensor,
    frame_index: Tensor,
    line_index: Tensor,
    color_weight: float,
    thresholds: tuple[float, float],
) -> None:
    """Set the pixels of ``masks`` that lie in a tile's core and where either of its logits exceeds its threshold.

    The first logit gains ``color_weight`` times the log-odds that the line's pixels of the same color are glyphs. That
    restores the edges of text taller than a tile, and strokes that the network missed in clutter.

    Args:
        masks: ``(B,H,W)`` bool, contiguous; modified in place.
        frames: ``(B,1|3,H,W)`` uint8.
        logits: ``(T,2,h,w)``, of a glyph and of a glyph or its outline. A tile has square pixels, and the center and
            the height of its core.
        cores: ``(T,6)``, rotated boxes as x, y, cos, sin, length and height.
        frame_index: ``(T,)``.
        line_index: ``(T,)``, sorted.
    """
    if dispatch.can_use_numba(logits):
        numba_strokes.paint_tiles(masks, frames, logits, cores, frame_index, line_index, color_weight, thresholds)
        return
    tile, y, x, (glyph_logits, overlay_logits) = _sample_cores(logits, cores, *masks.shape[1:])
    frame, bins = frame_index[tile], line_index[tile]
    for channel in frames[frame, :, y, x].unbind(1):
        bins = bins * COLOR_BINS + channel // (256 // COLOR_BINS)
    bin_count = int(bins.max()) + 1 if len(bins) else 0
    glyph_fractions = segment_sum(glyph_logits.sigmoid(), bins, bin_count)[bins] / bins.bincount()[bins]
    glyph_logits = glyph_logits + color_weight * glyph_fractions.logit(MIN_GLYPH_FRACTION)
    is_set = (glyph_logits > thresholds[0]) | (overlay_logits > thresholds[1])
    masks[frame[is_set], y[is_set], x[is_set]] = True


def _sample_cores(maps: Tensor, cores: Tensor, height: int, width: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the tile index, y and x ``(N,)`` of the frame pixels in the ``cores``, and ``maps`` there, ``(C,N)``."""
    tile_count, _, row_count, column_count = maps.shape
    direction = cores[:, 2:4].abs()
    half_extents = (direction * cores[:, 4:5] + direction.flip(1) * cores[:, 5:]) / 2
    x1, y1 = (cores[:, :2] - half_extents).floor().long().clamp(min=0).unbind(1)
    x2, y2 = (cores[:, :2] + half_extents).ceil().long().unbind(1)
    widths = (x2.clamp(max=width) - x1).clamp(min=0)
    tile, rank = expand_counts(widths * (y2.clamp(max=height) - y1).clamp(min=0))
    x, y = x1[tile] + rank % widths[tile], y1[tile] + rank // widths[tile]
    center_x, center_y, cos, sin, length, core_height = cores[tile].unbind(1)
    dx, dy = x + 0.5 - center_x, y + 0.5 - center_y
    along, across = dx * cos + dy * sin, dy * cos - dx * sin
    is_inside = (along.abs() <= length / 2 + EDGE_TOLERANCE) & (across.abs() <= core_height / 2)
    # The tiles are stacked vertically in one image, so rows are clamped to avoid blending adjacent tiles.
    row = tile + (0.5 + across / core_height).clamp(0.5 / row_count, 1 - 0.5 / row_count)
    grid = torch.stack([2 * along / core_height * (row_count / column_count), 2 * row / tile_count - 1], 1)
    values = F.grid_sample(maps.transpose(0, 1).flatten(1, 2)[None], grid[None, None, is_inside], align_corners=False)
    return tile[is_inside], y[is_inside], x[is_inside], values[0, :, 0]
