"""The images of events that the review page shows."""

import io
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from textcrf_torch.media.frames import read_frames
from textcrf_torch.video.crops import crop_line
from textcrf_torch.video.events import Event

_JPEG_QUALITY = 70


def encode_thumbnail(crop: Tensor) -> bytes:
    """Return a `(3,h,w)` uint8 crop as a JPEG image."""
    buffer = io.BytesIO()
    Image.fromarray(crop.permute(1, 2, 0).numpy()).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()


def add_thumbnails(events: Sequence[Event], video_path: str | Path) -> list[Event]:
    """Return `events`, each with a thumbnail of its `quad` in the frame halfway between its start and end."""
    result = list(events)
    pending = deque(sorted(((event.start + event.end) / 2, index) for index, event in enumerate(events)))
    for frame in read_frames(video_path, pending[0][0], pending[-1][0] + 1) if pending else ():
        while pending and pending[0][0] < frame.end:
            _, index = pending.popleft()
            crop = crop_line(frame.pixels, np.array(events[index].quad, float))
            result[index] = events[index]._replace(thumbnail=encode_thumbnail(crop))
    return result
