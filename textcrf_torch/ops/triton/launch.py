"""Defining and launching kernels, and mapping programs to tiles.

A grid's first axis runs over the tiles of all planes, and its second over frames. Each program derives its plane from
the layout's integers, so no table is copied to the device. Offsets within a frame fit int32.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from textcrf_torch.ops.layout import PyramidLayout

# One lane per thread. Two warps per program are the fewest that fill a multiprocessor, and a divergent loop
# wastes the least time in a small program.
BLOCK_SIZE = 64
MAX_WARPS = 4096  # About the resident warps of an H100, at 64 registers per thread.


def define_kernel(function: Callable[..., None]) -> Any:
    """Decorate a kernel without specializing on its ``int`` arguments, so that a new size needs no compilation."""
    return triton.jit(
        function, do_not_specialize=[k for k, annotation in function.__annotations__.items() if annotation is int]
    )


def launch_kernel(function: Any, grid: tuple[int, ...], *arguments: Any, num_warps: int = 2, **constants: int) -> None:
    """Launch on the device of the first argument. Multiply-add fusion is off, so that floats round as on a CPU."""
    with torch.cuda.device_of(arguments[0]):
        function[grid](*arguments, **constants, num_warps=num_warps, enable_fp_fusion=False)


def count_programs(count: int, tile_size: int, num_warps: int) -> int:
    """Return the grid size of a persistent kernel. One program per tile costs more than skipping a padding tile.

    The limit is odd, so that a program rarely gets the same part of every frame.
    """
    return min(triton.cdiv(count, tile_size), MAX_WARPS // num_warps | 1)


def count_tiles(layout: PyramidLayout, cell_height: int, cell_width: int, cells_per_tile: int) -> int:
    """Return the number of tiles that cover all planes."""
    return sum(
        triton.cdiv(-(-plane.height // cell_height) * -(-plane.width // cell_width), cells_per_tile)
        for plane in layout.planes
    )


@triton.jit
def get_frame_index() -> tl.tensor:
    """Return the frame index as int64, because a batch may have more than 2^31 pixels."""
    return tl.program_id(1).to(tl.int64)


@triton.jit
def compute_level_size(size: tl.tensor, level: tl.tensor) -> tl.tensor:
    return ((size - 1) >> level) + 1


@triton.jit
def advance_plane(
    offset: tl.tensor, level: tl.tensor, channel: tl.tensor, height: int, width: int, levels: int
) -> tuple[tl.tensor, ...]:
    """Return the offset, level and channel of the next plane in ``PyramidLayout.planes``."""
    is_last = level == levels - 1
    return (
        offset + compute_level_size(height, level) * compute_level_size(width, level),
        tl.where(is_last, 1, level + 1),
        channel + is_last.to(tl.int32),
    )


@triton.jit
def find_plane(
    height: int,
    width: int,
    levels: int,
    CELL_HEIGHT: tl.constexpr,
    CELL_WIDTH: tl.constexpr,
    CELLS_PER_TILE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Return the fields of this program's ``Plane``, and its tile index in that plane; see ``count_tiles``."""
    tile = tl.program_id(0)
    offset = tile * 0
    level = tile * 0
    channel = tile * 0
    h = height
    w = width
    tiles = tl.cdiv(tl.cdiv(h, CELL_HEIGHT) * tl.cdiv(w, CELL_WIDTH), CELLS_PER_TILE)
    while tile >= tiles:
        tile -= tiles
        offset, level, channel = advance_plane(offset, level, channel, height, width, levels)
        h = compute_level_size(height, level)
        w = compute_level_size(width, level)
        tiles = tl.cdiv(tl.cdiv(h, CELL_HEIGHT) * tl.cdiv(w, CELL_WIDTH), CELLS_PER_TILE)
    return offset, h, w, level, channel, tile


@triton.jit
def is_any_set(flags: tl.tensor) -> tl.tensor:
    """Return whether any lane is nonzero."""
    return tl.max((flags != 0).to(tl.int32), 0) > 0


@triton.jit
def find_next_tile(
    valid: tl.tensor, tile: tl.tensor, count: int, ROWS: tl.constexpr, ROWS_PER_FLAG: tl.constexpr
) -> tl.tensor:
    """Return this program's first tile from ``tile`` on that has a valid row, or a tile past the ``count`` rows.

    A tile has ``ROWS`` rows, a power of two. Each entry of ``valid`` covers ``ROWS_PER_FLAG`` rows.
    """
    SPAN: tl.constexpr = ROWS if ROWS_PER_FLAG < ROWS else 2
    is_found = tile < 0
    lookahead = tl.arange(0, 256 // (SPAN if SPAN > 8 else 8))
    while ~is_found & (tile * ROWS < count):
        tiles = tile + lookahead * tl.num_programs(0)
        rows = tiles[:, None] * ROWS + tl.arange(0, SPAN)[None, :] * (1 if ROWS_PER_FLAG < ROWS else ROWS - 1)
        mask = tl.load(valid + rows // ROWS_PER_FLAG, mask=rows < count, other=0) != 0
        first_valid = tl.min(tl.where(mask, lookahead[:, None], lookahead.shape[0]))
        tile = tile + first_valid * tl.num_programs(0)
        is_found = first_valid < lookahead.shape[0]
    return tile
