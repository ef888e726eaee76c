"""Measures of a pair of blocks, and the neighborhood relation that they define (Zhang eq 2 and 3).

``source`` and ``target`` are block indices whose shapes broadcast, such as the rows of an ``edge_index``.
"""

import torch
from torch import Tensor

from textcrf_torch.ops import Column
from textcrf_torch.structures.blocks import Blocks
from textcrf_torch.structures.graph import Graph

_MAX_ANGLE = torch.pi / 4 - 1e-6  # Exactly diagonal pairs are common, and must not depend on rounding.


def compute_box_gaps(boxes: Tensor, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return the horizontal and the vertical gap between pairs of ``boxes (M,4)``; negative where they overlap."""
    x1, y1, x2, y2 = boxes.unbind(1)
    gap_x = x1[source].maximum(x1[target]) - x2[source].minimum(x2[target])
    gap_y = y1[source].maximum(y1[target]) - y2[source].minimum(y2[target])
    return gap_x, gap_y


def compute_box_distances(blocks: Blocks, source: Tensor, target: Tensor) -> Tensor:
    """Return D of eq 2, the distance between two boxes in pixels."""
    gap_x, gap_y = compute_box_gaps(blocks.boxes, source, target)
    return torch.hypot(gap_x.clamp(min=0), gap_y.clamp(min=0))


def compute_centroid_angles(blocks: Blocks, source: Tensor, target: Tensor) -> Tensor:
    """Return A of eq 2, the angle between the horizontal and the line through two centroids, in [0, pi / 2]."""
    table = blocks.table
    offsets = table[:, Column.X : Column.Y + 1] / table[:, Column.AREA, None].clamp(min=1) + 0.5
    x, y = (blocks.get_geometry("x1", "y1") + offsets * (1 << table[:, Column.LEVEL, None])).unbind(1)
    return torch.atan2((y[source] - y[target]).abs(), (x[source] - x[target]).abs())


def compute_ratios(values: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Return the smaller over the larger of each pair of ``values (M,)``, which are clamped to at least 1."""
    values = values.clamp(min=1)
    return values[source].minimum(values[target]) / values[source].maximum(values[target])


def find_neighborhoods(blocks: Blocks, k: int = 2, strict: bool = False) -> Graph:
    """Connect blocks of one polarity that are closer than their longer sides, at an angle below 45 degrees.

    Args:
        k: how many nearest blocks of similar size are tested in each sector.
        strict: whether the blocks' vertical projections must also overlap (eq 3).
    """
    # Each polarity is searched separately, so that neither displaces the other's neighbors.
    is_bright = blocks.table[:, Column.SIGN] > 0
    bright, dark = (Graph.from_sector_search(blocks.mask_rows(mask), k, 2) for mask in (is_bright, ~is_bright))
    source, target = bright.neighbours.where(is_bright[:, None], dark.neighbours), bright.node_index
    longer_side = blocks.sides.amax(1)
    is_neighbor = compute_box_distances(blocks, source, target) < longer_side[source].minimum(longer_side[target])
    is_neighbor &= compute_centroid_angles(blocks, source, target) < _MAX_ANGLE
    if strict:
        is_neighbor &= compute_box_gaps(blocks.boxes, source, target)[1] < 0
    return Graph(source.where(is_neighbor, target))
