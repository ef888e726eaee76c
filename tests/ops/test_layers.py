"""Fused layers against ``torch.nn.functional``."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import parametrize, prune

from tests.ops.helpers import assert_rows_close, fill_padding_with_nan, make_valid_mask
from textcrf_torch.ops import Convolution, Dense, Head, apply_layers


@pytest.mark.parametrize(("count", "columns", "width"), [(1, 1, 16), (7, 19, 48), (150, 116, 80), (13, 33, 5)])
@pytest.mark.parametrize("relu", [False, True])
def test_dense(to_device, randn, count, columns, width, relu):
    layer = Dense(columns, width, relu)
    x = randn(count, columns)
    valid = make_valid_mask(count)
    expected = F.linear(x, layer.weight, layer.bias).clamp(min=0 if relu else -torch.inf)
    (x,) = fill_padding_with_nan(to_device, valid, x)
    assert_rows_close(apply_layers([layer.to(x.device)], x, to_device(valid)), expected, valid)
    assert_rows_close(apply_layers([layer], x.T.contiguous().T, to_device(valid)), expected, valid)


@pytest.mark.parametrize(("columns", "width"), [(32, 1), (96, 5), (20, 8)])
def test_head(to_device, randn, columns, width):
    layer, x = Head(columns, width), randn(9, columns)
    expected = x @ layer.weight.T + layer.bias
    x, valid = to_device(x), torch.arange(9) != 4
    assert_rows_close(layer.to(x.device)(x, to_device(valid)), expected, valid)


@pytest.mark.parametrize(("width", "inner"), [(32, 48), (20, 20)])
def test_layers_with_extra_features_and_residual(to_device, randn, width, inner):
    layers = torch.nn.ModuleList([Dense(width + 37, inner, relu=True), Dense(inner, width)])
    x = randn(115, width)
    extra_features = randn(115, 37)
    valid = make_valid_mask(115)
    hidden = F.linear(torch.cat([x, extra_features], 1), layers[0].weight, layers[0].bias).relu()
    expected = x + F.linear(hidden, layers[1].weight, layers[1].bias)
    x, extra_features = fill_padding_with_nan(to_device, valid, x, extra_features)
    assert_rows_close(
        apply_layers(layers.to(x.device), x, to_device(valid), extra_features=extra_features, residual=True),
        expected,
        valid,
    )


def test_layers_with_gain_offset_and_grouped_rows(to_device, randn):
    layers = torch.nn.ModuleList([Dense(20, 16, relu=True), Dense(3 * 16, 32)])
    x = randn(101, 60)
    gain_offset = randn(101, 2) / 2
    valid = make_valid_mask(101)
    parts = (x * gain_offset[:, :1] + gain_offset[:, 1:]).view(101, 3, 20)
    expected = F.linear(F.linear(parts, layers[0].weight, layers[0].bias).relu().flatten(1), *layers[1].parameters())
    x, gain_offset = fill_padding_with_nan(to_device, valid, x, gain_offset)
    assert_rows_close(apply_layers(layers.to(x.device), x, to_device(valid), gain_offset=gain_offset), expected, valid)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 1, 1, 1), [(1, 16, 3, 1, 1)]),
        ((5, 9, 13, 1), [(1, 16, 4, 2, 1), (16, 48, 3, 1, (0, 1))]),
        ((3, 7, 5, 3), [(3, 32, 3, 2, (2, 0)), (32, 7, 1, 3, 0)]),
    ],
)
def test_convolutions(to_device, randn, shape, settings):
    layers = torch.nn.ModuleList(Convolution(*layer) for layer in settings)
    x, valid = randn(shape), torch.arange(shape[0]) % 4 == 0
    expected = x.permute(0, 3, 1, 2)
    for layer, (*_, stride, padding) in zip(layers, settings, strict=True):
        expected = F.conv2d(expected, layer.weight, layer.bias, stride, padding).relu()
    (x,) = fill_padding_with_nan(to_device, valid, x)
    assert_rows_close(apply_layers(layers.to(x.device), x, to_device(valid)), expected.permute(0, 2, 3, 1), valid)


def test_layers_reject_mismatched_input_shape(to_device, randn):
    x, valid = to_device(randn(4, 5, 5, 3)), to_device(np.ones(4, bool))
    for layer, inputs in [(Dense(7, 16), x.flatten(1)), (Convolution(2, 16, 3, 1, 1), x)]:
        with pytest.raises((RuntimeError, ValueError)):
            apply_layers([layer.to(x.device)], inputs, valid)


def scale_in_place(layer):
    layer.weight.mul_(0.5)


def replace_storage(layer):
    layer.weight.data = 0.5 * layer.weight.contiguous()


def prune_weight(layer):
    prune.custom_from_mask(layer, "weight", layer.weight > 0)
    layer.weight_orig.mul_(2)


def register_parametrization(layer):
    parametrize.register_parametrization(layer, "weight", torch.nn.Tanh())


def register_output_hook(layer):
    layer.register_forward_hook(lambda module, inputs, output: output + 1)


def register_input_hook(layer):
    layer.register_forward_pre_hook(lambda module, inputs: 2 * inputs[0])


@pytest.mark.parametrize(
    "change",
    [
        scale_in_place,
        replace_storage,
        prune_weight,
        register_parametrization,
        register_output_hook,
        register_input_hook,
    ],
)
def test_layers_follow_weight_changes_and_hooks(to_device, randn, change):
    x, valid = to_device(randn(5, 8)), torch.ones(5, dtype=torch.bool)
    layers = torch.nn.Sequential(Dense(8, 16, relu=True), Dense(16, 16)).to(x.device)
    layers[1].weight.mul_(4)
    before = apply_layers(layers, x, to_device(valid))
    change(layers[1])
    actual = apply_layers(layers, x, to_device(valid))
    assert not torch.allclose(actual, before, atol=0.01)
    assert_rows_close(actual, layers(x).cpu(), valid)
