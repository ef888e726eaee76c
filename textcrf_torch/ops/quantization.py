"""Sequences of convolutions in 8-bit integer arithmetic, which takes under half the time of float32 on an x86 CPU."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from textcrf_torch.ops import dispatch, torch_internals
from textcrf_torch.ops.numba import strips as numba_strips
from textcrf_torch.ops.numba.strips import SIGNED_ZERO_POINT

# Without VNNI, two products of an activation and a weight are summed in int16, which saturates above 2 * 255 * 64.
_MAX_WEIGHT = 64
_MIN_RANGE = 1e-6


class ConvolutionWeights(NamedTuple):
    weight: Tensor  # (O,I,h,w)
    bias: Tensor  # (O,)
    stride: Sequence[int] = (1, 1)
    padding: Sequence[int] = (0, 0)


def can_quantize(x: Tensor) -> bool:
    """Return whether ``QuantizedConvolutions`` may replace torch layers on ``x``."""
    if not dispatch.can_use_numba(x) or x.dtype != torch.float32:
        return False
    if torch.is_autocast_enabled("cpu") or torch.jit.is_tracing() or torch_internals.has_dispatch_mode():
        return False
    has_onednn = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return has_onednn and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class QuantizedConvolutions:
    """Convolutions with a ReLU between each two. The scales are static, so each output depends on its inputs alone.

    Args:
        layers: the float32 weights.
        input_ranges: the greatest magnitude of each layer's input. Greater values saturate.
    """

    def __init__(self, layers: Sequence[ConvolutionWeights], input_ranges: Sequence[float]) -> None:
        steps = [max(limit, _MIN_RANGE) / (255 - _get_zero_point(index)) for index, limit in enumerate(input_ranges)]
        self._input_gain = 1 / steps[0]
        self._arguments: list[tuple[Tensor, Tensor, Tensor, list[int], list[int]]] = []
        for index, (layer, input_step, output_step) in enumerate(zip(layers, steps, [*steps[1:], 1], strict=True)):
            weight = layer.weight * (input_step / output_step)
            scales = weight.abs().amax((1, 2, 3)).clamp(min=torch.finfo().tiny) / _MAX_WEIGHT
            integers = (weight / scales[:, None, None, None]).round().to(torch.int8).contiguous()
            geometry = list(layer.stride), list(layer.padding)
            packed = torch_internals.pack_int8_convolution(integers, scales, _get_zero_point(index), *geometry)
            self._arguments.append((packed, scales, layer.bias / output_step, *geometry))

    def __call__(self, x: Tensor) -> Tensor:
        """Map float32 ``(N,I,H,W)`` to float32 ``(N,O,h,w)``, both channels-last."""
        return self._convolve_levels((x * self._input_gain).add_(SIGNED_ZERO_POINT + 0.5).clamp_(0, 255).byte())

    def convolve_tiles(
        self, tiles: Tensor, mask: Tensor, radius: int, chroma_gain: float, noise_floor: float
    ) -> Tensor:
        """Apply the layers to the result of ``numba.strips.normalize_tiles``, which describes the arguments."""
        levels = numba_strips.normalize_tiles(tiles, mask, radius, chroma_gain, noise_floor, self._input_gain)
        return self._convolve_levels(levels)

    def convolve_mixed_rows(self, state: Tensor, mask: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Apply the layers to the result of ``numba.strips.mix_rows``, which describes the arguments."""
        return self._convolve_levels(numba_strips.mix_rows(state, mask, weight, bias, self._input_gain))

    def _convolve_levels(self, x: Tensor) -> Tensor:
        for index, arguments in enumerate(self._arguments):
            is_last = index + 1 == len(self._arguments)
            x = torch_internals.apply_int8_convolution(x, _get_zero_point(index), *arguments, is_last)
        return x


def _get_zero_point(layer_index: int) -> int:
    return 0 if layer_index else SIGNED_ZERO_POINT
