"""The position and shape of a block, as row types for ``ops.formulas``."""

from collections import namedtuple
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from textcrf_torch.ops import Column, compile_row_formula, register_formula_helper

if TYPE_CHECKING:
    ComponentSums = Any
else:  # A row of the component table, with one lowercase field per member of ``Column``.
    ComponentSums = namedtuple("ComponentSums", [column.name.lower() for column in Column])

_PIXEL_VARIANCE = 1 / 12  # Of a uniform distribution over one pixel.
_MAX_EXTENT = 2.2  # In standard deviations of a block's pixels.


class Geometry(NamedTuple):
    """A block in input pixels."""

    x1: Tensor
    y1: Tensor
    x2: Tensor
    y2: Tensor
    size: Tensor  # The width clamped to [height, 1.5 * height]: an estimate of the glyph height.
    layer: Tensor  # A distinct value for each channel and sign.
    x: Tensor  # The box center.
    y: Tensor
    xx: Tensor  # The covariance of the pixel coordinates.
    xy: Tensor
    yy: Tensor
    channel: Tensor
    sign: Tensor
    intensity: Tensor  # The mean pixel value.
    contrast: Tensor  # The mean absolute difference from the local mean.
    log_size: Tensor
    log_stroke: Tensor


@register_formula_helper
def compute_covariance(sums: ComponentSums) -> tuple[Tensor, Tensor, Tensor]:
    """Return the central moments xx, xy and yy of a component, in the pixels of its pyramid level."""
    area = torch.clamp_min(sums.area, 1.0)
    x, y = sums.x / area, sums.y / area
    return sums.xx / area - x * x, sums.xy / area - x * y, sums.yy / area - y * y


@compile_row_formula
def compute_geometry(sums: ComponentSums) -> Geometry:
    """Convert a component table ``(M,len(Column))`` to a geometry table."""
    scale = torch.exp2(sums.level)
    area = torch.clamp_min(sums.area, 1.0)
    x1, y1, x2, y2 = sums.x1 * scale, sums.y1 * scale, sums.x2 * scale, sums.y2 * scale
    height = torch.clamp_min(y2 - y1, 1.0)
    size = torch.clamp(x2 - x1, height, 1.5 * height)
    xx, xy, yy = compute_covariance(sums)
    return Geometry(
        x1=x1,
        y1=y1,
        x2=x2,
        y2=y2,
        size=size,
        layer=sums.sign + 4 * sums.channel,
        x=(x1 + x2) / 2,
        y=(y1 + y2) / 2,
        xx=(xx + _PIXEL_VARIANCE) * scale * scale,
        xy=xy * scale * scale,
        yy=(yy + _PIXEL_VARIANCE) * scale * scale,
        channel=sums.channel,
        sign=sums.sign,
        intensity=sums.value / area,
        contrast=sums.contrast / area,
        log_size=torch.log(size),
        log_stroke=torch.log(scale * area / (sums.left_edges + sums.top_edges + 1)),
    )


@register_formula_helper
def compute_half_extent(block: Geometry, x: Tensor, y: Tensor) -> Tensor:
    """Return a block's extent from its center along the unit vector ``x, y``.

    The box overestimates this for a slanted block, so the standard deviation of the block's pixels bounds it.
    """
    deviation = torch.sqrt(torch.clamp_min(block.xx * x * x + 2 * block.xy * x * y + block.yy * y * y, 0.0))
    return torch.minimum((abs(x) * (block.x2 - block.x1) + abs(y) * (block.y2 - block.y1)) / 2, _MAX_EXTENT * deviation)


@register_formula_helper
def compute_overlap(offset: Tensor, half_extent: Tensor | float, length: Tensor) -> Tensor:
    """Return the fraction of the interval ``offset +- half_extent`` that lies within ``+- length / 2``."""
    intersection = torch.minimum(offset + half_extent, length / 2) - torch.maximum(offset - half_extent, -length / 2)
    return torch.clamp_min(intersection / (2 * half_extent + 1e-6), 0.0)
