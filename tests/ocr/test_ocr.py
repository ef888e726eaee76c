import os
import subprocess
from importlib.util import find_spec
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from tests.helpers import FONT, create_background, needs_tesseract
from textcrf_torch.ocr import RapidOCR, Reading, RecognizerError, Tesseract, crop_lines
from textcrf_torch.ocr.hocr import parse_page
from textcrf_torch.ocr.preprocessing import subtract_background
from textcrf_torch.ops.crops import CROP_HEIGHT, MARGIN, MAX_WIDTH


def render_crop(text, color, background=None, degrees=0):
    image = Image.new("RGB", (240, 240), background) if background else create_background(0, (240, 240))
    draw = ImageDraw.Draw(image)
    draw.text((120, 120), text, color, FONT, anchor="mm", stroke_width=0 if background else 1, stroke_fill="black")
    x1, y1, x2, y2 = draw.textbbox((120, 120), text, FONT, anchor="mm")
    rotation = cv2.getRotationMatrix2D((120, 120), degrees, 1)
    quad = np.array([[x1, y1, 1], [x2, y1, 1], [x2, y2, 1], [x1, y2, 1]]) @ rotation.T
    frame = torch.from_numpy(np.array(image.rotate(degrees, Image.Resampling.BICUBIC))).permute(2, 0, 1)
    return crop_lines(frame, torch.from_numpy(quad)[None])[0]


def build_hocr_page(words, bar_bottom=30):
    """Return one line with its baseline at y = 30. Every word ends there, except a `|`."""

    def format_word(word):
        symbols = "".join(f"<span title='x_bboxes 0 0 1 1; x_conf 99'>{character}</span>" for character in word)
        title = f"bbox 0 10 9 {bar_bottom if word == '|' else 30}; x_wconf 90"
        return f"<span class='ocrx_word' title='{title}'>{symbols}</span>"

    spans = "".join(map(format_word, words))
    return ElementTree.fromstring(f"<div><span title='bbox 0 10 99 37; baseline 0 -7'>{spans}</span></div>")


def test_a_crop_samples_the_quad_and_its_margin():
    frame = torch.arange(200, dtype=torch.uint8).expand(1, 100, 200)
    quad = torch.tensor([[[50.0, 40], [150, 40], [150, 60], [50, 60]]])
    (crop,) = crop_lines(frame, quad)
    expected = np.linspace(50 - 20 * MARGIN, 150 + 20 * MARGIN, 2 * crop.shape[2] + 1)[1::2] - 0.5
    assert crop.shape[1] == CROP_HEIGHT
    assert np.abs(crop[0, 0].numpy() - expected).max() < 0.7
    assert (crop_lines(frame / 255, quad)[0].int() - crop).abs().max() <= 1


def test_degenerate_quads_give_bounded_crops():
    quads = torch.tensor([[[0.0, 0]] * 4, [[900, 900]] * 4, [[0, 0], [9e4, 0], [9e4, 2], [0, 2]]])
    crops = crop_lines(torch.zeros(3, 1, 1, dtype=torch.uint8), quads)
    assert [0 < crop.shape[2] <= MAX_WIDTH for crop in crops] == [True] * 3


def test_background_equals_a_reconstruction_from_the_border():
    gray = ndimage.gaussian_filter(np.random.default_rng(0).random((160, 9), np.float32), 1)
    border = np.pad(np.full((158, 7), False), 1, constant_values=True)
    marker = np.where(border, gray, -np.inf)
    for _ in range(gray.size):
        marker = np.minimum(ndimage.grey_dilation(marker, footprint=ndimage.generate_binary_structure(2, 1)), gray)
    assert (gray > marker).any()
    np.testing.assert_allclose(subtract_background(gray), gray - marker)


@pytest.mark.parametrize(
    "recognizer_class",
    [
        pytest.param(Tesseract, marks=needs_tesseract),
        pytest.param(RapidOCR, marks=pytest.mark.skipif(not find_spec("rapidocr"), reason="an optional extra")),
    ],
)
def test_lines_are_read_in_order_at_any_color_and_rotation(recognizer_class):
    texts = ["Gate 12", "fish & chips", "Rotated text", "Good evening"]
    styles = [("black", "white"), ("yellow", "navy"), ("black", "pink", 35), ("white",)]
    crops = [render_crop(text, *style) for text, style in zip(texts, styles, strict=True)]
    environment = dict(os.environ)
    recognizer = recognizer_class()
    *readings, blank = recognizer([*crops, torch.zeros(1, CROP_HEIGHT, 90, dtype=torch.uint8)])
    assert [reading.text for reading in readings] == texts
    for reading in readings:
        assert 0.7 < reading.confidence <= 1
        assert len(reading.characters) == len(reading.text) and min(reading.characters) > 0.3
    assert blank == Reading() and recognizer([]) == []
    assert os.environ == environment


@needs_tesseract
def test_tesseract_distinguishes_a_bar_from_a_capital_i():
    texts = ["News | Sport", "Yes, I think so"]
    assert [reading.text for reading in Tesseract()([render_crop(text, "black", "white") for text in texts])] == texts


@pytest.mark.parametrize(
    ("words", "plain_text", "bar_bottom", "expected"),
    [
        (["时", "间", "不早", "我", "们"], "时间不早 我们", 30, "时间不早 我们"),
        (["내일", "아", "침", "에"], "내일 아침에", 30, "내일 아침에"),
        (["في", "2024", "المدينة"], " في 2024المدينة", 30, "في 2024 المدينة"),
        (["So", "|", "think"], "So | think", 30, "So I think"),
        (["|t", "wi|l"], "|t wi|l", 30, "It will"),
        (["news", "|", "sport"], "news | sport", 37, "news | sport"),
    ],
)
def test_hocr_words_are_joined_with_the_spacing_of_their_script(words, plain_text, bar_bottom, expected):
    reading = parse_page(build_hocr_page(words, bar_bottom), plain_text)
    assert reading.text == expected and len(reading.characters) == len(expected)


@pytest.mark.parametrize("installed", ["Cyrillic", "script/Cyrillic"])
@pytest.mark.parametrize("requested", ["Cyrillic", "script/Cyrillic"])
def test_script_models_are_accepted_under_either_name(monkeypatch, installed, requested):
    listing = subprocess.CompletedProcess([], 0, f"List of available languages (2):\neng\n{installed}\n".encode())
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: listing)
    assert Tesseract(f"eng+{requested}").lang == f"eng+{installed}"


@needs_tesseract
def test_a_missing_language_names_its_package():
    with pytest.raises(RecognizerError, match="tesseract-ocr-xyz-abc"):
        Tesseract("eng+xyz_abc")


def test_a_missing_program_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RecognizerError, match="apt-get install tesseract-ocr"):
        Tesseract()
