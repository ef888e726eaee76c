"""The pairwise energy term of a mean-field update."""

import torch
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.library import register_operator
from textcrf_torch.ops.numba import segments as numba_segments
from textcrf_torch.ops.segments import segment_sum


def compute_expected_energy(edge_index: Tensor, pairwise: Tensor, marginals: Tensor) -> Tensor:
    """Return ``(K,N)``: ``out[a,i]`` is the sum over neighbors j and labels b of ``pairwise_ij(a,b) marginals[b,j]``.

    Args:
        edge_index: ``(2,E)`` int64 in ``[0,N)``, each undirected edge once. Self-loops add nothing.
        pairwise: ``(E,K,K)``, indexed by the label of ``edge_index[0]``, then that of ``edge_index[1]``.
        marginals: ``(K,N)``.
    """
    if marginals.shape[0] == 2 and marginals.dtype == pairwise.dtype == torch.float32:
        if dispatch.can_use_numba(marginals, pairwise):
            return numba_segments.compute_expected_energy(edge_index, pairwise, marginals)
        if dispatch.can_use_triton(marginals, pairwise):
            return _compute_expected_energy(edge_index, pairwise, marginals)
    first, second = edge_index.unbind()
    # Labels lead every shape, because a CPU vectorizes along the last axis and K is usually small.
    tables = pairwise.permute(1, 2, 0).to(marginals.dtype).contiguous() * (first != second)
    at_first, at_second = (marginals.gather(1, end.expand(marginals.shape[0], -1)) for end in (first, second))
    terms = torch.cat([(tables * at_second).sum(1), (tables * at_first[:, None]).sum(0)], 1)
    return segment_sum(terms, edge_index.flatten(), marginals.shape[1], dim=1)


@register_operator(lambda edge_index, pairwise, marginals: marginals.new_empty(marginals.shape))
def _compute_expected_energy(edge_index: Tensor, pairwise: Tensor, marginals: Tensor) -> Tensor:
    return dispatch.load_kernel("triton", "segments.compute_expected_energy")(edge_index, pairwise, marginals)
