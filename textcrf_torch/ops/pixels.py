"""Pyramids, local thresholds and patch sampling. Integer results are identical on every backend."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.layout import MAX_PATCH_STEP, PyramidLayout
from textcrf_torch.ops.library import register_operator


def _pad_replicate(image: Tensor, top_left: int, bottom: int, right: int) -> Tensor:
    height, width = image.shape[-2:]
    rows = torch.arange(-top_left, height + bottom, device=image.device).clamp(0, height - 1)
    columns = torch.arange(-top_left, width + right, device=image.device).clamp(0, width - 1)
    return image.index_select(-2, rows).index_select(-1, columns)


def _sum_cells(image: Tensor, cell: int) -> Tensor:
    image = _pad_replicate(image, 0, -image.shape[-2] % cell, -image.shape[-1] % cell)
    return image.unflatten(-1, (-1, cell)).unflatten(-3, (-1, cell)).sum((-3, -1), dtype=image.dtype)


def build_pyramid(frames: Tensor, layout: PyramidLayout) -> Tensor:
    """Convert frames to gray and opponent-color planes, and downsample each by 2x2 averaging.

    Args:
        frames: ``(B,1|3,H,W)`` in 0-255, uint8 or float. Floats carry gradients.
        layout: the planes to build.

    Returns:
        ``(B,P)``, in the dtype of ``frames``.
    """
    if frames.is_floating_point():
        return _build_pyramid_reference(frames, layout)
    return _build_pyramid(frames, list(layout))


@register_operator(lambda frames, layout: frames.new_empty(frames.shape[0], PyramidLayout(*layout).pixels))
def _build_pyramid(frames: Tensor, layout: list[int]) -> Tensor:
    kernel = dispatch.select_kernel(frames, "pixels.build_pyramid", _build_pyramid_reference)
    return kernel(frames, PyramidLayout(*layout))


def _build_pyramid_reference(frames: Tensor, layout: PyramidLayout) -> Tensor:
    rounding_mode = None if frames.is_floating_point() else "floor"

    def scale_down(total: Tensor, divisor: int) -> Tensor:
        return total.div(divisor, rounding_mode=rounding_mode)

    colors = (frames if frames.is_floating_point() else frames.int()).expand(-1, 3, -1, -1)
    red, green, blue = colors.unbind(1)
    finest_planes = [scale_down(77 * red + 150 * green + 29 * blue + 128, 256)]
    if layout.channels > 1 and layout.levels > 1:
        red, green, blue = scale_down(_sum_cells(colors, 2) + 2, 4).unbind(1)
        finest_planes += [scale_down(256 + red - green, 2), scale_down(512 + 2 * blue - red - green, 4)]
    images: list[Tensor] = []
    for plane in layout.planes:
        is_finest = plane.level == min(plane.channel, 1)
        images.append(finest_planes[plane.channel] if is_finest else scale_down(_sum_cells(images[-1], 2) + 2, 4))
    return torch.cat([image.flatten(1).to(frames.dtype) for image in images], 1)


def pad_pyramid(pixels: Tensor, layout: PyramidLayout, padded_layout: PyramidLayout) -> Tensor:
    """Extend each plane at its right and bottom by replication, which changes no result of ``sample_patches``.

    Args:
        pixels: ``(B,P)`` uint8.
        layout: the planes of ``pixels``.
        padded_layout: the planes of the result, with the same levels and channels and at least the same size.
    """
    if dispatch.get_backend(pixels) == "triton":
        return _pad_pyramid(pixels, list(layout), list(padded_layout))
    images = [
        _pad_replicate(plane.get_view(pixels), 0, padded.height - plane.height, padded.width - plane.width)
        for plane, padded in zip(layout.planes, padded_layout.planes, strict=True)
    ]
    return torch.cat([image.flatten(1) for image in images], 1)


@register_operator(lambda pixels, _, padded: pixels.new_empty(pixels.shape[0], PyramidLayout(*padded).pixels))
def _pad_pyramid(pixels: Tensor, layout: list[int], padded_layout: list[int]) -> Tensor:
    kernel = dispatch.load_kernel("triton", "pixels.pad_pyramid")
    return kernel(pixels, PyramidLayout(*layout), PyramidLayout(*padded_layout))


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
    """Return the class map ``(B,P)`` int8: each pixel minus its local mean, or 0 where that lies in ``(-D,D]``.

    Args:
        pixels: ``(B,P)`` uint8.
        layout: the planes of ``pixels``.
        cell: the side of a cell in pixels. The pixels of a cell share their local statistics.
        radius: the window has ``2 * radius + 1`` cells per side, and at most 181 pixels.
        gain: D is ``gain / 16`` standard deviations of the window.
        margin: the minimum of D on gray planes.
        color_margin: the minimum of D on color planes.
        max_margin: the maximum of D.
    """
    return _threshold_niblack(pixels, list(layout), [cell, radius, gain, margin, color_margin, max_margin])


@register_operator(lambda pixels, *_: pixels.new_empty(pixels.shape, dtype=torch.int8))
def _threshold_niblack(pixels: Tensor, layout: list[int], settings: list[int]) -> Tensor:
    kernel = dispatch.select_kernel(pixels, "pixels.threshold_niblack", _threshold_niblack_reference)
    return kernel(pixels, PyramidLayout(*layout), *settings)


def _threshold_niblack_reference(
    pixels: Tensor,
    layout: PyramidLayout,
    cell: int,
    radius: int,
    gain: int,
    margin: int,
    color_margin: int,
    max_margin: int,
) -> Tensor:
    span = 2 * radius + 1
    area = (span * cell) ** 2
    classes = []
    for plane in layout.planes:
        image = plane.get_view(pixels).int()
        cells = _pad_replicate(_sum_cells(torch.stack([image, image * image]), cell), radius, radius, radius)
        sums, squares = cells.unfold(2, span, 1).sum(-1).unfold(3, span, 1).sum(-1)
        variance = area * squares - sums * sums
        deviation = variance.float().sqrt().round().long()  # Some devices lack float64, so round and then correct.
        deviation -= (deviation * deviation > variance).long()
        threshold = (deviation * gain // (16 * area)).clamp(color_margin if plane.channel else margin, max_margin)
        by_cell = torch.stack([(sums + area // 2) // area, threshold]).short()
        by_pixel = by_cell.repeat_interleave(cell, 2).repeat_interleave(cell, 3)
        mean, threshold = by_pixel[..., : plane.height, : plane.width]
        contrast = image - mean
        is_foreground = (contrast > threshold) | (contrast <= -threshold)
        classes.append((contrast.clamp(-127, 127) * is_foreground).to(torch.int8).flatten(1))
    return torch.cat(classes, 1)


def sample_patches(
    pixels: Tensor, layout: PyramidLayout, sources: Tensor, windows: Tensor, height: int, width: int
) -> Tensor:
    """Sample ``(M,height,width)`` float32 patches bilinearly, each from the pyramid level that suits its size.

    Args:
        pixels: ``(B,P)``, uint8 or float. Floats carry gradients.
        layout: the planes of ``pixels``.
        sources: ``(M,2)`` int64, the frame and the channel of each patch. Frame -1 marks an undefined padding patch.
        windows: ``(M,6)`` float32, in input pixels: the center, the vector from the left to the right edge, and the
            vector from the top to the bottom edge.
        height: the rows of a patch.
        width: the columns of a patch.
    """
    if pixels.is_floating_point():
        return _sample_patches_reference(pixels, layout, sources, windows, height, width)
    windows = windows.detach() if windows.requires_grad else windows
    return _sample_patches(pixels, list(layout), sources, windows, height, width)


@register_operator(lambda pixels, layout, sources, windows, *size: windows.new_empty(windows.shape[0], *size))
def _sample_patches(
    pixels: Tensor, layout: list[int], sources: Tensor, windows: Tensor, height: int, width: int
) -> Tensor:
    kernel = dispatch.select_kernel(pixels, "pixels.sample_patches", _sample_patches_reference)
    return kernel(pixels, PyramidLayout(*layout), sources, windows, height, width)


def _sample_patches_reference(
    pixels: Tensor, layout: PyramidLayout, sources: Tensor, windows: Tensor, height: int, width: int
) -> Tensor:
    frame, channel = sources.unbind(1)
    squared_step = windows[:, 4:].square().sum(1) / (height * height)
    level = sum((squared_step > MAX_PATCH_STEP**2 * 4**k for k in range(layout.levels - 1)), torch.zeros_like(frame))
    level = level.maximum(channel.clamp(max=1))
    planes = torch.tensor(layout.planes, device=pixels.device)[level + channel * (layout.levels - 1)]
    offset, plane_height, plane_width = planes[:, :3, None, None].unbind(1)
    grid_x, grid_y = ((torch.arange(n, device=pixels.device) + 0.5) / n - 0.5 for n in (width, height))
    center, x_axis, y_axis = (windows / 2 ** level[:, None]).view(-1, 3, 2, 1, 1).unbind(1)
    x, y = F.relu(center + x_axis * grid_x + y_axis * grid_y[:, None] - 0.5).nan_to_num().unbind(1)
    x, y = x.minimum(plane_width - 1), y.minimum(plane_height - 1)
    left, top = x.long(), y.long()
    right, bottom = (left + 1).minimum(plane_width - 1), (top + 1).minimum(plane_height - 1)

    def interpolate_row(row: Tensor) -> Tensor:
        start = frame[:, None, None] * pixels.shape[1] + offset + row * plane_width
        left_value, right_value = (pixels.flatten()[start + column].float() for column in (left, right))
        return left_value.lerp(right_value, x - left)

    return interpolate_row(top).lerp(interpolate_row(bottom), y - top)
