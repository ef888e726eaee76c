"""Deterministic reductions by index."""

import torch
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.library import register_operator
from textcrf_torch.ops.numba import segments as numba_segments

_FIXED_POINT_SCALE = 2.0**30  # Terms are scaled to below 2^31, so an int64 holds the sum of 2^32 of them.
_DISCARD_SEGMENT_COUNT = 1024


def segment_sum(
    values: Tensor, index: Tensor, size: int, dim: int = 0, drop: bool = False, weights: Tensor | None = None
) -> Tensor:
    """Sum the slices of ``values`` along ``dim`` by segment: ``out[s]`` is the sum of ``values[m]``, ``index[m] = s``.

    Differentiable, and free of host synchronization. Half precision is accumulated in float32.

    Args:
        values: any shape, with M entries along ``dim``.
        index: ``(M,)`` int64 in ``[0,size)``.
        size: the number of segments.
        dim: the dimension to reduce.
        drop: whether ``index`` may also equal ``size``, which drops the slice.
        weights: ``(M,)``, a factor for each slice.

    Returns:
        The shape and dtype of ``values``, with ``size`` entries along ``dim``. An empty segment is zero.
    """
    if dispatch.can_use_triton(values, weights):
        return _sum_segments(values, index, size, dim % values.ndim, weights)
    if weights is not None:
        values = values * weights.view([-1] + [1] * (values.ndim - 1 - dim % values.ndim))
    if values.dtype in (torch.float16, torch.bfloat16):
        return segment_sum(values.float(), index, size, dim, drop).to(values.dtype)
    if dim == 0 and values.dtype == torch.float32 and dispatch.can_use_numba(values):
        return numba_segments.reduce_segments(values, index, size, is_maximum=False)
    needs_fixed_point = dispatch.has_unordered_sums(values) and values.is_floating_point()
    sum_terms = sum_fixed_point if needs_fixed_point else _sum_by_index
    if not drop:
        return sum_terms(values, index, size, dim)
    return sum_terms(values, *_add_discard_segments(index, size), dim).narrow(dim, 0, size)


@register_operator(
    lambda values, index, size, dim, _: values.new_empty(*values.shape[:dim], size, *values.shape[dim + 1 :])
)
def _sum_segments(values: Tensor, index: Tensor, size: int, dim: int, weights: Tensor | None) -> Tensor:
    return dispatch.load_kernel("triton", "segments.sum_segments")(values, index, size, dim, weights)


def _add_discard_segments(index: Tensor, size: int) -> tuple[Tensor, int]:
    """Distribute the dropped terms over extra segments, because atomic operations on one address serialize."""
    if not dispatch.is_padded(index):
        return index, size + 1
    offsets = torch.arange(index.shape[0], device=index.device) % _DISCARD_SEGMENT_COUNT
    return index + offsets * (index == size), size + _DISCARD_SEGMENT_COUNT


def _sum_by_index(values: Tensor, index: Tensor, size: int, dim: int) -> Tensor:
    shape = list(values.shape)
    shape[dim] = size
    return values.new_zeros(shape).index_add_(dim, index, values)


def sum_fixed_point(values: Tensor, index: Tensor, size: int, dim: int = 0) -> Tensor:
    """Compute ``segment_sum`` of float32 or float64 so that the result is independent of the order of the terms.

    CUDA adds in the order in which its threads arrive, which changes a float sum but not an integer sum. Each segment
    is scaled by its largest term, so neither other segments nor added zeros change it.
    """
    float_sum = _sum_by_index(values, index, size, dim)
    terms = values.detach()
    expanded = index.view([-1 if axis == dim % values.ndim else 1 for axis in range(values.ndim)]).expand_as(values)
    tiny = torch.full_like(float_sum, torch.finfo(values.dtype).tiny)
    largest = tiny.scatter_reduce(dim, expanded, terms.abs(), "amax")
    unit = largest / (2 * torch.frexp(largest).mantissa)  # A power of two, so that scaling is exact.
    scaled = terms / unit.gather(dim, expanded) * _FIXED_POINT_SCALE
    rounded = scaled.round()
    total = _sum_by_index(rounded.long(), index, size, dim).to(values.dtype)
    if values.dtype == torch.float64:  # Its 53 bits need a second word.
        remainders = ((scaled - rounded) * _FIXED_POINT_SCALE).long()
        total = total + _sum_by_index(remainders, index, size, dim).double() / _FIXED_POINT_SCALE
    # The float sum supplies the gradient, and the result where a term is infinite or NaN.
    exact = total / _FIXED_POINT_SCALE * unit + (float_sum - float_sum.detach())
    return torch.where(float_sum.isfinite(), exact, float_sum)


def segment_max(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Return ``(size,C)``: the maximum of each segment, or zero for an empty one.

    Args:
        values: ``(M,C)``.
        index: ``(M,)`` int64 in ``[0,size]``. The value ``size`` drops the row.
        size: the number of segments.
    """
    if dispatch.can_use_triton(values):
        return _compute_segment_maxima(values, index, size).nan_to_num(torch.nan, torch.inf, 0.0)
    if values.dtype == torch.float32 and dispatch.can_use_numba(values):
        return numba_segments.reduce_segments(values, index, size, is_maximum=True)
    index, segment_count = _add_discard_segments(index, size)
    out = values.new_zeros(segment_count, values.shape[1])
    return out.scatter_reduce(0, index[:, None].expand_as(values), values, "amax", include_self=False)[:size]


@register_operator(lambda values, index, size: values.new_empty(size, values.shape[1]))
def _compute_segment_maxima(values: Tensor, index: Tensor, size: int) -> Tensor:
    return dispatch.load_kernel("triton", "segments.compute_segment_maxima")(values, index, size)


def expand_counts(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Repeat each index i ``counts[i]`` times. Return the indices, and each one's rank among its repeats."""
    index = torch.repeat_interleave(counts)
    return index, torch.arange(len(index), device=counts.device) - (counts.cumsum(0) - counts)[index]
