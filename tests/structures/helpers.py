"""Blocks and boxes with known geometry, for the tests of single stages."""

import itertools
import math

import numpy as np
import torch

from textcrf_torch.candidates import Niblack
from textcrf_torch.structures import RotatedBoxes

BLACK = (0, 0, 0)
WHITE = (255, 255, 255)


def to_frame(image):
    """Convert an ``(H,W,3)`` array or a PIL image to ``(3,H,W)``."""
    return torch.tensor(np.array(image)).permute(2, 0, 1)


def init_stage(stage, in_channels=0):
    stage.setup(in_channels)
    return stage


def make_blocks(boxes, colors=(), size=(160, 320)):
    """Fill ``boxes`` with ``colors``, or with white, on a gray frame, and return them as blocks."""
    frame = torch.full((1, 3, *size), 128, dtype=torch.uint8)
    for (x1, y1, x2, y2), color in itertools.zip_longest(boxes, colors, fillvalue=WHITE):
        frame[0, :, y1:y2, x1:x2] = torch.tensor(color)[:, None, None]
    return Niblack(levels=1, color=False, cell_size=1, gain=0, radius=80, margin=40)(frame)


def rotate_boxes(boxes, degrees):
    """Rotate axis-aligned ``boxes`` clockwise about the origin."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    quads = RotatedBoxes.from_boxes(torch.tensor(boxes).float()).quads @ torch.tensor([[cos, sin], [-sin, cos]])
    return RotatedBoxes.from_ordered_quads(quads)
