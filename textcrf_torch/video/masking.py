"""Temporally stable text masks for every frame."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import torch

from textcrf_torch.media.frames import Frame
from textcrf_torch.ops import fill_quads
from textcrf_torch.video.boxes import pad_quad
from textcrf_torch.video.large_lines import filter_large_lines
from textcrf_torch.video.sampling import EVERYWHERE, Video, Zones, sample_frames
from textcrf_torch.video.tracking import track_lines

_PADDING = 0.25  # In line heights, on every side.
_MIN_DETECTION_COUNT = 3  # A track with this many detections is masked even if most samples missed it.


def masks(
    video: Video, detector: torch.nn.Module, kind: Literal["stroke", "box"] = "stroke", *, zones: Zones = EVERYWHERE
) -> Iterator[tuple[Frame, np.ndarray]]:
    """Yield every frame with its `(H,W)` bool mask, which persists through fades and missed detections.

    Args:
        video: a path, or an iterable of `Frame`.
        detector: a `TextDetector`, on any device.
        kind: `"stroke"` covers the glyphs with their outlines and shadows; `"box"` covers entire lines.
        zones: the parts of the frame in which lines count.
    """
    if kind not in ("stroke", "box"):
        raise ValueError(f"Expected kind 'stroke' or 'box'; got {kind!r}.")
    samples = sample_frames(video, detector, zones=zones, every_frame=kind == "stroke", strokes=kind == "stroke")
    for (frame, _, lines), tracks in track_lines(filter_large_lines(samples)):
        tracks = [track for track in tracks if track.is_confirmed or track.detection_count >= _MIN_DETECTION_COUNT]
        quads = (quad for track in tracks for quad in track.get_covering_quads(frame))
        mask = rasterize_quads((pad_quad(quad, _PADDING, _PADDING) for quad in quads), frame)
        if lines is not None and lines.strokes is not None:
            strokes = lines.strokes.copy()
            for track in tracks:
                track.draw_strokes(strokes, frame)
            mask &= strokes
        yield frame, mask


def rasterize_quads(quads: Iterable[np.ndarray], frame: Frame) -> np.ndarray:
    """Return the `(H,W)` bool mask of `(4,2)` quads, at the size of `frame`."""
    mask = np.zeros((frame.height, frame.width), bool)
    corners = np.array(list(quads), np.float32).reshape(-1, 4, 2)
    if len(corners):  # Only the bounding window is filled, which is usually a small part of the frame.
        x1, y1 = np.floor(corners.min((0, 1))).astype(int).clip(0)
        x2, y2 = np.ceil(corners.max((0, 1))).astype(int).clip(0)
        window = mask[y1:y2, x1:x2]
        window[:] = fill_quads(torch.from_numpy(corners - (x1, y1)), *window.shape).numpy()
    return mask
