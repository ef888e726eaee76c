"""Words, and the evaluate command."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from tests.structures.helpers import to_frame
from textcrf_torch import TextDetector, ops
from textcrf_torch.cli import main
from textcrf_torch.detector.word_splitting import split_lines
from textcrf_torch.metrics import IoUMatch
from textcrf_torch.structures import RotatedBoxes


def draw_sentence(foreground="white", background="navy"):
    """Return an image of three words and the box of each one's pixels."""
    font, layers, x = ImageFont.load_default(30), [], 30
    for word in ("Heavy", "snow", "tonight"):
        layers.append(Image.new("L", (340, 160)))
        ImageDraw.Draw(layers[-1]).text((x, 60), word, 255, font)
        x += font.getlength(word) + 11
    image = Image.new("RGB", (340, 160), background)
    for layer in layers:
        image.paste(foreground, mask=layer)
    return image, torch.tensor([layer.point(lambda v: 255 * (v > 127)).getbbox() for layer in layers]).float()


@pytest.mark.parametrize("colors", [("white", "navy"), ("black", "white"), ((255, 0, 0), (0, 130, 0))])
@pytest.mark.parametrize("degrees", [0, 15])
def test_words_are_tight_around_their_foreground(colors, degrees):
    image, boxes = draw_sentence(*colors)
    cos, sin, center = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), torch.tensor([170, 80])

    def rotate_quads(boxes):
        return (RotatedBoxes.from_boxes(boxes).quads - center) @ torch.tensor(
            [[cos, -sin], [sin, cos]]
        ).float() + center

    line = torch.cat([boxes.amin(0)[:2] - 3, boxes.amax(0)[2:] + 3])[None]
    words, line_index = split_lines(
        to_frame(image.rotate(degrees, Image.BICUBIC, fillcolor=colors[1])), rotate_quads(line)
    )
    assert line_index.tolist() == [0, 0, 0]
    torch.testing.assert_close(words, rotate_quads(boxes), atol=2.5, rtol=0)


def test_a_line_without_foreground_is_one_word():
    quads = RotatedBoxes.from_boxes(torch.tensor([[2.0, 3, 40, 12], [5, 5, 5, 5]])).quads
    words, line_index = split_lines(torch.zeros(1, 20, 50, dtype=torch.uint8), quads)
    assert torch.equal(words, quads) and line_index.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["default", "peng2011"])
@pytest.mark.parametrize("storage_mode", ["compact", "padded"])
def test_words_support_every_result_method(name, storage_mode, monkeypatch):
    monkeypatch.setattr("textcrf_torch.structures.capacity.MIN_FRAME_PIXELS", 2**16)
    image, boxes = draw_sentence()
    with ops.use_storage_mode(storage_mode):
        lines = TextDetector.pretrained(name)([torch.zeros(3, 40, 50, dtype=torch.uint8), to_frame(image)])
    words, metric = lines.words(), IoUMatch()
    metric.update([words[1].quads], [{"boxes": boxes}])
    assert metric.compute()["f"] == 1
    assert words.valid.sum(1).tolist() == [0, 3]
    assert torch.equal(lines[1].words().quads, words[1].quads) and len(lines[0].words()) == 0
    assert 0 < words.coverage()[1] < lines.coverage()[1]
    assert words.masks("stroke")[1].any()
    graph = words.graph()
    is_grouped = graph.line >= 0
    assert torch.equal(is_grouped, lines.graph().line >= 0) and set(graph.line[is_grouped].tolist()) == {0, 1, 2}
    word_boxes, blocks = words[1].boxes[graph.line[is_grouped]], graph.boxes[is_grouped]
    assert ((blocks[:, 2] > word_boxes[:, 0] - 6) & (blocks[:, 0] < word_boxes[:, 2] + 6)).all()


def test_clips_and_empty_batches_keep_their_shape(captioned):
    detector = TextDetector.pretrained()
    assert detector(captioned[0][None]).words().valid.shape[:2] == (1, 3)
    assert detector(captioned[0][:0]).words().quads.shape == (0, 0, 4, 2)


def test_evaluate(tmp_path, capsys):
    image, boxes = draw_sentence()
    image.save(tmp_path / "a.png")
    boxes = torch.cat([boxes, torch.tensor([[10.0, 5, 90, 25]])])  # The last label has no text.
    labels = [",".join(map(str, quad.flatten().tolist())) + ",text\n" for quad in RotatedBoxes.from_boxes(boxes).quads]
    (tmp_path / "gt_a.txt").write_text("".join(labels))
    assert main(["evaluate", str(tmp_path), "--words", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    for measure in ("iou", "coverage"):
        assert (scores[measure]["precision"], scores[measure]["recall"]) == (1, 0.75)
    assert 0.65 < scores["icdar2003"]["f"] < 6 / 7 and scores["block"]["f"] > 0.7
    assert main(["evaluate", str(tmp_path)]) == 0
    table = {row.split()[0]: row.split()[1:] for row in capsys.readouterr().out.splitlines()}
    assert table["coverage"][:2] == ["1.000", "0.750"] and table["iou"][2] == "0.000"
    assert main(["evaluate", str(tmp_path / "absent")]) == 2
    assert "does not exist" in capsys.readouterr().err
