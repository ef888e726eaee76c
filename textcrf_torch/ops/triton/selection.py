"""Truncating each frame's components or rows to a capacity and ordering them, without a sort."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.triton.bits import count_bits
from textcrf_torch.ops.triton.launch import define_kernel, get_frame_index, launch_kernel
from textcrf_torch.ops.triton.union_find import get_node_index

_BLOCK_SIZE = 2048
_SEGMENT_WORDS = tl.constexpr(32)  # 32-bit words per bitmap segment; each pixel has one bit.
_ROOTS_PER_PROGRAM = 64
_MAX_INDEX = tl.constexpr(2**30 - 1)  # Above any root or row index.
_MAX_CONTRAST = tl.constexpr(2**32)  # Contrast saturates here, which needs a component of 2^25 pixels.


@triton.jit
def _load_root_keys(roots: tl.tensor, contrasts: tl.tensor, offsets: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Return distinct keys that order by higher contrast, then by earlier root; -1 past ``count``."""
    contrast = tl.minimum(tl.load(contrasts + offsets, mask=offsets < count, other=0), _MAX_CONTRAST)
    return tl.where(
        offsets < count,
        (contrast << 30) + (_MAX_INDEX - (tl.load(roots + offsets, mask=offsets < count, other=0) >> 32)),
        -1,
    )


@triton.jit
def _load_row_keys(keep: tl.tensor, priority: tl.tensor, offsets: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Return distinct keys that order by ``priority``; -1 without ``keep``. A float's magnitude bits keep its order."""
    bits = tl.load(priority + offsets, mask=offsets < count, other=0.0).to(tl.int32, bitcast=True)
    magnitude = (bits & 0x7FFFFFFF).to(tl.int64)
    key = ((tl.where(bits < 0, -magnitude, magnitude) + _MAX_CONTRAST // 2) << 30) + (_MAX_INDEX - offsets)
    return tl.where(tl.load(keep + offsets, mask=offsets < count, other=0) != 0, key, -1)


@triton.jit
def _count_keys_from(
    LOAD_KEYS: tl.constexpr,
    first_ptr: tl.tensor,
    second_ptr: tl.tensor,
    count: tl.tensor,
    min_key: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> tl.tensor:
    """Count the keys of at least ``min_key``."""
    lane_counts, start = tl.zeros([BLOCK_SIZE], tl.int32), count * 0
    while start < count:
        lane_counts += (LOAD_KEYS(first_ptr, second_ptr, start + tl.arange(0, BLOCK_SIZE), count) >= min_key).to(
            tl.int32
        )
        start += BLOCK_SIZE
    return tl.sum(lane_counts, 0)


@triton.jit
def _find_min_key(
    LOAD_KEYS: tl.constexpr,
    first_ptr: tl.tensor,
    second_ptr: tl.tensor,
    count: tl.tensor,
    key_count: tl.tensor,
    capacity: int,
    BLOCK_SIZE: tl.constexpr,
) -> tl.tensor:
    """Bisect for the smallest key that fits ``capacity``, given ``key_count`` non-negative keys."""
    min_key = tl.full([], 0, tl.int64)
    step = tl.full([], 1 << 62, tl.int64)
    while key_count > capacity:
        total = _count_keys_from(LOAD_KEYS, first_ptr, second_ptr, count, min_key + step, BLOCK_SIZE)
        min_key = tl.where(total >= capacity, min_key + step, min_key)
        key_count = tl.where(total >= capacity, total, key_count)
        step = step >> 1
    return min_key


@define_kernel
def _select_roots_kernel(
    parent: tl.tensor,
    roots: tl.tensor,
    contrasts: tl.tensor,
    counts: tl.tensor,
    selected: tl.tensor,
    bitmap: tl.tensor,
    segment_counts: tl.tensor,
    list_capacity: int,
    capacity: int,
    segment_count: int,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Copy the roots that fit to ``selected``, set their bits and count them per segment. Unlist the others."""
    roots += get_frame_index() * list_capacity
    contrasts += get_frame_index() * list_capacity
    count = tl.load(counts + get_frame_index())
    lane = tl.arange(0, BLOCK_SIZE)
    min_key = _find_min_key(_load_root_keys, roots, contrasts, count, count, capacity, BLOCK_SIZE)
    start, selected_count = count * 0, count * 0
    while start < count:
        mask = start + lane < count
        key = tl.load(roots + start + lane, mask=mask, other=0)
        root = (key >> 32).to(tl.int32)
        keep = _load_root_keys(roots, contrasts, start + lane, count) >= min_key
        tl.store(
            selected + get_frame_index() * capacity + selected_count + tl.cumsum(keep.to(tl.int32), 0) - 1,
            key,
            mask=keep,
        )
        tl.store(parent + get_node_index(key), key, mask=mask & ~keep)
        tl.atomic_or(
            bitmap + get_frame_index() * segment_count * _SEGMENT_WORDS + root // 32,
            1 << (root % 32),
            mask=keep,
            sem="relaxed",
        )
        tl.atomic_add(
            segment_counts + get_frame_index() * segment_count + root // (32 * _SEGMENT_WORDS),
            1,
            mask=keep,
            sem="relaxed",
        )
        start = start + BLOCK_SIZE
        selected_count = selected_count + tl.sum(keep.to(tl.int32), 0)


@define_kernel
def _rank_roots_kernel(
    parent: tl.tensor,
    counts: tl.tensor,
    selected: tl.tensor,
    bitmap: tl.tensor,
    prefix_counts: tl.tensor,
    capacity: int,
    segment_count: int,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Rank each root: the count of the preceding bitmap segments, plus the preceding bits in the root's segment."""
    count = tl.minimum(tl.load(counts + get_frame_index()), capacity)
    if tl.program_id(0) * BLOCK_SIZE < count:
        position = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
        word = tl.arange(0, _SEGMENT_WORDS)[None, :]
        key = tl.load(selected + get_frame_index() * capacity + position, mask=position < count, other=0)
        root = (key >> 32).to(tl.int32)
        segment = get_frame_index() * segment_count + root // (32 * _SEGMENT_WORDS)
        bit_count = tl.minimum(tl.maximum((root % (32 * _SEGMENT_WORDS))[:, None] - 32 * word, 0), 32).to(tl.int64)
        bits = tl.load(bitmap + segment[:, None] * _SEGMENT_WORDS + word).to(tl.int64) & ((1 << bit_count) - 1)
        rank = tl.load(prefix_counts + segment - 1, mask=root >= 32 * _SEGMENT_WORDS, other=0) + tl.sum(
            count_bits(bits), 1
        )
        tl.store(parent + get_node_index(key), -1 - rank, mask=position < count)


def rank_roots(parent: Tensor, roots: Tensor, contrasts: Tensor, counts: Tensor, size: int, capacity: int) -> None:
    """Set ``parent`` to ``-1 - rank`` for the ``capacity`` highest contrasts among the first ``counts (B,)`` roots.

    ``roots (B,R)`` holds union-find keys of runs, in frames of ``size`` pixels.
    """
    frames, list_capacity = roots.shape
    segment_count = triton.cdiv(size, 32 * _SEGMENT_WORDS.value)
    selected = roots.new_empty(frames, capacity)
    segment_counts = counts.new_zeros(frames, segment_count)
    bitmap = counts.new_zeros(frames, segment_count, _SEGMENT_WORDS.value)
    tensors = parent, roots, contrasts, counts, selected, bitmap, segment_counts
    launch_kernel(
        _select_roots_kernel,
        (1, frames),
        *tensors,
        list_capacity,
        capacity,
        segment_count,
        num_warps=8,
        BLOCK_SIZE=_BLOCK_SIZE,
    )
    grid = triton.cdiv(capacity, _ROOTS_PER_PROGRAM), frames
    prefix_counts = segment_counts.cumsum(1, dtype=torch.int32)
    launch_kernel(
        _rank_roots_kernel,
        grid,
        parent,
        counts,
        selected,
        bitmap,
        prefix_counts,
        capacity,
        segment_count,
        num_warps=4,
        BLOCK_SIZE=_ROOTS_PER_PROGRAM,
    )


@define_kernel
def _select_rows_kernel(
    keep: tl.tensor,
    priority: tl.tensor,
    index: tl.tensor,
    counts: tl.tensor,
    count: int,
    capacity: int,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    keep += get_frame_index() * count
    priority += get_frame_index() * count
    keep_count = _count_keys_from(_load_row_keys, keep, priority, count, tl.full([], 0, tl.int64), BLOCK_SIZE)
    min_key = _find_min_key(_load_row_keys, keep, priority, count, keep_count, capacity, BLOCK_SIZE)
    tl.store(counts + get_frame_index(), keep_count)
    start, selected_count = count * 0, count * 0
    while start < count:
        offsets = start + tl.arange(0, BLOCK_SIZE)
        selected = (_load_row_keys(keep, priority, offsets, count) >= min_key).to(tl.int32)
        prefix_count = selected_count + tl.cumsum(selected, 0)
        position = tl.where(
            selected != 0, prefix_count - 1, keep_count + offsets - prefix_count
        )  # The first unselected rows are the padding.
        target = index + get_frame_index() * capacity + position
        tl.store(target, get_frame_index() * count + offsets, mask=(offsets < count) & (position < capacity))
        start = start + BLOCK_SIZE
        selected_count = selected_count + tl.sum(selected, 0)


def select_rows(keep: Tensor, priority: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    frames, count = keep.shape
    index = keep.new_empty(frames, capacity, dtype=torch.int64)
    counts = keep.new_empty(frames, dtype=torch.int32)
    tensors = keep.contiguous(), priority.contiguous(), index, counts
    launch_kernel(_select_rows_kernel, (1, frames), *tensors, count, capacity, num_warps=8, BLOCK_SIZE=_BLOCK_SIZE)
    return index, counts
