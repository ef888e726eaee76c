"""Fitting one rotated box to each group of blocks, from every block's estimate of its line.

Directions are averaged as (cos 2a, sin 2a), which is the same for both ends of a line.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.lines.groups import Groups
from textcrf_torch.ops import compile_edge_formula, compile_row_formula, register_formula_helper
from textcrf_torch.structures import RotatedBoxes
from textcrf_torch.structures.geometry import Geometry, compute_half_extent

MAX_EXTRAPOLATION = 1.0  # In line heights; spans one missed glyph.
_VERTICAL_COSINE = math.cos(1.4)  # A line within this of the vertical runs downward.
_MAX_SNAP_RISE = 0.15  # In heights. A line whose ends differ by less is made horizontal, since that tilt is noise.


class BlockPrediction(NamedTuple):
    """The network's output for one block, followed by the CRF's probability."""

    dx: Tensor  # From the block's center to the line's axis, in block sizes.
    dy: Tensor
    log_height: Tensor  # Of the line, in block sizes.
    cos2: Tensor
    sin2: Tensor
    extent: Tensor  # The line's extent beyond the block, in heights, as the mean of both ends.
    skew_x: Tensor  # Half the difference of those two extents, as a vector toward the longer.
    skew_y: Tensor
    probability: Tensor


class LineEstimate(NamedTuple):
    """One block's estimate of its line, in input pixels."""

    x: Tensor
    y: Tensor
    height: Tensor
    log_height: Tensor
    cos2: Tensor
    sin2: Tensor
    cos: Tensor
    sin: Tensor
    half_extent: Tensor  # Of the block, along the line.
    extent: Tensor
    skew_x: Tensor
    skew_y: Tensor
    probability: Tensor
    weight: Tensor
    sign: Tensor
    channel: Tensor


class LineStatistics(NamedTuple):
    """A group's features for the line filters."""

    mean_probability: Tensor
    max_probability: Tensor
    log_probability_sum: Tensor
    log_aspect_ratio: Tensor
    log_height: Tensor
    scatter: Tensor
    direction_consistency: Tensor
    channel: Tensor


class _WeightedSums(NamedTuple):
    """Sums over a group. Positions are relative to its root block, so that their squares keep their precision."""

    weight: Tensor
    root_x: Tensor
    root_y: Tensor
    x: Tensor
    y: Tensor
    xx: Tensor
    xy: Tensor
    yy: Tensor
    height: Tensor
    cos2: Tensor
    sin2: Tensor
    probability: Tensor
    red_green: Tensor
    blue_yellow: Tensor
    probability_sum: Tensor  # Unweighted.


class _Axis(NamedTuple):
    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    height: Tensor
    probability: Tensor
    probability_sum: Tensor
    scatter: Tensor  # Of the estimates across the line, in heights.
    direction_consistency: Tensor  # The mean resultant length of their directions, in [0, 1].
    channel: Tensor


class _Extents(NamedTuple):
    forward: Tensor
    backward: Tensor
    max_probability: Tensor


@register_formula_helper
def _compute_half_angle(cos2: Tensor, sin2: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit vector of half the angle. Lines run rightward, and those near the vertical downward."""
    # Both (r + cos2, sin2) and (sin2, r - cos2) lie along the half angle. The longer keeps its precision.
    longer = torch.sqrt(cos2 * cos2 + sin2 * sin2) + abs(cos2) + 1e-12
    norm = torch.sqrt(longer * longer + sin2 * sin2)
    cos, sin = torch.where(cos2 >= 0, longer, sin2) / norm, torch.where(cos2 >= 0, sin2, longer) / norm
    return torch.where(cos > -_VERTICAL_COSINE, cos, -cos), torch.where(cos > -_VERTICAL_COSINE, sin, -sin)


@compile_row_formula
def decode_estimates(block: Geometry, prediction: BlockPrediction) -> LineEstimate:
    """Convert each block's relative prediction to input pixels."""
    log_height = block.log_size + torch.clamp(prediction.log_height, -2.0, 2.0)
    cos, sin = _compute_half_angle(prediction.cos2, prediction.sin2)
    return LineEstimate(
        x=block.x + prediction.dx * block.size,
        y=block.y + prediction.dy * block.size,
        height=torch.exp(log_height),
        log_height=log_height,
        cos2=prediction.cos2,
        sin2=prediction.sin2,
        cos=cos,
        sin=sin,
        half_extent=compute_half_extent(block, cos, sin),
        extent=prediction.extent,
        skew_x=prediction.skew_x,
        skew_y=prediction.skew_y,
        probability=prediction.probability,
        weight=prediction.probability * prediction.probability * block.size,
        sign=block.sign,
        channel=block.channel,
    )


@compile_edge_formula
def _compute_weighted_terms(estimate: LineEstimate, root: LineEstimate) -> _WeightedSums:
    x, y = estimate.x - root.x, estimate.y - root.y
    weight = estimate.weight
    return _WeightedSums(
        weight=weight,
        root_x=weight * root.x,
        root_y=weight * root.y,
        x=weight * x,
        y=weight * y,
        xx=weight * x * x,
        xy=weight * x * y,
        yy=weight * y * y,
        height=weight * estimate.height,
        cos2=weight * estimate.cos2,
        sin2=weight * estimate.sin2,
        probability=weight * estimate.probability,
        red_green=weight * (estimate.channel == 1),
        blue_yellow=weight * (estimate.channel == 2),
        probability_sum=estimate.probability,
    )


@compile_row_formula
def _compute_axis(sums: _WeightedSums) -> _Axis:
    scale = 1 / torch.clamp_min(sums.weight, 1e-6)
    x, y = sums.x * scale, sums.y * scale
    height = torch.clamp_min(sums.height * scale, 1.0)
    xx, xy, yy = sums.xx * scale - x * x, sums.xy * scale - x * y, sums.yy * scale - y * y
    principal_cos2, principal_sin2 = (xx - yy) / height**2, 2 * xy / height**2
    cos2, sin2 = sums.cos2 * scale, sums.sin2 * scale
    # The predicted directions dominate for a short line, and the principal axis of the positions for a long one.
    cos, sin = _compute_half_angle(principal_cos2 + cos2 / 2, principal_sin2 + sin2 / 2)
    is_horizontal = abs(sin) * torch.sqrt(12 * abs(xx + yy) + height**2) < _MAX_SNAP_RISE * height
    variance_across = (xx + yy) / height**2 - torch.sqrt(principal_cos2**2 + principal_sin2**2)
    gray_weight = sums.weight - sums.red_green - sums.blue_yellow
    is_color = torch.maximum(sums.red_green, sums.blue_yellow) > 3 * gray_weight
    return _Axis(
        x=sums.root_x * scale + x,
        y=sums.root_y * scale + y,
        cos=torch.where(is_horizontal, 1.0, cos),
        sin=torch.where(is_horizontal, 0.0, sin),
        height=height,
        probability=sums.probability * scale,
        probability_sum=sums.probability_sum,
        scatter=torch.sqrt(torch.clamp_min(variance_across, 0.0)),
        direction_consistency=torch.sqrt(cos2**2 + sin2**2),
        channel=is_color * (1.0 + (sums.blue_yellow > sums.red_green)),
    )


@compile_edge_formula
def _compute_extents(estimate: LineEstimate, axis: _Axis, extension: float) -> _Extents:
    position = (estimate.x - axis.x) * axis.cos + (estimate.y - axis.y) * axis.sin
    skew = estimate.skew_x * axis.cos + estimate.skew_y * axis.sin
    scale = extension * estimate.probability * axis.height
    return _Extents(
        forward=estimate.half_extent + position + scale * torch.clamp(estimate.extent + skew, 0.0, MAX_EXTRAPOLATION),
        backward=estimate.half_extent - position + scale * torch.clamp(estimate.extent - skew, 0.0, MAX_EXTRAPOLATION),
        max_probability=estimate.probability,
    )


@compile_row_formula
def _build_box(axis: _Axis, extents: _Extents, margin: float, end_margin: float) -> RotatedBoxes:
    shift = (extents.forward - extents.backward) / 2
    return RotatedBoxes(
        x=axis.x + shift * axis.cos,
        y=axis.y + shift * axis.sin,
        cos=axis.cos,
        sin=axis.sin,
        length=torch.clamp_min(extents.forward + extents.backward, 0.0) + 2 * end_margin * axis.height,
        height=axis.height * (1 + 2 * margin),
    )


@compile_row_formula
def _compute_statistics(axis: _Axis, extents: _Extents) -> LineStatistics:
    return LineStatistics(
        mean_probability=axis.probability,
        max_probability=extents.max_probability,
        log_probability_sum=torch.log(axis.probability_sum + 0.1),
        log_aspect_ratio=torch.log(torch.clamp_min(extents.forward + extents.backward, 0.0) / axis.height + 0.1),
        log_height=torch.log(axis.height / 16 + 0.1),
        scatter=4 * axis.scatter,
        direction_consistency=axis.direction_consistency,
        channel=axis.channel,
    )


def fit_lines(
    estimates: Tensor, groups: Groups, extension: float, margin: float, end_margin: float
) -> tuple[RotatedBoxes, Tensor]:
    """Return each group's box ``(L,)`` and a table of its ``LineStatistics``, given the blocks' ``LineEstimate`` table.

    See ``LinkGrouper`` for the other arguments.
    """
    assert groups.root is not None
    axes = _compute_axis(groups.reduce_sum(_compute_weighted_terms(estimates, estimates, groups.root[:, None])[:, 0]))
    padded_axes = F.pad(axes, (0, 0, 0, 1))  # The blocks in no group read the extra row.
    extents = groups.reduce_max(_compute_extents(estimates, padded_axes, groups.group_index[:, None], extension)[:, 0])
    return RotatedBoxes.from_table(_build_box(axes, extents, margin, end_margin)), _compute_statistics(axes, extents)
