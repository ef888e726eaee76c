"""Peng's potentials: a calibrated SVM, averaged over neighbors (eq 6), and a Potts weight (eq 7).

E(y) = lambda sum_i (1 - A_i if y_i is text, else A_i) + mu sum_ij [y_i != y_j] exp(-|x_i - x_j|)
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from textcrf_torch.nn.losses import compute_hinge_loss, has_both_classes
from textcrf_torch.nn.platt import Platt
from textcrf_torch.nn.svm import LinearScorer
from textcrf_torch.potentials.potts import build_potts_tables, build_unary
from textcrf_torch.structures import AssignedTargets, Blocks, Field, Graph, Stage, setting
from textcrf_torch.structures.targets import IGNORED

EDGE_FEATURE_COUNT = 3
_PLATT_FRACTION = 0.2  # Of the training rows, withheld from the SVM so that Platt's sigmoid sees unbiased scores.


class CrfWeights[Value](NamedTuple):
    """The positive constants of the energy."""

    unary: Value  # lambda
    pairwise: Value  # mu
    horizontal_cost: Value
    vertical_cost: Value
    height_cost: Value
    neighbor_gain: Value
    background_weight: Value


_INITIAL_WEIGHTS = CrfWeights(3.0, 0.7, 0.5, 4.0, 8.0, 4.0, 0.2)


def compute_edge_offsets(blocks: Blocks, edge_index: Tensor) -> Tensor:
    """Return ``(E,3)``: the absolute x and y offsets, in sizes of the target block, and absolute log height ratio."""
    source, target = edge_index
    offsets = (blocks.centers[source] - blocks.centers[target]) / blocks.sizes[target, None].clamp(min=1)
    log_heights = blocks.heights.clamp(min=1).log()
    return torch.column_stack([offsets, log_heights[source] - log_heights[target]]).abs()


def compute_association(probability: Tensor, edge_index: Tensor, offsets: Tensor, weights: CrfWeights) -> Tensor:
    """Return A of eq 6, ``(M,)``: a weighted mean of each block's ``probability (M,)`` and its neighbors'.

    The block has weight 1, and a neighbor ``neighbor_gain * exp(-d)``, where d is the cost-weighted sum of its
    ``offsets (E,3)``. A probability of 0 has ``background_weight``, which penalizes blocks without similar neighbors.
    """
    from textcrf_torch.structures.geometric import scatter

    source, target = edge_index
    dx, dy, log_ratio = offsets.unbind(1)
    distances = weights.horizontal_cost * dx + weights.vertical_cost * dy + weights.height_cost * log_ratio
    edge_weights = weights.neighbor_gain * (-distances).exp() * (source != target)
    messages = torch.stack([edge_weights * probability[source], edge_weights], 1)
    probability_sum, weight_sum = scatter(messages, target, dim_size=probability.shape[0]).unbind(1)
    return (probability + probability_sum) / (1 + weights.background_weight + weight_sum)


def compute_interaction(scaled: Tensor, edge_index: Tensor) -> Tensor:
    """Return eq 7 for unequal labels, ``(E,)``: exp(-distance) between the ``scaled (M,F)`` features of two blocks."""
    first, second = edge_index
    return (scaled[first] - scaled[second]).norm(dim=1).neg().exp()


class SvmPotentials(Stage):
    """An SVM with Platt calibration, averaged over neighbors, and a Potts weight from feature similarity.

    ``prepare`` fits the SVM and Platt's sigmoid. Gradient descent through the CRF then trains them with its weights.
    """

    scorer: LinearScorer = setting("A LinearScorer or an RbfScorer.")
    trainable_platt: bool = setting("Whether gradient descent updates Platt's A and B.", default=True)

    def setup(self, in_channels: int) -> int:
        self.platt = Platt(trainable=self.trainable_platt)
        self.log_constants = nn.Parameter(torch.tensor(_INITIAL_WEIGHTS).log())
        return self.scorer.setup(in_channels)

    def forward(self, blocks: Blocks, graph: Graph) -> Field:
        batch = graph.to_batch(blocks)
        weights = CrfWeights(*self.log_constants.float().exp().unbind())
        score = self.scorer(batch.x)
        offsets = compute_edge_offsets(blocks, batch.edge_index)
        association = compute_association(self.platt(score).sigmoid(), batch.edge_index, offsets, weights)
        interaction = compute_interaction(self.scorer.scale_features(batch.x), batch.pair_index)
        unary = build_unary(weights.unary * (2 * association - 1))
        return Field(blocks, graph, unary, batch.pair_index, build_potts_tables(weights.pairwise * interaction), score)

    def loss(self, output: Field, targets: AssignedTargets) -> dict[str, Tensor]:
        return {"hinge": compute_hinge_loss(output.score, targets.select_blocks(output.blocks).label)}

    def collect_statistics(self, output: Field, targets: AssignedTargets) -> tuple[Tensor, Tensor]:
        labels = targets.select_blocks(output.blocks).label
        return output.graph.to_batch(output.blocks).x[labels != IGNORED], labels[labels != IGNORED] == 1

    def prepare(self, features: Tensor, is_text: Tensor) -> None:
        split = round((1 - _PLATT_FRACTION) * len(is_text))  # Rows are ordered by frame.
        if has_both_classes(is_text[:split]):
            self.scorer.fit(features[:split], is_text[:split])
            self.platt.fit(self.scorer(features[split:]), is_text[split:])
