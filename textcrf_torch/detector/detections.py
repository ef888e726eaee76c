"""The detector's result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.detector.chunk_detections import ChunkDetections
from textcrf_torch.detector.inputs import Frames
from textcrf_torch.detector.pytree import map_tensors, register_named_tuples, register_result_class
from textcrf_torch.detector.words import split_into_words
from textcrf_torch.masks import compute_stroke_masks
from textcrf_torch.ops import BatchIndex, PyramidLayout
from textcrf_torch.structures import Blocks, Graph, Pyramid

if TYPE_CHECKING:
    from textcrf_torch.structures.geometric import Batch


class IndexedChunk(NamedTuple):
    indices: list[int]  # Of its frames, in the flattened input.
    detections: ChunkDetections


def concat_chunks(chunks: Sequence[IndexedChunk], values: Sequence[Tensor], batch_shape: tuple[int, ...]) -> Tensor:
    """Concatenate one tensor per chunk in input order, zero-padded to equal sizes, with a leading ``batch_shape``."""
    if len(values) > 1:
        max_sizes = [max(sizes) for sizes in zip(*(value.shape[1:] for value in values), strict=True)]
        values = [_pad_to_sizes(value, max_sizes) for value in values]
        indices = [index for chunk in chunks for index in chunk.indices]
        if indices != sorted(indices):
            rows = dict(zip(indices, (row for value in values for row in value.split(1)), strict=True))
            values = [rows[index] for index in sorted(indices)]
    result = torch.cat(list(values)) if len(values) > 1 else values[0]
    return result if len(batch_shape) == 1 else result.reshape((*batch_shape, *result.shape[1:]))


def _pad_to_sizes(value: Tensor, sizes: Sequence[int]) -> Tensor:
    return F.pad(value, [side for dim in range(-1, -len(sizes) - 1, -1) for side in (0, sizes[dim] - value.shape[dim])])


@dataclass(eq=False)
class Detections:
    """Text lines in reading order, padded with zeros to L per frame. It is a pytree of tensors.

    Shapes lead with ``B``, with ``B,T`` for clips, and with nothing for ``result[i]``, which has no padding.
    A dataclass subclass may add tensors that lead with ``(B,L)`` or are ``(B,)``, and JSON-serializable constants.
    """

    quads: Tensor  # (B,L,4,2) corners, clockwise from the line's top left
    scores: Tensor  # (B,L)
    valid: Tensor  # (B,L) false on padding
    truncated: Tensor  # (B,) frames that exceeded a capacity, and kept their best blocks or lines
    invalid: Tensor  # (B,) frames with NaN or values out of range; compact storage raises instead
    chunks: list[IndexedChunk] = field(repr=False)  # The frames and blocks that masks and graphs are computed from.
    _empty_size: tuple[int, ...] = field(repr=False)  # The height and width of an empty batch.

    def __init_subclass__(cls) -> None:
        register_result_class(cls)

    @staticmethod
    def from_chunks(chunks: list[IndexedChunk], batch_shape: tuple[int, ...], frames: Frames = ()) -> "Detections":
        """Combine the ``chunks`` of an input. ``frames`` gives the device and size of an empty batch."""
        if chunks:
            tensors = {
                name: concat_chunks(chunks, [getattr(chunk.detections, name) for chunk in chunks], batch_shape)
                for name in ("quads", "scores", "valid", "truncated", "invalid")
            }
            return Detections(**tensors, chunks=chunks, _empty_size=())
        frames = frames if isinstance(frames, Tensor) else torch.empty(0, 0)
        quads = frames.new_zeros(*batch_shape, 0, 4, 2, dtype=torch.float32)
        flags = frames.new_zeros(batch_shape, dtype=torch.bool)
        return Detections(quads, quads[..., 0, 0], quads[..., 0, 0].bool(), flags, flags, [], tuple(frames.shape[-2:]))

    @classmethod
    def from_detections(cls, detections: "Detections", **new_fields: Any) -> Self:
        """Build a subclass from ``detections`` and the values of its added or replaced fields."""
        return cls(**{item.name: getattr(detections, item.name) for item in fields(Detections)} | new_fields)

    def _get_tensors(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    @property
    def boxes(self) -> Tensor:
        """``(B,L,4)`` axis-aligned boxes as ``x1, y1, x2, y2``."""
        return torch.cat([self.quads.amin(-2), self.quads.amax(-2)], -1)

    def clone(self) -> Self:
        """Return the result with copies of its public tensors, which may be modified in place."""
        return replace(self, **{name: tensor.clone() for name, tensor in self._get_tensors().items()})

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Apply ``Tensor.to``. A dtype applies only to the public floating-point tensors."""
        converted = {name: t.to(*args, **kwargs) for name, t in self._get_tensors().items() if t.is_floating_point()}
        device, non_blocking = converted["scores"].device, kwargs.get("non_blocking", False)
        return map_tensors(lambda tensor: tensor.to(device, non_blocking=non_blocking), replace(self, **converted))

    def cpu(self) -> Self:
        """Return the result on the CPU, including the frames and blocks that masks and graphs are computed from."""
        return self.to("cpu")

    def cuda(self, device: torch.device | int | None = None) -> Self:
        """Return the result on a CUDA device."""
        return self.to("cuda" if device is None else device)

    def detach(self) -> Self:
        """Return the result without gradients."""
        return map_tensors(Tensor.detach, self)

    def __len__(self) -> int:
        """The number of frames, or of lines in a single frame."""
        return len(self.valid)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | tuple[int, ...] | slice) -> Self:
        if not self.truncated.ndim:
            raise TypeError("this is a single frame: index its .quads, .boxes or .scores")
        frame_indices = torch.arange(self.truncated.numel()).view(self.truncated.shape)[index]
        tensors = {name: tensor[index] for name, tensor in self._get_tensors().items()}
        if not frame_indices.ndim:
            line_indices = tensors["valid"].nonzero()[:, 0]
            tensors = {name: tensor[line_indices] if tensor.ndim else tensor for name, tensor in tensors.items()}
        frames = self._select_frames(frame_indices.flatten().tolist())
        return replace(self, **tensors, chunks=[IndexedChunk([k], frame) for k, frame in enumerate(frames)])

    def _select_frames(self, indices: Sequence[int]) -> list[ChunkDetections]:
        sources = {index: (chunk, row) for chunk in self.chunks for row, index in enumerate(chunk.indices)}
        return [chunk.detections.select_frame(row) for chunk, row in map(sources.__getitem__, indices)]

    def _map_chunks(
        self, function: Callable[[ChunkDetections], Tensor], dtype: torch.dtype, empty_size: tuple[int, ...]
    ) -> Tensor:
        batch_shape = tuple(self.truncated.shape)
        if not self.chunks:
            return self.scores.new_zeros((*batch_shape, *empty_size), dtype=dtype)
        return concat_chunks(self.chunks, [function(chunk.detections) for chunk in self.chunks], batch_shape)

    def masks(self, kind: Literal["stroke", "box", "soft"] = "stroke", grow: bool = False) -> Tensor:
        """Return ``(B,H,W)`` masks. Frames of different sizes are padded at the right and bottom.

        Args:
            kind: ``"stroke"`` marks the glyphs and ``"box"`` the quads. ``"soft"`` holds each block's text probability,
                as floats with gradients.
            grow: extend the stroke mask over outlines and shadows, for inpainting.
        """
        functions = {
            "stroke": lambda chunk: compute_stroke_masks(chunk.blocks.pyramid, chunk.quads, chunk.valid, grow),
            "box": ChunkDetections.compute_box_masks,
            "soft": ChunkDetections.compute_soft_masks,
        }
        if kind not in functions:
            raise ValueError(f"Expected kind to be one of {', '.join(functions)}; got {kind!r}.")
        return self._map_chunks(functions[kind], torch.float32 if kind == "soft" else torch.bool, self._empty_size)

    def coverage(self) -> Tensor:
        """Return ``(B,)``: the fraction of each frame that lies under text lines."""
        return self._map_chunks(ChunkDetections.compute_coverage, torch.float32, ())

    def words(self) -> "Detections":
        """Return ``Detections`` with each line split into words, which keep its score. This synchronizes."""
        chunks = [IndexedChunk(chunk.indices, split_into_words(chunk.detections)) for chunk in self.chunks]
        return Detections.from_chunks(chunks, tuple(self.truncated.shape)) if chunks else self

    def graph(self) -> "Batch":
        """Return a torch-geometric ``Batch`` with one graph per frame, of the blocks that reached the CRF.

        It has ``x``, ``pos``, ``edge_index`` in both directions, ``boxes``, ``probability`` and ``line``, the index of
        each block's line in the result or -1.
        """
        from textcrf_torch.structures.geometric import Batch

        graphs = [frame.to_data() for frame in self._select_frames(range(self.truncated.numel()))]
        return Batch.from_data_list(graphs) if graphs else Batch()


register_result_class(Detections)
register_named_tuples(IndexedChunk, ChunkDetections, Blocks, Pyramid, PyramidLayout, BatchIndex, Graph)
