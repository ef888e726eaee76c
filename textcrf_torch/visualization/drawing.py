"""Drawing detected lines on an image."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

_GRID_PADDING = 4
_MIN_CELL_WIDTH = 480


def draw_quads(pixels: np.ndarray, quads: ArrayLike, color: str = "lime") -> Image.Image:
    """Return a copy of uint8 ``pixels (H,W,3)`` with the outline of each of ``quads (L,4,2)``."""
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    width = max(round(min(image.size) / 400), 1)
    for quad in np.asarray(quads, float).reshape(-1, 8).tolist():
        # The black border keeps the outline visible on a background of the same color.
        for line_color, line_width in (("black", width + 2), (color, width)):
            draw.line(quad + quad[:4], line_color, line_width, joint="curve")
    return image


def make_image_grid(images: list[Image.Image], titles: list[str]) -> Image.Image:
    """Return ``images`` in two columns, each under its title."""
    width, height = (max(image.size[axis] for image in images) + 2 * _GRID_PADDING for axis in (0, 1))
    font_size = max(width // 44, 18)
    font, title_height = ImageFont.load_default(font_size), round(1.5 * font_size)
    cell_width, cell_height = max(width, _MIN_CELL_WIDTH), height + title_height
    grid = Image.new("RGB", (2 * cell_width, -(-len(images) // 2) * cell_height))
    for index, (image, title) in enumerate(zip(images, titles, strict=True)):
        x, y = index % 2 * cell_width + _GRID_PADDING, index // 2 * cell_height + _GRID_PADDING
        ImageDraw.Draw(grid).text((x, y), title, "white", font)
        grid.paste(image, (x, y + title_height))
    return grid
