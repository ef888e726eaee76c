"""Chaining, orientation and order. tests/ocr/test_recognizer.py tests the accuracy of the characters."""

import pickle

import pytest
import torch
from PIL import Image
from torch.utils import _pytree

from tests.ocr.rendering import draw_page, to_tensor
from tests.ocr.test_recognizer import load_sample
from textcrf_torch import TextDetector, TextSpotter, ops
from textcrf_torch.detector.cuda_graphs import HostSyncDetector
from textcrf_torch.ocr import Reading
from textcrf_torch.ocr import recognizer as recognizer_module

ITEMS = [("The ferry leaves at nine", 30, 20), ("Tickets cost 14 dollars", 30, 80), ("Board from the pier", 30, 140)]
TEXTS = [text for text, _, _ in ITEMS]
PAGE, BOXES = draw_page(ITEMS)
FRAME = to_tensor(PAGE)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def spotter():
    return TextSpotter.pretrained().requires_grad_(False)


def test_result_has_text_for_every_kind_of_input(spotter):
    blank = torch.zeros_like(FRAME)
    result = spotter(torch.stack([FRAME, blank]))
    texts = result.texts[0]
    assert result.texts == [TEXTS, []]
    assert (result[0].texts, result[1].texts, result.cpu().texts) == (texts, [], [texts, []])
    assert result.tokens.shape[:2] == result.text_scores.shape == result.valid.shape == (2, 3)
    assert (result.text_scores[0] > 0).all() and not result.text_scores[1].any() and not result.tokens[1].any()
    assert "".join(map(chr, result.tokens[0, 0].tolist())).strip("\0 ") == texts[0]
    assert spotter(torch.stack([blank, FRAME])[None] / 255).texts == [[[], texts]]
    assert spotter([FRAME[:1, :70], blank[:, :1, :1], FRAME]).texts == [TEXTS[:1], [], TEXTS]
    assert spotter(blank).texts == [[]]
    assert spotter(FRAME[None][:0]).texts == []


def test_result_is_a_pytree_with_the_detectors_masks(spotter):
    result = spotter(FRAME)
    assert _pytree.tree_map(torch.clone, result).texts == pickle.loads(pickle.dumps(result)).texts == result.texts
    assert result.texts == [TEXTS]
    assert torch.equal(result.masks("box"), spotter.detector(FRAME).masks("box"))


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_pages_are_read_in_order_from_the_texts_top_left(spotter, quarter_turns):
    result = spotter(FRAME.rot90(quarter_turns, (1, 2)))[0]
    assert result.texts == TEXTS
    marker = torch.zeros(FRAME.shape[1:])
    marker[BOXES[0][1], BOXES[0][0]] = 1
    expected = marker.rot90(quarter_turns).nonzero()[0].flip(0)
    assert (result.quads[0] - expected).norm(dim=1).argmin() == 0


def test_a_vertical_line_starts_at_its_top_left(spotter):
    frame, column = torch.full((3, 300, 200), 255, dtype=torch.uint8), load_sample("vertical")
    frame[:, 50 : 50 + column.shape[1], 80 : 80 + column.shape[2]] = column
    result = spotter(frame)[0]
    assert [text[:4] for text in result.texts] == ["中国人民"]
    assert result.quads[0].sum(1).argmin() == 0


def test_a_tilted_table_is_read_by_row(spotter):
    rows = [("Apples", "3.50"), ("Orange juice", "12.00"), ("Brown bread", "4.25")]
    items = [
        (text, x, 70 + 40 * index) for index, row in enumerate(rows) for text, x in zip(row, (40, 380), strict=True)
    ]
    page = draw_page(items, (480, 260))[0].rotate(9, Image.Resampling.BICUBIC, fillcolor=(245, 240, 230))
    expected = [text for row in rows for text in row]
    assert spotter(to_tensor(page))[0].texts == expected


def test_any_detector_works_with_any_recognizer(spotter):
    def count_columns(crops):
        return [Reading(f"{crop.shape[2] > 100} А", 0.25) for crop in crops]

    result = TextSpotter(spotter.detector, count_columns)(FRAME)[0]
    assert result.texts == ["True А"] * 3
    assert result.text_scores.tolist() == [0.25] * 3
    count_columns.crop_margin = 100
    assert TextSpotter(spotter.detector, count_columns)(FRAME)[0].texts == ["False А"] * 3
    assert "ferry" in " ".join(TextSpotter(TextDetector.pretrained("peng2011"), spotter.recognizer)(FRAME)[0].texts)


@pytest.mark.parametrize("setting", ["_MIN_STATIC_TILES", "MAX_STATIC_TOKENS"])
def test_lines_past_the_static_capacity_are_read_on_demand(spotter, monkeypatch, setting):
    frames = torch.stack([FRAME, FRAME.flip(1, 2)])
    expected = spotter(frames)
    monkeypatch.setattr(recognizer_module, "_MIN_STATIC_TILES", 512)
    monkeypatch.setattr(recognizer_module, setting, 20)
    with ops.use_storage_mode("padded"):
        result = spotter(frames)
    assert result.pending.any() and (result.valid & ~result.pending).any()
    assert [sorted(texts) for texts in result.texts] == [sorted(texts) for texts in expected.texts]
    assert expected.texts == [TEXTS, TEXTS]
    assert not result.pending.any()
    index = result[1].texts.index(expected[1].texts[0])
    torch.testing.assert_close(result[1].quads[index], expected[1].quads[0], atol=0.1, rtol=0)


def test_padded_reading_never_synchronizes(spotter):
    with ops.use_storage_mode("padded"):
        detections = spotter.detector(FRAME)
    meta_spotter = pickle.loads(pickle.dumps(spotter)).to("meta")
    detections = detections.to("meta")
    with HostSyncDetector() as monitor:
        result = meta_spotter.read_detections(detections)
    assert result.tokens.shape[:2] == detections.valid.shape
    assert monitor.operator_names == []


def test_loss_prefers_the_true_text_and_reaches_the_frames():
    spotter, frames = TextSpotter.pretrained(), (FRAME[None] / 255).requires_grad_()
    target = {"boxes": torch.tensor(BOXES), "texts": TEXTS}
    right, wrong = (
        spotter.compute_losses(frames, [target | {"texts": texts}])["recognition"] for texts in (TEXTS, TEXTS[::-1])
    )
    assert right < 0.3 < 2 < wrong
    wrong.backward()
    assert frames.grad[0, :, 20:50, 30:250].any() and not frames.grad[0, :, :, 400:].any()
    assert spotter.recognizer.network.stem[0].weight.grad.any()
    torch.testing.assert_close(spotter.loss(frames, [target]), spotter.detector.loss(frames, [target]) + right)
    with pytest.raises(ValueError, match="list of 3 strings"):
        spotter.loss(frames, [target | {"texts": TEXTS[:1]}])


@needs_gpu
@torch.no_grad()
def test_cuda_reads_the_same_text_eagerly_and_by_replay():
    spotter, frames = TextSpotter.pretrained().cuda(), torch.stack([FRAME, FRAME.flip(1, 2)]).cuda()
    for _ in range(3):
        assert spotter(frames).texts == [TEXTS, TEXTS]
    assert spotter.cuda_graphs.replay_count
    torch.cuda.set_sync_debug_mode("error")
    try:
        spotter(frames)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert spotter.recognizer([FRAME[:, 15:52, 25:300]])[0].text == TEXTS[0]
