"""Pyramids, thresholds and patches."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.layout import MAX_PATCH_STEP, PyramidLayout
from textcrf_torch.ops.triton.launch import (
    advance_plane,
    compute_level_size,
    count_programs,
    count_tiles,
    define_kernel,
    find_next_tile,
    find_plane,
    get_frame_index,
    launch_kernel,
)

_BLOCK_SIZE = 256
_LEVELS_PER_LAUNCH = tl.constexpr(6)  # A program reduces 64x64 pixels to one.
_MAX_STEP_SQUARED = tl.constexpr(MAX_PATCH_STEP**2)


@define_kernel
def _convert_colors_kernel(
    frames: tl.tensor,
    out: tl.tensor,
    size: int,
    height: int,
    width: int,
    color_count: int,
    red_green: int,
    blue_yellow: int,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Write the gray plane and, unless their offsets are 0, the largest color planes. One lane per 2x2 pixels."""
    frames += get_frame_index() * color_count * height * width
    out += get_frame_index() * size
    cell = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    columns = compute_level_size(width, 1)
    channel_stride = color_count // 3 * height * width
    mask = cell < compute_level_size(height, 1) * columns
    red = tl.full([BLOCK_SIZE], 2, tl.int32)
    green, blue = red, red
    for corner in tl.static_range(4):
        y = cell // columns * 2 + corner // 2
        x = cell % columns * 2 + corner % 2
        offsets = tl.minimum(y, height - 1) * width + tl.minimum(x, width - 1)
        r = tl.load(frames + offsets).to(tl.int32)
        g = tl.load(frames + channel_stride + offsets).to(tl.int32)
        b = tl.load(frames + 2 * channel_stride + offsets).to(tl.int32)
        tl.store(out + offsets, (77 * r + 150 * g + 29 * b + 128) >> 8, mask=(y < height) & (x < width))
        red, green, blue = red + r, green + g, blue + b
    red, green, blue = red >> 2, green >> 2, blue >> 2
    if red_green > 0:
        tl.store(out + red_green + cell, (256 + red - green) >> 1, mask=mask)
        tl.store(out + blue_yellow + cell, (512 + 2 * blue - red - green) >> 2, mask=mask)


@triton.jit
def _average_pool_tile(
    image: tl.tensor, h: tl.tensor, w: tl.tensor, row: tl.tensor, column: tl.tensor, SIDE: tl.constexpr
) -> None:
    """Write one square tile of the plane that follows ``image``."""
    lane = tl.arange(0, SIDE * SIDE)
    y, x = row * SIDE + lane // SIDE, column * SIDE + lane % SIDE
    mask = (2 * y < h) & (2 * x < w)
    total = tl.full([SIDE * SIDE], 2, tl.int32)
    for corner in tl.static_range(4):
        offsets = tl.minimum(2 * y + corner // 2, h - 1) * w + tl.minimum(2 * x + corner % 2, w - 1)
        total += tl.load(image + offsets, mask=mask, other=0).to(tl.int32)
    tl.store(image + h * w + y * compute_level_size(w, 1) + x, total >> 2, mask=mask)


@define_kernel
def _average_pool_kernel(
    out: tl.tensor, size: int, offset: int, stride: int, height: int, width: int, count: int
) -> None:
    """Downsample the planes at ``offset`` plus multiples of ``stride``, up to ``count`` times."""
    image = out + get_frame_index() * size + offset + tl.program_id(2) * stride
    columns = compute_level_size(width, _LEVELS_PER_LAUNCH)
    h = height
    w = width
    for step in tl.static_range(_LEVELS_PER_LAUNCH):
        if step < count:
            _average_pool_tile(image, h, w, tl.program_id(0) // columns, tl.program_id(0) % columns, 32 >> step)
        image += h * w
        h, w = compute_level_size(h, 1), compute_level_size(w, 1)
        tl.debug_barrier()  # The next level reads only what this program's threads wrote.


def build_pyramid(frames: Tensor, layout: PyramidLayout) -> Tensor:
    count, color_count, height, width = frames.shape
    planes = layout.planes
    size = layout.pixels
    out = frames.new_empty(count, size)
    color_offsets = [plane.offset for plane in planes if plane.channel and plane.level == 1]
    grid = triton.cdiv(triton.cdiv(height, 2) * triton.cdiv(width, 2), _BLOCK_SIZE), count
    arguments = size, height, width, color_count, *(color_offsets or (0, 0))
    launch_kernel(
        _convert_colors_kernel, grid, frames.contiguous(), out, *arguments, num_warps=4, BLOCK_SIZE=_BLOCK_SIZE
    )
    # Only gray has level 0. From level 1 on, the channels have equal shapes and a constant stride.
    for level in (0, *range(1, layout.levels, _LEVELS_PER_LAUNCH.value)):
        plane, remaining_levels = planes[level], layout.levels - 1 - level
        if remaining_levels:
            tiles = triton.cdiv(plane.height, 64) * triton.cdiv(plane.width, 64)
            arguments = (
                size,
                plane.offset,
                color_offsets[1] - color_offsets[0] if color_offsets else 0,
                plane.height,
                plane.width,
            )
            channels, level_count = (layout.channels, remaining_levels) if level else (1, 1)
            launch_kernel(_average_pool_kernel, (tiles, count, channels), out, *arguments, level_count, num_warps=4)
    return out


@define_kernel
def _pad_pyramid_kernel(
    pixels: tl.tensor,
    out: tl.tensor,
    size: int,
    out_size: int,
    height: int,
    width: int,
    out_height: int,
    out_width: int,
    levels: int,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    out_offset, out_h, out_w, out_level, out_channel, tile = find_plane(out_height, out_width, levels, 1, 1, BLOCK_SIZE)
    offset, level, channel = tile * 0, tile * 0, tile * 0
    while (channel < out_channel) | (level < out_level):
        offset, level, channel = advance_plane(offset, level, channel, height, width, levels)
    h, w = compute_level_size(height, level), compute_level_size(width, level)
    index = tile * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    source_index = tl.minimum(index // out_w, h - 1) * w + tl.minimum(index % out_w, w - 1)
    values = tl.load(pixels + get_frame_index() * size + offset + source_index)
    tl.store(out + get_frame_index() * out_size + out_offset + index, values, mask=index < out_h * out_w)


def pad_pyramid(pixels: Tensor, layout: PyramidLayout, padded_layout: PyramidLayout) -> Tensor:
    out = pixels.new_empty(len(pixels), padded_layout.pixels)
    block_size = 4 * _BLOCK_SIZE
    grid = count_tiles(padded_layout, 1, 1, block_size), len(pixels)
    sizes = pixels.shape[1], out.shape[1], layout.height, layout.width, padded_layout.height, padded_layout.width
    launch_kernel(_pad_pyramid_kernel, grid, pixels.contiguous(), out, *sizes, layout.levels, block_size, num_warps=4)
    return out


@define_kernel
def _sum_cells_kernel(
    pixels: tl.tensor,
    cells: tl.tensor,
    size: int,
    height: int,
    width: int,
    levels: int,
    CELL: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Pack each cell's sum of squares above its sum in an int64, so that one addition accumulates both."""
    offset, h, w, _, _, tile = find_plane(height, width, levels, CELL, CELL, BLOCK_SIZE)
    pixels += get_frame_index() * size + offset
    cell = tile * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    columns = tl.cdiv(w, CELL)
    sums = tl.zeros([BLOCK_SIZE], tl.int32)
    squares = tl.zeros([BLOCK_SIZE], tl.int32)
    for dy in range(CELL):
        row = pixels + tl.minimum(cell // columns * CELL + dy, h - 1) * w
        for dx in tl.static_range(CELL):
            value = tl.load(row + tl.minimum(cell % columns * CELL + dx, w - 1)).to(tl.int32)
            sums, squares = sums + value, squares + value * value
    cells += (get_frame_index() * tl.num_programs(0) + tl.program_id(0)) * BLOCK_SIZE
    tl.store(cells + tl.arange(0, BLOCK_SIZE), (squares.to(tl.int64) << 32) + sums)


@define_kernel
def _threshold_kernel(
    pixels: tl.tensor,
    cells: tl.tensor,
    out: tl.tensor,
    size: int,
    height: int,
    width: int,
    levels: int,
    gain: int,
    margin: int,
    color_margin: int,
    max_margin: int,
    CELL: tl.constexpr,
    CELL_BLOCK: tl.constexpr,
    SPAN: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    offset, h, w, _, channel, tile = find_plane(height, width, levels, CELL, CELL, BLOCK_SIZE)
    pixels += get_frame_index() * size + offset
    out += get_frame_index() * size + offset
    cells += (get_frame_index() * tl.num_programs(0) + tl.program_id(0) - tile) * BLOCK_SIZE
    cell = tile * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    rows = tl.cdiv(h, CELL)
    columns = tl.cdiv(w, CELL)
    row = cell // columns
    column = cell % columns
    window = tl.zeros([BLOCK_SIZE], tl.int64)
    for j in range(SPAN):
        cell_row = cells + tl.minimum(tl.maximum(row + j - SPAN // 2, 0), rows - 1) * columns
        for i in tl.static_range(SPAN):
            window += tl.load(cell_row + tl.minimum(tl.maximum(column + i - SPAN // 2, 0), columns - 1))
    COUNT: tl.constexpr = SPAN * SPAN * CELL * CELL
    sums = window.to(tl.int32)
    variance = (window >> 32) * COUNT - sums.to(tl.int64) * sums
    # The float square root may be off by one in either direction; integer arithmetic corrects it.
    deviation = tl.sqrt(variance.to(tl.float32)).to(tl.int64) + 1
    for _attempt in tl.static_range(2):
        deviation -= (deviation * deviation > variance).to(tl.int64)
    threshold = tl.maximum(deviation * gain // (16 * COUNT), tl.where(channel > 0, color_margin, margin))
    threshold = tl.minimum(threshold, max_margin).to(tl.int32)
    mean = (sums + COUNT // 2) // COUNT
    # From here on there is one lane per pixel, so that the byte stores coalesce.
    dx = tl.arange(0, CELL_BLOCK)[None, :]
    offsets = (row * CELL * w + column * CELL)[:, None] + dx
    x = (column * CELL)[:, None] + dx
    remaining_rows = tl.where((x < w) & (dx < CELL), (h - row * CELL)[:, None], 0)
    for dy in tl.static_range(CELL):
        contrast = tl.load(pixels + dy * w + offsets, mask=dy < remaining_rows, other=0).to(tl.int32) - mean[:, None]
        clipped = tl.minimum(tl.maximum(contrast, -127), 127)
        is_foreground = (contrast > threshold[:, None]) | (contrast <= -threshold[:, None])
        tl.store(out + dy * w + offsets, tl.where(is_foreground, clipped, 0), mask=dy < remaining_rows)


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
    pixels, out = pixels.contiguous(), pixels.new_empty(pixels.shape, dtype=torch.int8)
    grid = count_tiles(layout, cell, cell, _BLOCK_SIZE), len(pixels)
    shape = pixels.shape[1], *layout[:3]
    cells = pixels.new_empty(grid[1], grid[0], _BLOCK_SIZE, dtype=torch.int64)
    launch_kernel(_sum_cells_kernel, grid, pixels, cells, *shape, num_warps=4, CELL=cell, BLOCK_SIZE=_BLOCK_SIZE)
    settings = gain, margin, color_margin, max_margin
    sides = cell, triton.next_power_of_2(cell), 2 * radius + 1
    launch_kernel(
        _threshold_kernel, grid, pixels, cells, out, *shape, *settings, *sides, num_warps=8, BLOCK_SIZE=_BLOCK_SIZE
    )
    return out


@triton.jit
def _compute_taps(position: tl.tensor, level: tl.tensor, size: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return the two pixels of ``level`` around ``position``, and the second's weight. NaN also stays in bounds."""
    position = position / (1 << level).to(tl.float32) - 0.5
    position = tl.minimum(tl.where(position > 0, position, 0.0), (size - 1).to(tl.float32))
    first = tl.minimum(position.to(tl.int32), size - 1)
    return first, tl.minimum(first + 1, size - 1), position - first.to(tl.float32)


@triton.jit
def _interpolate_row(row: tl.tensor, left: tl.tensor, right: tl.tensor, weight: tl.tensor) -> tl.tensor:
    left_value = tl.load(row + left).to(tl.float32)
    return left_value + (tl.load(row + right).to(tl.float32) - left_value) * weight


@triton.jit
def _sample_patch(
    pixels: tl.tensor,
    channel_ptr: tl.tensor,
    window: tl.tensor,
    column_stride: tl.tensor,
    out: tl.tensor,
    height: int,
    width: int,
    levels: int,
    channels: int,
    PATCH_HEIGHT: tl.constexpr,
    PATCH_WIDTH: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    target_channel = tl.minimum(tl.load(channel_ptr).to(tl.int32), channels - 1)
    cx = tl.load(window)
    cy = tl.load(window + column_stride)
    ux = tl.load(window + 2 * column_stride)
    uy = tl.load(window + 3 * column_stride)
    vx = tl.load(window + 4 * column_stride)
    vy = tl.load(window + 5 * column_stride)
    squared_step = tl.div_rn(vx * vx + vy * vy, tl.full([], PATCH_HEIGHT * PATCH_HEIGHT, tl.float32))
    offset = target_channel * 0
    level = target_channel * 0
    channel = target_channel * 0
    while (channel < target_channel) | (
        (level < levels - 1) & (squared_step > (1 << 2 * level).to(tl.float32) * _MAX_STEP_SQUARED)
    ):
        offset, level, channel = advance_plane(offset, level, channel, height, width, levels)
    pixels += offset
    h = compute_level_size(height, level)
    w = compute_level_size(width, level)
    for start in range(0, PATCH_HEIGHT * PATCH_WIDTH, BLOCK_SIZE):
        k = start + tl.arange(0, BLOCK_SIZE)
        grid_x = (k % PATCH_WIDTH + 0.5) / PATCH_WIDTH - 0.5
        grid_y = (k // PATCH_WIDTH + 0.5) / PATCH_HEIGHT - 0.5
        left, right, weight_x = _compute_taps(cx + grid_x * ux + grid_y * vx, level, w)
        top, bottom, weight_y = _compute_taps(cy + grid_x * uy + grid_y * vy, level, h)
        upper = _interpolate_row(pixels + top * w, left, right, weight_x)
        lower = _interpolate_row(pixels + bottom * w, left, right, weight_x)
        tl.store(out + k, upper + (lower - upper) * weight_y, mask=k < PATCH_HEIGHT * PATCH_WIDTH)


@define_kernel
def _sample_patches_kernel(
    pixels: tl.tensor,
    sources: tl.tensor,
    windows: tl.tensor,
    valid: tl.tensor,
    out: tl.tensor,
    count: int,
    row_stride: int,
    column_stride: int,
    size: int,
    height: int,
    width: int,
    levels: int,
    channels: int,
    PATCH_HEIGHT: tl.constexpr,
    PATCH_WIDTH: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    patch = find_next_tile(valid, tl.program_id(0).to(tl.int64), count, 1, 1)
    while patch < count:
        image = pixels + tl.load(sources + 2 * patch) * size
        target = out + patch * (PATCH_HEIGHT * PATCH_WIDTH)
        channel = sources + 2 * patch + 1
        window = windows + patch * row_stride
        _sample_patch(
            image,
            channel,
            window,
            column_stride,
            target,
            height,
            width,
            levels,
            channels,
            PATCH_HEIGHT,
            PATCH_WIDTH,
            BLOCK_SIZE,
        )
        patch = find_next_tile(valid, patch + tl.num_programs(0), count, 1, 1)


def sample_patches(
    pixels: Tensor, layout: PyramidLayout, sources: Tensor, windows: Tensor, height: int, width: int
) -> Tensor:
    out = windows.new_empty(len(windows), height, width)
    tensors = pixels.contiguous(), sources.contiguous(), windows, sources[:, 0] >= 0, out
    sizes = len(out), *windows.stride(), pixels.shape[1], *layout
    launch_kernel(
        _sample_patches_kernel,
        (count_programs(len(out), 1, 2),),
        *tensors,
        *sizes,
        PATCH_HEIGHT=height,
        PATCH_WIDTH=width,
        BLOCK_SIZE=_BLOCK_SIZE,
    )
    return out
