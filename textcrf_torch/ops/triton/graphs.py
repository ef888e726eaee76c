"""Neighbor search and connected components of graphs.

Rows are ordered by plane and then by y, so a tile of rows covers a narrow band and few sizes. Only tiles whose bounds
intersect are compared, and a padding tile intersects none.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.layout import MAX_SIZE_RATIO, SECTOR_COUNT
from textcrf_torch.ops.triton import launch
from textcrf_torch.ops.triton.bits import find_lowest_bit
from textcrf_torch.ops.triton.launch import (
    count_programs,
    define_kernel,
    find_next_tile,
    get_frame_index,
    is_any_set,
    launch_kernel,
)
from textcrf_torch.ops.triton.union_find import compress_path, union_trees

_TILE_SIZE = tl.constexpr(32)  # In nodes: the lanes of a warp, and the bits of a word.
_SPLIT_COUNT = tl.constexpr(8)  # Programs that divide one tile's search.
_SECTOR_COUNT = tl.constexpr(SECTOR_COUNT)
_MAX_SIZE_RATIO = tl.constexpr(MAX_SIZE_RATIO)
_MAX_DISTANCE = tl.constexpr(2**31 - 1)


@triton.jit
def _load_nodes(words: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tuple[tl.tensor, ...]:
    """Load rows of six int32 as three int64. The fifth value is the size, which is 0 on padding."""
    a = tl.load(words + 3 * index, mask=mask, other=0)
    b = tl.load(words + 3 * index + 1, mask=mask, other=0)
    c = tl.load(words + 3 * index + 2, mask=mask, other=0)
    return (
        a.to(tl.int32),
        (a >> 32).to(tl.int32),
        b.to(tl.int32),
        (b >> 32).to(tl.int32),
        c.to(tl.int32),
        (c >> 32).to(tl.int32),
    )


@define_kernel
def _compute_bounds_kernel(
    nodes: tl.tensor,
    tiled: tl.tensor,
    bounds: tl.tensor,
    is_tile_valid: tl.tensor,
    best_keys: tl.tensor,
    count: int,
    row_stride: int,
    column_stride: int,
    K: tl.constexpr,
) -> None:
    """Copy the nodes into full tiles, and store each tile's box, maximum size and minimum size.

    Each node is initialized as its own neighbor, at the maximum distance.
    """
    lane = tl.arange(0, _TILE_SIZE)
    tile = get_frame_index() * tl.num_programs(0) + tl.program_id(0)
    index = tl.program_id(0) * _TILE_SIZE + lane
    nodes += (get_frame_index() * count + index) * row_stride
    size = tl.load(nodes + 4 * column_stride, mask=index < count, other=0)
    tl.store(is_tile_valid + tile, is_any_set(size > 0))
    if is_any_set(size > 0):
        for column in tl.static_range(6):
            value = tl.load(nodes + column * column_stride, mask=size > 0, other=0)
            tl.store(tiled + (tile * _TILE_SIZE + lane) * 6 + column, value)
            if column < 2 or column == 5:
                tl.store(
                    bounds + tile * 6 + column,
                    tl.min(tl.where(size > 0, size if column == 5 else value, _MAX_DISTANCE), 0),
                )
            else:
                tl.store(bounds + tile * 6 + column, tl.max(value, 0))
    else:
        tl.store(bounds + tile * 6 + lane, 0, mask=lane < 6)
    for part in tl.static_range(_SECTOR_COUNT * K):
        slot = (tl.program_id(0).to(tl.int64) * (_SECTOR_COUNT * K) + part) * _TILE_SIZE + lane
        node = get_frame_index() * count + slot // (_SECTOR_COUNT * K)
        offsets = best_keys + get_frame_index() * count * (_SECTOR_COUNT * K) + slot
        tl.store(offsets, node + (_MAX_DISTANCE << 32), mask=slot // (_SECTOR_COUNT * K) < count)


@triton.jit
def _is_near(
    source: tl.tuple,
    target: tl.tuple,
    margin: tl.tensor,
    min_size: tl.tensor,
    target_min_size: tl.tensor,
) -> tl.tensor:
    """Return whether two nodes may be neighbors, or two tiles may contain some. A node's minimum size is its size."""
    x1, y1, x2, y2, max_size, _ = source
    left, top, right, bottom, target_max_size, _ = target
    is_near = (left <= x2 + margin) & (right >= x1 - margin) & (top <= y2 + margin) & (bottom >= y1 - margin)
    return is_near & (target_min_size < max_size * _MAX_SIZE_RATIO) & (min_size < target_max_size * _MAX_SIZE_RATIO)


@triton.jit
def _insert_neighbor(
    source: tl.tuple,
    target: tl.tuple,
    target_index: tl.tensor,
    slots: tl.tensor,
    mask: tl.tensor,
    K: tl.constexpr,
) -> None:
    """Insert ``target`` into the sorted neighbor slots of each lane's ``source`` node."""
    x1, y1, x2, y2, size, tag = source
    left, top, right, bottom, target_size, target_tag = target
    dx = left + right - x1 - x2
    dy = top + bottom - y1 - y2
    width = right - left
    height = bottom - top
    gap_x = tl.abs(dx) - width - (x2 - x1)
    gap_y = tl.abs(dy) - height - (y2 - y1)
    is_disjoint = (tl.abs(dx) > tl.maximum(width, x2 - x1)) | (tl.abs(dy) > tl.maximum(height, y2 - y1))
    is_vertical = gap_y > gap_x
    sector = tl.where(is_disjoint, tl.where(is_vertical, 3, 1) + (tl.where(is_vertical, dy, dx) > 0).to(tl.int32), 0)
    distance = 3 * (tl.maximum(gap_x, 0) + tl.maximum(gap_y, 0) + tl.abs(tl.where(is_vertical, dx, dy)))
    distance += tl.abs(dx) + tl.abs(dy) + 12 * tl.abs(target_size - size) + tl.where(target_tag != tag, 8 * size, 0)
    key = (distance.to(tl.int64) << 32) + target_index
    # Each rank keeps the minimum and passes the maximum on, so the result is independent of the order.
    for rank in tl.static_range(K):
        key = tl.maximum(key, tl.atomic_min(slots + sector * K + rank, key, mask=mask, sem="relaxed"))


@define_kernel
def _search_neighbors_kernel(
    tiled: tl.tensor,
    bounds: tl.tensor,
    is_tile_valid: tl.tensor,
    best_keys: tl.tensor,
    count: int,
    job_count: int,
    search_radius: int,
    K: tl.constexpr,
) -> None:
    """One lane per node: mark another tile's candidates in a bit mask, then compute only their distances."""
    tiles, lane = tl.cdiv(count, _TILE_SIZE), tl.arange(0, _TILE_SIZE)
    job = find_next_tile(is_tile_valid, tl.program_id(0), job_count, 1, _SPLIT_COUNT)
    while job < job_count:
        frame = (job // _SPLIT_COUNT // tiles).to(tl.int64)
        tile = job // _SPLIT_COUNT % tiles
        start = job % _SPLIT_COUNT
        nodes = tiled + frame * tiles * (3 * _TILE_SIZE)
        boxes = bounds + frame * tiles * 3
        box = _load_nodes(boxes, tile, True)
        source = _load_nodes(nodes, tile * _TILE_SIZE + lane, True)
        slots = best_keys + (frame * count + tile * _TILE_SIZE + lane) * (_SECTOR_COUNT * K)
        while start < tiles:
            target_tiles = start + lane * _SPLIT_COUNT
            target_bounds = _load_nodes(boxes, target_tiles, target_tiles < tiles)
            target_tiles = tl.where(
                _is_near(box, target_bounds, search_radius * box[4], box[5], target_bounds[5]), target_tiles, tiles
            )
            target_tile = tl.min(target_tiles, 0)
            while target_tile < tiles:
                candidate_bits = lane * 0
                tile_ptr = nodes + target_tile * (3 * _TILE_SIZE)
                for bit in tl.static_range(_TILE_SIZE):
                    node = _load_nodes(tile_ptr, _TILE_SIZE - 1 - bit, True)
                    candidate_bits = candidate_bits * 2 + _is_near(
                        source, node, search_radius * source[4], source[4], node[4]
                    ).to(tl.int32)
                while is_any_set(candidate_bits):
                    mask, bit_index = candidate_bits != 0, find_lowest_bit(candidate_bits)
                    target_index = target_tile * _TILE_SIZE + bit_index
                    _insert_neighbor(
                        source,
                        _load_nodes(tile_ptr, bit_index, mask),
                        frame * count + target_index,
                        slots,
                        mask & (target_index != tile * _TILE_SIZE + lane),
                        K,
                    )
                    candidate_bits &= candidate_bits - 1
                target_tile = tl.min(tl.where(target_tiles > target_tile, target_tiles, tiles), 0)
            start += _TILE_SIZE * _SPLIT_COUNT
        job = find_next_tile(is_tile_valid, job + tl.num_programs(0), job_count, 1, _SPLIT_COUNT)


def find_sector_neighbors(nodes: Tensor, frame: Tensor, batch_size: int, k: int, search_radius: int) -> Tensor:
    """Requires padded storage, in which ``frame`` follows from the row index."""
    count = len(nodes) // batch_size
    best_keys = frame.new_empty(len(nodes), SECTOR_COUNT, k)
    tiles = triton.cdiv(count, _TILE_SIZE.value)
    tiled = nodes.new_empty(batch_size, tiles, _TILE_SIZE.value, 6)
    bounds = nodes.new_empty(batch_size, tiles, 6)
    is_tile_valid = nodes.new_empty(batch_size, tiles)
    job_count = batch_size * tiles * _SPLIT_COUNT.value
    launch_kernel(
        _compute_bounds_kernel,
        (tiles, batch_size),
        nodes,
        tiled,
        bounds,
        is_tile_valid,
        best_keys,
        count,
        *nodes.stride(),
        num_warps=1,
        K=k,
    )
    words = tiled.view(torch.int64), bounds.view(torch.int64)
    launch_kernel(
        _search_neighbors_kernel,
        (count_programs(job_count, 1, 1),),
        *words,
        is_tile_valid,
        best_keys,
        count,
        job_count,
        search_radius,
        num_warps=1,
        K=k,
    )
    return best_keys.bitwise_and_(0xFFFFFFFF)


@define_kernel
def _union_edges_kernel(
    parent: tl.tensor, neighbors: tl.tensor, linked: tl.tensor, edges: int, k: int, BLOCK_SIZE: tl.constexpr
) -> None:
    edge = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = tl.load(linked + edge, mask=edge < edges, other=0) != 0
    union_trees(parent, tl.where(mask, edge // k, 0), tl.load(neighbors + edge, mask=mask, other=0))


@define_kernel
def _compress_paths_kernel(parent: tl.tensor, count: int, BLOCK_SIZE: tl.constexpr) -> None:
    node = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    compress_path(parent, node, node < count)


def label_graph_components(neighbors: Tensor, linked: Tensor) -> Tensor:
    count, k = neighbors.shape
    edges = neighbors.numel()
    block_size = launch.BLOCK_SIZE
    parent = torch.arange(count, device=neighbors.device)
    tensors = parent, neighbors.contiguous(), linked.contiguous()
    launch_kernel(_union_edges_kernel, (triton.cdiv(edges, block_size),), *tensors, edges, k, BLOCK_SIZE=block_size)
    launch_kernel(_compress_paths_kernel, (triton.cdiv(count, block_size),), parent, count, BLOCK_SIZE=block_size)
    return parent


@define_kernel
def _unique_edges_kernel(
    neighbors: tl.tensor, out: tl.tensor, edges: int, K: tl.constexpr, BLOCK_SIZE: tl.constexpr
) -> None:
    edge = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    source = edge // K
    target = tl.load(neighbors + edge, mask=edge < edges, other=edges)
    is_selected, is_backward = target != source, target < source
    if is_any_set(is_backward):
        for slot in tl.static_range(K):
            is_selected = is_selected & (tl.load(neighbors + target * K + slot, mask=is_backward, other=-1) != source)
    tl.store(out + edge, is_selected, mask=edge < edges)


def mask_unique_edges(neighbors: Tensor) -> Tensor:
    out = neighbors.new_empty(neighbors.shape, dtype=torch.bool)
    edges = neighbors.numel()
    launch_kernel(
        _unique_edges_kernel,
        (triton.cdiv(edges, 512),),
        neighbors.contiguous(),
        out,
        edges,
        num_warps=4,
        K=out.shape[1],
        BLOCK_SIZE=512,
    )
    return out
