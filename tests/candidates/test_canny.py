"""Canny candidates against OpenCV and SciPy."""

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage

from textcrf_torch.candidates import Canny
from textcrf_torch.candidates.canny import apply_hysteresis, find_runs
from textcrf_torch.ops import PyramidLayout


def test_hysteresis_matches_binary_propagation():
    strength = np.random.default_rng(0).choice(3, (2, 23, 31), p=[0.7, 0.28, 0.02]).astype(np.int8)
    edges = apply_hysteresis(torch.from_numpy(strength).flatten(1), PyramidLayout(23, 31)).view(2, 23, 31)
    for image, actual in zip(strength, edges, strict=True):
        assert np.array_equal(actual, ndimage.binary_propagation(image == 2, np.ones((3, 3)), image > 0))


@pytest.mark.parametrize("length", [2, 5, 8, 13, 30])
@pytest.mark.parametrize("dim", [1, 2])
def test_runs_match_binary_opening(length, dim):
    mask = np.random.default_rng(0).random((2, 23, 41)) < 0.9
    segment = np.ones([length if axis == dim else 1 for axis in range(3)])
    assert np.array_equal(find_runs(torch.from_numpy(mask), length, dim), ndimage.binary_opening(mask, segment))


def test_blocks_match_opencv(captioned):
    frame = captioned[0][:1]
    thresholds = {"low_threshold": 200.5 / 255, "high_threshold": 400.5 / 255}
    blocks = Canny(clip_limit=0, sigma=0.2, limits={"min_height": 6}, **thresholds)(frame)
    gray = blocks.pyramid.pixels.view(frame.shape[2:]).numpy()
    expected = cv2.Canny(gray, 200.5, 400.5, L2gradient=True) > 0
    actual = blocks.pyramid.classes.view(gray.shape).numpy() > 0
    assert (actual != expected).sum() < 0.02 * expected.sum()  # Rounding breaks ties of magnitude differently.
    boxes = cv2.connectedComponentsWithStats(actual.astype(np.uint8))[2][1:, :4]
    assert sorted(blocks.boxes.tolist()) == sorted([x, y, x + w, y + h] for x, y, w, h in boxes if h >= 6)


def test_clahe_recovers_low_contrast_text(captioned):
    frame = captioned[0][:1] // 4
    assert len(Canny(clip_limit=0)(frame).boxes) == 0 < len(Canny(clip_limit=8)(frame).boxes)


def test_coarse_levels_recover_blurred_shapes():
    image = np.zeros((160, 200), np.float32)
    image[40:120, 60:140] = 255
    frame = torch.from_numpy(ndimage.gaussian_filter(image, 4)).byte()[None, None]
    assert len(Canny(clip_limit=0)(frame).boxes) == 0
    boxes = Canny(clip_limit=0, levels=4)(frame).boxes
    assert len(boxes) and (boxes - torch.tensor([60, 40, 140, 120])).abs().max() <= 8
