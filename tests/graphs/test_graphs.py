"""The papers' graphs, and their torch-geometric form."""

import numpy as np
import pytest
import torch

from tests.structures.helpers import BLACK, init_stage, make_blocks
from textcrf_torch import ops
from textcrf_torch.graphs import KnnGraph, NeighborhoodGraph
from textcrf_torch.structures.geometric import Batch


def list_pairs(blocks, batch):
    """Return the undirected edges as sorted pairs of left coordinates, with any duplicates."""
    left = blocks.boxes[:, 0].int().tolist()
    return sorted(tuple(sorted((left[i], left[j]))) for i, j in batch.pair_index.T.tolist() if i != j)


def test_knn_graph_matches_brute_force():
    corners = np.random.default_rng(1).integers(0, 6, (4, 5, 2)) + 16 * np.mgrid[:4, :5].transpose(1, 2, 0)
    blocks = make_blocks([(x + 20, y + 20, x + 29, y + 29) for y, x in corners.reshape(-1, 2).tolist()])
    expected = (blocks.centers[:, None] - blocks.centers).square().sum(2).argsort(stable=True)[:, 1:5]
    graph = init_stage(KnnGraph(search_radius=5))(blocks)
    assert torch.equal(graph.neighbours, expected)
    assert isinstance(graph.batch, Batch) and graph.batch.validate()
    assert torch.equal(graph.batch.edge_index[0].view(-1, 4), expected)


@pytest.mark.parametrize("storage_mode", ["compact", "padded"])
def test_relaxed_and_strict_neighborhoods(storage_mode):
    dark, right, above, diagonal = (2, 50, 8, 70), (35, 50, 55, 70), (11, 25, 29, 45), (62, 71, 82, 91)
    with ops.use_storage_mode(storage_mode):
        blocks = make_blocks([dark, (10, 50, 30, 70), right, above, diagonal, (110, 71, 130, 91)], [BLACK])
        assert list_pairs(blocks, init_stage(NeighborhoodGraph())(blocks).batch) == [(10, 35), (35, 62)]
        assert list_pairs(blocks, init_stage(NeighborhoodGraph(strict=True))(blocks).batch) == [(10, 35)]


def test_transforms_change_edges_and_features():
    blocks = make_blocks([(x, 20, x + 20, 40) for x in (10, 35, 60)])
    transforms = [{"name": "TwoHop"}, {"name": "Constant", "value": 3.0}]
    stage = NeighborhoodGraph(transforms=transforms)
    assert stage.setup(0) == 1
    batch = stage(blocks).batch
    assert list_pairs(blocks, batch) == [(10, 35), (10, 60), (35, 60)]
    assert batch.x.tolist() == [[3.0]] * 3


@pytest.mark.parametrize(
    "transform", [{"name": "NoSuchTransform"}, {"name": "TwoHop", "hops": 3}, {"name": "VirtualNode"}]
)
def test_invalid_transform_raises(transform):
    with pytest.raises(ValueError, match=transform["name"]):
        KnnGraph(transforms=[transform]).setup(0)
