"""The two papers' rules for grouping text blocks into horizontal lines."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.lines.groups import Groups
from textcrf_torch.structures import Blocks, Field, Graph, Lines, RotatedBoxes, Stage, setting
from textcrf_torch.structures.neighborhood import compute_box_gaps

_FEATURE_COUNT = 4
_MAX_GLYPHS_PER_BLOCK = 3  # A wide block counts as several touching glyphs.


class RuleGrouper(Stage):
    """The base class of the groupers that link text blocks by a rule. A line is the bounding box of its blocks.

    Its score is the mean of its blocks' probabilities before and after the CRF, since a graph cut alone gives 1.
    Its features are that score, the logarithms of its block count and aspect ratio, and its channel.
    """

    min_block_count: int = setting("The minimum number of blocks in a line.", default=1, low=1, high=1000)
    margin: float = setting("Added on every side of a line, in heights.", default=0.0, low=-0.4, high=10)
    end_margin: float = setting("Added to `margin` at each end, in heights.", default=0.0, low=-0.4, high=10)
    block_threshold: float = setting("A text block needs a greater probability.", default=0.5, low=0, high=1)
    background_count: float = setting(
        "A pseudo-count of background glyphs in each line's score, which penalizes short lines.",
        default=0.0,
        low=0,
        high=100,
    )
    mean_edge_weight: float = setting(
        "Moves a line's top and bottom from its blocks' extremes (0) to their area-weighted means (1).",
        default=0.0,
        low=0,
        high=1,
    )

    def setup(self, in_channels: int) -> int:
        return _FEATURE_COUNT

    def link_blocks(self, blocks: Blocks, graph: Graph) -> tuple[Graph, Tensor]:
        """Return a graph over the valid ``blocks``, which are the text, and ``(M,K)`` bool: its edges within a line."""
        raise NotImplementedError

    def fit_boxes(self, blocks: Blocks, groups: Groups) -> RotatedBoxes:
        """Return each group's axis-aligned box ``(L,)``, with the margins."""
        x1, y1 = (-groups.reduce_max(-blocks.get_geometry("x1", "y1"))).unbind(1)
        x2, y2 = groups.reduce_max(blocks.get_geometry("x2", "y2")).unbind(1)
        if self.mean_edge_weight:
            areas = blocks.sides.prod(1)
            _, mean_y1, _, mean_y2 = groups.reduce_sum(blocks.boxes, areas).T / groups.reduce_sum(areas).clamp(min=1)
            y1, y2 = y1.lerp(mean_y1, self.mean_edge_weight), y2.lerp(mean_y2, self.mean_edge_weight)
        margin_x, margin_y = (self.margin + self.end_margin) * (y2 - y1), self.margin * (y2 - y1)
        return RotatedBoxes.from_boxes(torch.stack([x1 - margin_x, y1 - margin_y, x2 + margin_x, y2 + margin_y], 1))

    def forward(self, field: Field, probability: Tensor) -> Lines:
        blocks = field.blocks
        is_text, ones = probability > self.block_threshold, torch.ones_like(blocks.sizes)
        graph, is_linked = self.link_blocks(blocks.mask_rows(is_text), field.graph)
        groups = Groups.from_links(blocks, graph, is_text, is_linked, ones, self.min_block_count)
        boxes = self.fit_boxes(blocks, groups)
        block_counts = groups.reduce_sum(ones).clamp(min=1)
        unary_probability = (-field.unary).softmax(1)[:, 1]
        scores = groups.reduce_sum((probability + unary_probability).detach().float()) / (2 * block_counts)
        if self.background_count:
            width, height = blocks.sides.unbind(1)
            glyph_counts = groups.reduce_sum((width / height.clamp(min=1)).clamp(1, _MAX_GLYPHS_PER_BLOCK))
            scores = scores * glyph_counts / (glyph_counts + self.background_count)
        aspect_ratio = boxes.length.clamp(min=1) / boxes.height.clamp(min=1)
        channel = torch.zeros_like(groups.rows.frame)
        features = torch.stack([scores, block_counts.log(), aspect_ratio.log(), channel], 1)
        return Lines(blocks, groups.group_index, groups.rows, boxes, scores, features, channel)


class ExtensionGrouper(RuleGrouper):
    """Extend a box rightward if the next text block is similar, and join overlapping boxes (Peng section III-C).

    The defaults are the paper's.
    """

    extension: float = setting("In heights of the block.", default=1.0, low=0, high=100)
    max_height_difference: float = setting("In heights of the shorter block.", default=0.3, low=0, high=100)
    baseline_tolerance_pixels: float = setting("Tau, between the two bottoms.", default=5.0, low=0, high=10_000)
    baseline_tolerance: float = setting("Added to tau, in heights of the taller block.", default=0.0, low=0, high=100)
    min_row_overlap: float = setting(
        "The vertical overlap that two joined blocks need, in heights of the taller.", default=0.0, low=0, high=1
    )

    def link_blocks(self, blocks: Blocks, graph: Graph) -> tuple[Graph, Tensor]:
        graph = Graph.from_sector_search(blocks, 3, 2)
        edges = graph.neighbours, graph.node_index
        left, top, right, bottom = blocks.boxes[:, None].unbind(2)
        next_left, next_top, next_right, next_bottom = graph.gather_neighbors(blocks.boxes).unbind(2)
        height, next_height = bottom - top, next_bottom - next_top
        tolerance = self.baseline_tolerance_pixels + self.baseline_tolerance * height.maximum(next_height)
        is_similar = (height - next_height).abs() < self.max_height_difference * height.minimum(next_height)
        is_similar &= (bottom - next_bottom).abs() < tolerance
        is_to_right = (next_right > right) & (compute_box_gaps(blocks.boxes, *edges)[1] < 0)
        closest = next_left.where(is_to_right, torch.inf).argmin(1, keepdim=True)
        extension = self.extension * height * (is_similar & is_to_right).gather(1, closest)
        extended_boxes = torch.cat([left, top, right + extension, bottom], 1)
        gap_x, gap_y = compute_box_gaps(extended_boxes, *edges)
        return graph, (gap_x < 0) & (-gap_y > self.min_row_overlap * height.maximum(next_height))


class ChainGrouper(RuleGrouper):
    """Link the graph's neighbors whose vertical projections overlap and that satisfy Zhang's eq 12.

    The limits are in heights of the shorter block. The defaults are the paper's.
    """

    min_block_count: int = setting("The minimum number of blocks in a line.", default=2, low=1, high=1000)
    max_gap: float = setting("C1, the horizontal gap.", default=3.0, low=0, high=100)
    max_vertical_offset: float = setting("C2, between the tops and between the bottoms.", default=2.0, low=0, high=100)
    max_height_difference: float = setting("C3.", default=1.0, low=0, high=100)
    split_gap: float | None = setting(
        "If set, split a chain at gaps above this many mean heights plus `split_spacing`.",
        default=None,
        low=0,
        high=100,
    )
    split_spacing: float = setting("In the chain's mean gaps to a nearest block.", default=1.5, low=0, high=100)

    def link_blocks(self, blocks: Blocks, graph: Graph) -> tuple[Graph, Tensor]:
        _, top, _, bottom = blocks.boxes[:, None].unbind(2)
        _, neighbor_top, _, neighbor_bottom = graph.gather_neighbors(blocks.boxes).unbind(2)
        height, neighbor_height = bottom - top, neighbor_bottom - neighbor_top
        min_height = height.minimum(neighbor_height)
        gap_x, gap_y = compute_box_gaps(blocks.boxes, graph.neighbours, graph.node_index)
        vertical_offset = (top - neighbor_top).abs().maximum((bottom - neighbor_bottom).abs())
        is_linked = graph.edge_mask & (gap_y < 0) & (gap_x < self.max_gap * min_height)
        is_linked &= vertical_offset < self.max_vertical_offset * min_height
        is_linked &= (height - neighbor_height).abs() < self.max_height_difference * min_height
        if self.split_gap is None:
            return graph, is_linked
        ones, valid = torch.ones_like(blocks.sizes), blocks.rows.valid
        chains = Groups.from_links(blocks, graph, valid, is_linked, ones, 2)
        nearest_gap = gap_x.where(is_linked & graph.gather_neighbors(valid), torch.inf).amin(1)
        limits = self.split_gap * blocks.heights + self.split_spacing * nearest_gap.clamp(min=0).nan_to_num(posinf=0)
        chain_limits = chains.reduce_sum(limits) / chains.reduce_sum(ones).clamp(min=1)
        return graph, is_linked & (gap_x < F.pad(chain_limits, (0, 1))[chains.group_index, None])
