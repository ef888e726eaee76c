"""Painting tiles onto masks, one line to a task, with no table of pixels."""

import math

import numpy as np
from torch import Tensor

from textcrf_torch.ops.numba.compilation import compile_kernel, register_task, to_float32_array
from textcrf_torch.ops.numba.intrinsics.parallel import parallel_for
from textcrf_torch.ops.numba.threads import select_thread_pool

COLOR_BINS = 16  # Per channel.
EDGE_TOLERANCE = 0.01  # In pixels; leaves no seam between adjacent cores.
MIN_GLYPH_FRACTION = 0.02  # Bounds the log-odds of a color.
_NANOSECONDS_PER_TILE = 100_000


@compile_kernel
def _interpolate_logit(logits: np.ndarray, tile: int, channel: int, row: float, column: float) -> float:
    row, column = min(max(row, 0), logits.shape[2] - 1), min(max(column, 0), logits.shape[3] - 1)
    top, left = min(int(row), logits.shape[2] - 2), min(int(column), logits.shape[3] - 2)
    upper, lower = logits[tile, channel, top, left], logits[tile, channel, top + 1, left]
    upper += (logits[tile, channel, top, left + 1] - upper) * (column - left)
    lower += (logits[tile, channel, top + 1, left + 1] - lower) * (column - left)
    return upper + (lower - upper) * (row - top)


@register_task
def _paint_line(
    line: int,
    settings: tuple[float, float, float],
    masks: np.ndarray,
    frames: np.ndarray,
    logits: np.ndarray,
    cores: np.ndarray,
    frame_index: np.ndarray,
    first_tiles: np.ndarray,
) -> None:
    """Visit the line's pixels twice: to sum the glyph probability by color, then to threshold them."""
    color_weight, glyph_threshold, overlay_threshold = settings
    _, channel_count, height, width = frames.shape
    sums, counts = np.zeros((2, COLOR_BINS**channel_count))
    for is_counted in (False, True):
        for tile in range(first_tiles[line], first_tiles[line + 1]):
            center_x, center_y, cos, sin, length, core_height = cores[tile]
            frame, scale = frame_index[tile], logits.shape[2] / core_height
            half_width = (abs(cos) * length + abs(sin) * core_height) / 2
            half_height = (abs(sin) * length + abs(cos) * core_height) / 2
            for y in range(max(int(center_y - half_height), 0), min(math.ceil(center_y + half_height), height)):
                for x in range(max(int(center_x - half_width), 0), min(math.ceil(center_x + half_width), width)):
                    dx, dy = x + 0.5 - center_x, y + 0.5 - center_y
                    along, across = dx * cos + dy * sin, dy * cos - dx * sin
                    if not (abs(along) <= length / 2 + EDGE_TOLERANCE and abs(across) <= core_height / 2):
                        continue
                    row, column = across * scale + (logits.shape[2] - 1) / 2, along * scale + (logits.shape[3] - 1) / 2
                    color = 0
                    for channel in range(channel_count):
                        color = color * COLOR_BINS + frames[frame, channel, y, x] // (256 // COLOR_BINS)
                    logit = _interpolate_logit(logits, tile, 0, row, column)
                    if not is_counted:
                        sums[color] += 1 / (1 + math.exp(-logit))
                        counts[color] += 1
                    elif logit + sums[color] > glyph_threshold or (
                        overlay_threshold < math.inf
                        and _interpolate_logit(logits, tile, 1, row, column) > overlay_threshold
                    ):
                        masks[frame, y, x] = True
        if not is_counted:  # From here on, ``sums`` holds each color's term of the logit.
            for index in np.flatnonzero(counts):
                fraction = min(max(sums[index] / counts[index], MIN_GLYPH_FRACTION), 1 - MIN_GLYPH_FRACTION)
                sums[index] = color_weight * math.log(fraction / (1 - fraction))


@compile_kernel
def _paint_tiles_kernel(pool: int, line_count: int, settings: tuple[float, ...], *arrays: np.ndarray) -> None:
    parallel_for(pool, _paint_line, line_count, (settings, *arrays))


def paint_tiles(
    masks: Tensor,
    frames: Tensor,
    logits: Tensor,
    cores: Tensor,
    frame_index: Tensor,
    line_index: Tensor,
    color_weight: float,
    thresholds: tuple[float, float],
) -> None:
    first_tiles = np.append(np.unique(line_index.numpy(), return_index=True)[1], len(line_index))
    arrays = masks.numpy(), frames.numpy(), to_float32_array(logits), to_float32_array(cores), frame_index.numpy()
    settings = tuple(map(float, (color_weight, *thresholds)))
    pool = select_thread_pool(len(logits) * _NANOSECONDS_PER_TILE)
    _paint_tiles_kernel(pool, len(first_tiles) - 1, settings, *arrays, first_tiles)
