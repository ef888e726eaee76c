"""A line metric that is invariant to padding, and to whether labels are words or lines.

Every shape is replaced by its minimum rotated rectangle, whose short side is its height. A prediction's core is what
remains inside a margin.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
import torch
from torch import Tensor

from textcrf_torch.metrics.frames import FrameMetric, Target, compute_intersection_area, compute_scores, parse_frame
from textcrf_torch.structures import RotatedBoxes

_CORE_MARGIN = 0.15  # In prediction heights, on each side.
_MIN_CORE_OVERLAP = 0.4  # Of the core's area, with labels.
_MIN_LABEL_OVERLAP = 0.2  # Of the smaller shape's area, for a label to count as under a prediction.
_MAX_HEIGHT_RATIO = 2.2  # The core's height over that of the tallest label under it.
_MAX_DUPLICATE_OVERLAP = 0.8  # Of a prediction's area, with larger correct predictions.
_MAX_PIECE_COUNT = 3  # Predictions that may combine to cover one label.
_MIN_LENGTH_COVERAGE = 0.8  # Of a label's center line.
_MIN_AREA_COVERAGE = 0.4  # Of a label's area.
_MIN_STACKED_OVERLAP_ALONG = 0.5  # Two labels are stacked if they overlap this much along the line,
_MAX_STACKED_OVERLAP_ACROSS = 0.3  # and at most this much across it.


class LineVerdicts(NamedTuple):
    """Bool masks on the CPU, in input order. An ignored label is neither found nor missed."""

    found: Tensor  # (L,) true positives
    missed: Tensor  # (L,) false negatives
    right: Tensor  # (P,) correct predictions
    wrong: Tensor  # (P,) false positives
    dropped: Tensor  # (P,) not correct, but on ignored text


class LineCoverage(FrameMetric):
    """Precision found / (found + wrong), recall found / labels, and f, from the verdicts of `judge_lines`.

    `"false_alarms"` is the fraction of frames that have a false positive.
    """

    term_count = 5

    def measure_frame(self, quads: Tensor, target: Target) -> Sequence[float]:
        found, missed, _, wrong, _ = (int(mask.sum()) for mask in judge_lines(quads, target))
        return found, found + wrong, found + missed, min(wrong, 1), 1

    def compute(self) -> dict[str, Tensor]:
        found, predicted, labeled, false_positive_frames, frame_count = self.sums
        false_positive_rate = false_positive_frames / frame_count.clamp(min=1)
        return compute_scores(found, predicted, labeled) | {"false_alarms": false_positive_rate}


def judge_lines(quads: Tensor, target: Target) -> LineVerdicts:
    """Classify the predictions and labels of one frame.

    A prediction is right if its core lies on text, is not far taller than that text, spans no two stacked labels and
    duplicates no larger right prediction. A label is found if up to three right predictions cover it.

    Args:
        quads: `(P,4,2)` predictions.
        target: has `"quads" (L,4,2)` or `"boxes" (L,4)`, and optionally `"ignore" (L,)`.
    """
    predictions, labels, ignore = parse_frame(quads, target)
    predictions, labels = shapely.oriented_envelope(predictions), shapely.oriented_envelope(labels)
    label_tree = shapely.STRtree(np.where(shapely.area(labels) > 0, labels, np.array(None)))
    prediction_tree = shapely.STRtree(predictions)
    right, dropped = np.zeros((2, len(predictions)), dtype=bool)
    areas = shapely.area(predictions)
    order = np.argsort(-areas, kind="stable")
    for index in order[areas[order] > 0]:
        rectangle = predictions[index]
        nearby, overlapping = label_tree.query(rectangle), prediction_tree.query(rectangle)
        core = rectangle.buffer(-_CORE_MARGIN * _to_box(rectangle).height, join_style="mitre")
        right[index] = (
            _compute_coverage(core, labels[nearby]) >= _MIN_CORE_OVERLAP
            and _is_single_line(rectangle, labels[nearby[~ignore[nearby]]])
            and _compute_coverage(rectangle, predictions[overlapping[right[overlapping]]]) < _MAX_DUPLICATE_OVERLAP
        )
        dropped[index] = (
            not right[index] and _compute_coverage(core, labels[nearby[ignore[nearby]]]) >= _MIN_CORE_OVERLAP
        )
    right_tree = shapely.STRtree(predictions[order[right[order]]])
    found = np.zeros_like(ignore)
    found[~ignore] = [_is_found(label, right_tree) for label in labels[~ignore]]
    return LineVerdicts(*map(torch.from_numpy, (found, ~found & ~ignore, right, ~right & ~dropped, dropped)))


def _to_box(rectangle: shapely.Polygon) -> RotatedBoxes:
    """Return a box of floats that runs along the rectangle's long side."""
    corners = shapely.get_coordinates(rectangle)
    first_side, second_side = np.hypot(*np.diff(corners[:3], axis=0).T)
    return RotatedBoxes.from_quad(corners[:4] if first_side >= second_side else corners[1:5])


def _compute_coverage(polygon: shapely.Polygon, others: np.ndarray) -> float:
    """Return the fraction of `polygon` that lies inside `others`."""
    return float(compute_intersection_area(polygon, shapely.union_all(others))) / (polygon.area or 1)


def _is_center_line_covered(label: shapely.Polygon, region: shapely.Geometry) -> bool:
    x, y, cos, sin, length, _ = _to_box(label)
    center_line = shapely.LineString([(x + offset * cos, y + offset * sin) for offset in (-length / 2, length / 2)])
    return center_line.intersection(region).length >= _MIN_LENGTH_COVERAGE * center_line.length


def _is_single_line(rectangle: shapely.Polygon, labels: np.ndarray) -> bool:
    box = _to_box(rectangle)
    smaller_areas = np.minimum(shapely.area(labels), rectangle.area)
    labels = labels[compute_intersection_area(rectangle, labels) > _MIN_LABEL_OVERLAP * smaller_areas]
    core_height = (1 - 2 * _CORE_MARGIN) * box.height
    if not any(core_height <= _MAX_HEIGHT_RATIO * _to_box(label).height for label in labels):
        return False
    covered = [label for label in labels if _is_center_line_covered(label, rectangle)]
    corners = np.array([shapely.get_coordinates(label)[:4] for label in covered]).reshape(-1, 4, 2)
    along, across = (_compute_span_overlaps(corners @ axis) for axis in ([box.cos, box.sin], [-box.sin, box.cos]))
    return not ((along > _MIN_STACKED_OVERLAP_ALONG) & (across < _MAX_STACKED_OVERLAP_ACROSS)).any()


def _compute_span_overlaps(positions: np.ndarray) -> np.ndarray:
    """Return the overlap `(M,M)` of the spans of `positions (M,4)`, as a fraction of the shorter span."""
    low, high = positions.min(1), positions.max(1)
    return (np.minimum.outer(high, high) - np.maximum.outer(low, low)) / np.minimum.outer(high - low, high - low)


def _is_found(label: shapely.Polygon, right_tree: shapely.STRtree) -> bool:
    pieces = right_tree.geometries[np.sort(right_tree.query(label))]
    pieces = pieces[np.argsort(-compute_intersection_area(label, pieces), kind="stable")[:_MAX_PIECE_COUNT]]
    is_covered = _is_center_line_covered(label, shapely.union_all(pieces))
    return is_covered and _compute_coverage(label, pieces) >= _MIN_AREA_COVERAGE
