"""Integer convolutions against float ones."""

import pytest
import torch
import torch.nn.functional as F

from textcrf_torch.ops.quantization import ConvolutionWeights, QuantizedConvolutions, can_quantize

pytestmark = pytest.mark.skipif(not can_quantize(torch.zeros(1)), reason="needs oneDNN and AVX2")


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (16, 64)])
def test_error_is_a_small_fraction_of_the_output(size):
    torch.manual_seed(0)
    first = ConvolutionWeights(torch.randn(24, 8, 3, 3) / 8, torch.randn(24), (2, 2), (1, 1))
    second = ConvolutionWeights(torch.randn(16, 24, 1, 1), torch.randn(16))
    x = torch.randn(2, 8, *size).contiguous(memory_format=torch.channels_last)
    hidden = F.conv2d(x, *first).relu()
    expected = F.conv2d(hidden, *second)
    actual = QuantizedConvolutions([first, second], [float(x.abs().max()), float(hidden.max())])(x)
    assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("value", [1.0, -1.0, 50.0, -50.0])
def test_extreme_values_saturate_at_the_range_and_sums_do_not_overflow(value):
    layer = ConvolutionWeights(torch.ones(4, 512, 1, 1), torch.zeros(4))
    actual = QuantizedConvolutions([layer], [1.0])(torch.full((1, 512, 1, 3), value))
    torch.testing.assert_close(actual, torch.full((1, 4, 1, 3), 512 * value / abs(value)), rtol=0.01, atol=0)


def test_zero_weights_and_ranges_give_the_bias():
    layer = ConvolutionWeights(torch.zeros(2, 4, 1, 1), torch.tensor([3.0, -2.0]))
    actual = QuantizedConvolutions([layer], [0.0])(torch.zeros(1, 4, 1, 1))
    torch.testing.assert_close(actual.flatten(), layer.bias)
