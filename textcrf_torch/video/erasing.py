"""Removing burned-in text: one pass finds and classifies the lines, and a second pass inpaints their strokes."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.image_detection import get_device
from textcrf_torch.media.frames import Frame
from textcrf_torch.media.streams import prefetch_items
from textcrf_torch.ocr import Recognizer, TextRecognizer
from textcrf_torch.video.boxes import Box, compute_gaps
from textcrf_torch.video.erase_masks import MaskedFrame, MaskPatch, Trajectory, attach_masks, find_trajectories
from textcrf_torch.video.events import KINDS
from textcrf_torch.video.inpainting import UNKNOWN_ERROR, Reference, inpaint_hole
from textcrf_torch.video.interpolation import Hole
from textcrf_torch.video.rewriting import ProgressCallback, rewrite_file
from textcrf_torch.video.sampling import EVERYWHERE, Zones

_MASK_QUEUE_DEPTH = 8
_CONTEXT_PIXELS = 24  # Around a mask, for interpolation and optical flow.
_MAX_LOOKAHEAD_SECONDS = 5.0
_MAX_LOOKAHEAD_PIXELS = 120_000_000  # 180 MB as YUV 4:2:0, or 130 frames of 720p.
_MIN_KEYFRAME_WEIGHT = 0.1
_KEYFRAME_MASK_RADIUS = 2
_KEYFRAME_ALIGNMENT_PERIOD = 4  # Frames. In between, the previous output carries the aligned background.

_Window = tuple[slice, slice]


def erase(
    source: str | Path,
    output: str | Path,
    detector: torch.nn.Module,
    recognizer: Recognizer | None = None,
    *,
    kinds: Collection[str] = ("subtitle",),
    zones: Zones = EVERYWHERE,
    gpu: int | None = None,
    progress: ProgressCallback | None = None,
) -> None:
    """Write a copy of a video with its subtitles inpainted. It keeps its audio, frames and timestamps.

    Args:
        source, output: two videos or two images. The suffix of `output` selects the format.
        detector: a `TextDetector`. Inpainting runs on its device.
        recognizer: reads the lines to decide their kinds; by default, the one that `extract` uses.
        kinds: the kinds of event to erase, from `subtitle`, `graphic`, `ticker` and `scene`.
        zones: the parts of the frame in which lines count.
        gpu: index of the CUDA device that decodes the video.
        progress: called with each decoded frame, in both passes.

    Raises:
        MediaError: `source` is damaged, or `output` is `source` or cannot be written. No partial output remains.
    """
    if isinstance(kinds, str) or not kinds or not set(kinds) <= set(KINDS):
        raise ValueError(f"Expected kinds to be a non-empty collection from {KINDS}; got {kinds!r}.")

    device = get_device(detector)
    recognizer = recognizer or TextRecognizer.pretrained().to(device)

    def process_frames(frames: Iterable[Frame], analysis_frames: Iterable[Frame]) -> Iterator[Frame]:
        lines = find_trajectories(analysis_frames, detector, recognizer, kinds, zones)
        with closing(prefetch_items(attach_masks(frames, lines, device), _MASK_QUEUE_DEPTH)) as masked_frames:
            yield from inpaint_frames(masked_frames, device)

    rewrite_file(source, output, process_frames, gpu, progress)


def inpaint_frames(masked_frames: Iterable[MaskedFrame], device: torch.device) -> Iterator[Frame]:
    """Yield each frame with its masked pixels inpainted on `device`. All other pixels are unchanged."""
    inpainter = _Inpainter(device)
    buffer: deque[MaskedFrame] = deque()
    for item in masked_frames:
        buffer.append(item)
        while buffer and not _needs_lookahead(buffer):
            yield inpainter.inpaint_frame(buffer.popleft(), buffer)
    while buffer:
        yield inpainter.inpaint_frame(buffer.popleft(), buffer)


def _needs_lookahead(buffer: deque[MaskedFrame]) -> bool:
    """Return whether every buffered frame has a mask, and the buffer has capacity for another."""
    first, last = buffer[0], buffer[-1]
    return (
        all(item.patches for item in buffer)
        and last.frame.time - first.frame.time < _MAX_LOOKAHEAD_SECONDS
        and len(buffer) * first.frame.height * first.frame.width < _MAX_LOOKAHEAD_PIXELS
    )


class _OutputFrame(NamedTuple):
    frame: Frame
    error: Tensor | None
    """`(H,W)` expected squared errors; `None` if no pixel was inpainted."""


class _Region:
    """A group of masks whose windows overlap, which is inpainted as one hole.

    Args:
        preceding: the output frame from before the masked lines appeared.
    """

    def __init__(
        self, patches: Collection[MaskPatch], window: _Window, preceding: _OutputFrame | None, device: torch.device
    ) -> None:
        self._lines = {patch.line for patch in patches}
        self._window = window
        self._device = device
        self._hole = Hole(self._draw_masks(patches))
        self._keyframes = [self._crop_reference(preceding)] if preceding else []
        self._has_following_keyframe = False
        self._keyframe_weights: dict[int, float] = {}  # By index; the latest mean weight without alignment.
        self._host_mask = self._hole.mask.cpu().numpy()

    def inpaint_window(
        self, frame: Frame, output: _OutputFrame, previous: _OutputFrame | None, lookahead: Sequence[MaskedFrame]
    ) -> None:
        """Write this region's window of `output`, which is a copy of `frame`."""
        if not self._has_following_keyframe and (following := self._find_following_keyframe(lookahead)):
            self._keyframes.append(following)
            self._has_following_keyframe = True
        # A keyframe that contributed little without alignment is skipped until its next turn to be aligned.
        turns = [
            index
            for index in range(len(self._keyframes))
            if (frame.number + 2 * index) % _KEYFRAME_ALIGNMENT_PERIOD == 0 or index not in self._keyframe_weights
        ]
        unaligned = sorted(
            {*turns, *(i for i, weight in self._keyframe_weights.items() if weight > _MIN_KEYFRAME_WEIGHT)}
        )
        references = [self._keyframes[index] for index in unaligned]
        references += [self._keyframes[index]._replace(needs_alignment=True) for index in turns]
        if previous:
            references.append(self._crop_reference(previous)._replace(needs_alignment=True))

        fill = inpaint_hole(self._load_window(frame), self._hole, references)
        self._keyframe_weights.update(zip(unaligned, fill.reference_weights.tolist(), strict=False))
        for channel, values in enumerate(fill.colors.cpu().numpy()):
            output.frame.pixels[self._window][..., channel][self._host_mask] = values
        assert output.error is not None
        output.error[self._window] = fill.errors.new_zeros(self._hole.mask.shape).put_(self._hole.indices, fill.errors)

    def _load_window(self, frame: Frame) -> Tensor:
        """Return this region's window of `frame` as `(3,h,w)` float."""
        return torch.from_numpy(frame.pixels[self._window].transpose(2, 0, 1).copy()).to(self._device).float()

    def _crop_reference(self, output: _OutputFrame) -> Reference:
        image = self._load_window(output.frame)
        if output.error is None:
            return Reference(image, torch.zeros(image.shape[1:], device=self._device))
        return Reference(image, output.error[self._window].contiguous())

    def _find_following_keyframe(self, lookahead: Sequence[MaskedFrame]) -> Reference | None:
        """Return the first of the frames after these lines in which the largest part of the hole is unmasked."""
        first_items = {item.lines: item for item in reversed(lookahead) if self._lines.isdisjoint(item.lines)}
        candidates = [(item.frame, self._draw_masks(item.patches)) for item in first_items.values()]
        if not candidates:
            return None
        frame, mask = min(candidates, key=lambda pair: (int((pair[1] & self._hole.mask).sum()), pair[0].number))
        # The dilation excludes stroke tips that the other lines' masks miss.
        mask = F.max_pool2d(mask[None].float(), 2 * _KEYFRAME_MASK_RADIUS + 1, 1, _KEYFRAME_MASK_RADIUS)[0]
        return Reference(self._load_window(frame), UNKNOWN_ERROR * mask)

    def _draw_masks(self, patches: Iterable[MaskPatch]) -> Tensor:
        rows, columns = self._window
        mask = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
        for patch in patches:
            patch.draw_mask(mask, columns.start, rows.start)
        return torch.from_numpy(mask).to(self._device)


class _Inpainter:
    """Inpaints consecutive frames. Each output is a reference for the next, which propagates detail without flicker."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._regions: dict[frozenset[MaskPatch], _Region] = {}
        self._previous: _OutputFrame | None = None
        self._preceding: dict[Trajectory, _OutputFrame | None] = {}

    @torch.inference_mode()
    def inpaint_frame(self, item: MaskedFrame, lookahead: Sequence[MaskedFrame]) -> Frame:
        frame = item.frame
        self._preceding = {line: self._preceding.get(line, self._previous) for line in item.lines}
        self._regions = {
            patches: self._regions.get(patches) or self._create_region(patches, window)
            for patches, window in _group_patches(item.patches, frame).items()
        }
        output = _OutputFrame(frame, None)
        if self._regions:
            error = torch.zeros(frame.height, frame.width, device=self._device)
            output = _OutputFrame(frame.with_pixels(frame.pixels.copy()), error)
        for region in self._regions.values():
            region.inpaint_window(frame, output, self._previous, lookahead)
        self._previous = output
        return output.frame

    def _create_region(self, patches: frozenset[MaskPatch], window: _Window) -> _Region:
        candidates = filter(None, (self._preceding[patch.line] for patch in patches))
        earliest = min(candidates, key=lambda output: output.frame.number, default=None)
        return _Region(patches, window, earliest, self._device)


def _group_patches(patches: Iterable[MaskPatch], frame: Frame) -> dict[frozenset[MaskPatch], _Window]:
    """Return disjoint windows that contain the masks with `_CONTEXT_PIXELS` of context, keyed by their masks."""
    groups: dict[frozenset[MaskPatch], Box] = {}
    for patch in patches:
        members = frozenset([patch])
        x1, y1, x2, y2 = np.add(patch.box, np.array([-1, -1, 1, 1]) * _CONTEXT_PIXELS).tolist()
        box = max(x1, 0), max(y1, 0), min(x2, frame.width), min(y2, frame.height)
        while key := next((key for key, other in groups.items() if max(compute_gaps(box, other)) < 0), None):
            other = groups.pop(key)
            members |= key
            box = min(box[0], other[0]), min(box[1], other[1]), max(box[2], other[2]), max(box[3], other[3])
        groups[members] = box
    return {key: (slice(y1, y2), slice(x1, x2)) for key, (x1, y1, x2, y2) in groups.items()}
