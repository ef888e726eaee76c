"""The integer layers against the float network that they replace."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.nn.utils import parametrize

from tests.ocr.rendering import to_tensor
from textcrf_torch import TextRecognizer, ops
from textcrf_torch.ocr.network import CHROMA_GAIN, GAP_COLUMNS, NOISE_FLOOR, ResidualBlock, normalize_contrast
from textcrf_torch.ocr.quantization import get_quantized_network
from textcrf_torch.ocr.strips import join_tiles, pack_crops
from textcrf_torch.ops.numba.strips import mix_rows, normalize_tiles
from textcrf_torch.ops.quantization import can_quantize

pytestmark = pytest.mark.skipif(not can_quantize(torch.zeros(1)), reason="needs oneDNN and AVX2")
IMAGE = torch.zeros(1, 3, 32, 16)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return TextRecognizer("abc中文一", (8, 8, 16), 16, 2, 16).network.eval()


@torch.no_grad()
def test_bundled_weights_give_nearly_the_float_embeddings():
    crops = [to_tensor(Image.open(path)) for path in sorted(Path(__file__).with_name("scripts").glob("*.png"))]
    tiles, layout = pack_crops(crops, torch.device("cpu"))
    network, image = TextRecognizer.pretrained().network, join_tiles(tiles)
    expected = network(image, layout.mask[None]).embeddings
    quantized = get_quantized_network(network, image)
    actual = network.project_state(quantized.compute_state(tiles, layout.mask)).embeddings
    assert 0 < (actual - expected).norm() < 0.08 * expected.norm()
    logits = network.cjk_classifier(expected[0, :37])
    assert 0 < (quantized.classify_cjk(expected[0, :37]) - logits).norm() < 0.03 * logits.norm()


def assert_levels_match(levels, expected, gain):
    assert levels.shape == expected.shape
    assert (levels - (128 + gain * expected).clamp(0, 255)).abs().max() < 0.51


@pytest.mark.parametrize(("tile_count", "contrast"), [(1, 255), (2, 0), (9, 6), (40, 255)])
def test_fused_contrast_normalization_matches_its_reference(tile_count, contrast):
    torch.manual_seed(tile_count)
    tiles, mask = contrast * torch.rand(tile_count, 3, 32, 8), torch.arange(tile_count) % 7 < 5
    tiles[~mask] = torch.nan
    expected = F.pad(normalize_contrast(join_tiles(tiles), mask[None]), (GAP_COLUMNS, GAP_COLUMNS))
    assert_levels_match(normalize_tiles(tiles, mask, GAP_COLUMNS, CHROMA_GAIN, NOISE_FLOOR, 45.0), expected, 45)


@pytest.mark.parametrize(("tile_count", "channel_count"), [(1, 1), (3, 17), (30, 64)])
@torch.no_grad()
def test_fused_depthwise_convolution_matches_its_reference(tile_count, channel_count):
    torch.manual_seed(tile_count)
    block, inputs = ResidualBlock(channel_count), []
    block.expansion.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    state, mask = 3 * torch.randn(tile_count, channel_count) + 1, torch.arange(tile_count) % 7 < 5
    block(state[None], mask[None])
    levels = mix_rows(state, mask, block.convolution.weight.flatten(1).T, block.convolution.bias.detach(), 50.0)
    assert_levels_match(levels, inputs[0].mT[:, :, None], 50)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight[1, 1].add_(1),
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: setattr(layer, "bias", torch.nn.Parameter(layer.bias + 1)),
    ],
)
@torch.no_grad()
def test_layers_are_cached_until_a_weight_changes(network, change):
    layers = get_quantized_network(network, IMAGE)
    assert get_quantized_network(network, IMAGE) is layers
    change(network.blocks[0].expansion)
    inputs = 255 * torch.rand(4, 3, 32, 8), torch.ones(4, dtype=torch.bool)
    actual = get_quantized_network(network, IMAGE).compute_state(*inputs)
    assert torch.equal(actual, get_quantized_network(copy.deepcopy(network), IMAGE).compute_state(*inputs))
    assert not torch.equal(actual, layers.compute_state(*inputs))


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network.projection.register_forward_hook(lambda *_: None),
        lambda network: parametrize.register_parametrization(network.projection, "weight", torch.nn.Tanh()),
        lambda network: network.stem.__setitem__(1, torch.nn.GELU()),
        lambda network: network.double(),
    ],
)
def test_a_modified_network_runs_its_torch_layers(network, change):
    change(network)
    assert get_quantized_network(network, IMAGE) is None


def test_the_reference_backend_runs_the_torch_layers(network):
    with ops.use_backend("reference"):
        assert get_quantized_network(network, IMAGE) is None


def test_quantization_works_in_inference_mode_and_leaves_the_generator_alone(network):
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert get_quantized_network(copy.deepcopy(network), IMAGE) is not None
    assert torch.equal(torch.get_rng_state(), state)
