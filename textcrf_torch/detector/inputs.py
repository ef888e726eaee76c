"""Validation of the caller's input, and its division into chunks of one frame size and bounded memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.structures.targets import Target, parse_target

Frames = Tensor | Sequence[Tensor]
FeatureMaps = Tensor | Sequence[Tensor]

MAX_PIXELS = 2**28
_RANGE_TOLERANCE = 0.05  # Resampling overshoots [0, 1] slightly.
_CHUNK_PIXELS = 20 * 2**20  # 22 frames of 720p saturate a GPU.
_SINGLE_CHUNK_PIXELS = 32 * 2**20  # 16 frames of 1080p. A second chunk would repeat every kernel's latency.
_CHUNK_PIXELS_PER_THREAD = 4 * 2**20  # Amortizes the call overhead, and lets NumPy request huge pages.
_MIN_PADDED_PIXELS = 2**18  # Padded storage gives even the smallest frame rows for about this many pixels.


class Chunk(NamedTuple):
    indices: list[int]  # Of its frames, in the flattened input.
    frames: Tensor  # (B,1|3,H,W)
    features: Tensor | None  # (B,C,h,w)


def _check_frames(frames: Tensor, dimension_counts: range) -> None:
    if not isinstance(frames, Tensor):
        raise TypeError(
            f"frames must be tensors, not {type(frames).__name__}; "
            "for an (H,W,3) array, pass torch.from_numpy(array).permute(2, 0, 1)"
        )
    shape = tuple(frames.shape)
    if frames.ndim not in dimension_counts:
        raise ValueError(f"frames must be (C,H,W), (B,C,H,W), (B,T,C,H,W) or a list of (C,H,W), not {shape}")
    if shape[-3] not in (1, 3):
        is_channels_last = shape[-1] in (1, 3, 4)
        fix = "use frames.movedim(-1, -3)" if is_channels_last else "drop any alpha channel, or add a channel axis"
        raise ValueError(f"frames need 1 or 3 channels before height and width, but have the shape {shape}: {fix}")
    if frames.dtype != torch.uint8 and not frames.is_floating_point():
        raise TypeError(f"frames must be uint8 or float in [0, 1], not {frames.dtype}")
    if not 0 < shape[-2] * shape[-1] <= MAX_PIXELS:
        raise ValueError(f"a frame must have from 1 to {MAX_PIXELS:,} pixels, not {shape[-1]}x{shape[-2]}")


def get_batch_shape(frames: Frames) -> tuple[int, ...]:
    """Validate ``frames``, and return the leading dimensions of their results."""
    if isinstance(frames, list | tuple):
        for frame in frames:
            _check_frames(frame, range(3, 4))
        return (len(frames),)
    _check_frames(frames, range(3, 6))  # type: ignore[arg-type]
    return tuple(frames.shape[:-3]) or (1,)  # type: ignore[union-attr]


def check_target_coordinates(targets: Sequence[Target]) -> None:
    """Raise ValueError if the coordinates are not finite, or are normalized to [0, 1]. This synchronizes once."""
    all_quads = [quads for quads, _ in map(parse_target, targets) if len(quads)]
    if all_quads:
        maximum = float(torch.cat([quads.to(all_quads[0].device) for quads in all_quads]).abs().max())
        if not maximum < torch.inf:
            raise ValueError("Expected finite target coordinates; got NaN or infinity.")
        if 0 < maximum <= 1 + _RANGE_TOLERANCE:
            raise ValueError(
                f"Expected target coordinates in pixels; got a maximum of {maximum:.3g}. "
                "Multiply normalized coordinates by the frame's width and height."
            )


def _flatten_feature_maps(features: FeatureMaps) -> FeatureMaps:
    """Return one ``(C,h,w)`` item per frame."""
    maps = [features] if isinstance(features, Tensor) else features
    if not all(isinstance(item, Tensor) and item.ndim >= 3 for item in maps):
        raise ValueError("Expected features= to be a tensor (B,C,h,w) or a list of (C,h,w) tensors.")
    batches = [item.reshape(-1, *item.shape[-3:]) for item in maps]
    return batches[0] if len(batches) == 1 else [item for batch in batches for item in batch]


def iter_chunks(frames: Frames, features: FeatureMaps | None) -> Iterator[Chunk]:
    """Group validated ``frames`` by the shapes and dtypes of frame and feature map, and split large groups."""
    if isinstance(frames, Tensor):
        frames = frames.reshape(-1, *frames.shape[-3:])
    features = None if features is None else _flatten_feature_maps(features)
    if features is not None and len(features) != len(frames):
        raise ValueError(f"features= holds {len(features)} maps for {len(frames)} frames")
    lists = [items for items in (frames, features) if isinstance(items, list | tuple)]
    groups: dict[tuple, list[int]] = defaultdict(list)
    for index in range(len(frames)):
        groups[tuple((*items[index].shape, items[index].dtype) for items in lists)].append(index)
    for group in groups.values():
        chunk_size = _compute_chunk_size(frames[group[0]], len(group))
        for start in range(0, len(group), chunk_size):
            indices = group[start : start + chunk_size]
            chunk_features = None if features is None else _gather_items(features, indices)
            yield Chunk(indices, _gather_items(frames, indices), chunk_features)


def _compute_chunk_size(frame: Tensor, frame_count: int) -> int:
    pixel_count = frame.shape[1] * frame.shape[2]
    if ops.is_padded(frame):
        pixel_count = max(pixel_count, _MIN_PADDED_PIXELS)
        if frame_count * pixel_count <= _SINGLE_CHUNK_PIXELS:
            return frame_count
        chunk_count = -(-frame_count // max(_CHUNK_PIXELS // pixel_count, 1))
        return -(-frame_count // chunk_count)  # Chunks of nearly equal size share one CUDA graph with little padding.
    return max(min(_CHUNK_PIXELS, _CHUNK_PIXELS_PER_THREAD * torch.get_num_threads()) // pixel_count, 1)


def _gather_items(items: Frames, indices: list[int]) -> Tensor:
    if isinstance(items, Tensor) and indices[-1] - indices[0] + 1 == len(indices):
        return items[indices[0] : indices[-1] + 1]
    return torch.stack([items[index] for index in indices])


def quantize_frames(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``frames (B,C,H,W)`` as uint8, and ``(B,)`` bool: the float frames that have NaN or are not in [0, 1].

    With compact storage those raise ValueError. With padded storage, which never synchronizes, they become black.
    """
    if not frames.is_floating_point():
        return frames, frames.new_zeros(frames.shape[0], dtype=torch.bool)
    low, high = frames.detach().flatten(1).aminmax(dim=1)
    invalid = ~((low >= -_RANGE_TOLERANCE) & (high <= 1 + _RANGE_TOLERANCE))
    if not ops.is_padded(frames) and invalid.any():
        if low.isnan().any():
            raise ValueError("frames hold NaN: replace it, for example with frames.nan_to_num()")
        is_byte_range = low.min() >= 0 and high.max() > 2
        fix = "divide by 255 or pass uint8" if is_byte_range else "undo any normalization, or clamp them"
        raise ValueError(f"float frames must lie in [0, 1], but span [{low.min():.3g}, {high.max():.3g}]: {fix}")
    scaled = frames.detach().float().mul(255).round_().clamp_(0, 255)
    return scaled.masked_fill_(invalid[:, None, None, None], 0).to(torch.uint8), invalid
