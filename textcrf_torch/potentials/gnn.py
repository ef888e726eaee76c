"""Potentials from the built-in graph network."""

from torch import Tensor

from textcrf_torch.nn.graph_network import EdgeConv, GraphNetwork, compute_edge_features
from textcrf_torch.nn.losses import compute_log_loss
from textcrf_torch.nn.platt import Platt
from textcrf_torch.ops import Head
from textcrf_torch.potentials.potts import potts_field
from textcrf_torch.structures import AssignedTargets, Blocks, Field, Graph, Stage, setting
from textcrf_torch.structures.targets import IGNORED

_AFFINITY_CHANNELS = 16


class GnnPotentials(Stage):
    """A linear scorer with Platt calibration on a graph network's embeddings, and a learned Potts weight per edge."""

    hidden_channels: int = setting("The embedding size.", default=64, low=1, high=1024)
    message_channels: int = setting("The message size.", default=32, low=1, high=1024)
    num_layers: int = setting("The number of message-passing layers.", default=3, low=0, high=32)

    def setup(self, in_channels: int) -> int:
        self.network = GraphNetwork(in_channels, self.hidden_channels, self.message_channels, self.num_layers)
        self.scorer = Head(self.hidden_channels, 1)
        self.platt = Platt()
        self.affinity = EdgeConv(self.hidden_channels, _AFFINITY_CHANNELS, scores=True)
        return self.hidden_channels

    def forward(self, blocks: Blocks, graph: Graph) -> Field:
        valid = blocks.rows.valid
        edge_features = compute_edge_features(blocks, graph)
        embedding = self.network(blocks.features, graph, edge_features, valid)
        score = self.scorer(embedding, valid)[:, 0]
        weights = self.affinity(embedding, graph, edge_features, valid).sigmoid()
        return potts_field(blocks._replace(features=embedding), graph, self.platt(score), weights, score)

    def loss(self, output: Field, targets: AssignedTargets) -> dict[str, Tensor]:
        targets = targets.select_blocks(output.blocks)
        return {"scorer": 0.2 * compute_log_loss(output.score, targets.label, targets.weight)}

    def collect_statistics(self, output: Field, targets: AssignedTargets) -> tuple[Tensor, Tensor]:
        labels = targets.select_blocks(output.blocks).label
        return output.score[labels != IGNORED], labels[labels != IGNORED] == 1

    def calibrate(self, scores: Tensor, is_text: Tensor) -> None:
        self.platt.fit(scores, is_text)
