"""The result as a container of tensors, and torch.export."""

from dataclasses import dataclass

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from textcrf_torch import Detections, TextDetector


@dataclass(eq=False, kw_only=True)
class TaggedDetections(Detections):
    tags: torch.Tensor
    language: str


@pytest.fixture
def detections(captioned):
    return TextDetector.pretrained()(captioned[0])


def test_result_is_a_pytree_of_tensors(detections):
    copied = tree_map(torch.clone, detections)
    assert torch.equal(copied.quads, detections.quads) and copied.quads is not detections.quads
    assert copied.masks().any() and torch.equal(copied.masks(), detections.masks())
    assert all(leaf.is_meta for leaf in tree_leaves(detections.to("meta")))
    assert detections.scores.requires_grad and not any(leaf.requires_grad for leaf in tree_leaves(detections.detach()))
    converted = detections.cpu().to(torch.float64)
    assert (converted.quads.dtype, converted.valid.dtype) == (torch.float64, torch.bool)
    assert torch.equal(converted[0].masks("box"), detections.masks("box")[0])


def test_subclass_fields_follow_indexing_and_moving(detections):
    tagged = TaggedDetections.from_detections(detections, tags=torch.arange(12).view(3, 2, 2), language="en")
    assert tagged[2].tags.tolist() == [[8, 9]] and tagged[1:].tags.shape == (2, 2, 2)
    moved = tagged.to("meta")
    assert isinstance(moved, TaggedDetections) and moved.tags.is_meta and moved.language == "en"


def test_reordered_lines_keep_their_blocks(detections):
    chunk = detections.chunks[0].detections
    reordered = chunk.reorder_lines(torch.tensor([[1, 0], [0, 1], [0, 1]]))
    assert torch.equal(reordered.quads[0], chunk.quads[0].flip(0))
    is_grouped = chunk.line_index >= 0
    assert torch.equal(reordered.line_index >= 0, is_grouped)
    actual, expected = (item.quads[item.blocks.rows.frame, item.line_index][is_grouped] for item in (reordered, chunk))
    assert torch.equal(actual, expected)


@pytest.mark.filterwarnings("ignore")
def test_lightning_predict_step_returns_detections(captioned):
    import lightning

    class Predictor(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.detector = TextDetector.pretrained()

        def predict_step(self, frames):
            return self.detector(frames)

    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    results = trainer.predict(Predictor(), torch.utils.data.DataLoader(captioned[0], batch_size=2))
    assert [len(frame) for result in results for frame in result] == [2, 0, 1]


def test_exported_program_finds_the_same_lines(captioned, tmp_path, monkeypatch):
    monkeypatch.setattr("textcrf_torch.structures.capacity.MIN_FRAME_PIXELS", 2**15)
    detector, frames = TextDetector.pretrained(), captioned[0]
    program = torch.export.export(detector, (frames.flip(0),))
    torch.export.save(program, tmp_path / "detector.pt2")
    for module in (program.module(), torch.export.load(tmp_path / "detector.pt2").module()):
        actual = module(frames)
        assert [len(frame) for frame in actual] == [2, 0, 1]
        for one, expected in zip(actual, detector(frames), strict=True):
            torch.testing.assert_close((one.quads, one.scores), (expected.quads, expected.scores), atol=0.01, rtol=0)
        assert actual.masks().any()
