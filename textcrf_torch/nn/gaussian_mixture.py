"""A Gaussian mixture with full covariances, initialized by expectation-maximization."""

import math

import torch
from torch import Tensor, nn

from textcrf_torch.nn.optimization import register_tensor

_EM_ITERATIONS = 40
_RIDGE = 0.02  # Of each feature's variance. Without it, a component collapses onto a ratio of small integers.


class GaussianMixture(nn.Module):
    """C Gaussians over F features. With ``trainable``, gradient descent may leave the density unnormalized."""

    means: Tensor  # (C,F)
    precision_factors: Tensor  # (C,F,F) the inverse of each covariance's Cholesky factor
    log_coefficients: Tensor  # (C,) the log of each component's weight times its normalizing constant

    def __init__(self, feature_count: int, component_count: int, trainable: bool = False) -> None:
        super().__init__()
        register_tensor(self, "means", torch.zeros(component_count, feature_count), trainable)
        register_tensor(self, "precision_factors", torch.eye(feature_count).repeat(component_count, 1, 1), trainable)
        register_tensor(self, "log_coefficients", torch.zeros(component_count), trainable)

    def _compute_log_joint(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            whitened = self.precision_factors.float() @ (features.float().T - self.means.float()[..., None])
        return self.log_coefficients[:, None] - whitened.square().sum(1) / 2

    def forward(self, features: Tensor) -> Tensor:
        """Return the negative log-likelihood ``(M,)`` of ``features (M,F)``."""
        return -self._compute_log_joint(features).logsumexp(0)

    @torch.no_grad()
    def fit(self, features: Tensor) -> None:
        """Fit ``features (M,F)``. The components start as equal slices along the principal axis, without a seed."""
        component_count, feature_count = self.means.shape
        row_count, features = len(features), features.float()
        if not row_count:
            return
        variance = features.var(0, correction=0) + 1e-4
        standardized = (features - features.mean(0)) / variance.sqrt()
        principal_axis = torch.linalg.eigh(standardized.T @ standardized).eigenvectors[:, -1]
        ranks = (standardized @ principal_axis).argsort().argsort()
        responsibilities = nn.functional.one_hot(ranks * component_count // row_count, component_count).T.float()
        for _ in range(_EM_ITERATIONS):
            sizes = responsibilities.sum(1) + 1e-6
            self.means.copy_(responsibilities @ features / sizes[:, None])
            centered = features - self.means[:, None]
            covariances = (centered * responsibilities[..., None]).mT @ centered / sizes[:, None, None]
            factors = torch.linalg.cholesky(covariances + (_RIDGE * variance).diag())
            self.precision_factors.copy_(factors.inverse())
            log_volumes = factors.diagonal(dim1=1, dim2=2).log().sum(1) + feature_count * math.log(2 * math.pi) / 2
            self.log_coefficients.copy_((sizes / row_count).log() - log_volumes)
            responsibilities = self._compute_log_joint(features).softmax(0)
