"""The minimum-energy labeling for two labels, as a minimum cut.

Up to a constant, a table [[A, B], [C, D]] on the edge (i, j) is

    x_i (C + D - A - B) / 2  +  x_j (B + D - A - C) / 2  +  [x_i != x_j] (B + C - A - D) / 2

The last weight is a capacity, so it must not be negative: the table must be submodular.
"""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from textcrf_torch.crf.field import GraphData, get_compute_dtype, parse_field

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# SciPy's flow is int32, and overflows silently once two opposite capacities sum past it.
_CAPACITY_BITS = 29


def graph_cut(unary: Tensor, edge_index: Tensor, pairwise: Tensor) -> Tensor:
    """Return the int64 MAP labels ``(N,)`` of ``unary (N,2)``, ``edge_index (2,E)`` and ``pairwise (E,2,2)``.

    Exact up to the rounding of the energies. A unary energy of +inf forbids a label. The cut runs on the CPU and
    carries no gradient; the labels are returned on the device of ``unary``.

    Raises:
        ValueError: if K is not 2, an energy is NaN, or a table is infinite or not submodular.
    """
    device = unary.device
    unary, edge_index, pairwise = parse_field(unary.detach().cpu(), edge_index.cpu(), pairwise.detach().cpu())
    if unary.shape[1] != 2:
        raise ValueError(f"graph_cut needs 2 labels, got {unary.shape[1]}: use BeliefPropagation(mode='max')")
    precision = torch.finfo(get_compute_dtype(unary, pairwise)).eps
    network = _build_flow_network(unary.double(), edge_index, pairwise)
    return torch.from_numpy(_find_source_side(network, precision)[:-2]).to(device, torch.int64)


class GraphCut(nn.Module):
    """``graph_cut`` with the interface of the other layers."""

    def forward(
        self,
        unary: Tensor | GraphData,
        edge_index: Tensor | None = None,
        pairwise: Tensor | None = None,
        *,
        log: bool = False,
    ) -> Tensor:
        """Return the MAP labels as one-hot marginals ``(N,2)``, without gradients; see ``IterativeSolver.forward``."""
        if not isinstance(unary, Tensor) or edge_index is None or pairwise is None:
            unary, edge_index, pairwise = parse_field(unary, edge_index, pairwise)
        # The compiler cannot trace SciPy. As a decorator, `disable` would load the compiler on import.
        cut = torch.compiler.disable(graph_cut) if torch.compiler.is_compiling() else graph_cut
        labels = cut(unary, edge_index, pairwise)
        marginals = torch.stack([1 - labels, labels], 1).to(unary.dtype)
        return marginals.log() if log else marginals


def _build_flow_network(unary: Tensor, edge_index: Tensor, pairwise: Tensor) -> "csr_array":
    """Return capacities (N+2,N+2). Node N is the source, whose side takes label 1, and node N+1 the sink."""
    from scipy.sparse import csr_array  # Slow to import.

    gain = (unary[:, 0] - unary[:, 1]).numpy()
    first, second = edge_index.numpy()
    tables = pairwise.double().flatten(1).numpy().T
    if np.isnan(gain).any() or not np.isfinite(tables).all():
        raise ValueError("graph_cut needs finite pairwise energies, and a finite unary energy and no NaN on each node")
    a, b, c, d = tables = tables * (first != second)
    weight = (b + c - a - d) / 2
    rounding = torch.finfo(pairwise.dtype).eps * np.abs(tables).sum(0) if pairwise.is_floating_point() else 0
    if (bad := np.flatnonzero(weight < -rounding)).size:
        raise ValueError(
            f"graph_cut needs submodular energies, E(0,0) + E(1,1) <= E(0,1) + E(1,0), but {bad.size} edges break "
            f"that, starting with edge {bad[0]}: use BeliefPropagation(mode='max')"
        )
    weight = weight.clip(min=0)
    size = len(gain)
    gain = gain - np.bincount(first, (c - b + d - a) / 2, size) - np.bincount(second, (b - c + d - a) / 2, size)
    forced_gain = 2 * weight.sum() + 1  # Exceeds the total weight of any node's edges.
    gain = np.nan_to_num(gain, posinf=forced_gain, neginf=-forced_gain)
    nodes = np.arange(size)
    tails = np.concatenate([first, second, np.where(gain > 0, size, nodes)], dtype=np.int32)
    heads = np.concatenate([second, first, np.where(gain > 0, nodes, size + 1)], dtype=np.int32)
    network = csr_array((np.concatenate([weight, weight, np.abs(gain)]), (tails, heads)), shape=(size + 2, size + 2))
    network.eliminate_zeros()
    return network


def _find_source_side(residual: "csr_array", precision: float) -> np.ndarray:
    """Return which nodes lie on the source's side of a minimum cut.

    SciPy takes integers, so capacities are rounded down. The capacity then left across the cut bounds how far it is
    from the minimum. While that gap matters, the residual network is solved again on a finer scale, so one huge energy
    cannot hide the small ones. Ordinary float32 energies take one iteration.
    """
    from scipy.sparse import csgraph

    source = residual.shape[0] - 2
    side = np.arange(source + 2) == source
    if not residual.nnz:
        return side
    tolerance = precision * np.median(residual.data) * residual.nnz
    ceiling = residual.data.max()
    while True:
        step = 2.0 ** (np.ceil(np.log2(ceiling)) - _CAPACITY_BITS)
        capacity = residual.copy()
        capacity.data = (residual.data.clip(max=ceiling) / step).astype(np.int32)
        flow = csgraph.maximum_flow(capacity, source, source + 1).flow
        side[:] = False
        side[csgraph.breadth_first_order(capacity > flow, source, return_predecessors=False)] = True
        residual = residual - flow * step
        gap = (residual @ ~side)[side].sum()
        if gap <= tolerance:
            return side
        ceiling = 2 * gap  # No more than the gap can still flow, so an arc clipped to this is never cut.
