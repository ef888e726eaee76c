"""Rasterization of a string into coverage masks for its glyphs, outline and shadow."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from .fonts import load_font

Color = tuple[int, int, int]
Rasterization = Literal["smooth", "hinted", "aliased"]

_MAX_SUPERSAMPLED_SIZE = 20


@dataclass(frozen=True)
class TextStyle:
    """The appearance of a line. Lengths are in pixels unless stated."""

    size: float = 24  # Of the em.
    font: Path | None = None  # None selects Pillow's bundled font.
    color: Color = (255, 255, 255)
    bottom_color: Color | None = None  # Makes the fill a vertical gradient.
    opacity: float = 1.0
    outline: int = 0
    shadow: int = 0  # The offset down and to the right.
    shadow_blur: float = 0.0
    edge_color: Color = (0, 0, 0)  # Of the outline and the shadow.
    tracking: float = 0.0  # Added between characters, in ems. A non-zero value disables kerning and shaping.
    stretch: float = 1.0  # Scales the width.
    vertical: bool = False  # Stacks unrotated characters in a column.
    # "smooth" supersamples small text, as in video; "hinted" matches screenshots; "aliased" has 1-bit coverage.
    rasterization: Rasterization = "smooth"
    embolden: float = 0.0  # Added to each side of a stroke, in ems.
    dot_pitch: int = 0  # A non-zero value draws the glyphs as a dot matrix.


class _GlyphRun(NamedTuple):
    coverage: np.ndarray
    left: int  # The offset of `coverage` from the origin on the baseline.
    top: int
    advance: float


@lru_cache(maxsize=1024)
def _rasterize_run(path: Path | None, size: int, text: str, stroke_width: float, font_mode: str) -> _GlyphRun:
    font = load_font(path, size)
    left, top, right, bottom = map(int, font.getbbox(text, font_mode, stroke_width=stroke_width, anchor="ls"))
    mask = Image.new("L", (right - left + 1, bottom - top + 1))
    draw = ImageDraw.Draw(mask)
    draw.fontmode = font_mode
    draw.text((-left, -top), text, 255, font, anchor="ls", stroke_width=stroke_width)
    return _GlyphRun(np.asarray(mask), left, top, font.getlength(text, font_mode) if len(text) == 1 else 0)


def _apply_dot_matrix(coverage: Image.Image, pitch: int) -> Image.Image:
    cells = np.asarray(coverage.reduce(pitch)) > 100
    dot = Image.new("L", (pitch, pitch))
    ImageDraw.Draw(dot).rounded_rectangle((0, 0, pitch - 2, pitch - 2), pitch // 3, 255)
    return Image.fromarray(np.kron(cells, np.asarray(dot)))


def rasterize_glyphs(text: str, style: TextStyle) -> Image.Image | None:
    """Return the glyph coverage as a gray image cropped to its bounding box, or ``None`` if ``text`` is blank."""
    supersampled = style.size < _MAX_SUPERSAMPLED_SIZE and style.rasterization == "smooth"
    aliased = style.rasterization == "aliased"
    size = round(style.size * 2 if supersampled else style.size)
    placements, position = [], 0.0
    for piece in text if style.tracking or style.vertical else [text]:
        run = _rasterize_run(style.font, size, piece, style.embolden * size, "1" if aliased else "L")
        x, y = (run.left - run.advance / 2, run.top + position) if style.vertical else (run.left + position, run.top)
        placements.append((run.coverage, round(x), round(y)))
        position += (size if style.vertical else run.advance) + style.tracking * size
    if not placements:
        return None
    left, top = min(x for _, x, _ in placements), min(y for _, _, y in placements)
    right = max(x + mask.shape[1] for mask, x, _ in placements)
    bottom = max(y + mask.shape[0] for mask, _, y in placements)
    line = np.zeros((bottom - top, right - left), np.uint8)
    for mask, x, y in placements:
        window = line[y - top : y - top + mask.shape[0], x - left : x - left + mask.shape[1]]
        np.maximum(window, mask, out=window)
    image = Image.fromarray(line)
    if (box := image.getbbox()) is None:
        return None
    image = image.crop(box)
    if supersampled or style.stretch != 1:
        scale = style.size / size
        output_size = max(1, round(image.width * scale * style.stretch)), max(1, round(image.height * scale))
        image = image.resize(output_size, Image.Resampling.NEAREST if aliased else Image.Resampling.HAMMING)
    if style.dot_pitch:
        image = _apply_dot_matrix(image, style.dot_pitch)
    return image.crop(box) if (box := image.getbbox()) else None


def compute_edge_margin(style: TextStyle) -> int:
    """Return the number of pixels by which the outline and the shadow can extend past the glyphs."""
    return style.outline + style.shadow + int(3 * style.shadow_blur) + 1


def rasterize_edge(glyphs: Image.Image, style: TextStyle) -> Image.Image:
    """Return the coverage of the outline and the shadow of ``glyphs``, which are padded by ``compute_edge_margin``."""
    source = np.asarray(glyphs)
    edge = source.copy() if style.outline else np.zeros_like(source)
    # Dilate by a disk, approximated as the maximum over two rings of shifts.
    ring = np.exp(2j * np.pi * np.arange(16) / 16) * style.outline
    for dy, dx in {(round(z.imag), round(z.real)) for z in (*ring, *ring[::2] / 2)} - {(0, 0)}:
        np.maximum(edge, np.roll(source, (dy, dx), (0, 1)), out=edge)
    if style.shadow or style.shadow_blur:
        shadow = Image.fromarray(np.roll(np.maximum(edge, source), (style.shadow, style.shadow), (0, 1)))
        edge = np.maximum(edge, np.asarray(shadow.filter(ImageFilter.GaussianBlur(style.shadow_blur))))
    return Image.fromarray(edge)
