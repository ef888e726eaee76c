import sys

import cv2
import numpy as np
import pytest
import torch
from sklearn.metrics import precision_recall_fscore_support

from textcrf_torch.metrics import (
    BlockCalibration,
    BlockScore,
    Icdar2003,
    IoUMatch,
    LineCoverage,
    PixelScore,
    judge_lines,
)

each_metric = pytest.mark.parametrize("metric_type", [LineCoverage, IoUMatch, Icdar2003, PixelScore])
LINE = (0, 0, 100, 10)


def make_quads(*boxes):
    return torch.tensor([[[a, b], [c, b], [c, d], [a, d]] for a, b, c, d in boxes]).float().view(-1, 4, 2)


def make_target(*boxes, ignored=()):
    return {"quads": make_quads(*boxes, *ignored), "ignore": torch.tensor([False] * len(boxes) + [True] * len(ignored))}


def compute_values(metric, *batch):
    metric.update(*batch)
    return [float(value) for value in metric.compute().values()]


@pytest.mark.parametrize("angle", [0.0, 0.6, 2.0])
@pytest.mark.parametrize(
    ("predictions", "labels", "verdicts", "found"),
    [
        ([(-4, -4, 104, 14)], make_target(LINE), "right", [True]),
        ([LINE], make_target((0, 0, 45, 10), (55, 0, 100, 10)), "right", [True, True]),
        ([(x, 0, x + 33, 10) for x in (0, 33, 66)], make_target(LINE), "right right right", [True]),
        ([(x, 0, x + 25, 10) for x in (0, 25, 50, 75)], make_target(LINE), "right right right right", [False]),
        ([(0, 4, 100, 7)], make_target(LINE), "right", [False]),
        ([(0, -12, 100, 22)], make_target(LINE), "wrong", [False]),
        ([(0, 0, 100, 22)], make_target(LINE, (0, 12, 100, 22)), "wrong", [False, False]),
        ([(5, 1, 95, 9), LINE], make_target(LINE), "wrong right", [True]),
        ([LINE, (0, 50, 9, 59)], make_target(ignored=[LINE]), "dropped wrong", [False]),
        ([(0, 0, 0, 0), (np.nan, 0, 9, 9)], make_target(LINE), "wrong wrong", [False]),
    ],
)
def test_line_verdicts_at_any_angle(angle, predictions, labels, verdicts, found):
    rotation = torch.tensor([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]).float()
    result = judge_lines(make_quads(*predictions) @ rotation, labels | {"quads": labels["quads"] @ rotation})
    for name in ("right", "wrong", "dropped"):
        assert getattr(result, name).tolist() == [verdict == name for verdict in verdicts.split()]
    assert result.found.tolist() == found
    assert torch.equal(result.missed, ~result.found & ~labels["ignore"])


def test_line_coverage_sums_over_frames():
    predictions = [make_quads(LINE), make_quads(LINE, (0, 50, 9, 59)), make_quads(), make_quads()]
    assert compute_values(
        LineCoverage(), predictions, [make_target(LINE), make_target(), make_target(LINE), make_target()]
    ) == pytest.approx([1 / 3, 1 / 2, 2 / 5, 1 / 4])


def test_iou_matching_is_one_to_one_and_largest():
    # The first prediction fits both labels, and must leave the first to the second.
    predictions = make_quads((15, 0, 115, 10), (-20, 0, 80, 10), (-20, 0, 80, 10), (0, 50, 49, 60))
    labels = make_target(LINE, (40, 0, 140, 10), (0, 50, 100, 60))
    assert compute_values(IoUMatch(), [predictions], [labels]) == pytest.approx([2 / 4, 2 / 3, 4 / 7])


def test_icdar2003_divides_by_the_enclosing_box_and_averages_frames():
    predictions = [make_quads((5, 5, 15, 15)), make_quads(LINE), make_quads(), make_quads()]
    targets = [make_target((0, 0, 10, 10)), make_target(LINE, (0, 50, 9, 59)), make_target(LINE), make_target()]
    expected = [(1 / 9 + 1) / 3, (1 / 9 + 1 / 2) / 3, (1 / 9 + 2 / 3) / 3]
    assert compute_values(Icdar2003(), predictions, targets) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_pixel_score_matches_rasterized_masks(seed):
    random = np.random.default_rng(seed)
    corners = random.integers(0, 40, (3, 5, 2))
    groups = np.concatenate([corners, corners + random.integers(1, 24, (3, 5, 2))], 2).tolist()
    detected, text, ignored = masks = np.zeros((3, 64, 64), np.uint8)
    for mask, boxes in zip(masks, groups, strict=True):
        for left, top, right, bottom in boxes:
            cv2.rectangle(mask, (left, top), (right - 1, bottom - 1), 1, cv2.FILLED)
    counted = text >= ignored
    expected = precision_recall_fscore_support(text[counted], detected[counted], average="binary")[:3]
    assert compute_values(
        PixelScore(), [make_quads(*groups[0])], [make_target(*groups[1], ignored=groups[2])]
    ) == pytest.approx(expected)


@each_metric
def test_perfect_empty_and_ignored_frames(metric_type):
    other = (0, 50, 100, 60)
    assert compute_values(metric_type(), [make_quads(LINE).half()], [{"boxes": torch.tensor([LINE])}])[:3] == [1, 1, 1]
    assert compute_values(metric_type(), [make_quads(LINE, other)], [make_target(LINE, ignored=[other, (0, 0, 0, 9)])])[
        :3
    ] == [1, 1, 1]
    assert compute_values(
        metric_type(), [make_quads(), make_quads(LINE), make_quads()], [make_target(LINE), make_target(), {"boxes": []}]
    )[:3] == [0, 0, 0]
    assert compute_values(metric_type(), [make_quads(LINE, (np.nan, 0, 9, 9))], [make_target(LINE)])[1] == 1


@each_metric
def test_malformed_input_is_named(metric_type):
    for predictions, targets, message in [
        ([], [make_target()], "0 frames"),
        ([torch.zeros(2, 4)], [make_target()], r"predictions must have shape \(P, 4, 2\)"),
        ([make_quads()], [{}], "Expected a target"),
        ([make_quads()], [make_target(LINE) | {"ignore": [0, 1]}], r"ignore. of shape \(1,\)"),
        ([make_quads()], [make_target((np.inf, 0, 1, 1))], "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            metric_type().update(predictions, targets)


def make_blocks():
    generator = torch.Generator().manual_seed(0)
    return torch.rand(4, 50, generator=generator), torch.randint(-1, 2, (4, 50), generator=generator)


def test_block_metrics_match_their_definitions():
    probabilities, labels = make_blocks()
    p, y = probabilities[labels >= 0].numpy(), labels[labels >= 0].numpy()
    expected = precision_recall_fscore_support(y, p > 0.5, average="binary")[:3]
    assert compute_values(BlockScore(), probabilities, labels) == pytest.approx(expected)
    gaps = np.bincount((p * 15).astype(int), p - y)
    assert compute_values(BlockCalibration(), probabilities, labels) == pytest.approx(
        [abs(gaps).sum() / len(p)], abs=1e-6
    )


@pytest.mark.parametrize("metric_type", [BlockScore, BlockCalibration])
def test_block_metrics_take_empty_batches_and_refuse_logits(metric_type):
    assert not any(compute_values(metric_type(), torch.zeros(0), torch.zeros(0, dtype=torch.bool)))
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        metric_type().update(torch.tensor([2.0]), torch.tensor([1]))


def compute_all_values(rows):
    frames = (
        [make_quads((0, 0, 60 + 15 * row, 10), (0, 40, 9, 49 + row)) for row in rows],
        [make_target(LINE) for _ in rows],
    )
    pair = [tensor[rows] for tensor in make_blocks()]
    lines = [compute_values(metric_type(), *frames) for metric_type in (LineCoverage, IoUMatch, Icdar2003, PixelScore)]
    return np.concatenate([*lines, compute_values(BlockScore(), *pair), compute_values(BlockCalibration(), *pair)])


def check_rank(rank, store, expected):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for shards in ([[0], [1, 2, 3]], [[], [0, 1, 2, 3]]):
        np.testing.assert_allclose(compute_all_values(shards[rank]), expected, atol=1e-6)
    torch.distributed.destroy_process_group()


def test_two_processes_agree_with_one_even_if_one_has_no_frames(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(check_rank, (tmp_path / "store", compute_all_values([0, 1, 2, 3])), nprocs=2)
