"""The demo frame, which needs no installed font."""

import numpy as np
from PIL import Image, ImageDraw

from .canvas import draw_text
from .glyphs import TextStyle

_LINES = (
    ("LIVE", (62, 34), TextStyle(size=24), 0),
    ("Channel 7 at 18:42", (546, 28), TextStyle(size=16, shadow=1), 0),
    ("Harbour Market", (452, 138), TextStyle(size=30, color=(90, 40, 20)), -14),
    ("The ferry leaves at seven.", (320, 250), TextStyle(size=27, outline=2), 0),
    ("Storm closes the coast road", (222, 304), TextStyle(size=30, color=(20, 30, 70)), 0),
    ("Winds of 90 km/h are expected tonight, and rain until Friday", (236, 342), TextStyle(size=15), 0),
)


def render_showcase() -> tuple[np.ndarray, np.ndarray]:
    """Return a 640x360 news frame ``(H,W,3)`` and the quads ``(L,4,2)`` of its lines."""
    rng = np.random.default_rng(7)
    sky = np.linspace((60, 110, 180), (240, 200, 160), 360)[:, None] + rng.normal(0, 2, (360, 640, 1))
    image = Image.fromarray(sky.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for left in range(0, 640, 46):
        top = int(rng.integers(90, 210))
        draw.rectangle((left, top, left + 42, 360), tuple(rng.integers(45, 95, 3).tolist()))
        for x, y in np.mgrid[left + 6 : left + 36 : 11, top + 8 : 290 : 16].reshape(2, -1).T.tolist():
            draw.rectangle((x, y, x + 5, y + 8), (225, 205, 130) if rng.random() < 0.4 else (35, 40, 55))
    draw.polygon([(327, 142), (565, 83), (577, 134), (339, 193)], (245, 225, 170))
    for box, color in (
        ((24, 16, 100, 52), (200, 30, 40)),
        ((0, 282, 640, 326), "white"),
        ((0, 326, 640, 360), "navy"),
    ):
        draw.rectangle(box, color)
    pixels, quads = np.asarray(image), []
    for line in _LINES:
        sample = draw_text(pixels, *line)
        pixels = sample.image
        quads.append(sample.quads[0])
    return pixels, np.stack(quads)
