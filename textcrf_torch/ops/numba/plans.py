"""Execution plans: the validated shapes and weight addresses of a sequence of layers.

The layer kernels trust raw addresses. Validating a small layer costs as much as running it, so a plan is cached until
a weight moves.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from textcrf_torch.ops import dispatch, torch_internals
from textcrf_torch.ops.numba.intrinsics.vectors import LANE_COUNT

REGISTER_ROWS = 6  # Rows accumulated together: as many vectors as fit the sixteen registers of AVX2.
ROWS_PER_TASK = 4 * REGISTER_ROWS
PRODUCTS_PER_NANOSECOND = 64


class Step(NamedTuple):
    """One layer as a convolution. A dense layer reads an image with one pixel per group of an input row."""

    input_height: int
    input_width: int
    input_channels: int
    output_height: int
    output_width: int
    output_channels: int
    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    relu: int


class Plan(NamedTuple):
    """How a sequence of layers processes rows of one shape."""

    steps: np.ndarray  # One ``Step`` per row.
    addresses: np.ndarray  # Of each layer's weight, then its bias.
    group_count: int  # Output rows per input row.
    output_shape: tuple[int, ...]  # Of one output row.
    rows_per_task: int
    buffer_size: int  # The most floats that one row needs between two layers.
    nanoseconds_per_row: float


class _CacheEntry(NamedTuple):
    key: tuple[Any, ...]  # The row shape and the weights' addresses.
    weights: list[Tensor]  # Keeps the memory allocated, so that no other tensor can get these addresses.
    plan: Plan | None


_CACHE: WeakKeyDictionary[nn.Module, _CacheEntry] = WeakKeyDictionary()


def _has_vector_layout(weight: Tensor) -> bool:
    """Return whether ``weight (O,I,...)`` is stored as ``(...,I,O)``, with O a multiple of the lane count."""
    return weight.shape[0] % LANE_COUNT == 0 and weight.permute(*range(2, weight.ndim), 1, 0).is_contiguous()


def build_plan(layers: Sequence[Any], row_shape: Sequence[int]) -> Plan | None:
    """Return the plan for input rows of ``row_shape``, or ``None`` if the kernels cannot run ``layers``."""
    steps = []
    shape = (1, *row_shape)
    buffer_size = math.prod(shape)
    for layer in layers:
        weight, config = layer.weight, layer.config
        if layer.bias is None or not _has_vector_layout(weight) or (weight.ndim == 4 and shape[0] != 1):
            return None
        output_shape = config.compute_output_shape(shape, weight.shape)
        if min(output_shape) < 1:
            return None
        if weight.ndim == 4:
            sizes = *shape[1:], *output_shape[1:], *weight.shape[2:]
        else:
            sizes = 1, output_shape[0], weight.shape[1], 1, *output_shape, 1, 1
        step = Step._make((*sizes, *config))
        padded_area = (step.input_height + 2 * step.padding_y) * (step.input_width + 2 * step.padding_x)
        buffer_size = max(buffer_size, padded_area * step.input_channels, math.prod(output_shape))
        steps.append(step)
        shape = output_shape
    product_count = sum(s.output_height * s.output_width * x.weight.numel() for s, x in zip(steps, layers, strict=True))
    return Plan(
        steps=np.array(steps),
        addresses=np.array([tensor.data_ptr() for layer in layers for tensor in (layer.weight, layer.bias)]),
        group_count=shape[0],
        output_shape=shape[1:],
        rows_per_task=1 if layers[0].weight.ndim == 4 else ROWS_PER_TASK,
        buffer_size=buffer_size,
        nanoseconds_per_row=product_count / PRODUCTS_PER_NANOSECOND,
    )


def find_plan(
    owner: nn.Module,
    layers: Sequence[Any],
    row_shape: Sequence[int],
    build: Callable[[Sequence[Any], Sequence[int]], Plan | None] = build_plan,
) -> Plan | None:
    """Return ``build(layers, row_shape)``, cached on ``owner``; ``None`` unless all weights are float32 constants."""
    parameters = [torch_internals.get_parameters(layer) for layer in layers]
    weights = [weight for named in parameters for weight in named.values() if weight is not None]
    if dispatch.needs_gradient(*weights):
        return None
    key = row_shape, *map(Tensor.data_ptr, weights)
    entry = _CACHE.get(owner)
    if entry is None or entry.key != key:
        is_supported = all(list(named) == ["weight", "bias"] for named in parameters) and all(
            type(w) is nn.Parameter and w.dtype == torch.float32 and dispatch.is_on_host(w) for w in weights
        )
        plan = build(layers, row_shape) if is_supported else None
        entry = _CACHE[owner] = _CacheEntry(key, [weight.detach() for weight in weights], plan)
    return entry.plan
