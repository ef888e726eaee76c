"""The bundled recognizer. `scripts/` holds lines rendered in Noto Sans, so that no font needs to be installed."""

from pathlib import Path

import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from rapidfuzz.distance import Levenshtein

from tests.ocr.rendering import draw_line, to_tensor
from textcrf_torch import TextDetector, TextRecognizer
from textcrf_torch.ocr import Reading
from textcrf_torch.serialization.weights import list_bundled_weights

SCRIPT_SAMPLES = {
    "german": "Die Brücke wird größer",
    "polish": "Żółta łódź płynie",
    "vietnamese": "Hôm nay trời đẹp",
    "russian": "Поезд уходит в восемь",
    "greek": "Το πλοίο φεύγει αύριο",
    "simplified": "今天的天气很好，我们出发吧",
    "traditional": "這個問題還沒有解決",
    "japanese": "明日はバスで学校へ行きます",
    "korean": "오늘 날씨가 정말 좋아요",
    "music": "♪ Sing along with me ♪",
    "vertical": "中国人民银行",
}
MISREAD_SAMPLES = {"polish"}
EXPECTED_FAILURE = pytest.mark.xfail(reason="the bundled weights misread some Polish diacritics")


@pytest.fixture(scope="module")
def recognizer():
    return TextRecognizer.pretrained()


def load_sample(name):
    return to_tensor(Image.open(Path(__file__).with_name("scripts") / f"{name}.png"))


@pytest.mark.parametrize("name", SCRIPT_SAMPLES)
def test_each_script_is_read_upright_and_inverted(recognizer, name):
    crop = load_sample(name)
    upright, inverted = recognizer([crop, crop.flip(1, 2)])
    assert Levenshtein.normalized_distance(upright.text, SCRIPT_SAMPLES[name]) < 1 / 3
    assert Levenshtein.distance(upright.text, inverted.text) <= 1


@pytest.mark.parametrize("name", SCRIPT_SAMPLES)
def test_each_script_is_read_exactly(recognizer, name, request):
    if name in MISREAD_SAMPLES:
        request.applymarker(EXPECTED_FAILURE)
    assert recognizer([load_sample(name)])[0].text == SCRIPT_SAMPLES[name]


@pytest.mark.parametrize("script", ["Arabic", "Thai", "Devanagari"])
def test_an_unsupported_script_is_named_and_not_read(recognizer, script):
    [reading] = recognizer([load_sample(script.lower())])
    assert (reading.text, reading.confidence, reading.script) == ("", 0, script)


def test_crops_without_text_are_empty(recognizer):
    noise = torch.randint(256, (3, 40, 200), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    assert recognizer([noise, torch.zeros(1, 30, 90), torch.ones(3, 1, 1)]) == [Reading()] * 3
    assert recognizer([]) == []


def test_a_reading_does_not_depend_on_the_batch_or_the_dtype(recognizer):
    crops = [to_tensor(draw_line(text)) for text in ("Total: $41.95", "7", "Second line of text")]
    together = recognizer(crops)
    assert [reading.text for reading in together] == ["Total: $41.95", "7", "Second line of text"]
    for crop, expected in zip(crops, together, strict=True):
        [actual] = recognizer([crop / 255])
        assert actual.text == expected.text
        assert actual.characters == pytest.approx(expected.characters, abs=1e-3)
        assert len(actual.characters) == len(actual.text)


def test_a_doubtful_crop_keeps_the_more_confident_of_two_readings(recognizer, monkeypatch):
    images = [draw_line("Quarterly report 2026").filter(ImageFilter.GaussianBlur(k / 4)) for k in range(4, 12)]
    crops = [to_tensor(ImageOps.expand(image, 8, image.getpixel((0, 0)))) for image in images]
    retried = [reading.confidence for reading in recognizer(crops)]
    monkeypatch.setattr("textcrf_torch.ocr.recognizer._RETRY_CONFIDENCE", 0)
    gains = torch.tensor(retried) - torch.tensor([reading.confidence for reading in recognizer(crops)])
    assert gains.min() >= 0 and gains.max() > 0.05


@pytest.mark.parametrize(("length", "expected_count"), [(12, 2), (48, 1)])
def test_a_long_text_needs_less_confidence_to_be_read_once(recognizer, monkeypatch, length, expected_count):
    read_crops = []

    def read_at_half_confidence(crops, stretch=1.0):
        read_crops.extend(crops)
        return [Reading("a" * length, 0.5) for _ in crops]

    monkeypatch.setattr(recognizer, "_read_crops", read_at_half_confidence)
    recognizer([torch.zeros(3, 32, 400)])
    assert len(read_crops) == expected_count


def test_a_long_line_is_read_whole(recognizer):
    text = " ".join(f"number {index}" for index in range(100, 190))
    [reading] = recognizer([to_tensor(draw_line(text))])
    assert Levenshtein.normalized_distance(reading.text, text) < 0.01
    assert reading.text.startswith("number 100") and reading.text.endswith("number 189")


def test_confidence_falls_with_legibility(recognizer):
    image = draw_line("Quarterly report 2026")
    sharp, blurred = recognizer([to_tensor(image), to_tensor(image.filter(ImageFilter.GaussianBlur(4)))])
    assert sharp.confidence > 0.8
    assert blurred.confidence < 0.3


def test_weights_round_trip_within_the_size_limit(recognizer, tmp_path):
    recognizer.save(path := tmp_path / "recognizer.safetensors")
    language_models = [list_bundled_weights(kind)[kind] for kind in ("bigrams", "lexicon")]
    assert sum(file.stat().st_size for file in (path, *language_models)) < 8e6
    torch.testing.assert_close(TextRecognizer.pretrained(path).state_dict(), recognizer.state_dict(), atol=0, rtol=0)
    with pytest.raises(ValueError, match="holds a recognizer"):
        TextDetector.pretrained(path)


def test_a_channels_last_crop_is_rejected(recognizer):
    with pytest.raises(ValueError, match=r"got \(32, 100, 3\)"):
        recognizer([torch.zeros(32, 100, 3)])
