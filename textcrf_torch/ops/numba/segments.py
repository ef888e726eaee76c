"""Reductions by index, for narrow tables, on which torch dispatches an operator per row."""

import numpy as np
import torch
from torch import Tensor

from textcrf_torch.ops.numba.compilation import compile_kernel, to_float32_array


@compile_kernel
def _segment_reduce_kernel(values: np.ndarray, index: np.ndarray, size: int, is_maximum: bool) -> np.ndarray:
    out = np.zeros((size, values.shape[1]), np.float32)
    is_initialized = np.zeros(size, np.bool_)
    for row in range(len(values)):
        if 0 <= index[row] < size:
            segment = np.uint64(index[row])
            for column in range(values.shape[1]):
                value = values[row, column]
                if is_maximum:
                    out[segment, column] = max(out[segment, column], value) if is_initialized[segment] else value
                else:
                    out[segment, column] += value
            is_initialized[segment] = True
    return out


def reduce_segments(values: Tensor, index: Tensor, size: int, is_maximum: bool) -> Tensor:
    """Return the sum or the maximum of ``values (M,...)`` by ``index (M,)``. Indices from ``size`` on are dropped."""
    table, indices = to_float32_array(values), np.ascontiguousarray(index.numpy())
    out = _segment_reduce_kernel(table.reshape(len(indices), -1), indices, size, is_maximum)
    return torch.from_numpy(out.reshape(size, *table.shape[1:]))


@compile_kernel
def _expected_energy_kernel(edge_index: np.ndarray, pairwise: np.ndarray, marginals: np.ndarray) -> np.ndarray:
    out = np.zeros_like(marginals)
    for edge in range(len(pairwise)):
        i, j = np.uint64(edge_index[0, edge]), np.uint64(edge_index[1, edge])
        if i != j:
            for a in range(2):
                out[a, i] += pairwise[edge, a, 0] * marginals[0, j] + pairwise[edge, a, 1] * marginals[1, j]
                out[a, j] += pairwise[edge, 0, a] * marginals[0, i] + pairwise[edge, 1, a] * marginals[1, i]
    return out


def compute_expected_energy(edge_index: Tensor, pairwise: Tensor, marginals: Tensor) -> Tensor:
    """Supports two labels. The caller has checked the range of ``edge_index``."""
    arrays = np.ascontiguousarray(edge_index.numpy()), pairwise.numpy(), to_float32_array(marginals)
    return torch.from_numpy(_expected_energy_kernel(*arrays))
