"""Loopy belief propagation, with messages as energies:

    m_ij(b) = -R_a [ -unary_i(a) - pairwise_ij(a, b) - sum over k != j of m_ki(a) ]

R is log-sum-exp for sum-product, and the maximum for max-product.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from textcrf_torch.crf.iterative import IterativeSolver
from textcrf_torch.ops import segment_sum

_REDUCTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {"sum": Tensor.logsumexp, "max": Tensor.amax}


class DirectedEdges(NamedTuple):
    """Each edge in both directions: edge e + E is edge e reversed.

    Labels are the leading dimension, since the CPU vectorizes along the last one and K is usually small.
    """

    node_count: int
    tables: Tensor  # (K,K,2E) energies, by the source's label and then the target's
    source: Tensor  # (2E,)
    target: Tensor  # (2E,)

    @classmethod
    def from_field(cls, prior: Tensor, edge_index: Tensor, pairwise: Tensor) -> "DirectedEdges":
        """Convert ``edge_index (2,E)`` and ``pairwise (E,K,K)`` to the dtype of ``prior (K,N)``."""
        first, second = edge_index.unbind()
        tables = pairwise.permute(1, 2, 0).to(prior.dtype).contiguous() * (first != second).to(prior.dtype)
        tables = torch.cat([tables, tables.transpose(0, 1)], 2)
        return cls(prior.shape[1], tables, source=edge_index.flatten(), target=torch.cat([second, first]))

    def gather_sources(self, values: Tensor) -> Tensor:
        """Gather node ``values (K,N)`` into ``(K,2E)``."""
        return values.gather(1, self.source.expand(values.shape[0], -1))

    def sum_at_targets(self, messages: Tensor) -> Tensor:
        """Sum ``messages (K,2E)`` into ``(K,N)``."""
        return segment_sum(messages, self.target, self.node_count, dim=1)


class BeliefPropagation(IterativeSolver):
    """Marginals by belief propagation. Undamped, it is exact on a tree once ``iterations`` reaches its diameter.

    Args:
        iterations: the number of parallel updates of all messages.
        mode: "sum" gives marginals. "max" gives normalized max-marginals, whose argmax is the MAP labeling.
        damping: the weight of the previous message in an update. Try 0.5 on graphs with strongly coupled cycles.
    """

    def __init__(self, iterations: int = 10, mode: Literal["sum", "max"] = "sum", damping: float = 0.0) -> None:
        super().__init__(iterations, damping)
        if mode not in ("sum", "max"):
            raise ValueError(f"Expected mode to be 'sum' or 'max'; got {mode!r}.")
        self.mode = mode

    def infer_marginals(self, prior: Tensor, edge_index: Tensor, pairwise: Tensor, log: bool) -> Tensor:
        edges = DirectedEdges.from_field(prior, edge_index, pairwise)
        messages = torch.zeros_like(edges.tables[0])
        logits = prior
        for _ in range(self.iterations):
            cavity = edges.gather_sources(logits) + messages.roll(edge_index.shape[1], 1)
            scores = _REDUCTIONS[self.mode](cavity.unsqueeze(1) - edges.tables, 0)
            # Relative to label 0, messages stay bounded and those of padding edges are exactly zero.
            messages = self.apply_damping(messages, scores[:1] - scores)
            logits = prior - edges.sum_at_targets(messages)
        return logits.log_softmax(0) if log else logits.softmax(0)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
