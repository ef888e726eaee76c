"""Hard negatives: regular, sharp or stroke-like patterns that are not text."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from .canvas import Box, Canvas, Point, get_corners, render_gradient
from .glyphs import Color
from .sampler import RandomSampler

ICON_COUNT = 11


def draw_icon(canvas: Canvas, kind: int, center: Point, radius: float, color: Color) -> None:
    """Draw shape number ``kind`` of ``ICON_COUNT``, unless it would overlap text. The first four are bullets."""
    x, y, r = round(center[0]), round(center[1]), math.ceil(radius)
    if not canvas.is_free(get_corners((x - r, y - r, x + r, y + r))):
        return
    mask = Image.new("L", (60, 60))
    draw = ImageDraw.Draw(mask)
    if kind == 0:
        draw.ellipse((0, 0, 59, 59), 255)
    elif kind == 1:
        draw.rectangle((6, 6, 53, 53), 255)
    elif kind in (2, 3, 4):
        draw.regular_polygon((30, 30, 30), (3, 4, 6)[kind - 2], (270, 45, 0)[kind - 2], 255)
    elif kind == 5:
        star = [(30 - 18 * (i % 2)) * np.exp(1j * np.pi * (i / 5 - 0.5)) for i in range(10)]
        draw.polygon([(30 + z.real, 30 + z.imag) for z in star], 255)
    elif kind == 6:
        draw.polygon([(0, 23), (32, 23), (32, 6), (59, 30), (32, 54), (32, 37), (0, 37)], 255)
    elif kind == 7:
        draw.polygon([(30, 0), (59, 28), (50, 28), (50, 59), (10, 59), (10, 28), (0, 28)], 255)
        draw.rectangle((24, 38, 36, 59), 0)
    elif kind == 8:
        draw.ellipse((17, 0, 43, 26), 255)
        draw.pieslice((4, 30, 56, 88), 180, 360, 255)
    elif kind == 9:
        draw.rectangle((1, 10, 58, 50), None, 255, 4)
        draw.line((2, 11, 30, 34, 57, 11), 255, 4)
    else:
        for step in range(4):
            draw.rectangle((step * 15, 45 - step * 14, step * 15 + 9, 59), 255)
    canvas.image.paste(color, (x - r, y - r), mask.resize((2 * r, 2 * r), Image.Resampling.HAMMING))


def draw_icon_row(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw a row of identical or mixed icons at a random position."""
    x, y = (rng.uniform(0, side) for side in canvas.image.size)
    radius, kind, mixed = rng.sample_log_uniform(2, 18), rng.randrange(ICON_COUNT), rng.sample_bool(0.5)
    pitch, color = (
        radius * rng.uniform(2.3, 4),
        rng.sample_foreground(canvas.get_mean_color(get_corners((x, y - 9, x + 60, y + 9)))),
    )
    for index in range(rng.randint(1, 9)):
        draw_icon(canvas, rng.randrange(ICON_COUNT) if mixed else kind, (x + index * pitch, y), radius, color)


def draw_arrow(canvas: Canvas, start: Point, end: Point, color: Color, width: int) -> None:
    """Draw a straight arrow."""
    tip = complex(*end)
    back = (complex(*start) - tip) / max(math.dist(start, end), 1) * (5 + 2 * width)
    draw = ImageDraw.Draw(canvas.image)
    draw.line((start, end), color, width)
    draw.polygon([(z.real, z.imag) for z in (tip, tip + back * (1 + 0.45j), tip + back * (1 - 0.45j))], color)


def generate_smooth_noise(rng: RandomSampler, size: tuple[int, int], grain_size: float) -> Image.Image:
    """Return gray noise with blobs about ``grain_size`` pixels wide."""
    cells = rng.numpy.integers(0, 256, (int(size[1] / grain_size) + 2, int(size[0] / grain_size) + 2), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def _generate_foliage(rng: RandomSampler, size: tuple[int, int]) -> Image.Image:
    grain_size, level, gain = rng.sample_log_uniform(2.5, 16), rng.uniform(110, 165), rng.sample_log_uniform(1.5, 14)
    noise = Image.blend(
        generate_smooth_noise(rng, size, grain_size), generate_smooth_noise(rng, size, grain_size * 2.7), 0.4
    )
    ramp = np.arange(256) - level
    veins = rng.sample_bool(0.25)
    return noise.point((300 - abs(ramp) * 25 if veins else 128 + ramp * gain).clip(0, 255).astype(int).tolist())


def _generate_twigs(rng: RandomSampler, size: tuple[int, int]) -> Image.Image:
    mask = Image.new("L", size)
    draw, step, bend, width = (
        ImageDraw.Draw(mask),
        rng.sample_log_uniform(2, 14),
        rng.sample_log_uniform(0.05, 0.7),
        rng.randint(1, 4),
    )
    count = min(250, int(size[0] * size[1] / step**2 / rng.uniform(10, 50)) + 1)
    headings = rng.numpy.normal(0, bend, (count, 8)).cumsum(1) + rng.numpy.normal(
        1.57, rng.sample_log_uniform(0.2, 3), (count, 1)
    )
    paths = np.stack([np.cos(headings), np.sin(headings)], 2).cumsum(1) * step + rng.numpy.random((count, 1, 2)) * size
    for path in paths:
        draw.line(path.ravel().tolist(), rng.randint(140, 255), rng.randint(1, width))
    return mask


def _generate_lattice(rng: RandomSampler, size: tuple[int, int]) -> Image.Image:
    """Return a mask of bricks, windows, fences, stripes or dots: one repeated cell, in perspective."""
    kind = rng.choice(("bricks", "windows", "windows", "fence", "stripes", "dots", "mesh"))
    height = round(rng.sample_log_uniform(7, 44))
    width = round(height * (rng.uniform(1.8, 3.2) if kind == "bricks" else rng.uniform(0.6, 1.4)))
    height *= rng.randint(2, 4) if kind == "fence" else 1
    cell = Image.new("L", (48, 48))
    draw, gap = ImageDraw.Draw(cell), rng.randint(4, 13)
    if kind == "bricks":
        draw.rectangle((gap // 3, gap, 48, 48), 255)
    elif kind == "windows":
        draw.rounded_rectangle(
            (gap, gap, 48 - gap, 48), rng.choice((0, 0, 12)), 255, corners=(True, True, False, False)
        )
        for bar in rng.sample([(24, 0, 24, 48), (0, 26, 48, 26)], rng.randint(0, 2)):
            draw.line(bar, 0, 3)
    elif kind == "dots":
        draw.ellipse((gap, gap, 48 - gap, 48 - gap), 255)
    elif kind == "mesh":
        draw.line((24, 0, 48, 24, 24, 48, 0, 24, 24, 0), 255, gap // 2)
    else:
        draw.rectangle((0, 9 * (kind == "fence"), 2 * gap, 48), 255)
        if kind == "fence":
            draw.rectangle((0, 16, 48, 18), 255)
    side = int(math.hypot(*size))
    rows, columns = side // height + 1, side // width + 1
    tiles = np.tile(np.asarray(cell.resize((width, height), Image.Resampling.HAMMING)), (rows, columns))
    if kind in ("bricks", "windows"):
        light = rng.numpy.uniform(rng.uniform(0.1, 0.9), 1, (rows, 1, columns, 1)).astype(np.float32)
        tiles = (tiles.reshape(rows, height, columns, width) * light).astype(np.uint8).reshape(tiles.shape)
    if kind == "bricks":
        courses = tiles.reshape(rows, height, -1)
        courses[::2] = np.roll(courses[::2], width // 2, 2)
    degrees = rng.choice((0, rng.gauss(0, 6), rng.gauss(0, 6), rng.uniform(0, 180)))
    rotation = np.exp(1j * np.radians(degrees))
    quad = [
        complex(x * size[0], y * size[1]) * rotation * rng.uniform(0.42, 0.5)
        for x, y in ((-1, -1), (-1, 1), (1, 1), (1, -1))
    ]
    source = [side / 2 + value for z in quad for value in (z.real, z.imag)]
    return Image.fromarray(tiles).transform(size, Image.Transform.QUAD, source, Image.Resampling.BILINEAR)


def draw_texture(canvas: Canvas, rng: RandomSampler, box: Box | None = None) -> None:
    """Draw a pattern in ``box`` or at a random position, unless it would overlap text."""
    if box is None:
        width, height = (side * rng.sample_log_uniform(0.12, 0.7) for side in canvas.image.size)
        x, y = rng.uniform(0, canvas.image.width - width), rng.uniform(0, canvas.image.height - height)
        box = x, y, x + width, y + height
    left, top, right, bottom = map(int, box)
    size = right - left, bottom - top
    if min(size) < 2 or not canvas.is_free(get_corners(box)):
        return
    background = canvas.get_mean_color(get_corners(box))
    if rng.sample_bool(0.5):
        background = rng.jitter_color(background, 90)
        canvas.image.paste(render_gradient(size, background, rng.jitter_color(background, 40)), (left, top))
    mask = rng.choices((_generate_lattice, _generate_foliage, _generate_twigs), (6, 2, 1))[0](rng, size)
    color = rng.sample_foreground(background) if rng.sample_bool(0.7) else rng.jitter_color(background, 110)
    canvas.image.paste(color, (left, top), ImageOps.invert(mask) if rng.sample_bool(0.15) else mask)


def _draw_barcode(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw a linear or a matrix barcode on a white label."""
    shape = (1, rng.randint(30, 90)) if rng.sample_bool(0.5) else (rng.randint(15, 33),) * 2
    width = round(shape[1] * rng.uniform(1.2, 5))
    height = round(width * rng.uniform(0.15, 0.6)) if shape[0] == 1 else width
    modules = Image.fromarray(255 * rng.numpy.integers(0, 2, shape, np.uint8))
    label = ImageOps.expand(modules.resize((width, height), Image.Resampling.BOX), 6, 255)
    x, y = (rng.randrange(side) for side in canvas.image.size)
    if canvas.is_free(get_corners((x, y, x + label.width, y + label.height))):
        canvas.image.paste(label, (x, y))


def draw_clutter(canvas: Canvas, rng: RandomSampler, mean_count: float) -> None:
    """Draw a Poisson-distributed number of textures, barcodes and rows of icons."""
    for _ in range(rng.numpy.poisson(mean_count)):
        rng.choose_key({draw_texture: 70, draw_icon_row: 25, _draw_barcode: 5})(canvas, rng)
