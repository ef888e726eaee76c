"""The three tensors that describe a field: their validation, their energy, and conversion from torch-geometric."""

from typing import Protocol

import torch
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.ops import segment_sum


class GraphData(Protocol):
    """A torch-geometric ``Data`` or ``Batch`` with energies as attributes."""

    unary: Tensor
    edge_index: Tensor
    pairwise: Tensor


def energy(unary: Tensor, edge_index: Tensor, pairwise: Tensor, labels: Tensor) -> Tensor:
    """Return the scalar E(x) = sum_i unary[i, x_i] + sum_e pairwise[e, x_i, x_j] of ``labels (N,)``, with gradients."""
    unary, edge_index, pairwise = parse_field(unary, edge_index, pairwise)
    if labels.shape != unary.shape[:1] or labels.is_floating_point():
        raise ValueError(f"labels must be integers of shape ({len(unary)},), got {labels.dtype} {tuple(labels.shape)}")
    labels = labels.long()
    first, second = edge_index
    table_index = labels.index_select(0, first) * unary.shape[1] + labels.index_select(0, second)
    node_energies = unary.gather(1, labels[:, None])
    edge_energies = pairwise.flatten(1).gather(1, table_index[:, None])[:, 0] * (first != second)
    dtype = get_compute_dtype(unary, pairwise)
    return node_energies.sum(dtype=dtype) + edge_energies.sum(dtype=dtype)


def merge_directions(edge_index: Tensor, pairwise: Tensor) -> tuple[Tensor, Tensor]:
    """Convert torch-geometric's edges, which are stored in both directions, to each edge once.

    An edge's table is the mean of its copies, after transposing those that run from the higher node to the lower.
    An edge stored in one direction keeps its energies. Differentiable; the output size depends on the data.

    Args:
        edge_index: ``(2,D)`` int64.
        pairwise: ``(D,K,K)`` or ``(K,K)``, indexed by the label of ``edge_index[0]``, then that of ``edge_index[1]``.

    Returns:
        ``edge_index (2,E)``, sorted and with the lower node first, and ``pairwise (E,K,K)``.
    """
    pairwise = _expand_pairwise(edge_index, pairwise)
    first, second = edge_index
    keys = _encode_pairs(first.minimum(second), first.maximum(second))
    keys, merged_index, copy_counts = keys.unique(return_inverse=True, return_counts=True)
    tables = torch.where((first > second)[:, None, None], pairwise.mT, pairwise) / copy_counts[merged_index, None, None]
    return torch.stack([keys >> 32, keys & 0xFFFFFFFF]), segment_sum(tables, merged_index, len(keys))


def get_compute_dtype(unary: Tensor, pairwise: Tensor) -> torch.dtype:
    """Return float32 or float64, since sums of energies overflow half precision."""
    return torch.float64 if torch.float64 in (unary.dtype, pairwise.dtype) else torch.float32


def parse_field(
    unary: Tensor | GraphData, edge_index: Tensor | None, pairwise: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Validate a field, and return ``unary (N,K)``, ``edge_index (2,E)`` and ``pairwise (E,K,K)``.

    If ``unary`` is a torch-geometric graph, its attributes supply the arguments that are None, and its edges pass
    through ``merge_directions``. Index values are validated only with compact storage, where nothing synchronizes.

    Raises:
        ValueError: if the field is malformed.
    """
    if not isinstance(unary, Tensor):
        graph = unary
        pairwise = getattr(graph, "pairwise", None) if pairwise is None else pairwise
        if not hasattr(graph, "unary") or pairwise is None:
            raise ValueError(f"Expected a tensor, or a graph with the attributes unary and pairwise; got {graph!r}.")
        edge_index, pairwise = merge_directions(graph.edge_index if edge_index is None else edge_index, pairwise)
        unary = graph.unary
    if edge_index is None or pairwise is None:
        raise ValueError("Expected edge_index and pairwise, since unary is a tensor.")
    if unary.ndim != 2 or unary.shape[1] == 0 or not unary.is_floating_point():
        raise ValueError(f"unary must be float of shape (N, K), got {unary.dtype} {tuple(unary.shape)}")
    pairwise = _expand_pairwise(edge_index, pairwise)
    if pairwise.shape[1] != unary.shape[1]:
        raise ValueError(f"unary has {unary.shape[1]} labels but pairwise has {pairwise.shape[1]}")
    if not (torch.compiler.is_compiling() or ops.is_padded(edge_index)) and edge_index.numel():
        _check_indices(edge_index, pairwise, len(unary))
    return unary, edge_index, pairwise


def _expand_pairwise(edge_index: Tensor, pairwise: Tensor) -> Tensor:
    """Validate both shapes, and return ``pairwise`` as ``(E,K,K)``."""
    if edge_index.ndim != 2 or edge_index.shape[0] != 2 or edge_index.dtype != torch.int64:
        raise ValueError(f"edge_index must be int64 of shape (2, E), got {edge_index.dtype} {tuple(edge_index.shape)}")
    edge_count = edge_index.shape[1]
    tables = pairwise.repeat(edge_count, 1, 1) if pairwise.ndim == 2 else pairwise
    if tables.ndim != 3 or tables.shape[0] != edge_count or tables.shape[1] != tables.shape[2]:
        shape = tuple(pairwise.shape)
        raise ValueError(f"pairwise must have shape (E, K, K) with E = {edge_count}, or (K, K), got {shape}")
    return tables


def _check_indices(edge_index: Tensor, pairwise: Tensor, node_count: int) -> None:
    low, high = torch.stack(edge_index.aminmax()).tolist()
    if low < 0 or high >= node_count:
        raise ValueError(f"edge_index runs from {low} to {high}, but unary has {node_count} nodes")
    # The two rows of a bidirectional list have equal sums, which lets nearly every other list skip the sort.
    first_sum, second_sum = edge_index.sum(1).tolist()
    if first_sum == second_sum and _is_bidirectional(edge_index, pairwise):
        raise ValueError(
            "edge_index holds every edge in both directions, which would count each energy twice: "
            "pass it through merge_directions(edge_index, pairwise) first"
        )


def _is_bidirectional(edge_index: Tensor, pairwise: Tensor) -> bool:
    first, second = edge_index[:, (edge_index[0] != edge_index[1]) & pairwise.flatten(1).any(1)]
    return len(first) > 0 and bool(torch.isin(_encode_pairs(first, second), _encode_pairs(second, first)).all())


def _encode_pairs(first: Tensor, second: Tensor) -> Tensor:
    return first << 32 | second
