"""Compiled formulas against NumPy."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from tests.ops.helpers import fill_padding_with_nan, make_valid_mask
from textcrf_torch.ops import BatchIndex, compile_edge_formula, compile_pair_formula, compile_row_formula, formulas


class Point(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor


def combine_functions(a: Point, b: Point, gain: float):
    distance = torch.sqrt((a.x - b.x) ** 2 + abs(a.y) ** 3)
    selected = torch.where((a.x > b.y) & (a.y <= 1) | (a.x == b.x), -distance, torch.log(distance + 1) / gain)
    clamped = torch.clamp(torch.exp(a.y) - torch.exp2(b.x), -2.0, 3.0) * (1.0 + (a.x >= 0))
    return (
        selected,
        clamped,
        torch.clamp_max(torch.maximum(a.x, b.y), 2.0),
        torch.clamp_min(torch.minimum(a.y, b.x), -gain),
    )


def combine_functions_in_numpy(a, b, gain):
    (ax, ay), (bx, by) = np.broadcast_arrays(np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0))
    distance = np.hypot(ax - bx, abs(ay) ** 1.5)
    selected = np.where((ax > by) & (ay <= 1) | (ax == bx), -distance, np.log1p(distance) / gain)
    clamped = (np.exp(ay) - 2.0**bx).clip(-2, 3) * np.where(ax < 0, 1, 2)
    return np.stack([selected, clamped, np.maximum(ax, by).clip(max=2), np.minimum(ay, bx).clip(min=-gain)], -1)


evaluate_rows = compile_row_formula(combine_functions)
evaluate_edges = compile_edge_formula(combine_functions)


@compile_pair_formula
def compute_max_offset(a: Point, b: Point, start: float):
    return (b.x - a.y + start,)


def test_row_and_edge_formulas_match_numpy(to_device):
    random, valid = np.random.default_rng(0), make_valid_mask(220)
    a = random.integers(-3, 4, (220, 2))
    b = random.normal(size=(220, 2)).astype(np.float32).round(1)
    index = random.integers(0, 220, (220, 3))
    for gain in (0.5, 3):
        actual = evaluate_rows(to_device(a), to_device(b.T).T, gain)
        np.testing.assert_allclose(actual.cpu(), combine_functions_in_numpy(a, b, gain), atol=1e-5)
    actual = evaluate_edges(to_device(a), to_device(b), to_device(index), 2.0, valid=to_device(valid))
    np.testing.assert_allclose(
        actual.cpu()[valid], combine_functions_in_numpy(a[:, None], b[index], 2)[valid], atol=1e-5
    )
    with pytest.raises(ValueError, match="columns"):
        evaluate_rows(to_device(a[:, :1]), to_device(b), 1.0)


def test_pair_formula_reduces_over_valid_rows_of_the_same_frame(to_device, randn, monkeypatch):
    monkeypatch.setattr(formulas, "_MAX_PAIRS", 4000)
    table = randn(225, 2)
    valid = make_valid_mask(225)
    frame = torch.arange(225) // 75
    is_pair = valid[:, None] & valid & (frame[:, None] == frame)
    expected = (table[:, 0] - table[:, 1:] - 1.5).where(is_pair, 0).amax(1)
    actual = compute_max_offset(
        *fill_padding_with_nan(to_device, valid, table),
        BatchIndex(to_device(frame), to_device(valid), to_device([False] * 3)),
        -1.5,
    )
    torch.testing.assert_close(actual.cpu(), expected)
