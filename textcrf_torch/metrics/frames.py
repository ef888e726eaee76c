"""The base class of the line metrics: input parsing, summed state, and precision, recall and f."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
import torch
from torch import Tensor
from torchmetrics import Metric

from textcrf_torch.structures.targets import Target, parse_target


class FrameMetric(Metric):
    """A metric whose state is `term_count` sums over frames, which processes combine by addition."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    term_count = 3
    sum_dtype = torch.int64
    sums: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("sums", torch.zeros(self.term_count, dtype=self.sum_dtype), dist_reduce_fx="sum")

    def update(self, predictions: Sequence[Tensor], targets: Sequence[Target]) -> None:
        """Add frames.

        Args:
            predictions: quads `(P,4,2)` for each frame.
            targets: a dict for each frame, with `"quads" (L,4,2)` or `"boxes" (L,4)` and optionally `"ignore" (L,)`.
        """
        if len(predictions) != len(targets):
            raise ValueError(f"got predictions for {len(predictions)} frames but targets for {len(targets)}")
        for quads, target in zip(predictions, targets, strict=True):
            self.sums = self.sums + self.sums.new_tensor(self.measure_frame(quads, target))

    def measure_frame(self, quads: Tensor, target: Target) -> Sequence[float]:
        """Return one frame's terms. Unless `compute` is overridden, they are the arguments of `compute_scores`."""
        raise NotImplementedError

    def compute(self) -> dict[str, Tensor]:
        return compute_scores(*self.sums[:3])


def compute_scores(matched: Tensor, predicted: Tensor, labeled: Tensor) -> dict[str, Tensor]:
    """Return precision, recall and f from integer totals. A ratio with a zero denominator is 0."""
    return {
        "precision": matched / predicted.clamp(min=1),
        "recall": matched / labeled.clamp(min=1),
        "f": 2 * matched / (predicted + labeled).clamp(min=1),
    }


def compute_floats(metric: Metric) -> dict[str, float]:
    """Return `metric.compute()` as Python floats."""
    return {name: float(value) for name, value in metric.compute().items()}


def parse_frame(quads: Tensor, target: Target) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the convex hulls of the predictions `(P,)` and of the labels `(L,)`, and the ignore flags `(L,)`.

    A prediction that is not finite becomes a point. A label with no area is ignored.
    """
    predicted = quads.detach().cpu().double().numpy() if isinstance(quads, Tensor) else np.array(quads, float)
    if predicted.size and predicted.shape[1:] != (4, 2):
        raise ValueError(f"predictions must have shape (P, 4, 2) for each frame, got {predicted.shape}")
    predicted = predicted.reshape(-1, 4, 2)
    predicted = np.where(np.isfinite(predicted).all((1, 2), keepdims=True), predicted, 0)
    label_quads, ignore = (tensor.cpu().numpy() for tensor in parse_target(target))
    labels = _compute_hulls(label_quads)
    return _compute_hulls(predicted), labels, ignore | (shapely.area(labels) == 0)


def compute_intersection_area(first: Any, second: Any) -> np.ndarray:
    """Return the intersection area of two shapely geometries, or of broadcastable arrays of them."""
    return shapely.area(shapely.intersection(first, second))


def _compute_hulls(quads: np.ndarray) -> np.ndarray:
    return shapely.convex_hull(shapely.polygons(quads))
