"""Photometric augmentation: sampled for each view on the host, and applied to a batch on its device with Kornia."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from kornia.color import rgb_to_grayscale
from kornia.enhance import adjust_gamma
from kornia.filters import filter2d
from torch import Tensor

_IDENTITY_KERNEL = np.outer([0, 1, 0], [0, 1, 0])


class ToneCurve(NamedTuple):
    """Maps each channel's level x in [0, 1] to ``gain * x**gamma + offset``, after the optional normalization."""

    is_normalized: bool  # Whether each channel is first stretched to the full range.
    channel_order: np.ndarray  # (3,)
    gamma: np.ndarray  # (3,)
    gain: float
    offset: float


class Distortion(NamedTuple):
    """The transforms of one view, in the order in which they apply. The defaults change nothing."""

    is_gray: bool = False
    tone_curve: ToneCurve | None = None
    kernel: list[list[float]] | None = None  # 3x3
    field_shift: int = 0  # Of the even rows, in pixels, as in interlaced video.


def sample_distortion(color_probability: float, filter_probability: float, rng: np.random.Generator) -> Distortion:
    """Draw a change of colors, and one of blur, sharpening and interlacing, each with its probability."""
    distortion = Distortion()
    if rng.random() < color_probability:
        distortion = Distortion(rng.random() < 0.1, _sample_tone_curve(rng))
    if rng.random() >= filter_probability:
        return distortion
    kind = rng.choice(["blur", "sharpen", "interlace"], p=[0.6, 0.25, 0.15])
    if kind == "interlace":
        return distortion._replace(field_shift=int(rng.choice([-2, -1, 1, 2])))
    if kind == "blur":
        vertical, horizontal = ([radius, 1, radius] for radius in rng.uniform(0.1, 1, 2))
        kernel = np.outer(vertical, horizontal)
        return distortion._replace(kernel=(kernel / kernel.sum()).tolist())
    amount = rng.uniform(1.5, 3.5)
    kernel = amount * _IDENTITY_KERNEL + (1 - amount) / _IDENTITY_KERNEL.size
    return distortion._replace(kernel=kernel.tolist())


def _sample_tone_curve(rng: np.random.Generator) -> ToneCurve:
    channel_order = rng.permutation(3) if rng.random() < 0.36 else np.arange(3)
    gamma = np.exp(rng.normal(0, 0.3) + rng.normal(0, 0.08, 3))
    gain = rng.triangular(0.35, 1, 1.3)
    offset = rng.random() * (1 - gain)
    if rng.random() < 0.35:
        gain, offset = -gain, 1 - offset
    return ToneCurve(rng.random() < 0.18, channel_order, gamma, gain, offset)


def distort_frames(frames: Tensor, distortions: Sequence[Distortion]) -> Tensor:
    """Return a copy of uint8 ``frames (B,3,H,W)`` with one distortion each. Nothing synchronizes with their device."""
    views = list(frames)
    transforms: tuple[Callable[[Tensor, Any], Tensor], ...] = _convert_to_gray, _map_tones, _filter_frames, _shift_field
    for transform, values in zip(transforms, zip(*distortions, strict=True), strict=True):
        if selected := [index for index, value in enumerate(values) if value]:
            results = transform(torch.stack([views[index] for index in selected]), [*filter(None, values)])
            for index, result in zip(selected, results, strict=True):
                views[index] = result
    return torch.stack(views)


def _copy_to_device(values: Sequence[Any], like: Tensor) -> Tensor:
    tensor = torch.from_numpy(np.array(values))
    return (tensor.float() if tensor.is_floating_point() else tensor).to(like.device, non_blocking=True)


def _round_levels(levels: Tensor) -> Tensor:
    return levels.round().clamp_(0, 255).byte()


def _convert_to_gray(frames: Tensor, _: Sequence[bool]) -> Tensor:
    return _round_levels(rgb_to_grayscale(frames.float())).expand_as(frames)


def _map_tones(frames: Tensor, curves: Sequence[ToneCurve]) -> Tensor:
    """Evaluate the curves on the 256 levels, and look the pixels up."""
    columns = (_copy_to_device(column, frames) for column in zip(*curves, strict=True))
    is_normalized, channel_order, gamma, gain, offset = columns
    plane_index = channel_order + 3 * torch.arange(len(frames), device=frames.device)[:, None]
    planes = frames.flatten(0, 1).index_select(0, plane_index.flatten()).view(len(frames), 3, -1)
    is_normalized = is_normalized[:, None, None]
    low, high = planes.amin(2, keepdim=True) * is_normalized, planes.amax(2, keepdim=True).where(is_normalized, 255)
    levels = ((torch.arange(256.0, device=frames.device) - low) / (high - low).clamp(min=1)).clamp(0, 1)
    levels = adjust_gamma(levels.view(-1, 1, 1, 256), gamma.flatten()).view_as(levels)
    table = _round_levels(255 * (levels * gain[:, None, None] + offset[:, None, None]))
    return table.gather(2, planes.long()).view_as(frames)


def _filter_frames(frames: Tensor, kernels: Sequence[list[list[float]]]) -> Tensor:
    return _round_levels(filter2d(frames.float(), _copy_to_device(kernels, frames), "replicate"))


def _shift_field(frames: Tensor, shifts: Sequence[int]) -> Tensor:
    width, even_rows = frames.shape[3], frames[:, :, ::2]
    columns = torch.arange(width, device=frames.device) - _copy_to_device(shifts, frames)[:, None, None, None]
    even_rows.copy_(even_rows.gather(3, columns.clamp(0, width - 1).expand_as(even_rows)))
    return frames
