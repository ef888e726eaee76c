"""Reductions by index against NumPy."""

import numpy as np
import pytest

from tests.ops.helpers import assert_equal
from textcrf_torch.ops import segment_max, segment_sum


@pytest.mark.parametrize(("shape", "dim"), [((1,), 0), ((1500,), 0), ((90, 15), 0), ((2, 1100), 1), ((3, 20, 2), -2)])
def test_segment_sum_matches_float64(to_device, shape, dim):
    random = np.random.default_rng(0)
    index = random.integers(0, 9, shape[dim])
    scales = np.array([1e-30, 1, 1e30, 0, 1, 1, 1, 1, 1])[index]
    terms = (random.normal(size=np.moveaxis(np.empty(shape), dim, -1).shape) * scales).astype(np.float32)
    actual = (
        segment_sum(to_device(np.moveaxis(terms, -1, dim)), to_device(index.clip(max=7)), 7, dim, drop=True)
        .movedim(dim, -1)
        .cpu()
    )
    assert actual.shape == (*terms.shape[:-1], 7)
    for segment in range(7):
        segment_terms = terms[..., index == segment].astype(float)
        assert (abs(actual[..., segment].numpy() - segment_terms.sum(-1)) <= 1e-6 * abs(segment_terms).sum(-1)).all()


def test_weighted_segment_sum(to_device):
    random = np.random.default_rng(0)
    values = random.random((5, 300), np.float32)
    weights = random.random(300, np.float32)
    index = np.arange(300) % 4
    expected = [values[:, index == s] @ weights[index == s] for s in range(3)]
    actual = segment_sum(to_device(values).T, to_device(index), 3, drop=True, weights=to_device(weights))
    np.testing.assert_allclose(actual.cpu(), expected, rtol=1e-5)


def test_segment_max(to_device):
    random = np.random.default_rng(0)
    values = random.normal(-2, 1, (40, 3)).astype(np.float32)
    index = random.choice([0, 1, 3, 5], 40)
    expected = [values[index == s].max(0) if s in index else np.zeros(3) for s in range(5)]
    assert_equal(segment_max(to_device(values), to_device(index), 5), expected)


def test_segment_sum_keeps_non_finite_terms_in_their_segment(to_device):
    terms = np.array([-np.inf, 1, np.nan, 1, 3e38, np.inf, np.inf, np.inf, -np.inf, 1e-42], np.float32)
    actual = segment_sum(to_device(terms), to_device([0, 0, 1, 1, 2, 3, 3, 4, 4, 5]), 7)
    assert_equal(actual, np.array([-np.inf, np.nan, 3e38, np.inf, np.nan, 1e-42, 0], np.float32))
