"""Run-based connected component labeling.

One pass reads the class map in columns of STRIP_HEIGHT pixels, with coalesced loads, and lists their vertical runs.
Later passes have one lane per run. The start of each run first links to one earlier neighbor; only a start with earlier
neighbors on both sides then needs a union.

Runs are listed in arbitrary order, so a run's union-find key has its start's pixel index above its run index.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.layout import PyramidLayout
from textcrf_torch.ops.triton import launch
from textcrf_torch.ops.triton.bits import count_bits, find_highest_bit, find_lowest_bit
from textcrf_torch.ops.triton.launch import (
    count_programs,
    count_tiles,
    define_kernel,
    find_plane,
    get_frame_index,
    launch_kernel,
)
from textcrf_torch.ops.triton.union_find import compress_path, union_trees

STRIP_HEIGHT = tl.constexpr(16)
TILE_WIDTH = tl.constexpr(128)  # In columns.
_FIRST_DARK_BIT = tl.constexpr(1 << STRIP_HEIGHT.value)  # A column stores its bright bits, then its dark bits.


class Runs(NamedTuple):
    """The runs of a batch. Only a class map that changes at every pixel fills these buffers."""

    count: Any  # (1,) int32
    starts: Any  # (R,) int32: the run's column * STRIP_HEIGHT + its first row in that column.
    parent: Any  # (R,) int64 keys: each run's root, after ``compress_path``.
    columns: Any  # (T,TILE_WIDTH) int64: the index of the column's first run, above its sign bits.
    tiles: Any  # (T,8) int32: a frame, the fields of a ``Plane``, and that plane's first column


class Run(NamedTuple):
    """One run per lane."""

    mask: tl.tensor
    frame: tl.tensor
    offset: tl.tensor  # This and the next four are the fields of its ``Plane``.
    h: tl.tensor
    w: tl.tensor
    level: tl.tensor
    channel: tl.tensor
    first_column: tl.tensor  # Of its plane.
    column: tl.tensor
    x: tl.tensor  # Of its start.
    y: tl.tensor
    length: tl.tensor
    is_dark: tl.tensor  # 0 or 1


@triton.jit
def _find_column(height: int, width: int, levels: int) -> tuple[tl.tensor, ...]:
    """Return the result of ``find_plane``, and the x and y of each lane's first pixel. An odd width idles one lane."""
    offset, h, w, level, channel, tile = find_plane(height, width, levels, STRIP_HEIGHT, 2, TILE_WIDTH // 2)
    lane = tile * TILE_WIDTH + tl.arange(0, TILE_WIDTH)
    padded_width = w + w % 2
    return offset, h, w, level, channel, tile, lane % padded_width, lane // padded_width * STRIP_HEIGHT


@triton.jit
def _mask_run_starts(signs: tl.tensor) -> tl.tensor:
    """Return a bit for the first pixel of each run in a column."""
    start_bits = signs & ~((signs << 1) & ~_FIRST_DARK_BIT)
    return (start_bits | (start_bits >> STRIP_HEIGHT)) & (_FIRST_DARK_BIT - 1)


@define_kernel
def _list_runs_kernel(classes: tl.tensor, runs: Runs, size: int, height: int, width: int, levels: int) -> None:
    offset, h, w, level, channel, plane_tile, x, y = _find_column(height, width, levels)
    classes += get_frame_index() * size + (offset + y * w + x)
    signs = x * 0
    rows = tl.where(x < w, h - y, 0)
    tile = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    for row in tl.static_range(STRIP_HEIGHT):
        value = tl.load(classes + row * w, mask=row < rows, other=0)
        signs |= (tl.where(value > 0, 1, tl.where(value < 0, _FIRST_DARK_BIT, 0))) << row
    starts = _mask_run_starts(signs)
    column = tile * TILE_WIDTH + tl.arange(0, TILE_WIDTH)
    counts = count_bits(starts)
    run_index = tl.atomic_add(runs.count, tl.sum(counts, 0), sem="relaxed") + tl.cumsum(counts, 0) - counts
    tl.store(runs.columns + column, (run_index.to(tl.int64) << 32) | (signs.to(tl.int64) & 0xFFFFFFFF))
    fields = tl.program_id(1), offset, h, w, level, channel, (tile - plane_tile) * TILE_WIDTH
    for field in tl.static_range(7):
        tl.store(runs.tiles + tile * 8 + field, fields[field])
    remaining = tl.max(counts, 0)
    while remaining > 0:
        tl.store(runs.starts + run_index, column * STRIP_HEIGHT + find_lowest_bit(starts), mask=starts != 0)
        starts = starts & (starts - 1)
        run_index = run_index + 1
        remaining = remaining - 1


@triton.jit
def load_run(runs: Runs, run_index: tl.tensor, mask: tl.tensor) -> Run:
    """Load the runs at ``run_index``. A lane outside ``mask`` reads the first column."""
    start = tl.load(runs.starts + run_index, mask=mask, other=0)
    column, first_row = start // STRIP_HEIGHT, start % STRIP_HEIGHT
    tile = runs.tiles + column // TILE_WIDTH * 8
    signs = tl.load(runs.columns + column).to(tl.int32)
    frame = tl.load(tile).to(tl.int64)
    offset = tl.load(tile + 1)
    h = tl.load(tile + 2)
    w = tl.load(tile + 3)
    level = tl.load(tile + 4)
    channel = tl.load(tile + 5)
    first_column = tl.load(tile + 6)
    is_dark = (signs >> (first_row + STRIP_HEIGHT)) & 1
    padded_width = w + w % 2
    run_bits = ((signs >> (is_dark * STRIP_HEIGHT)) & (_FIRST_DARK_BIT - 1)) >> first_row
    x = (column - first_column) % padded_width
    y = (column - first_column) // padded_width * STRIP_HEIGHT + first_row
    length = find_lowest_bit(~run_bits)
    return Run(mask, frame, offset, h, w, level, channel, first_column, column, x, y, length, is_dark)


@triton.jit
def _find_neighbor_key(runs: Runs, run: Run, DX: tl.constexpr, DY: tl.constexpr) -> tl.tensor:
    """Return the key of the run at offset ``(DX,DY)`` from this run's start, or -1 if none has its sign."""
    x, y = run.x + DX, run.y + DY
    column = run.column + DX - tl.where(run.y % STRIP_HEIGHT + DY < 0, run.w + run.w % 2, 0)
    word = tl.load(runs.columns + column, mask=run.mask & (x >= 0) & (x < run.w) & (y >= 0), other=0)
    signs, row = word.to(tl.int32), y & (STRIP_HEIGHT - 1)
    earlier_starts = _mask_run_starts(signs) & ((2 << row) - 1)
    pixel_index = run.offset + (y - row + find_highest_bit(earlier_starts)) * run.w + x
    key = (pixel_index.to(tl.int64) << 32) + (word >> 32) + (count_bits(earlier_starts) - 1)
    return tl.where((signs >> (row + run.is_dark * STRIP_HEIGHT)) & 1 != 0, key, -1)


@triton.jit
def get_run_range(BLOCK_SIZE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return the start and the step of this program's grid-stride loop over runs."""
    return tl.program_id(0) * BLOCK_SIZE, tl.num_programs(0) * BLOCK_SIZE


@define_kernel
def _link_runs_kernel(second_neighbors: tl.tensor, runs: Runs, BLOCK_SIZE: tl.constexpr) -> None:
    """Point each run at an earlier neighbor or at itself. Store the index of a second neighbor, or -1."""
    start, step = get_run_range(BLOCK_SIZE)
    count = tl.load(runs.count)
    while start < count:
        run_index = start + tl.arange(0, BLOCK_SIZE)
        run = load_run(runs, run_index, run_index < count)
        up = _find_neighbor_key(runs, run, 0, -1)
        right = _find_neighbor_key(runs, run, 1, -1)
        left = _find_neighbor_key(runs, run, -1, -1)
        left = tl.where(left >= 0, left, _find_neighbor_key(runs, run, -1, 0))
        key = ((run.offset + run.y * run.w + run.x).to(tl.int64) << 32) + run_index
        parent = tl.where(up >= 0, up, tl.where(left >= 0, left, tl.where(right >= 0, right, key)))
        tl.store(runs.parent + run_index, parent, mask=run.mask)
        tl.store(second_neighbors + run_index, tl.where((up < 0) & (left >= 0), right, -1).to(tl.int32), mask=run.mask)
        start += step


@define_kernel
def _compress_paths_kernel(parent: tl.tensor, runs: Runs, BLOCK_SIZE: tl.constexpr) -> None:
    start, step = get_run_range(BLOCK_SIZE)
    count = tl.load(runs.count)
    while start < count:
        run_index = start + tl.arange(0, BLOCK_SIZE)
        compress_path(parent, run_index, run_index < count)
        start += step


@define_kernel
def _union_runs_kernel(second_neighbors: tl.tensor, runs: Runs, BLOCK_SIZE: tl.constexpr) -> None:
    start, step = get_run_range(BLOCK_SIZE)
    count = tl.load(runs.count)
    while start < count:
        run_index = start + tl.arange(0, BLOCK_SIZE)
        neighbor_index = tl.load(second_neighbors + run_index, mask=run_index < count, other=-1)
        # Any former parent can represent a node, because ``union_trees`` loses no link.
        key = tl.load(runs.parent + run_index, mask=neighbor_index >= 0, other=0)
        union_trees(runs.parent, key, tl.load(runs.parent + neighbor_index, mask=neighbor_index >= 0, other=0))
        start += step


@define_kernel
def _write_labels_kernel(out: tl.tensor, runs: Runs, size: int, height: int, width: int, levels: int) -> None:
    offset, h, w, _, _, _, x, y = _find_column(height, width, levels)
    word = tl.load(
        runs.columns
        + (get_frame_index() * tl.num_programs(0) + tl.program_id(0)) * TILE_WIDTH
        + tl.arange(0, TILE_WIDTH)
    )
    signs, run_index = word.to(tl.int32), (word >> 32) - 1
    starts = _mask_run_starts(signs)
    foreground = signs | (signs >> STRIP_HEIGHT)
    for row in tl.static_range(STRIP_HEIGHT):
        run_index += (starts >> row) & 1
        root = tl.load(runs.parent + run_index, mask=(foreground >> row) & 1 != 0, other=-1) >> 32
        tl.store(out + get_frame_index() * size + (offset + (y + row) * w + x), root, mask=(x < w) & (y + row < h))


def launch_over_runs(function: Any, runs: Runs, *arguments: Any, num_warps: int = 2) -> None:
    """Launch a kernel with one lane per run. It takes ``arguments``, then ``runs``."""
    lanes = launch.BLOCK_SIZE * num_warps // 2
    launch_kernel(
        function,
        (2 * count_programs(len(runs.starts), 2 * lanes, 1),),
        *arguments,
        runs,
        num_warps=num_warps,
        BLOCK_SIZE=lanes,
    )


def find_runs(classes: Tensor, layout: PyramidLayout) -> Runs:
    frames, size = classes.shape
    tiles = count_tiles(layout, STRIP_HEIGHT.value, 2, TILE_WIDTH.value // 2)
    if frames * tiles * TILE_WIDTH.value * STRIP_HEIGHT.value >= 2**31:
        raise ValueError(
            f"Expected under 2^31 pixels per batch; got {frames} frames of {layout.width}x{layout.height}."
        )
    count = classes.new_zeros(1, dtype=torch.int32)
    starts = classes.new_empty(frames * size, dtype=torch.int32)
    columns = starts.new_empty(frames * tiles, TILE_WIDTH.value, dtype=torch.int64)
    runs = Runs(count, starts, columns.new_empty(len(starts)), columns, starts.new_empty(len(columns), 8))
    launch_kernel(_list_runs_kernel, (tiles, frames), classes, runs, size, *layout[:3], num_warps=2)
    second_neighbors = torch.empty_like(starts)
    # Paths are also compressed first, or one union could traverse an entire long line.
    launch_over_runs(_link_runs_kernel, runs, second_neighbors)
    launch_over_runs(_compress_paths_kernel, runs, runs.parent)
    launch_over_runs(_union_runs_kernel, runs, second_neighbors)
    return runs


def label_components(classes: Tensor, layout: PyramidLayout) -> Tensor:
    runs = find_runs(classes.contiguous(), layout)
    frames, size = classes.shape
    launch_over_runs(_compress_paths_kernel, runs, runs.parent)
    out = runs.starts.view(frames, size)  # Reuses a buffer that is no longer read.
    launch_kernel(_write_labels_kernel, (len(runs.tiles) // frames, frames), out, runs, size, *layout[:3], num_warps=4)
    return out
