"""Interpolation into a mask from its boundary, as sparse matrices that are reused from frame to frame."""

import torch
import torch.nn.functional as F
from torch import Tensor

_AXES = ((0, 1), (1, 0), (1, 1), (1, -1))  # As (dy, dx); each is searched in both directions.
_EDGE_VARIANCE = 100.0  # An axis whose ends differ by this squared gray level has half of the weight.
_SMOOTHING_ITERATIONS = 2


class Hole:
    """A mask with its interpolation weights.

    Each masked pixel is interpolated linearly along four axes, between the nearest unmasked pixels.

    Args:
        mask: `(H,W)` bool, true on the N pixels to fill.

    Attributes:
        indices: `(N,)` flat indices of the masked pixels.
        boundary: `(B,)` flat indices of the unmasked pixels that are read.
        points: `(N+B,)` the concatenation of both.
        centers: `(2,N+B)` the pixel centers of `points`, as x, y.
    """

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self.indices = mask.flatten().nonzero()[:, 0]
        ends, distances = _cast_rays(mask)
        is_inside = ends >= 0
        # A ray that leaves the image takes the opposite ray's end, and a length that gives its axis a low weight.
        ends = ends.where(is_inside, ends.flip(0)).clamp(min=0)
        distances = distances.where(is_inside, distances.flip(0) + max(mask.shape))
        is_boundary = torch.zeros_like(mask).flatten().index_fill_(0, ends.flatten(), True)
        self.boundary = is_boundary.nonzero()[:, 0]
        self.points = torch.cat([self.indices, self.boundary])
        self.centers = torch.stack([self.points % mask.shape[1], self.points // mask.shape[1]]) + 0.5
        self._ends = (is_boundary.cumsum(0) - 1)[ends]  # (2,4,N) positions in `boundary`.
        self._end_rows = self._ends.flatten(0, 1).T.contiguous()
        # Linear interpolation weights the ends by 1 / distance. Dividing by the length favors the shorter axes.
        self._ray_weights = is_inside.any(0).clamp(min=1e-9) / (distances * distances.sum(0))
        self._weight_rows = _normalize_weights(self._ray_weights)
        self._neighbor_rows = self._find_neighbors()

    def interpolate_values(self, values: Tensor) -> Tensor:
        """Interpolate the boundary's `values (C,B)` to `(C,N)`."""
        return _sum_rows(self._end_rows, values.T.contiguous(), self._weight_rows).T.contiguous()

    def interpolate_along_edges(self, colors: Tensor) -> Tensor:
        """Interpolate `colors (3,B)` to `(3,N)`, favoring the axes whose ends are similar, which continues edges."""
        first, second = colors.mean(0).index_select(0, self._ends.flatten()).view_as(self._ends)
        weights = _normalize_weights(self._ray_weights / ((first - second).square_() + _EDGE_VARIANCE))
        table = colors.T.contiguous()
        result = _sum_rows(self._end_rows, table, weights)
        for _ in range(_SMOOTHING_ITERATIONS):  # Jacobi iterations remove the streaks along the axes.
            result = _sum_rows(self._neighbor_rows, torch.cat([result, table])).div_(8)
        return torch.stack(result.unbind(1))

    def _find_neighbors(self) -> Tensor:
        """Return `(N,8)` positions in `points`. Each neighbor of a masked pixel is masked or is the end of a ray."""
        height, width = self.mask.shape
        positions = self.points.new_zeros(height * width)
        positions[self.boundary] = len(self.indices) + torch.arange(len(self.boundary), device=positions.device)
        positions[self.indices] = torch.arange(len(self.indices), device=positions.device)
        padded = F.pad(positions.view(1, height, width), (1, 1, 1, 1), "replicate").flatten()
        centers = self.indices + 2 * (self.indices // width) + width + 3
        offsets = [sign * (dy * (width + 2) + dx) for dy, dx in _AXES for sign in (-1, 1)]
        return padded.take(centers[:, None] + centers.new_tensor(offsets))


def _sum_rows(indices: Tensor, table: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return `(N,C)`: the weighted sum of the rows of `table (M,C)` that each row of `indices (N,8)` selects."""
    return F.embedding_bag(indices, table, per_sample_weights=weights, mode="sum")


def _normalize_weights(weights: Tensor) -> Tensor:
    """Convert `(2,4,N)` weights to `(N,8)` rows that sum to 1."""
    weights = weights.flatten(0, 1)
    return torch.stack((weights / weights.sum(0)).unbind(), 1)


def _cast_rays(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first unmasked pixel from each masked pixel, in both directions of each axis.

    Returns:
        Flat indices `(2,4,N)`, which are -1 where the ray leaves the image, and distances `(2,4,N)` in pixels.
    """
    height, width = mask.shape
    y, x = mask.nonzero().T
    padded = F.pad(mask, (1, 1, 1, 1)).flatten()
    starts = (y + 1) * (width + 2) + x + 1
    ends, distances = [], []
    for dy, dx in _AXES:
        stride = dy * (width + 2) + dx
        # With `stride` columns, the pixels of a ray are one column.
        columns = F.pad(padded, (0, -len(padded) % stride)).view(-1, stride).T.contiguous()
        steps = torch.arange(columns.shape[1], dtype=torch.int32, device=mask.device)
        column, step = starts % stride, starts // stride
        before = steps.where(~columns, 0).cummax(1).values[column, step] - step
        after = steps.where(~columns, len(steps)).flip(1).cummin(1).values[column, len(steps) - 1 - step] - step
        offsets = torch.stack([before, after])
        end_y, end_x = y + dy * offsets, x + dx * offsets
        is_inside = (end_y >= 0) & (end_y < height) & (end_x >= 0) & (end_x < width)
        ends.append((end_y * width + end_x).where(is_inside, -1))
        distances.append(offsets.abs() * (dy * dy + dx * dx) ** 0.5)
    return torch.stack(ends, 1), torch.stack(distances, 1)
