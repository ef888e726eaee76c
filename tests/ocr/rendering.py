"""Lines and pages with known text, in Pillow's bundled font."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont


def to_tensor(image):
    return torch.tensor(np.array(image.convert("RGB"))).permute(2, 0, 1)


def draw_line(text, size=28, foreground="black", background="white"):
    font = ImageFont.load_default(size)
    left, top, right, bottom = font.getbbox(text)
    margin = size // 6
    image = Image.new("RGB", (right - left + 2 * margin, bottom - top + 2 * margin), background)
    ImageDraw.Draw(image).text((margin - left, margin - top), text, foreground, font)
    return image


def draw_page(items, page_size=(480, 200), size=24):
    """Draw `(text, x, y)` items, and return the image and the box of each."""
    image, font = Image.new("RGB", page_size, (245, 240, 230)), ImageFont.load_default(size)
    draw = ImageDraw.Draw(image)
    for text, x, y in items:
        draw.text((x, y), text, (20, 20, 60), font)
    return image, [draw.textbbox((x, y), text, font) for text, x, y in items]
