import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.helpers import read_rows, run_command, save_frame
from tests.helpers import BrightTextDetector, draw_frame, needs_tesseract, write_clip
from textcrf_torch.cli import COMMANDS, main
from textcrf_torch.cli.options import choose_device

uses_fake_detector = pytest.mark.usefixtures("detector")


def test_help_does_not_import_torch():
    commands = [[], *([name] for name in COMMANDS if name != "train")]
    code = f"""
import contextlib, sys
from textcrf_torch.cli import main
for command in {commands}:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
sys.exit("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).count("usage: textcrf") == len(commands)


def test_inference_imports_no_training_library(tmp_path):
    save_frame(tmp_path / "a.png", "Hello there")
    code = """
import sys
from textcrf_torch.cli import main
assert main(["detect", sys.argv[1], "-o", "-", "--ocr", "builtin", "--quiet"]) == 0
sys.exit(" ".join(sys.modules.keys() & {"lightning", "torch_geometric", "torchmetrics", "torchvision", "kornia"}) or 0)
"""
    process = subprocess.run([sys.executable, "-c", code, tmp_path / "a.png"], capture_output=True, text=True)
    assert process.returncode == 0 and process.stdout, process.stderr


def test_version_option(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"textcrf {version('textcrf-torch')}\n"


@needs_tesseract
def test_detect_reads_draws_and_continues_after_a_damaged_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_frame("in/a/é 1.png", "Hello there")
    save_frame("in/b/é 1.png")
    Path("in/broken.JPG").write_text("no image")
    write_clip("in/clip.mp4", [draw_frame(), draw_frame("Gate 12")])
    assert run_command("detect in in/clip.mp4 -o out.jsonl --read --lang eng --draw in/drawn --masks masks") == 1
    first, second, broken, *video = read_rows()
    assert (first["source"], first["width"], first["height"], "frame" in first) == ("in/a/é 1.png", 320, 120, False)
    texts = [[line["text"] for line in row["lines"]] for row in (first, second, *video)]
    assert texts == [["Hello there"], [], [], ["Gate 12"]]
    assert broken.keys() == {"source", "error"} and "broken.JPG" in capsys.readouterr().err
    assert [(row["frame"], row["time"]) for row in video] == [(0, 0), (1, 0.04)]
    assert len(list(Path("in/drawn").rglob("*.jpg"))) == 4
    assert np.array(Image.open("masks/a/é 1.png.png")).any() and not np.array(Image.open("masks/b/é 1.png.png")).any()


def test_a_detector_error_fails_only_its_source(detector, monkeypatch):
    def forward(batch):
        if (batch > 200).any():
            raise RuntimeError("out of memory")
        return BrightTextDetector.forward(detector, batch)

    monkeypatch.setattr(detector, "forward", forward)
    for name, texts in (("a", []), ("b", ["Hello"]), ("c", [])):
        save_frame(f"in/{name}.png", *texts)
    assert run_command("detect in -o out.jsonl") == 1
    assert [row.get("error") for row in read_rows()] == [None, "RuntimeError: out of memory", None]


def test_an_unavailable_device_is_an_error():
    with pytest.raises(ValueError, match="cuda:99 is not available"):
        choose_device("cuda:99")


@uses_fake_detector
def test_coverage_gives_a_missing_clip_an_error_row():
    Path("in").mkdir()
    write_clip("in/logo.mp4", [draw_frame("NEWS")] * 12)
    Path("in/list.txt").write_text("logo.mp4\ngone.mp4\n")
    assert run_command("coverage in/list.txt -o out.csv") == 1
    scored, failed = read_rows("out.csv")
    assert (scored.pop("source"), scored.pop("error")) == ("in/logo.mp4", "") and all(scored.values())
    assert failed.pop("source") == "in/gone.mp4" and "does not exist" in failed.pop("error")
    assert not any(failed.values())


@needs_tesseract
@uses_fake_detector
def test_extract_writes_one_subtitle_file_per_video_within_the_time_range():
    write_clip("a.mp4", [draw_frame()] * 10 + [draw_frame("Gate 12")] * 10 + [draw_frame("Hello")] * 10)
    write_clip("b.mp4", [draw_frame()] * 3)
    assert run_command("extract a.mp4 b.mp4 gone.mp4 -o subs.srt --from 0.2 --to 0.8 --lang eng") == 1
    written = {path.name: path.read_text() for path in Path("subs").iterdir()}
    assert written == {"a.mp4.srt": "1\n00:00:00,400 --> 00:00:00,800\nGate 12\n\n", "b.mp4.srt": ""}


@uses_fake_detector
def test_redact_and_masks_fill_directories():
    save_frame("in/a.png", "Hello")
    write_clip("in/b.avi", [draw_frame()] * 2 + [draw_frame("Hello")] * 10)
    assert run_command("redact in -o hidden") == run_command("masks in/b.avi -o masks") == 0
    assert run_command("detect hidden -o out.jsonl") == 0
    assert [row["lines"] for row in read_rows()] == [[]] * 13
    has_text = [np.array(Image.open(path)).any() for path in sorted(Path("masks").rglob("*.png"))]
    assert has_text == [False] * 2 + [True] * 10
