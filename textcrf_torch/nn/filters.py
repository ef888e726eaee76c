"""Separable image filters on ``(B,C,H,W)``, equal to Kornia's but safe to capture in a CUDA graph.

Kornia's ``sobel``, ``harris_response`` and ``canny`` copy their kernels from the host on every call, which a graph
cannot contain. These build the kernels on the device and pass them to its ``filter2d``.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch import ops

_EPSILON = 1e-6  # Added to a squared gradient magnitude.
_HARRIS_K = 0.04
_HARRIS_RADIUS = 3


def filter_axis(image: Tensor, taps: Sequence[float], dim: int, border: str = "replicate") -> Tensor:
    """Correlate ``image`` with an odd number of ``taps`` along ``dim``, which is -1 (x) or -2 (y)."""
    if ops.is_padded(image):
        from kornia.filters import filter2d  # Slow to import.

        kernel = torch.stack([image.new_full((), tap) for tap in taps])
        return filter2d(image, kernel.view((1, 1, -1) if dim == -1 else (1, -1, 1)), border)
    # On a CPU, a sum of shifted views is several times as fast as a one-channel convolution.
    radius, size = len(taps) // 2, image.shape[dim]
    padded = F.pad(image, (radius, radius, 0, 0) if dim == -1 else (0, 0, radius, radius), border)
    result = padded.narrow(dim, 0, size) * taps[0]
    for offset, tap in enumerate(taps):
        if offset and tap:
            result.add_(padded.narrow(dim, offset, size), alpha=tap)
    return result


def compute_gaussian_taps(sigma: float, radius: int) -> list[float]:
    """Return the ``2 * radius + 1`` samples of a Gaussian, normalized to sum to 1."""
    taps = [math.exp(-(offset**2) / (2 * sigma**2)) for offset in range(-radius, radius + 1)]
    return [tap / sum(taps) for tap in taps]


def blur_image(image: Tensor, sigma: float, radius: int) -> Tensor:
    """Apply a Gaussian blur with a reflected border."""
    taps = compute_gaussian_taps(sigma, radius)
    return filter_axis(filter_axis(image, taps, -1, "reflect"), taps, -2, "reflect") if radius else image


def compute_sobel_gradients(image: Tensor, scale: float = 1 / 8) -> tuple[Tensor, Tensor]:
    """Return the x and y gradients. The default ``scale`` makes them derivatives per pixel."""
    smoothing, difference = (scale, 2 * scale, scale), (-1, 0, 1)
    dx = filter_axis(filter_axis(image, difference, -1), smoothing, -2)
    return dx, filter_axis(filter_axis(image, difference, -2), smoothing, -1)


def compute_sobel_magnitude(image: Tensor) -> Tensor:
    """Return the norm of ``compute_sobel_gradients``."""
    dx, dy = compute_sobel_gradients(image)
    return (dx * dx).addcmul_(dy, dy).add_(_EPSILON).sqrt()


def compute_harris_response(image: Tensor) -> Tensor:
    """Return det(M) - k trace(M)^2, where M is the structure tensor under a Gaussian window of sigma 1."""
    dx, dy = compute_sobel_gradients(image)
    xx, xy, yy = (blur_image(product, 1.0, _HARRIS_RADIUS) for product in (dx * dx, dx * dy, dy * dy))
    return xx * yy - xy * xy - _HARRIS_K * (xx + yy) ** 2


def detect_canny_edges(image: Tensor, low_threshold: float, high_threshold: float) -> Tensor:
    """Return int8 like ``image``: 1 on weak and 2 on strong maxima of the unnormalized Sobel magnitude.

    Of two equal pixels along a horizontal or vertical gradient, the left or upper one is kept, as in OpenCV.
    """
    dx, dy = (F.pad(gradient, (1, 1, 1, 1)) for gradient in compute_sobel_gradients(image, 1))
    magnitude = (dx * dx).addcmul_(dy, dy).add_(_EPSILON).sqrt_().flatten()
    row_stride, last_index = dx.shape[-1], magnitude.shape[0] - 1
    if ops.is_padded(image):
        index = torch.arange(last_index + 1, device=image.device)
    else:  # Few pixels exceed the threshold.
        index = (magnitude > low_threshold).nonzero()[:, 0]
    # The gradient's direction: 0 is horizontal, 1 down and right, 2 vertical, 3 down and left.
    sector = (torch.atan2(dy.take(index), dx.take(index)) * (4 / math.pi)).round().long() & 3
    step = (row_stride + 2 - sector).where(sector > 0, 1)
    previous, value, following = (magnitude.take(i.clamp(0, last_index)) for i in (index - step, index, index + step))
    is_maximum = (value > previous) & ((value > following) | (value == following) & (sector & 1 == 0))
    strength = torch.zeros_like(magnitude, dtype=torch.int8)
    strength[index] = ((value > low_threshold).to(torch.int8) + (value > high_threshold)) * is_maximum
    return strength.view(dx.shape)[..., 1:-1, 1:-1]
