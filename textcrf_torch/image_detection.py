"""Batched detection on decoded images, with results on the host."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.media.limits import MediaError
from textcrf_torch.structures.capacity import MAX_CAPACITY_SCALE

if TYPE_CHECKING:
    from textcrf_torch.ocr import Reading
    from textcrf_torch.spotter import TextSpotter

BATCH_PIXELS = 6_000_000  # Enough to occupy the detector's threads, while queues stay small.
_RETRY_CAPACITY_SCALES = (4, MAX_CAPACITY_SCALE)


class FrameLines(NamedTuple):
    """The text lines of one image."""

    quads: np.ndarray
    """`(L,4,2)` pixels, clockwise from each line's top left."""
    scores: np.ndarray
    """`(L,)`."""
    strokes: np.ndarray | None = None
    """`(H,W)` bool, if requested."""
    truncated: bool = False
    """Whether the image exceeds the detector's maximum capacity."""
    readings: list["Reading"] | None = None
    """One for each line, if a spotter was given."""

    def select_lines(self, keep: np.ndarray) -> "FrameLines":
        """Return the lines where `keep (L,)` is true."""
        readings = self.readings and list(compress(self.readings, keep))
        return self._replace(quads=self.quads[keep], scores=self.scores[keep], readings=readings)


def get_device(detector: torch.nn.Module) -> torch.device:
    return next(chain(detector.parameters(), detector.buffers())).device


def upload_images(images: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Return `(H,W,3)` uint8 images of one size as a channels-last `(B,3,H,W)` batch on `device`.

    On an accelerator the images are staged in pinned memory, and each transfer overlaps the staging of the next.
    """
    batch = torch.empty((len(images), *images[0].shape), dtype=torch.uint8, device=device)
    if ops.is_on_host(batch):
        np.stack(images, out=batch.numpy())
    else:
        staging = torch.empty(batch.shape, dtype=torch.uint8, pin_memory=True)
        for image, source, target in zip(images, staging, batch, strict=True):
            np.copyto(source.numpy(), image)
            target.copy_(source, non_blocking=True)
    return batch.permute(0, 3, 1, 2)


def download_tensors(*tensors: Tensor) -> list[np.ndarray]:
    """Copy tensors to the host with one synchronization: the last copy blocks, and the stream is ordered."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors[:-1]]
    return [copy.numpy() for copy in (*copies, tensors[-1].cpu())]


@torch.inference_mode()
def detect_lines(
    detector: torch.nn.Module,
    images: Sequence[np.ndarray],
    *,
    words: bool = False,
    strokes: bool = False,
    grow: bool = False,
    allow_truncated: bool = False,
    spotter: "TextSpotter | None" = None,
) -> list[FrameLines]:
    """Detect text in each image. An image that exceeds the detector's capacity is run again with a larger one.

    Args:
        images: `(H,W,3)` uint8 RGB, of any sizes.
        words: split the lines into words.
        strokes: also compute stroke masks.
        grow: dilate the stroke masks over outlines and shadows.
        allow_truncated: set `truncated` for an image that exceeds the maximum capacity, instead of raising.
        spotter: also read the lines with its recognizer.

    Raises:
        MediaError: an image exceeds `MAX_CAPACITY_SCALE` times the default capacity.
    """

    def detect_batch(batch: Tensor, **options: int) -> list[FrameLines]:
        detections = detector(batch, **options)
        detections = detections.words() if words else detections
        if spotter is not None:
            detections = spotter.read_detections(detections, synchronize=True, reorder=not words)
        readings = [None] * len(batch) if spotter is None else detections.readings
        fields = [detections.quads, detections.scores, detections.valid, detections.truncated]
        quads, scores, valid, truncated, *masks = download_tensors(
            *([*fields, detections.masks("stroke", grow=grow)] if strokes else fields)
        )
        return [
            FrameLines(
                quads[i, valid[i]],
                scores[i, valid[i]],
                masks[0][i] if strokes else None,
                bool(truncated[i]),
                readings[i],
            )
            for i in range(len(batch))
        ]

    indices_by_shape = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_shape[image.shape].append(index)
    results = {}
    for indices in indices_by_shape.values():
        batch = upload_images([images[index] for index in indices], get_device(detector))
        for index, image_tensor, lines in zip(indices, batch.split(1), detect_batch(batch), strict=True):
            for capacity_scale in _RETRY_CAPACITY_SCALES:
                if lines.truncated:
                    (lines,) = detect_batch(image_tensor, capacity_scale=capacity_scale)
            if lines.truncated and not allow_truncated:
                raise MediaError(
                    f"a frame exceeds {MAX_CAPACITY_SCALE} times the detector's capacity, so text could be missed: "
                    "enlarge it or split it into tiles"
                )
            results[index] = lines
    return [results[index] for index in range(len(images))]


def as_tensor(image: np.ndarray) -> Tensor:
    """View an `(H,W,3)` array as a `(3,H,W)` tensor."""
    return torch.from_numpy(image).permute(2, 0, 1)


def round_quad(quad: np.ndarray) -> list[list[float]]:
    """Return a `(4,2)` quad as nested lists, rounded to 0.1 pixels."""
    return quad.astype(float).round(1).tolist()
