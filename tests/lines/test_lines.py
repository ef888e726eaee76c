"""Line targets and segment merging, on boxes with known results."""

import pytest
import torch

from tests.structures.helpers import rotate_boxes
from textcrf_torch import ops
from textcrf_torch.lines import LineNms
from textcrf_torch.lines.refiner import apply_deltas
from textcrf_torch.lines.targets import assign_line_labels, compute_target_deltas
from textcrf_torch.structures import AssignedTargets, Lines


def call_with_targets(function, predicted, expected, degrees=0, ignored=()):
    ignore = torch.tensor([[index in ignored for index in range(len(expected))]])
    targets = AssignedTargets(rotate_boxes(expected, degrees).select(None), ignore, *[None] * 4)
    return function(rotate_boxes(predicted, degrees), torch.zeros(len(predicted), dtype=torch.long), targets)


@pytest.mark.parametrize("degrees", [0, 30, -70])
def test_deltas_map_a_line_onto_its_row_of_words(degrees):
    words = [(0, 0, 50, 20), (56, 0, 120, 20), (126, 0, 170, 20), (200, 0, 260, 20), (0, 24, 170, 44)]
    predicted = [(30, 3, 140, 19), (-20, -6, 180, 22), (400, 0, 480, 20)]
    deltas, has_target = call_with_targets(compute_target_deltas, predicted, words, degrees)
    assert has_target.tolist() == [True, True, False]
    actual = apply_deltas(rotate_boxes(predicted, degrees).table, deltas, 0.0, 0.0, 0.0)[:2]
    torch.testing.assert_close(actual, rotate_boxes([(0, 0, 170, 20)] * 2, degrees).table, atol=0.01, rtol=0)


def test_a_line_is_text_on_exactly_one_row_of_targets():
    expected = [(0, 0, 100, 24), (0, 20, 100, 44), (200, 0, 300, 20), (400, 0, 406, 20)]
    predicted = [(0, 2, 100, 22), (0, 2, 100, 42), (0, 100, 100, 120), (200, 0, 300, 20), (396, -2, 410, 22)]
    assert call_with_targets(assign_line_labels, predicted, expected, ignored=[2]).tolist() == [1, 0, 0, -1, 1]


@pytest.mark.parametrize("storage_mode", ["compact", "padded"])
@pytest.mark.parametrize("degrees", [0, 40])
def test_only_the_segments_of_a_row_are_merged(storage_mode, degrees):
    segments = [(55 * k, 0, 55 * k + 60, 20) for k in torch.randperm(12, generator=torch.manual_seed(0)).tolist()]
    others = [(0, 22, 300, 42), (700, 0, 760, 20), (300, 12, 420, 72), (-58, 0, 2, 20)]  # Below, far, taller, invalid.
    zeros, scores = torch.zeros(16, dtype=torch.long), torch.linspace(0.7, 0.9, 16)
    rows = ops.BatchIndex(zeros, torch.arange(16) < 15, torch.zeros(1, dtype=torch.bool))
    lines = Lines(None, torch.arange(17), rows, rotate_boxes(segments + others, degrees), scores, None, zeros)
    with ops.use_storage_mode(storage_mode):
        assert LineNms()(lines).rows.valid.sum() == 15
        merged = LineNms(max_merge_gap=0.0)(lines)
    expected = rotate_boxes([(0, 0, 665, 20), *others[:3]], degrees)
    torch.testing.assert_close(merged.boxes.table[merged.rows.valid], expected.table, atol=0.01, rtol=0)
    assert merged.scores[merged.rows.valid].tolist() == scores[11:15].tolist()
    assert merged.line_index.tolist() == [0] * 12 + [12, 13, 14, 15, 16]
