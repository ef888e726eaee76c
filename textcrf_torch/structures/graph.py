"""The graph over blocks, and the random field on it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.structures.blocks import Blocks

if TYPE_CHECKING:
    from textcrf_torch.structures.geometric import Batch


def apply_transforms(batch: "Batch", transforms: Sequence[Callable[[Any], Any]]) -> "Batch":
    """Apply torch-geometric ``transforms`` in order, or raise ValueError if one adds or removes nodes."""
    node_count = batch.x.shape[0]
    for transform in transforms:
        batch = transform(batch)
        if batch.x.shape[0] != node_count:
            raise ValueError(f"Expected {transform} to keep the {node_count} nodes; got {batch.x.shape[0]}.")
    return batch


class Graph(NamedTuple):
    """A table of K neighbors per block. Unused entries are self-loops."""

    neighbours: Tensor  # (M,K) int64
    batch: Any = None  # The same graph as a torch-geometric ``Batch``, if the graph stage builds one.

    @classmethod
    def from_sector_search(cls, blocks: Blocks, k: int, search_radius: int) -> "Graph":
        """Find the ``k`` nearest blocks of similar size in each sector: overlapping, left, right, above and below.

        ``search_radius`` is the maximum gap between two boxes, in block sizes.
        """
        nodes = blocks.get_geometry("x1", "layer").int() * blocks.rows.valid[:, None]
        return cls(ops.find_sector_neighbors(nodes, blocks.rows, k, search_radius).flatten(1))

    @property
    def node_index(self) -> Tensor:
        """``(M,1)``: each block's own index."""
        return torch.arange(self.neighbours.shape[0], device=self.neighbours.device)[:, None]

    @property
    def edge_mask(self) -> Tensor:
        """``(M,K)`` bool: false on self-loops."""
        return self.neighbours != self.node_index

    @property
    def edge_index(self) -> Tensor:
        """``(2,M*K)``: from each neighbor (source) to the block that lists it (target)."""
        return torch.stack([self.neighbours, self.node_index.expand_as(self.neighbours)]).flatten(1)

    def gather_neighbors(self, values: Tensor) -> Tensor:
        """Gather ``values (M,...)`` into ``(M,K,...)``."""
        if values.ndim == 1 and not values.requires_grad:
            return values.take(self.neighbours)
        return values.index_select(0, self.neighbours.flatten()).unflatten(0, self.neighbours.shape)

    def mask_unique_edges(self) -> Tensor:
        """Return ``(M,K)`` bool, which selects each undirected edge once, and no self-loop."""
        return ops.mask_unique_edges(self.neighbours)

    def to_batch(self, blocks: Blocks, transforms: Sequence[Callable[[Any], Any]] = ()) -> "Batch":
        """Return ``batch``, or else build it and apply torch-geometric ``transforms``, which must keep the nodes.

        It has ``x (M,F)``, ``pos (M,2)``, ``boxes (M,4)``, ``batch (M,)``, the directed ``edge_index (2,E)``, and
        ``pair_index (2,U)`` with each undirected edge once. With padded storage and no transforms, self-loops pad both
        lists to fixed shapes, so nothing synchronizes.
        """
        from textcrf_torch.structures import geometric

        if self.batch is not None:
            return self.batch
        node_count = self.neighbours.shape[0]
        batch = geometric.Batch(x=blocks.features, pos=blocks.centers, boxes=blocks.boxes, batch=blocks.rows.frame)
        if ops.is_padded(self.neighbours) and not transforms:
            batch.edge_index = self.edge_index
            batch.pair_index = Graph(self.neighbours.where(self.mask_unique_edges(), self.node_index)).edge_index
            return batch
        batch.edge_index = geometric.remove_self_loops(self.edge_index)[0]
        batch = apply_transforms(batch, transforms)
        pair_index = geometric.to_undirected(batch.edge_index, num_nodes=node_count)
        batch.pair_index = pair_index[:, pair_index[0] < pair_index[1]]
        return batch


class Field(NamedTuple):
    """Energies over the labels 0 (background) and 1 (text), in the form that ``textcrf_torch.crf`` takes."""

    blocks: Blocks  # with the output features of the potentials
    graph: Graph
    unary: Tensor  # (M,2)
    edge_index: Tensor  # (2,E); self-loops and edges with zero energies are padding
    pairwise: Tensor  # (E,2,2)
    score: Tensor  # (M,) the scorer's output before calibration; positive means text
