"""The detector: frames -> candidates -> features -> passes of graph, potentials, CRF and lines."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from textcrf_torch import ops
from textcrf_torch.detector.canvas import detect_on_canvas, supports_canvas
from textcrf_torch.detector.chunk_detections import ChunkDetections
from textcrf_torch.detector.cuda_graphs import CudaGraphCache
from textcrf_torch.detector.detections import Detections, IndexedChunk
from textcrf_torch.detector.inputs import (
    FeatureMaps,
    Frames,
    check_target_coordinates,
    get_batch_shape,
    iter_chunks,
    quantize_frames,
)
from textcrf_torch.detector.passes import Pass, PassOutput, StageOutputs, merge_passes
from textcrf_torch.features import BackboneFeatures
from textcrf_torch.serialization.config import build_stages, call_constructor, describe_stages, read_config
from textcrf_torch.serialization.migrations import migrate_state_dict
from textcrf_torch.serialization.weights import load_model, write_weights
from textcrf_torch.structures import AssignedTargets, Blocks, Labelling
from textcrf_torch.structures.capacity import MAX_CAPACITY_SCALE, MIN_CAPACITY_SCALE
from textcrf_torch.structures.protocols import CandidateStage, FeatureStage, LineFilter
from textcrf_torch.structures.settings import check_value
from textcrf_torch.structures.targets import Target

Targets = Sequence[Target]


class Trace(NamedTuple):
    """The outputs of all stages for one chunk of frames."""

    candidates: Blocks
    steps: StageOutputs
    outcome: PassOutput  # Of all passes, after the threshold and before non-maximum suppression.
    invalid: Tensor  # (B,)


def _check_capacity_scale(capacity_scale: float) -> None:
    if not isinstance(capacity_scale, int | float) or not MIN_CAPACITY_SCALE <= capacity_scale <= MAX_CAPACITY_SCALE:
        bounds = f"[{MIN_CAPACITY_SCALE}, {MAX_CAPACITY_SCALE}]"
        raise ValueError(f"Expected capacity_scale to be a number in {bounds}; got {capacity_scale!r}.")


class TextDetector(nn.Module):
    """Find text lines in frames. Start from ``TextDetector.pretrained()``.

    Args:
        candidates: extracts blocks from frames.
        features: each adds features to the blocks, or selects a subset.
        passes: each groups into lines the blocks that no earlier pass accepted; in training mode, all blocks.
        overlaps: suppresses overlapping lines.
        threshold: the minimum score of a line, in [0, 1]. Lower it for recall, raise it for precision.
        labelling: the settings of ``structures.Labelling``, which assigns block labels in training.
    """

    def __init__(
        self,
        candidates: CandidateStage,
        features: Sequence[FeatureStage],
        passes: Sequence[Pass],
        overlaps: LineFilter,
        threshold: float = 0.5,
        labelling: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_value("candidates", candidates, CandidateStage)
        check_value("features", features, Sequence[FeatureStage])
        check_value("passes", passes, Sequence[Pass])
        check_value("overlaps", overlaps, LineFilter)
        check_value("threshold", threshold, float, 0, 1)
        check_value("labelling", labelling, dict[str, Any] | None)
        if not passes:
            raise ValueError("Expected at least one Pass in passes; got none.")
        self.candidates = candidates
        self.features = nn.ModuleList(features)  # type: ignore[arg-type]
        self.passes = nn.ModuleList(passes)
        self.overlaps = overlaps
        self.threshold = threshold
        self.labelling = call_constructor(Labelling, labelling or {})
        self.cuda_graphs = CudaGraphCache()
        channels = 0
        for stage in (candidates, *features, *passes, overlaps):
            channels = stage.setup(channels)
        self.register_load_state_dict_pre_hook(migrate_state_dict)

    @classmethod
    def from_config(cls, settings: str | Path | dict[str, Any] = "default") -> Self:
        """Build an untrained detector from a preset's name, a training config's path, or the result of ``settings``."""
        return call_constructor(cls, build_stages(settings if isinstance(settings, dict) else read_config(settings)))

    @classmethod
    def pretrained(cls, name: str | Path = "default") -> Self:
        """Load ``"default"``, ``"peng2011"``, ``"zhang2011"`` or a weights file, in eval mode."""
        return load_model(name, "detector", cls.from_config)

    def settings(self) -> dict[str, Any]:
        """Return plain settings from which ``from_config`` builds the same architecture."""
        return {key: value for key, value in describe_stages(self).items() if key != "type"}

    def save(self, path: str | Path) -> None:
        """Write the weights and settings to one file that ``pretrained`` loads."""
        check_value("threshold", self.threshold, float, 0, 1)  # Otherwise the file would not load.
        write_weights(path, "detector", self.settings(), self.state_dict())

    def copy_weights(self, other: "TextDetector") -> None:
        """Copy each tensor of ``other`` that has the same name and shape in this detector."""
        shapes = {name: tensor.shape for name, tensor in self.state_dict().items()}
        matching = {name: tensor for name, tensor in other.state_dict().items() if shapes.get(name) == tensor.shape}
        self.load_state_dict(matching, strict=False)

    def with_backbone(self, channels: int) -> Self:
        """Return a copy that takes ``features=`` with ``channels`` channels. Until trained, it finds the same lines."""
        settings = self.settings()
        settings["features"].append({"type": BackboneFeatures.__name__, "channels": channels})
        detector = self.from_config(settings)
        detector.copy_weights(self)
        return detector.to(next(iter(self.state_dict().values())).device).train(self.training)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """On CUDA, fuse operators with Inductor before capturing the graphs that calls without gradients replay.

        With any arguments, this is ``torch.nn.Module.compile`` instead.
        """
        if args or kwargs:
            super().compile(*args, **kwargs)
        else:
            self.cuda_graphs.fuse = True

    def forward(self, frames: Frames, features: FeatureMaps | None = None, capacity_scale: float = 1) -> Detections:
        """Detect text lines.

        Args:
            frames: RGB or gray, uint8 or float in [0, 1]: ``(B,C,H,W)``, ``(C,H,W)``, ``(B,T,C,H,W)``, or a list of
                ``(C,H,W)`` of any sizes.
            features: a backbone's maps of the entire frames, ``(B,C,h,w)`` or a list of ``(C,h,w)``; see
                ``with_backbone``.
            capacity_scale: multiplies the block and line capacities, up to 16. Raise it for a ``truncated`` frame.
        """
        batch_shape = get_batch_shape(frames)
        is_padded = all(ops.is_padded(frame) for frame in ([frames] if isinstance(frames, Tensor) else frames))
        detect = self._detect_frames if is_padded else self._detect_compact_frames
        return detect(frames, features, capacity_scale, batch_shape)

    def _detect_frames(
        self, frames: Frames, features: FeatureMaps | None, capacity_scale: float, batch_shape: tuple[int, ...]
    ) -> Detections:
        is_compiling = torch.compiler.is_compiling()
        detect = self._detect_chunk if is_compiling else self._replay_chunk
        chunks = [
            IndexedChunk(chunk.indices, detect(chunk.frames, chunk.features, capacity_scale))
            for chunk in iter_chunks(frames, features)
        ]
        return Detections.from_chunks(chunks, batch_shape, frames)

    def _detect_compact_frames(self, *args: Any) -> Detections:
        # Data-dependent shapes cannot be compiled, and padding would cost a CPU more than compilation gains.
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._detect_compact_frames)(*args)
        with ops.adapt_thread_count():
            if torch.is_grad_enabled() or torch.is_inference_mode_enabled():
                return self._detect_frames(*args)
            with torch.inference_mode():  # Reduces the dispatch overhead of hundreds of small operators.
                detections = self._detect_frames(*args)
        return detections.clone()

    def _replay_chunk(self, frames: Tensor, features: Tensor | None, capacity_scale: float) -> ChunkDetections:
        inputs = frames, features, capacity_scale
        return self.cuda_graphs(self, self._detect_chunk, *inputs, on_miss=self._detect_new_shape)

    def _detect_new_shape(self, frames: Tensor, features: Tensor | None, capacity_scale: float) -> ChunkDetections:
        if features is None and supports_canvas(self):
            _check_capacity_scale(capacity_scale)
            return detect_on_canvas(self, frames, capacity_scale)
        return self._detect_chunk(frames, features, capacity_scale)

    def _detect_chunk(self, frames: Tensor, features: Tensor | None, capacity_scale: float) -> ChunkDetections:
        return self.build_detections(self.trace(frames, features, capacity_scale))

    def build_detections(self, trace: Trace) -> ChunkDetections:
        """Suppress the overlapping lines of ``trace``, and sort the rest into reading order."""
        field, probability, lines = trace.outcome
        return ChunkDetections.from_lines(self.overlaps(lines), field.graph, probability, trace.invalid)

    def trace(self, frames: Tensor, features: Tensor | None = None, capacity_scale: float = 1) -> Trace:
        """Run the stages on ``frames (B,C,H,W)``, and return the output of each; see ``forward``."""
        _check_capacity_scale(capacity_scale)
        if features is not None and not any(isinstance(stage, BackboneFeatures) for stage in self.features):
            raise ValueError("this detector takes no features=: build one that does with .with_backbone(channels)")
        pixels, invalid = quantize_frames(frames)
        # A user's candidate stage need not accept a capacity scale.
        blocks = self.candidates(pixels) if capacity_scale == 1 else self.candidates(pixels, capacity_scale)
        pyramid = blocks.pyramid._replace(backbone=features, capacity_scale=capacity_scale)
        if ops.needs_gradient(frames):  # A straight-through estimator for the quantization.
            unquantized = ops.build_pyramid(frames.float().nan_to_num() * 255, pyramid.layout)
            pyramid = pyramid._replace(float_pixels=pyramid.pixels + (unquantized - unquantized.detach()))
        return self.trace_candidates(blocks._replace(pyramid=pyramid), invalid)

    def trace_candidates(self, candidates: Blocks, invalid: Tensor) -> Trace:
        """Run the stages that follow the candidate stage. ``invalid (B,)`` is passed through."""
        blocks = candidates
        outputs: StageOutputs = []
        for stage in self.features:
            blocks = stage(blocks)
            outputs.append((stage, blocks))
        return Trace(candidates, outputs, self._run_passes(blocks, outputs), invalid)

    def _run_passes(self, blocks: Blocks, outputs: StageOutputs) -> PassOutput:
        merged = None
        for stage in self.passes:
            # In training, a later pass must also see the false positives that OCR would return to it.
            if merged is not None and not self.training:
                blocks = blocks.mask_rows(~merged.lines.get_block_mask())
            output = stage(blocks, outputs)
            outputs.append((stage, output))
            output = output._replace(lines=output.lines.mask_rows(output.lines.scores >= self.threshold))
            merged = output if merged is None else merge_passes(merged, output)
        assert merged is not None
        return merged

    def iter_assigned_traces(
        self, frames: Frames, targets: Targets, features: FeatureMaps | None = None, capacity_scale: float = 1
    ) -> Iterator[tuple[Trace, AssignedTargets]]:
        """Yield the trace of each chunk of ``frames``, and the assignment of ``targets`` to its candidates."""
        frame_count = torch.Size(get_batch_shape(frames)).numel()
        if len(targets) != frame_count:
            raise ValueError(f"Expected one target for each frame; got {len(targets)} for {frame_count} frames.")
        for chunk in iter_chunks(frames, features):
            trace = self.trace(chunk.frames, chunk.features, capacity_scale)
            chunk_targets = [targets[index] for index in chunk.indices]
            yield trace, AssignedTargets.from_targets(trace.candidates, chunk_targets, self.labelling)

    def compute_losses(
        self, frames: Frames, targets: Targets, features: FeatureMaps | None = None, capacity_scale: float = 1
    ) -> dict[str, Tensor]:
        """Return the terms of ``loss`` by name, without the check of the coordinates that synchronizes."""
        terms: dict[str, Tensor] = {}
        for trace, assigned_targets in self.iter_assigned_traces(frames, targets, features, capacity_scale):
            chunk_weight = trace.candidates.rows.batch_size / len(targets)
            for stage, output in trace.steps:
                for name, term in stage.loss(output, assigned_targets).items():
                    terms[name] = terms.get(name, 0) + chunk_weight * term
        return terms

    def loss(self, frames: Frames, targets: Targets, features: FeatureMaps | None = None) -> Tensor:
        """Return the scalar training loss.

        Args:
            frames, features: see ``forward``.
            targets: one dict per frame, with ``"boxes" (T,4)`` or ``"quads" (T,4,2)`` of lines or words, in pixels.
                ``tv_tensors.BoundingBoxes`` may have any format. The optional ``"ignore" (T,)`` marks regions that
                count neither as text nor as background.
        """
        check_target_coordinates(targets)
        return sum(self.compute_losses(frames, targets, features).values(), torch.zeros(()))
