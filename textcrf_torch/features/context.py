"""The first stage of a cascade: a small network scores every block, so that later stages process only a few."""

from torch import Tensor

from textcrf_torch.nn.graph_network import GraphNetwork, compute_edge_features
from textcrf_torch.nn.losses import compute_log_loss
from textcrf_torch.ops import Head, concat_columns
from textcrf_torch.structures import AssignedTargets, Blocks, Graph, Stage, setting
from textcrf_torch.structures.capacity import compute_capacity


class ContextNetwork(Stage):
    """Append a graph network's embedding of each block and its nearest neighbors, and a logit of non-redundant text.

    The logit is also stored in ``Blocks.logits``.
    """

    hidden_channels: int = setting("The embedding size.", default=32, low=1, high=1024)
    message_channels: int = setting("The message size.", default=16, low=1, high=1024)
    num_layers: int = setting("The number of message-passing layers.", default=2, low=0, high=32)
    search_radius: int = setting("The maximum gap to a neighbor, in block sizes.", default=1, low=0, high=32)

    def setup(self, in_channels: int) -> int:
        self.network = GraphNetwork(in_channels, self.hidden_channels, self.message_channels, self.num_layers)
        self.head = Head(self.hidden_channels, 1)
        return in_channels + self.hidden_channels + 1

    def forward(self, blocks: Blocks) -> Blocks:
        valid = blocks.rows.valid
        graph = Graph.from_sector_search(blocks, 1, self.search_radius)
        embedding = self.network(blocks.features, graph, compute_edge_features(blocks, graph), valid)
        logits = self.head(embedding, valid)
        features = concat_columns([blocks.features, embedding, logits], valid)
        return blocks._replace(features=features, logits=logits[:, 0])

    def loss(self, output: Blocks, targets: AssignedTargets) -> dict[str, Tensor]:
        assert output.logits is not None
        targets = targets.select_blocks(output)
        return {"context": 2 * compute_log_loss(output.logits, targets.label * ~targets.is_redundant, targets.weight)}


class CandidateFilter(Stage):
    """Keep the blocks whose ``Blocks.logits`` exceed a threshold."""

    logit_threshold: float = setting("A block needs a greater logit.", default=-2.5, low=-1000, high=1000)
    pixels_per_block: int = setting("The frame area per unit of block capacity.", default=128, low=4, high=2**28)

    def forward(self, blocks: Blocks) -> Blocks:
        if blocks.logits is None:
            raise ValueError("CandidateFilter needs Blocks.logits: put a ContextNetwork before it in features.")
        logits = blocks.logits.detach()
        capacity = compute_capacity(blocks.pyramid.frames, self.pixels_per_block, blocks.pyramid.capacity_scale)
        return blocks.select_rows(logits > self.logit_threshold, logits, capacity)
