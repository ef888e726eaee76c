"""The two papers' block features and filters against independent computations."""

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage

from tests.structures.helpers import WHITE, make_blocks
from textcrf_torch.candidates import Canny
from textcrf_torch.features import (
    AspectRatioFilter,
    BoxFeatures,
    CornerFeatures,
    GaborFeatures,
    GlyphFeatures,
    IsolatedComponentFilter,
)
from textcrf_torch.features.texture import compute_gabor_magnitudes
from textcrf_torch.ops import sum_boxes
from textcrf_torch.structures.appearance import split_appearance


def test_box_sums_and_their_gradients():
    maps = torch.randint(0, 2**20, (2, 3, 9, 7), generator=torch.manual_seed(0)).float().requires_grad_()
    frame = torch.tensor([0, 1, 1, 0])
    boxes = torch.tensor([[0, 0, 7, 9], [2, 0, 3, 4], [0, 5, 9, 12], [0, 0, 0, 0]])
    actual = sum_boxes(maps, frame, boxes)
    crops = [maps[b, :, y1:y2, x1:x2] for b, (x1, y1, x2, y2) in zip(frame, boxes, strict=True)]
    expected = torch.stack([crop.sum((1, 2)) for crop in crops])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(sums.sum(), maps) for sums in (actual, expected)))


def test_gabor_magnitudes_match_the_two_dimensional_kernel():
    image = np.random.default_rng(0).random((20, 24), np.float32)
    real, imaginary = (cv2.getGaborKernel((9, 9), 1.5, 0, 4, 1, phase) for phase in (0, np.pi / 2))
    gaussian = cv2.getGaborKernel((9, 9), 1.5, 0, 1e9, 1, 0)
    kernel = (real - gaussian * real.sum() / gaussian.sum() + 1j * imaginary) / gaussian.sum()
    expected = [abs(ndimage.correlate(image.astype(complex), k, mode="nearest")) for k in (kernel, kernel.T)]
    actual = compute_gabor_magnitudes(torch.from_numpy(image)[None, None], 4, 1.5)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_box_features_match_the_cropped_maps(captioned):
    from kornia.feature import harris_response

    blocks = BoxFeatures()(GaborFeatures()(CornerFeatures()(Canny(limits={"min_length": 8})(captioned[0][:1]))))
    gray, edges = blocks.pyramid.pixels.view(1, 1, 96, 256) / 255, blocks.pyramid.classes.view(96, 256)
    corners, gabor = harris_response(gray)[0, 0] > 2e-5, compute_gabor_magnitudes(gray, 3.5, 1.2)[0] * 1024
    assert len(blocks.boxes) > 10
    for (x1, y1, x2, y2), features in zip(blocks.boxes.int().tolist(), blocks.features, strict=True):
        ratio = corners[y1:y2, x1:x2].sum() / edges[y1:y2, x1:x2].sum()
        crop = gabor[:, y1:y2, x1:x2].flatten(1)
        deviations = (torch.cat([crop.square().mean(1), crop.var(1, correction=0)]) + 9).sqrt()
        geometry = [np.log(x2 - x1), np.log(y2 - y1), (x1 + x2) / 512, (y1 + y2) / 192]
        np.testing.assert_allclose(features, [ratio.sqrt(), *deviations.log(), *geometry], atol=0.03)


@pytest.mark.parametrize("levels", [1, 3])
def test_first_octave_skips_the_finer_octaves(levels, captioned):
    frame = captioned[0][:1].repeat_interleave(2, 2).repeat_interleave(2, 3)  # Halving it rounds nothing.
    blocks = Canny(limits={"min_length": 8}, levels=levels)(frame)
    expected = GaborFeatures(octaves=3)(blocks).features[:, 4:]
    assert len(expected) > 10
    torch.testing.assert_close(GaborFeatures(first_octave=1, octaves=2)(blocks).features, expected, atol=1e-4, rtol=0)


def test_filters_drop_elongated_and_isolated_blocks():
    blocks = make_blocks([(10, 20, 20, 40), (25, 20, 35, 40), (40, 30, 48, 38), (200, 20, 210, 40), (60, 99, 160, 105)])
    assert sorted(AspectRatioFilter()(blocks).boxes[:, 0].tolist()) == [10, 25, 40, 200]
    assert sorted(IsolatedComponentFilter()(blocks).boxes[:, 0].tolist()) == [10, 25]


@pytest.mark.parametrize("width", [2, 3, 8, 13])
def test_stroke_width_of_a_ring(width):
    blocks = make_blocks([(20, 20, 70, 80), (20 + width, 20 + width, 70 - width, 80 - width)], [WHITE, (128,) * 3])
    colors, stroke_widths = split_appearance(blocks)
    assert colors.tolist() == [list(WHITE)]
    assert abs(stroke_widths.item() - width) == width % 2  # An erosion removes two pixels.


def test_glyph_features_match_scipy():
    blocks = make_blocks([(10, 20, 18, 60)])
    gray = blocks.pyramid.pixels.view(160, 320).numpy() / 255
    sobel = np.hypot(ndimage.sobel(gray, 0), ndimage.sobel(gray, 1)) / 8
    expected = [*np.log([8, 40, 320, 96, sobel[20:60, 10:18].sum() / 96]), 0.2]
    np.testing.assert_allclose(GlyphFeatures()(blocks).features[0], expected, atol=0.02)
