"""An embedding of the pixels in and around each block."""

from collections.abc import Sequence

from torch import Tensor, nn

from textcrf_torch.ops import Column, Dense, apply_layers, compile_row_formula, concat_columns
from textcrf_torch.structures import Blocks, Stage, setting
from textcrf_torch.structures.geometry import Geometry

_PATCH_SIDE = 16
_STRIP_COUNT = 4
_CONTRAST_FLOOR = 12  # In gray levels; limits the amplification of noise.


@compile_row_formula
def _compute_window(block: Geometry, scale: float) -> tuple[Tensor, ...]:
    side = scale * block.size
    return block.x, block.y, side, 0 * side, 0 * side, side


@compile_row_formula
def _compute_gain_offset(block: Geometry) -> tuple[Tensor, Tensor]:
    """Return the affine map that takes a block's pixels to about 1, and its background to about -1."""
    gain = block.sign / (block.contrast + _CONTRAST_FLOOR)
    return gain, 1 - gain * block.intensity


class PatchEmbedding(Stage):
    """Append an embedding of one 16x16 patch per scale.

    One layer reads each of four horizontal strips and another combines them, so the pixels need no im2col copy.
    """

    scales: Sequence[float] = setting("The side of each patch, in block sizes.", default=(1.6, 4.5), low=0.1, high=64)
    strip_channels: int = setting("The embedding size of a strip.", default=48, low=1, high=1024)
    out_channels: int = setting("The embedding size of a patch.", default=32, low=1, high=1024)

    def setup(self, in_channels: int) -> int:
        strip_pixels = _PATCH_SIDE * _PATCH_SIDE // _STRIP_COUNT
        self.strip_layers = nn.ModuleList(Dense(strip_pixels, self.strip_channels, relu=True) for _ in self.scales)
        self.output_layers = nn.ModuleList(
            Dense(_STRIP_COUNT * self.strip_channels, self.out_channels) for _ in self.scales
        )
        return in_channels + self.out_channels * len(self.scales)

    def forward(self, blocks: Blocks) -> Blocks:
        valid, channel = blocks.rows.valid, blocks.table[:, Column.CHANNEL]
        gain_offset = _compute_gain_offset(blocks.geometry)
        features = [blocks.features]
        for scale, *layers in zip(self.scales, self.strip_layers, self.output_layers, strict=True):
            windows = _compute_window(blocks.geometry, scale)
            patches = blocks.pyramid.sample_patches(blocks.rows, channel, windows, _PATCH_SIDE, _PATCH_SIDE)
            features.append(apply_layers(layers, patches.flatten(1), valid, gain_offset=gain_offset, clear=False))
        return blocks._replace(features=concat_columns(features, valid))
