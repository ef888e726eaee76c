"""Emoji, dingbats and arrows, as substitutes for the logos and clip art next to real text."""

from functools import lru_cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from .canvas import Canvas, Point, get_corners
from .clutter import ICON_COUNT, draw_icon
from .fonts import load_font
from .glyphs import Color
from .sampler import RandomSampler

_SIZE = 109  # The only size that Noto Color Emoji has.
# Code point ranges without letters or digits.
_EMOJI = [*range(0x1F300, 0x1F4A0), *range(0x1F4B8, 0x1F4DA), *range(0x1F600, 0x1F650), *range(0x1F680, 0x1F6BD)]
_DINGBATS = [*range(0x2190, 0x21F0), *range(0x25A0, 0x25CB), *range(0x2600, 0x263C), *range(0x2701, 0x2753)]


@lru_cache(maxsize=4096)
def _rasterize_symbol(font: Path, code: int) -> Image.Image | None:
    """Return the character in RGBA, cropped to its bounding box, or ``None`` if the font lacks it."""
    drawn, missing = (Image.new("RGBA", (2 * _SIZE, 2 * _SIZE)) for _ in range(2))
    for image, character in ((drawn, chr(code)), (missing, "\U0010ffff")):
        ImageDraw.Draw(image).text(
            (_SIZE // 4, _SIZE // 4), character, "black", load_font(font, _SIZE), embedded_color=True
        )
    return None if drawn == missing or not drawn.getbbox() else drawn.crop(drawn.getbbox())


def draw_pictogram(canvas: Canvas, rng: RandomSampler, center: Point, radius: float, color: Color) -> None:
    """Draw a symbol, in its embedded colors if it has any, unless it would overlap text."""
    x, y, r = round(center[0]), round(center[1]), max(round(radius), 2)
    font = rng.choice(rng.fonts.symbol_fonts) if rng.fonts.symbol_fonts else None
    symbol = _rasterize_symbol(font, rng.choice(rng.choice((_EMOJI, _EMOJI, _DINGBATS)))) if font else None
    if symbol is None:
        draw_icon(canvas, rng.randrange(ICON_COUNT), center, radius, color)
    elif canvas.is_free(get_corners((x - r, y - r, x + r, y + r))):
        symbol = ImageOps.pad(symbol, (2 * r, 2 * r), Image.Resampling.HAMMING)
        colored = symbol.convert("RGB").getbbox() is not None
        canvas.image.paste(symbol if colored else color, (x - r, y - r), symbol.getchannel("A"))


def draw_pictograms(canvas: Canvas, rng: RandomSampler, mean_count: float) -> None:
    """Draw a Poisson-distributed number of pictograms or short rows of them."""
    for _ in range(rng.numpy.poisson(mean_count)):
        x, y = (rng.uniform(0, side) for side in canvas.image.size)
        radius, color = (
            rng.sample_log_uniform(4, 45),
            rng.sample_foreground(canvas.get_mean_color(get_corners((x - 9, y - 9, x + 9, y + 9)))),
        )
        pitch = radius * rng.uniform(2.2, 3.5)
        for index in range(rng.choice((1, 1, 1, 2, 3, 5))):
            draw_pictogram(canvas, rng, (x + index * pitch, y), radius, color)
