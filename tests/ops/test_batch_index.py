"""Row selection against sorting in Python."""

import numpy as np
import pytest

from tests.ops.helpers import assert_equal
from textcrf_torch.ops import BatchIndex


@pytest.mark.parametrize("capacity", [1, 4, 30])
def test_select_keeps_highest_priority_rows_in_order(to_device, capacity):
    random = np.random.default_rng(0)
    frame = np.arange(3).repeat(12)
    priority = (random.integers(-2, 3, 36) * random.choice([-1.0, 1.0], 36)).astype(np.float32)
    valid = random.random(36) < 0.8
    keep = (random.random(36) < 0.7) & (frame != 1)
    index, kept = BatchIndex(to_device(frame), to_device(valid), to_device([False, True, False])).select(
        to_device(keep), to_device(priority), capacity
    )
    expected_rows = [np.flatnonzero(valid & keep & (frame == b)) for b in range(3)]
    assert_equal(
        index[kept.valid],
        [k for indices in expected_rows for k in sorted(sorted(indices, key=lambda k: -priority[k])[:capacity])],
    )
    assert_equal(kept.frame, frame[index.cpu()])
    assert len(index.unique()) == len(index)
    assert_equal(kept.truncated, [len(expected_rows[0]) > capacity, True, len(expected_rows[2]) > capacity])


def test_select_spans_several_blocks(to_device):
    random = np.random.default_rng(0)
    priority = random.normal(size=(2, 2500)).astype(np.float32)
    keep = random.random((2, 2500)) < [[0.9], [0.1]]
    rows = BatchIndex(to_device(np.arange(2).repeat(2500)), to_device(np.ones(5000, bool)), to_device([False, False]))
    index, kept = rows.select(to_device(keep.ravel()), to_device(priority.ravel()), 2100)
    keep[0] &= priority[0] >= np.sort(priority[0, keep[0]])[-2100]
    assert_equal(index[kept.valid], np.flatnonzero(keep))
    assert len(index.unique()) == len(index)
