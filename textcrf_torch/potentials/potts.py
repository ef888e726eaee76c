"""Potts fields: an edge has a cost only if its two labels differ."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.structures import Blocks, Field, Graph


def build_unary(logits: Tensor) -> Tensor:
    """Return the energies ``(M,2)`` of text ``logits (M,)``."""
    return F.pad(-logits.float()[:, None], (1, 0))


def build_potts_tables(weights: Tensor) -> Tensor:
    """Return the energies ``(E,2,2)`` of ``weights (E,)``. They are submodular if the weights are non-negative."""
    weights = weights.float()
    zeros = torch.zeros_like(weights)
    return torch.stack([zeros, weights, weights, zeros]).T.unflatten(1, (2, 2))


def potts_field(blocks: Blocks, graph: Graph, logits: Tensor, weights: Tensor, score: Tensor) -> Field:
    """Build a Potts field on the neighbor table of ``graph``.

    Args:
        logits: ``(M,)``, the unary log-odds of text.
        weights: ``(M,K)``, the cost of unequal labels. An edge that both of its ends list is counted once.
        score: ``(M,)``, the uncalibrated scores.
    """
    pairwise = build_potts_tables((weights * graph.mask_unique_edges()).flatten())
    return Field(blocks, graph, build_unary(logits), graph.edge_index, pairwise, score)
