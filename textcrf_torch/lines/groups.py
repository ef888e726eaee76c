"""Connected components of linked blocks, and reductions over them."""

from typing import NamedTuple

import torch
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.ops import BatchIndex, segment_max, segment_sum
from textcrf_torch.structures import Blocks, Graph
from textcrf_torch.structures.capacity import compute_capacity

PIXELS_PER_LINE = 1536
MAX_LINES = 2048  # Before ``capacity_scale``. Non-maximum suppression compares every pair.


class Groups(NamedTuple):
    """A partition of M blocks into L groups."""

    group_index: Tensor  # (M,) each block's group, or L
    rows: BatchIndex  # (L,)
    root: Tensor | None = None  # (M,) the first block of each block's group

    @classmethod
    def from_links(
        cls, blocks: Blocks, graph: Graph, is_text: Tensor, is_linked: Tensor, weights: Tensor, min_weight: float
    ) -> "Groups":
        """Group the blocks with ``is_text (M,)`` along the edges with ``is_linked (M,K)``.

        A group is kept if its blocks' ``weights (M,)`` sum to at least ``min_weight``.
        """
        is_text = is_text & blocks.rows.valid
        is_linked = is_linked & is_text[:, None] & graph.gather_neighbors(is_text)
        root = ops.label_graph_components(graph.neighbours, is_linked)
        weight_sums = segment_sum(weights, root, root.shape[0])
        keep = is_text & (root == graph.node_index[:, 0]) & (weight_sums >= min_weight)
        capacity = compute_capacity(blocks.pyramid.frames, PIXELS_PER_LINE, blocks.pyramid.capacity_scale, MAX_LINES)
        root_index, rows = blocks.rows.select(keep, weight_sums, capacity)
        group_count = root_index.shape[0]
        group_index = torch.full_like(root, group_count)
        group_index[root_index] = torch.arange(group_count, device=root.device).where(rows.valid, group_count)
        return cls(group_index.take(root), rows, root)

    def reduce_sum(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """Sum ``values (M,...)``, times ``weights (M,)`` if given, into ``(L,...)``."""
        return segment_sum(values, self.group_index, self.rows.frame.shape[0], drop=True, weights=weights)

    def reduce_max(self, values: Tensor) -> Tensor:
        """Return the maximum ``(L,C)`` of ``values (M,C)`` in each group; 0 on padding."""
        return segment_max(values, self.group_index, self.rows.frame.shape[0])
