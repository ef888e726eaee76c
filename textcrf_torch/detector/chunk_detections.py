"""The result for one chunk of frames of one size: its lines in reading order, and their blocks."""

from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.structures import Blocks, Graph, Lines, Pyramid

if TYPE_CHECKING:
    from textcrf_torch.structures.geometric import Data

_READING_ORDER_SLOPE = 1 / 64  # Lines are sorted by y + slope * x, which orders one row from left to right.


class ChunkDetections(NamedTuple):
    quads: Tensor  # (B,L,4,2); zero on padding, which comes last
    scores: Tensor  # (B,L)
    valid: Tensor  # (B,L)
    truncated: Tensor  # (B,)
    invalid: Tensor  # (B,)
    blocks: Blocks
    graph: Graph
    probability: Tensor  # (M,)
    line_index: Tensor  # (M,) each block's line in [0, L), or -1

    @classmethod
    def from_lines(cls, lines: Lines, graph: Graph, probability: Tensor, invalid: Tensor) -> "ChunkDetections":
        """Sort the valid ``lines`` of each frame into reading order, and clamp them to the frame."""
        row_index, valid = lines.rows.to_dense()
        sort_keys = lines.boxes.y.add(lines.boxes.x, alpha=_READING_ORDER_SLOPE)
        order = sort_keys.take(row_index).where(valid, torch.inf).argsort(dim=1, stable=True)
        if not ops.is_padded(valid):
            order = order[:, : max(valid.sum(1).tolist())]
        row_index, valid = row_index.gather(1, order), valid.gather(1, order)
        blocks = lines.blocks
        x, y = lines.boxes.quads.unbind(2)
        quads = torch.stack([x.clamp(0, blocks.pyramid.layout.width), y.clamp(0, blocks.pyramid.layout.height)], 2)
        line_count = sort_keys.shape[0]
        # Two extra slots: one is read by the blocks in no line, and one receives the padding.
        new_index = row_index.new_full((line_count + 2,), -1)
        new_index[row_index.where(valid, line_count + 1)] = torch.arange(row_index.shape[1], device=row_index.device)
        # Rebuilt, because compiled code in torch 2.11 cannot return a named tuple that came from ``_replace``.
        pyramid, rows = Pyramid(*blocks.pyramid), ops.BatchIndex(*blocks.rows)
        return cls(
            quads=quads[row_index].where(valid[..., None, None], 0),
            scores=lines.scores[row_index].where(valid, 0),
            valid=valid,
            truncated=lines.rows.truncated,
            invalid=invalid,
            blocks=Blocks(pyramid, rows, blocks.table, blocks.origin, blocks.geometry, blocks.features),
            graph=Graph(graph.neighbours),
            probability=probability,
            line_index=new_index.take(lines.line_index),
        )

    def reorder_lines(self, order: Tensor) -> "ChunkDetections":
        """Move each frame's line ``order[b,i]`` to index i. ``order (B,L)`` must keep the padding last."""
        frame = torch.arange(order.shape[0], device=order.device)[:, None]
        new_index = F.pad(order.argsort(1), (0, 1), value=-1)  # The blocks in no line read the extra column.
        return self._replace(
            quads=self.quads[frame, order],
            scores=self.scores[frame, order],
            valid=self.valid[frame, order],
            line_index=new_index[self.blocks.rows.frame, self.line_index],
        )

    def select_frame(self, index: int) -> "ChunkDetections":
        """Return a chunk of one frame, without padding blocks."""
        blocks, frame = self.blocks, slice(index, index + 1)
        is_selected = blocks.rows.valid & (blocks.rows.frame == index)
        block_index = is_selected.nonzero()[:, 0]
        pyramid = Pyramid._make(field[frame] if isinstance(field, Tensor) else field for field in blocks.pyramid)
        rows = ops.BatchIndex(torch.zeros_like(block_index), is_selected[block_index], blocks.rows.truncated[frame])
        return ChunkDetections(
            quads=self.quads[frame],
            scores=self.scores[frame],
            valid=self.valid[frame],
            truncated=self.truncated[frame],
            invalid=self.invalid[frame],
            blocks=blocks.gather_rows(block_index, pyramid, rows),
            graph=Graph((is_selected.cumsum(0) - 1)[self.graph.neighbours[block_index]]),
            probability=self.probability[block_index],
            line_index=self.line_index[block_index],
        )

    def to_data(self) -> "Data":
        """Return the block graph of a chunk of one frame, with each edge in both directions."""
        from textcrf_torch.structures import geometric

        blocks = self.blocks
        edge_index = geometric.remove_self_loops(self.graph.edge_index)[0]
        return geometric.Data(
            x=blocks.features,
            edge_index=geometric.to_undirected(edge_index, num_nodes=len(self.line_index)),
            pos=blocks.centers,
            boxes=blocks.boxes,
            probability=self.probability,
            line=self.line_index,
        )

    def compute_box_masks(self) -> Tensor:
        """Return ``(B,H,W)`` bool: the filled quads."""
        return ops.fill_quads(self.quads, *self.blocks.pyramid.frames.shape[-2:])

    def compute_coverage(self) -> Tensor:
        """Return ``(B,)``: the fraction of each frame under its quads."""
        masks = self.compute_box_masks()
        return masks.sum((1, 2)) / masks[0].numel()

    def compute_soft_masks(self) -> Tensor:
        """Return ``(B,H,W)``: at each pixel, the maximum text probability of the blocks that contain it."""
        probabilities = F.pad(self.probability, (0, 1))[self.blocks.compute_label_map()]
        coarsest, *planes = sorted(self.blocks.pyramid.layout.planes, key=lambda plane: -plane.level)
        masks = coarsest.get_view(probabilities)
        for plane in planes:
            if masks.shape[1:] != (plane.height, plane.width):
                masks = masks.repeat_interleave(2, 1).repeat_interleave(2, 2)[:, : plane.height, : plane.width]
            masks = masks.maximum(plane.get_view(probabilities))
        return masks
