"""The texture, position and size of a block's box (Peng section II-B)."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.nn.filters import compute_gaussian_taps, compute_harris_response, filter_axis
from textcrf_torch.ops import filter_gray, sum_boxes
from textcrf_torch.structures import Blocks, Stage, setting

Windows = Sequence[tuple[float, float]]

_WINDOWS_DESCRIPTION = "Each is the box, padded on every side by these x and y block heights. The paper's is [0, 0]."
_QUANTIZATION_STEPS = 1024  # Of a Gabor magnitude, per unit of gray in [0, 1].
_NOISE_FLOOR = 3  # In quantization steps: about the response to compression noise.


def _compute_window_means(maps: Tensor, blocks: Blocks, windows: Windows, level: int = 0) -> Tensor:
    """Return ``(C,M,V)``: the means of ``maps (B,C,h,w)``, at pyramid ``level``, in each of V windows."""
    x1, y1, x2, y2 = (blocks.boxes / 2**level).unbind(1)
    height, width = maps.shape[2:]
    pad_x, pad_y = (torch.stack([(y2 - y1) * window[axis] for window in windows]) for axis in (0, 1))
    left, top = (x1 - pad_x).floor().clamp(0, width - 1), (y1 - pad_y).floor().clamp(0, height - 1)
    right, bottom = (x2 + pad_x).ceil().clamp(max=width), (y2 + pad_y).ceil().clamp(max=height)
    boxes = torch.stack([left, top, right, bottom], 2).view(-1, 4)
    sums = sum_boxes(maps, blocks.rows.frame.repeat(len(windows)), boxes)
    return (sums.T.unflatten(1, left.shape) / ((right - left) * (bottom - top)).clamp(min=1)).mT


class CornerFeatures(Stage):
    """Append the square root of eq 1: the count of Harris corner pixels over that of the candidates' edge pixels."""

    thresholds: Sequence[float] = setting("On the Harris response of gray in [0, 1].", default=(2e-5,), low=0, high=1)
    level: int = setting("The candidates' pyramid level that is filtered, if they have it.", default=0, low=0, high=8)
    windows: Windows = setting(_WINDOWS_DESCRIPTION, default=((0, 0),), low=0, high=100)

    def setup(self, in_channels: int) -> int:
        if not self.thresholds or not self.windows:
            raise ValueError(f"Expected non-empty thresholds and windows; got {self.thresholds} and {self.windows}.")
        return in_channels + len(self.thresholds) * len(self.windows)

    def forward(self, blocks: Blocks) -> Blocks:
        layout = blocks.pyramid.layout
        plane = layout.planes[min(self.level, layout.levels - 1)]
        response = filter_gray(compute_harris_response, plane.get_view(blocks.pyramid.pixels))
        is_edge = plane.get_view(blocks.pyramid.classes)[:, None] != 0
        maps = torch.cat([is_edge, *(response > threshold for threshold in self.thresholds)], 1)
        edge_density, *corner_densities = _compute_window_means(maps, blocks, self.windows, plane.level)
        ratios = [density / edge_density.clamp(min=1e-3) for density in corner_densities]
        return blocks.with_features(torch.cat(ratios, 1).sqrt())


def compute_gabor_magnitudes(gray: Tensor, wavelength: float, sigma: float) -> Tensor:
    """Return ``(B,2,H,W)``: the magnitude of eq 2 on ``gray (B,1,H,W)``, for vertical and for horizontal strokes.

    At 0 and 90 degrees the kernel is separable: a wave along one axis times a Gaussian along the other. The wave has
    zero mean, so a uniform region gives 0 at any brightness.
    """
    radius = math.ceil(2.5 * sigma)
    gaussian = np.array(compute_gaussian_taps(sigma, radius))
    phase = 2 * math.pi / wavelength * np.arange(-radius, radius + 1)
    waves = gaussian * (np.cos(phase) - gaussian @ np.cos(phase)), gaussian * np.sin(phase)
    magnitudes = []
    for wave_dim, gaussian_dim in ((-1, -2), (-2, -1)):
        blurred = filter_axis(gray, gaussian.tolist(), gaussian_dim)
        real, imaginary = (filter_axis(blurred, wave.tolist(), wave_dim) for wave in waves)
        magnitudes.append((real * real).addcmul_(imaginary, imaginary).add_(1e-12).sqrt())
    return torch.cat(magnitudes, 1)


class GaborFeatures(Stage):
    """Append the log standard deviations of the complex Gabor response and of its magnitude, at 0 and 90 degrees."""

    wavelength: float = setting("In pixels of each octave.", default=3.5, low=2, high=64)
    sigma: float = setting("Of the Gaussian envelope, in pixels of each octave.", default=1.2, low=0.1, high=32)
    octaves: int = setting("Each octave filters the frame at half the previous size.", default=1, low=1, high=8)
    first_octave: int = setting("How many times the frame is halved for the first.", default=0, low=0, high=8)
    windows: Windows = setting(_WINDOWS_DESCRIPTION, default=((0, 0),), low=0, high=100)

    def setup(self, in_channels: int) -> int:
        if not self.windows:
            raise ValueError(f"Expected non-empty windows; got {self.windows}.")
        return in_channels + 4 * self.octaves * len(self.windows)

    def forward(self, blocks: Blocks) -> Blocks:
        layout = blocks.pyramid.layout
        plane = layout.planes[min(self.first_octave, layout.levels - 1)]
        gray = plane.get_view(blocks.pyramid.values).float()
        gabor_filter = partial(compute_gabor_magnitudes, wavelength=self.wavelength, sigma=self.sigma)
        variances = []
        for level in range(plane.level, self.first_octave + self.octaves):
            gray = F.avg_pool2d(gray, 2, ceil_mode=True) if level > plane.level else gray
            if level < self.first_octave:
                continue
            maps = filter_gray(gabor_filter, gray) * _QUANTIZATION_STEPS
            mean, power = (_compute_window_means(terms, blocks, self.windows, level) for terms in (maps, maps * maps))
            variances += [*power, *(power - mean * mean).clamp(min=0)]
        return blocks.with_features((torch.cat(variances, 1) + _NOISE_FLOOR**2).log() / 2)


class BoxFeatures(Stage):
    """Append the logarithms of the box's width and height."""

    position: bool = setting("Also append the center, as fractions of the frame size.", default=True)

    def setup(self, in_channels: int) -> int:
        return in_channels + 2 + 2 * self.position

    def forward(self, blocks: Blocks) -> Blocks:
        layout = blocks.pyramid.layout
        x, y = blocks.centers.unbind(1)
        position = [x / layout.width, y / layout.height] if self.position else []
        return blocks.with_features(torch.column_stack([blocks.sides.clamp(min=1).log(), *position]))
