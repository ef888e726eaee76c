"""Bright and dark components of a double-threshold Niblack map (Zhang eq 1), on an image pyramid."""

from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.candidates.limits import LIMITS_DESCRIPTION, MAX_LIMIT, parse_limits
from textcrf_torch.ops import ComponentLimits, PyramidLayout
from textcrf_torch.structures import Blocks, Pyramid, Stage, setting
from textcrf_torch.structures.capacity import compute_capacity

_MIN_PLANE_SIDE = 12
_MAX_WINDOW_SIDE = 181  # A larger window's sum of squares overflows int32.


class Niblack(Stage):
    """Threshold each pyramid level against its local mean, so that one small window finds text of every size."""

    levels: int = setting("The maximum number of levels, each half the size of the last.", default=8, low=1, high=16)
    color: bool = setting("Also threshold two opponent-color planes, for isoluminant text.", default=True)
    cell_size: int = setting("The side of the cells that share a threshold, in pixels.", default=4, low=1, high=181)
    radius: int = setting("The window spans 2 * radius + 1 cells, and at most 181 pixels.", default=2, low=0, high=90)
    gain: int = setting("The threshold, in sixteenths of the window's standard deviation.", default=8, low=0, high=64)
    margin: int = setting("The minimum threshold on gray planes.", default=6, low=1, high=255)
    color_margin: int = setting("The minimum threshold on color planes.", default=12, low=1, high=255)
    max_margin: int = setting("The maximum threshold.", default=40, low=1, high=255)
    limits: dict[str, int] = setting(LIMITS_DESCRIPTION, default={}, low=0, high=MAX_LIMIT)
    first_limits: dict[str, int] = setting("Overrides `limits` at full size.", default={}, low=0, high=MAX_LIMIT)
    finest_color_limits: dict[str, int] = setting(
        "Overrides `limits` on the finest color planes, which are half size.", default={}, low=0, high=MAX_LIMIT
    )
    pixels_per_block: int = setting("The frame area per unit of block capacity.", default=80, low=4, high=2**28)

    def setup(self, in_channels: int) -> int:
        if (2 * self.radius + 1) * self.cell_size > _MAX_WINDOW_SIDE:
            raise ValueError(
                f"Expected (2 * radius + 1) * cell_size <= {_MAX_WINDOW_SIDE}; "
                f"got radius={self.radius}, cell_size={self.cell_size}."
            )
        if max(self.margin, self.color_margin) > self.max_margin:
            raise ValueError(
                "Expected margin and color_margin <= max_margin; "
                f"got margin={self.margin}, color_margin={self.color_margin}, max_margin={self.max_margin}."
            )
        self._parse_limits()
        return in_channels

    def _parse_limits(self) -> list[ComponentLimits]:
        """Return the limits of the full-size plane, of the finest color planes and of the other planes."""
        overrides: tuple[dict[str, int], ...] = self.first_limits, self.finest_color_limits, {}
        return [parse_limits({**self.limits, **override}) for override in overrides]

    def forward(self, frames: Tensor, capacity_scale: float = 1) -> Blocks:
        height, width = frames.shape[-2:]
        levels = min(max((min(height, width) // _MIN_PLANE_SIDE).bit_length(), 1), self.levels)
        layout = PyramidLayout(height, width, levels, 3 if self.color and levels > 1 else 1)
        pixels = ops.build_pyramid(frames, layout)
        classes = ops.threshold_niblack(
            pixels, layout, self.cell_size, self.radius, self.gain, self.margin, self.color_margin, self.max_margin
        )
        first_limits, color_limits, limits = self._parse_limits()
        capacity = compute_capacity(frames, self.pixels_per_block, capacity_scale)
        table, rows = ops.measure_components(classes, pixels, layout, first_limits, limits, capacity, color_limits)
        return Blocks.from_table(Pyramid(frames, layout, pixels, classes), table, rows)
