"""The data that stages exchange. Coordinates are in input pixels; axis-aligned boxes are ``x1, y1, x2, y2``.

Shapes use B for frames, M for blocks, K for neighbors per block, L for lines, T for targets and F for features.
"""

from textcrf_torch.structures.blocks import Blocks, Pyramid
from textcrf_torch.structures.boxes import RotatedBoxes
from textcrf_torch.structures.graph import Field, Graph
from textcrf_torch.structures.lines import Lines
from textcrf_torch.structures.settings import setting
from textcrf_torch.structures.stage import Stage
from textcrf_torch.structures.targets import AssignedTargets, Labelling

__all__ = [
    "AssignedTargets",
    "Blocks",
    "Field",
    "Graph",
    "Labelling",
    "Lines",
    "Pyramid",
    "RotatedBoxes",
    "Stage",
    "setting",
]
