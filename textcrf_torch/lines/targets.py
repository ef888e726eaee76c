"""Training targets for predicted lines: their class labels, and their box regression deltas."""

from typing import NamedTuple

import torch
from torch import Tensor

from textcrf_torch.structures import AssignedTargets, RotatedBoxes
from textcrf_torch.structures.boxes import compute_cosine, is_same_row, project_extents, project_point
from textcrf_torch.structures.geometry import compute_overlap
from textcrf_torch.structures.targets import IGNORED

_END_TOLERANCE = 0.1  # In heights, added to each end of a target, since a lone "1" is narrower than a box's error.
_PARALLEL_COSINE = 0.95
_MAX_EXTRA_WORDS = 3  # That a regression target adds at each end of a line.


class BoxDeltas(NamedTuple):
    """Adjustments of a line's box, in its heights."""

    start: Tensor  # The extension of the start.
    end: Tensor  # The extension of the end.
    across: Tensor  # The shift of the center.
    log_height: Tensor


def _to_line_coordinates(lines: RotatedBoxes, frame: Tensor, targets: AssignedTargets) -> RotatedBoxes:
    """Return ``(L,T)`` axis-aligned boxes: the targets of each line's frame, along its axes and in its heights."""
    lines, boxes = lines.select((slice(None), None)), targets.boxes.select(frame)
    along, across = project_point(lines, boxes.x, boxes.y)
    half_length, half_height = project_extents(lines, boxes)
    # Between nearly parallel boxes, a small angle must not count as height.
    cos = compute_cosine(lines, boxes)
    is_parallel = cos.abs() > _PARALLEL_COSINE
    across = (-cos * project_point(boxes, lines.x, lines.y)[1]).where(is_parallel, across)
    height = boxes.height.where(is_parallel, 2 * half_height)
    x, y, length, height = (value / lines.height for value in (along, across, 2 * half_length, height))
    return RotatedBoxes(x, y, torch.ones_like(x), torch.zeros_like(x), length, height)


def _match_line(boxes: RotatedBoxes, max_offset: float, max_height_ratio: float) -> Tensor:
    """Return which ``boxes (L,T)``, in line coordinates, are on their line's row."""
    zeros, ones = boxes.sin, boxes.cos
    return is_same_row(RotatedBoxes(zeros, zeros, ones, zeros, ones, ones), boxes, max_offset, max_height_ratio)


@torch.no_grad()
def assign_line_labels(lines: RotatedBoxes, frame: Tensor, targets: AssignedTargets) -> Tensor:
    """Return the labels ``(L,)`` of ``lines (L,)`` in ``frame (L,)``.

    A line is text if most of it lies on one row of targets of about its height, and it does not span two rows.
    """
    boxes, is_ignored = _to_line_coordinates(lines, frame, targets), targets.ignore[frame]
    half_length = (lines.length / lines.height / 2)[:, None]
    coverage = compute_overlap(boxes.x, half_length, boxes.length + 2 * _END_TOLERANCE)
    text_coverage = (coverage * (_match_line(boxes, 0.35, 2.0) & ~is_ignored)).sum(1)
    ignored_coverage = (coverage * compute_overlap(boxes.y, 0.35, boxes.height) * is_ignored).sum(1)
    is_contained = (boxes.y.abs() < 0.5) & (compute_overlap(boxes.x, boxes.length / 2, 2 * half_length) > 0.7)
    has_upper_row, has_lower_row = (
        (coverage * (is_contained & ~is_ignored & (side * boxes.y > 0.35 * boxes.height))).sum(1) > 0.2
        for side in (-1, 1)
    )
    labels = torch.where(text_coverage > 0.55, 1, IGNORED * (text_coverage + ignored_coverage > 0.35))
    return labels * ~(has_upper_row & has_lower_row)


@torch.no_grad()
def compute_target_deltas(lines: RotatedBoxes, frame: Tensor, targets: AssignedTargets) -> tuple[Tensor, Tensor]:
    """Return the ``BoxDeltas (L,4)`` that map each line onto its row of targets, and ``(L,)`` whether it has one."""
    boxes = _to_line_coordinates(lines, frame, targets)
    half_length = (lines.length / lines.height / 2)[:, None]
    is_candidate = _match_line(boxes, 0.45, 2.5) & ~targets.ignore[frame]
    coverage = compute_overlap(boxes.x, half_length, boxes.length)
    quality = is_candidate * coverage * compute_overlap(boxes.y, 0.5, boxes.height) / boxes.height.clamp(min=1)
    best_index = quality.argmax(1, keepdim=True)
    best = RotatedBoxes(*(field.gather(1, best_index) for field in boxes))
    is_in_row = is_candidate & is_same_row(best, boxes, max_offset=0.35)
    is_member = is_in_row & (coverage * 2 * half_length > 0.3 * boxes.length.minimum(2 * half_length))
    has_target = (coverage * is_member).sum(1) > 0.15
    max_gap = targets.word_gap * boxes.height.maximum(best.height)
    left, right = boxes.x - boxes.length / 2, boxes.x + boxes.length / 2
    for _ in range(_MAX_EXTRA_WORDS):
        start, end = (side.where(is_member, -1e4).amax(1, keepdim=True) for side in (-left, right))
        is_member = is_in_row & (left < end + max_gap) & (-right < start + max_gap)
    weights = is_member * boxes.length * boxes.height**3  # The tallest words determine the line's height.
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
    deltas = BoxDeltas(
        start=start - half_length,
        end=end - half_length,
        across=(weights * boxes.y).sum(1),
        log_height=(weights * boxes.height).sum(1).clamp(min=0.1).log(),
    )
    return torch.column_stack(deltas), has_target
