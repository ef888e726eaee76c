"""The kernels that call a generated formula. Tables may have any strides and dtype."""

import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.triton.codegen import generate_function
from textcrf_torch.ops.triton.launch import define_kernel, get_frame_index, is_any_set, launch_kernel

_BLOCK_SIZE = 256
_BLOCK_SOURCES, _BLOCK_TARGETS = 8, 64


@define_kernel
def _evaluate_formula_kernel(
    sources: tl.tensor,
    targets: tl.tensor,
    index: tl.tensor,
    valid: tl.tensor,
    out: tl.tensor,
    count: int,
    source_row_stride: int,
    source_column_stride: int,
    target_row_stride: int,
    target_column_stride: int,
    FORMULA: tl.constexpr,
    K: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    row, mask, is_active = offsets // K, offsets < count, True
    if valid is not None:
        mask = tl.load(valid + row, mask=mask, other=0) != 0
        is_active = True if index is None else is_any_set(mask)
    if is_active:
        target_row = row if index is None else tl.load(index + offsets, mask=mask, other=0)
        source_ptr = sources + row * source_row_stride
        target_ptr = targets + target_row * target_row_stride
        columns = FORMULA(
            source_ptr,
            tl.cast(source_column_stride, tl.int64),
            mask,
            target_ptr,
            tl.cast(target_column_stride, tl.int64),
            mask,
        )
        for column in tl.static_range(len(columns)):
            tl.store(
                out + column * tl.cast(count, tl.int64) + offsets,
                columns[column],
                mask=offsets < count if index is None else mask,
            )


def evaluate_formula(
    name: str,
    sources: Tensor,
    targets: Tensor,
    index: Tensor | None,
    valid: Tensor | None,
    scalars: list[float],
    out: Tensor,
) -> None:
    count = out[0].numel()
    optional_tensors = (None if tensor is None else tensor.contiguous() for tensor in (index, valid))
    arguments = (
        sources,
        targets,
        *optional_tensors,
        out,
        count,
        *sources.stride(),
        *targets.stride(),
        generate_function(name, tuple(scalars)),
    )
    launch_kernel(
        _evaluate_formula_kernel,
        (triton.cdiv(count, _BLOCK_SIZE),),
        *arguments,
        num_warps=8,
        K=out.shape[2],
        BLOCK_SIZE=_BLOCK_SIZE,
    )


@define_kernel
def _reduce_pairs_kernel(
    table: tl.tensor,
    valid: tl.tensor,
    out: tl.tensor,
    count: int,
    COLUMN_COUNT: tl.constexpr,
    FORMULA: tl.constexpr,
    BLOCK_SOURCES: tl.constexpr,
    BLOCK_TARGETS: tl.constexpr,
) -> None:
    table += get_frame_index() * count * COLUMN_COUNT
    valid += get_frame_index() * count
    row = tl.program_id(0) * BLOCK_SOURCES + tl.arange(0, BLOCK_SOURCES)
    maximum = tl.zeros([BLOCK_SOURCES], tl.float32)
    mask = tl.load(valid + row, mask=row < count, other=0) != 0
    start = tl.where(is_any_set(mask), 0, count)
    while start < count:
        target_row = start + tl.arange(0, BLOCK_TARGETS)
        target_mask = tl.load(valid + target_row, mask=target_row < count, other=0) != 0
        if is_any_set(target_mask):
            source_ptr = table + row[:, None] * COLUMN_COUNT
            target_ptr = table + target_row[None, :] * COLUMN_COUNT
            value = FORMULA(source_ptr, 1, mask[:, None], target_ptr, 1, target_mask[None, :])[0]
            maximum = tl.maximum(maximum, tl.max(tl.where(mask[:, None] & target_mask[None, :], value, 0.0), 1))
        start += BLOCK_TARGETS
    tl.store(out + get_frame_index() * count + row, maximum, mask=row < count)


def reduce_pairs(name: str, table: Tensor, valid: Tensor, scalars: list[float]) -> Tensor:
    (frames, count), out = valid.shape, table.new_empty(len(table))
    arguments = (
        table.contiguous(),
        valid.contiguous(),
        out,
        count,
        table.shape[1],
        generate_function(name, tuple(scalars)),
    )
    launch_kernel(
        _reduce_pairs_kernel,
        (triton.cdiv(count, _BLOCK_SOURCES), frames),
        *arguments,
        num_warps=4,
        BLOCK_SOURCES=_BLOCK_SOURCES,
        BLOCK_TARGETS=_BLOCK_TARGETS,
    )
    return out
