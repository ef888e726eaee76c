"""Demuxing a local video file into one video track and its audio tracks, on one continuous clock."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition

from textcrf_torch.media.clock import ClockCorrector, to_fraction
from textcrf_torch.media.limits import MAX_PIXELS, MediaError, resolve_local_file
from textcrf_torch.media.transport_stream import ChunkReader, split_transport_stream

# Self-contained formats only: a playlist could reference other files or a server.
_FORMATS_WITH_DURATION = ("mov", "matroska", "avi", "flv", "mxf", "asf")
_FORMATS = (*_FORMATS_WITH_DURATION, *"mpegts mpeg mpegvideo ogg h264 hevc m4v ivf dv yuv4mpegpipe".split())
_OPEN_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": ",".join(_FORMATS), "max_pixels": str(MAX_PIXELS)}
_HEIF_BRANDS = ("heic", "heix", "mif1", "avif")
_STILL_IMAGE = Disposition.attached_pic | Disposition.timed_thumbnails
_PROBE_PACKET_COUNT = 200
_DURATION_TOLERANCE_SECONDS = 0.25  # Intact files overstate their duration by up to this much.
_AVI_UNKNOWN_FRAME_COUNT = 1 << 30  # FFmpeg's placeholder in an AVI that was written to a pipe.


class TrackPacket(NamedTuple):
    packet: av.Packet
    """An empty packet ends its stream, and drains the decoder."""
    audio_index: int | None
    """Index among the audio tracks; `None` for video."""


class Demuxer:
    """The packets of a file. Use it as a context manager, and call `read_packets` once.

    Attributes:
        container, video_stream: those of the part that is being read. Only MPEG-TS can have several parts.
        is_broadcast: whether the format allows timestamp discontinuities, as MPEG-TS and MPEG-PS do.
        start_time: the timestamp at which a player's clock reads zero, in seconds; `None` if the format has none.
        frame_rate: nominal frames per second.
        is_spliced: whether a new part or a timestamp discontinuity has been read.
        damage: a description of the truncation or corruption found so far.
    """

    def __init__(self, path: str | Path, gpu: int | None = None) -> None:
        self.path = path
        self._gpu = gpu
        self._file = resolve_local_file(path)
        self._parts: Iterator[ChunkReader] = iter(())
        self.container = self._open_container()
        try:
            self.format_name = self.container.format.name.split(",")[0]
            if self.container.metadata.get("major_brand") in _HEIF_BRANDS:
                raise MediaError(f"{path} is a HEIF image: give it the suffix .heic or .avif")
            if self.format_name == "mpegts":
                self._parts = split_transport_stream(self._file)
                self.container.close()
                self.container = self._open_container(next(self._parts))
            self.video_stream = self._select_video_stream()
        except BaseException:
            self.container.close()
            raise
        self.is_broadcast = bool(self.container.format.flags & av.format.Flags.ts_discont.value)
        start_time = self.container.start_time
        self.start_time = None if start_time is None else Fraction(start_time, av.time_base)
        self.frame_rate = to_fraction(self.video_stream.guessed_rate or 25)
        self.damage: str | None = None
        self._clock = ClockCorrector(self.is_broadcast, 1 / self.frame_rate)
        self._part_count = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    @property
    def is_spliced(self) -> bool:
        return self._part_count > 1 or self._clock.discontinuity_count > 0

    def read_packets(self) -> Iterator[TrackPacket]:
        """Yield the video and audio packets in file order, with corrected timestamps."""
        yield from self._read_part()
        for part in self._parts:
            self.container.close()
            self.container = self._open_container(part)
            self.video_stream = self._select_video_stream()
            self._part_count += 1
            yield from self._read_part()

    def _open_container(self, part: ChunkReader | None = None) -> InputContainer:
        accelerator = None if self._gpu is None else HWAccel("cuda", str(self._gpu), allow_software_fallback=False)
        try:
            source, format_name = (part, "mpegts") if part else (f"file:{self._file}", None)
            return av.open(source, "r", format_name, options=_OPEN_OPTIONS, hwaccel=accelerator)
        except (av.FFmpegError, RuntimeError) as error:
            cause = "it is cut short or damaged, a playlist, or not a video or image in a supported format"
            cause = cause if self._gpu is None else f"NVDEC is unavailable for it, or {cause}"
            raise MediaError(f"{self.path} cannot be opened: {cause} ({getattr(error, 'strerror', error)})") from error

    def _select_video_stream(self) -> av.VideoStream:
        """Return the stream that a player shows: moving rather than still, then the default, then the largest."""
        streams = [
            stream
            for stream in self.container.streams.video
            if stream.codec_context and not stream.disposition & _STILL_IMAGE
        ]
        if not streams:
            raise MediaError(f"{self.path} has no video stream that can be decoded")
        packet_counts: Counter[int] = Counter()
        if len(streams) > 1 and self.format_name != "mpegts":  # Cover art often has no disposition flag.
            with self._open_container() as probe:
                packets = islice(probe.demux(probe.streams.video), _PROBE_PACKET_COUNT)
                packet_counts.update(packet.stream_index for packet in packets if packet.size)
        return max(
            streams,
            key=lambda stream: (
                packet_counts[stream.index] > 1,
                bool(stream.disposition & Disposition.default),
                stream.codec_context.width * stream.codec_context.height,
            ),
        )

    def select_audio_streams(self) -> list[av.AudioStream]:
        """Return the audio streams, except those of other programs in a multiplex."""
        for program in self.container.programs:
            indices = {stream.index for stream in program.streams}
            if self.video_stream.index in indices:
                return [stream for stream in self.container.streams.audio if stream.index in indices]
        return list(self.container.streams.audio)

    def _read_part(self) -> Iterator[TrackPacket]:
        streams = [*self.select_audio_streams(), self.video_stream]
        audio_indices = {stream.index: index for index, stream in enumerate(streams[:-1])}
        end_time = 0.0
        try:
            for packet in self.container.demux():
                if not packet.size:
                    continue
                end_time = max(end_time, self._get_end_time(packet))
                if packet.stream_index == self.video_stream.index:
                    ready = self._clock.process_video(packet)
                elif packet.stream_index in audio_indices:
                    ready = self._clock.process_audio(packet, audio_indices[packet.stream_index])
                else:
                    continue
                yield from (TrackPacket(item, audio_indices.get(item.stream_index)) for item in ready)
        except av.FFmpegError as error:
            self.damage = f"is damaged or cut short: {error.strerror}"
        yield from (TrackPacket(item, audio_indices[item.stream_index]) for item in self._clock.release_audio())
        for stream in streams:
            terminator: av.Packet = av.Packet()
            terminator.stream = stream
            terminator.time_base = stream.time_base
            yield TrackPacket(terminator, audio_indices.get(stream.index))
        if end_time < (duration := self._get_declared_duration()) - _DURATION_TOLERANCE_SECONDS:
            self.damage = f"is cut short: it contains {end_time:.2f} of its {duration:.2f} seconds"

    def _get_end_time(self, packet: av.Packet) -> float:
        timestamp = packet.dts if packet.pts is None else packet.pts
        if timestamp is None or not packet.time_base:
            return 0.0
        end_time = (timestamp + (packet.duration or 0)) * float(packet.time_base)
        if not packet.duration and packet.stream_index == self.video_stream.index:  # ASF and FLV store no durations.
            end_time += 1 / self.frame_rate
        return end_time

    def _get_declared_duration(self) -> float:
        if self.format_name == "avi":  # FFmpeg adjusts the duration of a truncated AVI, but not its frame count.
            frame_count = self.video_stream.frames
            return frame_count * float(self.video_stream.time_base) if frame_count < _AVI_UNKNOWN_FRAME_COUNT else 0.0
        if self.format_name not in _FORMATS_WITH_DURATION or self.container.duration_estimation_method == "bitrate":
            return 0.0
        return (self.container.duration or 0) / av.time_base
