"""Text overlays of video."""

from dataclasses import replace

from .backgrounds import draw_panel
from .canvas import IDENTITY, Canvas, build_homography, get_corners
from .clutter import ICON_COUNT, draw_icon
from .glyphs import rasterize_glyphs
from .sampler import RandomSampler


def _generate_clock(rng: RandomSampler) -> str:
    return f"{rng.randrange(rng.choice((24, 90)))}:{rng.randrange(60):02}"


def draw_subtitles(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw one to three lines, outlined, shadowed, boxed or plain."""
    width, height = canvas.image.size
    size, count = rng.sample_log_uniform(11, 56), rng.choice((1, 1, 2, 2, 2, 3))
    y = (height * rng.uniform(0.82, 0.98) - 1.25 * size * count) * (1 if rng.sample_bool(0.75) else rng.random())
    band = (width * rng.choice((0, 0.04)), y - size * 0.3, width * 0.98, y + size * (1.35 * count + 0.2))
    boxed = rng.sample_bool(0.15) and draw_panel(canvas, rng, band, rng.jitter_color((10, 10, 10), 20))
    color = rng.choice(((255, 255, 255), (255, 255, 255), (235, 235, 235), (255, 235, 40), rng.sample_color()))
    alignment = rng.choice((0, 0.5, 0.5, 0.5, 0.5, 0.5))
    position_x = width * (0.05 + 0.9 * alignment)
    for index in range(count):
        if index == 0 or rng.sample_bool(0.3):
            font = rng.sample_style(
                size * (rng.uniform(0.6, 1) if index else 1), boxed or canvas.get_mean_color(get_corners(band))
            )
            style = font.style if boxed or rng.sample_bool(0.1) else replace(font.style, color=color)
            if not boxed and rng.sample_bool(0.75):
                style = rng.add_edge(style)
        text = rng.sample_words(font, 1, 9, 0.1)
        if rng.sample_bool(0.08):
            text = font.filter_text(rng.choice(("- {}", "♪ {} ♪", "[{}]", "{}...", ">> {}")).format(text))
        if box := canvas.draw_line(text, style, (position_x, y), (alignment, 0), max_length=0.9 * width):
            y = box[3] + style.outline + 1 + size * rng.uniform(0.03, 0.4)


def draw_ticker(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw a band of headlines that extends past the image border, often after a clock or a label."""
    width, height = canvas.image.size
    size = rng.sample_log_uniform(9, 28)
    half = size * rng.uniform(0.65, 1)
    y = rng.choice((height - half, height - half - rng.uniform(0, 0.1) * height, half + rng.uniform(0, 20)))
    if not (background := draw_panel(canvas, rng, (0, y - half, width, y + half))):
        return
    x = rng.uniform(-3, 2) * size
    if rng.sample_bool(0.5) and (tab := draw_panel(canvas, rng, (0, y - half, 5 * size, y + half))):
        font, x = rng.sample_style(size, tab, script="latin"), size * rng.uniform(5.2, 5.8)
        text = font.filter_text(_generate_clock(rng)) if rng.sample_bool(0.5) else rng.sample_label(font)
        canvas.draw_line(text, font.style, (4.65 * size, y), (1, 0.5), max_length=4.4 * size)
    font = rng.sample_style(size, background)
    kind, uppercase_probability = rng.randrange(ICON_COUNT), rng.choice((0, 1))
    while x < width - 3 * size:
        max_length = width - x if rng.sample_bool(0.7) else 0
        box = canvas.draw_line(
            rng.sample_words(font, 2, 9, uppercase_probability), font.style, (x, y), (0, 0.5), max_length=max_length
        )
        x = (box[2] if box else x) + 3 * size
        draw_icon(canvas, kind, (x - 1.5 * size, y), size * 0.25, font.style.color)


def draw_lower_third(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw a headline or a name above smaller lines, each on a separate panel."""
    width, height = canvas.image.size
    size, x, y = rng.sample_log_uniform(14, 44), width * rng.uniform(0.02, 0.25), height * rng.uniform(0.55, 0.8)
    length = (width - x) * rng.uniform(0.5, 1)
    if rng.sample_bool(0.3):
        draw_icon(canvas, rng.randrange(ICON_COUNT), (x - size, y + size), size * 0.8, rng.sample_color())
    for _ in range(rng.randint(1, 3)):
        bar = size * rng.uniform(1.2, 1.7)
        if background := draw_panel(canvas, rng, (x, y, x + length, y + bar)):
            if rng.sample_bool(0.35) and (tab := draw_panel(canvas, rng, (x - 4 * size, y, x - 1, y + bar))):
                font = rng.sample_style(size * rng.uniform(0.7, 1), tab, script="latin")
                text = font.filter_text(_generate_clock(rng)) if rng.sample_bool(0.5) else rng.sample_label(font)
                position = x - size * rng.uniform(0.25, 0.6), y + bar / 2
                canvas.draw_line(text, font.style, position, (1, 0.5), max_length=max(min(3.4 * size, position[0]), 1))
            font = rng.sample_style(size, background, 0.12)
            text = rng.sample_words(font, 2, 8, 0.45)
            canvas.draw_line(text, font.style, (x + size / 3, y + bar / 2), (0, 0.5), max_length=length - size)
        y, size = y + bar + 1, max(9, size * rng.uniform(0.5, 0.9))


def draw_score_bug(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw cells of team names, scores and a clock."""
    width, height = canvas.image.size
    size = rng.sample_log_uniform(9, 26)
    left, y = width * rng.uniform(0.02, 0.5), height * rng.choice((rng.uniform(0.02, 0.12), rng.uniform(0.75, 0.9)))
    font = rng.sample_style(size, (0, 0, 0), script="latin").with_style(tracking=0)
    padding = font.style.size * rng.uniform(0.6, 1.8)
    for _ in range(rng.choice((1, 1, 2, 3))):
        x = left
        for index in range(rng.randint(2, 6)):
            text = rng.sample_words(font, 1, 1, 1)[: rng.choice((3, 3, 8))]
            if index % 2:
                text = str(rng.randrange(rng.choice((5, 10, 120))))
            elif index == 4:
                text = _generate_clock(rng)
            glyphs = rasterize_glyphs(text, font.style)
            cell = padding + (glyphs.width if glyphs else 0)
            if background := draw_panel(canvas, rng, (x, y, x + cell, y + 1.5 * size)):
                style = replace(font.style, color=rng.sample_foreground(background))
                canvas.draw_line(text, style, (x + cell / 2, y + 0.75 * size), (0.5, 0.5), max_length=cell)
            x += cell
        y += 1.5 * size + 1


def draw_watermark(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw a translucent channel name or address, mostly in a corner."""
    width, height = canvas.image.size
    central = rng.sample_bool(0.25)
    anchor_x, anchor_y = (0.5, rng.uniform(0.3, 0.7)) if central else (rng.choice((0, 1)), rng.choice((0, 0, 1)))
    x, y = (
        length * (0.5 + (fraction - 0.5) * rng.uniform(0.82, 0.98))
        for length, fraction in ((width, anchor_x), (height, anchor_y))
    )
    font = rng.sample_style(
        rng.sample_log_uniform(20, 70) if central else rng.sample_log_uniform(9, 32),
        canvas.get_mean_color(get_corners((x - 40, y - 15, x + 40, y + 15))),
        0.2,
    )
    style = replace(font.style, opacity=rng.uniform(0.35, 1))
    if rng.sample_bool(0.5):
        style = replace(style, color=(255, 255, 255))
    position, homography = (
        ((0, 0), build_homography((x, y), rng.uniform(-40, 40)))
        if central and rng.sample_bool(0.5)
        else ((x, y), IDENTITY)
    )
    box = canvas.draw_line(rng.sample_label(font), style, position, (anchor_x, anchor_y), homography, 0.8 * width)
    if box and not central and rng.sample_bool(0.4):
        draw_icon(
            canvas,
            rng.randrange(ICON_COUNT),
            (box[0] - style.size, (box[1] + box[3]) / 2),
            style.size * 0.6,
            rng.sample_color(),
        )


def draw_title(canvas: Canvas, rng: RandomSampler) -> None:
    """Draw a few large words, up to 0.6 of the image height."""
    width, height = canvas.image.size
    size, y = height * rng.sample_log_uniform(0.06, 0.6), height * rng.uniform(0.02, 0.45)
    for _ in range(rng.randint(1, 3)):
        if y + size > height:
            break
        font = rng.sample_style(size, canvas.get_mean_color(get_corners((0, y, width, y + size))), 0.4)
        text = rng.sample_words(font, 1, 3, 0.5)[: int(2 * width / size) + 1].rstrip()
        if box := canvas.draw_line(text, font.style, (width / 2, y), (0.5, 0), max_length=0.95 * width):
            y = box[3] + size * rng.uniform(0.1, 0.4)
        size *= rng.uniform(0.4, 1)
