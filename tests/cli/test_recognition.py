"""Selecting a recognizer, and the commands that train and score one."""

import argparse
import json
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.cli.helpers import read_rows, run_command, save_frame
from tests.helpers import needs_tesseract
from textcrf_torch.cli import detection, main
from textcrf_torch.cli.options import add_model_options, add_recognizer_options, load_recognizer
from textcrf_torch.ocr import Reading, Tesseract, TextRecognizer
from textcrf_torch.training.recognition.crops import read_crops
from textcrf_torch.training.recognition.evaluation import evaluate_recognizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")

WORDS = ["north", "harbor", "station", "market", "bridge", "garden"]


@pytest.fixture(autouse=True)
def crops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("crops").mkdir()
    font = ImageFont.load_default(24)
    for word in WORDS:
        image = Image.new("RGB", (round(font.getlength(word)) + 8, 32), "white")
        ImageDraw.Draw(image).text((4, 0), word, "black", font)
        image.save(f"crops/{word}.png")
    Path("crops/labels.tsv").write_text("".join(f"{word}.png\t{word}\n" for word in WORDS))


@pytest.mark.parametrize(
    ("options", "expected_type"),
    [
        ("", TextRecognizer),
        ("--ocr builtin", TextRecognizer),
        ("--ocr builtin --lang eng", TextRecognizer),
        pytest.param("--lang eng", Tesseract, marks=needs_tesseract),
        pytest.param("--ocr tesseract", Tesseract, marks=needs_tesseract),
    ],
)
def test_recognizer_selection(options, expected_type):
    parser = argparse.ArgumentParser()
    add_model_options(parser)
    add_recognizer_options(parser)
    assert isinstance(load_recognizer(parser.parse_args(options.split())), expected_type)


def test_an_unsupported_script_names_its_language(monkeypatch, capsys):
    monkeypatch.setattr(
        detection, "load_recognizer", lambda _: lambda crops: [Reading.from_script("Thai")] * len(crops)
    )
    save_frame("a.png", "Hello there")
    assert run_command("detect a.png -o out.jsonl --read") == 0
    (line,) = read_rows()[0]["lines"]
    assert (line["text"], line["script"]) == ("", "Thai") and "--lang tha" in capsys.readouterr().err


def test_finetune_and_evaluate_a_recognizer(capsys):
    assert run_command("finetune crops -o tuned.safetensors --steps 2") == 0
    assert "1 held-out crops" in capsys.readouterr().out
    assert run_command("evaluate crops --recognizer tuned.safetensors --json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["crops"] == len(WORDS)
    assert (
        scores["cer"] == evaluate_recognizer(TextRecognizer.pretrained("tuned.safetensors"), read_crops("crops"))["cer"]
    )
    assert run_command("finetune crops -o tuned.safetensors --recognizer tuned.safetensors") == 2


def test_train_and_resume_a_recognizer(capsys):
    config = "model: {recognizer: {}, output: new.safetensors}\ndata: {sources: [crops], steps: 2, batch_width: 512}\n"
    Path("config.yaml").write_text(config + "trainer: {accelerator: cpu, logger: false, enable_progress_bar: false}")
    assert main(["train", "--config=config.yaml", "--model.recognizer={chanels: 8}"]) == 2
    assert "chanels" in capsys.readouterr().err
    assert main(["train", "--config=config.yaml", "--trainer.max_epochs=1"]) == 0
    (checkpoint,) = Path().rglob("*.ckpt")
    assert main(["train", "--config=config.yaml", "--trainer.max_epochs=2", f"--resume={checkpoint}"]) == 0
    assert set("harbor") <= set(TextRecognizer.pretrained("new.safetensors").alphabet.characters)
