"""The two papers' graphs, as torch-geometric batches."""

from collections.abc import Sequence
from typing import Any

import torch

from textcrf_torch.structures import Blocks, Graph, Stage, setting
from textcrf_torch.structures.graph import apply_transforms
from textcrf_torch.structures.neighborhood import find_neighborhoods


def _build_transform(settings: dict[str, Any]) -> Any:
    from textcrf_torch.structures.geometric import transforms

    options = dict(settings)
    name = options.pop("name", None)
    if name not in transforms.__all__:
        raise ValueError(f"Expected the name of a class in torch_geometric.transforms; got {name!r}.")
    try:
        return getattr(transforms, name)(**options)
    except TypeError as error:
        raise ValueError(f"Invalid options {options} for the transform {name}: {error}") from error


class GeometricGraph(Stage):
    """The base class of the stages whose ``Graph`` includes a torch-geometric ``Batch``; see ``Graph.to_batch``."""

    transforms: Sequence[dict[str, Any]] = setting(
        "torch-geometric transforms of the batch, each as `{name: TwoHop}` with its options. They synchronize.",
        default=(),
    )

    def setup(self, in_channels: int) -> int:
        self._transforms = [_build_transform(settings) for settings in self.transforms]
        if not self._transforms:
            return in_channels
        # A dry run on a triangle gives the feature count, which a transform may change.
        from textcrf_torch.structures.geometric import Batch

        edge_index = torch.tensor([[0, 1, 2, 1, 2, 0], [1, 2, 0, 0, 1, 2]])
        batch = Batch(
            x=torch.ones(3, in_channels), pos=torch.eye(3, 2), batch=torch.zeros(3).long(), edge_index=edge_index
        )
        return apply_transforms(batch, self._transforms).x.shape[1]

    def find_neighbors(self, blocks: Blocks) -> Graph:
        """Return the neighbor table."""
        raise NotImplementedError

    def forward(self, blocks: Blocks) -> Graph:
        graph = self.find_neighbors(blocks)
        return Graph(graph.neighbours, graph.to_batch(blocks, self._transforms))


class KnnGraph(GeometricGraph):
    """Connect each block to the blocks of similar size with the nearest centers (Peng section III-B).

    Ties go to the lower index. An edge that only one of its ends lists is still an edge of the CRF.
    """

    k: int = setting("The number of neighbors.", default=4, low=1, high=16)
    search_radius: int = setting("The maximum gap to a neighbor, in block sizes.", default=3, low=0, high=32)

    def find_neighbors(self, blocks: Blocks) -> Graph:
        graph = Graph(Graph.from_sector_search(blocks, self.k, self.search_radius).neighbours.sort(1).values)
        dx, dy = (graph.gather_neighbors(blocks.centers) - blocks.centers[:, None]).unbind(2)
        distances = (dx * dx + dy * dy).where(graph.edge_mask, torch.inf)
        return Graph(graph.neighbours.gather(1, distances.argsort(dim=1, stable=True)[:, : self.k]))


class NeighborhoodGraph(GeometricGraph):
    """Connect blocks of one polarity that are closer than their longer sides, at under 45 degrees (Zhang eq 2)."""

    strict: bool = setting("Also require overlapping vertical projections (eq 3).", default=False)
    k: int = setting("The number of nearest blocks tested per sector.", default=2, low=1, high=16)

    def find_neighbors(self, blocks: Blocks) -> Graph:
        return find_neighborhoods(blocks, self.k, self.strict)
