"""Coarse optical flow that ignores masked pixels: block matching, refined by pyramidal Lucas-Kanade."""

import torch
import torch.nn.functional as F
from torch import Tensor

_CELL_SIZE = 16  # Pixels per flow vector. Each vector is estimated from 3x3 cells.
_SEARCH_STRIDE = 4
_SEARCH_RADIUS = 4  # In units of `_SEARCH_STRIDE` pixels.
_MOTION_PENALTY = 0.05  # Gray levels; makes zero flow win in flat regions.
_DAMPING = 0.3  # Added to the diagonal of the structure tensor.
_OUTLIER_VARIANCE = 100.0  # The scale of the Cauchy weight on squared residuals.


def estimate_flow(image: Tensor, reference: Tensor, is_visible: Tensor, min_stride: int) -> Tensor:
    """Estimate the displacement d for which `reference[p + d]` matches `image[p]`.

    Args:
        image, reference: `(H,W)` float, from 0 to 255.
        is_visible: `(H,W)` bool; the pixels of `image` that count.
        min_stride: 1 refines at full resolution, and 2 at half resolution.

    Returns:
        `(2,H,W)` as x, y in pixels.
    """
    height, width = is_visible.shape
    weight = is_visible.float()
    planes = torch.stack([image * weight, reference, weight])
    pyramid = {1: F.pad(planes, (0, -width % _CELL_SIZE, 0, -height % _CELL_SIZE), "replicate")}
    for stride in (2, _SEARCH_STRIDE):
        pyramid[stride] = _average_blocks(pyramid[stride // 2], 2)

    flow = _SEARCH_STRIDE * _match_blocks(pyramid[_SEARCH_STRIDE])
    for stride in (2 * min_stride, min_stride):
        flow = flow + stride * _compute_update(pyramid[stride], flow / stride)
    return F.interpolate(flow[None], scale_factor=_CELL_SIZE, mode="bilinear")[0, :, :height, :width]


def _average_blocks(planes: Tensor, size: int) -> Tensor:
    """Average `size` x `size` blocks of `(C,H,W)`. On a CPU this is several times faster than `avg_pool2d`."""
    rows = planes.unflatten(1, (-1, size)).sum(2)
    return (rows.unflatten(2, (-1, size)) @ planes.new_full((size,), size**-2)).contiguous()


def _average_neighborhoods(planes: Tensor, cell_size: int) -> Tensor:
    return F.avg_pool2d(_average_blocks(planes, cell_size), 3, 1, 1)


def _match_blocks(planes: Tensor) -> Tensor:
    """Return each cell's integer displacement `(2,rows,columns)` with the least mean absolute difference."""
    weighted_image, reference, weight = planes
    height, width = reference.shape
    shifted = F.pad(reference[None], (_SEARCH_RADIUS,) * 4, "replicate")[0].unfold(0, height, 1).unfold(1, width, 1)
    differences = torch.addcmul(weighted_image, shifted.flatten(0, 1), weight, value=-1).abs_()
    costs = _average_neighborhoods(differences, _CELL_SIZE // _SEARCH_STRIDE)
    steps = torch.arange(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1.0, device=planes.device)
    displacements = torch.cartesian_prod(steps, steps).flip(1)
    costs += _MOTION_PENALTY * displacements.norm(dim=1).sqrt()[:, None, None]
    return displacements[costs.min(0).indices].permute(2, 0, 1)


def _compute_update(planes: Tensor, flow: Tensor) -> Tensor:
    """Return one Gauss-Newton update of `flow (2,rows,columns)`, in pixels of `planes (3,h,w)`."""
    weighted_image, reference, weight = planes
    height, width = reference.shape
    flow_x, flow_y = F.interpolate(flow[None], (height, width), mode="bilinear")[0]
    x = (torch.arange(width, device=flow.device) + 0.5 + flow_x) * (2 / width) - 1
    y = (torch.arange(height, device=flow.device)[:, None] + 0.5 + flow_y) * (2 / height) - 1
    warped = F.grid_sample(reference[None, None], torch.stack([x, y], -1)[None], "bilinear", "border", False)[0]
    padded = F.pad(warped, (1, 1, 1, 1), "replicate")[0]
    gradients = torch.stack([padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]]) / 2
    residual = weighted_image - warped
    weighted_gradients = gradients * ((weight > 0.99) / (1 + residual.square() / _OUTLIER_VARIANCE))
    products = weighted_gradients[:, None] * torch.cat([gradients, residual])
    xx, xy, xr, _, yy, yr = _average_neighborhoods(products.flatten(0, 1), height // flow.shape[1])
    xx, yy = xx + _DAMPING, yy + _DAMPING
    return torch.stack([yy * xr - xy * yr, xx * yr - xy * xr]) / (xx * yy - xy * xy)
