"""The recognition network's heavy layers in 8-bit integers, for inference on a CPU.

The activations' ranges are measured on a fixed synthetic strip. They therefore depend on the weights alone, need no
storage, and follow any fine-tuning.
"""

import copy
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch.ocr.network import (
    CHROMA_GAIN,
    GAP_COLUMNS,
    GAP_TILES,
    HEIGHT,
    NOISE_FLOOR,
    TILE_WIDTH,
    RecognitionNetwork,
    ResidualBlock,
)
from textcrf_torch.ops import torch_internals
from textcrf_torch.ops.quantization import ConvolutionWeights, QuantizedConvolutions, can_quantize

_RANGE_HEADROOM = 1.4  # Real text reaches 1 to 2 times the probe's maxima; the rare greater values saturate harmlessly.
_PROBE_CELL_SIZES = ((2, 2), (3, 2), (4, 3), (6, 3), (3, 6), (8, 5), (16, 4), (5, 12))  # Heights and widths, in pixels.
_PROBE_SEGMENT_WIDTH = 256
_STEP_BUCKET = 16  # oneDNN generates code for each input shape.
_SAMPLE_SIZE = 31  # A prime, so that the samples of a matrix lie in different columns.
_MODULE_TYPES = RecognitionNetwork, ResidualBlock, nn.Sequential, nn.ModuleList, nn.Conv2d, nn.Linear, nn.ReLU


def _generate_probe() -> Tensor:
    """Return ``(1,3,HEIGHT,W)`` opponent colors: two-tone noise with the stroke widths and contrasts of text."""
    generator = torch.Generator().manual_seed(0)

    def sample_noise(*shape: int) -> Tensor:
        return torch.randn(1, *shape, generator=generator, dtype=torch.float32, device="cpu")

    segments = []
    for cell_height, cell_width in _PROBE_CELL_SIZES:
        noise = sample_noise(1, HEIGHT // cell_height + 1, _PROBE_SEGMENT_WIDTH // cell_width)
        noise = F.interpolate(noise, (HEIGHT, _PROBE_SEGMENT_WIDTH), mode="bicubic")
        densities = F.interpolate(sample_noise(1, 1, 8), (1, _PROBE_SEGMENT_WIDTH))
        contrasts = F.interpolate(sample_noise(3, 1, 4), (1, _PROBE_SEGMENT_WIDTH))
        contrasts[:, 0] *= 3  # Gray contrast exceeds color contrast.
        segments.append(128 + 15 * contrasts * (4 * noise + 3 * densities).tanh())
    return torch.cat(segments, 3)


def _measure_input_ranges(network: RecognitionNetwork) -> dict[nn.Module, float]:
    """Return the expected greatest magnitude of each layer's input."""
    ranges = {}
    observed = copy.deepcopy(network)  # Other threads may be calling ``network``.
    originals = dict(zip(observed.modules(), network.modules(), strict=True))

    def record_range(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        ranges[originals[module]] = _RANGE_HEADROOM * float(inputs[0].abs().max())

    for module in originals:
        module.register_forward_pre_hook(record_range)
    probe = _generate_probe()
    features = observed(probe, probe.new_ones(1, probe.shape[3] // TILE_WIDTH, dtype=torch.bool))
    ranges[network.cjk_classifier] = _RANGE_HEADROOM * float(features.embeddings.abs().max())
    return ranges


class _QuantizedBlock(NamedTuple):
    weight: Tensor  # (taps,C), of the depthwise convolution
    bias: Tensor
    mlp: QuantizedConvolutions


class QuantizedNetwork:
    """A substitute for ``network`` in inference, with a copy of its heavy layers."""

    def __init__(self, network: RecognitionNetwork) -> None:
        ranges = _measure_input_ranges(network)

        def quantize_layers(*layers: nn.Conv2d | nn.Linear) -> QuantizedConvolutions:
            weights = []
            for layer in layers:
                if isinstance(layer, nn.Conv2d):
                    weights.append(ConvolutionWeights(layer.weight, layer.bias, layer.stride, layer.padding))  # type: ignore[arg-type]
                else:  # The network's projection spans all rows of a tile's column.
                    row_count = HEIGHT // TILE_WIDTH if layer is network.projection else 1
                    weight = layer.weight.unflatten(1, (row_count, -1)).mT[..., None]
                    weights.append(ConvolutionWeights(weight, layer.bias))
            return QuantizedConvolutions(weights, [ranges[layer] for layer in layers])

        def quantize_block(block: Any) -> _QuantizedBlock:
            weight, bias = block.convolution.weight.flatten(1).T.contiguous(), block.convolution.bias.detach()
            return _QuantizedBlock(weight, bias, quantize_layers(block.expansion, block.projection))

        convolutions = [layer for layer in network.stem if isinstance(layer, nn.Conv2d)]
        self._stem = quantize_layers(*convolutions, network.projection)
        self._blocks = [*map(quantize_block, network.blocks)]
        self._cjk_classifier = quantize_layers(network.cjk_classifier)

    def compute_state(self, tiles: Tensor, mask: Tensor) -> Tensor:
        """Return the input of ``project_state``, for ``tiles (P,3,HEIGHT,TILE_WIDTH)`` and ``mask (P,)``."""
        state = self._stem.convolve_tiles(tiles, mask, GAP_COLUMNS, CHROMA_GAIN, NOISE_FLOOR)
        state = state[0, :, 0, GAP_TILES:-GAP_TILES].T
        for weight, bias, mlp in self._blocks:
            state += mlp.convolve_mixed_rows(state, mask, weight, bias)[0, :, 0].T
        return state[None]

    def classify_cjk(self, embeddings: Tensor) -> Tensor:
        """Return the logits ``(S,classes)`` of ``embeddings (S,D)``."""
        step_count = len(embeddings)
        padded = F.pad(embeddings, (0, 0, 0, -step_count % _STEP_BUCKET))
        return self._cjk_classifier(padded[None, None].permute(0, 3, 1, 2))[0, :, 0, :step_count].T


class _CacheEntry(NamedTuple):
    versions: list[tuple[int, int]]  # The address and the version of each parameter.
    views: list[Tensor]  # Of some values of each parameter, because a write through ``.data`` changes no version.
    sample: Tensor  # Their values at the time of quantization.
    network: QuantizedNetwork


_CACHE: WeakKeyDictionary[RecognitionNetwork, _CacheEntry] = WeakKeyDictionary()


def _get_sample_view(parameter: Tensor) -> Tensor:
    count = min(parameter.numel(), _SAMPLE_SIZE)
    return parameter.detach().as_strided((count,), (parameter.numel() // max(count, 1),))


@torch.no_grad()
def get_quantized_network(network: RecognitionNetwork, image: Tensor) -> QuantizedNetwork | None:
    """Return the integer layers for the network's current weights, or ``None`` if ``image`` needs the torch layers.

    The torch layers also run if any of them is hooked, parametrized or replaced.
    """
    if not can_quantize(image):
        return None
    modules = torch_internals.list_modules(network)
    if torch_internals.has_forward_hooks(modules) or any(type(module) not in _MODULE_TYPES for module in modules):
        return None
    parameters = [parameter for module in modules for parameter in torch_internals.get_parameters(module).values()]
    if any(type(parameter) is not nn.Parameter or parameter.dtype != torch.float32 for parameter in parameters):
        return None
    versions = [(parameter.data_ptr(), torch_internals.get_version(parameter)) for parameter in parameters]
    entry = _CACHE.get(network)
    if entry is None or entry.versions != versions or not torch.equal(entry.sample, torch.cat(entry.views)):
        views = [_get_sample_view(parameter) for parameter in parameters]
        entry = _CACHE[network] = _CacheEntry(versions, views, torch.cat(views), QuantizedNetwork(network))
    return entry.network
