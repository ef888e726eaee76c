"""Rectified crops of text lines: batched tiles for the networks, and RGB images for external OCR engines."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ops.layout import PyramidLayout
from textcrf_torch.ops.pixels import build_pyramid, sample_patches

CROP_HEIGHT = 48
MARGIN = 0.2  # In line heights, on each side; recovers an accent or a period that the quad clips.
MAX_WIDTH = 8192  # Longer lines are compressed, because Tesseract fails a batch on one oversize page.
_MAX_SUPERSAMPLING = 4
_PYRAMID_LEVELS = 8  # The coarsest level serves lines of 6,000 px in height without aliasing.


def build_color_pyramid(frames: Tensor) -> tuple[Tensor, PyramidLayout]:
    """Return the pixels ``(B,P)`` and the layout of a three-channel pyramid of ``frames (B,1|3,H,W)`` in 0-255."""
    layout = PyramidLayout(frames.shape[2], frames.shape[3], _PYRAMID_LEVELS, 3)
    return build_pyramid(frames, layout), layout


def crop_tiles(
    pixels: Tensor, layout: PyramidLayout, frame_index: Tensor, windows: Tensor, height: int, width: int
) -> Tensor:
    """Sample rotated tiles of one size from any frames of a batch, on their device and without synchronizing.

    Args:
        pixels: ``(B,P)``, a pyramid with this ``layout``. Float pixels carry gradients.
        frame_index: ``(N,)``. The value -1 marks padding, whose tile is undefined.
        windows: ``(N,6)``, each tile's center, left-to-right vector and top-to-bottom vector, in input pixels.

    Returns:
        ``(N,layout.channels,height,width)`` float32 in 0-255: gray, then red-green and blue-yellow.
    """
    channel = torch.arange(layout.channels, device=frame_index.device)
    sources = torch.stack(torch.broadcast_tensors(frame_index[:, None], channel), -1).flatten(0, 1)
    windows = windows[:, None].expand(-1, layout.channels, -1).flatten(0, 1).contiguous()
    tiles = sample_patches(pixels, layout, sources, windows, height, width)
    return tiles.view(-1, layout.channels, height, width)


def crop_lines(frame: Tensor, quads: Tensor, margin: float = MARGIN) -> list[Tensor]:
    """Crop each line from a frame as a horizontal image.

    Args:
        frame: ``(C,H,W)``, uint8 or float in [0, 1], on any device.
        quads: ``(L,4,2)`` pixels, clockwise from the line's top left.
        margin: added on each side, in line heights.

    Returns:
        L crops ``(C,CROP_HEIGHT,w)``, uint8, on the CPU.
    """
    return [_crop_line(frame.detach(), quad, margin) for quad in quads.detach().float().cpu()]


def _compute_sample_fractions(count: int, margin: float) -> Tensor:
    return (torch.arange(count) + 0.5) / count * (1 + 2 * margin) - margin


def _crop_line(frame: Tensor, quad: Tensor, margin: float) -> Tensor:
    top_left, top_right, bottom_right, bottom_left = quad
    length = max(float((top_right - top_left + bottom_right - bottom_left).norm()) / 2, 1.0)
    height = max(float((bottom_left - top_left + bottom_right - top_right).norm()) / 2, 1.0)
    margin_pixels = margin * height
    scale = CROP_HEIGHT / (height + 2 * margin_pixels)
    width = min(math.ceil((length + 2 * margin_pixels) * scale), MAX_WIDTH)
    supersampling = min(math.ceil(1 / scale), _MAX_SUPERSAMPLING)  # Prevents aliasing of large text.
    along = _compute_sample_fractions(width * supersampling, margin_pixels / length)[None, :, None]
    down = _compute_sample_fractions(CROP_HEIGHT * supersampling, margin)[:, None, None]
    top, bottom = torch.lerp(top_left, top_right, along), torch.lerp(bottom_left, bottom_right, along)

    # Only the window under the line is converted to float, so the cost does not grow with the frame.
    corners = torch.lerp(top[:, [0, -1]], bottom[:, [0, -1]], down[[0, -1]]).flatten(0, 1)
    size = torch.tensor(frame.shape[:0:-1])
    low = (corners.amin(0).long() - 2).clamp(min=0).minimum(size - 1)
    high = (corners.amax(0).long() + 3).minimum(size).maximum(low + 1)
    window = frame[None, :, low[1] : high[1], low[0] : high[0]].cpu().float()
    top, bottom = (((edge - low) / (high - low) * 2 - 1).flatten(1) for edge in (top, bottom))
    grid = torch.addcmul(top, bottom - top, down[..., 0]).unflatten(1, (-1, 2))
    mode = "bicubic" if supersampling == 1 else "bilinear"
    crop = F.grid_sample(window, grid[None], mode, "border", align_corners=False)
    crop = F.avg_pool2d(crop, supersampling) if supersampling > 1 else crop
    crop = crop * 255 if frame.is_floating_point() else crop
    return crop[0].round_().clamp_(0, 255).byte()
