"""Inference with dense and convolutional layers. A tile of padding rows is skipped.

A dense layer is a convolution over one-pixel images, so one kernel serves both. Padding rows are written only if
``clear`` is set, and every load is masked accordingly.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from textcrf_torch.ops.layer_config import LayerConfig
from textcrf_torch.ops.triton.launch import count_programs, define_kernel, find_next_tile, launch_kernel

_TILE_ROWS = 32  # Valid rows are few, so only small tiles occupy the entire device.
_MAX_TILE_COLUMNS = 64
_MAX_BLOCK_K = 32


@triton.jit
def round_to_tf32(x: tl.tensor) -> tl.tensor:
    """Round to the 11 bits of TF32 by Veltkamp's split. Tensor cores would truncate, which biases every sum."""
    scaled = x * 8193.0
    return scaled - (scaled - x)


@triton.jit
def load_weights(
    weight: tl.tensor, k: tl.tensor, column: tl.tensor, INPUT_SIZE: tl.constexpr, OUT_CHANNELS: tl.constexpr
) -> tl.tensor:
    in_bounds = (k < INPUT_SIZE)[:, None] & (column < OUT_CHANNELS)[None, :]
    return round_to_tf32(tl.load(weight + k[:, None] * OUT_CHANNELS + column[None, :], mask=in_bounds, other=0.0))


@define_kernel
def _layer_kernel(
    x: tl.tensor,
    extra_features: tl.tensor,
    gain_offset: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    fused_weight: tl.tensor,  # Of a following square layer without ReLU, or None.
    fused_bias: tl.tensor,
    valid: tl.tensor,
    out: tl.tensor,
    count: int,
    row_stride: int,
    column_stride: int,
    affine_row_stride: int,
    affine_column_stride: int,
    STRIDED: tl.constexpr,  # Whether ``x`` is a table with ``row_stride`` and ``column_stride``.
    ROWS_PER_FLAG: tl.constexpr,  # Output rows per entry of ``valid``.
    IN_HEIGHT: tl.constexpr,
    IN_WIDTH: tl.constexpr,
    IN_CHANNELS: tl.constexpr,
    OUT_HEIGHT: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    OUT_CHANNELS: tl.constexpr,
    KERNEL_HEIGHT: tl.constexpr,
    KERNEL_WIDTH: tl.constexpr,
    STRIDE_Y: tl.constexpr,
    STRIDE_X: tl.constexpr,
    PADDING_Y: tl.constexpr,
    PADDING_X: tl.constexpr,
    EXTRA_COUNT: tl.constexpr,
    RELU: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    INPUT_SIZE: tl.constexpr = KERNEL_HEIGHT * KERNEL_WIDTH * IN_CHANNELS
    column = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    tile = find_next_tile(valid, tl.program_id(0).to(tl.int64), count, ROWS, ROWS_PER_FLAG)
    while tile * ROWS < count:
        row = tile * ROWS + tl.arange(0, ROWS)
        mask = tl.load(valid + row // ROWS_PER_FLAG, mask=row < count, other=0) != 0
        pixel = (row % (OUT_HEIGHT * OUT_WIDTH)).to(tl.int32)
        top = pixel // OUT_WIDTH * STRIDE_Y - PADDING_Y
        left = (pixel % OUT_WIDTH * STRIDE_X - PADDING_X) * IN_CHANNELS
        image = x + row // (OUT_HEIGHT * OUT_WIDTH) * (row_stride if STRIDED else IN_HEIGHT * IN_WIDTH * IN_CHANNELS)
        accumulator = tl.zeros([ROWS, BLOCK_COLUMNS], tl.float32)
        for start in range(0, INPUT_SIZE, BLOCK_K):
            k = start + tl.arange(0, BLOCK_K)
            y = top[:, None] + k[None, :] // (KERNEL_WIDTH * IN_CHANNELS)
            row_offset = left[:, None] + k[None, :] % (KERNEL_WIDTH * IN_CHANNELS)
            load_mask = mask[:, None] & (k < INPUT_SIZE)[None, :] & (y >= 0) & (y < IN_HEIGHT)
            load_mask = load_mask & (row_offset >= 0) & (row_offset < IN_WIDTH * IN_CHANNELS)
            input_offset = (
                row_offset.to(tl.int64) * column_stride if STRIDED else y * (IN_WIDTH * IN_CHANNELS) + row_offset
            )
            values = tl.load(image[:, None] + input_offset, mask=load_mask, other=0.0)
            if gain_offset is not None:
                gain = tl.load(gain_offset + row // ROWS_PER_FLAG * affine_row_stride, mask=mask, other=0.0)
                offset = tl.load(
                    gain_offset + row // ROWS_PER_FLAG * affine_row_stride + affine_column_stride, mask=mask, other=0.0
                )
                values = tl.where(load_mask, values * gain[:, None] + offset[:, None], 0.0)
            accumulator = tl.dot(
                round_to_tf32(values), load_weights(weight, k, column, INPUT_SIZE, OUT_CHANNELS), accumulator
            )
        if EXTRA_COUNT > 0:
            for start in range(0, EXTRA_COUNT, BLOCK_K):
                k = start + tl.arange(0, BLOCK_K)
                load_mask = mask[:, None] & (k < EXTRA_COUNT)[None, :]
                values = tl.load(extra_features + row[:, None] * EXTRA_COUNT + k[None, :], mask=load_mask, other=0.0)
                accumulator = tl.dot(
                    round_to_tf32(values),
                    load_weights(weight + INPUT_SIZE * OUT_CHANNELS, k, column, EXTRA_COUNT, OUT_CHANNELS),
                    accumulator,
                )
        accumulator += tl.load(bias + column, mask=column < OUT_CHANNELS, other=0.0)[None, :]
        if RELU:
            accumulator = tl.where(accumulator < 0, 0.0, accumulator)
        if fused_weight is not None:
            accumulator = tl.dot(
                round_to_tf32(accumulator), load_weights(fused_weight, column, column, OUT_CHANNELS, OUT_CHANNELS)
            )
            accumulator += tl.load(fused_bias + column, mask=column < OUT_CHANNELS, other=0.0)[None, :]
        offsets = row[:, None] * OUT_CHANNELS + column[None, :]
        in_bounds = mask[:, None] & (column < OUT_CHANNELS)[None, :]
        if residual is not None:
            accumulator += tl.load(residual + offsets, mask=in_bounds, other=0.0)
        tl.store(out + offsets, accumulator, mask=in_bounds)
        tile = find_next_tile(valid, tile + tl.num_programs(0), count, ROWS, ROWS_PER_FLAG)


def round_block_size(size: int) -> int:
    """Return a size that ``tl.dot`` accepts: a power of two of at least 16."""
    return max(triton.next_power_of_2(size), 16)


def apply_layer(
    x: Tensor,
    valid: Tensor,
    weight: Tensor,
    bias: Tensor,
    config: LayerConfig,
    clear: bool,
    extra_features: Tensor | None = None,
    gain_offset: Tensor | None = None,
    residual: Tensor | None = None,
    fused_layer: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    width = len(weight)
    extra_count = 0 if extra_features is None else extra_features.shape[1]
    out = (x.new_zeros if clear else x.new_empty)(config.compute_output_shape(x.shape, weight.shape, extra_count))
    if weight.ndim == 2:
        weight, source, target = weight[:, :, None, None], (1, 1, weight.shape[1] - extra_count), (1, 1, width)
    else:
        source, target = x.shape[1:], out.shape[1:]  # type: ignore[assignment]
    if len(out) % len(valid) or (residual is not None and residual.shape != out.shape):
        raise ValueError(f"Output shape {tuple(out.shape)} is incompatible with {len(valid)} rows or the residual.")
    count = out.numel() // width
    columns = min(round_block_size(width), _MAX_TILE_COLUMNS)
    # Formulas return column-major tables, which a dense layer reads without a copy.
    is_strided = x.shape == (count, source[2]) and not x.is_contiguous()
    x = x if is_strided else x.contiguous()
    extra_features, residual = (
        None if tensor is None else tensor.contiguous() for tensor in (extra_features, residual)
    )
    fused_tensors = (
        (None, None) if fused_layer is None else (fused_layer[0].T.contiguous(), fused_layer[1].contiguous())
    )
    weights = weight.permute(2, 3, 1, 0).contiguous(), bias.contiguous(), *fused_tensors
    tensors = x, extra_features, gain_offset, residual, *weights, valid.contiguous(), out
    strides = *x.stride()[:2], *((0, 0) if gain_offset is None else gain_offset.stride()), is_strided
    shapes = count // len(valid), *source, *target, *weight.shape[2:], *config[:4], extra_count
    input_size, num_warps = weight[0].numel(), columns // 16
    grid = count_programs(count, _TILE_ROWS, num_warps), triton.cdiv(width, columns)
    tile = _TILE_ROWS, min(round_block_size(input_size), _MAX_BLOCK_K), columns
    stages = 3 if input_size > 2 * _MAX_BLOCK_K else 1  # Software pipelining helps only in a long loop.
    launch_kernel(
        _layer_kernel,
        grid,
        *tensors,
        count,
        *strides,
        *shapes,
        bool(config.relu),
        *tile,
        num_warps=num_warps,
        num_stages=stages,
    )
    return out


def _can_fuse_layers(first: Tensor, second: Tensor) -> bool:
    """Return whether one program holds entire output rows of the first dense layer, and the second is square."""
    return first.ndim == 2 and len(first) <= _MAX_TILE_COLUMNS and second.shape == (len(first), len(first))


def apply_layers(
    x: Tensor,
    valid: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    configs: Sequence[LayerConfig],
    extra_features: Tensor | None,
    gain_offset: Tensor | None,
    residual: bool,
    clear: bool,
) -> Tensor:
    state = x
    layers = list(zip(weights, biases, configs, strict=True))
    fused_layer = None
    if len(layers) > 1 and _can_fuse_layers(*weights[-2:]) and not configs[-1].relu:
        fused_layer = layers.pop()[:2]
    for k, layer in enumerate(layers, 1):
        is_last = k == len(layers)
        epilogue = (x if residual else None, fused_layer) if is_last else (None, None)
        state = apply_layer(state, valid, *layer, clear and is_last, extra_features, gain_offset, *epilogue)
        extra_features = gain_offset = None
    return state
