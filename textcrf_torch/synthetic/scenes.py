"""Scene text: signs in perspective, and vertical columns."""

from dataclasses import replace

from PIL import Image, ImageChops, ImageDraw

from .backgrounds import draw_panel
from .canvas import Canvas, build_homography, get_corners
from .clutter import generate_smooth_noise
from .sampler import RandomSampler
from .strings import CJK_SCRIPTS, SHAPED_SCRIPTS


def draw_sign(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw up to five lines in perspective, on a panel or directly on the background."""
    frame = canvas.image.size
    size = rng.sample_log_uniform(10, 48) if rng.sample_bool(0.75) else frame[1] * rng.sample_log_uniform(0.08, 0.5)
    sizes = [size * rng.choice((1, 1, rng.uniform(0.5, 1))) for _ in range(rng.choice((1, 1, 2, 2, 3, 5)))]
    sizes = sizes[: max(1, int(0.6 * frame[1] / size))]
    leading, margin = rng.uniform(1.1, 1.6), size * rng.uniform(0.2, 0.9)
    x, y = min(size * rng.uniform(1, 7), 0.42 * frame[0]), leading * sum(sizes) / 2
    radius = max(x, y) + margin
    degrees = rng.choices((rng.gauss(0, 4), rng.uniform(-45, 45), rng.uniform(-180, 180)), (5, 3, 2))[0]
    shear, tilt = rng.gauss(0, 0.1), (rng.uniform(-0.2, 0.2) / radius, rng.uniform(-0.12, 0.12) / radius)
    box = -x - margin, -y - margin, x + margin, y + margin
    extent = (
        abs(get_corners((-x, -y, x, y), build_homography((0, 0), degrees))).max(0).clip(0, (frame[0] / 2, frame[1] / 2))
    )
    homography = build_homography(
        (rng.uniform(extent[0], frame[0] - extent[0]), rng.uniform(extent[1], frame[1] - extent[1])),
        degrees,
        shear,
        tilt,
    )
    quad = get_corners(box, homography)
    if not canvas.is_free(quad):
        return
    if rng.sample_bool(0.8):
        background, draw = rng.sample_color(), ImageDraw.Draw(canvas.image, "RGBA")
        draw.polygon(quad.ravel().tolist(), (*background, rng.choice((255, 255, 215))))
        if rng.sample_bool(0.5):
            draw.line(
                [*quad.ravel(), *quad[0]],
                rng.sample_foreground(background),
                max(1, int(margin * rng.uniform(0.1, 0.4))),
            )
    else:
        background = canvas.get_mean_color(quad)
    side, top = rng.choice((0, 0.5, 0.5)), -y
    for index, size in enumerate(sizes):
        if index == 0 or size != sizes[index - 1]:
            font = rng.sample_style(size, background, 0.12)
        text = rng.sample_label(font) if rng.sample_bool(0.35) else rng.sample_words(font, 2, 4, 0.5)
        position = (2 * side - 1) * x, top + leading * size / 2
        canvas.draw_line(text[: int(5 * x / size) + 1].rstrip(), font.style, position, (side, 0.5), homography, 2 * x)
        top += leading * size


def draw_columns(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw one to three columns of unrotated characters."""
    width, height = canvas.image.size
    size, count = rng.sample_log_uniform(13, 56), rng.choice((1, 1, 2, 3))
    pitch, length = size * rng.uniform(1.5, 2.2), height * rng.uniform(0.35, 0.85)
    x, y = rng.uniform(0, max(0, width - count * pitch)), rng.uniform(0, height - length)
    box = x, y, x + count * pitch, y + length
    fill = draw_panel(canvas, rng, box) if rng.sample_bool(0.6) else None
    background = fill or canvas.get_mean_color(get_corners(box))
    # Columns are mostly East Asian, so those scripts are preferred among several samples.
    fonts = [rng.sample_style(size, background, 0.1 if fill else 0.5, rng.fonts.sample_script(rng)) for _ in range(4)]
    font = min(fonts, key=lambda font: (font.script in SHAPED_SCRIPTS, font.script not in CJK_SCRIPTS))
    if font.script in SHAPED_SCRIPTS:
        return
    style = replace(font.style, vertical=True, tracking=rng.uniform(0, 0.3) - 0.1 * (font.script not in CJK_SCRIPTS))
    for index in range(count):
        text = "".join(filter(str.isalnum, rng.sample_words(font, 2, 4, 1)))
        canvas.draw_line(
            text, style, (x + (index + 0.5) * pitch, y + size / 3), (0.5, 0), max_length=max(length - size / 2, 1)
        )


def apply_uneven_lighting(canvas: Canvas, rng: RandomSampler) -> None:
    """Multiply the image by a smooth field, sometimes with the hard edge of a shadow."""
    size, min_gain = canvas.image.size, rng.uniform(0.35, 0.9)
    gain = rng.choice((1, 1, 12))
    levels = [int(255 * (min_gain + (1 - min_gain) * min(max(0.6 + gain * (v / 255 - 0.5), 0), 1))) for v in range(256)]
    light = generate_smooth_noise(rng, size, rng.sample_log_uniform(100, 500)).point(levels)
    canvas.image = ImageChops.multiply(canvas.image, Image.merge("RGB", [light] * 3))
