import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from textcrf_torch.cli import main
from textcrf_torch.labels import read_labels

QUAD = [[20, 10], [60, 10], [60, 30], [20, 30]]
EVENT = {"source": "a.mp4", "start": 1, "end": 2.5, "quad": QUAD, "text": "Hi", "confidence": 1, "kind": "subtitle"}
LINES = {"source": "frames/a.png", "width": 400, "height": 300, "lines": [{"quad": QUAD, "text": "é"}]}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for name in ("a", "b"):
        Image.new("L", (400, 300)).save(f"frames/{name}.png")


def convert_rows(rows, *outputs):
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return main(["convert", "in.jsonl", *(f"--output={output}" for output in outputs)])


@pytest.mark.parametrize(
    ("output", "prefix"), [("c.json", "frames/"), ("frames/c.json", ""), ("x/y/c.json", "frames/")]
)
def test_coco_is_valid_and_reads_back(output, prefix):
    rectangles = [((200, 150), (180, 24), angle) for angle in (0, 0.4, -0.4, 8, 90, 180)]
    quads = np.round([np.roll(cv2.boxPoints(rectangle).astype(float), -1, 0) for rectangle in rectangles], 1)
    quads += np.arange(6)[:, None, None]
    lines = [{"quad": quad.tolist(), "text": f"é {index}", "ignore": index == 1} for index, quad in enumerate(quads)]
    assert convert_rows([LINES | {"lines": lines}, LINES | {"source": "frames/b.png", "lines": []}], output) == 0
    document = json.loads(Path(output).read_bytes().decode("ascii"))
    assert [image["file_name"] for image in document["images"]] == [f"{prefix}a.png", f"{prefix}b.png"]
    assert [annotation["id"] for annotation in document["annotations"]] == [1, 2, 3, 4, 5, 6]
    for annotation, quad in zip(document["annotations"], quads, strict=True):
        assert (annotation["image_id"], annotation["iscrowd"]) == (document["images"][0]["id"], 0)
        assert annotation["category_id"] == document["categories"][0]["id"] > 0
        assert annotation["area"] == pytest.approx(180 * 24, rel=0.01)
        x, y, width, height = annotation["bbox"]
        np.testing.assert_allclose([[x, y], [x + width, y + height]], [quad.min(0), quad.max(0)], atol=1)
    assert [len(annotation["segmentation"]) for annotation in document["annotations"]] == [0, 0, 0, 1, 1, 1]
    first, second = read_labels(output)
    np.testing.assert_allclose(first.quads, quads, atol=0.16)
    assert first.texts == [line["text"] for line in lines] and first.ignore.nonzero()[0].tolist() == [1]
    assert second.image.samefile("frames/b.png") and not len(second.quads)


def test_the_box_that_label_studio_adds_to_a_polygon_is_dropped():
    assert convert_rows([LINES | {"lines": [{"quad": [[20, 10], [60, 20], [56, 36], [16, 26]]}]}], "c.json") == 0
    document = json.loads(Path("c.json").read_text())
    document["annotations"].insert(0, document["annotations"][0] | {"segmentation": []})
    Path("c.json").write_text(json.dumps(document))
    assert read_labels("c.json")[0].quads.tolist() == [[[20, 10], [60, 20], [56, 36], [16, 26]]]


def test_events_and_lines_convert_to_several_outputs(capsys):
    assert convert_rows([EVENT], "a.srt", "a.vtt") == 0
    assert Path("a.srt").read_text() == "1\n00:00:01,000 --> 00:00:02,500\nHi\n\n"
    assert "00:00:01.000 --> 00:00:02.500" in Path("a.vtt").read_text()
    assert convert_rows([LINES], "a.txt", "-") == 0
    assert Path("a.txt").read_text("utf-8") == capsys.readouterr().out == "é\n"


@pytest.mark.parametrize(
    ("rows", "output", "message"),
    [
        ([EVENT], "a.json", "line 1: a.json needs lines"),
        ([LINES], "a.srt", "line 1: lines from detect convert to"),
        ([LINES, LINES | {"frame": 0}], "a.json", "line 2: this row is a video frame"),
        ([LINES | {"lines": [{"quad": QUAD}]}], "a.txt", "--read"),
        ([[1]], "a.txt", "line 1"),
        ([EVENT], "in.jsonl", "overwrite"),
    ],
)
def test_unsuitable_input_is_named(rows, output, message, capsys):
    assert convert_rows(rows, output) == 2
    assert message in capsys.readouterr().err and sorted(os.listdir()) == ["frames", "in.jsonl"]


@pytest.mark.parametrize("output", ["a.json", "a.txt", "a.srt"])
def test_an_empty_input_keeps_the_existing_output(output, capsys):
    Path(output).write_text("earlier result")
    assert convert_rows([], output) == 1
    assert Path(output).read_text() == "earlier result" and "kept the existing" in capsys.readouterr().err
