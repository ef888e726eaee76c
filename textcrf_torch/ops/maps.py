"""Filtering the full-size gray plane, and summing a map over boxes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_MIN_SIDE = 32  # Kornia pads by reflection, which fails on an image smaller than the filter window.


def filter_gray(function: Callable[[Tensor], Tensor], gray: Tensor) -> Tensor:
    """Apply a Kornia filter in float32, and return ``(B,C,H,W)``.

    Args:
        function: maps ``(B,1,H,W)`` in [0, 1] to ``(B,C,H,W)``.
        gray: ``(B,H,W)`` in 0-255.
    """
    height, width = gray.shape[1:]
    image = gray[:, None].float() / 255
    if min(height, width) < _MIN_SIDE:
        image = F.pad(image, (0, max(_MIN_SIDE - width, 0), 0, max(_MIN_SIDE - height, 0)), "replicate")
    with torch.autocast(gray.device.type, enabled=False):  # Half precision changes the detected edges.
        return function(image)[..., :height, :width]


def sum_boxes(maps: Tensor, frame: Tensor, boxes: Tensor) -> Tensor:
    """Return ``(M,C)`` float32: the sum of each map over each box.

    The maps are rounded to integers, because a float integral image loses small boxes far from its origin. The
    gradient is that of the unrounded sum.

    Args:
        maps: ``(B,C,H,W)``.
        frame: ``(M,)`` int64, the frame of each box.
        boxes: ``(M,4)`` as x1, y1, x2, y2.
    """
    height, width = maps.shape[2:]
    x = boxes[:, 0::2].long().clamp(max=width) - 1
    y = boxes[:, 1::2].long().clamp(max=height) - 1

    def sum_values(values: Tensor) -> Tensor:
        integral = values.cumsum_(3).mT.contiguous().cumsum_(3)  # A CPU accumulates along a column four times slower.
        corners = integral[frame[:, None, None], :, x[:, None], y[:, :, None]]
        corners = corners * ((y[:, :, None] >= 0) & (x[:, None] >= 0))[..., None]
        return corners.diff(dim=1).diff(dim=2)[:, 0, 0].float()

    exact = sum_values((maps.detach().round() if maps.is_floating_point() else maps).to(torch.int64, copy=True))
    if not maps.requires_grad:
        return exact
    differentiable = sum_values(maps.clone())
    return exact + (differentiable - differentiable.detach())
