"""Inference in pairwise conditional random fields, on any graph and for any number of labels.

A labeling x has probability proportional to exp(-E(x)), so lower energy is more probable:

    E(x) = sum_i unary[i, x_i] + sum_e pairwise[e, x_i, x_j],    (i, j) = edge_index[:, e]

Everything here takes ``unary (N,K)``, ``edge_index (2,E)`` with each edge once, and ``pairwise (E,K,K)`` or one shared
``(K,K)`` table. A batch is one disconnected graph. Self-loops and edges with zero energies have no effect, so either
serves as padding. The layers also take a torch-geometric ``Data`` or ``Batch``; see ``field.parse_field``.
"""

from textcrf_torch.crf.belief_propagation import BeliefPropagation
from textcrf_torch.crf.cut import GraphCut, graph_cut
from textcrf_torch.crf.field import energy, merge_directions
from textcrf_torch.crf.mean_field import MeanField

__all__ = ["BeliefPropagation", "GraphCut", "MeanField", "energy", "graph_cut", "merge_directions"]
