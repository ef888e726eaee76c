import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from textcrf_torch import TextDetector
from textcrf_torch.cli import main
from textcrf_torch.labels import LabelledImage
from textcrf_torch.structures import RotatedBoxes
from textcrf_torch.training.conventions import Margins, infer_convention

WORDS = "Maria Lopez Daniel Kraft Anna Berg Peter Novak Laura Chen Omar Haddad".split()


def draw_lower_third(path, rng):
    """Draw a name and a yellow title on one row, and a clock. Return the x coordinate between name and title."""
    image = Image.new("RGB", (320, 128), tuple(rng.integers(10, 70, 3).tolist()))
    draw, font, name = ImageDraw.Draw(image), ImageFont.load_default(20), " ".join(rng.choice(WORDS, 2))
    draw.text((20, 20), name, "white", font)
    end = draw.textbbox((20, 20), name, font)[2]
    draw.text((end + 8, 20), str(rng.choice(["Reporter", "Minister", "Analyst"])), "yellow", font)
    draw.text((110, 84), "12:45:07", "cyan", font)
    image.save(path)
    return end + 4


def test_finetuning_learns_corrected_prelabels_under_slurm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    rng = np.random.default_rng(0)
    split_positions = [draw_lower_third(f"frames/{index:02}.png", rng) for index in range(15)]
    assert main(["detect", "frames", "-o", "lines.jsonl", "--quiet"]) == 0
    assert main(["convert", "lines.jsonl", "-o", "labels.json"]) == 0
    document = json.loads(Path("labels.json").read_text())
    assert len(document["annotations"]) == 30
    corrected = []  # Split the first row, and delete the clock.
    for annotation in document["annotations"][::2]:
        (x, y, width, height), split = annotation["bbox"], split_positions[annotation["image_id"] - 1]
        for left, right in ((x, split), (split, x + width)):
            corrected.append({"image_id": annotation["image_id"], "bbox": [left, y, right - left, height]})
    Path("labels.json").write_text(json.dumps(document | {"annotations": corrected}))
    for name, value in {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)

    assert main(["finetune", "labels.json", "-o", "tuned.safetensors", "--views", "800"]) == 0
    report, progress = capsys.readouterr()
    assert "200/200" in progress and "labeled by line" in report
    iou_before, iou_after = map(float, re.search(r"IoU 0.5: ([\d.]+) before, ([\d.]+)", report).groups())
    assert iou_before <= 0.5 and iou_after >= 0.8
    assert abs(float(re.search("Box height: (.*)%", report)[1])) <= 5
    assert Image.open("tuned.safetensors.png").width > 320
    detector, learned_count = TextDetector.pretrained("tuned.safetensors"), 0
    for _ in range(100):
        split = draw_lower_third("new.png", rng)
        boxes = sorted(detector(torch.tensor(np.array(Image.open("new.png"))).permute(2, 0, 1))[0].boxes.tolist())
        learned_count += len(boxes) == 2 and max(abs(boxes[0][2] - split), abs(boxes[1][0] - split)) < 6
    assert learned_count >= 80


def make_quads(*boxes):
    return RotatedBoxes.from_boxes(torch.tensor(boxes, dtype=torch.float32).view(-1, 4)).quads


TIGHT_LINE = (20, 20, 220, 40)
PADDED_LINE = (14, 18, 226, 42)
TIGHT_WORDS = [(20, 20, 100, 40), (108, 20, 220, 40)]


@pytest.mark.parametrize(
    ("labels", "detections", "expected_labels", "has_line_labels"),
    [
        ([PADDED_LINE], [PADDED_LINE], [TIGHT_LINE], True),
        ([TIGHT_LINE], [PADDED_LINE], [TIGHT_LINE], True),
        ([(17, 19, 223, 41)], [PADDED_LINE], [TIGHT_LINE], True),
        ([(14, 18, 104, 42), (104, 18, 226, 42)], [PADDED_LINE], [(20, 20, 98, 40), (110, 20, 220, 40)], True),
        (TIGHT_WORDS, [PADDED_LINE], TIGHT_WORDS, False),
        ([TIGHT_LINE], [], [TIGHT_LINE], False),
        ([], [PADDED_LINE], [], False),
    ],
)
def test_label_conventions_are_inferred(labels, detections, expected_labels, has_line_labels):
    labeled = LabelledImage(Path(), make_quads(*labels).numpy(), [""] * len(labels), np.zeros(len(labels), bool))
    words = make_quads(*TIGHT_WORDS) if detections else make_quads()
    convention = infer_convention([labeled], [make_quads(*detections)], [words], Margins(0.05, 0.25, 1))
    assert convention.has_line_labels == has_line_labels
    np.testing.assert_allclose(convention.remove_padding(labeled).quads, make_quads(*expected_labels), atol=0.3)
