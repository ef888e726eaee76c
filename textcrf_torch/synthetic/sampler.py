"""The random distributions that all layouts share."""

import colorsys
import math
from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from . import strings
from .fonts import FontCatalog, has_glyph
from .glyphs import Color, Rasterization, TextStyle

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
_RASTERIZATION_WEIGHTS: dict[Rasterization, float] = {"smooth": 62, "hinted": 27, "aliased": 11}


def compute_luma(color: Color) -> float:
    """Return the BT.601 gray level."""
    return 0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2]


def _clip_color(red: float, green: float, blue: float) -> Color:
    return int(min(max(red, 0), 255)), int(min(max(green, 0), 255)), int(min(max(blue, 0), 255))


class ScriptStyle(NamedTuple):
    """A text style, and a script that its font supports."""

    style: TextStyle
    script: str

    def with_style(self, **changes: object) -> "ScriptStyle":
        return self._replace(style=replace(self.style, **changes))  # type: ignore[arg-type]

    def filter_text(self, text: str) -> str:
        """Return ``text`` without the characters that the font lacks, or "" if no letter or digit remains."""
        text = " ".join("".join(character for character in text if has_glyph(self.style.font, character)).split())
        return text if any(character.isalnum() for character in text) else ""


class RandomSampler(Random):
    """A seeded generator of the sizes, colors, styles and strings of one image.

    Attributes:
        numpy: a generator for arrays, with a seed derived from ``seed``.
        palette: "any"; "monochrome" for black and white; or "equal_luma" for text that differs in chroma only.
    """

    def __init__(self, seed: int, fonts: FontCatalog) -> None:
        super().__init__(seed)
        self.numpy = np.random.default_rng(self.getrandbits(64))
        self.fonts = fonts
        self.palette = "any"
        self._main_script = fonts.sample_script(self)
        self._rasterization = self.choose_key(_RASTERIZATION_WEIGHTS)

    def sample_bool(self, probability: float) -> bool:
        return self.random() < probability

    def sample_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def choose_key[Key](self, weights: Mapping[Key, float]) -> Key:
        """Return a key of ``weights`` with a probability proportional to its value."""
        return self.choices(list(weights), list(weights.values()))[0]

    def sample_color(self) -> Color:
        """Return any color, with near-white and near-black as frequent as they are in graphics."""
        if self.palette == "monochrome":
            return WHITE if self.sample_bool(0.85) else BLACK
        white, black = ((0, 0.1), (0.88, 1)), ((0, 0.6), (0, 0.2))
        vivid, muted = ((0.6, 1), (0.4, 1)), ((0, 0.6), (0.25, 1))
        ranges = vivid if self.palette == "equal_luma" else self.choose_key({white: 3, black: 2, vivid: 3, muted: 2})
        saturation, value = (self.uniform(low, high) for low, high in ranges)
        return _clip_color(*(255 * level for level in colorsys.hsv_to_rgb(self.random(), saturation, value)))

    def jitter_color(self, color: Color, max_shift: float) -> Color:
        """Return a lighter or darker shade of ``color``."""
        shift = self.uniform(-max_shift, max_shift)
        return _clip_color(*(level + shift + self.uniform(-max_shift, max_shift) / 4 for level in color))

    def sample_foreground(self, background: Color) -> Color:
        """Return a legible color on ``background``: mostly high in contrast, sometimes faint or equal in luma."""
        luma = compute_luma(background)
        kind = self.choose_key({"faint": 7, "equal_luma": 4, "colored": 62, "monochrome": 27})
        if self.palette != "any":
            kind = self.palette
        if kind == "faint":
            shift = self.uniform(25, 70) * (1 if luma < self.uniform(70, 185) else -1)
            return _clip_color(*(level + shift for level in background))
        for _ in range(0 if kind == "monochrome" else 30):
            color = self.sample_color()
            if kind == "equal_luma":
                shift = luma - compute_luma(color) + self.gauss(0, 5)
                color = _clip_color(*(level + shift for level in color))
                if abs(compute_luma(color) - luma) < 15 and math.dist(color, background) > 120:
                    return color
            elif abs(compute_luma(color) - luma) > 80:
                return color
        return BLACK if luma > 128 else WHITE

    def sample_style(
        self, size: float, background: Color, effect_probability: float = 0.0, script: str | None = None
    ) -> ScriptStyle:
        """Return a style for text of ``size`` pixels on ``background``.

        Args:
            effect_probability: of each of a gradient fill, an outline or shadow, and extra letter spacing.
            script: by default the image's main script, or sometimes another.
        """
        script = script or (self._main_script if self.sample_bool(0.8) else self.fonts.sample_script(self))
        rasterization = self._rasterization if self.sample_bool(0.9) else "smooth"
        min_size = (7 if script == "latin" else 10) + 3 * (rasterization == "aliased")
        size = max(size, min_size, 12 * (self.palette == "equal_luma"))
        color = self.sample_foreground(background)
        style = TextStyle(size, self.fonts.sample_font(self, script), color, rasterization=rasterization)
        if script not in strings.SHAPED_SCRIPTS and self.sample_bool(0.15 + effect_probability):
            trackings = self.uniform(-0.08, -0.02), self.uniform(0.02, 0.2), self.sample_log_uniform(0.1, 0.9)
            style = replace(style, tracking=self.choice(trackings))
        if self.sample_bool(0.35) and (rasterization == "smooth" or size > 20):
            style = replace(style, stretch=self.sample_log_uniform(0.55 if size > 14 else 0.85, 1.35))
        if size > 15:
            if self.sample_bool(0.1):
                style = replace(style, embolden=self.uniform(0.008, 0.03))
            if self.sample_bool(effect_probability):
                style = replace(style, bottom_color=self.jitter_color(color, 80))
            if self.sample_bool(effect_probability):
                style = self.add_edge(style)
            elif size > 26 and self.sample_bool(effect_probability / 5):
                style = replace(style, dot_pitch=max(3, round(size / self.uniform(10, 16))), embolden=0.015)
        return ScriptStyle(style, script)

    def add_edge(self, style: TextStyle) -> TextStyle:
        """Return ``style`` with an outline, a shadow or both."""
        width = max(1, round(style.size * self.sample_log_uniform(0.02, 0.13)))
        has_outline = self.sample_bool(0.65)
        has_shadow = not has_outline or self.sample_bool(0.25)
        dark_edge = compute_luma(style.color) > 130 and self.sample_bool(0.8)
        return replace(
            style,
            outline=width * has_outline,
            shadow=width * has_shadow * self.sample_bool(0.85),
            shadow_blur=width * self.choice((0, 0.5, 1)) * has_shadow,
            edge_color=self.jitter_color((10, 10, 10), 20) if dark_edge else self.sample_foreground(style.color),
        )

    def sample_words(self, font: ScriptStyle, low: int, high: int, uppercase_probability: float = 0.25) -> str:
        """Return from ``low`` to ``high`` words that ``font`` supports."""
        text = strings.generate_phrase(self, font.script, self.randint(low, high))
        if self.sample_bool(uppercase_probability):
            return font.filter_text(text.upper())
        return font.filter_text(self.choice((text, text.title(), text[0].upper() + text[1:])))

    def sample_label(self, font: ScriptStyle) -> str:
        """Return one or two words, a number or a single character."""
        if self.sample_bool(0.3):
            return font.filter_text(strings.generate_token(self))
        return self.sample_words(font, 1, 2, 0.4)
