"""Neighbor search and connectivity against brute force and SciPy."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import sparse

from tests.ops.helpers import assert_equal
from textcrf_torch import ops
from textcrf_torch.ops import (
    BatchIndex,
)
from textcrf_torch.ops.layout import SECTOR_COUNT


def find_neighbors_brute_force(nodes, i, k, search_radius):
    """Compare node ``i`` with every other node, in half pixels."""
    *box, size, tag = nodes[i]
    candidates = [[] for _ in range(SECTOR_COUNT)]
    for j, (*other, other_size, other_tag) in enumerate(nodes):
        gaps = [2 * max(other[a] - box[a + 2], box[a] - other[a + 2]) for a in (0, 1)]
        if i == j or max(gaps) > 2 * search_radius * size or max(size, other_size) >= 3 * min(size, other_size):
            continue
        shift = [other[a] + other[a + 2] - box[a] - box[a + 2] for a in (0, 1)]
        is_disjoint = any(abs(shift[a]) > max(box[a + 2] - box[a], other[a + 2] - other[a]) for a in (0, 1))
        axis = int(gaps[1] > gaps[0])
        distance = 3 * sum(max(gap, 0) for gap in gaps) + abs(shift[axis]) + 4 * abs(shift[1 - axis])
        distance += 12 * abs(size - other_size) + 8 * size * (tag != other_tag)
        candidates[1 + 2 * axis + (shift[axis] > 0) if is_disjoint else 0].append((distance, j))
    return [([j for _, j in sorted(sector)] + [i] * k)[:k] for sector in candidates]


@pytest.mark.parametrize(("count", "k", "search_radius"), [(1, 1, 1), (70, 1, 1), (140, 2, 3)])
def test_sector_neighbors_match_brute_force(to_device, count, k, search_radius):
    random = np.random.default_rng(count)
    corners = np.stack([random.integers(0, 40, (2, count)), np.sort(random.integers(0, 2 * count, (2, count)))], 2) * 4
    sides = 2 ** random.integers(2, 6, (2, count, 1)) + random.integers(0, 3, (2, count, 2))
    nodes = np.dstack([corners, corners + sides, sides[..., 1], random.integers(0, 2, (2, count))]).astype(np.int32)
    nodes[0, count // 2 :, 4] = nodes[1, 5::7, 4] = 0  # Padding, and blocks accepted by an earlier pass.
    rows = BatchIndex(
        to_device(np.arange(2).repeat(count)), to_device(nodes[..., 4].ravel() > 0), to_device(np.zeros(2, bool))
    )
    expected = [
        np.add(find_neighbors_brute_force(nodes[b].tolist(), i, k, search_radius), b * count)
        for b, i in itertools.product(range(2), range(count))
    ]
    assert_equal(ops.find_sector_neighbors(to_device(nodes.reshape(-1, 6)), rows, k, search_radius), expected)


@pytest.mark.parametrize(("count", "linked_fraction"), [(1, 1), (300, 0), (300, 0.2), (300, 1)])
def test_graph_components_match_scipy(to_device, count, linked_fraction):
    random = np.random.default_rng(0)
    neighbors = random.integers(0, count, (count, 3))
    linked = random.random((count, 3)) < linked_fraction
    edges = sparse.coo_array((np.ones(linked.sum()), (linked.nonzero()[0], neighbors[linked])), (count, count))
    groups = sparse.csgraph.connected_components(edges, directed=False)[1]
    assert_equal(
        ops.label_graph_components(to_device(neighbors), to_device(linked)), (groups[:, None] == groups).argmax(1)
    )


def test_unique_edge_mask_selects_each_edge_once(to_device):
    neighbors = np.random.default_rng(0).integers(0, 30, (30, 4))
    neighbors = np.where(np.diff(np.sort(neighbors), prepend=-1) > 0, np.sort(neighbors), np.arange(30)[:, None])
    selected = ops.mask_unique_edges(to_device(neighbors)).cpu().numpy()
    edges = [frozenset((i, j)) for i, row in enumerate(neighbors) for j in row]
    assert Counter(itertools.compress(edges, selected.ravel())) == Counter({edge for edge in edges if len(edge) == 2})
