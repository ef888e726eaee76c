"""Component tables, accumulated per run with integer atomics, so that they do not depend on the order.

Every component first gets a box and an area. Those within the limits are listed, truncated to the capacity and ranked,
and only they get the other sums. The parent of a listed root is ``-1 - position``, which maps its runs to a table row.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.layout import COLUMN_COUNT, PyramidLayout, PyramidLimits
from textcrf_torch.ops.triton.launch import define_kernel, is_any_set
from textcrf_torch.ops.triton.runs import (
    STRIP_HEIGHT,
    Run,
    Runs,
    find_runs,
    get_run_range,
    label_components,
    launch_over_runs,
    load_run,
)
from textcrf_torch.ops.triton.selection import rank_roots
from textcrf_torch.ops.triton.union_find import compress_path, get_node_index

__all__ = ["label_components", "measure_components"]

_COLUMN_COUNT = tl.constexpr(COLUMN_COUNT)


@triton.jit
def _locate_box(boxes: tl.tensor, run: Run, root: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return a pointer to the x1, x2, y2 and area of the component with the key ``root``, and its y1.

    A 2x2 square contains the first pixel of at most one component of each sign.
    """
    offsets = (root >> 32).to(tl.int32) - run.offset
    x, y = offsets % run.w, offsets // run.w
    slot = run.first_column * (STRIP_HEIGHT // 2) + (y >> 1) * (run.w + run.w % 2) + (x & -2) + run.is_dark
    return boxes + 4 * slot.to(tl.int64), y


@triton.jit
def _is_too_large(width: tl.tensor, height: tl.tensor, max_length: tl.tensor, max_thickness: tl.tensor) -> tl.tensor:
    return (tl.maximum(width, height) > max_length) | (tl.minimum(width, height) > max_thickness)


@triton.jit
def _is_within_limits(width: tl.tensor, height: tl.tensor, area: tl.tensor, LIMITS: tl.constexpr) -> tl.tensor:
    is_large = (
        (tl.maximum(width, height) >= LIMITS.min_length) & (height >= LIMITS.min_height) & (area >= LIMITS.min_area)
    )
    is_filled = 100 * area >= width.to(tl.int64) * height * LIMITS.min_fill
    return is_large & is_filled & ~_is_too_large(width, height, LIMITS.max_length, LIMITS.max_thickness)


@triton.jit
def _find_root(runs: Runs, run_index: tl.tensor, run: Run) -> tuple[tl.tensor, ...]:
    """Return the key of a run's root, and that root's list position, which is negative if it is not listed."""
    root = tl.load(runs.parent + run_index, mask=run.mask, other=0)
    root = tl.where(root < 0, ((run.offset + run.y * run.w + run.x).to(tl.int64) << 32) + run_index, root)
    return root, -1 - tl.load(runs.parent + get_node_index(root), mask=run.mask, other=0)


@triton.jit
def _load_int32(image: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(image + offsets, mask=mask, other=0).to(tl.int32)


@triton.jit
def _load_root(runs: Runs, run_index: tl.tensor, count: tl.tensor) -> tuple[Any, ...]:
    """Return the runs, masked to the roots, and their keys."""
    key = tl.load(runs.parent + run_index, mask=run_index < count, other=-1)
    return load_run(runs, run_index, get_node_index(key) == run_index), key


@define_kernel
def _init_boxes_kernel(boxes: tl.tensor, runs: Runs, BLOCK_SIZE: tl.constexpr) -> None:
    """Compress each run's path, and initialize only the roots' boxes, which avoids clearing the entire buffer."""
    start, step = get_run_range(BLOCK_SIZE)
    count = tl.load(runs.count)
    while start < count:
        run_index = start + tl.arange(0, BLOCK_SIZE)
        compress_path(runs.parent, run_index, run_index < count)
        run, key = _load_root(runs, run_index, count)
        box, _ = _locate_box(boxes, run, key)
        tl.store(box, run.x, mask=run.mask)
        tl.store(box + 1, run.x + 1, mask=run.mask)
        tl.store(box + 2, run.y + run.length, mask=run.mask)
        tl.store(box + 3, run.length, mask=run.mask)
        start += step


@define_kernel
def _grow_boxes_kernel(
    boxes: tl.tensor, max_length: int, max_thickness: int, runs: Runs, BLOCK_SIZE: tl.constexpr
) -> None:
    start, step = get_run_range(BLOCK_SIZE)
    count = tl.load(runs.count)
    while start < count:
        run_index = start + tl.arange(0, BLOCK_SIZE)
        run = load_run(runs, run_index, run_index < count)
        root = tl.load(runs.parent + run_index, mask=run_index < count, other=0)
        box, y1 = _locate_box(boxes, run, root)
        mask = run.mask & (get_node_index(root) != run_index)
        bottom = run.y + run.length
        # Boxes only grow, so a stale read causes at most a redundant atomic. Reading first avoids contention
        # among the many runs of a large component.
        x1 = tl.load(box, mask=mask, other=0, volatile=True)
        x2 = tl.load(box + 1, mask=mask, other=0, volatile=True)
        y2 = tl.load(box + 2, mask=mask, other=0, volatile=True)
        mask = mask & ~_is_too_large(x2 - x1, y2 - y1, max_length, max_thickness)
        tl.atomic_min(box, run.x, mask=mask & (run.x < x1), sem="relaxed")
        tl.atomic_max(box + 1, run.x + 1, mask=mask & (run.x >= x2), sem="relaxed")
        tl.atomic_max(box + 2, bottom, mask=mask & (bottom > y2), sem="relaxed")
        tl.atomic_add(box + 3, run.length, mask=mask, sem="relaxed")
        start += step


@define_kernel
def _list_roots_kernel(
    boxes: tl.tensor,
    roots: tl.tensor,
    contrasts: tl.tensor,
    counts: tl.tensor,
    overflow_flag: tl.tensor,
    list_capacity: int,
    capacity: int,
    FULL_SIZE_LIMITS: tl.constexpr,
    COLOR_LIMITS: tl.constexpr,
    OTHER_LIMITS: tl.constexpr,
    runs: Runs,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """List each frame's components within the limits in any order. Set ``overflow_flag`` past ``capacity``."""
    start, step = get_run_range(BLOCK_SIZE)
    count = tl.load(runs.count)
    while start < count:
        run_index = start + tl.arange(0, BLOCK_SIZE)
        run, key = _load_root(runs, run_index, count)
        box, _ = _locate_box(boxes, run, key)
        width = _load_int32(box, 1, run.mask) - _load_int32(box, 0, run.mask)
        height = _load_int32(box, 2, run.mask) - run.y
        area = _load_int32(box, 3, run.mask).to(tl.int64)
        keep = _is_within_limits(width, height, area, OTHER_LIMITS)
        keep = tl.where(run.level == 0, _is_within_limits(width, height, area, FULL_SIZE_LIMITS), keep)
        is_finest_color = (run.level == 1) & (run.channel > 0)
        mask = run.mask & tl.where(is_finest_color, _is_within_limits(width, height, area, COLOR_LIMITS), keep)
        position = tl.atomic_add(counts + run.frame, 1, mask=mask, sem="relaxed")
        tl.store(roots + run.frame * list_capacity + position, key, mask=mask)
        tl.store(contrasts + run.frame * list_capacity + position, 0, mask=mask)
        tl.store(runs.parent + run_index, -1 - position, mask=mask)
        tl.store(overflow_flag + 0 * run_index, 1, mask=mask & (position == capacity))
        start += step


@define_kernel
def _sum_contrast_kernel(
    classes: tl.tensor,
    contrasts: tl.tensor,
    overflow_flag: tl.tensor,
    size: int,
    list_capacity: int,
    runs: Runs,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Sum the contrast of each listed component, but only if some frame must be truncated."""
    start, step = get_run_range(BLOCK_SIZE)
    count = tl.load(runs.count) * tl.load(overflow_flag)
    while start < count:
        run_index = start + tl.arange(0, BLOCK_SIZE)
        run = load_run(runs, run_index, run_index < count)
        _, position = _find_root(runs, run_index, run)
        pixel_offset = classes + run.frame * size + (run.offset + run.y * run.w + run.x)
        contrast = run_index * 0
        for row in tl.static_range(STRIP_HEIGHT):
            contrast += tl.abs(_load_int32(pixel_offset, row * run.w, (position >= 0) & (row < run.length)))
        tl.atomic_add(
            contrasts + run.frame * list_capacity + position, contrast.to(tl.int64), mask=position >= 0, sem="relaxed"
        )
        start += step


@triton.jit
def _sum_pixels(classes: tl.tensor, values: tl.tensor, run: Run, mask: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return the sums from ``Column.VALUE`` on, given pointers to each run's first pixel."""
    sign = 1 - 2 * run.is_dark
    length = tl.where(mask, run.length, 0)
    w = run.w
    top_edges = (_load_int32(classes, -w, mask & (run.y > 0)) * sign <= 0).to(tl.int32)
    value = w * 0
    squared = w * 0
    contrast = w * 0
    left_edges = w * 0
    gradient_x = w * 0
    gradient_y = w * 0
    above = _load_int32(values, -tl.minimum(run.y, 1) * w, mask)
    center = _load_int32(values, 0, mask)
    left_offset = -tl.minimum(run.x, 1)
    right_offset = tl.minimum(w - 1 - run.x, 1)
    row = 0
    max_length = tl.max(length, 0)
    while row < max_length:
        for _ in tl.static_range(4):  # Unrolled to overlap the loads of several rows.
            is_active, offsets = row < length, row * w
            below = _load_int32(values, offsets + tl.minimum(run.h - 1 - run.y - row, 1) * w, is_active)
            current = tl.where(is_active, center, 0)
            value = value + current
            squared = squared + current * current
            contrast = contrast + _load_int32(classes, offsets, is_active) * sign
            left_edges += (is_active & (_load_int32(classes, offsets - 1, is_active & (run.x > 0)) * sign <= 0)).to(
                tl.int32
            )
            gradient_x += tl.abs(
                _load_int32(values, offsets + right_offset, is_active)
                - _load_int32(values, offsets + left_offset, is_active)
            )
            gradient_y += tl.where(is_active, tl.abs(below - above), 0)
            above, center, row = center, below, row + 1
    return value, squared, contrast, left_edges, top_edges, gradient_x, gradient_y


@define_kernel
def _sum_columns_kernel(
    classes: tl.tensor,
    values: tl.tensor,
    boxes: tl.tensor,
    tables: tl.tensor,
    size: int,
    capacity: int,
    runs: Runs,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    start, step = get_run_range(BLOCK_SIZE)
    count = tl.load(runs.count)
    while start < count:
        run_index = start + tl.arange(0, BLOCK_SIZE)
        run = load_run(runs, run_index, run_index < count)
        root, position = _find_root(runs, run_index, run)
        mask = position >= 0
        pixel_offset = run.frame * size + (run.offset + run.y * run.w + run.x)
        if is_any_set(mask):
            box, y1 = _locate_box(boxes, run, root)
            x1 = _load_int32(box, 0, mask)
            is_root = mask & (get_node_index(root) == run_index)
            x2 = _load_int32(box, 1, is_root)
            y2 = _load_int32(box, 2, is_root)
            area = _load_int32(box, 3, is_root)
            n = run.length
            u = (run.x - x1).to(tl.int64)
            v = (run.y - y1).to(tl.int64)
            sum_v = n * v + n * (n - 1) // 2
            sum_vv = n * v * (v + n - 1) + (n - 1) * n * (2 * n - 1) // 6
            # Both follow the order of ``layout.Column``.
            head = (root >> 32, run.level, run.channel, 1 - 2 * run.is_dark, x1, y1, x2, y2, area)
            moments = n * u, sum_v, n * u * u, u * sum_v, sum_vv
            sums = moments + _sum_pixels(classes + pixel_offset, values + pixel_offset, run, mask)
            entry = tables + (run.frame * capacity + position) * _COLUMN_COUNT
            for column in tl.static_range(9):
                tl.store(entry + column, head[column], mask=is_root)
            for column in tl.static_range(12):
                tl.atomic_add(entry + 9 + column, sums[column].to(tl.int64), mask=mask, sem="relaxed")
        start += step


def measure_components(
    classes: Tensor, values: Tensor, layout: PyramidLayout, limits: PyramidLimits, capacity: int
) -> tuple[Tensor, Tensor]:
    classes, (frames, size) = classes.contiguous(), classes.shape
    runs = find_runs(classes, layout)
    boxes = runs.starts.new_empty(runs.columns.numel() * STRIP_HEIGHT.value // 2, 4)
    launch_over_runs(_init_boxes_kernel, runs, boxes)
    max_sides = max(x.max_length for x in limits), max(x.max_thickness for x in limits)
    launch_over_runs(_grow_boxes_kernel, runs, boxes, *max_sides)
    list_capacity = sum(p.height * p.width // max(limits.get_for_plane(p).min_area, 1) for p in layout.planes) + 1
    roots = runs.parent.new_empty(frames, list_capacity)
    contrasts = runs.parent.new_empty(frames, list_capacity)
    overflow_flag = (zeros := boxes.new_zeros(4 + frames))[:1]
    counts = zeros[4:]
    launch_over_runs(
        _list_roots_kernel, runs, boxes, roots, contrasts, counts, overflow_flag, list_capacity, capacity, *limits
    )
    launch_over_runs(_sum_contrast_kernel, runs, classes, contrasts, overflow_flag, size, list_capacity)
    rank_roots(runs.parent, roots, contrasts, counts, size, capacity)
    tables = contrasts.new_zeros(frames, capacity, COLUMN_COUNT)
    launch_over_runs(
        _sum_columns_kernel, runs, classes, values.contiguous(), boxes, tables, size, capacity, num_warps=1
    )
    return tables, counts
