"""Losses over rows whose labels are 1 (text), 0 (background) or ``IGNORED``."""

import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.structures.targets import IGNORED


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of ``values`` under ``weights`` of the same shape; 0 if all weights are 0."""
    return (values * weights).sum() / weights.sum().clamp(min=1)


def compute_log_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean binary cross-entropy over the rows that are not ignored."""
    terms = F.binary_cross_entropy_with_logits(logits.float(), labels.clamp(min=0).float(), reduction="none")
    return compute_weighted_mean(terms, weights * (labels != IGNORED))


def compute_hinge_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the mean of max(0, 1 - y f) over the rows that are not ignored, with y in {-1, 1}."""
    return compute_weighted_mean((1 - scores.where(labels == 1, -scores)).relu(), labels != IGNORED)


def has_both_classes(labels: Tensor) -> bool:
    """Return whether ``labels`` contain both text and background."""
    return bool((labels == 0).any() and (labels == 1).any())
