"""Geometry of single lines. A box is `x1, y1, x2, y2`; a quad is `(4,2)`, clockwise from the line's top left."""

import math

import numpy as np

from textcrf_torch.structures.boxes import RotatedBoxes, compute_row_gap, is_same_row
from textcrf_torch.structures.merging import merge_quads

Box = tuple[float, float, float, float]

_MAX_WORD_GAP = 0.5  # Line heights.


def compute_bounds(quad: np.ndarray) -> Box:
    xs, ys = quad.T.tolist()
    return min(xs), min(ys), max(xs), max(ys)


def compute_height(quad: np.ndarray) -> float:
    """Return the line's height at any rotation, at least 1."""
    return max(math.dist(*quad[::3].tolist()), 1.0)


def compute_length(quad: np.ndarray) -> float:
    """Return the line's length at any rotation, at least 1."""
    return max(math.dist(*quad[:2].tolist()), 1.0)


def is_horizontal(quad: np.ndarray) -> bool:
    """Whether the ends differ in y by no more than a detector's error on horizontal text."""
    return abs(quad[1, 1] - quad[0, 1]) < max(0.03 * compute_length(quad), 0.5 * compute_height(quad))


def compute_gaps(first: Box, second: Box) -> tuple[float, float]:
    """Return the horizontal and vertical distance between two boxes, negative where they overlap."""
    return (
        max(first[0], second[0]) - min(first[2], second[2]),
        max(first[1], second[1]) - min(first[3], second[3]),
    )


def compute_overlap(first: Box, second: Box) -> float:
    """Return the intersection of two boxes as a fraction of the smaller one."""
    gap_x, gap_y = compute_gaps(first, second)
    if gap_x >= 0 or gap_y >= 0:
        return 0.0
    return gap_x * gap_y / max(min((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)), 1)


def is_row_neighbor(first: Box, second: Box, max_gap: float = 0.0) -> bool:
    """Whether two boxes are in one row and less than `max_gap` heights apart."""
    if first[1] >= second[3] or second[1] >= first[3]:  # The fast path for most pairs.
        return False
    a, b = _to_rotated_box(first), _to_rotated_box(second)
    return bool(is_same_row(a, b) and compute_row_gap(a, b) < max_gap * max(a.height, b.height))


def is_stacked_pair(first: Box, second: Box, max_gap: float) -> bool:
    """Whether one box is above the other, less than `max_gap` heights of the smaller one away."""
    gap_x, gap_y = compute_gaps(first, second)
    height = min(first[3] - first[1], second[3] - second[1])
    return gap_x < 0 and -0.4 * height < gap_y < max_gap * height


def is_same_line(first: Box, second: Box) -> bool:
    """Whether two boxes could be detections of the same line, or of parts of it."""
    return compute_overlap(first, second) > 0.3 and is_row_neighbor(first, second)


def merge_row_quads(quads: np.ndarray) -> tuple[list[np.ndarray], list[list[int]]]:
    """Merge those of `(L,4,2)` horizontal quads that are at most a word space apart.

    Returns:
        The merged quads from left to right, and for each the indices of its parts.
    """
    merged: list[np.ndarray] = []
    groups: list[list[int]] = []
    open_boxes: dict[int, Box] = {}  # The horizontal lines, by their index in `merged`.
    for box, index in sorted((compute_bounds(quad), index) for index, quad in enumerate(quads)):
        quad = quads[index]
        neighbors = (line for line, other in open_boxes.items() if is_row_neighbor(other, box, _MAX_WORD_GAP))
        if is_horizontal(quad) and (line := next(neighbors, None)) is not None:
            merged[line] = merge_quads([merged[line], quad])
            groups[line].append(index)
            open_boxes[line] = compute_bounds(merged[line])
            continue
        if is_horizontal(quad):
            open_boxes[len(merged)] = box
        merged.append(quad)
        groups.append([index])
    return merged, groups


def pad_quad(quad: np.ndarray, along: float, across: float) -> np.ndarray:
    """Move a quad's ends outward by `along`, and its long sides by `across`, both in line heights."""
    right = (quad[1] - quad[0]) * (compute_height(quad) * along / compute_length(quad))
    down = (quad[3] - quad[0]) * across
    return quad + np.array([-right - down, right - down, right + down, down - right])


def get_window(quad: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the rows and columns that a quad covers in an image of `shape`."""
    x1, y1, x2, y2 = (max(round(edge), 0) for edge in compute_bounds(quad))
    return slice(min(y1, shape[0]), min(y2, shape[0])), slice(min(x1, shape[1]), min(x2, shape[1]))


def _to_rotated_box(box: Box) -> RotatedBoxes:
    x1, y1, x2, y2 = box
    return RotatedBoxes._make(((x1 + x2) / 2, (y1 + y2) / 2, 1.0, 0.0, x2 - x1, y2 - y1))
