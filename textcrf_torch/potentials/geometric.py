"""Potentials from a stack of torch-geometric convolutions."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from textcrf_torch.nn.losses import compute_log_loss
from textcrf_torch.potentials.potts import build_potts_tables, build_unary
from textcrf_torch.potentials.svm import EDGE_FEATURE_COUNT, compute_edge_offsets
from textcrf_torch.structures import AssignedTargets, Blocks, Field, Graph, Stage, setting


class GeometricPotentials(Stage):
    """Residual layers of a ``torch_geometric.nn.conv`` class, a linear scorer, and a learned Potts weight per edge.

    A convolution that takes ``edge_attr`` or ``pseudo`` receives three values in [0, 1] per edge: the squashed
    horizontal offset, vertical offset and log height ratio. One that takes ``pos`` receives the centers.
    """

    convolution: str = setting("The class name, such as GATConv or GINConv.", default="SAGEConv")
    options: dict[str, Any] = setting(
        "Its constructor's arguments. Channel counts, edge sizes and a required `nn` are filled in.", default={}
    )
    hidden_channels: int = setting("The embedding size.", default=32, low=1, high=1024)
    num_layers: int = setting("The number of convolutions.", default=2, low=1, high=32)

    def setup(self, in_channels: int) -> int:
        channels = self.hidden_channels
        self.input_layer = nn.Linear(in_channels, channels)
        self.convolutions = nn.ModuleList(self._build_convolution() for _ in range(self.num_layers))
        parameters = inspect.signature(self.convolutions[0].forward).parameters
        self._input_names = [
            name
            for name in ("edge_index", "edge_attr", "pseudo", "pos", "x_0")
            if name in parameters and (name != "edge_attr" or self._uses_edge_attr())
        ]
        # A dry run materializes lazy layers and gives the output size, which options such as ``heads`` change.
        edge_index = torch.tensor([[0, 1], [1, 0]])
        inputs = self._select_inputs(
            torch.zeros(2, channels), edge_index, torch.zeros(2, EDGE_FEATURE_COUNT), torch.zeros(2, 2)
        )
        with torch.no_grad():
            sizes = [layer(torch.zeros(2, channels), **inputs).shape[1] for layer in self.convolutions]
        self.projections = nn.ModuleList(nn.Linear(size, channels) for size in sizes)
        self.scorer = nn.Linear(channels, 1)
        self.affinity = nn.Linear(channels + EDGE_FEATURE_COUNT, 1)
        return channels

    def _get_class(self) -> Any:
        from textcrf_torch.structures import geometric

        if self.convolution not in geometric.nn.conv.__all__:
            raise ValueError(f"Expected the name of a class in torch_geometric.nn.conv; got {self.convolution!r}.")
        return getattr(geometric.nn.conv, self.convolution)

    def _uses_edge_attr(self) -> bool:
        return bool({"edge_dim", "dim", "nn"} & inspect.signature(self._get_class()).parameters.keys())

    def _build_convolution(self) -> nn.Module:
        from textcrf_torch.structures import geometric

        layer_class, channels = self._get_class(), self.hidden_channels
        parameters = inspect.signature(layer_class).parameters
        arguments: dict[str, Any] = dict.fromkeys(("in_channels", "out_channels", "channels"), channels)
        arguments |= dict.fromkeys(("edge_dim", "dim"), EDGE_FEATURE_COUNT)
        if "nn" in parameters:
            # With channel arguments, ``nn`` maps edge features to a weight matrix (NNConv); otherwise it maps nodes.
            out_channels = channels * channels if "in_channels" in parameters else channels
            in_channels = channels if "edge_dim" in parameters else -1
            arguments["nn"] = geometric.nn.MLP([in_channels, channels, out_channels], norm=None)
        try:
            return layer_class(**{name: arguments[name] for name in arguments if name in parameters} | self.options)
        except TypeError as error:
            raise ValueError(f"Invalid options {self.options} for {self.convolution}: {error}") from error

    def _select_inputs(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, pos: Tensor) -> dict[str, Tensor]:
        inputs = {"x_0": x, "edge_index": edge_index, "edge_attr": edge_attr, "pseudo": edge_attr, "pos": pos}
        return {name: inputs[name] for name in self._input_names}

    def forward(self, blocks: Blocks, graph: Graph) -> Field:
        batch = graph.to_batch(blocks)
        x = self.input_layer(batch.x.type_as(self.input_layer.weight))
        edge_attr = compute_edge_offsets(blocks, batch.edge_index).tanh().type_as(x)
        inputs = self._select_inputs(x, batch.edge_index, edge_attr, batch.pos.type_as(x))
        for convolution, projection in zip(self.convolutions, self.projections, strict=True):
            if x.shape[0]:  # Some convolutions fail on an empty graph.
                x = x + projection(convolution(x, **inputs).relu())
        score = self.scorer(x)[:, 0]
        first, second = batch.pair_index
        offsets = compute_edge_offsets(blocks, batch.pair_index).tanh().type_as(x)
        weights = self.affinity(torch.cat([(x[first] - x[second]).abs(), offsets], 1))[:, 0].sigmoid()
        unary, pairwise = build_unary(score), build_potts_tables(weights)
        return Field(blocks._replace(features=x), graph, unary, batch.pair_index, pairwise, score)

    def loss(self, output: Field, targets: AssignedTargets) -> dict[str, Tensor]:
        targets = targets.select_blocks(output.blocks)
        return {"scorer": 0.2 * compute_log_loss(output.score, targets.label, targets.weight)}
