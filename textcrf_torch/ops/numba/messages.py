"""Inference with message-passing layers, and with an entire residual graph network in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import float32, intp
from torch import Tensor, nn

from textcrf_torch.ops.numba.compilation import compile_kernel, register_task, to_float32_array
from textcrf_torch.ops.numba.intrinsics.parallel import parallel_for
from textcrf_torch.ops.numba.intrinsics.vectors import (
    LANE_COUNT,
    add_product,
    add_vectors,
    clamp_min,
    fill_vector,
    load_broadcast,
    load_vector,
    store_vector,
    sum_lanes,
)
from textcrf_torch.ops.numba.layers import layers_kernel, load_step
from textcrf_torch.ops.numba.plans import (
    PRODUCTS_PER_NANOSECOND,
    ROWS_PER_TASK,
    Plan,
    build_plan,
    find_plan,
)
from textcrf_torch.ops.numba.threads import select_thread_pool

_LAYER_NORM_EPS = 1e-5
_ADDRESSES_PER_BLOCK = 7  # The node layer's weight and bias, the edge weight, and two more weights and biases.


@register_task
def _reduce_message_rows(
    task_index: int, addresses: tuple[int, int, int, int], width: int, neighbors: np.ndarray, out: np.ndarray
) -> None:
    nodes, edges, weight, readout = addresses
    node_count, neighbor_count = neighbors.shape
    zero, scale = fill_vector(0), fill_vector(1 / neighbor_count)
    for i in range(task_index * ROWS_PER_TASK, min((task_index + 1) * ROWS_PER_TASK, node_count)):
        out[i] = 0
        for column in range(0, width, LANE_COUNT):
            target_term, mean = load_vector(zero, nodes, 2 * width * i + column), zero
            for slot in range(neighbor_count):
                # Two accumulators hide the latency of the multiply-add.
                even, odd = target_term, load_vector(zero, nodes, (2 * neighbors[i, slot] + 1) * width + column)
                edge = edges + 4 * LANE_COUNT * (i * neighbor_count + slot)
                for k in range(0, LANE_COUNT, 2):
                    index = k * width + column
                    even = add_product(even, load_broadcast(zero, edge, k), load_vector(zero, weight, index))
                    odd = add_product(odd, load_broadcast(zero, edge, k + 1), load_vector(zero, weight, index + width))
                message = clamp_min(add_vectors(even, odd), zero)
                if readout:
                    out[i, slot] += sum_lanes(add_product(zero, message, load_vector(zero, readout, column)))
                mean = add_product(mean, message, scale)
            if not readout:
                store_vector(mean, out.ctypes.data, i * width + column)


@compile_kernel
def _messages_kernel(pool: int, addresses: tuple[int, ...], width: int, neighbors: np.ndarray, out: np.ndarray) -> None:
    parallel_for(pool, _reduce_message_rows, -(-len(out) // ROWS_PER_TASK), (addresses, width, neighbors, out))


def _supports_edge_weight(weight: Tensor) -> bool:
    width, column_count = weight.shape
    return column_count == LANE_COUNT and width % LANE_COUNT == 0 and weight.stride() == (1, width)


def _supports_edge_features(edge_features: Tensor, node_count: int, neighbors: Tensor) -> bool:
    has_shape = edge_features.shape == (node_count, neighbors.shape[1], LANE_COUNT) and neighbors.shape[0] == node_count
    return has_shape and edge_features.dtype == torch.float32 and edge_features.is_contiguous()


def reduce_messages(
    nodes: Tensor, edge_features: Tensor, edge_weight: Tensor, neighbors: Tensor, readout: Tensor | None
) -> Tensor | None:
    """Return the result for contiguous ``nodes (M,2W)``, or ``None`` if the kernel does not support the tensors."""
    is_float32 = all(tensor is None or tensor.dtype == torch.float32 for tensor in (nodes, edge_weight, readout))
    is_supported = _supports_edge_weight(edge_weight) and _supports_edge_features(
        edge_features, nodes.shape[0], neighbors
    )
    if not (is_float32 and is_supported):
        return None
    width, indices = edge_weight.shape[0], np.ascontiguousarray(neighbors.numpy())
    out = np.empty((len(indices), width) if readout is None else indices.shape, float32)
    addresses = tuple(0 if x is None else x.data_ptr() for x in (nodes, edge_features, edge_weight, readout))
    pool = select_thread_pool(indices.size * width * LANE_COUNT / PRODUCTS_PER_NANOSECOND)
    _messages_kernel(pool, addresses, width, indices, out)
    return torch.from_numpy(out)


@register_task
def _normalize_rows(task_index: int, state: np.ndarray) -> None:
    width, zero = state.shape[1], fill_vector(0)
    for row in range(task_index * ROWS_PER_TASK, min((task_index + 1) * ROWS_PER_TASK, len(state))):
        address = intp(state.ctypes.data) + 4 * width * row
        sums = squares = zero
        for k in range(0, width, LANE_COUNT):
            sums = add_vectors(sums, load_vector(zero, address, k))
        shift = fill_vector(-sum_lanes(sums) / width)
        for k in range(0, width, LANE_COUNT):
            centered = add_vectors(load_vector(zero, address, k), shift)
            squares = add_product(squares, centered, centered)
        gain = fill_vector(1 / np.sqrt(sum_lanes(squares) / width + _LAYER_NORM_EPS))
        for k in range(0, width, LANE_COUNT):
            store_vector(add_product(zero, add_vectors(load_vector(zero, address, k), shift), gain), address, k)


@compile_kernel
def _graph_network_kernel(
    pool: int,
    buffer_size: int,
    steps: np.ndarray,
    addresses: np.ndarray,
    x: np.ndarray,
    edge_address: int,
    neighbors: np.ndarray,
) -> np.ndarray:
    count, width, message_width = len(x), load_step(steps[0]).output_channels, load_step(steps[1]).output_channels // 2
    state, next_state = np.empty((count, width), float32), np.empty((count, width), float32)
    nodes, means = np.empty((count, 2 * message_width), float32), np.empty((count, message_width), float32)
    empty = np.empty((count, 0), float32)
    plain, residual = (ROWS_PER_TASK, buffer_size, np.int64(0)), (ROWS_PER_TASK, buffer_size, np.int64(1))
    layers_kernel(pool, count, plain, steps[:1], addresses[:2], x, empty, empty, state)
    for k in range(2, len(addresses), _ADDRESSES_PER_BLOCK):
        layers_kernel(pool, count, plain, steps[1:2], addresses[k : k + 2], state, empty, empty, nodes)
        message_addresses = intp(nodes.ctypes.data), edge_address, addresses[k + 2], intp(0)
        _messages_kernel(pool, message_addresses, message_width, neighbors, means)
        layers_kernel(pool, count, residual, steps[2:], addresses[k + 3 : k + 7], state, means, empty, next_state)
        state, next_state = next_state, state
    parallel_for(pool, _normalize_rows, -(-count // ROWS_PER_TASK), (state,))
    return state


def _build_network_plan(layers: Sequence[Any], row_shape: Sequence[int]) -> Plan | None:
    """Return a plan with the steps of the embedding and of one block, and with the addresses of all blocks."""
    embedding = build_plan(layers[:1], row_shape)
    if embedding is None or len(layers) == 1:
        return None
    width = layers[0].out_features
    addresses, block_steps = [embedding.addresses], []
    for start in range(1, len(layers), 4):
        node_layer, edge_layer, *update_layers = layers[start : start + 4]
        nodes = build_plan([node_layer], [width])
        update = build_plan(update_layers, [width + edge_layer.out_features])
        if nodes is None or update is None or edge_layer.bias is not None:
            return None
        block_steps.append(np.concatenate([nodes.steps, update.steps]))
        if not _supports_edge_weight(edge_layer.weight) or not np.array_equal(block_steps[0], block_steps[-1]):
            return None
        addresses += [nodes.addresses, np.array([edge_layer.weight.data_ptr()]), update.addresses]
    assert nodes is not None and update is not None
    return embedding._replace(
        steps=np.concatenate([embedding.steps, block_steps[0]]),
        addresses=np.concatenate(addresses),
        buffer_size=max(plan.buffer_size for plan in (embedding, nodes, update)),
        nanoseconds_per_row=max(plan.nanoseconds_per_row for plan in (embedding, nodes, update)),
    )


def apply_graph_network(
    network: nn.Module, layers: Sequence[Any], features: Tensor, edge_features: Tensor, neighbors: Tensor
) -> Tensor | None:
    """Return the result, or ``None`` if the kernel does not support the layers or the tensors."""
    node_count, *row_shape = features.shape
    if features.dtype != torch.float32 or not _supports_edge_features(edge_features, node_count, neighbors):
        return None
    plan = find_plan(network, layers, row_shape, _build_network_plan)
    if plan is None:
        return None
    pool = select_thread_pool(node_count * plan.nanoseconds_per_row)
    inputs = to_float32_array(features), edge_features.data_ptr(), np.ascontiguousarray(neighbors.numpy())
    return torch.from_numpy(_graph_network_kernel(pool, plan.buffer_size, plan.steps, plan.addresses, *inputs))
