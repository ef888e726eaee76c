"""Inference with a message-passing layer, without storing the messages."""

import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.layer_config import LayerConfig
from textcrf_torch.ops.triton.launch import count_programs, define_kernel, find_next_tile, launch_kernel
from textcrf_torch.ops.triton.layers import apply_layer, load_weights, round_block_size, round_to_tf32

_TILE_EDGES = 128


@define_kernel
def _messages_kernel(
    nodes: tl.tensor,
    edge_features: tl.tensor,
    weight: tl.tensor,
    readout: tl.tensor,
    neighbors: tl.tensor,
    valid: tl.tensor,
    out: tl.tensor,
    count: int,
    edge_stride: int,
    feature_stride: int,
    K: tl.constexpr,
    INPUT_SIZE: tl.constexpr,
    OUT_CHANNELS: tl.constexpr,
    SCORES: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """One lane per edge, so that all of a node's neighbors are loaded at once."""
    tile = find_next_tile(valid, tl.program_id(0).to(tl.int64), count, ROWS, 1)
    lane = tl.arange(0, ROWS * SLOTS)
    column = tl.arange(0, BLOCK_COLUMNS)
    k = tl.arange(0, BLOCK_K)
    column_mask = (column < OUT_CHANNELS)[None, :]
    while tile * ROWS < count:
        row = tile * ROWS + lane // SLOTS
        edge = row * K + lane % SLOTS
        in_bounds = (row < count) & (lane % SLOTS < K)
        mask = tl.load(valid + row, mask=in_bounds, other=0) != 0
        source = tl.load(neighbors + edge, mask=in_bounds, other=0)
        source_mask = tl.load(valid + source, mask=mask, other=0) != 0
        target_term = tl.load(
            nodes + row[:, None] * (2 * OUT_CHANNELS) + column[None, :], mask=mask[:, None] & column_mask, other=0.0
        )
        offsets = nodes + source[:, None] * (2 * OUT_CHANNELS) + OUT_CHANNELS + column[None, :]
        source_term = tl.load(offsets, mask=source_mask[:, None] & column_mask, other=0.0)
        feature_offsets = edge[:, None] * edge_stride + k[None, :].to(tl.int64) * feature_stride
        features = tl.load(edge_features + feature_offsets, mask=mask[:, None] & (k < INPUT_SIZE)[None, :], other=0.0)
        message = tl.dot(round_to_tf32(features), load_weights(weight, k, column, INPUT_SIZE, OUT_CHANNELS)) + (
            target_term + source_term
        )
        message = tl.where(message < 0, 0.0, message)
        if SCORES:
            score = tl.sum(message * tl.load(readout + column[None, :], mask=column_mask, other=0.0), 1)
            tl.store(out + edge, score, mask=mask)
        else:
            mean = tl.sum(tl.reshape(message, [ROWS, SLOTS, BLOCK_COLUMNS]), 1) / K
            node = tile * ROWS + tl.arange(0, ROWS)
            tl.store(
                out + node[:, None] * OUT_CHANNELS + column[None, :], mean, mask=(node < count)[:, None] & column_mask
            )
        tile = find_next_tile(valid, tile + tl.num_programs(0), count, ROWS, 1)


def reduce_messages(
    state: Tensor,
    valid: Tensor,
    weight: Tensor,
    bias: Tensor,
    edge_features: Tensor,
    edge_weight: Tensor,
    neighbors: Tensor,
    readout: Tensor | None,
) -> Tensor:
    (count, k), (width, input_size) = neighbors.shape, edge_weight.shape
    nodes = apply_layer(state, valid, weight, bias, LayerConfig(), clear=False).view(count, 2 * width)
    out = state.new_empty(count, width) if readout is None else state.new_zeros(count, k)
    rows = max(_TILE_EDGES // (slots := triton.next_power_of_2(k)), 1)
    edge_features = edge_features.reshape(
        count * k, input_size
    )  # With any strides: copying the padding would dominate.
    inputs = edge_weight.T, bias if readout is None else readout, neighbors, valid
    tensors = nodes, edge_features, *(tensor.contiguous() for tensor in inputs), out
    shapes = (
        *edge_features.stride(),
        k,
        input_size,
        width,
        readout is not None,
        rows,
        slots,
        round_block_size(input_size),
        round_block_size(width),
    )
    launch_kernel(
        _messages_kernel, (count_programs(count, rows, 4),), *tensors, count, *shapes, num_warps=4, num_stages=1
    )
    return out
