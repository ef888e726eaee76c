"""Connected components of the Canny edges of a contrast-enhanced frame (Peng section II-A)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.candidates.limits import LIMITS_DESCRIPTION, MAX_LIMIT, parse_limits
from textcrf_torch.nn.filters import blur_image, detect_canny_edges
from textcrf_torch.ops import PyramidLayout, filter_gray
from textcrf_torch.structures import Blocks, Pyramid, Stage, setting
from textcrf_torch.structures.capacity import compute_capacity


def apply_hysteresis(strength: Tensor, layout: PyramidLayout) -> Tensor:
    """Return ``(B,P)`` int8: 1 on the edges of ``strength (B,P)`` (1 weak, 2 strong) connected to a strong edge.

    Kornia's hysteresis synchronizes at each dilation step; one connected-component labeling does not.
    """
    roots = ops.label_components(strength, layout).long() + 1
    has_strong_edge = strength.new_zeros(len(strength), layout.pixels + 1).scatter_(1, roots * (strength == 2), 1)
    has_strong_edge[:, 0].zero_()
    return has_strong_edge.gather(1, roots)


def find_runs(mask: Tensor, length: int, dim: int) -> Tensor:
    """Return the morphological opening of bool ``mask`` by a segment of ``length`` pixels along ``dim``."""
    if mask.shape[dim] < length:
        return torch.zeros_like(mask)
    # A segment is the Minkowski sum of pairs of points at doubling distances.
    shifts = [min(2**power, length - 2**power) for power in range((length - 1).bit_length())]
    for shift in shifts:
        size = mask.shape[dim] - shift
        mask = mask.narrow(dim, 0, size) & mask.narrow(dim, shift, size)
    trailing_padding = (0, 0) * (mask.ndim - 1 - dim)
    for shift in shifts:
        mask = F.pad(mask, (*trailing_padding, shift, 0)) | F.pad(mask, (*trailing_padding, 0, shift))
    return mask


class Canny(Stage):
    """Extract the connected components of Canny edges."""

    clip_limit: float = setting("CLAHE's limit, in mean bin counts; 0 disables CLAHE.", default=1.5, low=0, high=256)
    grid_size: int = setting("CLAHE's tile count along each side.", default=4, low=1, high=16)
    sigma: float = setting("Of the Gaussian blur before the gradient, in pixels.", default=0.6, low=0.01, high=5)
    low_threshold: float = setting(
        "On the Sobel magnitude, which is 4 on a step from black to white.", default=0.5, low=0.001, high=6
    )
    high_threshold: float = setting("A component needs one pixel above it.", default=1.0, low=0.001, high=6)
    limits: dict[str, int] = setting(LIMITS_DESCRIPTION, default={}, low=0, high=MAX_LIMIT)
    first_limits: dict[str, int] = setting("Overrides `limits` at full size.", default={}, low=0, high=MAX_LIMIT)
    levels: int = setting("The number of levels, each half the size of the last.", default=1, low=1, high=8)
    max_run_length: int | None = setting(
        "If set, remove longer horizontal and vertical runs of edge pixels, such as the borders of a caption's box.",
        default=None,
        low=2,
        high=4096,
    )
    pixels_per_block: int = setting("The frame area per unit of block capacity.", default=160, low=4, high=2**28)

    def setup(self, in_channels: int) -> int:
        if self.low_threshold > self.high_threshold:
            raise ValueError(
                f"Expected low_threshold <= high_threshold; got {self.low_threshold} and {self.high_threshold}."
            )
        parse_limits({**self.limits, **self.first_limits})
        return in_channels

    def forward(self, frames: Tensor, capacity_scale: float = 1) -> Blocks:
        layout = PyramidLayout(frames.shape[2], frames.shape[3], self.levels)
        pixels = ops.build_pyramid(frames, layout)
        strength = torch.cat([self._compute_strength(plane.get_view(pixels)).flatten(1) for plane in layout.planes], 1)
        edges = apply_hysteresis(strength, layout)
        first_limits = parse_limits({**self.limits, **self.first_limits})
        capacity = compute_capacity(frames, self.pixels_per_block, capacity_scale)
        table, rows = ops.measure_components(edges, pixels, layout, first_limits, parse_limits(self.limits), capacity)
        return Blocks.from_table(Pyramid(frames, layout, pixels, edges), table, rows)

    def _compute_strength(self, gray: Tensor) -> Tensor:
        """Return ``(B,H,W)`` int8 for ``gray (B,H,W)``: 1 on weak edges and 2 on strong ones."""
        strength = filter_gray(self._detect_edges, gray)[:, 0]
        if self.max_run_length is None:
            return strength
        is_edge = strength > 0
        is_run = find_runs(is_edge, self.max_run_length + 1, 1) | find_runs(is_edge, self.max_run_length + 1, 2)
        return strength * ~is_run

    def _detect_edges(self, gray: Tensor) -> Tensor:
        if self.clip_limit:
            from kornia.enhance import equalize_clahe  # Slow to import.

            gray = equalize_clahe(gray, float(self.clip_limit), (self.grid_size, self.grid_size))
        blurred = blur_image(gray, self.sigma, round(2 * self.sigma))
        return detect_canny_edges(blurred, self.low_threshold, self.high_threshold)
