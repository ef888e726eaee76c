"""Metrics of block probabilities against block labels: 1 for text, 0 for background, -1 to ignore."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics.classification import BinaryCalibrationError, BinaryStatScores

from textcrf_torch.metrics.frames import compute_scores


class BlockScore(BinaryStatScores):
    """Peng et al.'s eq 8 and 9: precision, recall and f of the blocks whose probability is above `threshold`."""

    def __init__(self, threshold: float = 0.5, **kwargs: Any) -> None:
        super().__init__(threshold, ignore_index=-1, **kwargs)

    def update(self, probabilities: Tensor, labels: Tensor) -> None:
        """Add blocks: two tensors of one shape, which may be empty."""
        super().update(*_flatten_inputs(probabilities, labels))

    def compute(self) -> dict[str, Tensor]:  # type: ignore[override]
        true_positives, false_positives, _, _, support = super().compute()
        return compute_scores(true_positives, true_positives + false_positives, support)


class BlockCalibration(BinaryCalibrationError):
    """Expected calibration error, "ece": the mean gap between a bin's probability and its fraction of text blocks."""

    def __init__(self, n_bins: int = 15, **kwargs: Any) -> None:
        super().__init__(n_bins, ignore_index=-1, **kwargs)

    def update(self, probabilities: Tensor, labels: Tensor) -> None:
        """Add blocks: two tensors of one shape, which may be empty."""
        super().update(*_flatten_inputs(probabilities, labels))

    def compute(self) -> dict[str, Tensor]:  # type: ignore[override]
        has_blocks = any(batch.numel() for batch in self.confidences)
        return {"ece": super().compute() if has_blocks else torch.zeros((), device=self.device)}


def _flatten_inputs(probabilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    if probabilities.shape != labels.shape:
        raise ValueError(f"got probabilities of shape {tuple(probabilities.shape)} and labels of {tuple(labels.shape)}")
    # torchmetrics would silently treat the whole batch as logits.
    if not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise ValueError("probabilities must lie in [0, 1]")
    # torchmetrics cannot reshape an empty batch, so each gets one more block, which is ignored.
    probabilities, labels = probabilities.detach().flatten().float(), labels.flatten().float()
    return torch.cat([probabilities, probabilities.new_zeros(1)]), torch.cat([labels, labels.new_full((1,), -1)])
