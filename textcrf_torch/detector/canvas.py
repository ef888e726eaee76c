"""Replaying one CUDA graph for many frame sizes.

A graph fixes its shapes, so a frame size that occurs once cannot have one. But after the candidates, the default stages
read the frame only by sampling patches with a replicated border. They give identical results on a larger pyramid, the
canvas, whose planes are padded by replication. So the candidates run eagerly, and the canvas's graph does the rest.
"""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from textcrf_torch import features, graphs, lines, ops, potentials
from textcrf_torch.candidates import Niblack
from textcrf_torch.detector.chunk_detections import ChunkDetections
from textcrf_torch.detector.inputs import quantize_frames
from textcrf_torch.detector.passes import Pass
from textcrf_torch.ops import BatchIndex, PyramidLayout
from textcrf_torch.ops.torch_internals import list_modules
from textcrf_torch.structures import Blocks, Pyramid, Stage
from textcrf_torch.structures.capacity import compute_capacity_area

if TYPE_CHECKING:
    from textcrf_torch.detector.detector import TextDetector

_MIN_CANVAS_SIDE = 1024
# Niblack, and the stages that use the pyramid only for ``sample_patches`` and ``compute_capacity``.
_SUPPORTED_STAGES = frozenset(
    {
        Niblack,
        Pass,
        features.CandidateFilter,
        features.ContextNetwork,
        features.PatchEmbedding,
        features.ShapeFeatures,
        graphs.SectorKnnGraph,
        lines.LineContext,
        lines.LineNms,
        lines.LineRefiner,
        lines.LineVerifier,
        lines.LinkGrouper,
        potentials.GnnPotentials,
    }
)


def supports_canvas(detector: "TextDetector") -> bool:
    """Return whether every stage of ``detector`` gives the same result on a canvas."""
    stages = [detector.candidates, *detector.features, *detector.passes, detector.overlaps]
    stages += [module for module in list_modules(detector) if isinstance(module, Stage)]
    return all(type(stage) in _SUPPORTED_STAGES for stage in stages)


def detect_on_canvas(detector: "TextDetector", frames: Tensor, capacity_scale: float) -> ChunkDetections:
    """Return the detections for ``frames (B,C,H,W)``. Requires padded storage and ``supports_canvas(detector)``."""
    pixels, invalid = quantize_frames(frames)
    candidates = detector.candidates(pixels, capacity_scale)
    pyramid = candidates.pyramid._replace(capacity_scale=capacity_scale)
    layout = pyramid.layout
    height, width = (max(1 << (side - 1).bit_length(), _MIN_CANVAS_SIDE) for side in (layout.height, layout.width))
    canvas_layout = layout._replace(height=height, width=width)
    canvas = ops.pad_pyramid(pyramid.pixels, layout, canvas_layout)
    table = candidates.table.unflatten(0, (len(frames), -1))
    valid = candidates.rows.valid.view(len(frames), -1)
    inputs = canvas, table, valid, candidates.rows.truncated, invalid
    settings = canvas_layout, compute_capacity_area(frames), capacity_scale
    result = detector.cuda_graphs(detector, partial(_detect_candidates, detector), *inputs, *settings)
    result.quads[..., 0].clamp_(max=layout.width)
    result.quads[..., 1].clamp_(max=layout.height)
    return result._replace(blocks=result.blocks._replace(pyramid=pyramid))


def _detect_candidates(
    detector: "TextDetector",
    canvas: Tensor,
    table: Tensor,
    valid: Tensor,
    truncated: Tensor,
    invalid: Tensor,
    layout: PyramidLayout,
    capacity_area: int,
    capacity_scale: float,
) -> ChunkDetections:
    batch_size, capacity = valid.shape
    empty_frames = canvas.new_empty(batch_size, 0, 1, capacity_area)  # Only its area is read.
    pyramid = Pyramid(empty_frames, layout, canvas, canvas.new_empty(batch_size, 0), capacity_scale=capacity_scale)
    frame = torch.arange(batch_size * capacity, device=canvas.device) // capacity
    candidates = Blocks.from_table(pyramid, table.flatten(0, 1), BatchIndex(frame, valid.flatten(), truncated))
    return detector.build_detections(detector.trace_candidates(candidates, invalid))
