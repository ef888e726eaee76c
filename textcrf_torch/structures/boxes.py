"""Rotated boxes, and the geometric relations between two of them.

The relations use only arithmetic and comparisons, so they broadcast over tensors and NumPy arrays, accept Python
floats, and compile inside ``ops.formulas``.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from textcrf_torch.ops import compile_row_formula, register_formula_helper

_MIN_SIDE = 1e-3


class RotatedBoxes(NamedTuple):
    """Rectangles in pixels. All fields have one shape. "Across" is "along" rotated 90 degrees clockwise on screen."""

    x: Tensor  # The center.
    y: Tensor
    cos: Tensor  # The unit vector along the line.
    sin: Tensor
    length: Tensor
    height: Tensor

    @classmethod
    def from_boxes(cls, boxes: Tensor) -> "RotatedBoxes":
        """Convert axis-aligned ``boxes (...,4)``."""
        x1, y1, x2, y2 = boxes.unbind(-1)
        return cls((x1 + x2) / 2, (y1 + y2) / 2, torch.ones_like(x1), torch.zeros_like(x1), x2 - x1, y2 - y1)

    @classmethod
    def from_quads(cls, quads: Tensor) -> "RotatedBoxes":
        """Convert ``quads (...,4,2)`` that start at any corner.

        A line runs along the more horizontal side, unless the other side is at least twice as long.
        """
        a, b, c, d = quads.unbind(-2)
        first, second = (b - a + c - d) / 2, (d - a + c - b) / 2
        first_length, second_length = (side.norm(dim=-1).clamp(min=_MIN_SIDE) for side in (first, second))
        is_more_horizontal = first[..., 0].abs() / first_length >= second[..., 0].abs() / second_length
        use_first = torch.where(is_more_horizontal, second_length < 2 * first_length, first_length >= 2 * second_length)
        length = first_length.where(use_first, second_length)
        direction = first.where(use_first[..., None], second) / length[..., None]
        area = (first[..., 1] * second[..., 0] - first[..., 0] * second[..., 1]).abs()
        (x, y), (cos, sin) = quads.mean(-2).unbind(-1), direction.unbind(-1)
        return cls(x, y, cos, sin, length, area / length)

    @classmethod
    def from_ordered_quads(cls, quads: Any) -> "RotatedBoxes":
        """Convert a tensor or array ``quads (...,4,2)`` whose corners run clockwise from each line's top left."""
        return cls._from_corners(*(quads[..., corner, axis] for corner in range(4) for axis in range(2)))

    @classmethod
    def from_quad(cls, quad: Any) -> "RotatedBoxes":
        """Convert one ordered ``quad (4,2)`` to a box of Python floats, which are faster than 0-d arrays."""
        return cls._from_corners(*quad.reshape(8).tolist())

    @classmethod
    def _from_corners(cls, *coordinates: Any) -> "RotatedBoxes":
        x1, y1, x2, y2, x3, y3, x4, y4 = coordinates
        along_x, along_y = (x2 - x1 + x3 - x4) / 2, (y2 - y1 + y3 - y4) / 2
        along_x = along_x + _MIN_SIDE * ((along_x == 0) & (along_y == 0))  # A zero-length line is horizontal.
        length = (along_x * along_x + along_y * along_y) ** 0.5
        cos, sin = along_x / length, along_y / length
        height = abs((y4 - y1 + y3 - y2) * cos - (x4 - x1 + x3 - x2) * sin) / 2
        return cls((x1 + x2 + x3 + x4) / 4, (y1 + y2 + y3 + y4) / 4, cos, sin, length, height)

    @classmethod
    def from_table(cls, table: Tensor) -> "RotatedBoxes":
        """View the first six columns of ``table (L,C)`` as boxes."""
        return cls(*table.unbind(1)[: len(cls._fields)])

    @property
    def table(self) -> Tensor:
        """``(L,6)``: the fields as columns, for ``ops.formulas``."""
        return torch.stack(self, -1)

    @property
    def center(self) -> Tensor:
        """``(...,2)``."""
        return torch.stack([self.x, self.y], -1)

    @property
    def direction(self) -> Tensor:
        """``(...,2)``: the unit vector along the line."""
        return torch.stack([self.cos, self.sin], -1)

    @property
    def quads(self) -> Tensor:
        """``(...,4,2)``, clockwise from the line's top left."""
        return _compute_corners(self.table.reshape(math.prod(self.x.shape), 6)).reshape(*self.x.shape, 4, 2)

    def select(self, index: Any) -> "RotatedBoxes":
        """Apply ``index`` to every field."""
        return RotatedBoxes(*(field[index] for field in self))


@compile_row_formula
def _compute_corners(box: RotatedBoxes) -> tuple[Tensor, ...]:
    along_x, along_y = box.cos * box.length / 2, box.sin * box.length / 2
    down_x, down_y = -box.sin * box.height / 2, box.cos * box.height / 2
    x1, y1, x2, y2 = box.x - along_x, box.y - along_y, box.x + along_x, box.y + along_y
    return x1 - down_x, y1 - down_y, x2 - down_x, y2 - down_y, x2 + down_x, y2 + down_y, x1 + down_x, y1 + down_y


@register_formula_helper
def project_point(box: RotatedBoxes, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the offset of the point ``x, y`` from the center of ``box``, along and across the box."""
    dx, dy = x - box.x, y - box.y
    return dx * box.cos + dy * box.sin, dy * box.cos - dx * box.sin


@register_formula_helper
def compute_cosine(first: RotatedBoxes, second: RotatedBoxes) -> Tensor:
    """Return the cosine of the angle between two boxes."""
    return first.cos * second.cos + first.sin * second.sin


@register_formula_helper
def project_extents(reference: RotatedBoxes, box: RotatedBoxes) -> tuple[Tensor, Tensor]:
    """Return the half extents of ``box`` along and across ``reference``."""
    cos = abs(compute_cosine(reference, box)) / 2
    sin = abs(box.sin * reference.cos - box.cos * reference.sin) / 2
    return cos * box.length + sin * box.height, sin * box.length + cos * box.height


@register_formula_helper
def compute_row_gap(first: RotatedBoxes, second: RotatedBoxes) -> Tensor:
    """Return the distance between the facing ends of two boxes along ``first``; negative if they overlap."""
    return abs(project_point(first, second.x, second.y)[0]) - (first.length + second.length) / 2


@register_formula_helper
def is_same_row(
    first: RotatedBoxes,
    second: RotatedBoxes,
    max_offset: float = 0.4,
    max_height_ratio: float = 1.8,
    min_cosine: float = 0.95,
) -> Tensor:
    """Return whether two boxes lie on one row of text, at any distance.

    Args:
        max_offset: between the centers, in heights of the taller box. It is measured across the longer box, whose
            angle is the more precise.
        max_height_ratio: the taller height over the shorter.
        min_cosine: of the angle between the boxes, in either direction.
    """
    limit = max_offset * (first.height + second.height + abs(first.height - second.height)) / 2
    is_on_first = (first.length > second.length) & (abs(project_point(first, second.x, second.y)[1]) < limit)
    is_on_second = (first.length <= second.length) & (abs(project_point(second, first.x, first.y)[1]) < limit)
    is_similar = (first.height < max_height_ratio * second.height) & (second.height < max_height_ratio * first.height)
    return (is_on_first | is_on_second) & is_similar & (abs(compute_cosine(first, second)) > min_cosine)
