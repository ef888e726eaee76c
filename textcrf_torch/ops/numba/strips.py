"""The recognizer's normalizations, each fused with the rounding to uint8 that follows it.

Their torch references are ``normalize_contrast`` and ``ResidualBlock`` in ``ocr.network``.
"""

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from textcrf_torch.ops.numba.compilation import compile_kernel, to_float32_array
from textcrf_torch.ops.numba.intrinsics.vectors import (
    LANE_COUNT,
    add_product,
    add_vectors,
    fill_vector,
    load_vector,
    sum_lanes,
)

SIGNED_ZERO_POINT = 128
_PLANE_COUNT = 6  # The gray pixels of a 2x2 cell, and its two mean colors.
_GRAY_PLANE_COUNT = 4
_LAYER_NORM_EPSILON = 1e-5


@compile_kernel
def _round_level(value: float) -> np.uint8:
    return np.uint8(np.int32(min(max(value + float32(SIGNED_ZERO_POINT + 0.5), float32(0)), float32(255))))


@compile_kernel
def _split_cells(tiles: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the centered planes ``(H/2,_PLANE_COUNT,P*w/2)`` of ``tiles (P,3,H,w)``, zero on masked tiles."""
    row_count, column_count = tiles.shape[2] // 2, tiles.shape[3] // 2
    planes = np.zeros((row_count, _PLANE_COUNT, len(tiles) * column_count), float32)
    for tile in np.flatnonzero(mask):
        for y in range(row_count):
            for x in range(column_count):
                column = tile * column_count + x
                for k in range(_GRAY_PLANE_COUNT):
                    row, offset = 2 * y + k // 2, 2 * x + k % 2
                    planes[y, k, column] = tiles[tile, 0, row, offset] - float32(128)
                    for color in range(2):
                        value = tiles[tile, 1 + color, row, offset] - float32(128)
                        planes[y, _GRAY_PLANE_COUNT + color, column] += float32(0.25) * value
    return planes


@compile_kernel
def _normalize_tiles_kernel(
    tiles: np.ndarray, mask: np.ndarray, radius: int, chroma_gain: float, noise_floor: float, gain: float
) -> np.ndarray:
    planes = _split_cells(tiles, mask)
    row_count, _, width = planes.shape
    columns_per_tile = width // len(tiles)
    moments = np.zeros((2, _PLANE_COUNT, width), float32)
    for y in range(row_count):
        for plane in range(_PLANE_COUNT):
            for x in range(width):
                moments[0, plane, x] += planes[y, plane, x]
                moments[1, plane, x] += planes[y, plane, x] ** 2
    means, scales = np.zeros((_PLANE_COUNT, width), float32), np.zeros(width, float32)
    out = np.full((1, row_count, width + 2 * radius, _PLANE_COUNT + 2), SIGNED_ZERO_POINT, np.uint8)
    for x in range(width):
        if not mask[x // columns_per_tile]:
            continue
        window = range(max(x - radius, 0), min(x + radius + 1, width))
        count, variance = 0, 0.0
        for column in window:
            count += row_count * mask[column // columns_per_tile]
        for plane in range(_PLANE_COUNT):
            total = square_total = float32(0)
            for column in window:
                total += moments[0, plane, column]
                square_total += moments[1, plane, column]
            means[plane, x] = total / count
            weight = 1 / _GRAY_PLANE_COUNT if plane < _GRAY_PLANE_COUNT else chroma_gain**2
            variance += weight * max(float(square_total / count - (total / count) ** 2), 0.0)
        deviation = np.sqrt(variance + (255 * noise_floor) ** 2)
        scales[x] = gain / deviation
        mask_level, contrast_level = _round_level(float32(gain)), _round_level(float32(gain * 4 * deviation / 255))
        for y in range(row_count):
            out[0, y, x + radius, _PLANE_COUNT], out[0, y, x + radius, _PLANE_COUNT + 1] = mask_level, contrast_level
    for y in range(row_count):
        row = out[0, y, radius:]
        for x in range(width):
            for plane in range(_PLANE_COUNT):
                row[x, plane] = _round_level((planes[y, plane, x] - means[plane, x]) * scales[x])
    return out


def normalize_tiles(
    tiles: Tensor, mask: Tensor, radius: int, chroma_gain: float, noise_floor: float, gain: float
) -> Tensor:
    """Return channels-last ``(1,8,H/2,P*w/2+2*radius)``: ``gain`` times the contrast-normalized ``tiles (P,3,H,w)``.

    Each end is padded by ``radius`` columns, which is also the radius of the statistics.
    """
    out = _normalize_tiles_kernel(to_float32_array(tiles), mask.numpy(), radius, chroma_gain, noise_floor, gain)
    return torch.from_numpy(out).permute(0, 3, 1, 2)


@compile_kernel
def _mix_rows_kernel(
    state: np.ndarray, mask: np.ndarray, weight: np.ndarray, bias: np.ndarray, gain: float
) -> np.ndarray:
    row_count, channel_count = state.shape
    out = np.empty((1, 1, row_count, channel_count), np.uint8)
    mixed = np.zeros(channel_count + LANE_COUNT, float32)  # The tail stays zero, and completes the last vector.
    for row in range(row_count):
        for channel in range(channel_count):
            mixed[channel] = bias[channel]
        for tap in range(len(weight)):
            source = row + tap - len(weight) // 2
            if 0 <= source < row_count and mask[source]:
                values, weights = state[source], weight[tap]
                for channel in range(channel_count):
                    mixed[channel] += values[channel] * weights[channel]
        sums = squares = fill_vector(0)
        for channel in range(0, channel_count, LANE_COUNT):
            vector = load_vector(sums, mixed.ctypes.data, channel)
            sums, squares = add_vectors(sums, vector), add_product(squares, vector, vector)
        mean = sum_lanes(sums) / channel_count
        variance = max(sum_lanes(squares) / channel_count - mean**2, 0)
        center, scale, target = float32(mean), float32(gain / np.sqrt(variance + _LAYER_NORM_EPSILON)), out[0, 0, row]
        for channel in range(channel_count):
            target[channel] = _round_level((mixed[channel] - center) * scale)
    return out


def mix_rows(state: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, gain: float) -> Tensor:
    """Return channels-last ``(1,C,1,P)``: ``gain`` times the layer norm of a depthwise convolution along ``state``.

    Args:
        state: ``(P,C)``. Rows outside ``mask (P,)`` count as zeros.
        weight: ``(taps,C)``.
        bias: ``(C,)``.
    """
    out = _mix_rows_kernel(
        to_float32_array(state), mask.numpy(), to_float32_array(weight), to_float32_array(bias), gain
    )
    return torch.from_numpy(out).permute(0, 3, 1, 2)
