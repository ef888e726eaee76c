"""Composition of a background, clutter, a text layout and degradation into a sample."""

from collections.abc import Sequence
from pathlib import Path

from . import captions, documents, overlays, scenes
from .backgrounds import draw_letterbox, sample_background
from .canvas import Canvas, Sample
from .clutter import draw_clutter, draw_icon_row
from .degradation import binarize_image, degrade_image
from .fonts import FontCatalog, find_system_fonts
from .pictograms import draw_pictograms
from .sampler import RandomSampler

_OVERLAY_LAYOUTS = {
    "subtitles": overlays.draw_subtitles,
    "ticker": overlays.draw_ticker,
    "lower_third": overlays.draw_lower_third,
    "score_bug": overlays.draw_score_bug,
    "watermark": overlays.draw_watermark,
    "title": overlays.draw_title,
}
_OVERLAY_WEIGHTS = {"subtitles": 4, "ticker": 2, "lower_third": 2, "score_bug": 1.5, "watermark": 3, "title": 1}
_DOCUMENT_LAYOUTS = {
    "slide": documents.draw_slide,
    "banner": documents.draw_banner,
    "page": documents.draw_page,
    "spreadsheet": documents.draw_spreadsheet,
    "tokens": captions.draw_tokens,
    "stickers": captions.draw_stickers,
}
_STYLE_WEIGHTS: dict[str, float] = {
    "overlay": 21,
    "subtitles": 5,
    "title": 4,
    "slide": 12,
    "banner": 8,
    "page": 10,
    "spreadsheet": 3,
    "tokens": 12,
    "stickers": 9,
    "scene": 16,
    "vertical": 3,
    "no_text": 5,
}
STYLES = tuple(_STYLE_WEIGHTS | _OVERLAY_WEIGHTS)
_DOCUMENT_PALETTE_WEIGHTS: dict[str, float] = {"any": 80, "monochrome": 15, "equal_luma": 5}
_MIN_SIDE = 64


def _compose_document(canvas: Canvas, rng: RandomSampler, style: str) -> None:
    rng.palette = rng.choose_key(_DOCUMENT_PALETTE_WEIGHTS)
    _DOCUMENT_LAYOUTS[style](canvas, rng)
    if rng.sample_bool(0.4):
        draw_icon_row(canvas, rng)
    draw_pictograms(canvas, rng, 1.5)


def _compose_overlay(canvas: Canvas, rng: RandomSampler, style: str) -> None:
    draw_clutter(canvas, rng, 0.8)
    if rng.sample_bool(0.12):
        draw_letterbox(canvas, rng)
    names = [rng.choose_key(_OVERLAY_WEIGHTS) for _ in range(rng.randint(2, 5))] if style == "overlay" else [style]
    for name in names:
        _OVERLAY_LAYOUTS[name](canvas, rng)


def _compose_scene(canvas: Canvas, rng: RandomSampler, style: str) -> None:
    draw_clutter(canvas, rng, {"no_text": 7, "scene": 2.5, "vertical": 0.8}[style])
    for _ in range(0 if style == "no_text" else rng.randint(3, 9)):
        (scenes.draw_sign if style == "scene" else scenes.draw_columns)(canvas, rng)
    draw_pictograms(canvas, rng, 1)
    if rng.sample_bool(0.6):
        scenes.apply_uneven_lighting(canvas, rng)


class Renderer:
    """A generator of labelled images.

    Args:
        backgrounds: photos without text. If empty, backgrounds are generated.
        fonts: by default ``system_fonts()``. If empty, Pillow's bundled font draws Latin text only.
        size: the width and height of the images, each at least 64 pixels.
    """

    def __init__(
        self, backgrounds: Sequence[Path] = (), fonts: Sequence[Path] | None = None, size: tuple[int, int] = (640, 480)
    ) -> None:
        if min(size) < _MIN_SIDE:
            raise ValueError(f"Expected a width and height of at least {_MIN_SIDE} pixels; got size={size}.")
        self.backgrounds = list(backgrounds)
        self.size = size
        self._fonts = FontCatalog(find_system_fonts() if fonts is None else fonts)

    def __call__(self, seed: int, style: str | None = None) -> Sample:
        """Return the sample for ``seed``, in one of ``STYLES`` or a random one. "overlay" mixes the video overlays."""
        if style is not None and style not in STYLES:
            raise ValueError(f"Expected a style in {STYLES}; got style={style!r}.")
        rng = RandomSampler(int(seed), self._fonts)
        style = style or rng.choose_key(_STYLE_WEIGHTS)
        canvas = Canvas(sample_background(rng, self.backgrounds, self.size))
        if style in _DOCUMENT_LAYOUTS:
            _compose_document(canvas, rng, style)
        elif style == "overlay" or style in _OVERLAY_LAYOUTS:
            _compose_overlay(canvas, rng, style)
        else:
            _compose_scene(canvas, rng, style)
        min_font_size = canvas.min_font_size or rng.sample_log_uniform(8, 30)
        if rng.palette == "monochrome" and min_font_size > 9 and rng.sample_bool(0.65):
            canvas.image = binarize_image(canvas.image, rng, min_font_size)
        elif rng.sample_bool(0.65 if style in _DOCUMENT_LAYOUTS else 0.9):  # The rest are as clean as screenshots.
            canvas.image = degrade_image(canvas.image, rng, min_font_size)
        return canvas.to_sample()
