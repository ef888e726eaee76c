"""The Python samples of the README and the docs run, each page from top to bottom."""

import re
from pathlib import Path

import pytest
import torch
from PIL import Image

from tests.helpers import draw_frame, needs_tesseract, write_clip, write_labeled_directory
from textcrf_torch.cli import main

ROOT = Path(__file__).parents[1]
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if SAMPLE.search(page.read_text("utf-8"))
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """The files that the samples read."""
    directory = tmp_path_factory.mktemp("docs")
    assert main(["demo", "--output", str(directory / "demo")]) == 0
    Image.open(directory / "demo/frame.png").save(directory / "photo.jpg")
    write_clip(directory / "clip.mp4", [draw_frame("A line of speech")] * 10)
    write_labeled_directory(directory / "data/icdar2003/test", 2)
    return directory


@needs_tesseract
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, directory, monkeypatch):
    monkeypatch.chdir(directory)
    source = "\n".join(SAMPLE.findall(page.read_text("utf-8")))
    if not torch.cuda.is_available():
        source = source.replace('"cuda"', '"cpu"')
    exec(compile(source, str(page), "exec"), {"__name__": "sample"})
