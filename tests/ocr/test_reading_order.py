import math

import pytest
import torch

from textcrf_torch import ops
from textcrf_torch.ocr.reading_order import compute_reading_order

RECEIPT = [
    (x, 30 * row, length, 16) for row in range(8) for x, length in ((0, 120 + 25 * (row % 5)), (300, 12), (400, 50))
]
ARTICLE = [
    (60, 0, 600, 24),
    *((0, 50 + 20 * row, 330 - 17 * (row % 4), 14) for row in range(9)),
    (0, 230, 60, 14),
    *((380, 50 + 20 * row, 330 - 23 * (row % 3), 14) for row in range(11)),
    (0, 290, 700, 14),
    (20, 400, 30, 14),
]


def make_quads(lines, degrees):
    quads = torch.tensor([[[x, y], [x + w, y], [x + w, y + h], [x, y + h]] for x, y, w, h in lines]).float()
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return quads @ torch.tensor([[cos, sin], [-sin, cos]]) + 900


@pytest.mark.parametrize("mode", ["compact", "padded"])
@pytest.mark.parametrize("degrees", [0, 7, -20, 90, 180, -93])
@pytest.mark.parametrize("lines", [RECEIPT, ARTICLE, RECEIPT[:1]], ids=["table", "columns", "single"])
def test_shuffled_lines_return_to_reading_order(lines, degrees, mode):
    permutation = torch.randperm(len(lines), generator=torch.Generator().manual_seed(0))
    quads = torch.cat([make_quads(lines, degrees)[permutation], torch.zeros(3, 4, 2)])
    valid = torch.arange(len(quads)) < len(lines)
    with ops.use_storage_mode(mode):
        order = compute_reading_order(quads[None], valid[None])[0]
    assert permutation[order[: len(lines)]].tolist() == list(range(len(lines)))


def test_one_rotated_label_does_not_rotate_the_page():
    quads = torch.cat([make_quads(RECEIPT, 0), make_quads([(500, 100, 200, 16)], 90)])
    order = compute_reading_order(quads[None], torch.ones(1, len(quads), dtype=torch.bool))[0]
    assert order.tolist() == list(range(len(quads)))
