"""Coloring text masks and laying them over backgrounds."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch.synthetic.crops.sampling import BatchSampler

_PHOTO_SIZE = 192


def _compute_luma(colors: Tensor) -> Tensor:
    red, green, blue = colors.split(1, 1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _sample_color(sampler: BatchSampler, luma: Tensor, gray_probability: float = 0.4) -> Tensor:
    """Return RGB colors ``(N,3,1,1)`` of exactly this ``luma`` and any saturation that stays in gamut."""
    chroma = sampler.sample_uniform(channels=3)
    chroma = chroma - _compute_luma(chroma)
    limit = ((1 - luma) / chroma).where(chroma > 0, luma / -chroma.clamp(max=-1e-6)).amin(1, keepdim=True)
    return luma + chroma * limit * sampler.sample_optional(1 - gray_probability, 0, 1.3).clamp(max=1)


def _dilate_mask(mask: Tensor, radius: Tensor, max_radius: int) -> Tensor:
    for step in range(max_radius):
        mask = mask.lerp(F.max_pool2d(mask, 3, 1, 1), (radius - step).clamp(0, 1))
    return mask


def _shift_mask(mask: Tensor, dx: Tensor, dy: Tensor) -> Tensor:
    height, width = mask.shape[2:]
    x = (torch.arange(width, device=mask.device) + 0.5 - dx) * (2 / width) - 1
    y = (torch.arange(height, device=mask.device)[:, None] + 0.5 - dy) * (2 / height) - 1
    return F.grid_sample(mask, torch.stack(torch.broadcast_tensors(x[:, 0], y[:, 0]), -1), align_corners=False)


class Compositor(nn.Module):
    """Paints text over flat, shaded and photographic backgrounds.

    Args:
        photos: text-free ``(3,H,W)`` uint8 images. With none, smooth noise stands in.
    """

    mosaic: Tensor

    def __init__(self, photos: Sequence[Tensor]) -> None:
        super().__init__()
        photos = photos or list(torch.randint(256, (4, 3, 24, 24), generator=torch.Generator().manual_seed(0)))
        side = math.isqrt(len(photos) - 1) + 1
        tiles = [
            F.interpolate(photos[index % len(photos)][None] / 255, _PHOTO_SIZE, mode="bilinear", antialias=True)
            for index in range(side * side)
        ]
        rows = [torch.cat(tiles[start : start + side], 3) for start in range(0, len(tiles), side)]
        self.register_buffer("mosaic", torch.cat(rows, 2), persistent=False)

    def forward(self, alpha: Tensor, glyph_noise: Tensor, sampler: BatchSampler) -> Tensor:
        """Return RGB images ``(N,3,H,W)`` in [0, 1] from the fields of ``TypesetLines``."""
        height, width = alpha.shape[2:]
        x = (torch.arange(width, device=alpha.device) + 0.5) / width
        y = (torch.arange(height, device=alpha.device)[:, None] + 0.5) / height
        alpha = _dilate_mask(alpha, sampler.sample_optional(0.2, 0, 0.45), 1) ** sampler.sample_log_uniform(0.7, 1.5)
        alpha = (alpha > 0.4).float().where(sampler.sample_flags(0.05), alpha)

        # The text is bright or dark against a reference: the outline if there is one, or else the background.
        is_subtitle = sampler.sample_flags(0.15)
        polarity = (sampler.sample_flags(0.48) | is_subtitle) * 2.0 - 1
        contrast = sampler.sample_uniform(0.75, 1).where(is_subtitle, sampler.sample_uniform(0.03, 1).pow(0.5))
        offset = (1 - contrast) * sampler.sample_uniform(-0.3, 1.3).clamp(0, 1)
        fill_luma, reference_luma = (offset + contrast * (1 + sign * polarity) / 2 for sign in (1, -1))
        fill, reference = _sample_color(sampler, fill_luma), _sample_color(sampler, reference_luma)
        has_outline = (sampler.sample_uniform() < 0.16 + 0.45 * is_subtitle) & (contrast > 0.35)
        background = self._draw_background(reference, has_outline, is_subtitle, x, y, sampler)
        min_contrast = contrast.minimum(sampler.sample_uniform(0.1, 0.55))
        excess = (polarity * (_compute_luma(background) - fill_luma) + min_contrast).clamp(min=0)
        background = background - excess * (polarity * ~has_outline * sampler.sample_uniform(0.8, 1.5).clamp(max=1))

        # A few lines differ from their background in hue alone.
        is_isoluminant = sampler.sample_flags(0.02)
        hue = _sample_color(sampler, torch.full_like(contrast, 0.5), 0)
        is_isoluminant &= (hue - 0.5).abs().amax(1, keepdim=True) > 0.2
        background = (1 - hue).where(is_isoluminant, background)
        fill = hue.where(is_isoluminant, self._vary_fill(fill, fill_luma, contrast, glyph_noise, x, y, sampler))

        outline = _dilate_mask(alpha, has_outline * sampler.sample_uniform(0.5, 2.6), 3)
        shadow = _shift_mask(outline, sampler.sample_uniform(-1, 2.5), sampler.sample_uniform(-0.5, 2.5))
        shadow = shadow.lerp(F.avg_pool2d(shadow, 5, 1, 2) * 1.5, sampler.sample_optional(0.5, 0.5, 1)).clamp(max=1)
        shadow_color = _sample_color(sampler, reference_luma * (polarity > 0) * sampler.sample_uniform(), 0.8)
        shadow_color = (0.6 + 0.4 * reference_luma).where(polarity < 0, shadow_color)
        image = background.lerp(shadow_color, shadow * sampler.sample_optional(0.25, 0.4, 1))
        image = image.lerp(reference, outline * has_outline)
        opacity = 1 - sampler.sample_optional(0.12, 0, 0.5) * (contrast > 0.4)
        image = image.lerp(fill, alpha * opacity)
        image = image.lerp(fill, self._draw_rules(x, y, sampler))
        # Uneven lighting and glare.
        lighting = F.interpolate(sampler.sample_normal(1, 2, width // 32 + 2), (height, width), mode="bilinear")
        return (image * (1 + lighting * sampler.sample_optional(0.3, 0, 0.25))).clamp(0, 1)

    def _sample_photos(self, x: Tensor, y: Tensor, sampler: BatchSampler) -> Tensor:
        height, width, size = len(y), len(x), self.mosaic.shape[2]
        step = sampler.sample_log_uniform(0.1, 1.8) * (2 / size)
        angle = sampler.sample_optional(0.4, -math.pi, math.pi)
        cos, sin = step * angle.cos(), step * angle.sin()
        grid_x = sampler.sample_uniform(-1, 1) + x * width * cos - y * height * sin
        grid_y = sampler.sample_uniform(-1, 1) + x * width * sin + y * height * cos
        grid = torch.stack([grid_x, grid_y], -1).view(1, -1, width, 2)
        photos = F.grid_sample(self.mosaic, grid, padding_mode="reflection", align_corners=False)
        return photos.view(3, -1, height, width).transpose(0, 1)

    def _draw_background(
        self, reference: Tensor, has_outline: Tensor, is_subtitle: Tensor, x: Tensor, y: Tensor, sampler: BatchSampler
    ) -> Tensor:
        flat = _sample_color(sampler, sampler.sample_uniform()).where(has_outline, reference)
        photo_weight = (sampler.sample_optional(0.5, 0, 1.6) + 0.8 * is_subtitle).clamp(max=1)
        background = flat.lerp(self._sample_photos(x, y, sampler), photo_weight)
        # A second color: a gradient, the edge of a panel, or a letterbox boundary.
        is_horizontal = sampler.sample_flags(0.7)
        position = y.where(is_horizontal, x) - sampler.sample_uniform(-0.05, 1.05)
        sharpness = sampler.sample_log_uniform(2, 400) * (sampler.sample_flags(0.5) * 2 - 1)
        weight = (position * sharpness).sigmoid() * sampler.sample_optional(0.3, 0.2, 1)
        return background.lerp(_sample_color(sampler, sampler.sample_uniform()), weight)

    @staticmethod
    def _vary_fill(
        fill: Tensor, luma: Tensor, contrast: Tensor, glyph_noise: Tensor, x: Tensor, y: Tensor, sampler: BatchSampler
    ) -> Tensor:
        """Blend in a second color by height, by glyph, along a karaoke wipe, or as a texture."""
        second = _sample_color(sampler, (luma + contrast * sampler.sample_uniform(-0.5, 0.5)).clamp(0, 1), 0.2)
        texture = F.interpolate(sampler.sample_normal(1, len(y) // 3, len(x) // 3), (len(y), len(x)), mode="bilinear")
        weight = (
            y * sampler.sample_optional(0.12, 0.5, 1.5)
            + (glyph_noise > 0.3) * sampler.sample_flags(0.05)
            + (x < sampler.sample_optional(0.05, 0, 1))
            + texture * sampler.sample_optional(0.08, 0, 1)
        )
        return fill.lerp(second, weight.clamp(0, 1))

    @staticmethod
    def _draw_rules(x: Tensor, y: Tensor, sampler: BatchSampler) -> Tensor:
        """Return the coverage of underlines, cell borders and thin scratches."""
        height, width = len(y), len(x)
        rows = sampler.sample_uniform(0.86, 1).where(sampler.sample_flags(0.65), sampler.sample_uniform(0, 0.08))
        underline = (sampler.sample_uniform(0.6, 1.5) - (y - rows).abs() * height).clamp(0, 1)
        angle = sampler.sample_uniform(0, math.pi)
        distance = (x - sampler.sample_uniform()) * width * angle.sin() + (y - 0.5) * height * angle.cos()
        scratch = (1 - distance.abs()).clamp(0, 1) * sampler.sample_optional(0.05, 0.2, 0.7)
        return scratch.maximum(underline * sampler.sample_optional(0.1, 0.4, 1))
