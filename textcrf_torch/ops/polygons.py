"""Rasterizing quadrilaterals."""

import torch
from torch import Tensor


def fill_quads(quads: Tensor, height: int, width: int) -> Tensor:
    """Return ``(...,height,width)`` bool: the pixels whose centers lie in any of the convex ``quads (...,L,4,2)``."""
    start, end = quads.float()[..., None, :], quads.float().roll(-1, -2)[..., None, :]
    y = torch.arange(height, device=quads.device) + 0.5
    crosses = (start[..., 1] <= y) != (end[..., 1] <= y)
    x = start[..., 0] + (y - start[..., 1]) * (end[..., 0] - start[..., 0]) / (end[..., 1] - start[..., 1])
    x = (x - 0.5).ceil().clamp(0, width)
    right = x.where(crosses, 0).amax(-2)
    left = x.where(crosses, width).amin(-2).minimum(right)
    # Each quad covers one span per row; the cumulative sum counts the spans that contain a pixel.
    deltas = torch.zeros(*quads.shape[:-3], height, width + 1, dtype=torch.int16, device=quads.device)
    for edge, delta in ((left, 1), (right, -1)):
        deltas.scatter_add_(-1, edge.mT.long(), torch.full_like(edge.mT, delta, dtype=torch.int16))
    return deltas.cumsum_(-1)[..., :width] > 0
