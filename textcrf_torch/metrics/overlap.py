"""Published metrics that compare the areas of predictions and labels."""

from collections.abc import Sequence

import numpy as np
import shapely
import torch
from scipy.sparse import csgraph, csr_array
from torch import Tensor

from textcrf_torch.metrics.frames import FrameMetric, Target, compute_intersection_area, parse_frame


class IoUMatch(FrameMetric):
    """Precision, recall and f of the largest one-to-one matching of quads whose IoU is at least 0.5."""

    def measure_frame(self, quads: Tensor, target: Target) -> Sequence[float]:
        predictions, labels = _select_polygons(quads, target)
        rows, columns = shapely.STRtree(labels).query(predictions).astype(np.int32)
        intersection = compute_intersection_area(predictions[rows], labels[columns])
        is_match = intersection >= 0.5 * (
            shapely.area(predictions[rows]) + shapely.area(labels[columns]) - intersection
        )
        pairs = csr_array(
            (is_match[is_match], (rows[is_match], columns[is_match])), shape=(len(predictions), len(labels))
        )
        return int((csgraph.maximum_bipartite_matching(pairs) >= 0).sum()), len(predictions), len(labels)


class Icdar2003(FrameMetric):
    """The metric of the ICDAR 2003 and 2005 competitions, on axis-aligned boxes.

    Two boxes match by their intersection over the smallest box that holds both. A frame's precision is the mean best
    match of its predictions, and its recall that of its labels. Precision, recall and f are each averaged over frames,
    so f can lie below both. A frame with neither labels nor predictions is excluded.
    """

    term_count = 4
    sum_dtype = torch.float32

    def measure_frame(self, quads: Tensor, target: Target) -> Sequence[float]:
        predictions, labels = map(shapely.bounds, _select_polygons(quads, target))
        if not len(predictions) or not len(labels):
            return 0, 0, 0, len(predictions) + len(labels) > 0
        low, high = np.minimum(predictions[:, None], labels), np.maximum(predictions[:, None], labels)
        match = (low[..., 2:] - high[..., :2]).clip(min=0).prod(2) / (high[..., 2:] - low[..., :2]).prod(2)
        precision, recall = match.max(1).mean(), match.max(0).mean()
        return precision, recall, 2 * precision * recall / (precision + recall or 1), 1

    def compute(self) -> dict[str, Tensor]:
        return dict(zip(("precision", "recall", "f"), self.sums[:3] / self.sums[3].clamp(min=1), strict=True))


class PixelScore(FrameMetric):
    """Peng et al.'s eq 10 and 11: the area both detected and labeled, over the detected and over the labeled area.

    Areas are summed over frames, in whole pixels. Detected area that lies only on ignored labels is excluded.
    """

    def measure_frame(self, quads: Tensor, target: Target) -> Sequence[float]:
        predictions, labels, ignore = parse_frame(quads, target)
        detected, text, ignored = map(_compute_union, (predictions, labels[~ignore], labels[ignore]))
        intersection = float(compute_intersection_area(detected, text))
        return round(intersection), round(intersection + (detected - text.union(ignored)).area), round(text.area)


def _select_polygons(quads: Tensor, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Return predictions and labels, without ignored labels and the predictions that are over half inside them."""
    predictions, labels, ignore = parse_frame(quads, target)
    kept = compute_intersection_area(predictions, _compute_union(labels[ignore])) <= 0.5 * shapely.area(predictions)
    return predictions[kept], labels[~ignore]


def _compute_union(polygons: np.ndarray) -> shapely.Geometry:
    return shapely.union_all(polygons[shapely.area(polygons) > 0])
