"""The renderer's labels, checked against its pixels."""

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage

from textcrf_torch.synthetic import STYLES, Renderer, TextStyle, draw_text, find_system_fonts
from textcrf_torch.synthetic.fonts import has_glyph, load_font

GRAY = np.full((160, 320, 3), 128, np.uint8)


@pytest.fixture(scope="module", params=["bundled", "system"])
def renderer(request):
    return Renderer(fonts=[] if request.param == "bundled" else None, size=(400, 300))


def get_pixel_centers(mask):
    return np.argwhere(mask)[:, ::-1] + 0.5


@pytest.mark.parametrize("style", STYLES)
def test_labels_are_consistent(renderer, style):
    label_count = 0
    for seed in range(4):
        image, quads, texts, ignore, stroke, overlay = renderer(seed, style)
        assert (image.shape, image.dtype) == ((300, 400, 3), np.uint8)
        assert (quads.shape, quads.dtype) == ((len(texts), 4, 2), np.float32)
        assert (ignore.shape, ignore.dtype) == ((len(texts),), bool)
        assert not (stroke & ~overlay).any()
        assert all(cv2.contourArea(quad, oriented=True) > 0 for quad in quads)
        assert ((quads[~ignore] >= 0) & (quads[~ignore] <= (400, 300))).all()
        shapes = shapely.polygons(quads)
        union = shapely.union_all(shapes)
        assert union.area == pytest.approx(shapely.area(shapes).sum())
        assert shapely.contains_xy(union.buffer(0.5), get_pixel_centers(stroke)).all()
        label_count += (~ignore).sum()
    assert (label_count == 0) == (style == "no_text")


def test_sample_depends_only_on_seed(renderer):
    first, other, repeated = renderer(5), renderer(6), renderer(np.int64(5))
    assert all(np.array_equal(a, b) for a, b in zip(first, repeated, strict=True))
    assert not np.array_equal(first.image, other.image)


@pytest.mark.parametrize("size", [(64, 64), (641, 65), (67, 500)])
def test_extreme_image_and_background_sizes(size, tmp_path):
    Image.new("L", (1, 3), 90).save(tmp_path / "tiny.png")
    renderer = Renderer([tmp_path / "tiny.png"], [], size)
    for seed, style in enumerate(STYLES * 2):
        assert renderer(seed, style).stroke.shape == size[::-1]


@pytest.mark.parametrize("degrees", [0, 30, 90, -135])
def test_quad_is_tight_and_aligned_with_line(degrees):
    sample = draw_text(GRAY, "Help 42", (160, 80), TextStyle(size=36), degrees)
    quad = sample.quads[0]
    np.testing.assert_allclose(quad.mean(0), (160, 80), atol=1)
    along, across = quad[1] - quad[0], quad[3] - quad[0]
    assert np.degrees(np.arctan2(along[1], along[0])) == pytest.approx(degrees, abs=0.01)
    for edge in (along, across):
        length = np.linalg.norm(edge)
        offsets = (get_pixel_centers(sample.image[..., 0] > 150) - quad[0]) @ edge / length
        np.testing.assert_allclose((offsets.min(), offsets.max()), (0, length), atol=1.5)


def test_masks_match_the_pixels():
    plain = draw_text(GRAY * 0, "Milk?", (160, 80), TextStyle(size=40))
    np.testing.assert_array_equal(plain.stroke, plain.image[..., 0] >= 128)
    edged = draw_text(GRAY, "Milk?", (160, 80), TextStyle(size=40, outline=2, shadow=3, shadow_blur=1))
    np.testing.assert_array_equal(edged.stroke, plain.stroke)
    assert edged.overlay[ndimage.binary_dilation(plain.stroke, iterations=2)].all()
    assert edged.overlay[np.abs(edged.image[..., 0] - 128.0) > 16].all()
    assert (GRAY == 128).all()


def test_vertical_quad_starts_with_downward_edge():
    quad = draw_text(GRAY, "BAR", (160, 80), TextStyle(vertical=True)).quads[0]
    x, y = quad[1] - quad[0]
    assert x == 0 and y > 2 * np.linalg.norm(quad[2] - quad[1])


def test_truncated_and_illegible_lines_are_ignored_and_blank_lines_dropped():
    assert draw_text(GRAY, "whole", (160, 80)).ignore.tolist() == [False]
    assert draw_text(GRAY, "halved", (0, 80)).ignore.tolist() == [True]
    assert draw_text(GRAY, "faint", (160, 80), TextStyle(color=(131, 131, 131))).ignore.tolist() == [True]
    for text, center in [("", (160, 80)), ("  ", (160, 80)), ("gone", (900, 80))]:
        assert draw_text(GRAY, text, center).quads.shape == (0, 4, 2)


def test_has_glyph_detects_missing_glyphs():
    assert has_glyph(None, "a") and not has_glyph(None, "国")


def test_aliased_text_has_two_levels():
    for rasterization, is_binary in (("aliased", True), ("hinted", False), ("smooth", False)):
        sample = draw_text(GRAY, "Ferry 42", (160, 80), TextStyle(size=14, rasterization=rasterization))
        assert (np.unique(sample.image).tolist() == [128, 255]) == is_binary


def test_dot_matrix_and_embolden_change_stroke_topology_and_area():
    plain, dotted, bold = (
        draw_text(GRAY, "EXIT", (160, 80), TextStyle(size=60, **settings)).stroke
        for settings in ({}, {"dot_pitch": 4}, {"embolden": 0.03})
    )
    assert ndimage.label(plain)[1] == 4 and ndimage.label(dotted)[1] > 40
    assert bold.sum() > 1.4 * plain.sum()


def test_held_out_font_families_are_disjoint_from_training():
    training, held_out = (
        {load_font(path, 12).getname()[0] for path in find_system_fonts(flag)} for flag in (False, True)
    )
    if not training or not held_out:
        pytest.skip("The system fonts do not cover both splits.")
    assert training.isdisjoint(held_out)


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="style='poster'"):
        Renderer(fonts=[])(0, "poster")
    with pytest.raises(ValueError, match="at least 64"):
        Renderer(fonts=[], size=(640, 8))
    with pytest.raises(ValueError, match="uint8"):
        draw_text(GRAY / 255, "a", (0, 0))
    with pytest.raises(ValueError, match="one line"):
        draw_text(GRAY, "a\nb", (0, 0))
    with pytest.raises(ValueError, match="no glyph for '国'"):
        draw_text(GRAY, "a国", (0, 0))
