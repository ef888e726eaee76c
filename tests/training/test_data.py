"""Augmented views, their collation and the cache of rendered images."""

import numpy as np
import pytest
import shapely
import torch
from PIL import Image

from textcrf_torch import TextDetector
from textcrf_torch.synthetic import Renderer, draw_text
from textcrf_torch.training.augment import Augment
from textcrf_torch.training.data import Source, TextData, View, collate_images, collate_views
from textcrf_torch.training.examples import as_example
from textcrf_torch.training.rendered import render_dataset, widen_quads


@pytest.mark.parametrize("size", [(320, 200), (900, 700)])
def test_view_labels_match_pixels_under_every_rotation(size):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    pixels[80:120, 100:220] = 255
    quads = np.array([[[100, 80], [220, 80], [220, 120], [100, 120]]], np.float32)
    augment = Augment(width=256, height=192, turn=0.7, recolour=0, damage=0, static=0)
    y, x = np.mgrid[:192, :256] + 0.5
    angles = set()
    for seed in range(80):
        view, view_quads, _ = augment(Image.fromarray(pixels), quads, np.zeros(1, bool), np.random.default_rng(seed))
        labelled = shapely.contains_xy(shapely.union_all(shapely.polygons(view_quads)), x, y)
        # A label may extend past the crop, but every bright pixel is labelled and the label's center is bright.
        assert ((view[..., 0] > 200) & ~labelled).sum() <= 0.03 * labelled.sum() + 3
        for quad in view_quads:
            column, row = quad.mean(0).astype(int)
            if 0 <= column < 256 and 0 <= row < 192 and view[row, column, 0] == 255:
                angles.add(round(np.degrees(np.arctan2(*(quad[1] - quad[0])[::-1]))) % 360)
    assert {0, 90, 180, 270} < angles and len(angles) > 15


def test_padded_targets_give_same_losses_as_target_lists():
    samples = [draw_text(np.zeros((96, 192, 3), np.uint8), text, (96, 48)) for text in ("Harbor", "", "Ferry 7")]
    examples = [as_example(sample.image, sample.quads, sample.ignore) for sample in samples]
    detector = TextDetector.pretrained()
    actual = detector.compute_losses(*collate_views([*map(View, examples)]))
    expected = detector.compute_losses(*collate_images(examples))
    assert min(expected.values()) >= 0 and sum(expected.values()) > 0
    torch.testing.assert_close(actual, expected)


def test_only_narrow_quads_are_widened():
    quads = np.array([[[9, 0], [11, 0], [11, 10], [9, 10]], [[0, 0], [30, 0], [30, 10], [0, 10]]], np.float32)
    np.testing.assert_allclose(widen_quads(quads), [[[6.5, 0], [13.5, 0], [13.5, 10], [6.5, 10]], quads[1]], atol=1e-5)


def test_rendered_dataset_matches_renderer_and_is_reused(tmp_path):
    images = render_dataset(tmp_path, 3, [])
    assert len(images) == 3
    renderer = Renderer()
    for seed, labelled in enumerate(images):
        sample = renderer(seed)
        np.testing.assert_array_equal(labelled.quads, widen_quads(sample.quads))
        np.testing.assert_array_equal(labelled.ignore, sample.ignore)
        assert np.abs(np.asarray(Image.open(labelled.image), float) - sample.image).mean() < 4
    modification_times = [labelled.image.stat().st_mtime_ns for labelled in images]
    assert [labelled.image.stat().st_mtime_ns for labelled in render_dataset(tmp_path, 3, [])] == modification_times


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: TextData(rendered=1, views=0), "views.*got 0"),
        (lambda: TextData(rendered=1, workers=-1), "workers.*got -1"),
        (lambda: TextData(sources=[Source("a", 0)]), "positive source weight"),
        (lambda: Source("a", float("nan")), "weight of a.*got nan"),
        (lambda: Augment(zoom=0), "zoom.*got 0"),
        (lambda: Augment(damage=35), "damage.*got 35"),
    ],
)
def test_invalid_settings_raise(build, message):
    with pytest.raises(ValueError, match=message):
        build()
