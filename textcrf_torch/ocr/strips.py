"""Lines of any lengths, packed side by side in one strip of tiles, so that no line is padded to another's width."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ocr.network import (
    GAP_TILES,
    HEIGHT,
    TILE_WIDTH,
    LineFeatures,
    RecognitionNetwork,
    convert_to_opponent,
)
from textcrf_torch.ops import PyramidLayout
from textcrf_torch.ops.crops import build_color_pyramid, crop_tiles
from textcrf_torch.structures import Pyramid

MAX_LINE_TILES = 8192  # A longer line, 2,048 times its height, is compressed.
_MIN_LINE_TILES = 2
_BUCKETS_PER_OCTAVE = 8
_MIN_BUCKET_STEP = 16
_END_MARGIN = 0.1  # In line heights. A margin above and below would shrink the glyphs, which costs accuracy.


class StripLayout(NamedTuple):
    """The position of L lines in a strip of P tiles."""

    first_tiles: Tensor  # (L,)
    tile_counts: Tensor  # (L,), zero for a line that is not in the strip
    line: Tensor  # (P,) the line that each tile belongs to or follows
    rank: Tensor  # (P,) each tile's index within its line
    mask: Tensor  # (P,) false in the gaps between lines and after the last


def _round_to_bucket(tile_count: int) -> int:
    """Round up to one of few lengths, because convolution libraries and CUDA graphs prepare each shape anew."""
    step = max(2 ** tile_count.bit_length() // (2 * _BUCKETS_PER_OCTAVE), _MIN_BUCKET_STEP)
    return max(-(-tile_count // step), 1) * step


def pack_lines(tile_counts: Tensor, capacity: int | None = None) -> StripLayout:
    """Lay out lines in order.

    Args:
        tile_counts: ``(L,)`` with L >= 1. Lines of zero tiles are left out.
        capacity: the strip's length; lines that do not fit are left out. ``None`` fits all, and synchronizes.
    """
    spans = tile_counts + GAP_TILES * (tile_counts > 0)
    ends = spans.cumsum(0)
    capacity = capacity or _round_to_bucket(int(ends[-1]))
    first_tiles, tile_counts = ends - spans, tile_counts * (ends <= capacity)
    tiles = torch.arange(capacity, device=ends.device)
    line = torch.searchsorted(ends, tiles, right=True).clamp(max=len(ends) - 1)
    rank = tiles - first_tiles[line]
    return StripLayout(first_tiles, tile_counts, line, rank, rank < tile_counts[line])


def _compute_windows(quads: Tensor) -> tuple[Tensor, Tensor]:
    """Return the window ``(L,3,2)`` of each of ``quads (L,4,2)`` with its margin, and its tile count ``(L,)``.

    A window is a center, a left-to-right vector and a top-to-bottom vector.
    """
    top_left, top_right, bottom_right, bottom_left = quads.float().unbind(1)
    diagonal, antidiagonal = (bottom_right - top_left) / 2, (top_right - bottom_left) / 2
    along, down = diagonal + antidiagonal, diagonal - antidiagonal
    aspect_ratio = along.norm(dim=1).clamp(min=1e-3) / down.norm(dim=1).clamp(min=1e-3)
    along = along * (1 + 2 * _END_MARGIN / aspect_ratio[:, None])
    tile_counts = (aspect_ratio + 2 * _END_MARGIN) * (HEIGHT / TILE_WIDTH)
    windows = torch.stack([quads.float().mean(1), along, down], 1)
    return windows, tile_counts.round().clamp(_MIN_LINE_TILES, MAX_LINE_TILES).long()


def get_color_pyramid(pyramid: Pyramid) -> tuple[Tensor, PyramidLayout]:
    """Return the pixels and layout of a detector's ``pyramid``, or of a new one if that has no color planes."""
    has_color = pyramid.layout.channels == 3 and pyramid.layout.levels > 1
    return (pyramid.pixels, pyramid.layout) if has_color else build_color_pyramid(pyramid.frames)


def crop_strip(
    pixels: Tensor,
    pyramid_layout: PyramidLayout,
    frame_index: Tensor,
    quads: Tensor,
    valid: Tensor,
    capacity: int | None = None,
) -> tuple[Tensor, StripLayout]:
    """Crop lines into the tiles ``(P,3,HEIGHT,TILE_WIDTH)`` of a strip. Tiles outside its mask are undefined.

    Args:
        pixels: ``(B,P)``, a color pyramid with ``pyramid_layout``. Floats carry gradients.
        frame_index: ``(L,)``.
        quads: ``(L,4,2)``.
        valid: ``(L,)``.
        capacity: as for ``pack_lines``.
    """
    windows, tile_counts = _compute_windows(quads)
    layout = pack_lines(tile_counts * valid, capacity)
    center, along, down = windows[layout.line].unbind(1)
    step = along / tile_counts[layout.line, None]
    tile_windows = torch.cat([center - along / 2 + step * (layout.rank[:, None] + 0.5), step, down], 1)
    frames = frame_index[layout.line].where(layout.mask, -1)
    return crop_tiles(pixels, pyramid_layout, frames, tile_windows, HEIGHT, TILE_WIDTH), layout


def pack_crops(crops: Sequence[Tensor], device: torch.device, stretch: float = 1.0) -> tuple[Tensor, StripLayout]:
    """Resize one or more ``(C,h,w)`` crops, uint8 or float in [0, 1], into the tiles of a strip on ``device``.

    ``stretch`` multiplies their aspect ratios.
    """
    tile_counts = [
        min(max(round(stretch * crop.shape[2] / crop.shape[1] * HEIGHT / TILE_WIDTH), _MIN_LINE_TILES), MAX_LINE_TILES)
        for crop in crops
    ]
    layout = pack_lines(torch.tensor(tile_counts))
    strip = torch.zeros(1, 3, HEIGHT, len(layout.mask) * TILE_WIDTH, device=crops[0].device)
    for crop, first, count in zip(crops, layout.first_tiles.tolist(), tile_counts, strict=True):
        image = crop[None].float() * 255 if crop.is_floating_point() else crop[None].float()
        resized = F.interpolate(image, (HEIGHT, count * TILE_WIDTH), mode="bilinear", antialias=True)
        strip[..., first * TILE_WIDTH : (first + count) * TILE_WIDTH] = resized
    tiles = convert_to_opponent(strip.to(device))[0].unflatten(2, (-1, TILE_WIDTH)).permute(2, 0, 1, 3)
    return tiles, StripLayout(*(part.to(device) for part in layout))


def pack_images(images: Tensor, tile_counts: Tensor) -> tuple[Tensor, StripLayout]:
    """Pack the first ``tile_counts (N,)`` tiles of each of ``images (N,3,HEIGHT,W)`` into a strip."""
    layout = pack_lines(tile_counts)
    return images.unflatten(3, (-1, TILE_WIDTH)).movedim(3, 1)[layout.line, layout.rank * layout.mask], layout


def _unpack_lines(values: Tensor, layout: StripLayout) -> Tensor:
    """Return ``values (P,...)`` as ``(L,tiles,...)``. What follows a line's own tiles is undefined."""
    tiles = layout.first_tiles[:, None] + torch.arange(int(layout.tile_counts.max()), device=values.device)
    return values.index_select(0, tiles.clamp(max=len(values) - 1).flatten()).unflatten(0, tiles.shape)


def encode_lines(network: RecognitionNetwork, tiles: Tensor, layout: StripLayout) -> LineFeatures:
    """Run ``network`` on a strip, and return its features with one row for each line."""
    embeddings, attributes = (part[0] for part in network(join_tiles(tiles), layout.mask[None]))
    embeddings = _unpack_lines(embeddings.unflatten(0, (len(tiles), -1)), layout).flatten(1, 2)
    return LineFeatures(embeddings, _unpack_lines(attributes, layout))


def join_tiles(tiles: Tensor) -> Tensor:
    """Return ``tiles (P,3,HEIGHT,TILE_WIDTH)`` as one image ``(1,3,HEIGHT,P*TILE_WIDTH)``."""
    return tiles.permute(1, 2, 0, 3).flatten(2)[None]


def invert_lines(tiles: Tensor, layout: StripLayout, subset: StripLayout) -> Tensor:
    """Return the tiles of ``subset``, which has some of the lines of ``layout``, each rotated by 180 degrees."""
    index = (layout.first_tiles + layout.tile_counts - 1)[subset.line] - subset.rank
    return tiles[index.clamp(0, len(tiles) - 1)].flip(2, 3)
