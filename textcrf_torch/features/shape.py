"""Features derived from the component table, without another pass over the pixels."""

import torch
from torch import Tensor

from textcrf_torch.ops import compile_row_formula, register_formula_helper
from textcrf_torch.structures import Blocks, Stage
from textcrf_torch.structures.geometry import ComponentSums, compute_covariance

_FEATURE_COUNT = 19


@register_formula_helper
def _scale_log(value: Tensor) -> Tensor:
    return 2 * torch.log(value + 0.02)


@compile_row_formula
def _compute_shape_features(sums: ComponentSums) -> tuple[Tensor, ...]:
    width, height = torch.clamp_min(sums.x2 - sums.x1, 1.0), torch.clamp_min(sums.y2 - sums.y1, 1.0)
    area = torch.clamp_min(sums.area, 1.0)
    intensity = sums.value / area
    contrast = sums.contrast / area + 1
    deviation = torch.sqrt(torch.clamp_min(sums.value_squared / area - intensity * intensity, 0.0) + 1)
    xx, xy, yy = compute_covariance(sums)
    return (
        _scale_log(height / 12),
        _scale_log(width / height),
        _scale_log(2 * area / (width * height)),
        _scale_log(contrast / 30),
        _scale_log(sums.left_edges / height / 1.5),  # Stroke crossings per row.
        _scale_log(sums.top_edges / width / 1.5),  # Stroke crossings per column.
        _scale_log(1.5 * (sums.left_edges + sums.top_edges) / area),  # The inverse stroke width.
        _scale_log(sums.gradient_x / area / contrast),
        _scale_log(sums.gradient_y / area / contrast),
        _scale_log(4 * deviation / contrast),
        10 * (sums.x / area + 0.5) / width - 5,
        10 * (sums.y / area + 0.5) / height - 5,
        40 * xx / (width * width) - 3,
        30 * xy / (width * height),
        40 * yy / (height * height) - 3,
        torch.clamp_max(sums.level, 1.0),
        torch.clamp_max(sums.channel, 1.0),
        sums.sign / 2,
        intensity / 128 - 1,
    )


class ShapeFeatures(Stage):
    """Append size, fill, moments, layer, contrast, stroke width and edge sharpness, each scaled to about unit range."""

    def setup(self, in_channels: int) -> int:
        return in_channels + _FEATURE_COUNT

    def forward(self, blocks: Blocks) -> Blocks:
        table = blocks.compute_differentiable_table()
        return blocks.with_features(_compute_shape_features(table, valid=blocks.rows.valid))
