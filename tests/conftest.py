import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont


@pytest.fixture
def captioned():
    """Three uint8 frames ``(3,3,96,256)`` with two lines of text, none and one, and their targets."""
    frames, targets = [], []
    for captions in (["Evening news at ten", "Storm nears the coast"], [], ["Markets close higher"]):
        image = Image.new("RGB", (256, 96), (20, 40, 110))
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(20)
        for row, caption in enumerate(captions):
            draw.text((14, 12 + 44 * row), caption, "white", font)
        boxes = [draw.textbbox((14, 12 + 44 * row), caption, font) for row, caption in enumerate(captions)]
        frames.append(torch.tensor(np.array(image)).permute(2, 0, 1))
        targets.append({"boxes": torch.tensor(boxes)})
    return torch.stack(frames), targets
