"""The papers' equations, and torch-geometric convolutions as potentials."""

import numpy as np
import pytest
import torch

from tests.structures.helpers import WHITE, make_blocks
from textcrf_torch import TextDetector
from textcrf_torch.potentials.pair_features import compute_pair_features
from textcrf_torch.potentials.svm import CrfWeights, compute_association, compute_interaction


def test_peng_equations_6_and_7():
    edge_index = torch.tensor([[1, 2, 0, 2], [0, 0, 1, 2]])
    offsets = torch.tensor([[1.0, 0, 0], [0, 1, 0.5], [1, 0, 0], [0, 0, 0]])
    right, above = 2 * np.exp(-0.5), 2 * np.exp(-3 - 2)
    expected = [
        (0.2 + 0.9 * right + 0.6 * above) / (1.1 + right + above),
        (0.9 + 0.2 * right) / (1.1 + right),
        0.6 / 1.1,
    ]
    weights = CrfWeights(None, None, 0.5, 3, 4, 2, 0.1)
    actual = compute_association(torch.tensor([0.2, 0.9, 0.6]), edge_index, offsets, weights)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    interaction = compute_interaction(torch.tensor([[0.0, 0], [0.3, 0.4], [0, -1]]), edge_index[:, :2])
    np.testing.assert_allclose(interaction, np.exp([-0.5, -1]), rtol=1e-5)


def test_zhang_pair_features_are_symmetric():
    blocks = make_blocks([(10, 20, 18, 60), (28, 40, 32, 60)], [WHITE, (255, 225, 165)])
    expected = [10 / 40, 0.5, np.log(41), np.arctan(10 / 16), 0.5]
    np.testing.assert_allclose(compute_pair_features(blocks, torch.tensor([[0, 1], [1, 0]])), [expected] * 2, rtol=1e-5)


def build_geometric_detector(convolution, options):
    settings = TextDetector.from_config("peng2011").settings()
    settings["features"] = [{"type": "ShapeFeatures"}]
    potentials = {"type": "GeometricPotentials", "convolution": convolution, "options": options, "hidden_channels": 8}
    settings["passes"][0]["potentials"] = potentials
    torch.manual_seed(0)
    return TextDetector.from_config(settings)


@pytest.mark.parametrize(
    ("convolution", "options"),
    [
        ("GCNConv", {}),
        ("GATv2Conv", {"heads": 2}),
        ("GINConv", {}),
        ("GINEConv", {}),
        ("EdgeConv", {}),
        ("NNConv", {}),
        ("GMMConv", {"kernel_size": 2}),
        ("ChebConv", {"K": 2}),
        ("GCN2Conv", {"alpha": 0.1}),
        ("PointNetConv", {}),
    ],
)
def test_geometric_convolution_trains_and_reloads(convolution, options, captioned, tmp_path):
    detector = build_geometric_detector(convolution, options)
    detector.loss(*captioned).backward()
    assert detector.passes[0].potentials.input_layer.weight.grad.any()
    assert all(parameter.grad.isfinite().all() for parameter in detector.parameters() if parameter.grad is not None)
    detector.save(tmp_path / "model.safetensors")
    models = detector.eval(), TextDetector.pretrained(tmp_path / "model.safetensors")
    actual, expected = (model(captioned[0]).graph().probability for model in models)
    assert len(expected) and torch.equal(actual, expected)
    assert not detector(captioned[0][1]).valid.any()


@pytest.mark.parametrize(("convolution", "options"), [("Linear", {}), ("ChebConv", {})])
def test_invalid_convolution_raises(convolution, options):
    with pytest.raises(ValueError, match=convolution):
        build_geometric_detector(convolution, options)
