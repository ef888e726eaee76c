"""Measure recall on easy text while one trait varies at a time.

python benchmarks/robustness.py

The images are drawn with Pillow directly, not with the training renderer, in font families kept out of training. A line
counts as recalled if the coverage measure finds it and no detection merges it with another line.
"""

import argparse
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import shapely
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from textcrf_torch import TextDetector
from textcrf_torch.metrics import judge_lines
from textcrf_torch.synthetic import find_system_fonts

Color = tuple[int, int, int]
SIZE = 480, 320
WORDS = """harbor market ferry storm coast road winter morning station council report budget river bridge school
doctor museum garden player season ticket window kitchen yellow quickly between number people evening""".split()
FONT_NAMES = "Carlito-Regular", "P052-Roman", "Loma", "wqy-microhei", "Carlito-Bold"
BLACK, WHITE = (0, 0, 0), (255, 255, 255)


@dataclass(frozen=True)
class Trait:
    """The settings of one condition. The defaults are anti-aliased black 20 px text on white."""

    size: int = 20
    foreground: Color = BLACK
    background: Color = WHITE
    antialias: bool = True
    stroke_width: int = 0
    stroke_color: Color | None = None
    spacing: float = 0.0  # Between characters, in ems.
    layout: str = "rows"  # Or "characters", "table" or "columns".
    boxed: bool = False
    texture_amplitude: int = 0  # Of background noise, in gray levels.
    letterbox: bool = False
    degrees: float = 0.0
    degrade: Callable[[Image.Image], Image.Image] | None = None


def compress_jpeg(image: Image.Image) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=15)
    return Image.open(file)


def binarize_scan(image: Image.Image, dither: Image.Dither) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(0.4)).convert("1", dither=dither).convert("RGB")


def add_subpixel_fringes(image: Image.Image) -> Image.Image:
    channels = [
        channel.transform(
            image.size, Image.Transform.AFFINE, (1, 0, shift, 0, 1, 0), Image.Resampling.BILINEAR, fillcolor=255
        )
        for channel, shift in zip(image.split(), (-1 / 3, 0, 1 / 3), strict=True)
    ]
    return Image.merge("RGB", channels)


def shift_odd_rows(image: Image.Image) -> Image.Image:
    pixels = np.array(image)
    pixels[1::2] = np.roll(pixels[1::2], 3, 1)
    return Image.fromarray(pixels)


def add_noise(image: Image.Image) -> Image.Image:
    noise = np.random.default_rng(0).normal(0, 20, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


TRAITS = {
    "baseline": Trait(),
    **{f"size {size} px": Trait(size=size) for size in (7, 8, 10, 14, 48, 120)},
    **{f"aliased {size} px": Trait(size=size, antialias=False) for size in (12, 28)},
    "aliased, white on black": Trait(foreground=WHITE, background=BLACK, antialias=False),
    "1-bit scan": Trait(size=24, degrade=partial(binarize_scan, dither=Image.Dither.NONE)),
    "dithered scan": Trait(
        size=24, background=(235, 235, 235), degrade=partial(binarize_scan, dither=Image.Dither.FLOYDSTEINBERG)
    ),
    "subpixel fringes": Trait(size=13, degrade=add_subpixel_fringes),
    "heavy weight": Trait(size=28, stroke_width=1),
    "white on black": Trait(foreground=WHITE, background=BLACK),
    "low contrast": Trait(foreground=(150, 150, 150), background=(185, 185, 185)),
    **{f"equal luma {size} px": Trait(size, (230, 40, 40), (20, 150, 25)) for size in (14, 20, 40)},
    **{f"spacing {spacing} em": Trait(spacing=spacing) for spacing in (-0.06, 0.4, 0.9)},
    **{f"lone characters {size} px": Trait(size=size, layout="characters") for size in (12, 32)},
    "digit table": Trait(size=14, layout="table"),
    "ruled digit table": Trait(size=14, layout="table", boxed=True),
    "1 em gutter": Trait(size=16, layout="columns"),
    "boxed": Trait(boxed=True),
    "outlined": Trait(28, WHITE, (120, 140, 160), stroke_width=2, stroke_color=BLACK),
    "hollow": Trait(36, WHITE, stroke_width=1, stroke_color=BLACK),
    "bright texture": Trait(28, WHITE, (185, 185, 175), texture_amplitude=40),
    "interlaced": Trait(size=24, degrade=shift_odd_rows),
    "letterbox edge": Trait(24, WHITE, (130, 140, 150), letterbox=True),
    "JPEG quality 15": Trait(degrade=compress_jpeg),
    "blur": Trait(degrade=lambda image: image.filter(ImageFilter.GaussianBlur(1.5))),
    "noise": Trait(degrade=add_noise),
    **{f"rotated {degrees}": Trait(degrees=degrees) for degrees in (10, 45, 90, 180, 270)},
}


def sample_phrase(rng: Random, measure_width: Callable[[str], float], max_width: float) -> str:
    """Return as many random words as fit in ``max_width`` pixels, and at least one."""
    text = rng.choice(WORDS).title()
    while measure_width(longer := f"{text} {rng.choice(WORDS)}") < max_width:
        text = longer
    return text


def plan_lines(trait: Trait, font: ImageFont.FreeTypeFont, rng: Random) -> list[tuple[str, float, float, str]]:
    """Return the text, the x and y of the anchor, and Pillow's anchor code for each line."""
    size, (width, height) = trait.size, SIZE

    def measure_width(text: str) -> float:
        return font.getlength(text) + trait.spacing * size * len(text)

    if trait.layout == "characters":
        positions = [(x + rng.randint(-20, 20), y + rng.randint(-20, 20)) for x in (80, 240, 400) for y in (80, 240)]
        return [(rng.choice("0123456789ABCDEFGHKMNPRSTWYZ"), x, y, "mm") for x, y in positions]
    if trait.layout == "table":
        positions = [(60 + 4 * size * column, 60 + 2 * size * row) for row in range(4) for column in range(5)]
        return [(str(rng.randrange(rng.choice((10, 10, 100)))), x, y, "mm") for x, y in positions]
    if trait.layout == "columns":  # Both columns are flush with the gutter.
        sides = (width / 2 - size / 2, "rm"), (width / 2 + size / 2, "lm")
        rows = [60 + 1.4 * size * row for row in range(6)]
        return [(sample_phrase(rng, measure_width, 200), x, y, anchor) for y in rows for x, anchor in sides]
    row_count = min(4, height // (2 * size))
    rows = [height / 2 + (row - (row_count - 1) / 2) * 2 * size for row in range(row_count)]
    if trait.letterbox:
        rows = [50, height - 50]
    max_width = 220 if trait.degrees else min(420, 24 * size)
    return [(sample_phrase(rng, measure_width, max_width), width / 2, y, "mm") for y in rows]


def draw_background(trait: Trait, rng: Random) -> Image.Image:
    noise = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, (SIZE[1] // 6, SIZE[0] // 6), np.uint8)
    texture = np.asarray(Image.fromarray(noise).resize(SIZE, Image.Resampling.BICUBIC))[..., None] / 127.5 - 1
    pixels = (trait.background + trait.texture_amplitude * texture).astype(np.uint8)
    if trait.letterbox:
        pixels[:50] = pixels[-50:] = 0
    return Image.fromarray(pixels)


def render_image(trait: Trait, font_path: Path | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return an ``(H,W,3)`` image and the ``(L,4,2)`` quads of its lines."""
    rng = Random(seed)
    font = ImageFont.truetype(font_path, trait.size) if font_path else ImageFont.load_default(trait.size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    image, quads = draw_background(trait, rng), []
    for text, x, y, anchor in plan_lines(trait, font, rng):
        pieces = [(text, x)]
        if trait.spacing:
            advances = np.array([font.getlength(character) + trait.spacing * trait.size for character in text])
            pieces = list(zip(text, x - advances.sum() / 2 + advances.cumsum() - advances / 2, strict=True))
        mask = Image.new("L", SIZE)
        for layer, fill, stroke_fill in ((image, trait.foreground, trait.stroke_color), (mask, 255, None)):
            draw = ImageDraw.Draw(layer)
            draw.fontmode = "L" if trait.antialias else "1"
            for piece, piece_x in pieces:
                draw.text(
                    (piece_x, y), piece, fill, font, anchor, stroke_width=trait.stroke_width, stroke_fill=stroke_fill
                )
        left, top, right, bottom = mask.point(lambda level: 255 * (level > 48)).getbbox() or (0, 0, 0, 0)
        quads.append([(left, top), (right, top), (right, bottom), (left, bottom)])
        if trait.boxed:
            cell = x - 2 * trait.size, y - trait.size, x + 2 * trait.size, y + trait.size
            box = cell if trait.layout == "table" else (left - 4, top - 4, right + 3, bottom + 3)
            ImageDraw.Draw(image).rectangle(box, outline=trait.foreground)
    image = image.rotate(trait.degrees, Image.Resampling.BICUBIC, fillcolor=trait.background)
    cos, sin, center = np.cos(np.radians(trait.degrees)), np.sin(np.radians(trait.degrees)), np.array(SIZE) / 2
    rotated_quads = (np.array(quads) - center) @ np.array([[cos, -sin], [sin, cos]]) + center
    return np.array(trait.degrade(image) if trait.degrade else image), rotated_quads.astype(np.float32)


@torch.no_grad()
def measure_trait(detector: TextDetector, trait: Trait, fonts: list[Path | None], seeds: range) -> tuple[int, int, int]:
    """Return the numbers of recalled lines, of lines and of false positives."""
    recalled_count = line_count = false_positive_count = 0
    for seed in seeds:
        image, quads = render_image(trait, fonts[seed % len(fonts)], seed)
        detected = detector(torch.from_numpy(image).permute(2, 0, 1))[0].quads
        recalled, _, _, false_positives, _ = judge_lines(detected, {"quads": torch.from_numpy(quads)})
        labels = shapely.polygons(quads)
        intersections = shapely.intersection(shapely.polygons(detected.numpy())[:, None], labels)
        overlapping = shapely.area(intersections) > 0.3 * shapely.area(labels)
        merged = overlapping[overlapping.sum(1) > 1].any(0)
        recalled_count += int((recalled.numpy() & ~merged).sum())
        line_count += len(quads)
        false_positive_count += int(false_positives.sum())
    return recalled_count, line_count, false_positive_count


def get_fonts() -> list[Path | None]:
    """Return the installed fonts of ``FONT_NAMES``, and ``None`` for Pillow's font."""
    return [None, *(path for path in find_system_fonts(held_out=True) if path.stem in FONT_NAMES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default")
    parser.add_argument("--images", type=int, default=30, help="the number of images for each trait")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first image")
    args = parser.parse_args()
    detector, fonts = TextDetector.pretrained(args.model), get_fonts()
    for name, trait in TRAITS.items():
        seeds = range(args.seed, args.seed + args.images)
        recalled_count, line_count, false_positive_count = measure_trait(detector, trait, fonts, seeds)
        recall = recalled_count / line_count
        print(f"{name}: recall {recall:.1%} of {line_count} lines, {false_positive_count} false positives", flush=True)


if __name__ == "__main__":
    main()
