"""Short text without context, and the captions of phone video and sports."""

from dataclasses import replace
from string import ascii_letters, ascii_uppercase, digits

from PIL import ImageDraw

from . import strings
from .backgrounds import draw_panel, fill_background
from .canvas import IDENTITY, Canvas, build_homography, get_corners
from .pictograms import draw_pictogram
from .sampler import RandomSampler, ScriptStyle


def _sample_short_text(rng: RandomSampler, font: ScriptStyle) -> tuple[str, ScriptStyle]:
    """Return a single character, a short number or a widely spaced word, with its style."""
    kind = rng.random()
    if kind < 0.55:
        character = rng.sample_words(font, 1, 1)[:1] if font.script in strings.CJK_SCRIPTS else ""
        return character or font.filter_text(
            rng.choice(rng.choice((digits, digits, ascii_uppercase, ascii_uppercase, ascii_letters)))
        ), font
    if kind < 0.8 or font.script in strings.SHAPED_SCRIPTS:
        return font.filter_text(strings.generate_number(rng)), font
    return rng.sample_words(font, 1, 2, 0.7), font.with_style(tracking=rng.uniform(0.4, 1.2))


def draw_tokens(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw isolated short texts, some on badges, among pictograms of the same colors."""
    if rng.sample_bool(0.7):
        fill_background(canvas, rng, 0.5)
    draw = ImageDraw.Draw(canvas.image)
    for _ in range(rng.randint(3, 14)):
        x, y = (rng.uniform(0.05, 0.95) * side for side in canvas.image.size)
        size = rng.sample_log_uniform(9, 40) if rng.sample_bool(0.8) else rng.sample_log_uniform(40, 150)
        clearance = get_corners((x - 2 * size, y - size, x + 2 * size, y + size))
        if not canvas.is_free(clearance):
            continue
        font = rng.sample_style(size, canvas.get_mean_color(clearance), 0.05)
        text, font = _sample_short_text(rng, font)
        half = size * (0.3 * len(text) + rng.uniform(0.3, 0.6)), size * rng.uniform(0.6, 0.9)
        if len(text) < 4 and rng.sample_bool(0.3):
            fill, shape = rng.sample_color(), rng.choice((draw.ellipse, draw.rectangle))
            shape(
                (x - half[0], y - half[1], x + half[0], y + half[1]),
                fill,
                rng.sample_foreground(fill),
                rng.randint(0, 2),
            )
            font = font.with_style(color=rng.sample_foreground(fill))
        if rng.sample_bool(0.25):
            draw_pictogram(canvas, rng, (x, y), size * 0.45, font.style.color)
        else:
            canvas.draw_line(text, font.style, (x, y), (0.5, 0.5), max_length=1.9 * min(x, canvas.image.width - x))


def draw_stickers(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw tight stacks of lines, outlined or on panels, with adjacent pictograms."""
    width, height = canvas.image.size
    for _ in range(rng.randint(3, 7)):
        size, x, y = rng.sample_log_uniform(10, 56), rng.uniform(0.1, 0.9) * width, rng.uniform(0.02, 0.9) * height
        half, count = min(size * rng.uniform(1, 8), x, width - x), rng.choice((1, 1, 2, 2, 3))
        box = x - half, y - 0.2 * size, x + half, y + size * (1.1 * count + 0.1)
        fill = draw_panel(canvas, rng, box) if rng.sample_bool(0.5) else None
        shear = -rng.uniform(0.1, 0.4) if rng.sample_bool(0.3) else 0
        degrees = rng.gauss(0, 8) if rng.sample_bool(0.15) else 0
        homography = build_homography((x, y), degrees, shear) if shear or degrees else IDENTITY
        x, y = (x, y) if homography is IDENTITY else (0, 0)
        for index in range(count):
            if index == 0 or rng.sample_bool(0.4):
                font = rng.sample_style(
                    size * rng.uniform(0.6, 1), fill or canvas.get_mean_color(get_corners(box)), 0.1
                )
                style = (
                    font.style
                    if fill or rng.sample_bool(0.3)
                    else rng.add_edge(replace(font.style, color=rng.sample_color()))
                )
            text = rng.sample_label(font) if half < 3 * size else rng.sample_words(font, 2, 7, 0.5)
            if not (line := canvas.draw_line(text, style, (x, y), (0.5, 0), homography, 1.85 * half)):
                break
            y, radius = line[3] + 1 + style.outline + size * rng.uniform(0, 0.3), 0.55 * (line[3] - line[1])
            if rng.sample_bool(0.35):
                gap = radius * rng.uniform(1.3, 2) + 1
                side = rng.choice((line[0] - gap, line[2] + gap))
                center = get_corners((side, line[1], side, line[3]), homography).mean(0)
                draw_pictogram(canvas, rng, tuple(center), radius, style.color)
