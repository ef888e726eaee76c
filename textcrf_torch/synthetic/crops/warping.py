"""The map from a crop's pixels to its line."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ocr.network import HEIGHT, TILE_WIDTH


class CropGeometry(NamedTuple):
    """Each field is ``(N,1,1,1)``. Lengths are in pixels of the source image."""

    left: Tensor
    right: Tensor
    top: Tensor
    bottom: Tensor
    tile_count: Tensor  # The crop's width.
    shear: Tensor  # The shift in x from the top to the bottom, in crop heights.
    tilt: Tensor  # The shift in y from the left to the right, in crop heights.
    curvature: Tensor  # The shift in y from the ends to the middle, in crop heights.
    perspective: Tensor  # The relative change in height from the left to the right.
    is_inverted: Tensor

    def compute_coordinates(self, width: int) -> tuple[Tensor, Tensor]:
        """Return the source x and y, each ``(N,1,HEIGHT,width)``, of the crops' pixels."""
        device, direction = self.left.device, 1 - 2 * self.is_inverted.float()
        along = ((torch.arange(width, device=device) + 0.5) / (self.tile_count * TILE_WIDTH) - 0.5) * direction
        down = ((torch.arange(HEIGHT, device=device)[:, None] + 0.5) / HEIGHT - 0.5) * direction
        along, height = along.clamp(-0.6, 0.6), self.bottom - self.top
        x = (self.left + self.right) / 2 + along * (self.right - self.left) + down * (self.shear * height)
        shift = self.tilt * along + self.curvature * (0.5 - 4 * along.square())
        return x, (self.top + self.bottom) / 2 + height * shift + down * (height * (1 + self.perspective * along))


def sample_columns(columns: Tensor, x: Tensor, y: Tensor, padding_mode: str) -> Tensor:
    """Sample transposed images ``(N,C,X,Y)`` bilinearly at ``x`` and ``y``, each ``(N,1,H,W)``, into ``(N,C,H,W)``."""
    grid = torch.stack([y[:, 0] * (2 / columns.shape[3]) - 1, x[:, 0] * (2 / columns.shape[2]) - 1], -1)
    return F.grid_sample(columns, grid, padding_mode=padding_mode, align_corners=False)
