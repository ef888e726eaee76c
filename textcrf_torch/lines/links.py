"""Learned grouping: each block predicts its line, and is linked to the neighbors that predict the same line."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.lines.fitting import (
    MAX_EXTRAPOLATION,
    BlockPrediction,
    LineEstimate,
    LineStatistics,
    decode_estimates,
    fit_lines,
)
from textcrf_torch.lines.groups import Groups
from textcrf_torch.nn.graph_network import EdgeConv, clamp_feature
from textcrf_torch.nn.losses import compute_log_loss, compute_weighted_mean
from textcrf_torch.ops import Head, compile_edge_formula
from textcrf_torch.structures import AssignedTargets, Blocks, Field, Graph, Lines, RotatedBoxes, Stage, setting
from textcrf_torch.structures.boxes import compute_row_gap, is_same_row, project_point
from textcrf_torch.structures.targets import IGNORED


class _Thresholds(NamedTuple):
    block: float
    link: float
    offset_penalty: float
    min_probability_sum: float


# Permissive, so that the line filters get more false positives to learn from.
_TRAINING_THRESHOLDS = _Thresholds(block=0.25, link=0.7, offset_penalty=0.0, min_probability_sum=0.25)
# Loss weights of the columns of ``BlockPrediction``: the position and height, then the direction and extent.
_POSITION_COLUMN_COUNT = BlockPrediction._fields.index("cos2")
_DIRECTION_LOSS_WEIGHT = 0.5
# A false link between two lines loses both, while other links usually compensate for a missed one.
_CROSS_LINE_LINK_WEIGHT = 3.0
_GUTTER_LINK_WEIGHT = 9.0  # Between two lines of one row. These are few, and resemble links across a space.
_BACKGROUND_LINK_WEIGHT = 0.5


class _LinkFeatures(NamedTuple):
    """The agreement of two blocks' line estimates. Distances are in mean line heights."""

    along: Tensor
    neighbor_along: Tensor
    gap: Tensor
    across: Tensor
    neighbor_across: Tensor
    dy: Tensor
    dx: Tensor
    half_extent: Tensor
    neighbor_half_extent: Tensor
    log_height_ratio: Tensor
    cos2_difference: Tensor
    sin2_difference: Tensor
    sign_difference: Tensor
    channel_difference: Tensor
    probability: Tensor
    neighbor_probability: Tensor


_ACROSS_COLUMN = _LinkFeatures._fields.index("across")


class LinkPredictions(NamedTuple):
    geometry: Tensor  # (M,8); see ``BlockPrediction``
    link_logits: Tensor  # (M,K)
    neighbors: Tensor  # (M,K)


@compile_edge_formula
def _compute_link_features(block: LineEstimate, neighbor: LineEstimate) -> _LinkFeatures:
    scale = 2 / (block.height + neighbor.height)
    dx, dy = neighbor.x - block.x, neighbor.y - block.y
    along = abs(dx * block.cos + dy * block.sin)
    return _LinkFeatures(
        along=clamp_feature(along * scale),
        neighbor_along=clamp_feature(abs(dx * neighbor.cos + dy * neighbor.sin) * scale),
        gap=clamp_feature((along - block.half_extent - neighbor.half_extent) * scale),
        across=clamp_feature(4 * abs(dy * block.cos - dx * block.sin) * scale),
        neighbor_across=clamp_feature(4 * abs(dy * neighbor.cos - dx * neighbor.sin) * scale),
        dy=clamp_feature(4 * abs(dy) * scale),
        dx=clamp_feature(abs(dx) * scale),
        half_extent=clamp_feature(block.half_extent * scale),
        neighbor_half_extent=clamp_feature(neighbor.half_extent * scale),
        log_height_ratio=clamp_feature(4 * abs(neighbor.log_height - block.log_height)),
        cos2_difference=abs(neighbor.cos2 - block.cos2),
        sin2_difference=abs(neighbor.sin2 - block.sin2),
        sign_difference=abs(neighbor.sign - block.sign) / 2,
        channel_difference=torch.clamp_max(abs(neighbor.channel - block.channel), 1.0),
        probability=2 * block.probability - 1,
        neighbor_probability=2 * neighbor.probability - 1,
    )


class LinkGrouper(Stage):
    """Group text blocks along predicted links, and fit a rotated box to each group.

    A line's features are the mean features of its blocks, followed by its ``LineStatistics``.
    """

    hidden_channels: int = setting("The size of the link classifier.", default=32, low=1, high=1024)
    block_threshold: float = setting("A text block needs a greater probability.", default=0.35, low=0, high=1)
    link_threshold: float = setting("A link needs a greater probability.", default=0.6, low=0.0001, high=0.9999)
    offset_penalty: float = setting(
        "Subtracted from a link's logit per quarter height of offset across the line, since a link between rows "
        "loses both.",
        default=1.5,
        low=0,
        high=100,
    )
    min_probability_sum: float = setting("Over the blocks of a line.", default=0.6, low=0, high=1000)
    extension: float = setting("The fraction of the predicted extrapolation that is used.", default=0.8, low=0, high=10)
    margin: float = setting("Added above and below a line, in heights.", default=0.08, low=-0.4, high=10)
    end_margin: float = setting("Added at each end of a line, in heights.", default=0.1, low=-0.4, high=10)
    negative_gap_ratio: float = setting(
        "In training, a link across a gap of 1 to this many times `word_gap` is ignored; a longer one is negative.",
        default=2.0,
        low=1,
        high=100,
    )

    def setup(self, in_channels: int) -> int:
        self.geometry_head = Head(in_channels, len(BlockPrediction._fields) - 1)
        self.link_head = EdgeConv(in_channels, self.hidden_channels, scores=True)
        return in_channels + len(LineStatistics._fields)

    def _get_thresholds(self) -> _Thresholds:
        if self.training:
            return _TRAINING_THRESHOLDS
        return _Thresholds(self.block_threshold, self.link_threshold, self.offset_penalty, self.min_probability_sum)

    def forward(self, field: Field, probability: Tensor) -> Lines:
        blocks, graph, valid = field.blocks, field.graph, field.blocks.rows.valid
        probability = probability.detach()
        geometry = self.geometry_head(blocks.features, valid).float()
        estimates = decode_estimates(blocks.geometry, torch.cat([geometry.detach(), probability[:, None]], 1))
        link_features = _compute_link_features(estimates, estimates, graph.neighbours, valid=valid)
        link_logits = self.link_head(blocks.features, graph, link_features, valid)

        thresholds = self._get_thresholds()
        penalized_logits = link_logits.sub(link_features[..., _ACROSS_COLUMN], alpha=thresholds.offset_penalty)
        is_linked = penalized_logits > math.log(thresholds.link / (1 - thresholds.link))
        is_text = probability > thresholds.block
        groups = Groups.from_links(blocks, graph, is_text, is_linked, probability, thresholds.min_probability_sum)

        boxes, table = fit_lines(estimates, groups, self.extension, self.margin, self.end_margin)
        statistics = LineStatistics(*table.unbind(1))
        feature_sums = groups.reduce_sum(blocks.features.detach().float(), probability)
        return Lines(
            blocks=blocks,
            line_index=groups.group_index,
            rows=groups.rows,
            boxes=boxes,
            scores=statistics.mean_probability,
            features=torch.cat([feature_sums / statistics.log_probability_sum[:, None].exp(), table], 1),
            channel=statistics.channel.long(),
            predictions=LinkPredictions(geometry, link_logits, graph.neighbours),
        )

    def loss(self, output: Lines, targets: AssignedTargets) -> dict[str, Tensor]:
        blocks, predictions = output.blocks, output.predictions
        graph = Graph(predictions.neighbors)
        targets = targets.select_blocks(blocks)
        boxes = targets.boxes.select((blocks.rows.frame, targets.target_index))
        is_text = targets.label == 1
        errors = F.smooth_l1_loss(predictions.geometry, _encode_geometry(blocks, boxes), reduction="none", beta=0.1)
        position_errors, direction_errors = errors.tensor_split([_POSITION_COLUMN_COUNT], 1)
        errors = position_errors.sum(1) + _DIRECTION_LOSS_WEIGHT * direction_errors.sum(1)
        link_labels, is_aligned = _assign_link_labels(targets, graph, boxes, self.negative_gap_ratio)
        is_text_pair = is_text[:, None] & graph.gather_neighbors(is_text)
        negative_weights = torch.where(is_aligned, _GUTTER_LINK_WEIGHT, _CROSS_LINE_LINK_WEIGHT)
        negative_weights = negative_weights.where(is_text_pair, _BACKGROUND_LINK_WEIGHT)
        link_weights = targets.weight[:, None] * negative_weights.where(link_labels == 0, 1)
        return {
            "geometry": compute_weighted_mean(errors, targets.weight * is_text),
            "links": 2 * compute_log_loss(predictions.link_logits, link_labels, link_weights),
        }


def _encode_geometry(blocks: Blocks, boxes: RotatedBoxes) -> Tensor:
    """Return the regression targets ``(M,8)`` for each block's target box; see ``BlockPrediction``."""
    along, across = project_point(boxes, *blocks.centers.unbind(1))
    height = boxes.height.clamp(min=1)
    remainder = boxes.length / 2 - blocks.compute_half_extents(boxes.cos, boxes.sin)
    forward, backward = (((remainder + shift) / height).clamp(0, MAX_EXTRAPOLATION) for shift in (-along, along))
    columns = [
        boxes.sin * across / blocks.sizes,
        -boxes.cos * across / blocks.sizes,
        (height / blocks.sizes).log(),
        boxes.cos * boxes.cos - boxes.sin * boxes.sin,
        2 * boxes.cos * boxes.sin,
        (forward + backward) / 2,
        boxes.cos * (forward - backward) / 2,
        boxes.sin * (forward - backward) / 2,
    ]
    return torch.stack(columns, 1)


def _assign_link_labels(
    targets: AssignedTargets, graph: Graph, boxes: RotatedBoxes, negative_gap_ratio: float
) -> tuple[Tensor, Tensor]:
    """Return the edges' labels ``(M,K)`` and whether their targets are in one row, given each block's target box."""
    first, second = boxes.select((slice(None), None)), boxes.select(graph.neighbours)
    gap = compute_row_gap(first, second) / first.height.maximum(second.height)
    is_aligned = is_same_row(first, second)
    has_same_target = targets.target_index[:, None] == graph.gather_neighbors(targets.target_index)
    is_same_line = has_same_target | is_aligned & (gap < targets.word_gap)
    labels = torch.where(is_same_line, 1, IGNORED * (is_aligned & (gap < negative_gap_ratio * targets.word_gap)))
    label, neighbor_label = targets.label[:, None], graph.gather_neighbors(targets.label)
    # An ignored block may be classified as text, and must not then link two lines, so its negative labels remain.
    labels = labels.where((label + neighbor_label == 2) | (labels == 0), IGNORED)
    labels = torch.where(label * neighbor_label == 0, IGNORED * (label + neighbor_label == 0), labels)
    return labels.where(graph.edge_mask, IGNORED), is_aligned
