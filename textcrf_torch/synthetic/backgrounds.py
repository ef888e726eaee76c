"""Backgrounds for text: photos, gradients and panels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from .canvas import Box, Canvas, get_corners, render_gradient
from .clutter import generate_smooth_noise
from .glyphs import Color
from .sampler import BLACK, WHITE, RandomSampler


def sample_background(rng: RandomSampler, paths: Sequence[Path], size: tuple[int, int]) -> Image.Image:
    """Return a random crop of one of the photos in ``paths``, or noise and polygons if ``paths`` is empty."""
    if not paths:
        clouds = generate_smooth_noise(rng, size, rng.sample_log_uniform(30, 300))
        image = ImageOps.colorize(clouds, rng.sample_color(), rng.sample_color(), rng.sample_color())
        for _ in range(rng.randint(0, 8)):
            points = rng.numpy.uniform(-0.2, 1.2, (rng.randint(3, 5), 2)) * size
            ImageDraw.Draw(image, "RGBA").polygon(points.ravel().tolist(), (*rng.sample_color(), rng.randint(40, 200)))
        return image
    with Image.open(rng.choice(paths)) as file:
        image = file.convert("RGB")
    kind = rng.choose_key({"normal": 70, "close_up": 18, "detailed": 12})
    if kind == "detailed":  # Without these, text would always be sharper than the enlarged photo behind it.
        pixels = np.asarray(image.reduce(2))
        padding = [(0, max(length - side, 0)) for length, side in zip(size[::-1], pixels.shape, strict=False)]
        image = Image.fromarray(np.pad(pixels, [*padding, (0, 0)], "symmetric"))
    crop_fraction = {"normal": 1 - 0.5 * rng.random() ** 2, "close_up": rng.uniform(0.15, 0.5), "detailed": 1}[kind]
    zoom = min(image.width / size[0], image.height / size[1]) * crop_fraction
    width, height = max(1, int(size[0] * zoom)), max(1, int(size[1] * zoom))
    x, y = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    image = image.crop((x, y, x + width, y + height))
    if rng.sample_bool(0.6):  # Many stock photos are tinted and low in contrast.
        image = ImageOps.autocontrast(image)
    if rng.sample_bool(0.5):
        image = ImageOps.mirror(image)
    if rng.sample_bool(0.2):
        image = Image.merge("RGB", rng.sample(image.split(), 3))
    gamma, gains = (
        rng.sample_log_uniform(*(0.3, 2.6) if rng.sample_bool(0.3) else (0.7, 1.5)),
        [rng.uniform(0.85, 1.15) for _ in range(3)],
    )
    image = image.point([min(255, int(255 * gain * (level / 255) ** gamma)) for gain in gains for level in range(256)])
    return image.resize(size, Image.Resampling.BILINEAR)


def fill_background(canvas: Canvas, rng: RandomSampler, white_probability: float) -> Color:
    """Fill the canvas with near-white or with a random color, and return that color."""
    background = (
        rng.jitter_color(WHITE, 12)
        if rng.sample_bool(white_probability) and rng.palette != "equal_luma"
        else rng.sample_color()
    )
    canvas.image = render_gradient(canvas.image.size, background, rng.jitter_color(background, rng.choice((0, 0, 35))))
    return background


def draw_letterbox(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw black bars at the top and the bottom, or at the left and the right."""
    (width, height), fraction = canvas.image.size, rng.uniform(0.05, 0.2)
    x, y = (0, round(height * fraction)) if rng.sample_bool(0.8) else (round(width * fraction), 0)
    canvas.image = ImageOps.expand(canvas.image.crop((x, y, width - x, height - y)), (x, y), BLACK)


def draw_panel(canvas: Canvas, rng: RandomSampler, box: Box, color: Color | None = None) -> Color | None:
    """Draw a solid, shaded or translucent panel; return its mean color, or ``None`` if it would overlap text."""
    left, top, right, bottom = map(round, box)
    if min(right - left, bottom - top) < 4 or not canvas.is_free(get_corners(box)):
        return None
    color, size = color or rng.sample_color(), (right - left, bottom - top)
    mask = Image.new("L", size)
    radius, opacity = (
        rng.choice((0, 0, min(min(size) // 2 - 1, rng.randint(3, 14)))),
        rng.choice((255, 255, rng.randint(150, 240))),
    )
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, size[0] - 1, size[1] - 1), radius, opacity)
    canvas.image.paste(render_gradient(size, color, rng.jitter_color(color, rng.choice((0, 50)))), (left, top), mask)
    if rng.sample_bool(0.2):
        ImageDraw.Draw(canvas.image).rounded_rectangle(
            (left, top, right, bottom), radius, None, rng.sample_color(), rng.randint(1, 2)
        )
    return canvas.get_mean_color(get_corners(box))
