"""Rescoring each line from the lines around it.

In isolation a single digit resembles clutter. In a column of aligned lines of the same height it does not.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from textcrf_torch import ops
from textcrf_torch.lines.verifier import LineScorer, VerifierPredictions
from textcrf_torch.nn.graph_network import GraphNetwork, clamp_feature
from textcrf_torch.structures import AssignedTargets, Graph, Lines, RotatedBoxes, setting
from textcrf_torch.structures.boxes import compute_cosine, project_extents, project_point
from textcrf_torch.structures.geometry import compute_overlap


class _ScoredBox(NamedTuple):
    """The columns of ``RotatedBoxes``, then the previous filter's logit and the line's pyramid channel."""

    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    length: Tensor
    height: Tensor
    logit: Tensor
    channel: Tensor


@ops.register_formula_helper
def _get_scored_box(line: _ScoredBox) -> RotatedBoxes:
    return RotatedBoxes(line.x, line.y, line.cos, line.sin, line.length, line.height)


@ops.compile_row_formula
def _compute_search_nodes(line: _ScoredBox) -> tuple[Tensor, ...]:
    """Return the nodes of ``ops.find_sector_neighbors``: the axis-aligned box, the size and the tag."""
    half_width = (abs(line.cos) * line.length + abs(line.sin) * line.height) / 2
    half_height = (abs(line.sin) * line.length + abs(line.cos) * line.height) / 2
    return (
        torch.clamp_min(line.x - half_width, 0.0),
        torch.clamp_min(line.y - half_height, 0.0),
        torch.clamp_min(line.x + half_width, 0.0),
        torch.clamp_min(line.y + half_height, 0.0),
        line.height,
        line.channel,
    )


@ops.compile_edge_formula
def _compute_line_edge_features(line: _ScoredBox, neighbor: _ScoredBox) -> tuple[Tensor, ...]:
    """Return the neighbor's alignment, overlap, relative size and logit. Distances are in heights of ``line``."""
    box, neighbor_box = _get_scored_box(line), _get_scored_box(neighbor)
    scale = 1 / line.height
    along, across = project_point(box, neighbor.x, neighbor.y)
    half_length, half_height = project_extents(box, neighbor_box)
    log_height_ratio = torch.log(neighbor.height * scale)
    across_overlap = compute_overlap(across, half_height, line.height)
    return (
        clamp_feature(2 * abs(along) * scale),
        clamp_feature(4 * abs(across) * scale),
        clamp_feature(2 * abs(along - half_length + line.length / 2) * scale),
        clamp_feature(2 * abs(along + half_length - line.length / 2) * scale),
        clamp_feature((abs(along) - half_length - line.length / 2) * scale),
        clamp_feature((abs(across) - half_height - line.height / 2) * scale),
        2 * across_overlap * compute_overlap(along, half_length, line.length),
        2 * across_overlap * compute_overlap(along, line.length / 2, 2 * half_length),
        clamp_feature(2 * log_height_ratio),
        clamp_feature(6 * abs(log_height_ratio)),
        clamp_feature(torch.log(neighbor.length / line.length)),
        clamp_feature(8 * (1 - abs(compute_cosine(box, neighbor_box)))),
        torch.clamp_max(abs(neighbor.channel - line.channel), 1.0),
        clamp_feature(neighbor.logit / 2),
        clamp_feature((neighbor.logit - line.logit) / 2),
        torch.clamp_max(1000 * (abs(along) + abs(across)), 1.0),  # 0 on a self-loop.
    )


class LineContext(LineScorer):
    """Add a correction to each line's logit, from a graph network over the nearest lines of similar height.

    It follows a filter that predicts logits, such as a ``LineRefiner`` with ``output_embedding``.
    """

    hidden_channels: int = setting("The size of a line's state.", default=32, low=1, high=1024)
    message_channels: int = setting("The size of a message.", default=32, low=1, high=1024)
    num_layers: int = setting("The number of message-passing layers.", default=2, low=1, high=16)
    search_radius: int = setting("The maximum gap to a neighbor, in line heights.", default=6, low=0, high=32)
    min_logit: float = setting("A line with a lower logit has no edges.", default=-4.0, low=-100, high=100)

    def setup(self, in_channels: int) -> int:
        self.network = GraphNetwork(in_channels, self.hidden_channels, self.message_channels, self.num_layers)
        self.head = ops.Head(self.hidden_channels, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        return super().setup(in_channels)

    def forward(self, lines: Lines) -> Lines:
        valid, logits = lines.rows.valid, lines.predictions.logits
        table = torch.stack([*lines.boxes, logits.detach(), lines.channel.float()], 1)
        nodes = _compute_search_nodes(table).int() * (valid & (logits > self.min_logit))[:, None]
        graph = Graph(ops.find_sector_neighbors(nodes, lines.rows, 1, self.search_radius).flatten(1))
        edge_features = _compute_line_edge_features(table, table, graph.neighbours, valid=valid)
        state = self.network(lines.features, graph, edge_features, valid)
        logits = logits + self.head(state, valid)[:, 0]
        return lines._replace(scores=self.platt(logits).sigmoid(), predictions=VerifierPredictions(logits, lines.boxes))

    def loss(self, output: Lines, targets: AssignedTargets) -> dict[str, Tensor]:
        return {"line_context": super().loss(output, targets)["verifier"]}
