"""Zhang's component filters (section III-B) and unary features (section IV-B)."""

import torch

from textcrf_torch.nn.filters import compute_sobel_magnitude
from textcrf_torch.ops import Column, filter_gray, segment_sum
from textcrf_torch.structures import Blocks, Stage, setting
from textcrf_torch.structures.appearance import measure_appearance
from textcrf_torch.structures.neighborhood import find_neighborhoods


class AspectRatioFilter(Stage):
    """Drop the blocks that are too wide or too tall for a glyph or a few touching glyphs."""

    max_width_ratio: float = setting("The maximum width over height.", default=8.0, low=0, high=10_000)
    max_height_ratio: float = setting("The maximum height over width.", default=12.0, low=0, high=10_000)

    def forward(self, blocks: Blocks) -> Blocks:
        width, height = blocks.sides.unbind(1)
        return blocks.select_rows((width <= self.max_width_ratio * height) & (height <= self.max_height_ratio * width))


class IsolatedComponentFilter(Stage):
    """Drop the blocks that have no neighbor of similar height in the relaxed neighborhood graph."""

    max_height_ratio: float = setting("The taller height over the shorter.", default=2.0, low=1, high=100)

    def forward(self, blocks: Blocks) -> Blocks:
        graph = find_neighborhoods(blocks)
        height, neighbor_height = blocks.heights[:, None], graph.gather_neighbors(blocks.heights)
        is_similar = height.maximum(neighbor_height) < self.max_height_ratio * height.minimum(neighbor_height)
        return blocks.select_rows((is_similar & graph.edge_mask).any(1))


class GlyphFeatures(Stage):
    """Append the logarithms of the width, height, area, perimeter and Sobel gradient, and the aspect ratio (eq 4).

    The gradient is summed over the component and divided by its perimeter, so that thick strokes do not dilute it.
    ``Blocks.appearance`` is measured here too, so that each pass need not measure it again.
    """

    def setup(self, in_channels: int) -> int:
        return in_channels + 6

    def forward(self, blocks: Blocks) -> Blocks:
        pyramid, table, sides = blocks.pyramid, blocks.table, blocks.sides
        planes = [plane.get_view(pyramid.values) for plane in pyramid.layout.planes]
        gradient = torch.cat([filter_gray(compute_sobel_magnitude, plane).flatten(1) for plane in planes], 1)
        label_map = blocks.compute_label_map()
        gradient_sums = segment_sum(gradient.flatten(), label_map.flatten(), len(table), drop=True)
        perimeter = 2 * (table[:, Column.LEFT_EDGES] + table[:, Column.TOP_EDGES]).clamp(min=1)
        level = table[:, Column.LEVEL]
        sizes = torch.column_stack([sides, table[:, Column.AREA] << 2 * level, perimeter << level]).clamp(min=1)
        sharpness = gradient_sums / perimeter + 1e-3
        aspect_ratio = sides.amin(1) / sides.amax(1).clamp(min=1)
        blocks = blocks._replace(appearance=measure_appearance(blocks, label_map))
        return blocks.with_features(torch.column_stack([sizes.log(), sharpness.log(), aspect_ratio]))
