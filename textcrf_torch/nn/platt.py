"""Platt calibration (Peng eq 4): P(text | f) = 1 / (1 + exp(A f + B))."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch.nn.losses import has_both_classes
from textcrf_torch.nn.optimization import minimize_loss, register_tensor

# Standard deviations of the Gaussian priors on the changes of log(-A), B and C. A few rows barely move them.
_PRIOR_DEVIATIONS = (0.5, 1.5, 3.0)
_MIN_SLOPE = 1e-3


class Platt(nn.Module):
    """Map scores f to calibrated logits -(A f + B + C t).

    Args:
        has_covariate: whether each score comes with a covariate t of about unit range. Otherwise C is 0.
        trainable: whether A and B are parameters, which gradient descent updates, rather than buffers.
    """

    a: Tensor
    b: Tensor
    c: Tensor

    def __init__(self, has_covariate: bool = False, trainable: bool = False) -> None:
        super().__init__()
        register_tensor(self, "a", torch.tensor(-1.0), trainable)
        register_tensor(self, "b", torch.tensor(0.0), trainable)
        self.register_buffer("c", torch.tensor(0.0), persistent=has_covariate)

    def forward(self, scores: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Return the logits ``(N,)`` of ``scores (N,)`` and ``covariates (N,)``."""
        intercept = self.b if covariates is None else torch.addcmul(self.b, self.c, covariates)
        return -torch.addcmul(intercept, self.a, scores)

    @torch.inference_mode(False)
    @torch.no_grad()
    def fit(self, scores: Tensor, labels: Tensor, covariates: Tensor | None = None) -> None:
        """Fit held-out ``scores (N,)`` to bool ``labels (N,)``, smoothed by the class sizes, by maximum a posteriori.

        A stays negative, so the order of scores never inverts. The parameters do not change if a class is missing or
        the text rows do not have the higher mean score.
        """
        scores, labels = scores.cpu().double().clone(), labels.cpu()
        if not has_both_classes(labels) or not scores[labels].mean() > scores[~labels].mean():
            return
        covariates = torch.zeros_like(scores) if covariates is None else covariates.cpu().double()
        # Centering makes C independent of B, so a constant covariate leaves C unchanged.
        mean_covariate = covariates.mean()
        covariates = covariates - mean_covariate
        text_count, background_count = int(labels.sum()), int((~labels).sum())
        targets = torch.where(labels, (text_count + 1) / (text_count + 2), 1 / (background_count + 2)).double()
        a, b, c = torch.stack([self.a, self.b, self.c]).cpu().double()
        initial = torch.stack([(-a).clamp(min=_MIN_SLOPE).log(), b + c * mean_covariate, c])

        def compute_loss(parameters: Tensor) -> Tensor:
            log_slope, intercept, coefficient = parameters
            logits = log_slope.exp() * scores - intercept - coefficient * covariates
            prior = ((parameters - initial) / scores.new_tensor(_PRIOR_DEVIATIONS)).square().sum() / 2
            return F.binary_cross_entropy_with_logits(logits, targets) + prior / len(scores)

        [fitted] = minimize_loss(compute_loss, [initial])
        if fitted.isfinite().all():
            log_slope, intercept, coefficient = fitted
            self.a.copy_(-log_slope.exp())
            self.b.copy_(intercept - coefficient * mean_covariate)
            self.c.copy_(coefficient)
