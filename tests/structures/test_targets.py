"""Parsing of targets, and their assignment to blocks."""

import cv2
import numpy as np
import pytest
import torch
from torchvision import tv_tensors

from tests.structures.helpers import BLACK, make_blocks, to_frame
from textcrf_torch.candidates import Niblack
from textcrf_torch.ops import Column
from textcrf_torch.structures import AssignedTargets, Labelling
from textcrf_torch.structures.targets import parse_target
from textcrf_torch.synthetic import TextStyle, draw_text

QUAD = [[10, 20], [50, 20], [50, 30], [10, 30]]


@pytest.mark.parametrize(
    ("box_format", "values"),
    [
        ("XYXY", [10, 20, 50, 30]),
        ("XYWH", [10, 20, 40, 10]),
        ("CXCYWH", [30, 25, 40, 10]),
        ("XYWHR", [10, 20, 40, 10, 0]),
        ("XYXYXYXY", np.ravel(QUAD).tolist()),
    ],
)
def test_bounding_box_formats(box_format, values):
    boxes = tv_tensors.BoundingBoxes(torch.tensor([values]).float(), format=box_format, canvas_size=(99, 99))
    quads, ignore = parse_target({"boxes": boxes})
    assert quads.tolist() == [QUAD] and ignore.tolist() == [False]
    assert parse_target({"boxes": tv_tensors.wrap(boxes[:0], like=boxes)})[0].shape == (0, 4, 2)


def test_rotated_bounding_box_matches_opencv():
    boxes = tv_tensors.BoundingBoxes([[50.0, 40, 60, 10, 30]], format="CXCYWHR", canvas_size=(99, 99))
    expected = np.roll(cv2.boxPoints(((50, 40), (60, 10), -30)), -1, 0)  # torchvision's angle is counterclockwise.
    np.testing.assert_allclose(parse_target({"boxes": boxes})[0][0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"box": []}, "keys"),
        ({"boxes": [1, 2, 3, 4]}, r"shape \(T, 4\)"),
        ({"quads": [[1, 2, 3, 4]]}, r"shape \(T, 4, 2\)"),
        ({"boxes": [[1, 2, 3, np.nan]]}, "finite"),
        ({"quads": [QUAD], "ignore": [True, False]}, "one flag per line"),
    ],
)
def test_malformed_target_raises(target, message):
    with pytest.raises(ValueError, match=message):
        parse_target(target)


def test_90_percent_rule():
    blocks = make_blocks([(10, 20, 30, 40), (81, 20, 101, 40), (87, 44, 103, 50), (200, 20, 220, 40)])
    rule = Labelling(min_overlap=0.9, min_height_ratio=0, ignore_overlap=1, tolerance=0)
    labels = AssignedTargets.from_targets(blocks, [{"boxes": [[0, 10, 100, 60]]}], rule).label
    assert dict(zip(blocks.boxes[:, 0].tolist(), labels.tolist(), strict=True)) == {10: 1, 81: 1, 87: 0, 200: 0}


@pytest.mark.parametrize(("outlines", "expected"), [(True, [1, 1, 1]), (False, [1, -1, 1])])
def test_minority_polarity_is_ignored_without_outlines(outlines, expected):
    blocks = make_blocks([(20, 20, 26, 40), (10, 20, 20, 40), (26, 20, 36, 40)], [BLACK])
    targets = AssignedTargets.from_targets(blocks, [{"boxes": [[10, 20, 36, 40]]}], Labelling(outlines=outlines))
    assert targets.label.tolist() == expected


def test_background_between_glyphs_is_redundant_but_an_outline_is_not():
    def measure_redundant_fractions(background, style):
        sample = draw_text(np.full((60, 300, 3), background, np.uint8), "boxed goods depend", (150, 30), style)
        candidates = Niblack(radius=1, margin=7, limits={"min_length": 5, "min_height": 4, "min_area": 8}, levels=1)
        blocks = candidates(to_frame(sample.image)[None])
        rule = Labelling(redundant_contrast_ratio=0.75)
        targets = AssignedTargets.from_targets(blocks, [{"quads": sample.quads}], rule)
        signs = blocks.table[:, Column.SIGN] * (targets.label == 1)
        return [targets.is_redundant[signs == sign].float().mean() for sign in (1, -1)]

    bright, dark = measure_redundant_fractions(255, TextStyle(color=BLACK))
    assert bright > 0.6 and dark == 0
    assert max(measure_redundant_fractions(128, TextStyle(outline=1))) < 0.3
