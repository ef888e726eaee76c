"""A small message-passing network over a block graph."""

from typing import Any

import torch
from torch import Tensor, nn

from textcrf_torch import ops
from textcrf_torch.structures import Blocks, Graph
from textcrf_torch.structures.geometry import Geometry

EDGE_FEATURE_COUNT = 16


@ops.register_formula_helper
def clamp_feature(value: Tensor) -> Tensor:
    """Clamp an edge feature to the range that the networks were trained on."""
    return torch.clamp(value, -4.0, 4.0)


@ops.compile_edge_formula
def _compute_differences(block: Geometry, neighbor: Geometry) -> tuple[Tensor, ...]:
    scale = 1 / block.size
    x1 = clamp_feature((neighbor.x1 - block.x1) * scale)
    y1 = clamp_feature((neighbor.y1 - block.y1) * scale)
    x2 = clamp_feature((neighbor.x2 - block.x2) * scale)
    y2 = clamp_feature((neighbor.y2 - block.y2) * scale)
    size = clamp_feature(2 * (neighbor.log_size - block.log_size))
    sign = (neighbor.sign - block.sign) / 2
    intensity = clamp_feature((neighbor.intensity - block.intensity) / 48)
    stroke = clamp_feature(2 * (neighbor.log_stroke - block.log_stroke))
    signed = x1, y1, x2, y2, size, sign, intensity, stroke
    return (*signed, abs(x1), abs(y1), abs(x2), abs(y2), abs(size), abs(sign), abs(intensity), abs(stroke))


def compute_edge_features(blocks: Blocks, graph: Graph) -> Tensor:
    """Return ``(M,K,EDGE_FEATURE_COUNT)``: the neighbors' differences in box, size, sign, intensity and stroke."""
    return _compute_differences(blocks.geometry, blocks.geometry, graph.neighbours, valid=blocks.rows.valid)


class EdgeConv(nn.Module):
    """Computes ``m_ij = relu(A h_i + B h_j + C e_ij)``, and averages it over the neighbors j or scores each edge.

    Training runs it as a torch-geometric ``MessagePassing`` layer. Evaluation runs the equivalent operator, which needs
    no torch-geometric.

    Args:
        in_channels: the channels of ``h``.
        message_channels: the channels of ``m``.
        scores: whether to return a learned projection of each message instead of the mean.
    """

    def __init__(self, in_channels: int, message_channels: int, scores: bool = False) -> None:
        super().__init__()
        self.nodes = ops.Dense(in_channels, 2 * message_channels)
        self.edge = ops.Dense(EDGE_FEATURE_COUNT, message_channels, bias=False)
        self.readout = nn.Linear(message_channels, 1, bias=False) if scores else None

    def forward(self, state: Tensor, graph: Graph, edge_features: Tensor, valid: Tensor) -> Tensor:
        """Return the mean message ``(M,message_channels)``, or the edge scores ``(M,K)``.

        Args:
            state: ``h``, ``(M,in_channels)``.
            graph: K neighbors per node.
            edge_features: ``e``, ``(M,K,EDGE_FEATURE_COUNT)``.
            valid: ``(M,)`` bool, false on padding.
        """
        if not self.training or torch.compiler.is_compiling():
            layers = self.nodes, self.edge, self.readout
            return ops.reduce_messages(*layers, state, edge_features, graph.neighbours, valid)
        from textcrf_torch.nn.message_passing import get_message_passing

        target, source = self.nodes(ops.zero_padding(state, valid)).chunk(2, 1)
        edge = self.edge(ops.zero_padding(edge_features, valid))
        messages = get_message_passing()(target, source.contiguous(), edge, graph.edge_index, mean=self.readout is None)
        return messages if self.readout is None else self.readout(messages)[..., 0]


class ResidualGraphLayer(nn.Module):
    """Computes ``h + U relu(V [h, mean message])``."""

    def __init__(self, hidden_channels: int, message_channels: int) -> None:
        super().__init__()
        self.messages = EdgeConv(hidden_channels, message_channels)
        self.mix = ops.Dense(hidden_channels + message_channels, hidden_channels, relu=True)
        self.out = ops.Dense(hidden_channels, hidden_channels)

    def forward(self, state: Tensor, graph: Graph, edge_features: Tensor, valid: Tensor) -> Tensor:
        """Return the updated ``state (M,hidden_channels)``. The arguments are those of ``EdgeConv``."""
        messages = self.messages(state, graph, edge_features, valid)
        return ops.apply_layers([self.mix, self.out], state, valid, extra_features=messages, residual=True, clear=False)


class GraphNetwork(nn.Module):
    """A linear embedding, ``num_layers`` of ``ResidualGraphLayer``, and a layer normalization without parameters."""

    def __init__(self, in_channels: int, hidden_channels: int, message_channels: int, num_layers: int) -> None:
        super().__init__()
        self.embed = ops.Dense(in_channels, hidden_channels)
        self.rounds: Any = nn.ModuleList(
            ResidualGraphLayer(hidden_channels, message_channels) for _ in range(num_layers)
        )

    def forward(self, features: Tensor, graph: Graph, edge_features: Tensor, valid: Tensor) -> Tensor:
        """Return ``(M,hidden_channels)`` for ``features (M,in_channels)``; see ``EdgeConv`` for the other arguments."""
        fused = ops.apply_fused_graph_network(self, self._list_layers(), features, edge_features, graph.neighbours)
        if fused is not None:
            return fused
        state = ops.apply_layers([self.embed], features, valid, clear=False)
        for layer in self.rounds:
            state = layer(state, graph, edge_features, valid)
        return ops.normalize_rows(state, valid)

    def _list_layers(self) -> list[ops.Dense]:
        layers = [self.embed]
        for layer in self.rounds:
            messages = layer.messages
            layers += [messages.nodes, messages.edge, layer.mix, layer.out]
        return layers
