"""Zhang's potentials (eq 9): negative log-likelihoods under Gaussian mixtures.

E(f) = sum_i -log p(r_i | f_i) + bias [f_i is text]  +  alpha sum_ij -log p(r_ij | f_i + f_j)
"""

from typing import cast

import torch
from torch import Tensor, nn

from textcrf_torch.nn.gaussian_mixture import GaussianMixture
from textcrf_torch.nn.losses import has_both_classes
from textcrf_torch.potentials.pair_features import PAIR_FEATURE_COUNT, compute_pair_features
from textcrf_torch.potentials.potts import build_unary
from textcrf_torch.structures import AssignedTargets, Blocks, Field, Graph, Stage, setting
from textcrf_torch.structures.targets import IGNORED

_MAX_ENERGY_DIFFERENCE = 8.0  # Gaussian tails are unreliable for outliers.


class MixturePotentials(Stage):
    """Gaussian mixtures for text and background blocks, and for pairs with zero, one and two text blocks.

    ``prepare`` fits them by expectation-maximization. Gradient descent through the CRF then trains them further.
    """

    num_components: int = setting("The number of Gaussians per mixture.", default=2, low=1, high=64)
    logit_bias: float = setting(
        "Added to the log-odds of text outside training, to favor recall before a line filter.",
        default=0.0,
        low=-100,
        high=100,
    )
    trainable_mixtures: bool = setting("Whether gradient descent updates the mixtures.", default=True)

    def setup(self, in_channels: int) -> int:
        options = self.num_components, self.trainable_mixtures
        self.unary_mixtures = nn.ModuleList(GaussianMixture(in_channels, *options) for _ in range(2))
        self.pair_mixtures = nn.ModuleList(GaussianMixture(PAIR_FEATURE_COUNT, *options) for _ in range(3))
        self.crf_weights = nn.Parameter(torch.tensor([0.0, -1.0]))  # The bias, and the logarithm of alpha.
        return in_channels

    def forward(self, blocks: Blocks, graph: Graph) -> Field:
        batch = graph.to_batch(blocks)
        bias, log_alpha = self.crf_weights.unbind()
        background, text = (mixture(batch.x) for mixture in self.unary_mixtures)
        score = _clamp_energy(background - text)
        unary = build_unary(score - bias + (0 if self.training else self.logit_bias))
        pair_features = compute_pair_features(blocks, batch.pair_index)
        no_text, one_text, both_text = (mixture(pair_features) for mixture in self.pair_mixtures)
        both_text = _clamp_energy(both_text - no_text)
        # Raising the energy of unequal labels makes each table submodular, so that a graph cut also applies.
        one_text = _clamp_energy(one_text - no_text).maximum(both_text / 2)
        tables = torch.stack([torch.zeros_like(one_text), one_text, one_text, both_text], 1).view(-1, 2, 2)
        return Field(blocks, graph, unary, batch.pair_index, log_alpha.exp() * tables, score)

    def collect_statistics(self, output: Field, targets: AssignedTargets) -> tuple[Tensor, ...]:
        blocks = output.blocks
        labels = targets.select_blocks(blocks).label
        first, second = output.edge_index
        is_labeled = (labels[first] != IGNORED) & (labels[second] != IGNORED) & (first != second)
        text_counts = (labels[first] + labels[second]).where(is_labeled, IGNORED)
        return output.graph.to_batch(blocks).x, labels, compute_pair_features(blocks, output.edge_index), text_counts

    def prepare(self, features: Tensor, labels: Tensor, pair_features: Tensor, text_counts: Tensor) -> None:
        if not has_both_classes(labels):
            return
        for label, mixture in enumerate(self.unary_mixtures):
            cast(GaussianMixture, mixture).fit(features[labels == label])
        for text_count, mixture in enumerate(self.pair_mixtures):
            cast(GaussianMixture, mixture).fit(pair_features[text_counts == text_count])
        bias, _ = self.crf_weights.unbind()
        bias.copy_(((labels == 0).sum() / (labels == 1).sum()).log())  # The class prior.


def _clamp_energy(energy: Tensor) -> Tensor:
    return energy.clamp(-_MAX_ENERGY_DIFFERENCE, _MAX_ENERGY_DIFFERENCE)
