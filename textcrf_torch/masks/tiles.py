"""Splitting lines into rectified tiles of one size."""

from typing import NamedTuple

import torch
from torch import Tensor

from textcrf_torch.ops import PyramidLayout, expand_counts
from textcrf_torch.ops.crops import crop_tiles
from textcrf_torch.structures import RotatedBoxes

TILE_HEIGHT = 32
TILE_WIDTH = 96
_CORE_WIDTH = 84  # The columns that a tile writes; the rest are context that overlaps the adjacent tiles.
_HEIGHT_SCALE = 1.4  # A tile's height in line heights, which includes outlines and shadows.
_MIN_LINE_HEIGHT = 4


class Tiles(NamedTuple):
    """The T tiles of some lines."""

    frame_index: Tensor  # (T,)
    line_index: Tensor  # (T,)
    cores: RotatedBoxes  # (T,) the part of its line that each tile writes

    @classmethod
    def from_lines(cls, lines: RotatedBoxes, frame_index: Tensor) -> "Tiles":
        """Cover ``lines (L,)``, which lie in ``frame_index (L,)``, with tiles."""
        height = _HEIGHT_SCALE * lines.height.clamp(min=_MIN_LINE_HEIGHT)
        length = lines.length + height - lines.height
        tile_counts = (length / (height * _CORE_WIDTH / TILE_HEIGHT)).ceil().long()
        line_index, rank = expand_counts(tile_counts)
        cores = lines._replace(length=length / tile_counts, height=height).select(line_index)
        offset = (rank + 0.5) * cores.length - length[line_index] / 2
        cores = cores._replace(x=cores.x + cores.cos * offset, y=cores.y + cores.sin * offset)
        return cls(frame_index[line_index], line_index, cores)

    def sample_pixels(self, pixels: Tensor, layout: PyramidLayout) -> Tensor:
        """Return ``(T,layout.channels,TILE_HEIGHT,TILE_WIDTH)`` from a pyramid's ``pixels (B,P)``."""
        x, y, cos, sin, _, height = self.cores
        width = height * (TILE_WIDTH / TILE_HEIGHT)
        windows = torch.stack([x, y, cos * width, sin * width, -sin * height, cos * height], 1)
        return crop_tiles(pixels, layout, self.frame_index, windows, TILE_HEIGHT, TILE_WIDTH)
