"""Pyramids, thresholds and patches. Inner loops run over entire rows, so that LLVM vectorizes them."""

# Numba types kernel bodies by its own rules, in which scalars mix freely and intrinsics drop an argument.
# mypy: disable-error-code="arg-type, assignment, operator, return-value"

from functools import lru_cache

import numpy as np
import torch
from numpy import float32, int16, int32, uint8, uint16, uint32, uint64
from torch import Tensor

from textcrf_torch.ops.layout import MAX_PATCH_STEP, Plane, PyramidLayout
from textcrf_torch.ops.numba.compilation import compile_kernel, register_task, to_float32_array
from textcrf_torch.ops.numba.intrinsics.bits import load_byte_pair
from textcrf_torch.ops.numba.intrinsics.parallel import parallel_for
from textcrf_torch.ops.numba.threads import select_thread_pool

OFFSET, HEIGHT, WIDTH, LEVEL, CHANNEL = range(len(Plane._fields))  # The columns of a plane table.
_BAND_HEIGHT = 64  # Frame rows per task; must be even.
_SAMPLES_PER_TASK = 4096


@lru_cache(64)
def get_plane_table(layout: PyramidLayout) -> np.ndarray:
    """Return ``layout.planes`` as an int64 table."""
    return np.array(layout.planes, np.int64)


@compile_kernel
def get_plane_view(pixels: np.ndarray, plane: np.ndarray) -> np.ndarray:
    return pixels[plane[OFFSET] : plane[OFFSET] + plane[HEIGHT] * plane[WIDTH]].reshape(plane[HEIGHT], plane[WIDTH])


@compile_kernel
def _average_pool_row(image: np.ndarray, y: int, out: np.ndarray) -> None:
    height, width = image.shape
    upper, lower = image[2 * y], image[min(2 * y + 1, height - 1)]
    for x in range(width // 2):
        out[x] = uint16(upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + 2) >> 2
    if width % 2:
        out[width // 2] = (upper[width - 1] + lower[width - 1] + 1) >> 1


@compile_kernel
def _split_channels(rows: np.ndarray) -> np.ndarray:
    """Convert interleaved ``(H,W,3)`` to planar ``(3,H,W)``. Unlike a general strided copy, this loop vectorizes."""
    source, out = rows.reshape(-1), np.empty((3, rows.size // 3), uint8)
    red, green, blue = out[0], out[1], out[2]
    for k in range(len(red)):
        red[k] = source[uint64(3 * k)]
        green[k] = source[uint64(3 * k + 1)]
        blue[k] = source[uint64(3 * k + 2)]
    return out.reshape(3, rows.shape[0], rows.shape[1])


@register_task
def _convert_band(
    task_index: int, frames: np.ndarray, is_interleaved: bool, planes: np.ndarray, levels: int, out: np.ndarray
) -> None:
    """Write one band of each channel's largest plane. ``frames`` is ``(B,H,W,3)`` if ``is_interleaved``."""
    frame_index, band = divmod(task_index, -(-planes[0, HEIGHT] // _BAND_HEIGHT))
    rows = slice(band * _BAND_HEIGHT, (band + 1) * _BAND_HEIGHT)
    frame = frames[frame_index]
    if is_interleaved:
        frame = _split_channels(frame[rows])
    source_rows = slice(0, _BAND_HEIGHT) if is_interleaved else rows
    red = frame[0][source_rows]
    green = frame[1 % len(frame)][source_rows]
    blue = frame[2 % len(frame)][source_rows]
    gray = get_plane_view(out[frame_index], planes[0])[rows]
    for y in range(len(gray)):
        r, g, b, row = red[y], green[y], blue[y], gray[y]
        for x in range(len(row)):
            row[x] = uint16(77 * r[x] + 150 * g[x] + 29 * b[x] + 128) >> 8
    if len(planes) > levels:
        half_rows = np.empty((3, (gray.shape[1] + 1) // 2), uint8)
        red_green_plane = get_plane_view(out[frame_index], planes[levels])
        blue_yellow_plane = get_plane_view(out[frame_index], planes[2 * levels - 1])
        r, g, b = half_rows[0], half_rows[1], half_rows[2]
        for y in range((len(gray) + 1) // 2):
            _average_pool_row(red, y, r)
            _average_pool_row(green, y, g)
            _average_pool_row(blue, y, b)
            red_green = red_green_plane[rows.start // 2 + y]
            blue_yellow = blue_yellow_plane[rows.start // 2 + y]
            for x in range(len(red_green)):
                red_green[x] = uint16(256 + r[x] - g[x]) >> 1
                blue_yellow[x] = uint16(512 + 2 * b[x] - r[x] - g[x]) >> 2


@register_task
def _average_pool_channel(task_index: int, planes: np.ndarray, out: np.ndarray) -> None:
    frame_index, channel = divmod(task_index, 3)
    for index in range(1, len(planes)):
        if planes[index, CHANNEL] == planes[index - 1, CHANNEL] == channel:
            source = get_plane_view(out[frame_index], planes[index - 1])
            target = get_plane_view(out[frame_index], planes[index])
            for y in range(len(target)):
                _average_pool_row(source, y, target[y])


@compile_kernel
def _pyramid_kernel(
    pool: int, frames: np.ndarray, is_interleaved: bool, planes: np.ndarray, levels: int, out: np.ndarray
) -> None:
    parallel_for(
        pool,
        _convert_band,
        len(out) * -(-planes[0, HEIGHT] // _BAND_HEIGHT),
        (frames, is_interleaved, planes, levels, out),
    )
    parallel_for(pool, _average_pool_channel, 3 * len(out), (planes, out))


def build_pyramid(frames: Tensor, layout: PyramidLayout) -> Tensor:
    source, planes = frames.numpy(), get_plane_table(layout)
    out = np.empty((len(source), planes[-1, OFFSET] + planes[-1, HEIGHT] * planes[-1, WIDTH]), uint8)
    images = source.transpose(0, 2, 3, 1)
    is_interleaved = images.shape[3] == 3 and images.flags.c_contiguous
    _pyramid_kernel(
        select_thread_pool(out.size / 6),
        images if is_interleaved else np.ascontiguousarray(source),
        is_interleaved,
        planes,
        layout.levels,
        out,
    )
    return torch.from_numpy(out)


@compile_kernel
def _sum_cell_row(image: np.ndarray, y: int, cell: int, column_sums: np.ndarray, out: np.ndarray) -> None:
    """Set ``out (2,cells)`` to the sums and the sums of squares of cell row ``y``, with the border replicated."""
    height, width = image.shape
    sums, squares = column_sums[0], column_sums[1]
    column_sums[:] = 0
    for dy in range(cell):
        row = image[min(y * cell + dy, height - 1)]
        for x in range(width):
            sums[x] += row[x]
            squares[x] += uint16(row[x] * row[x])
    for k in range(2):
        source, target = column_sums[k], out[k]
        source[width:] = source[width - 1]
        if cell == 4:  # A constant stride vectorizes.
            for x in range(len(target)):
                target[x] = source[4 * x] + source[4 * x + 1] + source[4 * x + 2] + source[4 * x + 3]
        else:
            for x in range(len(target)):
                target[x] = source[cell * x : cell * x + cell].sum()


@compile_kernel
def _threshold_image(
    image: np.ndarray, cell: int, radius: int, gain: int, min_margin: int, max_margin: int, out: np.ndarray
) -> None:
    height, width = image.shape
    rows = -(-height // cell)
    columns = -(-width // cell)
    span = 2 * radius + 1
    window_area = float(span * span * cell * cell)
    column_sums = np.empty((2, columns * cell), int32)
    ring_buffer = np.zeros((span, 2, columns), int32)
    vertical_sums = np.zeros((2, columns + 2 * radius), int32)
    window = np.empty((2, columns), int32)
    cell_thresholds = np.empty(columns, uint16)
    pixel_thresholds = np.empty(columns * cell, uint16)
    for y in range(-2 * radius, rows):
        newest = ring_buffer[y % span]
        for sign in (-1, 1):  # Subtract the oldest cell row from the window, then add the newest.
            if sign == 1:
                _sum_cell_row(image, min(max(y + radius, 0), rows - 1), cell, column_sums, newest)
            for k in range(2):
                target, source = vertical_sums[k, radius:], newest[k]
                for x in range(columns):
                    target[x] += sign * source[x]
        if y < 0:
            continue
        window[:] = 0
        for k in range(2):
            vertical_sums[k, :radius], vertical_sums[k, radius + columns :] = (
                vertical_sums[k, radius],
                vertical_sums[k, radius + columns - 1],
            )
            for dx in range(span):
                target, source = window[k], vertical_sums[k, dx:]
                for x in range(columns):
                    target[x] += source[x]
        sums, squares = window[0], window[1]
        for x in range(columns):  # These doubles hold integers, so the floors equal integer arithmetic.
            deviation = np.floor(np.sqrt(window_area * squares[x] - float(sums[x]) * sums[x]))
            margin = min(max(int32(deviation * gain / (16 * window_area)), min_margin), max_margin)
            cell_thresholds[x] = int32((sums[x] + 0.5 * window_area) / window_area) | margin << 8
        if cell == 4:
            packed_thresholds = pixel_thresholds.view(uint64)
            for x in range(columns):
                packed_thresholds[x] = uint64(cell_thresholds[x]) * uint64(0x0001000100010001)
        else:
            for x in range(width):
                pixel_thresholds[x] = cell_thresholds[x // cell]
        for pixel_y in range(y * cell, min(y * cell + cell, height)):
            row, classes = image[pixel_y], out[pixel_y]
            for x in range(width):
                contrast = int16(row[x] - int16(pixel_thresholds[x] & 255))
                margin = int16(pixel_thresholds[x] >> 8)
                classes[x] = (
                    min(max(contrast, int16(-127)), int16(127)) if (contrast > margin) | (contrast <= -margin) else 0
                )


@register_task
def _threshold_plane(
    task_index: int, pixels: np.ndarray, planes: np.ndarray, settings: tuple[int, ...], out: np.ndarray
) -> None:
    cell, radius, gain, gray_margin, color_margin, max_margin = settings
    frame_index = task_index // len(planes)
    plane = planes[task_index % len(planes)]
    min_margin = color_margin if plane[CHANNEL] else gray_margin
    _threshold_image(
        get_plane_view(pixels[frame_index], plane),
        cell,
        radius,
        gain,
        min_margin,
        max_margin,
        get_plane_view(out[frame_index], plane),
    )


@compile_kernel
def _niblack_kernel(
    pool: int, pixels: np.ndarray, planes: np.ndarray, settings: tuple[int, ...], out: np.ndarray
) -> None:
    parallel_for(pool, _threshold_plane, len(out) * len(planes), (pixels, planes, settings, out))


def threshold_niblack(
    pixels: Tensor,
    layout: PyramidLayout,
    cell: int,
    radius: int,
    gain: int,
    margin: int,
    color_margin: int,
    max_margin: int,
) -> Tensor:
    out = np.empty(pixels.shape, np.int8)
    settings = cell, radius, gain, margin, color_margin, max_margin
    _niblack_kernel(
        select_thread_pool(out.size / 4), pixels.contiguous().numpy(), get_plane_table(layout), settings, out
    )
    return torch.from_numpy(out)


@compile_kernel
def _interpolate_pair(pair: int, weight: float) -> float:
    """Interpolate linearly between the two pixels of ``load_byte_pair``."""
    left, right = float32(uint8(pair)), float32(uint8(pair >> 8))
    return left + (right - left) * weight


@register_task
def _sample_patch_range(
    task_index: int,
    patches_per_task: int,
    pixels: np.ndarray,
    planes: np.ndarray,
    levels: int,
    sources: np.ndarray,
    windows: np.ndarray,
    grid: np.ndarray,
    out: np.ndarray,
) -> None:
    rows = out.shape[1]
    sample_count = grid.shape[1]
    grid_x = grid[0]
    grid_y = grid[1]
    offsets = np.empty(sample_count, uint32)
    weights = np.empty((2, sample_count), float32)
    taps = np.empty((2, sample_count), uint16)
    for patch_index in range(task_index * patches_per_task, min((task_index + 1) * patches_per_task, len(out))):
        channel = sources[patch_index, 1]
        level = 0
        window = windows[patch_index]
        squared_step = (window[4] ** 2 + window[5] ** 2) / float32(rows * rows)
        while level < levels - 1 and (level < min(channel, 1) or squared_step > MAX_PATCH_STEP**2 * 4**level):
            level += 1
        plane = planes[level + channel * (levels - 1)]
        image = pixels[sources[patch_index, 0], plane[OFFSET] :]
        height = int32(plane[HEIGHT])
        width = int32(plane[WIDTH])
        if width == 1:  # Pixels are loaded in pairs.
            image, width = image[:height].repeat(2), int32(2)
        last_left = int32(width - 2)
        last_top = int32(max(height - 2, 0))
        next_row = image[width * (height > 1) :]
        scale, zero, half = float32(1 / 2**level), float32(0), float32(0.5)
        cx, cy, ux, uy, vx, vy = window
        for k in range(sample_count):
            x = min(max((cx + grid_x[k] * ux + grid_y[k] * vx) * scale - half, zero), float32(width - 1))
            y = min(max((cy + grid_x[k] * uy + grid_y[k] * vy) * scale - half, zero), float32(height - 1))
            # The unsigned comparison also keeps NaN coordinates in bounds.
            left = min(uint32(int32(x)), uint32(last_left))
            top = min(uint32(int32(y)), uint32(last_top))
            weights[0, k] = x - float32(left)
            weights[1, k] = y - float32(top)
            offsets[k] = top * width + left
        for k in range(sample_count):
            taps[0, k] = load_byte_pair(image, offsets[k])
            taps[1, k] = load_byte_pair(next_row, offsets[k])
        patch = out[patch_index].reshape(sample_count)
        for k in range(sample_count):
            upper = _interpolate_pair(taps[0, k], weights[0, k])
            lower = _interpolate_pair(taps[1, k], weights[0, k])
            patch[k] = upper + (lower - upper) * weights[1, k]


@compile_kernel
def _patches_kernel(pool: int, patch_count: int, patches_per_task: int, *arguments: np.ndarray | int) -> None:
    parallel_for(pool, _sample_patch_range, -(-patch_count // patches_per_task), (patches_per_task, *arguments))


@lru_cache(64)
def _get_sample_grid(height: int, width: int) -> np.ndarray:
    """Return ``(2,height*width)``: the x and y of each sample within a patch, from -0.5 to 0.5."""
    return np.stack(np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in (width, height))), dtype=float32).reshape(
        2, -1
    )


def sample_patches(
    pixels: Tensor, layout: PyramidLayout, sources: Tensor, windows: Tensor, height: int, width: int
) -> Tensor:
    out = np.empty((windows.shape[0], height, width), float32)
    patches_per_task = -(-_SAMPLES_PER_TASK // (height * width))
    pyramid_arrays = pixels.contiguous().numpy(), get_plane_table(layout), layout.levels
    window_array = to_float32_array(windows)
    _patches_kernel(
        select_thread_pool(out.size),
        len(out),
        patches_per_task,
        *pyramid_arrays,
        sources.numpy(),
        window_array,
        _get_sample_grid(height, width),
        out,
    )
    return torch.from_numpy(out)
