"""Rescoring of lines by a graph network over their neighbors."""

import numpy as np
import pytest
import torch

from textcrf_torch import TextDetector, ops
from textcrf_torch.lines import LineContext
from textcrf_torch.lines.verifier import VerifierPredictions
from textcrf_torch.ops import BatchIndex
from textcrf_torch.structures import Lines, RotatedBoxes
from textcrf_torch.synthetic import draw_text

FEATURE_COUNT = 16


def build_lines(positions, frames):
    """Return 8x12 px lines at ``positions``, with logits of 0 and equal features."""
    corners, frame = torch.tensor(positions, dtype=torch.float32), torch.tensor(frames)
    boxes = RotatedBoxes.from_boxes(torch.cat([corners, corners + torch.tensor([8, 12])], 1))
    rows = BatchIndex(frame, torch.ones_like(frame).bool(), torch.zeros(max(frames) + 1).bool())
    logits = torch.zeros(len(frame))
    features = torch.linspace(-1, 1, FEATURE_COUNT).repeat(len(frame), 1)
    return Lines(None, None, rows, boxes, logits.sigmoid(), features, 0 * frame, VerifierPredictions(logits, boxes))


@pytest.fixture
def stage():
    torch.manual_seed(0)
    stage = LineContext()
    stage.setup(FEATURE_COUNT)
    return stage


def test_untrained_stage_preserves_scores(stage):
    assert stage(build_lines([(0, 0), (0, 20)], [0, 0])).scores.tolist() == [0.5, 0.5]


def test_score_depends_only_on_nearby_lines_of_same_frame(stage):
    torch.nn.init.normal_(stage.head.weight, std=0.2)
    isolated, other_frame, distant, nearby = (
        stage(build_lines(positions, frames)).scores[0].item()
        for positions, frames in [
            ([(0, 0)], [0]),
            ([(0, 0), (0, 20)], [0, 1]),
            ([(0, 0), (0, 200)], [0, 0]),
            ([(0, 0), (0, 20)], [0, 0]),
        ]
    )
    assert [other_frame, distant] == pytest.approx([isolated, isolated], abs=1e-6)
    assert abs(nearby - isolated) > 1e-3


def test_stage_learns_to_separate_aligned_from_isolated_lines(stage):
    lines = build_lines([(0, 0), (0, 20), (0, 40), (300, 0), (300, 200)], [0] * 5)
    labels = torch.tensor([1.0, 1, 1, 0, 0])
    optimizer = torch.optim.Adam(stage.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy(stage(lines).scores, labels).backward()
        optimizer.step()
    with torch.no_grad():
        torch.testing.assert_close(stage.eval()(lines).scores, labels, atol=0.1, rtol=0)


def test_default_recipe_has_equal_gradients_in_padded_and_compact_storage():
    torch.manual_seed(0)
    detector = TextDetector.from_config("default").eval()
    torch.nn.init.normal_(detector.passes[0].filters[-1].head.weight, std=0.2)
    samples = [draw_text(np.zeros((48, 128, 3), np.uint8), text, (64, 24)) for text in ("Gate 7", "")]
    frames = torch.stack([torch.from_numpy(sample.image).permute(2, 0, 1) for sample in samples])
    targets = [{"quads": sample.quads} for sample in samples]
    parameters = list(detector.passes[0].filters[-1].parameters())
    gradients = {}
    for mode in ("compact", "padded"):
        with ops.use_storage_mode(mode):
            loss = detector.compute_losses(frames, targets, capacity_scale=0.1)["line_context"]
        gradients[mode] = torch.autograd.grad(loss, parameters)
    assert all(gradient.any() for gradient in gradients["compact"])
    torch.testing.assert_close(gradients["padded"], gradients["compact"], atol=1e-4, rtol=1e-3)


def test_default_recipe_does_not_synchronize():
    """Meta tensors have no values, so any read by the host raises."""
    detector = TextDetector.from_config("default").to("meta")
    frames = torch.empty(2, 3, 96, 128, dtype=torch.uint8, device="meta")
    sum(detector.compute_losses(frames, [{"quads": torch.empty(3, 4, 2, device="meta")}] * 2).values()).backward()
    assert all(parameter.grad is not None for parameter in detector.parameters())
    with torch.no_grad():
        assert detector.eval()(frames).quads.shape[::2] == (2, 4)
