"""Rotated boxes, the same-row test and the line merger."""

import cv2
import numpy as np
import pytest
import torch

from tests.structures.helpers import rotate_boxes
from textcrf_torch.structures import RotatedBoxes
from textcrf_torch.structures.boxes import compute_row_gap, is_same_row
from textcrf_torch.structures.merging import merge_quads


@pytest.mark.parametrize("degrees", [0, 20, -65, 90, 170])
def test_conversions_match_opencv(degrees):
    quad = np.roll(cv2.boxPoints(((50, 30), (80, 12), degrees)), -1, 0)  # OpenCV starts at the bottom left.
    expected = [50, 30, np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 80, 12]
    np.testing.assert_allclose(RotatedBoxes.from_quad(quad), expected, atol=1e-4)
    np.testing.assert_allclose(RotatedBoxes.from_ordered_quads(quad), expected, atol=1e-4)
    np.testing.assert_allclose(RotatedBoxes(*torch.tensor(expected).float()).quads, quad, atol=1e-4)
    for shift in range(4):
        box = RotatedBoxes.from_quads(torch.tensor(quad).roll(shift, 0))
        np.testing.assert_allclose(np.abs(box), np.abs(expected), atol=1e-4)


def test_degenerate_and_empty_boxes():
    assert np.isfinite(RotatedBoxes.from_quad(np.zeros((4, 2)))).all()
    assert RotatedBoxes.from_ordered_quads(torch.zeros(0, 4, 2)).quads.shape == (0, 4, 2)


@pytest.mark.parametrize("degrees", [0, 35])
def test_same_row_is_symmetric_and_agrees_on_floats(degrees):
    # After the first: on its row, on the next row, and three times as tall.
    boxes = rotate_boxes([(0, 0, 100, 20), (130, 3, 180, 21), (0, 22, 90, 42), (200, -20, 320, 40)], degrees)
    matrix = is_same_row(boxes.select((slice(None), None)), boxes)
    assert matrix[0].tolist() == [True, True, False, False] and torch.equal(matrix, matrix.T)
    first, *others = map(RotatedBoxes.from_quad, boxes.quads.numpy())
    assert [is_same_row(first, other) for other in others] == [True, False, False]
    assert compute_row_gap(first, others[0]) == pytest.approx(30, abs=1e-3)


@pytest.mark.parametrize("degrees", [0, -50])
def test_merged_quad_spans_its_segments(degrees):
    quads = rotate_boxes([(70, 2, 120, 24), (0, 0, 60, 20)], degrees).quads.numpy()
    np.testing.assert_allclose(merge_quads(quads), rotate_boxes([(0, 0, 120, 24)], degrees).quads[0], atol=1e-3)
