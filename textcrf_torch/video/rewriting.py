"""Writing an edited copy of a video or image file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from textcrf_torch.media.encoding import check_video_suffix, write_video
from textcrf_torch.media.files import check_outputs
from textcrf_torch.media.frames import Frame, is_image, read_frames
from textcrf_torch.media.image_encoding import write_pages
from textcrf_torch.media.images import Page, read_pages
from textcrf_torch.media.limits import MediaError
from textcrf_torch.media.streams import prefetch_items
from textcrf_torch.media.video import VideoReader

FrameEditor = Callable[[Iterable[Frame], Iterable[Frame]], Iterator[Frame]]
"""Maps `frames` to edited frames. Its second argument is a lazy second copy of `frames`, for an analysis pass."""
ProgressCallback = Callable[[Frame], None]

_ENCODER_QUEUE_DEPTH = 4
_MAX_COMPARISON_SIDE = 64
_MIN_COPY_CORRELATION = 0.95


def rewrite_file(
    source: str | Path, output: str | Path, edit: FrameEditor, gpu: int | None, progress: ProgressCallback | None
) -> None:
    """Write `source` to `output` with its frames replaced by `edit`. Each page of an image is edited on its own.

    Raises:
        MediaError: `source` is damaged, or `output` is `source` or cannot be written. No partial output remains.
    """
    check_outputs([source], [output])
    if is_image(source) != is_image(output):
        raise MediaError(f"{source} and {output} must both be images or both be videos")

    def report_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if progress:
                progress(frame)
            yield frame

    if is_image(source):
        write_pages(Path(output), _process_pages(source, lambda frame: edit(report_frames([frame]), [frame])))
        return
    check_video_suffix(Path(output))
    with VideoReader(source, gpu) as reader:
        edited = edit(report_frames(reader.read_frames()), report_frames(read_frames(source, gpu=gpu)))
        with closing(prefetch_items(edited, _ENCODER_QUEUE_DEPTH)) as frames:
            write_video(Path(output), frames, reader)


def _process_pages(source: str | Path, edit: Callable[[Frame], Iterable[Frame]]) -> Iterator[tuple[Page, np.ndarray]]:
    """Yield each page with its edited pixels.

    A pyramid level that lacks the reduced-resolution tag also gets the edits of its full-size page, because its text
    can be legible but too small to detect.
    """
    original = edited = None
    for page in read_pages(source):
        (frame,) = edit(Frame(0, 0.0, 1.0, page.pixels))
        pixels = frame.pixels
        if original is not None and edited is not None and _is_downscaled_copy(page.pixels, original):
            size = frame.width, frame.height
            is_changed = _resize_image((edited != original).any(2).astype(np.float32), size) > 0
            pixels = np.where(is_changed[..., None], _resize_image(edited, size), pixels)
        else:
            original, edited = page.pixels, pixels
        yield page, pixels


def _is_downscaled_copy(image: np.ndarray, original: np.ndarray) -> bool:
    if image.shape[0] >= original.shape[0] or image.shape[1] >= original.shape[1]:
        return False
    height, width = (min(side, _MAX_COMPARISON_SIDE) for side in image.shape[:2])
    first, second = (_resize_image(pixels, (width, height)).mean(2).ravel() for pixels in (image, original))
    return bool(first.std() and second.std() and np.corrcoef(first, second)[0, 1] > _MIN_COPY_CORRELATION)


def _resize_image(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))
