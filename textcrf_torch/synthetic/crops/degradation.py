"""Low resolution, blur, noise and block compression. Rows share their resampling matrices in groups."""

import math

import torch
from torch import Tensor

from textcrf_torch.synthetic.crops.sampling import BatchSampler

_BLOCK_SIZE = 8


def _build_downsampling(size: int, scale: Tensor, sigma: Tensor) -> Tensor:
    """Return ``(G,1,size,size)`` Gaussian filters whose first ``scale * size`` outputs are the reduced signal."""
    positions = torch.arange(size, device=scale.device) + 0.5
    centers = (positions[:, None] / scale).clamp(max=size)
    return (-0.5 * ((positions - centers) * scale / sigma).square()).softmax(3)


def _build_upsampling(size: int, scale: Tensor, is_cubic: Tensor) -> Tensor:
    """Return the linear or Catmull-Rom interpolation that inverts ``_build_downsampling``."""
    positions = torch.arange(size, device=scale.device) + 0.5
    distance = (positions - positions[:, None] * scale).abs().clamp(max=2)
    near, far = (1.5 * distance - 2.5) * distance.square() + 1, ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = near.where(distance < 1, far).where(is_cubic, (1 - distance).clamp(min=0))
    return weights / weights.sum(3, keepdim=True)


def _resample_groups(images: Tensor, vertical: Tensor, horizontal: Tensor) -> Tensor:
    group_count, (height, width) = len(vertical), images.shape[2:]
    result = images.reshape(group_count, -1, width) @ horizontal[:, 0].mT
    return (vertical @ result.view(group_count, -1, height, width)).view(images.shape)


def _quantize_blocks(images: Tensor, step: Tensor) -> Tensor:
    """Quantize the DCT of each 8x8 block, more coarsely at higher frequencies, as JPEG and video codecs do."""
    row_count, channels, height, width = images.shape
    frequencies = torch.arange(_BLOCK_SIZE, device=images.device)
    basis = torch.cos((frequencies + 0.5) * frequencies[:, None] * math.pi / _BLOCK_SIZE)
    basis = basis / basis.norm(dim=1, keepdim=True)
    basis = torch.kron(basis, basis)
    shape = row_count, channels, height // _BLOCK_SIZE, _BLOCK_SIZE, width // _BLOCK_SIZE, _BLOCK_SIZE
    blocks = images.reshape(shape).transpose(3, 4)
    steps = step.view(-1, 1, 1) * (1 + 0.5 * (frequencies + frequencies[:, None])).flatten()
    coefficients = (blocks.reshape(row_count, -1, _BLOCK_SIZE**2) @ basis.T / steps).round_() * steps
    return (coefficients @ basis).view(blocks.shape).transpose(3, 4).reshape(images.shape)


def degrade_images(images: Tensor, min_heights: Tensor, sampler: BatchSampler) -> Tensor:
    """Imitate capture and compression.

    Args:
        images: ``(N,3,H,W)`` opponent colors in 0-255. H and W are multiples of 8.
        min_heights: ``(G,)``, the lowest resolution in pixels for each of G equal groups of consecutive rows.
    """
    height, width = images.shape[2:]
    groups = BatchSampler(len(min_heights), sampler.generator)
    min_scale = min_heights.view(-1, 1, 1, 1) / height
    scale = min_scale ** groups.sample_uniform(-0.4, 1).clamp(min=0) ** 1.4
    # Blur may reduce the detail only as far as the lowest resolution would.
    max_sigma = 0.5 * scale / min_scale
    sigma = groups.sample_uniform(0.2, 0.45).lerp(max_sigma, groups.sample_optional(0.35, 0, 1))
    motion = 1 + groups.sample_optional(0.1, 0, 0.7)
    chroma_sigma = sigma + groups.sample_uniform(0.3, 1.1)
    reduced = torch.cat(
        [
            _resample_groups(
                planes, _build_downsampling(height, scale, blur), _build_downsampling(width, scale, blur * motion)
            )
            for planes, blur in ((images[:, :1], sigma), (images[:, 1:], chroma_sigma))
        ],
        1,
    )
    contrast = reduced[:, :1].std((2, 3), keepdim=True)
    reduced += sampler.sample_normal(*images.shape[1:]) * sampler.sample_optional(0.7, 0, 0.2).square() * 255 * 0.2
    reduced[:, :1] += sampler.sample_normal(1, height, width) * contrast * sampler.sample_optional(0.3, 0, 0.25)
    step = contrast * sampler.sample_optional(0.6, 0, 0.65).square() + 0.5
    reduced = _quantize_blocks(reduced, step).clamp_(0, 255)
    is_cubic = groups.sample_flags(0.4)
    return _resample_groups(reduced, *(_build_upsampling(size, scale, is_cubic) for size in (height, width)))
