"""One reader for every supported file."""

from collections.abc import Iterator
from pathlib import Path

from textcrf_torch.media.frame_type import Frame as Frame
from textcrf_torch.media.images import IMAGE_SUFFIXES, read_pages

VIDEO_SUFFIXES = frozenset(
    """.264 .265 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .h264 .h265 .hevc .ivf .m1v .m2p .m2t .m2ts .m2v .m4v .mkv .mod
    .mov .mp4 .mpe .mpeg .mpg .mts .mxf .ogg .ogm .ogv .qt .tod .trp .ts .vob .vro .webm .wmv .y4m""".split()
)


def is_image(path: str | Path) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def read_frames(
    path: str | Path, start: float = 0.0, end: float = float("inf"), gpu: int | None = None
) -> Iterator[Frame]:
    """Yield the frames of a video, or the pages of an image file.

    Args:
        path: a local file. A page without a duration lasts one second.
        start: skip frames that end at or before this time, in seconds from the first frame.
        end: skip frames that start at or after this time.
        gpu: index of the CUDA device whose NVDEC decodes a video; `None` decodes on the CPU.

    Raises:
        MediaError: the file cannot be read. A damaged video first yields every frame that decodes.
    """
    if is_image(path):
        time = 0.0
        for number, page in enumerate(read_pages(path)):
            if start < time + page.duration and time < end:
                yield Frame(number, time, time + page.duration, page.pixels)
            time += page.duration
    else:
        from textcrf_torch.media.video import VideoReader  # Deferred, so that image input does not load FFmpeg.

        with VideoReader(path, gpu) as reader:
            yield from reader.read_frames(start, end)
