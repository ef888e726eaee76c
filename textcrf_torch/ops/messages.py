"""Message passing on graphs with K neighbors per node."""

from collections.abc import Sequence

from torch import Tensor, nn

from textcrf_torch.ops import dispatch, torch_internals
from textcrf_torch.ops.layers import Dense, apply_layers, can_fuse_layers
from textcrf_torch.ops.library import register_operator
from textcrf_torch.ops.numba import messages as numba_messages
from textcrf_torch.ops.tables import zero_padding


def reduce_messages(
    node_layer: Dense,
    edge_layer: Dense,
    readout: nn.Linear | None,
    state: Tensor,
    edge_features: Tensor,
    neighbors: Tensor,
    valid: Tensor,
) -> Tensor:
    """Compute ``m_ij = relu(A h_i + B h_j + C e_ij)``, and return its mean over j ``(M,W)`` or its scores ``(M,K)``.

    Args:
        node_layer: maps ``h`` to the concatenation of ``A h`` and ``B h``, each with W channels.
        edge_layer: C, without a bias.
        readout: maps a message to its score, without a bias; ``None`` for the mean.
        state: ``h``, ``(M,F)``.
        edge_features: ``e``, ``(M,K,E)``.
        neighbors: ``(M,K)`` int64.
        valid: ``(M,)`` bool. The other rows have finite scores or undefined means.
    """
    can_fuse = can_fuse_layers([node_layer, edge_layer] if readout is None else [node_layer, edge_layer, readout])
    readout_weight = readout.weight if can_fuse and readout is not None else None
    if can_fuse and dispatch.can_use_triton(state, edge_features):
        weights = node_layer.weight, node_layer.bias, edge_layer.weight
        if dispatch.can_use_triton(state, *weights, readout_weight):
            return _reduce_messages(state, valid, *weights, edge_features, neighbors, readout_weight)
    nodes = apply_layers([node_layer], state, valid)
    if can_fuse:
        edge_weight = edge_layer.weight
        if dispatch.can_use_numba(
            nodes, edge_features, edge_weight, edge_weight if readout is None else readout.weight
        ):
            out = numba_messages.reduce_messages(nodes, edge_features, edge_weight, neighbors, readout_weight)
            if out is not None:
                return out
    target_terms, source_terms = nodes.chunk(2, 1)
    source_terms = source_terms.index_select(0, neighbors.flatten()).unflatten(0, neighbors.shape)
    messages = (edge_layer(zero_padding(edge_features, valid)) + source_terms).add_(target_terms[:, None]).relu_()
    return messages.mean(1) if readout is None else readout(messages)[..., 0]


@register_operator(
    lambda state, valid, weight, bias, edge_weight, edge_features, neighbors, readout: state.new_empty(
        state.shape[0], edge_weight.shape[0] if readout is None else neighbors.shape[1]
    )
)
def _reduce_messages(
    state: Tensor,
    valid: Tensor,
    weight: Tensor,
    bias: Tensor,
    edge_weight: Tensor,
    edge_features: Tensor,
    neighbors: Tensor,
    readout: Tensor | None,
) -> Tensor:
    kernel = dispatch.load_kernel("triton", "messages.reduce_messages")
    return kernel(state, valid, weight, bias, edge_features, edge_weight, neighbors, readout)


def apply_fused_graph_network(
    network: nn.Module, layers: Sequence[Dense], features: Tensor, edge_features: Tensor, neighbors: Tensor
) -> Tensor | None:
    """Run an entire ``nn.graph_network.GraphNetwork`` as one CPU kernel, or return ``None`` where none applies.

    Its reference is that network's ``forward``.

    Args:
        network: the module that owns the layers. A forward hook on any submodule prevents fusion.
        layers: the embedding, then each residual layer's node, edge, hidden and output layers.
        features: ``(M,F)``.
        edge_features: ``(M,K,E)``.
        neighbors: ``(M,K)`` int64.
    """
    if not (dispatch.can_use_numba(features, edge_features) and can_fuse_layers(layers)):
        return None
    if torch_internals.has_forward_hooks(torch_internals.list_modules(network)[1:]):
        return None
    return numba_messages.apply_graph_network(network, layers, features, edge_features, neighbors)
