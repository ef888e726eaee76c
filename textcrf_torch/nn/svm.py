"""Support vector machines in the primal (Peng eq 3): f(x) = w . phi(x) + b, with x scaled to [-1, 1].

``fit`` minimizes |w|^2 / 2 + C sum_i max(0, 1 - y_i f(x_i)). The result is an ordinary differentiable layer.
"""

from dataclasses import field
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from textcrf_torch.nn.losses import compute_hinge_loss
from textcrf_torch.nn.optimization import minimize_loss
from textcrf_torch.structures import Stage, setting

_MAX_STEPS = 300
_MIN_EIGENVALUE = 1e-4  # Smaller kernel eigenvalues need weights that cancel beyond float32 precision.


class LinearScorer(Stage):
    """A linear SVM: phi(x) = x."""

    cost: float = setting("C, the weight of the hinge loss in the initial fit.", default=1.0, low=1e-6, high=1e6)
    if TYPE_CHECKING:  # Buffers, which must not become settings.
        feature_min: Tensor = field(init=False)
        feature_max: Tensor = field(init=False)

    def setup(self, in_channels: int) -> int:
        self.register_buffer("feature_min", -torch.ones(in_channels))
        self.register_buffer("feature_max", torch.ones(in_channels))
        self.weight = nn.Parameter(torch.zeros(in_channels))
        self.bias = nn.Parameter(torch.zeros(()))
        return in_channels

    def scale_features(self, features: Tensor) -> Tensor:
        """Map ``features (M,F)`` linearly, so that the training minima and maxima become -1 and 1."""
        feature_range = (self.feature_max - self.feature_min).clamp(min=1e-6)
        return (2 * features.float() - self.feature_min - self.feature_max) / feature_range

    def expand_features(self, scaled: Tensor) -> Tensor:
        """Return the ``(M,D)`` values that ``weight`` multiplies, given ``scaled (M,F)``."""
        return scaled

    def fit_basis(self, scaled: Tensor, is_text: Tensor) -> Tensor:
        """Fit ``expand_features`` to the training rows, and return the matrix that maps w to ``weight``."""
        return torch.eye(scaled.shape[1], device=scaled.device)

    def forward(self, features: Tensor) -> Tensor:
        """Return the scores ``(M,)`` of ``features (M,F)``; positive means text."""
        with torch.autocast(features.device.type, enabled=False):
            return (self.expand_features(self.scale_features(features)) * self.weight).sum(1) + self.bias

    @torch.no_grad()
    def fit(self, features: Tensor, is_text: Tensor) -> None:
        """Fit the scaling and the weights to ``features (M,F)`` and bool ``is_text (M,)``."""
        self.feature_min.copy_(features.amin(0))
        self.feature_max.copy_(features.amax(0))
        scaled = self.scale_features(features)
        basis = self.fit_basis(scaled, is_text)
        mapped = self.expand_features(scaled) @ basis
        # Preconditioning: L-BFGS converges much faster along centered principal axes scaled by their curvature.
        mean = mapped.mean(0)
        regularization = 1 / (self.cost * len(is_text))
        variances, axes = torch.linalg.eigh((mapped - mean).T.cov(correction=0).view(len(mean), -1))
        axes = axes * (variances.clamp(min=0) + 3 * regularization).rsqrt()
        mapped = (mapped - mean) @ axes
        labels = is_text.long()

        def compute_loss(w: Tensor, b: Tensor) -> Tensor:
            return compute_hinge_loss(mapped @ w + b, labels) + regularization * (axes @ w).square().sum() / 2

        w, b = minimize_loss(compute_loss, [torch.zeros_like(mean), torch.zeros_like(mean[0])], _MAX_STEPS)
        self.weight.copy_(basis @ (axes @ w))
        self.bias.copy_(b - mean @ (axes @ w))


class RbfScorer(LinearScorer):
    """An RBF SVM over a fixed number of training blocks c (Nystroem): f(x) = sum_m a_m exp(-gamma |x - c_m|^2) + b."""

    gamma: float = setting("The kernel's inverse squared width.", default=1.0, low=1e-6, high=1000)
    num_centers: int = setting("The number of kernel centers.", default=256, low=1, high=8192)
    if TYPE_CHECKING:
        centers: Tensor = field(init=False)

    def setup(self, in_channels: int) -> int:
        super().setup(in_channels)
        self.register_buffer("centers", torch.zeros(self.num_centers, in_channels))
        self.weight = nn.Parameter(torch.zeros(self.num_centers))
        return in_channels

    def expand_features(self, scaled: Tensor) -> Tensor:
        centers = self.centers.float()
        squared_norms = scaled.square().sum(1, keepdim=True) + centers.square().sum(1)
        return torch.addmm(squared_norms, scaled, centers.T, beta=-self.gamma, alpha=2 * self.gamma).exp()

    def fit_basis(self, scaled: Tensor, is_text: Tensor) -> Tensor:
        ranks = torch.linspace(0, len(is_text) - 1, self.num_centers, device=is_text.device).long()
        self.centers.copy_(scaled[is_text.int().argsort(stable=True)[ranks]])  # A stratified sample.
        values, vectors = torch.linalg.eigh(self.expand_features(self.centers).cpu().double())
        return (vectors * values.rsqrt())[:, values > _MIN_EIGENVALUE].to(scaled)
