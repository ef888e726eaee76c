"""Stroke masks for the lines of any detector."""

import math
from functools import cache

import torch
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.masks.network import StrokeNetwork
from textcrf_torch.masks.tiles import Tiles
from textcrf_torch.ops.crops import build_color_pyramid
from textcrf_torch.structures import Pyramid, RotatedBoxes

_COMPACT_BATCH_LINES = 8  # Their tiles fit in a CPU's cache.
_PADDED_BATCH_LINES = 128
_GROWN_LOGIT_THRESHOLD = -4.0  # Favors recall: a missed pixel corrupts inpainting, and an extra pixel does not.
# Chosen on rendered validation overlays.
_COLOR_WEIGHT = 1.5
_GLYPH_LOGIT_THRESHOLD = -1.0


@cache
def _load_network(device: torch.device) -> StrokeNetwork:
    return StrokeNetwork.pretrained().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def compute_stroke_masks(pyramid: Pyramid | Tensor, quads: Tensor, valid: Tensor, grow: bool = False) -> Tensor:
    """Return ``(B,H,W)`` bool: the glyphs in the ``valid (B,L)`` ``quads (B,L,4,2)`` of a batch.

    Args:
        pyramid: uint8 frames ``(B,1|3,H,W)``, or their ``Pyramid``, which is reused if it has color planes.
        grow: also cover the glyphs' outlines, shadows and anti-aliased edges.
    """
    frames = pyramid if isinstance(pyramid, Tensor) else pyramid.frames
    masks = torch.zeros_like(frames[:, 0], dtype=torch.bool, memory_format=torch.contiguous_format)
    if isinstance(pyramid, Pyramid) and pyramid.layout.channels == 3:
        pixels, layout = pyramid.pixels, pyramid.layout
    else:
        pixels, layout = build_color_pyramid(frames)
    batch_size = _PADDED_BATCH_LINES if ops.is_padded(frames) else _COMPACT_BATCH_LINES
    boxes, frame_index = RotatedBoxes.from_quads(quads[valid]), valid.nonzero()[:, 0]
    thresholds = _GLYPH_LOGIT_THRESHOLD, _GROWN_LOGIT_THRESHOLD if grow else math.inf
    for start in range(0, len(frame_index), batch_size):
        batch = slice(start, start + batch_size)
        tiles = Tiles.from_lines(boxes.select(batch), frame_index[batch])
        logits = _load_network(frames.device)(tiles.sample_pixels(pixels, layout), tiles.line_index)
        positions = tiles.cores.table, tiles.frame_index, tiles.line_index
        ops.paint_tiles(masks, frames, logits[:, :2], *positions, _COLOR_WEIGHT, thresholds)
    return masks
