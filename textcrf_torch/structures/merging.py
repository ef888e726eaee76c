"""Merging the segments of a text line into one rotated box."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from textcrf_torch.ops import compile_edge_formula, compile_row_formula, segment_max, segment_sum
from textcrf_torch.structures.boxes import RotatedBoxes, project_extents, project_point


class _WeightedSums(NamedTuple):
    weight: Tensor
    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor


class _Extents(NamedTuple):
    """Distances from a point on a line's axis to its four sides."""

    left: Tensor
    right: Tensor
    top: Tensor
    bottom: Tensor


@compile_row_formula
def _compute_weighted_terms(box: RotatedBoxes) -> _WeightedSums:
    weight = box.length * box.length
    return _WeightedSums(weight, weight * box.x, weight * box.y, weight * box.cos, weight * box.sin)


@compile_row_formula
def _compute_axis(sums: _WeightedSums) -> RotatedBoxes:
    weight = sums.weight + 1e-9
    norm = torch.sqrt(sums.cos**2 + sums.sin**2) + 1e-9
    return RotatedBoxes(sums.x / weight, sums.y / weight, sums.cos / norm, sums.sin / norm, 0 * norm, 0 * norm)


@compile_edge_formula
def _compute_extents(box: RotatedBoxes, axis: RotatedBoxes) -> _Extents:
    along, across = project_point(axis, box.x, box.y)
    half_length = project_extents(axis, box)[0]
    return _Extents(half_length - along, half_length + along, box.height / 2 - across, box.height / 2 + across)


@compile_row_formula
def _build_box(axis: RotatedBoxes, extents: _Extents) -> RotatedBoxes:
    along, across = (extents.right - extents.left) / 2, (extents.bottom - extents.top) / 2
    x, y = axis.x + along * axis.cos - across * axis.sin, axis.y + along * axis.sin + across * axis.cos
    return RotatedBoxes(x, y, axis.cos, axis.sin, extents.left + extents.right, extents.top + extents.bottom)


def merge_boxes(boxes: RotatedBoxes, group_index: Tensor, group_count: int) -> RotatedBoxes:
    """Return ``(group_count,)`` boxes that each span a group of ``boxes (L,)``, given ``group_index (L,)``.

    A group's axis is the mean of its boxes' axes, weighted by squared length. An empty group has zero size.
    """
    table = boxes.table
    axes = _compute_axis(segment_sum(_compute_weighted_terms(table), group_index, group_count))
    extents = segment_max(_compute_extents(table, axes, group_index[:, None])[:, 0], group_index, group_count)
    return RotatedBoxes.from_table(_build_box(axes, extents))


def merge_quads(quads: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Apply ``merge_boxes`` to the ordered ``quads (N,4,2)`` of one line, and return its quad ``(4,2)``."""
    if len(quads) == 1:
        return quads[0]
    boxes = RotatedBoxes.from_ordered_quads(torch.tensor(np.asarray(quads), dtype=torch.float32))
    return merge_boxes(boxes, torch.zeros(len(quads), dtype=torch.int64), 1).quads[0].numpy()
