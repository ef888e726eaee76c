"""Neighbor search and connectivity, on graphs stored as ``neighbors (M,K)``. A self-loop fills an unused slot."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.batch_index import BatchIndex
from textcrf_torch.ops.layout import MAX_SIZE_RATIO, SECTOR_COUNT
from textcrf_torch.ops.library import register_operator

_NO_NEIGHBOR = 2**62
_MAX_PAIRS = 2**20  # Compared at a time by the reference, which bounds its memory.


def find_sector_neighbors(nodes: Tensor, rows: BatchIndex, k: int, search_radius: int) -> Tensor:
    """Return ``(M,SECTOR_COUNT,k)``: each node's nearest in each sector of its frame, or itself where there are fewer.

    The distance grows with the gap, the lateral offset, the size difference and a differing tag. Ties go to the first.

    Args:
        nodes: ``(M,6)`` int32: x1, y1, x2, y2, a size (0 on padding) and a tag.
        rows: the frame of each node.
        k: the neighbors per sector.
        search_radius: the widest gap between two boxes, in sizes of the querying node.
    """
    if dispatch.get_backend(nodes) == "triton" and not dispatch.is_padded(nodes):
        return _find_sector_neighbors_reference(nodes, rows.frame, rows.batch_size, k, search_radius)
    return _find_sector_neighbors(nodes, rows.frame, rows.batch_size, k, search_radius)


@register_operator(lambda nodes, frame, batch_size, k, _: frame.new_empty(nodes.shape[0], SECTOR_COUNT, k))
def _find_sector_neighbors(nodes: Tensor, frame: Tensor, batch_size: int, k: int, search_radius: int) -> Tensor:
    kernel = dispatch.select_kernel(nodes, "graphs.find_sector_neighbors", _find_sector_neighbors_reference)
    return kernel(nodes, frame, batch_size, k, search_radius)


def _compute_keys(queries: Tensor, nodes: Tensor, search_radius: int) -> Tensor:
    """Return ``(Q,SECTOR_COUNT,N)``: the distance packed above the node's index, where it is a neighbor."""
    source, target = queries.long().T[:, :, None], nodes.long().T[:, None]
    size, tag = source[4:]
    target_size, target_tag = target[4:]
    shift = target[:2] + target[2:4] - source[:2] - source[2:4]  # In half pixels, as are the gaps.
    sides, target_sides = source[2:4] - source[:2], target[2:4] - target[:2]
    gaps = shift.abs() - sides - target_sides
    is_vertical = gaps[1] > gaps[0]
    is_disjoint = (shift.abs() > sides.maximum(target_sides)).any(0)
    sector = is_disjoint * (1 + 2 * is_vertical + (shift[1].where(is_vertical, shift[0]) > 0))
    distance = (3 * gaps.clamp(min=0) + shift.abs()).sum(0) + 3 * shift[0].where(is_vertical, shift[1]).abs()
    distance += 12 * (target_size - size).abs() + 8 * size * (target_tag != tag)
    is_similar = (target_size < MAX_SIZE_RATIO * size) & (size < MAX_SIZE_RATIO * target_size)
    is_neighbor = (gaps <= 2 * search_radius * size).all(0) & is_similar
    keys = (distance << 32 | torch.arange(len(nodes), device=nodes.device)).where(is_neighbor, _NO_NEIGHBOR)
    sectors = torch.arange(SECTOR_COUNT, device=nodes.device)[:, None]
    return keys[:, None].where(sector[:, None] == sectors, _NO_NEIGHBOR)


def _find_sector_neighbors_reference(
    nodes: Tensor, frame: Tensor, batch_size: int, k: int, search_radius: int
) -> Tensor:
    out = torch.arange(len(nodes), device=nodes.device)[:, None, None].repeat(1, SECTOR_COUNT, k)
    for frame_index in range(batch_size):
        rows = ((frame == frame_index) & (nodes[:, 4] > 0)).nonzero()[:, 0]
        for queries in torch.arange(len(rows), device=nodes.device).split(max(_MAX_PAIRS // max(len(rows), 1), 1)):
            keys = _compute_keys(nodes[rows[queries]], nodes[rows], search_radius)
            keys[torch.arange(len(queries), device=nodes.device), :, queries] = _NO_NEIGHBOR
            nearest = F.pad(keys, (0, k), value=_NO_NEIGHBOR).topk(k, largest=False).values
            out[rows[queries]] = rows[(nearest & 0xFFFFFFFF).where(nearest < _NO_NEIGHBOR, queries[:, None, None])]
    return out


def find_roots(node_count: int, sources: Tensor, targets: Tensor) -> Tensor:
    """Return the lowest node of each node's component, given the edges ``(sources[e], targets[e])``. Plain torch."""
    parent = torch.arange(node_count, device=sources.device)
    while len(sources):
        parent.scatter_reduce_(0, sources.maximum(targets), sources.minimum(targets), "amin")
        while not torch.equal(grandparent := parent[parent], parent):
            parent = grandparent
        sources, targets = parent[sources], parent[targets]
        is_unmerged = sources != targets
        sources, targets = sources[is_unmerged], targets[is_unmerged]
    return parent


@register_operator(lambda neighbors, _: neighbors.new_empty(neighbors.shape[0]))
def label_graph_components(neighbors: Tensor, linked: Tensor) -> Tensor:
    """Return ``(M,)`` int64: the lowest node of each node's connected component.

    Args:
        neighbors: ``(M,K)`` int64.
        linked: ``(M,K)`` bool, the edges that connect.
    """
    kernel = dispatch.select_kernel(neighbors, "graphs.label_graph_components", _label_graph_components_reference)
    return kernel(neighbors, linked)


def _label_graph_components_reference(neighbors: Tensor, linked: Tensor) -> Tensor:
    return find_roots(len(neighbors), linked.nonzero()[:, 0], neighbors[linked])


@register_operator(lambda neighbors: neighbors.new_empty(neighbors.shape, dtype=torch.bool))
def mask_unique_edges(neighbors: Tensor) -> Tensor:
    """Return ``(M,K)`` bool, which selects each undirected edge of ``neighbors (M,K)`` once, and no self-loop."""
    return dispatch.select_kernel(neighbors, "graphs.mask_unique_edges", _mask_unique_edges_reference)(neighbors)


def _mask_unique_edges_reference(neighbors: Tensor) -> Tensor:
    node = torch.arange(neighbors.shape[0], device=neighbors.device)[:, None]
    is_mutual = (neighbors[neighbors] == node[:, None]).any(2)
    return (neighbors > node) | ~is_mutual & (neighbors != node)
