"""Slides, web banners and pages."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from . import strings
from .backgrounds import draw_panel, fill_background
from .canvas import Box, Canvas, build_homography, get_corners
from .clutter import draw_arrow, draw_icon, draw_texture
from .glyphs import Color
from .pictograms import draw_pictogram
from .sampler import BLACK, WHITE, RandomSampler, ScriptStyle, compute_luma


def _sample_body_style(rng: RandomSampler, size: float, background: Color, script: str | None = None) -> ScriptStyle:
    font = rng.sample_style(size, background, script=script)
    # Non-zero tracking composes lines from cached glyphs, which is much faster for body text.
    tracking = 0 if font.script in strings.SHAPED_SCRIPTS else rng.uniform(-0.03, 0.04)
    return font.with_style(tracking=tracking, embolden=0)


def _draw_paragraphs(canvas: Canvas, rng: RandomSampler, box: Box, font: ScriptStyle, alignment: float) -> None:
    """Fill ``box`` with body text. ``alignment`` is 0 for flush left and 1 for flush right."""
    left, y, right, bottom = box
    size, leading = font.style.size, rng.uniform(1.02, 1.5) + 0.25 * (font.script in strings.SHAPED_SCRIPTS)
    word_count = int((right - left) / size / 2) + 2
    while y + size < bottom:
        last = rng.sample_bool(0.15)
        max_length = (right - left) * (rng.uniform(0.15, 0.9) if last else 1)
        line = canvas.draw_line(
            rng.sample_words(font, word_count, word_count, 0.02),
            font.style,
            (left + alignment * (right - left), y),
            (alignment, 0),
            max_length=max_length,
        )
        y = max(y + size * leading, line[3] + 1 if line else 0) + last * size * rng.choice((0, 0.8))


def _draw_bullets(canvas: Canvas, rng: RandomSampler, box: Box, background: Color) -> None:
    left, y, right, bottom = box
    font, kind, leading = (
        _sample_body_style(rng, rng.sample_log_uniform(9, 28), background),
        rng.randrange(6),
        rng.uniform(1.15, 2),
    )
    while y + font.style.size < bottom:
        level = rng.choice((0, 0, 1))
        style = replace(font.style, size=font.style.size * (1 - 0.15 * level))
        x = left + style.size * (1.2 + 1.5 * level)
        text = (
            font.filter_text(strings.generate_formula(rng))
            if rng.sample_bool(0.2)
            else rng.sample_words(font, 1, 10, 0.03)
        )
        if (
            (line := canvas.draw_line(text, style, (x, y), max_length=max(right - x, 1)))
            and kind < 4
            and rng.sample_bool(0.8)
        ):
            draw_icon(canvas, kind, (x - 0.9 * style.size, y + 0.45 * style.size), 0.16 * style.size, style.color)
        if line and rng.sample_bool(0.07):
            ImageDraw.Draw(canvas.image).line((x, line[3], line[2], line[3]), style.color)
        y += style.size * leading * rng.choice((1, 1, 1.5))


def _draw_table(canvas: Canvas, rng: RandomSampler, box: Box, background: Color) -> None:
    font, draw = _sample_body_style(rng, rng.sample_log_uniform(7, 22), background), ImageDraw.Draw(canvas.image)
    alignment = rng.choice((0, 0.5, 0.5, 1))
    left, top, right, bottom = box
    size, ruled, barred = font.style.size, rng.sample_bool(0.6), rng.sample_bool(0.5)
    columns = max(1, min(6, int((right - left) / size / rng.uniform(4.5, 8))))
    width, height = (right - left) / columns, size * rng.uniform(1.45, 2.4)
    for row in range(min(int((bottom - top) / height), rng.randint(3, 9))):
        y = top + row * height
        shade = draw_panel(canvas, rng, (left, y, right, y + height)) if row == 0 and rng.sample_bool(0.5) else None
        style = replace(font.style, color=rng.sample_foreground(shade)) if shade else font.style
        if ruled or row == 0:
            draw.line((left, y + height, right, y + height), font.style.color)
        for column in range(columns):
            x = left + column * width
            if barred:
                draw.line((x, y, x, y + height), font.style.color)
            text = font.filter_text(strings.generate_number(rng)) if row and column else rng.sample_words(font, 1, 2)
            max_length = max(width - size, 1)
            position = x + size / 2 + alignment * max_length, y + height / 2
            canvas.draw_line(text, style, position, (alignment, 0.5), max_length=max_length)


def _draw_number_grid(canvas: Canvas, rng: RandomSampler, box: Box, background: Color) -> None:
    """Draw mostly single digits in cells, as in a confusion matrix, a calendar, a keypad or a score table."""
    font, draw = (
        _sample_body_style(rng, rng.sample_log_uniform(8, 32), background, "latin"),
        ImageDraw.Draw(canvas.image),
    )
    size, max_value = font.style.size, rng.choice((10, 10, 100, 100, 1000))
    cell_width = size * (0.62 * len(str(max_value - 1)) + rng.sample_log_uniform(0.9, 5))
    cell_height = size * rng.sample_log_uniform(1.25, 4)
    colors = np.array([background, rng.sample_color() if rng.sample_bool(0.35) else background])
    rule_color = rng.choice((None, font.style.color, rng.jitter_color(background, 70)))
    alignment, zero_probability = rng.choice((0, 0.5, 0.5, 1)), rng.choice((0, 0, 0.5))
    for top in np.arange(box[1], box[3] - cell_height, cell_height)[: rng.randint(2, 9)]:
        for left in np.arange(box[0], box[2] - cell_width, cell_width)[: rng.randint(5, 8)]:
            fill = tuple((colors[0] + rng.random() ** 2 * (colors[1] - colors[0])).astype(int).tolist())
            draw.rectangle((left, top, left + cell_width, top + cell_height), fill, rule_color)
            value = 0 if rng.sample_bool(zero_probability) else rng.randrange(rng.choice((10, max_value)))
            style = font.style
            if fill != background:
                style = replace(style, color=BLACK if compute_luma(fill) > 128 else WHITE)
            position = left + 0.35 * size + alignment * (cell_width - 0.7 * size), top + cell_height / 2
            canvas.draw_line(str(value), style, position, (alignment, 0.5))


def _draw_plot(canvas: Canvas, rng: RandomSampler, box: Box, background: Color) -> None:
    font, draw = (
        _sample_body_style(rng, rng.sample_log_uniform(7, 16), background, "latin"),
        ImageDraw.Draw(canvas.image),
    )
    style, size = font.style, font.style.size
    left, top, right, bottom = box[0] + 5 * size, box[1] + size, box[2] - size, box[3] - 3.5 * size
    if min(right - left, bottom - top) < 3 * size:
        return
    draw.line((left, top, left, bottom, right, bottom, *((right, top, left, top) * rng.randint(0, 1))), style.color)
    bars = rng.sample_bool(0.3)
    for _ in range(1 if bars else rng.randint(1, 3)):
        xs = np.linspace(left + size, right - size, rng.randint(5, 20))
        walk = rng.numpy.normal(size=len(xs)).cumsum()
        ys = np.interp(walk, (walk.min(), walk.max()), (top + 5, bottom - 5))
        color, kind, radius = rng.sample_foreground(background), rng.randrange(8), rng.uniform(2, 5)
        if not bars and rng.sample_bool(0.7):
            draw.line(np.stack([xs, ys], 1).ravel().tolist(), color, rng.randint(1, 2))
        for x, y in zip(xs, ys, strict=True):
            if bars:
                draw.rectangle((x - radius, y, x + radius, bottom), color)
            elif kind < 6:
                draw_icon(canvas, kind, (x, y), radius, color)
    step = rng.choice((0.1, 0.2, 1, 2, 5, 10, 25, 100))
    for index, y in enumerate(np.arange(bottom, top, -size * rng.uniform(2, 5))):
        draw.line((left - 3, y, left, y), style.color)
        canvas.draw_line(f"{index * step:g}", style, (left - 6, y), (1, 0.5))
    step = rng.choice((0.5, 1, 1, 2, 10, 50))
    for index, x in enumerate(np.arange(left, right, size * rng.uniform(3.5, 7))):
        draw.line((x, bottom, x, bottom + 3), style.color)
        canvas.draw_line(f"{index * step:g}", style, (x, bottom + 6), (0.5, 0))
    canvas.draw_line(
        rng.sample_words(font, 1, 3), style, ((left + right) / 2, box[3]), (0.5, 1), max_length=right - left
    )
    rotation = build_homography((round(box[0]), round((top + bottom) / 2)), -90)
    canvas.draw_line(rng.sample_words(font, 1, 3), style, (0, 0), (0.5, 0), rotation, bottom - top)


def _draw_diagram(canvas: Canvas, rng: RandomSampler, box: Box, background: Color) -> None:
    font, draw = _sample_body_style(rng, rng.sample_log_uniform(9, 18), background), ImageDraw.Draw(canvas.image)
    size, round_nodes = font.style.size, rng.sample_bool(0.3)
    half, pitch = size * (1.1 if round_nodes else rng.uniform(2, 4)), size * rng.uniform(3.8, 6)
    for y in np.arange(box[1] + size, box[3] - size, pitch)[:4]:
        for x in np.arange(box[0] + half, box[2] - half, 2 * half + 3 * size)[:6]:
            node = x - half, y - 1.1 * size, x + half, y + 1.1 * size
            if rng.sample_bool(0.25):
                continue
            if rng.sample_bool(0.7):
                draw_arrow(canvas, (x + half, y), (x + half + 2.8 * size, y), font.style.color, rng.randint(1, 2))
            if y > box[1] + pitch and rng.sample_bool(0.5):
                draw_arrow(canvas, (x, node[1]), (x, node[3] - pitch), font.style.color, 1)
            if round_nodes:
                draw.ellipse(node, None, font.style.color)
                canvas.draw_line(rng.sample_words(font, 1, 1, 0.6)[:1], font.style, (x, y), (0.5, 0.5))
            elif fill := draw_panel(canvas, rng, node):
                style = replace(font.style, color=rng.sample_foreground(fill))
                canvas.draw_line(rng.sample_label(font), style, (x, y), (0.5, 0.5), max_length=1.8 * half)


def _draw_heat_map(canvas: Canvas, rng: RandomSampler, box: Box, background: Color) -> None:
    """Draw colored cells, with dense row labels and rotated column labels."""
    font = _sample_body_style(rng, rng.sample_log_uniform(8, 15), background, "latin")
    size, degrees = font.style.size, rng.choice((-90, -90, -90, -45, -60, 90))
    pitch = size * rng.uniform(1.15, 2) / abs(np.sin(np.radians(degrees)))
    left, top, right, bottom = int(box[0] + 6 * size), int(box[1]), int(box[2]), int(box[3] - 7 * size)
    rows, columns = int((bottom - top) / pitch), min(int((right - left) / pitch), rng.randint(4, 20))
    if min(rows, columns) < 2:
        return
    cells = Image.fromarray(rng.numpy.integers(0, 256, (rows, columns), np.uint8))
    cells = cells.resize((int(columns * pitch), bottom - top), Image.Resampling.NEAREST)
    canvas.image.paste(
        ImageOps.colorize(cells, rng.sample_color(), rng.sample_color(), rng.sample_color()), (left, top)
    )
    for y in np.linspace(top, bottom, 2 * rows + 1)[1::2][: rng.randint(0, 12)]:
        canvas.draw_line(rng.sample_label(font), font.style, (left - 4, y), (1, 0.5), max_length=5.5 * size)
    prefix = (
        rng.sample_words(font, 1, 1) + " " if rng.sample_bool(0.4) else ""
    )  # A common prefix aligns identical letters.
    for column in range(columns):
        homography = build_homography((round(left + (column + 0.5) * pitch), bottom + 0.6 * size), degrees)
        canvas.draw_line(
            prefix + rng.sample_words(font, 1, 2), font.style, (0, 0), (degrees < 0, 0.5), homography, 6 * size
        )


def _draw_legend(canvas: Canvas, rng: RandomSampler, box: Box, background: Color) -> None:
    """Draw labels next to line samples or pictograms, over curves."""
    font, draw = _sample_body_style(rng, rng.sample_log_uniform(9, 22), background), ImageDraw.Draw(canvas.image)
    size, keyed = font.style.size, rng.sample_bool(0.5)
    for _ in range(rng.randint(0, 3)):
        x, y = (sorted(rng.uniform(box[axis], box[axis + 2]) for _ in range(2)) for axis in (0, 1))
        draw.arc(
            (x[0], y[0], x[1], y[1]), rng.uniform(0, 360), rng.uniform(0, 360), rng.sample_foreground(background), 2
        )
    for x in np.arange(box[0] + 2.5 * size, box[2] - 4 * size, size * rng.uniform(11, 16)):
        for y in np.arange(box[1] + size, box[3] - size, size * rng.uniform(1.3, 3))[: rng.randint(1, 7)]:
            color = rng.sample_foreground(background)
            if keyed:
                draw.line((x - 2.4 * size, y, x - 0.4 * size, y), color, rng.randint(1, 2))
                draw_icon(canvas, rng.randrange(6), (x - 1.4 * size, y), 0.25 * size, color)
            else:
                draw_pictogram(canvas, rng, (x - 1.1 * size, y), 0.6 * size, color)
            canvas.draw_line(
                rng.sample_words(font, 1, 3, 0.1), font.style, (x, y), (0, 0.5), max_length=min(7.5 * size, box[2] - x)
            )


_SLIDE_REGION_WEIGHTS = {
    _draw_bullets: 4,
    _draw_table: 1.2,
    _draw_number_grid: 1,
    _draw_plot: 2,
    _draw_diagram: 2,
    _draw_heat_map: 1,
    _draw_legend: 1.5,
}


def draw_spreadsheet(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw one table or grid of numbers over most of the image."""
    width, height = canvas.image.size
    box = width * rng.uniform(0.01, 0.3), height * rng.uniform(0.01, 0.3), 0.99 * width, 0.99 * height
    rng.choice((_draw_table, _draw_number_grid))(canvas, rng, box, fill_background(canvas, rng, 0.7))


def draw_slide(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw a title, regions of bullets, tables, plots, diagrams or photos, and a footer."""
    photo, (width, height) = canvas.image, canvas.image.size
    background, top = fill_background(canvas, rng, 0.65), height * rng.uniform(0.12, 0.2)
    bar = draw_panel(canvas, rng, (0, 0, width, top - 6)) if rng.sample_bool(0.4) else None
    font, side = rng.sample_style(top * rng.uniform(0.25, 0.5), bar or background), rng.choice((0.04, 0.5))
    canvas.draw_line(
        rng.sample_words(font, 1, 6, 0.1), font.style, (width * side, top / 2), (side, 0.5), max_length=0.9 * width
    )
    if rng.sample_bool(0.3):
        ImageDraw.Draw(canvas.image).line(
            (width * 0.04, top - 4, width * 0.96, top - 4), rng.sample_foreground(background), 2
        )
    x, y, bottom = rng.uniform(0.4, 0.6) * width, rng.uniform(0.4, 0.6) * height, 0.92 * height
    left, right = 0.04 * width, 0.96 * width
    layouts: list[list[Box]] = [
        [(left, top, right, bottom)],
        [(left, top, x - 10, bottom), (x + 10, top, right, bottom)],
        [(left, top, right, y - 5), (left, y + 5, x - 10, bottom), (x + 10, y + 5, right, bottom)],
    ]
    for box in rng.choice(layouts):
        size = int(box[2] - box[0]), int(box[3] - box[1])
        if rng.sample_bool(0.88) or min(size) < 1:
            rng.choose_key(_SLIDE_REGION_WEIGHTS)(canvas, rng, box, background)
        elif canvas.is_free(get_corners(box)):
            canvas.image.paste(ImageOps.fit(photo, size), (int(box[0]), int(box[1])))
    font = rng.sample_style(rng.sample_log_uniform(8, 12), background, script="latin")
    canvas.draw_line(str(rng.randint(1, 40)), font.style, (right, height - 5), (1, 1))
    canvas.draw_line(rng.sample_words(font, 1, 6), font.style, (left, height - 5), (0, 1), max_length=0.7 * width)


def draw_banner(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw web graphics: panels of stacked slogans and small print, with buttons."""
    width, height = canvas.image.size
    if rng.sample_bool(0.5):
        fill_background(canvas, rng, 0.5)
    rows = np.linspace(0, height, rng.randint(2, 4))
    for top, bottom in pairwise(rows):
        for left, right in pairwise((0, *[width * rng.uniform(0.3, 0.7)] * rng.randint(0, 1), width)):
            panel = left + 2, top + 2, right - 2, bottom - 2
            if (top or left) and rng.sample_bool(0.15):
                draw_texture(canvas, rng, panel)
                continue
            if rng.sample_bool(0.65):
                draw_panel(canvas, rng, panel)
            y, side = float(top + rng.uniform(4, 20)), rng.choice((0, 0.5, 0.5, 1))
            x, max_length = left + 10 + side * (right - left - 20), max(right - left - 20, 1)
            for _ in range(rng.randint(1, 6)):
                size = rng.sample_log_uniform(8, 18) if rng.sample_bool(0.5) else rng.sample_log_uniform(14, 60)
                if y + 1.4 * size > bottom:
                    continue
                half = min(3.5 * size, max_length / 2)
                center = x + (1 - 2 * side) * half
                button = center - half, y, center + half, y + 1.7 * size
                if size < 22 and rng.sample_bool(0.2) and (fill := draw_panel(canvas, rng, button)):
                    font = rng.sample_style(size, fill)
                    canvas.draw_line(
                        rng.sample_label(font), font.style, (center, y + 0.85 * size), (0.5, 0.5), max_length=1.8 * half
                    )
                    y += 2.1 * size
                    continue
                font = rng.sample_style(size, canvas.get_mean_color(get_corners(button)), 0.15)
                text = (
                    rng.sample_label(font)
                    if rng.sample_bool(0.3)
                    else rng.sample_words(font, 1, int(90 / size) + 1, 0.35)
                )
                if line := canvas.draw_line(text, font.style, (x, y), (side, 0), max_length=max_length):
                    y = line[3] + 2 + size * rng.uniform(0, 0.6)


def draw_page(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw columns of body text, separated by narrow gutters."""
    width, height = canvas.image.size
    background, top = fill_background(canvas, rng, 0.7), rng.uniform(3, 0.15 * height)
    font = _sample_body_style(rng, rng.sample_log_uniform(7, 26), background)
    if top > 24:
        heading = rng.sample_style(top * 0.55, background)
        canvas.draw_line(
            rng.sample_words(heading, 1, 5), heading.style, (width / 2, top / 2), (0.5, 0.5), max_length=0.9 * width
        )
    margin = font.style.size * rng.sample_log_uniform(0.4, 0.9)  # Half of the gutter.
    bottom = min(height, top + font.style.size * rng.uniform(5, 22))
    for index, (left, right) in enumerate(pairwise(np.linspace(0, width, rng.choice((2, 3, 3, 3, 4, 5))))):
        box = left + margin, top, max(right - margin, left + margin + 1), bottom
        _draw_paragraphs(canvas, rng, box, font, index % 2 == 0 and rng.sample_bool(0.5))
        if rng.sample_bool(0.4):
            draw_texture(canvas, rng, (left + margin, bottom + 2 * margin, right - margin, height - margin))
