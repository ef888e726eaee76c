"""Run-based connected components: find horizontal runs, merge them by union-find, and accumulate sums per run."""

# Numba types kernel bodies by its own rules, in which scalars mix freely and intrinsics drop an argument.
# mypy: disable-error-code="arg-type, assignment, operator, return-value"

from functools import lru_cache

import numpy as np
import torch
from numpy import int32, int64, uint32, uint64
from torch import Tensor

from textcrf_torch.ops.layout import COLUMN_COUNT, Column, PyramidLayout, PyramidLimits
from textcrf_torch.ops.numba.compilation import compile_kernel, register_task
from textcrf_torch.ops.numba.intrinsics.bits import count_bits, count_trailing_zeros, load_sign_masks
from textcrf_torch.ops.numba.intrinsics.parallel import parallel_for
from textcrf_torch.ops.numba.intrinsics.tuples import add_tuple, store_tuple
from textcrf_torch.ops.numba.pixels import CHANNEL, LEVEL, OFFSET, WIDTH, get_plane_table, get_plane_view
from textcrf_torch.ops.numba.threads import select_thread_pool

_FIRST_RUN, _LEFT, _RIGHT, _LAST_ROW, _AREA = range(5)  # The columns that ``_find_components`` returns.
_X1, _Y1, _FIRST_SUM = int(Column.X1), int(Column.Y1), int(Column.X)


@compile_kernel
def find_root(parent: np.ndarray, node: int) -> int:
    """Return the root of ``node`` in a union-find forest, with path halving."""
    index = uint32(node)
    while parent[index] != index:
        parent[index] = parent[uint32(parent[index])]
        index = uint32(parent[index])
    return int64(index)


@compile_kernel
def _find_transitions(classes: np.ndarray, is_dark: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of one sign's runs as bits ``(height,words)``, and their count before each word."""
    height, width = classes.shape
    words = width // 64 + 1  # At least one extra bit, which ends a run that touches the right edge.
    transitions = np.empty((height, words), uint64)
    tail = np.zeros(64, np.int8)
    prefix_counts, total = np.empty((height + 1, words), uint32), 0
    for y in range(height):
        row, carry = classes[y], uint64(0)
        for x in range(width % 64):
            tail[x] = row[uint32(64 * (words - 1) + x)]
        for word in range(words):
            masks = load_sign_masks(row, 64 * word) if word < words - 1 else load_sign_masks(tail, 0)
            bits = masks[1] if is_dark else masks[0]
            changes = bits ^ (bits << uint64(1) | carry >> uint64(63))
            carry = bits
            transitions[y, word], prefix_counts[y, word] = changes, total
            total += count_bits(changes)
    prefix_counts[-1] = total
    return transitions, prefix_counts


@compile_kernel
def _list_runs(transitions: np.ndarray, prefix_counts: np.ndarray) -> np.ndarray:
    """Return ``(R,3)``: the start, the exclusive end and the row of each run."""
    total = prefix_counts[-1, 0]
    positions = np.empty(total + 8, int32)
    runs = np.empty((total // 2, 3), int32)
    for row in range(len(transitions)):
        for word in range(transitions.shape[1]):
            bits, start = transitions[row, word], int64(prefix_counts[row, word])
            # Writing eight at a time, past the end if need be, avoids a mispredicted branch per bit.
            for n in range(start, start + max(count_bits(bits), 1), 8):
                for k in range(8):
                    positions[uint64(n + k)] = 64 * word + int64(count_trailing_zeros(bits))
                    bits &= bits - uint64(1)
        for run in range(uint32(prefix_counts[row, 0] >> 1), uint32(prefix_counts[row + 1, 0] >> 1)):
            runs[run, 0] = positions[uint32(2 * run)]
            runs[run, 1] = positions[uint32(2 * run + 1)]
            runs[run, 2] = row
    return runs


@compile_kernel
def _union_runs(runs: np.ndarray, transitions: np.ndarray, prefix_counts: np.ndarray) -> np.ndarray:
    """Return a union-find forest in which parents precede their children.

    The prefix counts of the previous row give the range of runs that a run touches.
    """
    parent = np.empty(len(runs), uint32)
    merges = np.empty((len(runs) + 1, 2), uint32)
    merge_count = 0
    for run in range(len(runs)):
        start = uint64(runs[run, 0])
        end = uint64(runs[run, 1])
        row = runs[run, 2]
        previous_row = uint32(max(row - 1, 0))
        start_word = start >> uint64(6)
        end_word = end >> uint64(6)
        first_run = (
            prefix_counts[previous_row, start_word]
            + count_bits(transitions[previous_row, start_word] & ~(~uint64(0) << (start & uint64(63))))
            >> 1
        )
        stop_run = (
            prefix_counts[previous_row, end_word]
            + count_bits(transitions[previous_row, end_word] << (~end & uint64(63)))
            + 1
            >> 1
        )
        overlap_count = (stop_run - first_run) * (row != 0)
        parent[run] = first_run if overlap_count else run
        merges[uint32(merge_count), 0] = first_run
        merges[uint32(merge_count), 1] = stop_run
        merge_count += overlap_count > 1
    for merge in range(merge_count):
        for run in range(merges[merge, 0] + 1, merges[merge, 1]):
            root, other_root = find_root(parent, run - 1), find_root(parent, run)
            parent[uint32(max(root, other_root))] = min(root, other_root)
    return parent


@compile_kernel
def _find_components(classes: np.ndarray, is_dark: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the runs, each run's component, and each component's first run, x1, x2, last row and area."""
    transitions, prefix_counts = _find_transitions(classes, is_dark)
    runs = _list_runs(transitions, prefix_counts)
    run_labels, count = _union_runs(runs, transitions, prefix_counts), 0
    for run in range(len(runs)):
        count += run_labels[run] == run
    components, count = np.empty((count + 1, 5), int32), 0
    for run in range(len(runs)):
        start, end, parent = runs[run, 0], runs[run, 1], run_labels[run]
        # Branch-free: always initialize the next component, and count it only at a root.
        next_label = uint32(count)
        components[next_label, _FIRST_RUN] = run
        components[next_label, _LEFT] = start
        components[next_label, _RIGHT] = end
        components[next_label, _AREA] = 0
        run_labels[run] = next_label
        component = run_labels[run] = run_labels[parent]
        components[component, _LEFT] = min(components[component, _LEFT], start)
        components[component, _RIGHT] = max(components[component, _RIGHT], end)
        components[component, _LAST_ROW] = runs[run, 2]
        components[component, _AREA] += end - start
        count += parent == run
    return runs, run_labels, components[:count]


@compile_kernel
def _compute_root_index(run: np.ndarray, plane: np.ndarray) -> int:
    return plane[OFFSET] + run[2] * plane[WIDTH] + run[0]


@compile_kernel
def _measure_sign(
    classes: np.ndarray, values: np.ndarray, plane: np.ndarray, is_dark: int, limits: np.ndarray
) -> np.ndarray:
    """Return the table of one plane's components of one sign that satisfy ``limits``, a ``ComponentLimits``."""
    (height, width), sign = classes.shape, 1 - 2 * is_dark
    min_length, min_height, max_length, max_thickness, min_area, min_fill = limits
    runs, run_labels, components = _find_components(classes, is_dark)
    table_rows, count = np.empty(len(components), int32), 0
    for component in range(len(components)):
        w = components[component, _RIGHT] - components[component, _LEFT]
        h = components[component, _LAST_ROW] + 1 - runs[uint32(components[component, _FIRST_RUN]), 2]
        area = components[component, _AREA]
        keep = (max(w, h) >= min_length) & (h >= min_height) & (max(w, h) <= max_length) & (min(w, h) <= max_thickness)
        keep &= (area >= min_area) & (100 * area >= min_fill * w * h)
        table_rows[component] = count if keep else -1
        count += keep
    table = np.zeros((count, COLUMN_COUNT), int64)
    for component in range(len(components)):
        if table_rows[component] >= 0:
            first_run = runs[components[component, _FIRST_RUN]]
            box = (
                int64(components[component, _LEFT]),
                int64(first_run[2]),
                int64(components[component, _RIGHT]),
                components[component, _LAST_ROW] + 1,
                int64(components[component, _AREA]),
            )
            identity = _compute_root_index(first_run, plane), plane[LEVEL], plane[CHANNEL], sign
            store_tuple(table, table_rows[component] * COLUMN_COUNT, identity + box)
    kept_runs, count = np.empty(len(runs) + 1, uint32), 0
    for run in range(len(runs)):
        kept_runs[uint32(count)] = run
        count += table_rows[run_labels[run]] >= 0
    for run in kept_runs[:count]:
        start = runs[run, 0]
        end = runs[run, 1]
        y = uint32(runs[run, 2])
        table_row = uint32(table_rows[run_labels[run]])
        y_above = uint32(max(int64(y) - 1, 0))
        y_below = uint32(min(y + 1, height - 1))
        last_x = uint32(end - 1)
        value = squared = contrast = top_edges = gradient_x = gradient_y = 0
        left_value = int64(values[y, uint32(max(start - 1, 0))])
        v = int64(values[y, uint32(start)])
        x = uint32(start)
        while x <= last_x:
            right_value = int64(values[y, uint32(min(x + 1, width - 1))])
            value = value + v
            squared = squared + v * v
            contrast = contrast + classes[y, x]
            top_edges += classes[y_above, x] * sign <= 0
            gradient_x = gradient_x + abs(right_value - left_value)
            gradient_y = gradient_y + abs(int64(values[y_below, x]) - int64(values[y_above, x]))
            left_value, v, x = v, right_value, uint32(x + 1)
        length = int64(end - start)
        x0 = start - table[table_row, _X1]
        dy = y - table[table_row, _Y1]
        sum_x = length * x0 + (length * (length - 1) >> 1)
        sum_xx = length * x0 * (x0 + length - 1) + int64(uint64((length - 1) * length * (2 * length - 1)) // uint64(6))
        top_edges = top_edges if y else length
        sums = (
            sum_x,
            length * dy,
            sum_xx,
            sum_x * dy,
            length * dy * dy,
            value,
            squared,
            contrast * sign,
            1,
            top_edges,
            gradient_x,
            gradient_y,
        )
        add_tuple(table, table_row * COLUMN_COUNT + _FIRST_SUM, sums)
    return table


@compile_kernel
def _get_task_plane(task_index: int, planes: np.ndarray) -> tuple[int, int, np.ndarray]:
    """Return a task's frame index, whether its sign is dark, and its plane. Two threads get one sign each."""
    return task_index // len(planes) // 2, task_index // len(planes) % 2, planes[task_index % len(planes)]


@register_task
def _measure_plane(
    task_index: int, classes: np.ndarray, values: np.ndarray, planes: np.ndarray, limits: np.ndarray, tables: list
) -> None:
    frame_index, is_dark, plane = _get_task_plane(task_index, planes)
    images = get_plane_view(classes[frame_index], plane), get_plane_view(values[frame_index], plane)
    tables[task_index] = _measure_sign(*images, plane, is_dark, limits[task_index % len(planes)])


@compile_kernel
def _measure_components_kernel(
    pool: int, classes: np.ndarray, values: np.ndarray, planes: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the table of all frames, ordered by frame and root, and the row count of each frame."""
    tables = [np.empty((0, COLUMN_COUNT), int64)] * (2 * len(classes) * len(planes))
    parallel_for(pool, _measure_plane, len(tables), (classes, values, planes, limits, tables))
    counts, total = np.zeros(len(classes), int64), 0
    for task_index in range(len(tables)):
        counts[_get_task_plane(task_index, planes)[0]] += len(tables[task_index])
        total += len(tables[task_index])
    out, row = np.empty((total, COLUMN_COUNT), int64), 0
    for task_index in range(len(tables)):
        if not _get_task_plane(task_index, planes)[1]:
            bright = tables[task_index]
            dark = tables[task_index + len(planes)]
            bright_index = 0
            dark_index = 0
            for _ in range(len(bright) + len(dark)):
                is_bright_next = dark_index == len(dark) or (
                    bright_index < len(bright) and bright[bright_index, 0] < dark[dark_index, 0]
                )
                for column in range(COLUMN_COUNT):
                    out[row, column] = bright[bright_index, column] if is_bright_next else dark[dark_index, column]
                bright_index = bright_index + is_bright_next
                dark_index = dark_index + 1 - is_bright_next
                row = row + 1
    return out, counts


@lru_cache(64)
def _get_limit_table(layout: PyramidLayout, limits: PyramidLimits) -> np.ndarray:
    return np.array([limits.get_for_plane(plane) for plane in layout.planes], np.int64)


def measure_compact_components(
    classes: Tensor, values: Tensor, layout: PyramidLayout, limits: PyramidLimits, capacity: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the table ``(M,COLUMN_COUNT)``, the frame of each row, and which frames were truncated."""
    class_maps = classes.contiguous().numpy()
    pixels = values.contiguous().numpy()
    limit_table = _get_limit_table(layout, limits)
    table, counts = _measure_components_kernel(
        select_thread_pool(class_maps.size), class_maps, pixels, get_plane_table(layout), limit_table
    )
    frame = np.arange(len(class_maps)).repeat(counts)
    truncated = counts > capacity
    if truncated.any():
        keys = np.split(np.arange(len(table)) - table[:, Column.CONTRAST] * len(table), counts.cumsum()[:-1])
        kept = np.concatenate(
            [
                np.partition(frame_keys, capacity)[:capacity] if len(frame_keys) > capacity else frame_keys
                for frame_keys in keys
            ]
        )
        kept = np.sort(kept % len(table))
        table, frame = table.take(kept, 0), frame[kept]
    return torch.from_numpy(table), torch.from_numpy(frame), torch.from_numpy(truncated)


def measure_components(
    classes: Tensor, values: Tensor, layout: PyramidLayout, limits: PyramidLimits, capacity: int
) -> tuple[Tensor, Tensor]:
    """Return the padded tables ``(B,capacity,COLUMN_COUNT)``, and counts ``(B,)`` above ``capacity`` if truncated."""
    table, frame, truncated = measure_compact_components(classes, values, layout, limits, capacity)
    counts = frame.bincount(minlength=len(classes))
    tables = table.new_zeros(len(classes), capacity, COLUMN_COUNT)
    tables[torch.arange(capacity) < counts[:, None]] = table
    return tables, (counts + truncated).int()


@register_task
def _label_plane(task_index: int, classes: np.ndarray, planes: np.ndarray, out: np.ndarray) -> None:
    frame_index, is_dark, plane = _get_task_plane(task_index, planes)
    runs, run_labels, components = _find_components(get_plane_view(classes[frame_index], plane), is_dark)
    labels = get_plane_view(out[frame_index], plane)
    for run, (start, end, row) in enumerate(runs):
        labels[row, start:end] = _compute_root_index(runs[components[run_labels[run], _FIRST_RUN]], plane)


@compile_kernel
def _label_components_kernel(pool: int, classes: np.ndarray, planes: np.ndarray, out: np.ndarray) -> None:
    parallel_for(pool, _label_plane, 2 * len(out) * len(planes), (classes, planes, out))


def label_components(classes: Tensor, layout: PyramidLayout) -> Tensor:
    out = np.full(classes.shape, -1, int32)
    _label_components_kernel(select_thread_pool(out.size), classes.contiguous().numpy(), get_plane_table(layout), out)
    return torch.from_numpy(out)
