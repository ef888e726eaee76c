"""The network that separates glyphs from their outlines, their holes and the background."""

from functools import partial
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch.ops import segment_sum
from textcrf_torch.serialization.config import call_constructor
from textcrf_torch.serialization.migrations import migrate_state_dict
from textcrf_torch.serialization.weights import load_model, write_weights

_CHANNELS = 16, 32, 48  # At full, half and quarter resolution. Halving them confuses glyphs with their outlines.


def _average_by_line(values: Tensor, line_index: Tensor) -> Tensor:
    """Average ``values (T,C,H,W)`` over all tiles of each line, into ``(T,C,1,1)``."""
    means_and_ones = F.pad(values.mean((2, 3), dtype=torch.float32), (0, 1), value=1)
    sums, counts = segment_sum(means_and_ones, line_index, len(line_index))[line_index].split(values.shape[1], 1)
    return (sums / counts)[..., None, None]


class StrokeNetwork(nn.Module):
    """Two small U-Nets in series. The first estimates the glyph color; the second sees the distance from that color."""

    def __init__(self) -> None:
        super().__init__()
        full, half, quarter = _CHANNELS
        self.encoder_half = nn.Conv2d(3, half, 4, 2, 1)
        self.encoder_quarter = nn.Conv2d(half, quarter, 3, 2, 1)
        self.bottleneck = nn.Conv2d(quarter, quarter, 3, 1, 1)
        self.line_context = nn.Conv2d(quarter, quarter, 1)
        self.decoder_quarter = nn.Conv2d(quarter, half, 3, 1, 1)
        self.decoder_half = nn.Conv2d(half, half, 3, 1, 1)
        self.coarse_head = nn.Conv2d(half, 4, 1)
        self.refiner_input = nn.Conv2d(6, full, 3, 1, 1)
        self.refiner_encoder = nn.Conv2d(full, half, 2, 2)
        self.refiner_decoder = nn.Conv2d(half, full, 3, 1, 1)
        self.head = nn.Conv2d(full, 2, 3, 1, 1)
        self.register_load_state_dict_pre_hook(migrate_state_dict)

    @classmethod
    def pretrained(cls, name: str | Path = "strokes") -> Self:
        """Load the bundled weights, or a file that ``save`` wrote."""
        return load_model(name, "strokes", partial(call_constructor, cls))

    def save(self, path: str | Path) -> None:
        """Write a file that ``pretrained`` loads."""
        write_weights(path, "strokes", {}, self.state_dict())

    def forward(self, tiles: Tensor, line_index: Tensor) -> Tensor:
        """Return logits ``(T,3,H,W)``: of a glyph, of a glyph or its outline or shadow, and the first U-Net's glyph.

        Args:
            tiles: ``(T,3,H,W)`` in 0-255.
            line_index: ``(T,)``, each tile's line, in [0, T).
        """
        tiles = tiles - _average_by_line(tiles, line_index)
        tiles = tiles * (_average_by_line(tiles.square(), line_index).sum(1, keepdim=True) + 16).rsqrt()
        half = self.encoder_half(tiles).relu_()
        quarter = self.encoder_quarter(half).relu_()
        bottleneck = self.bottleneck(quarter).relu_()
        # The polarity of the glyphs is decided for the entire line.
        context = self.line_context(_average_by_line(bottleneck, line_index))
        decoded = self.decoder_quarter((bottleneck + quarter).add_(context).relu_()).relu_()
        decoded = self.decoder_half(F.interpolate(decoded, scale_factor=2).add_(half)).relu_()
        coarse_logits = F.pixel_shuffle(self.coarse_head(decoded).contiguous(), 2).float()

        weights = coarse_logits.detach().sigmoid().square_().square_()
        glyph_color = _average_by_line(tiles * weights, line_index) / (_average_by_line(weights, line_index) + 1e-9)
        offsets = tiles - glyph_color
        distance = offsets.square().sum(1, keepdim=True)
        inputs = torch.cat([offsets, 2 / (1 + 2 * distance) - 1, 2 / (1 + 16 * distance), coarse_logits / 4], 1)
        full = self.refiner_input(inputs.contiguous(memory_format=torch.channels_last))
        refined = self.refiner_decoder(self.refiner_encoder(full.relu()).add_(decoded).relu_())
        logits = self.head(F.interpolate(refined, scale_factor=2).add_(full).relu_()).float()
        return torch.cat([logits, coarse_logits], 1)
