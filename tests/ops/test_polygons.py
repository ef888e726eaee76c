"""Rasterization against Shapely."""

import numpy as np
import shapely

from tests.ops.helpers import assert_equal
from textcrf_torch.ops import fill_quads


def test_fill_quads_matches_shapely(to_device):
    random = np.random.default_rng(0)
    angles = np.sort(random.uniform(0, 2 * np.pi, (2, 5, 4)))
    quads = random.uniform(-3, 30, (2, 5, 1, 2)) + 9 * np.stack([np.cos(angles), np.sin(angles)], -1)
    quads[0, 0], quads[1, 0] = 0, [(2, 3), (9, 3), (9, 7), (2, 7)]
    y, x = np.indices((23, 31)) + 0.5
    expected = [shapely.contains_xy(shapely.polygons(frame_quads)[:, None, None], x, y).any(0) for frame_quads in quads]
    assert_equal(fill_quads(to_device(quads), 23, 31), expected)
