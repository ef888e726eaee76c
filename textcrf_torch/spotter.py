"""Frames to text: the one place that chains detection, cropping and recognition."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from textcrf_torch import ops
from textcrf_torch.detector import Detections, TextDetector
from textcrf_torch.detector.cuda_graphs import CudaGraphCache
from textcrf_torch.detector.detections import IndexedChunk, concat_chunks
from textcrf_torch.detector.inputs import FeatureMaps, Frames, iter_chunks
from textcrf_torch.ocr import Reading, Recognizer, TextRecognizer
from textcrf_torch.ocr.reading_order import compute_reading_order
from textcrf_torch.ocr.recognized_lines import RecognizedLines, decode_readings, read_on_host, select_rows
from textcrf_torch.ocr.strips import crop_strip, get_color_pyramid
from textcrf_torch.ops.crops import build_color_pyramid
from textcrf_torch.structures.targets import parse_target


class _ChunkText(NamedTuple):
    """The text fields of ``SpottedText`` for one chunk of frames."""

    tokens: Tensor
    token_scores: Tensor
    text_scores: Tensor
    scripts: Tensor
    pending: Tensor


@dataclass(eq=False, kw_only=True)
class SpottedText(Detections):
    """``Detections`` with the text of each line. Quads start at the top left of the text itself."""

    tokens: Tensor  # (B,L,T) int32 Unicode code points, padded with 0; homoglyphs are resolved only in ``texts``
    token_scores: Tensor  # (B,L,T) the probability that each token is right
    text_scores: Tensor  # (B,L) the probability that the entire text is right
    scripts: Tensor  # (B,L) 0, or 1 + an index in ``ocr.scripts.UNSUPPORTED_SCRIPTS`` for a line that was not read
    pending: Tensor  # (B,L) lines past an accelerator's static capacity, which ``finish_reading`` reads
    is_folded: bool  # Whether the tokens are the built-in recognizer's.

    # Not a field, since a pytree cannot hold it.
    _spotter = None  # type: TextSpotter | None

    def finish_reading(self) -> Self:
        """Read any ``pending`` lines, in place and without reordering. Strings, indexing and ``to`` call this."""
        spotter, self._spotter = self._spotter, None
        if spotter is not None and self.pending.any():
            pending = self.pending.flatten(0, -2)
            chunks = [
                IndexedChunk(indices, chunk._replace(valid=pending[indices, : chunk.valid.shape[1]]))
                for indices, chunk in self.chunks
            ]
            remaining = spotter.read_chunks(chunks, tuple(self.truncated.shape), is_static=False, reorder=False)
            is_read = self.pending
            self.quads = remaining.quads.where(is_read[..., None, None], self.quads)
            for name in _ChunkText._fields:
                setattr(self, name, select_rows(is_read, getattr(remaining, name), getattr(self, name)))
        return self

    @property
    def readings(self) -> Any:
        """A ``Reading`` for each valid line, in lists nested by frame. This synchronizes."""
        self.finish_reading()
        valid = self.valid.cpu()
        index = valid.flatten().nonzero()[:, 0].to(self.valid.device)
        fields = self.tokens, self.token_scores, self.text_scores, self.scripts, self.pending
        tokens, token_scores, text_scores, scripts, pending = (f.flatten(0, valid.ndim - 1)[index] for f in fields)
        if pending.any():
            raise RuntimeError("This copy of the result has pending lines: call finish_reading() before copying it.")
        readings = iter(decode_readings(tokens, token_scores, text_scores, scripts, self.is_folded))

        def group_readings(counts: int | list) -> list:
            return (
                [next(readings) for _ in range(counts)] if isinstance(counts, int) else [*map(group_readings, counts)]
            )

        return group_readings(valid.sum(-1).tolist())

    @property
    def texts(self) -> Any:
        """The text of each valid line: ``list[list[str]]``, or ``list[str]`` for one frame. This synchronizes."""

        def get_texts(items: list) -> list:
            return [item.text if isinstance(item, Reading) else get_texts(item) for item in items]

        return get_texts(self.readings)

    def __getitem__(self, index: int | tuple[int, ...] | slice) -> Self:
        return Detections.__getitem__(self.finish_reading(), index)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return Detections.to(self.finish_reading(), *args, **kwargs)

    def clone(self) -> Self:
        return self._attach_spotter(Detections.clone(self))

    def detach(self) -> Self:
        return self._attach_spotter(Detections.detach(self))

    def _attach_spotter(self, copy: Self) -> Self:
        copy._spotter = self._spotter
        return copy


class TextSpotter(nn.Module):
    """Find and read text lines. Start from ``TextSpotter.pretrained()``.

    Args:
        detector: any preset.
        recognizer: a ``TextRecognizer``, which runs on the frames' device, or any ``ocr.Recognizer``, which is given
            crops on the CPU.
    """

    def __init__(self, detector: TextDetector, recognizer: TextRecognizer | Recognizer) -> None:
        super().__init__()
        self.detector = detector
        self.recognizer = recognizer
        self.cuda_graphs = CudaGraphCache(pad_batch=False)
        self.training = detector.training

    @classmethod
    def pretrained(cls, detector: str | Path = "default", recognizer: str | Path = "default") -> Self:
        """Load a preset or a weights file for each part, in eval mode."""
        return cls(TextDetector.pretrained(detector), TextRecognizer.pretrained(recognizer))

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Call ``TextDetector.compile``. With any arguments, this is ``torch.nn.Module.compile`` instead."""
        if args or kwargs:
            super().compile(*args, **kwargs)
        else:
            self.detector.compile()

    def forward(self, frames: Frames, features: FeatureMaps | None = None, capacity_scale: float = 1) -> SpottedText:
        """Detect and read text. The arguments are those of ``TextDetector.forward``."""
        return self.read_detections(self.detector(frames, features, capacity_scale))

    def read_detections(self, detections: Detections, synchronize: bool = False, reorder: bool = True) -> SpottedText:
        """Read the lines of ``detections``.

        Args:
            synchronize: on an accelerator, wait for the lines' lengths, and so leave none ``pending``.
            reorder: sort the lines into reading order. Turn it off for ``detections.words()``.
        """
        if not detections.chunks:
            tokens = detections.valid[..., None].int()
            fields = _ChunkText(tokens, tokens.float(), detections.scores, tokens[..., 0].long(), detections.valid)
            return SpottedText.from_detections(detections, **fields._asdict(), is_folded=False)
        is_static = ops.is_padded(detections.valid) and isinstance(self.recognizer, TextRecognizer) and not synchronize
        # Data-dependent shapes cannot be compiled.
        is_graph_break = torch.compiler.is_compiling() and not is_static
        read = torch.compiler.disable(self.read_chunks) if is_graph_break else self.read_chunks
        with nullcontext() if is_static or is_graph_break else ops.adapt_thread_count():
            result = read(detections.chunks, tuple(detections.truncated.shape), is_static, reorder)
        result._spotter = self if is_static else None
        return result

    def read_chunks(
        self, chunks: Sequence[IndexedChunk], batch_shape: tuple[int, ...], is_static: bool, reorder: bool
    ) -> SpottedText:
        """Read the valid lines of ``Detections.chunks``; see ``TextRecognizer.read_lines`` for ``is_static``."""
        updated_chunks, texts = [], []
        for indices, chunk in chunks:
            pyramid = chunk.blocks.pyramid
            is_builtin = isinstance(self.recognizer, TextRecognizer)
            pixels, layout = get_color_pyramid(pyramid) if is_builtin else (pyramid.frames, pyramid.layout)
            inputs = chunk.quads.detach(), chunk.valid, pixels, layout, reorder
            with torch.no_grad():
                if is_static and not torch.compiler.is_compiling():
                    quads, order, text = self.cuda_graphs(self.recognizer, self._read_chunk, *inputs, True)  # type: ignore[arg-type]
                else:
                    quads, order, text = self._read_chunk(*inputs, is_static)
            chunk = chunk._replace(quads=quads)
            updated_chunks.append(IndexedChunk(indices, chunk.reorder_lines(order) if reorder else chunk))
            texts.append(text)
        fields = _ChunkText(*(concat_chunks(chunks, values, batch_shape) for values in zip(*texts, strict=True)))
        detections = Detections.from_chunks(updated_chunks, batch_shape)
        is_folded = isinstance(self.recognizer, TextRecognizer)
        return SpottedText.from_detections(detections, **fields._asdict(), is_folded=is_folded)

    def _read_chunk(
        self,
        quads: Tensor,
        valid: Tensor,
        pixels: Tensor,
        layout: ops.PyramidLayout,
        reorder: bool,
        is_static: bool,
    ) -> tuple[Tensor, Tensor, _ChunkText]:
        """Return the oriented quads in their old order, the new order ``(B,L)``, and the text in that order.

        ``pixels`` is a color pyramid for the built-in recognizer, and the frames for any other.
        """
        frame_count, line_count = valid.shape
        frame_index = torch.arange(frame_count, device=valid.device)[:, None]
        order = torch.arange(line_count, device=valid.device).repeat(frame_count, 1)
        if not is_static and not valid.any():
            tokens = valid.new_zeros(frame_count, line_count, 1, dtype=torch.int32)
            return quads, order, _ChunkText(tokens, tokens.float(), valid.float(), valid.long(), valid.clone())
        rows = frame_index.expand_as(valid).flatten(), quads.flatten(0, 1), valid.flatten()
        if isinstance(self.recognizer, TextRecognizer):
            lines = self.recognizer.read_lines(pixels, layout, *rows, is_static)
        else:
            lines = read_on_host(self.recognizer, pixels, *rows)
        lines = RecognizedLines(*(field.unflatten(0, valid.shape) for field in lines))

        # A pending line keeps its corners, so that it can be cropped again.
        is_inverted, is_vertical = (flags & lines.is_complete for flags in (lines.is_inverted, lines.is_vertical))
        quads = quads.roll(2, 2).where(is_inverted[..., None, None], quads)
        if reorder:
            order = compute_reading_order(quads, valid)
        # A vertical line was read lying on its left side.
        quads = quads.roll(1, 2).where(is_vertical[..., None, None], quads)
        fields = lines.tokens, lines.token_scores, lines.text_scores, lines.script, valid & ~lines.is_complete
        return quads, order, _ChunkText(*(field[frame_index, order] for field in fields))

    def compute_losses(
        self, frames: Frames, targets: Sequence[Mapping[str, Any]], features: FeatureMaps | None = None
    ) -> dict[str, Tensor]:
        """Return the terms of ``loss`` by name."""
        terms = self.detector.compute_losses(frames, targets, features)
        if not isinstance(self.recognizer, TextRecognizer):
            return terms
        for chunk in iter_chunks(frames, None):
            lines = [
                (row, quad, text)
                for row, index in enumerate(chunk.indices)
                for quad, text in _list_transcribed_lines(targets[index])
            ]
            if lines:
                rows, quads, texts = zip(*lines, strict=True)
                frame_index = torch.tensor(rows, device=chunk.frames.device)
                images = chunk.frames.float() * 255 if chunk.frames.is_floating_point() else chunk.frames
                line_quads = torch.stack(quads).to(images.device)
                tiles, strip = crop_strip(*build_color_pyramid(images), frame_index, line_quads, frame_index >= 0)
                term = self.recognizer.compute_strip_loss(tiles, strip, texts) * len(chunk.indices) / len(targets)
                terms["recognition"] = terms.get("recognition", 0) + term
        return terms

    def loss(self, frames: Frames, targets: Sequence[Mapping[str, Any]], features: FeatureMaps | None = None) -> Tensor:
        """Return the detector's loss plus the recognizer's CTC loss on the targets' own quads.

        Args:
            targets: as for ``TextDetector.loss``. A target may also hold ``"texts"``, one string for each line, whose
                quad then starts at the text's top left. Empty and ignored lines add no recognition loss.
        """
        return sum(self.compute_losses(frames, targets, features).values(), torch.zeros(()))


def _list_transcribed_lines(target: Mapping[str, Any]) -> list[tuple[Tensor, str]]:
    if "texts" not in target:
        return []
    (quads, ignore), texts = parse_target(target), target["texts"]
    if isinstance(texts, str) or len(texts) != len(quads):
        raise ValueError(f'Expected "texts" to be a list of {len(quads)} strings, one for each line; got {texts!r}.')
    lines = zip(quads, texts, ignore.tolist(), strict=True)
    return [(quad, text) for quad, text, is_ignored in lines if text.strip() and text != "###" and not is_ignored]
