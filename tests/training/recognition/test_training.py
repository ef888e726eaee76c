"""Rendering crops, and training, calibrating and scoring the recognizer."""

import io
import random

import lightning
import pytest
import torch
from PIL import ImageFont

from tests.ocr.rendering import draw_line, draw_page
from textcrf_torch import TextRecognizer
from textcrf_torch.labels import LabelError
from textcrf_torch.ocr.alphabet import Alphabet
from textcrf_torch.ocr.strips import pack_images
from textcrf_torch.training.recognition.calibration import calibrate_recognizer
from textcrf_torch.training.recognition.crops import read_crops
from textcrf_torch.training.recognition.data import RecognizerData
from textcrf_torch.training.recognition.evaluation import evaluate_recognizer, score_texts
from textcrf_torch.training.recognition.finetuning import finetune_recognizer
from textcrf_torch.training.recognition.module import RecognizerTraining

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def write_crops(directory, texts, labels=None):
    directory.mkdir()
    for index, text in enumerate(texts):
        draw_line(text).save(directory / f"{index}.png")
    rows = (f"{index}.png\t{text}\r\n" for index, text in enumerate(labels or texts))
    (directory / "labels.tsv").write_text("".join(rows), "utf-8-sig", newline="")
    return directory


def make_numbers(count):
    generator = random.Random(0)
    return [str(generator.randint(1000, 9999)) for _ in range(count)]


@pytest.fixture
def data(tmp_path):
    for name in ("sentences", "fonts"):
        (tmp_path / name).mkdir()
    (tmp_path / "sentences/en.txt").write_text("The quick brown fox jumps over the lazy dog.\nWhere is the station?\n")
    source = ImageFont.load_default(10).path
    assert isinstance(source, io.BytesIO)
    (tmp_path / "fonts/default.ttf").write_bytes(source.getvalue())
    write_crops(tmp_path / "real", make_numbers(8))
    options = {"batch_width": 4096, "steps": 2, "corpus_size": 200, "real_fraction": 0.2}
    return RecognizerData(tmp_path, ["real"], sentences="sentences", fonts=["fonts"], **options)


def test_rendered_crops_show_their_labels_and_depend_only_on_the_index(data):
    recognizer = TextRecognizer.pretrained()
    data.build_samplers(recognizer.alphabet)
    expected, actual = [], []
    for index in range(4):
        batch = data.sample_batch(index, torch.device("cpu"))
        tiles, layout = pack_images(batch.images, batch.tile_counts)
        for texts, tokens in (
            (expected, recognizer.code_points[batch.tokens]),
            (actual, recognizer.read_strip(tiles, layout).tokens),
        ):
            texts += ["".join(map(chr, row)).strip("\0") for row in tokens.tolist()]
    assert sum(map(len, expected)) > 500
    assert score_texts(expected, actual)["cer"] < 0.1
    assert torch.equal(batch.images, data.sample_batch(index, torch.device("cpu")).images)


def test_a_new_recognizer_trains_and_its_checkpoint_equals_its_weights_file(data, tmp_path):
    settings = {"stem_channels": [8, 8, 16], "hidden_channels": 16, "num_layers": 1, "embedding_channels": 16}
    module = RecognizerTraining(settings, output=str(tmp_path / "weights.safetensors"))
    options = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=1, default_root_dir=tmp_path, **options)
    trainer.fit(module, data)
    stored = TextRecognizer.pretrained(tmp_path / "weights.safetensors")
    assert stored.alphabet.characters == Alphabet(data.list_characters()).characters
    restored = RecognizerTraining.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, map_location="cpu")
    torch.testing.assert_close(restored.recognizer.half().float().state_dict(), stored.state_dict())


def test_finetuning_learns_a_new_reading_of_a_glyph(tmp_path):
    texts = make_numbers(60)
    directory = write_crops(tmp_path / "crops", [f"{text}#" for text in texts], [f"{text}k" for text in texts])
    result = finetune_recognizer(directory, steps=40, progress=False)
    assert result.validation_count == 12
    assert result.before["accuracy"] < 0.1 < 0.9 < result.after["accuracy"]


def test_calibration_matches_the_fraction_of_correct_lines(tmp_path):
    texts = make_numbers(120)
    labels = [text if index % 2 else "0" + text[1:] for index, text in enumerate(texts)]
    crops, recognizer = read_crops(write_crops(tmp_path / "crops", texts, labels)), TextRecognizer.pretrained()
    calibrate_recognizer(recognizer, crops)
    readings = recognizer([crop.trim_margin() for crop in crops])
    assert sum(reading.confidence for reading in readings) / 120 == pytest.approx(0.5, abs=0.06)
    assert sum(sum(reading.characters) for reading in readings) / 480 == pytest.approx(7 / 8, abs=0.04)


def test_crops_are_cut_from_labels_that_have_text(tmp_path):
    page, boxes = draw_page([("Read this line", 30, 20), ("Ignored", 30, 80), ("Untranscribed", 30, 140)])
    page.save(tmp_path / "page.png")
    rows = zip(boxes, ["Read this line", "###", ""], strict=True)
    (tmp_path / "gt_page.txt").write_text("".join(f"{a},{b},{c},{b},{c},{d},{a},{d},{t}\n" for (a, b, c, d), t in rows))
    crops = read_crops(tmp_path)
    assert [crop.text for crop in crops] == ["Read this line"]
    assert evaluate_recognizer(TextRecognizer.pretrained(), crops)["cer"] < 0.1


def test_a_bad_tsv_row_is_named(tmp_path):
    (tmp_path / "labels.tsv").write_text("\nmissing.png\tword\n")
    with pytest.raises(LabelError, match=r"labels\.tsv:2"):
        read_crops(tmp_path)


def test_scores_ignore_case_and_punctuation_unless_strict():
    scores = score_texts(["Hello, World", "abcd"], ["hello world", "abxd"])
    assert scores == {"accuracy": 0.5, "cer": 1 / 14, "strict_accuracy": 0, "strict_cer": 4 / 16}
