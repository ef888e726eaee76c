"""Lines of text as coverage masks, with their labels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch.ocr.alphabet import BLANK, Alphabet
from textcrf_torch.ocr.network import HEIGHT, TILE_WIDTH
from textcrf_torch.synthetic.crops.atlas import BASELINE, EM, GlyphAtlas, GlyphMetrics, index_characters
from textcrf_torch.synthetic.crops.corpus import TextSource
from textcrf_torch.synthetic.crops.sampling import BatchSampler
from textcrf_torch.synthetic.crops.warping import CropGeometry, sample_columns

_CONTEXT = 2  # Characters before the line, whose edges may show in the crop's margin.
_MIN_CHARACTER_WIDTH = 6  # Crop pixels, on average over a line.
_MAX_REDUCTION = 3  # Atlas pixels for each crop pixel.


class TypesetLines(NamedTuple):
    alpha: Tensor  # (N,1,HEIGHT,W) in [0, 1]
    glyph_noise: Tensor  # (N,1,1,W): a random number for each glyph, at the columns that it covers
    tile_counts: Tensor  # (N,)
    tokens: Tensor  # (N,S), padded with the blank


def sample_margin(sampler: BatchSampler, largest: float) -> Tensor:
    """Draw margins in text heights. Small ones are the most frequent, and a few clip the text slightly."""
    return sampler.sample_uniform() * sampler.sample_uniform(0.3, 1) * (largest + 0.03) - 0.03


class Typesetter(nn.Module):
    """Cuts random lines from ``sources`` and draws them with the glyphs of ``atlas``."""

    columns: Tensor
    metrics: Tensor
    glyph_index: Tensor
    face_weights: Tensor
    text: Tensor
    classes: Tensor
    starts: Tensor
    start_ranges: Tensor
    source_weights: Tensor
    source_attributes: Tensor

    def __init__(self, atlas: GlyphAtlas, sources: Sequence[TextSource], alphabet: Alphabet) -> None:
        super().__init__()
        self.space = atlas.characters.index(" ")
        is_drawable = (atlas.glyph_index >= 0).any(0)
        texts, starts, offset = [], [], 0
        for source in sources:
            text = index_characters(f"  {source.text} ", atlas.characters)
            text = text[is_drawable[text]]
            is_space = text == self.space
            is_start = ~is_space & (is_space.roll(1) | (not source.is_spaced))
            texts.append(text.int())
            starts.append(is_start.nonzero()[:, 0] + offset)
            offset += len(text)
        counts = torch.tensor([len(part) for part in starts])
        classes = [(alphabet.encode_text(f"a{character}a") or [BLANK] * 3)[1] for character in atlas.characters]
        attributes = [
            (source.min_height, source.is_spaced, source.is_labeled, source.is_vertical, source.script)
            for source in sources
        ]
        buffers = {
            "columns": atlas.columns,
            "metrics": atlas.metrics,
            "glyph_index": atlas.glyph_index.clamp(min=0),
            "face_weights": atlas.face_weights,
            "text": torch.cat(texts),
            "classes": torch.tensor(classes),
            "starts": torch.cat(starts),
            "start_ranges": torch.stack([counts.cumsum(0) - counts, counts], 1),
            "source_weights": torch.tensor([source.weight for source in sources]) * atlas.face_weights.any(1),
            "source_attributes": torch.tensor(attributes),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def get_source_attributes(self, source_index: Tensor) -> TextSource:
        """Return a ``TextSource`` whose fields from ``min_height`` on are ``(N,)`` tensors."""
        return TextSource("", 0, *self.source_attributes[source_index].unbind(1))  # type: ignore[arg-type]

    def forward(self, source_index: Tensor, is_inverted: Tensor, width: int, sampler: BatchSampler) -> TypesetLines:
        """Draw one line, at most ``width`` pixels wide, from each source in ``source_index (N,)``."""
        source = self.get_source_attributes(source_index)
        characters = self._sample_text(source_index, width // _MIN_CHARACTER_WIDTH + _CONTEXT + 1, sampler)
        faces = torch.multinomial(self.face_weights[source_index], 1, generator=sampler.generator)
        glyphs = GlyphMetrics(*self.metrics[self.glyph_index[faces, characters]].unbind(2))
        is_space = characters == self.space
        positions = _compute_pen_positions(glyphs, is_space, torch.as_tensor(source.script) > 0, sampler)
        has_context = sampler.sample_flags(0.3)
        geometry, length = _fit_crop(glyphs, positions, is_space, has_context, is_inverted, width, sampler)

        rank = torch.arange(characters.shape[1], device=characters.device) - _CONTEXT
        is_in_line = (rank >= 0) & (rank < length[:, None])
        visible = glyphs._replace(width=glyphs.width * (is_in_line | has_context.view(-1, 1)))
        canvas, glyph_of_column = self._draw_canvas(visible, positions, width * _MAX_REDUCTION + 4 * EM)
        x, y = geometry.compute_coordinates(width)
        alpha = sample_columns(canvas, x, y, "zeros")
        alpha = alpha.maximum(_draw_adjacent_rows(canvas, x, y, glyphs, is_in_line, sampler)) / 255
        columns = x[:, 0, HEIGHT // 2].long().clamp(0, canvas.shape[2] - 1)
        glyph_noise = sampler.sample_normal(characters.shape[1]).gather(1, glyph_of_column.gather(1, columns))
        tokens = self.classes[characters] * is_in_line * torch.as_tensor(source.is_labeled)[:, None]
        return TypesetLines(alpha, glyph_noise[:, None, None], geometry.tile_count.view(-1), tokens[:, _CONTEXT:])

    def _sample_text(self, source_index: Tensor, length: int, sampler: BatchSampler) -> Tensor:
        first, count = self.start_ranges[source_index].unbind(1)
        start = self.starts[first + sampler.sample_indices(count)] - _CONTEXT
        index = start[:, None] + torch.arange(length, device=start.device)
        # Text past the end of the source is replaced by spaces, with which no line ends.
        is_inside = index <= self.starts[first + count - 1, None]
        return self.text[index.clamp(max=len(self.text) - 1)].long().where(is_inside, self.space)

    def _draw_canvas(self, glyphs: GlyphMetrics, positions: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """Return the unscaled lines ``(N,1,width,ROW_COUNT)`` in 0-255, and the glyph ``(N,width)`` at each column."""
        x = torch.arange(width, device=positions.device).repeat(len(positions), 1)
        current = (torch.searchsorted(positions, x, right=True) - 1).clamp(min=0)
        layers = []
        for step in (-1, 0, 1):  # Italics and combining marks overhang their neighbors.
            glyph = (current + step).clamp(0, positions.shape[1] - 1)
            offset = x - (positions + glyphs.bearing).gather(1, glyph)
            is_inside = (offset >= 0) & (offset < glyphs.width.gather(1, glyph))
            layers.append(F.embedding((glyphs.first_column.gather(1, glyph) + offset) * is_inside, self.columns))
        return layers[0].maximum(layers[1]).maximum(layers[2]).float()[:, None], current


def _compute_pen_positions(glyphs: GlyphMetrics, is_space: Tensor, is_joined: Tensor, sampler: BatchSampler) -> Tensor:
    tracking = sampler.sample_optional(0.5, -0.05, 0.07) + sampler.sample_optional(0.1, 0, 0.7).square()
    tracking = EM * tracking.view(-1, 1) * ~is_joined[:, None]
    space_width = EM * (sampler.sample_uniform(0.16, 0.34) + sampler.sample_optional(0.2, 0, 0.6)).view(-1, 1)
    space_width = space_width.maximum(glyphs.advance * 0.7) + tracking.clamp(min=0)
    jitter = sampler.sample_normal(is_space.shape[1]) * sampler.sample_uniform(0, 0.8).view(-1, 1)
    advances = (space_width.where(is_space, glyphs.advance) + tracking + jitter * ~is_joined[:, None]).clamp(min=0)
    return (advances.cumsum(1) - advances).round().long() + EM // 2


def _fit_crop(
    glyphs: GlyphMetrics,
    positions: Tensor,
    is_space: Tensor,
    has_context: Tensor,
    is_inverted: Tensor,
    width: int,
    sampler: BatchSampler,
) -> tuple[CropGeometry, Tensor]:
    """Return the crop around the longest prefix that fits ``width``, and that prefix's length ``(N,)``."""
    is_distorted = sampler.sample_flags(0.22)
    tilt = sampler.sample_uniform(-0.06, 0.06) + is_distorted * sampler.sample_optional(0.7, -0.35, 0.35)
    curvature = is_distorted * sampler.sample_optional(0.3, -0.3, 0.3)
    perspective = is_distorted * sampler.sample_optional(0.5, -0.4, 0.4)
    shear = sampler.sample_optional(0.06, 0.1, 0.3) + is_distorted * sampler.sample_optional(0.6, -0.3, 0.3)
    clearance = (tilt.abs() + curvature.abs()) * 0.75 + perspective.abs() / 5
    looseness = sampler.sample_optional(0.25, 0, 0.25)
    above, below = (sample_margin(sampler, 0.3) + looseness + clearance for _ in range(2))
    before, after = (
        sample_margin(sampler, 0.25).where(has_context, sample_margin(sampler, 0.8)) + shear.abs() / 2 for _ in range(2)
    )

    # From here on, the last dimension is the length of the prefix.
    def get_prefixes(values: Tensor) -> Tensor:
        return values[:, None, None, _CONTEXT:-1]

    has_font_extent = sampler.sample_flags(0.3)
    top, bottom = get_prefixes(glyphs.top).cummin(3).values, get_prefixes(glyphs.bottom).cummax(3).values
    top = top.clamp(max=BASELINE - 3 * EM // 4).where(has_font_extent, top)
    bottom = bottom.clamp(min=BASELINE + EM // 5).where(has_font_extent, bottom)
    # A line of only dashes or dots is not enlarged to the height of a letter.
    is_flat = bottom - top < 0.42 * EM
    top = top.clamp(max=BASELINE - 2 * EM // 3).where(is_flat, top)
    bottom = bottom.clamp(min=BASELINE + EM // 16).where(is_flat, bottom)
    height = bottom - top
    left = get_prefixes(positions + glyphs.bearing)[..., :1] - before * height
    right = get_prefixes(positions + glyphs.bearing + glyphs.width).cummax(3).values + after * height
    stretch = sampler.sample_log_uniform(0.8, 1.15) * sampler.sample_optional(0.25, -0.5, 0.35).exp()
    crop_width = (right - left) * stretch * HEIGHT / (height * (1 + above + below))
    target = width * sampler.sample_uniform(0.6 if width > 2 * HEIGHT else 0.2, 1)
    fits = (crop_width <= target) & (right < width * _MAX_REDUCTION + 3 * EM) & ~get_prefixes(is_space)
    ends_word = is_space[:, None, None, _CONTEXT + 1 :] & (crop_width > 0.3 * target)
    rank = torch.arange(1, fits.shape[3] + 1, device=fits.device)
    last = (fits * (rank + len(rank) * ends_word)).argmax(3, keepdim=True)
    left, right, top, bottom, crop_width = (
        values.gather(3, last) for values in (left, right, top - above * height, bottom + below * height, crop_width)
    )
    tile_count = (crop_width / TILE_WIDTH).round().long().clamp(2, width // TILE_WIDTH)
    geometry = CropGeometry(left, right, top, bottom, tile_count, shear, tilt, curvature, perspective, is_inverted)
    return geometry, last.view(-1) + 1


def _draw_adjacent_rows(
    canvas: Tensor, x: Tensor, y: Tensor, glyphs: GlyphMetrics, is_in_line: Tensor, sampler: BatchSampler
) -> Tensor:
    """Return shifted copies of the line above and below itself, for some rows of the batch."""
    top = glyphs.top.where(is_in_line, BASELINE - 3 * EM // 4).amin(1).view(-1, 1, 1, 1)
    bottom = glyphs.bottom.where(is_in_line, BASELINE).amax(1).view(-1, 1, 1, 1)
    pitch = bottom - top + EM * sampler.sample_uniform(0.02, 0.35)
    shift = (pitch * (y < top) - pitch * (y > bottom)).float()
    is_visible = (sampler.sample_flags(0.22) & (shift > 0)) | (sampler.sample_flags(0.22) & (shift < 0))
    return sample_columns(canvas, x + shift * sampler.sample_uniform(-1.5, 1.5), y + shift, "zeros") * is_visible
