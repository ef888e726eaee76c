"""``EdgeConv`` as a torch-geometric layer. Import this lazily: torch-geometric takes seconds to load."""

from functools import cache

from torch import Tensor

from textcrf_torch.structures.geometric import MessagePassing


class EdgeMessagePassing(MessagePassing):
    """Computes ``m_ij = relu(target_i + source_j + edge_ij)`` on a graph with K incoming edges per node."""

    def __init__(self) -> None:
        super().__init__(aggr=None, node_dim=0)

    def forward(self, target: Tensor, source: Tensor, edge: Tensor, edge_index: Tensor, mean: bool) -> Tensor:
        """Return the messages ``(M,K,W)``, or their ``mean`` ``(M,W)``.

        Args:
            target: ``(M,W)``, each node's term in the messages that it receives.
            source: ``(M,W)``, its term in the messages that it sends.
            edge: ``(M,K,W)``, each edge's term.
            edge_index: ``(2,M*K)``, ordered by target node.
            mean: whether to average over each node's edges.
        """
        return self.propagate(edge_index, source=source, target=target, edge=edge, mean=mean)

    def propagate(self, edge_index: Tensor, **arguments: Tensor | bool) -> Tensor:
        # Without an override, torch-geometric generates this method, which is slow and leaves a temporary file.
        return super().propagate(edge_index, **arguments)

    def message(self, source_j: Tensor, target: Tensor, edge: Tensor) -> Tensor:
        return (source_j.view_as(edge) + edge).add_(target[:, None]).relu_()

    def aggregate(self, inputs: Tensor, mean: bool) -> Tensor:
        # Every node has K messages, so a dense mean replaces a scatter, which is nondeterministic on CUDA.
        return inputs.mean(1) if mean else inputs


@cache
def get_message_passing() -> EdgeMessagePassing:
    """Return a shared instance. The layer has no parameters, and its construction inspects its source."""
    return EdgeMessagePassing()
