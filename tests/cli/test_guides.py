"""The `textcrf` commands of the guides run as written."""

import re
import shlex
from pathlib import Path

import pytest

from tests.cli.helpers import read_rows, save_frame
from tests.helpers import needs_tesseract
from textcrf_torch.cli import main

pytestmark = needs_tesseract

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_guide(name):
    commands = re.findall(r"^textcrf (.*)", (DOCS / name).read_text("utf-8"), re.MULTILINE)
    assert commands
    for command in commands:
        assert main(shlex.split(command + " --views 8" * command.startswith("finetune"))) == 0, command


def test_plain_text_guide(capsys):
    for name in ("page.png", "scans/1.png", "scans/2.png"):
        save_frame(name, ("Gate", 60, 30), ("Open", 250, 30), "Hello there")
    run_guide("plain-text.md")
    text = "Gate\tOpen\nHello there\n"
    assert capsys.readouterr().out == Path("page.txt").read_text() == text
    expected = f"==> scans/1.png <==\n{text}\n==> scans/2.png <==\n{text}"
    assert Path("scans.txt").read_text() == Path("again.txt").read_text() == expected


def test_own_labels_guide_leaves_correct_weights_unchanged(capsys):
    for index in range(3):
        save_frame(f"frames/{index}.png", f"Platform {index} closed")
    run_guide("own-labels.md")
    assert "the weights are unchanged" in capsys.readouterr().out
    before, after = (
        [line["quad"] for row in read_rows(name) for line in row["lines"]] for name in ("lines.jsonl", "tuned.jsonl")
    )
    assert len(before) == 3 and after == before
