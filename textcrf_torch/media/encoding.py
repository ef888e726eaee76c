"""Writing a copy of a video with new frames and the original audio and timestamps."""

import heapq
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from textcrf_torch.media.audio import add_audio_tracks
from textcrf_torch.media.clock import get_decoding_time, shift_packet
from textcrf_torch.media.demuxing import Demuxer
from textcrf_torch.media.files import write_atomically
from textcrf_torch.media.frame_type import Frame
from textcrf_torch.media.limits import MediaError
from textcrf_torch.media.tone_mapping import HDR_TRANSFERS
from textcrf_torch.media.video import VideoReader


class OutputFormat(NamedTuple):
    video_encoder: str
    audio_encoder: str
    copied_audio_codecs: frozenset[str]
    """Codecs that players accept in the container. FFmpeg's muxers accept more, and write some as opaque data."""


_PCM = "pcm_s16le pcm_s16be pcm_s24le pcm_s24be pcm_s32le pcm_f32le"
OUTPUT_FORMATS = {
    suffix: OutputFormat(video_encoder, audio_encoder, frozenset(codecs.split()))
    for suffix, video_encoder, audio_encoder, codecs in (
        (".mp4", "libx264", "aac", "aac ac3 eac3 mp3 alac flac opus"),
        (".m4v", "libx264", "aac", "aac ac3 alac"),
        (".mov", "libx264", "aac", f"aac ac3 eac3 mp3 alac {_PCM}"),
        (".mkv", "libx264", "aac", f"aac ac3 eac3 mp2 mp3 alac flac opus vorbis dts truehd {_PCM}"),
        (".ts", "libx264", "aac", "aac aac_latm ac3 eac3 mp2 mp3 dts"),
        (".webm", "libvpx-vp9", "libopus", "opus vorbis"),
    )
}
_ENCODER_OPTIONS = {
    "libx264": {"crf": "18", "preset": "veryfast"},
    "libvpx-vp9": {"crf": "24", "b": "0", "cpu-used": "5", "row-mt": "1"},
}
_BT709_MATRIX = 1  # ITU-T H.273.


def check_video_suffix(path: Path) -> None:
    if path.suffix.lower() not in OUTPUT_FORMATS:
        raise MediaError(f"{path} must end in one of {', '.join(OUTPUT_FORMATS)}")


def write_video(path: Path, frames: Iterable[Frame], source: VideoReader) -> None:
    """Encode `frames`, which replace those of `source`, as 8-bit 4:2:0, and add the audio of `source`.

    Subtitle streams, cover art and tags are dropped, because they can repeat the text that was removed.
    """
    check_video_suffix(path)
    output_format = OUTPUT_FORMATS[path.suffix.lower()]
    # A broadcast clock starts at an arbitrary value, which a file format would play as a delay.
    shift = source.demuxer.start_time if source.demuxer.is_broadcast and path.suffix.lower() != ".ts" else None
    try:
        with (
            write_atomically(path) as temporary_path,
            Demuxer(source.path) as audio_source,
            av.open(f"file:{temporary_path.absolute()}", "w") as output,
        ):
            encoder = output_format.video_encoder
            stream = output.add_stream(encoder, source.demuxer.frame_rate, _ENCODER_OPTIONS[encoder])
            assert isinstance(stream, av.VideoStream)
            audio_packets = add_audio_tracks(
                audio_source, output, output_format.copied_audio_codecs, output_format.audio_encoder
            )
            video_packets = _encode_frames(frames, stream, source)
            for packet in heapq.merge(video_packets, audio_packets, key=lambda packet: get_decoding_time(packet) or 0):
                output.mux(shift_packet(packet, -float(shift or 0)))
    except av.FFmpegError as error:
        raise MediaError(f"{path} cannot be written: {error.strerror}") from error


def _configure_encoder(stream: av.VideoStream, frame: Frame, source: VideoReader) -> None:
    codec = stream.codec_context
    codec.width = frame.width + frame.width % 2
    codec.height = frame.height + frame.height % 2
    codec.pix_fmt = "yuv420p"
    codec.colorspace = _BT709_MATRIX
    codec.color_range = ColorRange.MPEG
    # Decoding preserves the primaries and the transfer function, except that it maps HDR to BT.709.
    template = source.first_frame
    assert template is not None
    is_hdr = template.color_trc in HDR_TRANSFERS
    codec.color_primaries = ColorPrimaries.BT709 if is_hdr else template.color_primaries
    codec.color_trc = ColorTrc.BT709 if is_hdr else template.color_trc
    codec.thread_type = "AUTO"
    stream.time_base = codec.time_base = source.time_base


def _encode_frames(frames: Iterable[Frame], stream: av.VideoStream, source: VideoReader) -> Iterator[av.Packet]:
    codec, reformatter = stream.codec_context, VideoReformatter()
    durations: dict[int | None, int] = {}

    def encode_frame(frame: av.VideoFrame | None) -> Iterator[av.Packet]:
        for packet in stream.encode(frame):
            packet.duration = durations.pop(packet.pts)
            yield packet

    for frame in frames:
        if not codec.is_open:
            _configure_encoder(stream, frame, source)
        pixels = frame.pixels
        if frame.height % 2 or frame.width % 2:  # 4:2:0 requires even dimensions.
            pixels = np.pad(pixels, ((0, frame.height % 2), (0, frame.width % 2), (0, 0)), "edge")
        converted = reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        converted.pts = round((source.first_timestamp + Fraction(frame.time)) / source.time_base)
        converted.time_base = source.time_base
        durations[converted.pts] = round((frame.end - frame.time) / source.time_base)
        yield from encode_frame(converted)
    yield from encode_frame(None)
