"""Float32 reductions by index. Sums use the fixed-point format of ``ops.segments.sum_fixed_point``."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.triton.launch import define_kernel, is_any_set, launch_kernel

_BLOCK_SIZE = 512
_SCALE_EXPONENT = tl.constexpr(127 + 30)  # A term is scaled by 2^(this - its segment's maximum biased exponent).
_INFINITY = tl.constexpr(0x7F800000)


@triton.jit
def _compute_power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _accumulate_terms(sums: tl.tensor, slot: tl.tensor, terms: tl.tensor, IS_SUM_PASS: tl.constexpr) -> None:
    """``sums`` holds pairs: a segment's maximum exponent, from the first pass, and its total, from the second."""
    bits, pair = terms.to(tl.int32, bitcast=True), sums + 2 * slot
    magnitude = bits & 0x7FFFFFFF
    mask = magnitude != 0
    if IS_SUM_PASS:
        max_exponent = tl.load(pair, mask=mask, other=0)
        finite = tl.where(mask & (max_exponent < 255), bits, 0).to(tl.float32, bitcast=True)
        term = (finite.to(tl.float64) * _compute_power_of_two(-max_exponent + _SCALE_EXPONENT)).to(tl.int64)
        # For non-finite terms, the total's two halves count the infinities of each sign. A NaN counts as both.
        is_positive_infinite = ((magnitude > _INFINITY) | (bits == _INFINITY)).to(tl.int64)
        is_negative_infinite = ((magnitude >= _INFINITY) & (bits != _INFINITY)).to(tl.int64)
        tl.atomic_add(pair + 1, term + is_positive_infinite + (is_negative_infinite << 32), mask=mask, sem="relaxed")
    else:
        tl.atomic_max(pair, (magnitude >> 23).to(tl.int64), mask=mask, sem="relaxed")


@define_kernel
def _segment_sum_kernel(
    sums: tl.tensor,
    values: tl.tensor,
    index: tl.tensor,
    weights: tl.tensor,
    count: int,
    size: int,
    tiles: int,
    outer_stride: int,
    row_stride: int,
    column_stride: int,
    INNER: tl.constexpr,
    IS_SUM_PASS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    outer = (tl.program_id(0) // tiles).to(tl.int64)
    tile = (tl.program_id(0) % tiles).to(tl.int64)
    offsets = tile * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    segment = tl.load(index + offsets // INNER, mask=offsets // INNER < count, other=-1)
    mask = (segment >= 0) & (segment < size)
    if is_any_set(mask):
        terms = tl.load(
            values + outer * outer_stride + offsets // INNER * row_stride + offsets % INNER * column_stride,
            mask=mask,
            other=0.0,
        )
        if weights is not None:
            terms *= tl.load(weights + offsets // INNER, mask=mask, other=0.0)
        _accumulate_terms(sums, (outer * size + segment) * INNER + offsets % INNER, terms, IS_SUM_PASS)


@define_kernel
def _expected_energy_kernel(
    sums: tl.tensor,
    edge_index: tl.tensor,
    pairwise: tl.tensor,
    marginals: tl.tensor,
    edge_count: int,
    node_count: int,
    edge_stride: int,
    first_stride: int,
    second_stride: int,
    IS_SUM_PASS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    edge = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    i = tl.load(edge_index + edge, mask=edge < edge_count, other=0)
    j = tl.load(edge_index + edge_count + edge, mask=edge < edge_count, other=0)
    mask = (i != j) & (tl.minimum(i, j) >= 0) & (tl.maximum(i, j) < node_count)
    if is_any_set(mask):
        table = pairwise + edge * edge_stride
        label_stride = tl.cast(first_stride, tl.int64)
        neighbor_stride = tl.cast(second_stride, tl.int64)
        for _direction in tl.static_range(2):
            marginal_0 = tl.load(marginals + j, mask=mask, other=0.0)
            marginal_1 = tl.load(marginals + node_count + j, mask=mask, other=0.0)
            for label in tl.static_range(2):
                energy = tl.load(table + label * label_stride, mask=mask, other=0.0) * marginal_0
                energy += tl.load(table + label * label_stride + neighbor_stride, mask=mask, other=0.0) * marginal_1
                _accumulate_terms(sums, label * node_count + i, energy, IS_SUM_PASS)
            i, j, label_stride, neighbor_stride = j, i, neighbor_stride, label_stride


@define_kernel
def _convert_to_float_kernel(sums: tl.tensor, out: tl.tensor, count: int, BLOCK_SIZE: tl.constexpr) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    max_exponent = tl.load(sums + 2 * offsets, mask=offsets < count, other=0)
    total = tl.load(sums + 2 * offsets + 1, mask=offsets < count, other=0)
    finite = (
        tl.where(max_exponent < 255, total, 0).to(tl.float64) * _compute_power_of_two(max_exponent - _SCALE_EXPONENT)
    ).to(tl.float32)
    is_positive_infinite = total.to(tl.int32) != 0
    is_negative_infinite = (total >> 32) != 0
    non_finite = tl.where(is_negative_infinite, tl.where(is_positive_infinite, 0x7FC00000, -0x800000), _INFINITY).to(
        tl.float32, bitcast=True
    )
    tl.store(out + offsets, tl.where(max_exponent < 255, finite, non_finite), mask=offsets < count)


def _run_sum_passes(kernel: Any, tiles: int, out: Tensor, *arguments: Any, **constants: int) -> Tensor:
    """Fill ``out`` by two passes of a kernel that calls ``_accumulate_terms``."""
    sums = out.new_zeros(out.numel(), 2, dtype=torch.int64)
    for is_sum_pass in (False, True):
        launch_kernel(
            kernel,
            (tiles,),
            sums,
            *arguments,
            num_warps=4,
            **constants,
            IS_SUM_PASS=is_sum_pass,
            BLOCK_SIZE=_BLOCK_SIZE,
        )
    launch_kernel(
        _convert_to_float_kernel,
        (triton.cdiv(len(sums), _BLOCK_SIZE),),
        sums,
        out,
        len(sums),
        num_warps=4,
        BLOCK_SIZE=_BLOCK_SIZE,
    )
    return out


def sum_segments(values: Tensor, index: Tensor, size: int, dim: int, weights: Tensor | None) -> Tensor:
    outer_shape = values.shape[:dim]
    count = values.shape[dim]
    inner_shape = values.shape[dim + 1 :]
    out = values.new_empty(*outer_shape, size, *inner_shape)
    inner = math.prod(inner_shape)
    tiles = triton.cdiv(count * inner, _BLOCK_SIZE)
    terms = values.reshape(-1, count, inner)
    tensors = terms, index.reshape(count).contiguous(), None if weights is None else weights.contiguous()
    return _run_sum_passes(
        _segment_sum_kernel, len(terms) * tiles, out, *tensors, count, size, tiles, *terms.stride(), INNER=inner
    )


def compute_expected_energy(edge_index: Tensor, pairwise: Tensor, marginals: Tensor) -> Tensor:
    arguments = edge_index.contiguous(), pairwise, marginals.contiguous(), len(pairwise), marginals.shape[1]
    out = marginals.new_empty(marginals.shape)
    tiles = triton.cdiv(len(pairwise), _BLOCK_SIZE)
    return _run_sum_passes(_expected_energy_kernel, tiles, out, *arguments, *pairwise.stride())


@define_kernel
def _segment_max_kernel(
    out: tl.tensor,
    values: tl.tensor,
    index: tl.tensor,
    count: int,
    size: int,
    row_stride: int,
    column_stride: int,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    column = tl.program_id(1).to(tl.int64)
    segment = tl.load(index + row, mask=row < count, other=-1)
    mask = (segment >= 0) & (segment < size)
    value = tl.load(values + row * row_stride + column * column_stride, mask=mask, other=0.0)
    tl.atomic_max(out + segment * tl.num_programs(1) + column, value, mask=mask, sem="relaxed")


def compute_segment_maxima(values: Tensor, index: Tensor, size: int) -> Tensor:
    """An empty segment yields minus infinity."""
    count, columns = values.shape
    out = values.new_full((size, values.shape[1]), -torch.inf)
    arguments = out, values, index.contiguous(), count, size, *values.stride()
    launch_kernel(
        _segment_max_kernel, (triton.cdiv(count, _BLOCK_SIZE), columns), *arguments, num_warps=4, BLOCK_SIZE=_BLOCK_SIZE
    )
    return out
