"""Non-maximum suppression of overlapping lines, and merging of a row's segments."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.lines.groups import Groups
from textcrf_torch.ops import compile_pair_formula, register_formula_helper
from textcrf_torch.structures import Lines, RotatedBoxes, Stage, setting
from textcrf_torch.structures.boxes import compute_cosine, compute_row_gap, is_same_row, project_extents, project_point
from textcrf_torch.structures.geometry import compute_overlap
from textcrf_torch.structures.merging import merge_boxes

# The arguments of ``is_same_row`` for two segments of one line.
_MERGE_MAX_OFFSET = 0.25
_MERGE_MAX_HEIGHT_RATIO = 1.4
_MERGE_MIN_COSINE = 0.99
_ASPECT_RATIO_WEIGHT = 3


class _RankedBox(NamedTuple):
    """The columns of ``RotatedBoxes``, then the line's rank and row index."""

    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    length: Tensor
    height: Tensor
    rank: Tensor
    row: Tensor


@register_formula_helper
def _get_box(line: _RankedBox) -> RotatedBoxes:
    return RotatedBoxes(line.x, line.y, line.cos, line.sin, line.length, line.height)


@register_formula_helper
def _estimate_containment(inner: RotatedBoxes, outer: RotatedBoxes) -> Tensor:
    """Return the approximate fraction of ``inner`` that lies in ``outer``."""
    along, across = project_point(outer, inner.x, inner.y)
    half_length, half_height = project_extents(outer, inner)
    return compute_overlap(along, half_length, outer.length) * compute_overlap(across, half_height, outer.height)


@compile_pair_formula
def _is_suppressed(line: _RankedBox, other: _RankedBox, threshold: float) -> tuple[Tensor]:
    is_outranked = (other.rank > line.rank) | (other.rank == line.rank) & (other.row < line.row)
    first, second = _get_box(line), _get_box(other)
    overlap = torch.maximum(_estimate_containment(first, second), _estimate_containment(second, first))
    return (is_outranked & (overlap > threshold),)


@compile_pair_formula
def _find_successor(line: _RankedBox, other: _RankedBox, max_gap: float) -> tuple[Tensor]:
    """Return 1 + the row of ``other`` if it continues ``line`` within ``max_gap`` heights, else 0."""
    first, second = _get_box(line), _get_box(other)
    is_aligned = is_same_row(first, second, _MERGE_MAX_OFFSET, _MERGE_MAX_HEIGHT_RATIO, _MERGE_MIN_COSINE)
    is_after = (project_point(first, second.x, second.y)[0] > 0) & (compute_cosine(first, second) > 0)
    is_close = compute_row_gap(first, second) < max_gap * torch.maximum(first.height, second.height)
    return (torch.where(is_aligned & is_after & is_close, other.row + 1, 0.0),)


def _merge_segments(lines: Lines, successor: Tensor) -> Lines:
    """Merge each line with its ``successor (L,1)``, or -1 for none. A chain's first row gets its maximum score."""
    has_successor = successor >= 0
    root = ops.label_graph_components(successor.clamp(min=0), has_successor)
    line_count = root.shape[0]
    chains = Groups(root, lines.rows)
    scores, is_merged = chains.reduce_max(torch.cat([lines.scores[:, None], has_successor], 1)).unbind(1)
    merged = merge_boxes(lines.boxes, root, line_count).table
    boxes = RotatedBoxes.from_table(merged.where(is_merged[:, None] > 0, lines.boxes.table))  # The rest stay exact.
    line_index = F.pad(root, (0, 1), value=line_count)[lines.line_index]
    lines = lines._replace(line_index=line_index, boxes=boxes, scores=scores)
    return lines.mask_rows(root == torch.arange(line_count, device=root.device))


class LineNms(Stage):
    """Of two overlapping lines, keep the one with the higher score and aspect ratio."""

    overlap_threshold: float = setting(
        "Two lines overlap if a larger fraction of one lies inside the other.", default=0.6, low=0, high=1
    )
    max_merge_gap: float | None = setting(
        "Then merge lines on one row with a smaller gap, in heights.", default=None, low=-100, high=100
    )

    def compute_ranks(self, lines: Lines) -> Tensor:
        """Return ``(L,)`` floats; the lower row wins a tie. A line is more elongated than its segments or a blob."""
        log_aspect_ratio = (lines.boxes.length / lines.boxes.height).log()
        return lines.scores.logit(1e-4).add(log_aspect_ratio, alpha=_ASPECT_RATIO_WEIGHT)

    def forward(self, lines: Lines) -> Lines:
        row_index = torch.arange(lines.scores.shape[0], dtype=torch.float32, device=lines.scores.device)
        table = torch.stack([*lines.boxes, self.compute_ranks(lines), row_index], 1)
        lines = lines.mask_rows(_is_suppressed(table, lines.rows, self.overlap_threshold) == 0)
        if self.max_merge_gap is None:
            return lines
        successor = _find_successor(table, lines.rows, self.max_merge_gap)
        if not ops.is_padded(table) and not successor.any():
            return lines
        return _merge_segments(lines, successor[:, None].long() - 1)


class OccupancyNms(LineNms):
    """Rank lines by score, then by the mean fraction of their height that blocks fill, then by area (Zhang V-B)."""

    quantization_step: float = setting(
        "Score and occupancy are rounded to it, so that later keys can break ties.", default=0.1, low=0.0001, high=1
    )

    def compute_ranks(self, lines: Lines) -> Tensor:
        groups, heights = Groups(lines.line_index, lines.rows), lines.blocks.heights
        full_height_sums = groups.reduce_sum(torch.ones_like(heights)) * lines.boxes.height
        occupancy = (groups.reduce_sum(heights) / full_height_sums.clamp(min=1)).clamp(max=1)
        score_key, occupancy_key = ((key / self.quantization_step).round().long() for key in (lines.scores, occupancy))
        keys = (score_key << 46) + (occupancy_key << 30) + (lines.boxes.length * lines.boxes.height).long()
        return torch.searchsorted(keys.sort().values, keys).float()
