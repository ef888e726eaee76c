"""Normalizing and concatenating rows without reading their padding."""

import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.triton.launch import count_programs, define_kernel, find_next_tile, is_any_set, launch_kernel

_TILE_SIZE = 2048  # Elements per program.


@define_kernel
def _normalize_rows_kernel(
    x: tl.tensor,
    valid: tl.tensor,
    out: tl.tensor,
    count: int,
    EPS: tl.constexpr,
    CLEAR: tl.constexpr,
    ROWS_PER_FLAG: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    tile = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, BLOCK_COLUMNS)[None, :]
    if not CLEAR:
        tile = find_next_tile(valid, tile, count, ROWS, ROWS_PER_FLAG)
    while tile * ROWS < count:
        row = tile * ROWS + tl.arange(0, ROWS)[:, None]
        mask = (tl.load(valid + row // ROWS_PER_FLAG, mask=row < count, other=0) != 0) & (column < WIDTH)
        values = tl.load(x + row * WIDTH + column, mask=mask, other=0.0)
        values = tl.where(mask, values - tl.sum(values, 1)[:, None] / WIDTH, 0.0)
        values *= tl.rsqrt(tl.sum(values * values, 1) / WIDTH + EPS)[:, None]
        tl.store(out + row * WIDTH + column, values, mask=(row < count) & (column < WIDTH) if CLEAR else mask)
        tile += tl.num_programs(0)
        if not CLEAR:
            tile = find_next_tile(valid, tile, count, ROWS, ROWS_PER_FLAG)


def normalize_rows(x: Tensor, valid: Tensor, eps: float, clear: bool) -> Tensor:
    count, width, out = len(x), x[0].numel(), x.new_empty(x.shape)
    rows = max(_TILE_SIZE // (columns := triton.next_power_of_2(width)), 1)
    arguments = x.contiguous(), valid.contiguous(), out, count, eps, clear, count // len(valid), width, rows, columns
    launch_kernel(_normalize_rows_kernel, (count_programs(count, rows, 2),), *arguments, num_warps=4)
    return out


@define_kernel
def _concat_columns_kernel(
    out: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    valid: tl.tensor,
    count: int,
    row_stride: int,
    column_stride: int,
    FIRST_WIDTH: tl.constexpr,
    SECOND_WIDTH: tl.constexpr,
    THIRD_WIDTH: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = FIRST_WIDTH + SECOND_WIDTH + THIRD_WIDTH
    start = tl.program_id(0).to(tl.int64) * BLOCK_SIZE
    lane = (start % WIDTH).to(tl.int32) + tl.arange(0, BLOCK_SIZE)
    row, column = start // WIDTH + lane // WIDTH, lane % WIDTH
    mask = tl.load(valid + row, mask=row < count, other=0) != 0
    values = tl.zeros([BLOCK_SIZE], tl.float32)
    if is_any_set(mask):
        values = tl.load(
            first + row * row_stride + column.to(tl.int64) * column_stride,
            mask=mask & (column < FIRST_WIDTH),
            other=0.0,
        )
        column -= FIRST_WIDTH
        values += tl.load(
            second + row * SECOND_WIDTH + column, mask=mask & (column >= 0) & (column < SECOND_WIDTH), other=0.0
        )
        column -= SECOND_WIDTH
        values += tl.load(third + row * THIRD_WIDTH + column, mask=mask & (column >= 0), other=0.0)
    tl.store(out + start + tl.arange(0, BLOCK_SIZE), values, mask=row < count)


def concat_columns(tables: list[Tensor], valid: Tensor) -> Tensor:
    """One launch concatenates three tables, of which the first may have any strides."""
    first, second, third = (*tables, tables[0][:, :0], tables[0][:, :0])[:3]
    widths = first.shape[1], second.shape[1], third.shape[1]
    out = first.new_empty(len(first), sum(widths))
    arguments = out, first, second.contiguous(), third.contiguous(), valid.contiguous(), len(out), *first.stride()
    launch_kernel(
        _concat_columns_kernel,
        (triton.cdiv(out.numel(), _TILE_SIZE // 2),),
        *arguments,
        *widths,
        num_warps=4,
        BLOCK_SIZE=_TILE_SIZE // 2,
    )
    return concat_columns([out, *tables[3:]], valid) if tables[3:] else out
