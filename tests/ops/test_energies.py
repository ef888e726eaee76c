"""The expected pairwise energy against a loop over edges."""

import pytest
import torch

from textcrf_torch import ops


@pytest.mark.parametrize("label_count", [2, 3])
def test_expected_energy_matches_a_loop_over_edges(to_device, randn, label_count):
    marginals = randn(label_count, 40).softmax(0)
    edge_index = torch.randint(40, (2, 1300))
    edge_index[1, 500:1100] = edge_index[0, 500:1100]
    pairwise = randn(label_count, label_count, 1300) / 9
    expected = torch.zeros_like(marginals)
    for (i, j), table in zip(edge_index.T.tolist(), pairwise.permute(2, 0, 1), strict=True):
        if i != j:
            expected[:, i] += table @ marginals[:, j]
            expected[:, j] += marginals[:, i] @ table
    strided_pairwise = to_device(pairwise).permute(2, 0, 1)
    actual = ops.compute_expected_energy(to_device(edge_index), strided_pairwise, to_device(marginals))
    torch.testing.assert_close(actual.cpu(), expected)
