"""Torch layers that accept any float dtype, and that ``apply_layers`` fuses into kernels when no gradient is needed."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch.ops import dispatch, torch_internals
from textcrf_torch.ops.layer_config import LayerConfig
from textcrf_torch.ops.library import register_operator
from textcrf_torch.ops.numba import layers as numba_layers
from textcrf_torch.ops.tables import zero_padding

_IMAGE_BUCKET = 16  # oneDNN generates code for each batch size, which takes longer than a training step's convolutions.


def _to_kernel_layout(weight: Tensor) -> nn.Parameter:
    """Return ``weight (O,I,...)`` with the strides of ``(...,I,O)``. Loading and casting preserve these strides."""
    order = (*range(2, weight.ndim), 1, 0)
    return nn.Parameter(weight.detach().permute(order).contiguous().permute(*map(order.index, range(weight.ndim))))


class Head(nn.Linear):
    """A linear layer with few outputs."""

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:  # type: ignore[override]
        """Map ``x (M,in_features)`` to ``(M,out_features)``. Rows outside ``valid (M,)`` may become zeros."""
        weight, bias = self.weight, self.bias
        if dispatch.can_use_numba(x, weight, bias) and (out := numba_layers.apply_head(x, weight, bias)) is not None:
            return out
        if dispatch.can_use_triton(x, weight, bias):
            return _apply_layers(x, valid, [weight], [bias], list(LayerConfig()), None, None, False, True)
        return F.linear(x.type_as(weight), weight, bias)


class Dense(nn.Linear):
    """A linear layer on ``(M,in_features)``, with an optional ReLU."""

    def __init__(self, in_features: int, out_features: int, relu: bool = False, bias: bool = True) -> None:
        super().__init__(in_features, out_features, bias)
        self.weight = _to_kernel_layout(self.weight)
        self.relu = relu

    @property
    def config(self) -> LayerConfig:
        return LayerConfig(relu=int(self.relu))

    def forward(self, x: Tensor) -> Tensor:
        out = F.linear(x.type_as(self.weight), self.weight, self.bias)
        return out.relu_() if self.relu else out


class Convolution(nn.Conv2d):
    """A convolution and a ReLU on channels-last ``(M,H,W,in_channels)``."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int, padding: int | tuple[int, int]
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding)
        self.weight = _to_kernel_layout(self.weight)

    @property
    def config(self) -> LayerConfig:
        return LayerConfig(*self.stride, *self.padding, 1)  # type: ignore[arg-type, call-arg]

    def forward(self, x: Tensor) -> Tensor:
        images = x.type_as(self.weight).permute(0, 3, 1, 2)
        weight = self.weight.contiguous(memory_format=torch.channels_last)
        return F.conv2d(images, weight, self.bias, self.stride, self.padding).relu_().permute(0, 2, 3, 1)


def can_fuse_layers(layers: Sequence[nn.Module]) -> bool:
    """Return whether a kernel may bypass the layers' ``forward``: none is hooked, parametrized or replaced."""
    if torch_internals.has_forward_hooks(layers):
        return False
    return all(type(layer) in (Dense, Convolution, nn.Linear) for layer in layers)


def apply_layers(
    layers: Iterable[Any],
    x: Tensor,
    valid: Tensor,
    extra_features: Tensor | None = None,
    gain_offset: Tensor | None = None,
    residual: bool = False,
    clear: bool = True,
) -> Tensor:
    """Apply ``Dense`` and ``Convolution`` layers in sequence.

    A ``Dense`` reshapes its input to rows of ``in_features``, so it may process each of the M rows in groups.

    Args:
        layers: the layers, in order.
        x: ``(M,C)``, or ``(M,H,W,C)`` for a convolution.
        valid: ``(M,)`` bool. The other input rows may hold anything.
        extra_features: ``(M,D)``, concatenated to the input of the first layer.
        gain_offset: ``(M,2)``, an affine transform applied first to each row of ``x (M,C)``. It may overwrite ``x``.
        residual: whether to add ``x`` to the result.
        clear: whether the result's padding must be finite; see ``ops.tables``.
    """
    layers = list(layers)
    inputs = [tensor for tensor in (x, extra_features, gain_offset) if tensor is not None]
    if dispatch.can_use_numba(*inputs):
        if all(tensor.dtype == torch.float32 for tensor in inputs) and can_fuse_layers(layers):
            out = numba_layers.apply_layers(layers, x, extra_features, gain_offset, residual)
            if out is not None:
                return out
    elif dispatch.can_use_triton(*inputs) and can_fuse_layers(layers):
        weights, biases = [layer.weight for layer in layers], [layer.bias for layer in layers]
        if all(bias is not None for bias in biases) and dispatch.can_use_triton(x, *weights, *biases):
            configs = [value for layer in layers for value in layer.config]
            return _apply_layers(x, valid, weights, biases, configs, extra_features, gain_offset, residual, clear)
    state = x = zero_padding(x, valid)
    if gain_offset is not None:
        gain, offset = gain_offset.chunk(2, 1)
        state = state.mul_(gain).add_(offset)
    if extra_features is not None:
        state = torch.cat([state, zero_padding(extra_features, valid)], 1)
    is_bucketed = not dispatch.is_padded(x) and all(isinstance(layer, Convolution) for layer in layers)
    if is_bucketed:
        state = F.pad(state, (0, 0, 0, 0, 0, 0, 0, -len(x) % _IMAGE_BUCKET))
    for layer in layers:
        needs_reshape = isinstance(layer, Dense) and state.shape[-1] != layer.in_features
        state = layer(state.reshape(-1, layer.in_features) if needs_reshape else state)
    state = state[: len(x)] if is_bucketed else state
    return state + x.type_as(state) if residual else state


def _allocate_output(
    x: Tensor, valid: Tensor, weights: list[Tensor], biases: Any, configs: list[int], extra: Tensor | None, *_: Any
) -> Tensor:
    shape = tuple(x.shape)
    extra_count = 0 if extra is None else extra.shape[1]
    for weight, config in zip(weights, LayerConfig.split_values(configs), strict=True):
        shape = config.compute_output_shape(shape, weight.shape, extra_count)
        extra_count = 0
    return x.new_empty(shape)


@register_operator(_allocate_output)
def _apply_layers(
    x: Tensor,
    valid: Tensor,
    weights: list[Tensor],
    biases: list[Tensor],
    configs: list[int],
    extra_features: Tensor | None,
    gain_offset: Tensor | None,
    residual: bool,
    clear: bool,
) -> Tensor:
    kernel = dispatch.load_kernel("triton", "layers.apply_layers")
    layer_configs = LayerConfig.split_values(configs)
    return kernel(x, valid, weights, biases, layer_configs, extra_features, gain_offset, residual, clear)
