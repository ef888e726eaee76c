"""Inference with small dense and convolutional layers.

On a few hundred rows, BLAS and oneDNN spend longer on setup than on arithmetic. Here each task takes a few rows through
the entire sequence of layers. Weights are stored with the output channel as the fastest axis.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import float32, intp
from torch import Tensor

from textcrf_torch.ops.numba.compilation import compile_kernel, register_task, to_float32_array
from textcrf_torch.ops.numba.intrinsics.parallel import parallel_for
from textcrf_torch.ops.numba.intrinsics.vectors import (
    LANE_COUNT,
    add_product,
    clamp_min,
    fill_vector,
    fill_wide_vector,
    get_lane_count,
    has_avx512,
    load_broadcast,
    load_vector,
    store_vector,
    sum_lanes,
)
from textcrf_torch.ops.numba.plans import REGISTER_ROWS, Step, find_plan
from textcrf_torch.ops.numba.threads import select_thread_pool

_NO_GAIN_OFFSET = np.empty((0, 2), float32)


@compile_kernel
def load_step(row: np.ndarray) -> Step:
    """Return one row of ``Plan.steps`` with named fields."""
    return Step(
        row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10], row[11], row[12]
    )


@compile_kernel
def _matmul_kernel(
    minimum: Any,
    input_address: int,
    row_starts: np.ndarray,
    spans: tuple[int, int, int],
    weight_address: int,
    bias_address: int,
    columns: tuple[int, int, int],
    output_address: int,
) -> None:
    """Compute ``out[r] = maximum(bias + row_r @ weight, minimum)`` for ``columns = (start, stop, total)``.

    Row r is the concatenation of ``spans = (count, length, stride)``, starting ``row_starts[r]`` floats into the input.
    """
    span_count, span_length, span_stride = spans
    column_count, last_row = columns[2], len(row_starts) - 1
    for column in range(columns[0], columns[1], get_lane_count(minimum)):
        for r0 in range(0, len(row_starts), REGISTER_ROWS):
            r1, r2, r3 = min(r0 + 1, last_row), min(r0 + 2, last_row), min(r0 + 3, last_row)
            r4, r5 = min(r0 + 4, last_row), min(r0 + 5, last_row)
            x0, x1 = input_address + 4 * row_starts[r0], input_address + 4 * row_starts[r1]
            x2, x3 = input_address + 4 * row_starts[r2], input_address + 4 * row_starts[r3]
            x4, x5 = input_address + 4 * row_starts[r4], input_address + 4 * row_starts[r5]
            s0 = s1 = s2 = s3 = s4 = s5 = load_vector(minimum, bias_address, column)
            weight_index = column
            for span in range(span_count):
                for k in range(span * span_stride, span * span_stride + span_length):
                    w = load_vector(minimum, weight_address, weight_index)
                    s0 = add_product(s0, load_broadcast(w, x0, k), w)
                    s1 = add_product(s1, load_broadcast(w, x1, k), w)
                    s2 = add_product(s2, load_broadcast(w, x2, k), w)
                    s3 = add_product(s3, load_broadcast(w, x3, k), w)
                    s4 = add_product(s4, load_broadcast(w, x4, k), w)
                    s5 = add_product(s5, load_broadcast(w, x5, k), w)
                    weight_index += column_count
            store_vector(clamp_min(s0, minimum), output_address, r0 * column_count + column)
            store_vector(clamp_min(s1, minimum), output_address, r1 * column_count + column)
            store_vector(clamp_min(s2, minimum), output_address, r2 * column_count + column)
            store_vector(clamp_min(s3, minimum), output_address, r3 * column_count + column)
            store_vector(clamp_min(s4, minimum), output_address, r4 * column_count + column)
            store_vector(clamp_min(s5, minimum), output_address, r5 * column_count + column)


@compile_kernel
def _apply_step(step: Step, image_count: int, source: int, weight: int, bias: int, out: int) -> None:
    """Apply ``step`` to the already padded images at the address ``source``. The later arguments are addresses too."""
    row_stride = (step.input_width + 2 * step.padding_x) * step.input_channels
    starts = np.empty(image_count * step.output_height * step.output_width, intp)
    for row in range(image_count * step.output_height):
        image, y = divmod(row, step.output_height)
        top = image * (step.input_height + 2 * step.padding_y) + y * step.stride_y
        for x in range(step.output_width):
            starts[row * step.output_width + x] = top * row_stride + x * step.stride_x * step.input_channels
    spans = step.kernel_height, step.kernel_width * step.input_channels, row_stride
    minimum, total = 0.0 if step.relu else -np.inf, step.output_channels
    wide_count = (total - total % (2 * LANE_COUNT)) * has_avx512()
    if wide_count:
        columns = np.int64(0), wide_count, total
        _matmul_kernel(fill_wide_vector(minimum), source, starts, spans, weight, bias, columns, out)
    _matmul_kernel(fill_vector(minimum), source, starts, spans, weight, bias, (wide_count, total, total), out)


@compile_kernel
def _pad_image(step: Step, image: np.ndarray, out: np.ndarray) -> None:
    length, margin = step.input_width * step.input_channels, step.padding_x * step.input_channels
    out[: (step.input_height + 2 * step.padding_y) * (length + 2 * margin)] = 0
    for y in range(step.input_height):
        source, target = image[y * length :], out[(step.padding_y + y) * (length + 2 * margin) + margin :]
        for k in range(length):
            target[k] = source[k]


@register_task
def _apply_layers_to_rows(
    task_index: int,
    settings: tuple[int, int, int],
    steps: np.ndarray,
    addresses: np.ndarray,
    x: np.ndarray,
    extra_features: np.ndarray,
    gain_offset: np.ndarray,
    out: np.ndarray,
) -> None:
    rows_per_task, buffer_size, has_residual = settings
    input_count, column_count = x.shape[1], x.shape[1] + extra_features.shape[1]
    first_row = task_index * rows_per_task
    row_count = min(rows_per_task, len(x) - first_row)
    state, next_state = np.empty(row_count * buffer_size, float32), np.empty(row_count * buffer_size, float32)
    for r in range(first_row, first_row + row_count):
        gain, offset = (gain_offset[r, 0], gain_offset[r, 1]) if gain_offset.size else (float32(1), float32(0))
        row, extra_row, target = x[r], extra_features[r], state[(r - first_row) * column_count :]
        for k in range(input_count):
            target[k] = row[k] * gain + offset
        target = target[input_count:]
        for k in range(len(extra_row)):
            target[k] = extra_row[k]
    for k in range(len(steps)):
        step = load_step(steps[k])
        if step.padding_y or step.padding_x:
            _pad_image(step, state, next_state)
            state, next_state = next_state, state
        address = intp(out[first_row].ctypes.data) if k == len(steps) - 1 else intp(next_state.ctypes.data)
        _apply_step(step, row_count, intp(state.ctypes.data), addresses[2 * k], addresses[2 * k + 1], address)
        state, next_state = next_state, state
    for r in range(first_row, first_row + row_count * has_residual):
        row, target = x[r], out[r]
        for k in range(input_count):
            target[k] += row[k]


@compile_kernel
def layers_kernel(pool: int, row_count: int, settings: tuple[int, int, int], *arrays: np.ndarray) -> None:
    parallel_for(pool, _apply_layers_to_rows, -(-row_count // settings[0]), (settings, *arrays))


def apply_layers(
    layers: Sequence[Any], x: Tensor, extra_features: Tensor | None, gain_offset: Tensor | None, residual: bool
) -> Tensor | None:
    """Return the result for float32 inputs, or ``None`` if the kernel does not support ``layers``."""
    row_count, *row_shape = x.shape
    if extra_features is not None:
        row_shape[0] += extra_features.shape[1]
    plan = find_plan(layers[0], layers, row_shape)
    if plan is None:
        return None
    table = to_float32_array(x)
    extra = np.empty((row_count, 0), float32) if extra_features is None else to_float32_array(extra_features)
    affine = _NO_GAIN_OFFSET if gain_offset is None else to_float32_array(gain_offset).reshape(row_count, 2)
    out = np.empty((row_count * plan.group_count, *plan.output_shape), float32)
    if len(extra) != row_count:
        raise ValueError(f"Expected extra_features with {row_count} rows; got {len(extra)}.")
    if residual and out.shape != table.shape:
        raise ValueError(f"residual=True needs equal input and output shapes; got {table.shape} and {out.shape}.")
    settings = plan.rows_per_task, plan.buffer_size, int(residual)
    arrays = plan.steps, plan.addresses, table.reshape(row_count, -1), extra, affine, out.reshape(row_count, -1)
    layers_kernel(select_thread_pool(row_count * plan.nanoseconds_per_row), row_count, settings, *arrays)
    return torch.from_numpy(out)


@compile_kernel
def _head_kernel(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    out = np.empty((len(x), len(weight)), float32)
    zero, column_count = fill_vector(0), x.shape[1]
    for row in range(len(x)):
        for output in range(len(weight)):
            sums = zero
            for k in range(0, column_count, LANE_COUNT):
                values = load_vector(zero, x.ctypes.data, row * column_count + k)
                sums = add_product(sums, values, load_vector(zero, weight.ctypes.data, output * column_count + k))
            out[row, output] = sum_lanes(sums) + bias[output]
    return out


def apply_head(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor | None:
    """Return ``x (M,C) @ weight.T + bias``, or ``None`` unless all are float32 and C is a multiple of the lanes."""
    if x.shape[1:] != weight.shape[1:] or x.shape[1] % LANE_COUNT or not x.dtype == weight.dtype == torch.float32:
        return None
    return torch.from_numpy(_head_kernel(to_float32_array(x), to_float32_array(weight), to_float32_array(bias)))
