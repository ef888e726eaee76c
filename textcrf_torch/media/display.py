"""Converting decoded frames to what a player displays: progressive, oriented, square-pixel SDR RGB."""

import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import av.filter
import numpy as np

from textcrf_torch.media.tone_mapping import HDR_TRANSFERS, write_tone_mapping_table

_Filter = tuple[str, dict[str, str]]
_TRANSPOSE: _Filter = ("transpose", {"dir": "cclock_flip"})
_UNSPECIFIED_MATRIX = 2  # ITU-T H.273.
_FORMATS_WITH_LUMA_PLANE = frozenset("gray nv12 yuv420p yuv422p yuv444p yuvj420p yuvj422p yuvj444p".split())


def get_frame_format(frame: av.VideoFrame) -> tuple[int | str, ...]:
    """Return the properties that a filter graph is configured for. A stream can change them at any frame."""
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range, frame.color_trc


class Deinterlacer:
    """Deinterlaces frames with the format of `template`, one output for each input, one frame late."""

    def __init__(self, template: av.VideoFrame) -> None:
        filters = [
            ("bwdif", {"mode": "send_frame", "deint": "interlaced"}),
            ("format", {"pix_fmts": template.format.name}),
        ]
        self._graph = _build_graph(template, filters)

    def process_frame(self, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        """Take a frame, or `None` after the last one, and yield the frames that are ready."""
        self._graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield self._graph.vpull()


class RgbConverter:
    """Converts frames with the format of `template`, in any order and from any thread.

    Args:
        pixel_aspect_ratio: the width of a pixel divided by its height.
        size: the `(width, height)` to letterbox the image into; by default its display size.
    """

    def __init__(self, template: av.VideoFrame, pixel_aspect_ratio: Fraction, size: tuple[int, int] | None) -> None:
        self.frame_format = get_frame_format(template)
        orientation_filters = _get_orientation_filters(template)
        axis_order = -1 if _TRANSPOSE in orientation_filters else 1
        width, height = (max(round(template.width * pixel_aspect_ratio), 1), template.height)[::axis_order]
        self.size = size or (width, height)
        scale = min(self.size[0] / width, self.size[1] / height)
        scaled_size = max(round(width * scale), 1), max(round(height * scale), 1)
        is_hdr = template.color_trc in HDR_TRANSFERS
        self.preserves_luma = (
            template.format.name in _FORMATS_WITH_LUMA_PLANE
            and self.size == scaled_size == (template.width, template.height)
            and not (orientation_filters or is_hdr)
        )

        scale_options = {"size": "{}x{}".format(*scaled_size[::axis_order]), "flags": "bicubic"}
        # Players assume BT.709 for untagged HD, whereas FFmpeg assumes BT.601 at every size.
        if template.colorspace == _UNSPECIFIED_MATRIX and (template.width >= 1280 or template.height > 576):
            scale_options["in_color_matrix"] = "bt2020" if is_hdr else "bt709"
        filters = [("scale", scale_options)]
        with tempfile.TemporaryDirectory() as directory:
            if is_hdr:
                table_path = Path(directory, "tone_mapping.cube")
                write_tone_mapping_table(table_path, template.color_trc)
                filters += [("format", {"pix_fmts": "gbrp10le"}), ("lut3d", {"file": str(table_path)})]
            filters += [("format", {"pix_fmts": "rgb24"}), *orientation_filters]
            if scaled_size != self.size:
                filters.append(("pad", {"w": str(self.size[0]), "h": str(self.size[1]), "x": "-1", "y": "-1"}))
            self._graph = _build_graph(template, filters)
        self._lock = threading.Lock()

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return `(H,W,3)` uint8 RGB."""
        with self._lock:
            self._graph.vpush(frame)
            return self._graph.vpull().to_ndarray()


class DecodedImage(NamedTuple):
    """A `DeferredImage` over a decoder's frame."""

    frame: av.VideoFrame
    converter: RgbConverter

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.converter.size[::-1], 3)

    def to_rgb(self) -> np.ndarray:
        return self.converter.convert_frame(self.frame)

    def get_luma(self) -> np.ndarray | None:
        plane = self.frame.planes[0]
        if not self.converter.preserves_luma or plane.line_size < 0:
            return None
        return np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]


def _build_graph(template: av.VideoFrame, filters: Sequence[_Filter]) -> av.filter.Graph:
    graph = av.filter.Graph()
    source = graph.add(
        "buffer",
        video_size=f"{template.width}x{template.height}",
        pix_fmt=template.format.name,
        time_base="1/1",
        colorspace=str(template.colorspace),
        range=str(template.color_range),
    )
    nodes = [graph.add(name, **options) for name, options in filters]
    graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
    return graph


def _get_orientation_filters(frame: av.VideoFrame) -> list[_Filter]:
    """Return the filters for the display matrix, which maps (x, y) to (a x + c y, b x + d y) and can mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    filters, x_scale, y_scale = ([_TRANSPOSE], c, b) if abs(b) > abs(a) else ([], a, d)
    return filters + [(name, {}) for name, scale in (("hflip", x_scale), ("vflip", y_scale)) if scale < 0]
