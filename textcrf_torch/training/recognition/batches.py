"""Training batches, made on the training device from rendered text and from augmented real crops."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from textcrf_torch.ocr.alphabet import Alphabet
from textcrf_torch.ocr.network import HEIGHT, TILE_WIDTH, convert_to_opponent
from textcrf_torch.ops.crops import CROP_HEIGHT
from textcrf_torch.synthetic.crops.compositing import Compositor
from textcrf_torch.synthetic.crops.degradation import degrade_images
from textcrf_torch.synthetic.crops.sampling import BatchSampler
from textcrf_torch.synthetic.crops.typesetting import Typesetter, sample_margin
from textcrf_torch.synthetic.crops.warping import CropGeometry, sample_columns
from textcrf_torch.training.recognition.crops import MARGIN_PIXELS, LabeledCrop

GROUP_SIZE = 8  # Consecutive rows that share a text source and a resolution.
_INVERTED_PROBABILITY = 0.05
_EMPTY_PROBABILITY = 0.02
_REAL_MIN_HEIGHT = 16  # Real crops are degraded less, since many are blurred already.


class CropBatch(NamedTuple):
    images: Tensor  # (N,3,HEIGHT,W) opponent colors in 0-255
    tile_counts: Tensor  # (N,) each line's width; pixels beyond it are to be masked
    tokens: Tensor  # (N,S), padded with the blank
    is_inverted: Tensor  # (N,) bool
    is_vertical: Tensor  # (N,) bool
    script: Tensor  # (N,)


def concatenate_batches(batches: Sequence[CropBatch]) -> CropBatch:
    length = max(batch.tokens.shape[1] for batch in batches)
    padded = [batch._replace(tokens=F.pad(batch.tokens, (0, length - batch.tokens.shape[1]))) for batch in batches]
    return CropBatch(*map(torch.cat, zip(*padded, strict=True)))


class SyntheticCropSampler(nn.Module):
    def __init__(self, typesetter: Typesetter, compositor: Compositor) -> None:
        super().__init__()
        self.typesetter, self.compositor = typesetter, compositor

    def forward(self, group_count: int, width: int, generator: torch.Generator) -> CropBatch:
        sampler = BatchSampler(group_count * GROUP_SIZE, generator)
        group_sources = torch.multinomial(self.typesetter.source_weights, group_count, True, generator=generator)
        source_index = group_sources.repeat_interleave(GROUP_SIZE)
        source = self.typesetter.get_source_attributes(source_index)
        is_vertical = torch.as_tensor(source.is_vertical).bool()
        # A detector finds a column of text as often from its bottom as from its top.
        is_inverted = sampler.sample_uniform() < _INVERTED_PROBABILITY + 0.2 * is_vertical.view(-1, 1, 1, 1)
        lines = self.typesetter(source_index, is_inverted, width, sampler)
        has_text = ~sampler.sample_flags(_EMPTY_PROBABILITY)
        images = convert_to_opponent(self.compositor(lines.alpha * has_text, lines.glyph_noise, sampler) * 255)
        images = degrade_images(images, torch.as_tensor(source.min_height)[::GROUP_SIZE], sampler)
        has_text = has_text.view(-1)
        return CropBatch(
            images,
            lines.tile_counts,
            lines.tokens * has_text[:, None],
            is_inverted.view(-1) & has_text,
            is_vertical & has_text,
            source.script * has_text,
        )


class RealCropSampler(nn.Module):
    """Samples those ``crops`` whose text is in the ``alphabet``, with random margins, distortion and colors."""

    columns: Tensor
    first_columns: Tensor
    widths: Tensor
    tokens: Tensor

    def __init__(self, crops: Sequence[LabeledCrop], alphabet: Alphabet) -> None:
        super().__init__()
        encoded = [(crop.image, tokens) for crop in crops if (tokens := alphabet.encode_text(crop.text))]
        if not encoded:
            raise ValueError(f"None of the {len(crops)} training crops has text within the recognizer's alphabet.")
        encoded.sort(key=lambda item: item[0].shape[2])
        widths = torch.tensor([image.shape[2] for image, _ in encoded])
        # Host copies, from which a batch's shapes are chosen without synchronizing.
        self.scaled_widths = (widths - MARGIN_PIXELS) * HEIGHT / (CROP_HEIGHT - MARGIN_PIXELS)
        self.token_counts = torch.tensor([len(tokens) for _, tokens in encoded])
        buffers = {
            "columns": torch.cat([image.permute(2, 1, 0) for image, _ in encoded]).flatten(1),
            "first_columns": widths.cumsum(0) - widths,
            "widths": widths,
            "tokens": pad_sequence([torch.tensor(tokens) for _, tokens in encoded], batch_first=True),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def get_index_range(self, width: int) -> range:
        """Return the crops that suit a batch of this ``width``. They may be compressed by a tenth."""
        limits = torch.tensor([0.55 * width if width > 2 * HEIGHT else 0, 1.1 * width])
        return range(*torch.searchsorted(self.scaled_widths, limits).tolist())

    def forward(self, group_count: int, width: int, generator: torch.Generator) -> CropBatch:
        sampler, candidates = BatchSampler(group_count * GROUP_SIZE, generator), self.get_index_range(width)
        index = candidates.start + sampler.sample_indices(len(candidates))
        widths = self.widths[index]
        offsets = torch.arange(round(1.1 * width * CROP_HEIGHT / HEIGHT) + CROP_HEIGHT, device=index.device)
        columns = self.columns[self.first_columns[index, None] + offsets.minimum(widths[:, None] - 1)]
        columns = columns.unflatten(2, (CROP_HEIGHT, 3)).permute(0, 3, 1, 2).float()

        left, top, right, bottom = (
            MARGIN_PIXELS - (CROP_HEIGHT - 2 * MARGIN_PIXELS) * sample_margin(sampler, 0.3) for _ in range(4)
        )
        right, bottom = widths.view(-1, 1, 1, 1) - right, CROP_HEIGHT - bottom
        crop_width = (right - left) / (bottom - top) * HEIGHT * sampler.sample_log_uniform(0.8, 1.25)
        tile_counts = (crop_width / TILE_WIDTH).round().long().clamp(2, width // TILE_WIDTH)
        distortions = (sampler.sample_optional(0.5, -limit, limit) for limit in (0.2, 0.14, 0.08, 0.15))
        is_inverted = sampler.sample_flags(_INVERTED_PROBABILITY)
        geometry = CropGeometry(left, right, top, bottom, tile_counts, *distortions, is_inverted)  # type: ignore[call-arg]
        images = sample_columns(columns, *geometry.compute_coordinates(width), "border") / 255

        images = images.lerp(images.roll(1, 1), sampler.sample_optional(0.5, 0, 1))
        images = images.lerp(images.mean(1, keepdim=True), sampler.sample_optional(0.4, -0.3, 1)).clamp(0, 1)
        images = (1 - images).where(sampler.sample_flags(0.3), images) ** sampler.sample_log_uniform(0.6, 1.6)
        images = convert_to_opponent(images * sampler.sample_uniform(150, 255))
        images = degrade_images(images, torch.full((group_count,), _REAL_MIN_HEIGHT, device=index.device), sampler)
        tokens = self.tokens[index, : int(self.token_counts[candidates.start : candidates.stop].max())]
        zeros = torch.zeros_like(index)
        return CropBatch(images, tile_counts.view(-1), tokens, is_inverted.view(-1), zeros.bool(), zeros)
