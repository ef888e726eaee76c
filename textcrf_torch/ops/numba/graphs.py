"""Neighbor search and connected components of graphs."""

# Numba types kernel bodies by its own rules, in which scalars mix freely and intrinsics drop an argument.
# mypy: disable-error-code="arg-type, assignment, operator, return-value"

import numpy as np
import torch
from numpy import int32, int64, uint32, uint64
from torch import Tensor

from textcrf_torch.ops.layout import MAX_SIZE_RATIO, SECTOR_COUNT
from textcrf_torch.ops.numba.compilation import compile_kernel, register_task
from textcrf_torch.ops.numba.components import find_root
from textcrf_torch.ops.numba.intrinsics.bits import count_trailing_zeros, load_sign_masks
from textcrf_torch.ops.numba.intrinsics.parallel import parallel_for
from textcrf_torch.ops.numba.threads import select_thread_pool

_NO_NEIGHBOR = 2**62


@compile_kernel
def _sort_by_top(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counting-sort nodes by y1. Return their columns and indices ``(7,N+64)``, and the node count above each y."""
    row_starts = np.zeros(nodes[:, 1].max() + 3, int32)
    for j in range(len(nodes)):
        row_starts[nodes[j, 1] + 2] += 1
    for y in range(1, len(row_starts)):
        row_starts[y] += row_starts[y - 1]
    columns = np.zeros((7, len(nodes) + 64), int32)
    for j in range(len(nodes)):
        position = row_starts[nodes[j, 1] + 1]
        row_starts[nodes[j, 1] + 1] += 1
        for column in range(6):
            columns[column, position] = nodes[j, column]
        columns[6, position] = j
    return columns, row_starts


@register_task
def _search_partition(
    task_index: int,
    partition_count: int,
    nodes: np.ndarray,
    frame_starts: np.ndarray,
    search_radius: int,
    out: np.ndarray,
) -> None:
    """Search for one partition of a frame: filter the band of rows within the radius, then rank the candidates."""
    frame_index, partition = divmod(task_index, partition_count)
    offset = frame_starts[frame_index]
    nodes = nodes[frame_starts[frame_index] : frame_starts[frame_index + 1]]
    out = out[frame_starts[frame_index] : frame_starts[frame_index + 1]]
    if not len(nodes):
        return
    columns, row_starts = _sort_by_top(nodes)
    k = out.shape[2]
    max_aspect = 0
    lefts = columns[0]
    tops = columns[1]
    rights = columns[2]
    bottoms = columns[3]
    sizes = columns[4]
    for j in range(len(nodes)):  # The largest ratio of height to size, rounded up.
        max_aspect = max(max_aspect, -((tops[j] - bottoms[j]) // sizes[j]) if sizes[j] else 0)
    best_keys = np.empty((SECTOR_COUNT, k), int64)
    is_candidate = np.zeros(len(nodes) + 64, np.int8)
    for query in range(partition * len(nodes) // partition_count, (partition + 1) * len(nodes) // partition_count):
        x1 = lefts[query]
        y1 = tops[query]
        x2 = rights[query]
        y2 = bottoms[query]
        size = sizes[query]
        margin = search_radius * size
        left = int32(x1 - margin)
        top = int32(y1 - margin)
        right = int32(x2 + margin)
        bottom = int32(y2 + margin)
        min_size = int32(size // MAX_SIZE_RATIO)
        max_size = int32(size * MAX_SIZE_RATIO)
        begin = row_starts[max(top - max_aspect * max_size, 0)]
        end = row_starts[min(bottom + 1, len(row_starts) - 1)]
        for j in range(uint64(begin), uint64(begin + (end - begin + 63 & ~63))):
            is_near = (rights[j] >= left) & (lefts[j] <= right) & (bottoms[j] >= top) & (tops[j] <= bottom)
            is_candidate[j] = is_near & (sizes[j] > min_size) & (sizes[j] < max_size)
        is_candidate[query] = 0
        best_keys.fill(_NO_NEIGHBOR)
        for start in range(begin, end, 64):
            bits = load_sign_masks(is_candidate, start)[0]
            while bits:
                j = uint64(start) + uint64(count_trailing_zeros(bits))
                bits = bits & (bits - uint64(1))
                dx = lefts[j] + rights[j] - x1 - x2
                dy = tops[j] + bottoms[j] - y1 - y2
                width, height = rights[j] - lefts[j], bottoms[j] - tops[j]
                gap_x = abs(dx) - width - (x2 - x1)
                gap_y = abs(dy) - height - (y2 - y1)
                is_disjoint = (abs(dx) > max(width, x2 - x1)) | (abs(dy) > max(height, y2 - y1))
                is_vertical = gap_y > gap_x
                axial_shift = dx + is_vertical * (dy - dx)
                sector = uint32(is_disjoint * (1 + 2 * is_vertical + (axial_shift > 0)))
                distance = 3 * (max(gap_x, 0) + max(gap_y, 0)) + abs(dx) + abs(dy) + 3 * abs(dx + dy - axial_shift)
                distance += 12 * abs(sizes[j] - size) + 8 * size * (columns[5, j] != columns[5, query])
                key = distance << 32 | int64(columns[6, j])
                for rank in range(k):
                    best_keys[sector, rank], key = min(best_keys[sector, rank], key), max(best_keys[sector, rank], key)
        i = uint32(columns[6, query])
        for sector in range(SECTOR_COUNT):
            for rank in range(k):
                out[i, sector, rank] = (
                    offset + (best_keys[sector, rank] & 0xFFFFFFFF) + i * (best_keys[sector, rank] == _NO_NEIGHBOR)
                )


@compile_kernel
def _sector_neighbors_kernel(
    pool: int, thread_count: int, nodes: np.ndarray, frame_starts: np.ndarray, search_radius: int, out: np.ndarray
) -> None:
    batch_size = len(frame_starts) - 1
    partition_count = min(-(-thread_count // batch_size), len(nodes) // 64 + 1)  # Each partition sorts its frame again.
    parallel_for(
        pool,
        _search_partition,
        batch_size * partition_count,
        (partition_count, nodes, frame_starts, search_radius, out),
    )


def find_sector_neighbors(nodes: Tensor, frame: Tensor, batch_size: int, k: int, search_radius: int) -> Tensor:
    table = nodes.contiguous().numpy()
    out = np.empty((nodes.shape[0], SECTOR_COUNT, k), int64)
    frame_starts = frame.numpy().searchsorted(np.arange(batch_size + 1))
    _sector_neighbors_kernel(
        select_thread_pool(300 * len(out)), torch.get_num_threads(), table, frame_starts, search_radius, out
    )
    return torch.from_numpy(out)


@compile_kernel
def _graph_components_kernel(neighbors: np.ndarray, linked: np.ndarray) -> np.ndarray:
    parent = np.arange(len(neighbors))
    for node in range(len(parent)):
        for k in range(neighbors.shape[1]):
            if linked[node, k]:
                root = find_root(parent, node)
                other_root = find_root(parent, neighbors[node, k])
                parent[max(root, other_root)] = min(root, other_root)
    for node in range(len(parent)):
        parent[node] = parent[parent[node]]
    return parent


def label_graph_components(neighbors: Tensor, linked: Tensor) -> Tensor:
    return torch.from_numpy(_graph_components_kernel(neighbors.contiguous().numpy(), linked.contiguous().numpy()))


@compile_kernel
def _unique_edges_kernel(neighbors: np.ndarray) -> np.ndarray:
    out = np.empty(neighbors.shape, np.bool_)
    neighbor_count = neighbors.shape[1]
    for node in range(len(out)):
        for k in range(neighbor_count):
            neighbor, is_mutual = neighbors[node, k], False
            for slot in range(neighbor_count):
                is_mutual |= neighbors[uint64(neighbor), slot] == node
            out[node, k] = (neighbor > node) | (not is_mutual)  # A self-loop is mutual, so it is excluded.
    return out


def mask_unique_edges(neighbors: Tensor) -> Tensor:
    return torch.from_numpy(_unique_edges_kernel(neighbors.contiguous().numpy()))
