"""Inpainting one frame's hole from its boundary and from other frames, in torch on any device.

Each masked pixel has a spatial estimate, and one estimate for each reference frame R: R + interpolate(I - R), which
corrects its brightness to that of the image I. The estimates are blended by their expected squared errors, to which
the mismatch on the hole's boundary contributes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.video.interpolation import Hole
from textcrf_torch.video.optical_flow import estimate_flow

UNKNOWN_ERROR = 1e6
"""The expected squared error of a pixel that shows text."""

# Errors are in squared gray levels. The values were chosen on seed 1 of `benchmarks/erasing.py`.
_MIN_SPATIAL_ERROR = 200.0  # A flat boundary can hide any detail.
_SPATIAL_VARIANCE_WEIGHT = 0.5
_UNRELATED_REFERENCE_ERROR = 400.0
_DISPLACEMENT_ERROR = 4.0  # Per pixel of flow. A flat boundary cannot reveal a wrong displacement.
_OFFSET_ERROR_WEIGHT = 0.5
_NOISE_VARIANCE = 2.0
_RINGING_VARIANCE = 30.0  # Smaller brightness offsets are mostly codec ringing around the text, and are attenuated.
_MIN_TEXT_CONTRAST = 48
_MAX_REPEATED_TEXT_FRACTION = 0.1
_MAX_FULL_RESOLUTION_PIXELS = 50_000  # The flow in a larger window is refined at half resolution.


class Reference(NamedTuple):
    """The hole's window in another frame."""

    image: Tensor
    """`(3,H,W)` float."""
    error: Tensor
    """`(H,W)`: the expected squared error of each pixel; 0 where the background was visible."""
    needs_alignment: bool = False
    """Whether to compensate for motion by optical flow."""


class Fill(NamedTuple):
    """The estimated background under the N pixels of a hole."""

    colors: Tensor
    """`(3,N)` uint8."""
    errors: Tensor
    """`(N,)` expected squared errors."""
    reference_weights: Tensor
    """`(R,)` the mean blending weight of each reference."""


def inpaint_hole(image: Tensor, hole: Hole, references: Sequence[Reference]) -> Fill:
    """Estimate the background under `hole` in `image (3,H,W)`, whose values are floats from 0 to 255."""
    count = len(hole.indices)
    observed, boundary = image.flatten(1).gather(1, hole.points.expand(3, -1)).tensor_split([count], 1)
    samples = [_sample_reference(reference, image, hole) for reference in references]
    differences = [(boundary - colors[:, count:]) * (error[count:] < UNKNOWN_ERROR) for colors, error in samples]
    # One sparse product gives the local mean and variance of the boundary, and of its difference from each reference.
    values = torch.stack([boundary, *differences])
    moments = hole.interpolate_values(torch.cat([values, values.square().mean(1, keepdim=True)], 1).flatten(0, 1))
    moments = moments.view(-1, 4, count)
    offsets = moments[:, :3]
    squared_offsets = _compute_mean_square(offsets)
    variances = moments[:, 3] - squared_offsets

    estimates = [hole.interpolate_along_edges(boundary)]
    errors = [_MIN_SPATIAL_ERROR + _SPATIAL_VARIANCE_WEIGHT * variances[0]]
    is_text = _compute_mean_square(observed - estimates[0]) > _MIN_TEXT_CONTRAST**2
    for index, (colors, error) in enumerate(samples, 1):
        gain = squared_offsets[index] / (squared_offsets[index] + _RINGING_VARIANCE)
        estimates.append(torch.addcmul(colors[:, :count], offsets[index], gain))
        mismatch = variances[index] + _OFFSET_ERROR_WEIGHT * squared_offsets[index]
        # After a cut in dim footage the mismatch is small, but the reference explains none of the boundary's variance.
        mismatch += _UNRELATED_REFERENCE_ERROR * (variances[index] / (variances[0] + _RINGING_VARIANCE)).square()
        # A reference in which the same text is unmasked would copy it back.
        repeats_text = is_text & (_compute_mean_square(estimates[-1] - observed) < (_MIN_TEXT_CONTRAST / 3) ** 2)
        is_rejected = repeats_text.count_nonzero() > _MAX_REPEATED_TEXT_FRACTION * count
        errors.append(error[:count] + mismatch + UNKNOWN_ERROR * is_rejected)

    stacked_errors = torch.stack(errors)
    weights = (stacked_errors + _NOISE_VARIANCE).reciprocal() ** 3
    weights /= weights.sum(0)
    blended = torch.zeros_like(observed)
    for estimate, weight in zip(estimates, weights, strict=True):
        blended.addcmul_(estimate, weight)
    return Fill(blended.round_().clamp_(0, 255).byte(), (weights * stacked_errors).sum(0), weights[1:].mean(1))


def _compute_mean_square(colors: Tensor) -> Tensor:
    """Reduce `(...,3,N)` to `(...,N)`."""
    red, green, blue = colors.unbind(-2)
    return (red * red).addcmul_(green, green).addcmul_(blue, blue).div_(3)


def _sample_reference(reference: Reference, image: Tensor, hole: Hole) -> tuple[Tensor, Tensor]:
    """Return the colors `(3,N+B)` and errors `(N+B,)` of `reference` that correspond to `hole.points`."""
    if not reference.needs_alignment:
        return reference.image.flatten(1).gather(1, hole.points.expand(3, -1)), reference.error.take(hole.points)
    height, width = hole.mask.shape
    min_stride = 1 if height * width <= _MAX_FULL_RESOLUTION_PIXELS else 2
    flow = estimate_flow(image[1], reference.image[1], ~hole.mask, min_stride)
    flow = flow.flatten(1).gather(1, hole.points.expand(2, -1))
    x, y = hole.centers + flow
    grid = torch.stack([x * (2 / width) - 1, y * (2 / height) - 1], 1)[None, None]
    colors = F.grid_sample(reference.image[None], grid, "bicubic", "border", False)
    error = F.grid_sample(reference.error[None, None], grid, "bilinear", "border", False)
    return colors[0, :, 0], error.flatten() + _DISPLACEMENT_ERROR * flow.square().sum(0).sqrt()
