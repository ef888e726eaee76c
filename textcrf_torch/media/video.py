"""Decoding the video track of a local file into timed frames."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import av

from textcrf_torch.media.clock import to_fraction
from textcrf_torch.media.demuxing import Demuxer
from textcrf_torch.media.display import DecodedImage, Deinterlacer, RgbConverter, get_frame_format
from textcrf_torch.media.frame_type import Frame
from textcrf_torch.media.limits import MediaError, check_size


class _TimedFrame(NamedTuple):
    frame: av.VideoFrame
    number: int
    time: Fraction
    end: Fraction


class VideoReader:
    """The video stream that a player shows. Use it as a context manager, and call `read_frames` once.

    Attributes:
        time_base: seconds per timestamp unit.
        first_timestamp: the first frame's timestamp in seconds, once a frame has been read.
        first_frame: that frame as it was decoded.
    """

    def __init__(self, path: str | Path, gpu: int | None = None) -> None:
        self.path = path
        self.demuxer = Demuxer(path, gpu)
        self.time_base = to_fraction(self.demuxer.video_stream.time_base or 1)
        self.first_timestamp = Fraction(0)
        self.first_frame: av.VideoFrame | None = None
        self._damage: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.demuxer.container.close()

    @property
    def clock_offset(self) -> float:
        """Seconds from the container's start to the first frame."""
        start_time = self.demuxer.start_time
        if start_time is None:
            return 0.0
        # Negative timestamps in a file format are audio priming, which a player skips.
        start_time = start_time if self.demuxer.is_broadcast else max(start_time, Fraction(0))
        return max(0.0, round(float(self.first_timestamp - start_time), 6))

    def read_frames(self, start: float = 0.0, end: float = float("inf")) -> Iterator[Frame]:
        """Yield the frames that are displayed between `start` and `end` seconds, all at the size of the first.

        Raises:
            MediaError: after the last frame, if the file is damaged or truncated.
        """
        codec = self.demuxer.video_stream.codec_context
        check_size(self.path, codec.width, codec.height)
        pending: deque[_TimedFrame] = deque()
        converter: RgbConverter | None = None
        deinterlacer: Deinterlacer | None = None

        def emit_frames(frame: av.VideoFrame | None) -> Iterator[Frame]:
            for output in deinterlacer.process_frame(frame) if deinterlacer else filter(None, [frame]):
                assert converter is not None
                timed = pending.popleft()
                image = DecodedImage(output, converter)
                yield Frame(timed.number, float(timed.time), float(timed.end), image, self.clock_offset)

        try:
            for timed in self._assign_times(start):
                if float(timed.time) >= end:
                    break
                if converter is None or converter.frame_format != get_frame_format(timed.frame):
                    yield from emit_frames(None)
                    converter = self._create_converter(timed.frame, converter)
                    deinterlacer = None
                if float(timed.end) > start:
                    if timed.frame.interlaced_frame and not deinterlacer:
                        deinterlacer = Deinterlacer(timed.frame)
                    pending.append(timed)
                    yield from emit_frames(timed.frame)
            yield from emit_frames(None)
        except av.FFmpegError as error:
            raise MediaError(f"{self.path} cannot be decoded: {error.strerror}") from error
        if damage := self.demuxer.damage or self._damage:
            raise MediaError(f"{self.path} {damage}")

    def _create_converter(self, frame: av.VideoFrame, previous: RgbConverter | None) -> RgbConverter:
        check_size(self.path, frame.width, frame.height)
        stream = self.demuxer.video_stream
        # The container's ratio overrides the codec's, but describes only the initial size.
        is_resized = previous is not None and self.first_frame is not None and frame.width != self.first_frame.width
        aspect_ratio = (stream.codec_context if is_resized else stream).sample_aspect_ratio
        converter = RgbConverter(frame, to_fraction(aspect_ratio or 1), previous.size if previous else None)
        check_size(self.path, *converter.size)
        return converter

    def _assign_times(self, start: float) -> Iterator[_TimedFrame]:
        """Yield each decoded frame with its display interval. Time increases strictly, whatever the timestamps."""
        frame_duration = 1 / self.demuxer.frame_rate
        previous: _TimedFrame | None = None
        for number, frame in self._decode_frames(start):
            # AVI stores only the decoding order, from which FFmpeg can infer a wrong presentation time.
            ticks = frame.dts if self.demuxer.format_name == "avi" else frame.pts
            if previous is None:
                self.first_timestamp = (ticks or 0) * self.time_base
                time = Fraction(0)
            else:
                time = (
                    previous.time + frame_duration if ticks is None else ticks * self.time_base - self.first_timestamp
                )
                time = max(time, previous.time + self.time_base)
                # After a seek, the frames in between were not decoded.
                yield previous._replace(end=time if number == previous.number + 1 else previous.end)
            previous = _TimedFrame(frame, number, time, time + (frame.duration * self.time_base or frame_duration))
        if previous is None:
            self._damage = self._damage or "has no frame that can be decoded"
        else:
            yield previous

    def _decode_frames(self, start: float) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield `(number, frame)` for the first frame, and for every frame from some time before `start`."""
        packets: Iterator[av.Packet] = (item.packet for item in self.demuxer.read_packets() if item.audio_index is None)
        timestamps: list[int | None] = []  # Of the packets up to the seek point.
        number = 0
        for packet in packets:
            if not packet.is_discard:
                timestamps.append(packet.pts)
            for frame in self._decode_packet(packet, number):
                self.first_frame = self.first_frame or frame
                yield number, frame
                number += 1
            if number:
                break

        keyframe_timestamp = None
        if start > 0 and self._is_seekable() and None not in timestamps:
            assert self.first_frame is not None and self.first_frame.pts is not None
            first_ticks = self.first_frame.pts
            skipped, buffered = _skip_packets(packets, first_ticks + start / self.time_base)
            packets = chain(buffered, packets)
            if skipped:
                self.demuxer.video_stream.codec_context.flush_buffers()
                keyframe_timestamp = buffered[0].pts
                timestamps += skipped + [packet.pts for packet in buffered if not packet.is_discard]

        for packet in packets:
            # The leading frames of an open GOP reference frames that were skipped.
            if keyframe_timestamp is not None and packet.pts is not None and packet.pts < keyframe_timestamp:
                continue
            for frame in self._decode_packet(packet, number):
                if keyframe_timestamp is not None and frame.pts is not None:
                    number = sum(ticks is not None and first_ticks <= ticks < frame.pts for ticks in timestamps)
                    keyframe_timestamp = None
                yield number, frame
                number += 1

    def _is_seekable(self) -> bool:
        """Return whether each packet is one frame with a presentation timestamp, so that packets can be counted."""
        frame = self.first_frame
        codec_name = self.demuxer.video_stream.codec_context.codec.canonical_name
        if frame is None or frame.pts is None or self.demuxer.format_name == "avi":
            return False
        # VP8 has packets that are never displayed, and H.264 can store each field as a packet.
        return codec_name != "vp8" and not (codec_name == "h264" and frame.interlaced_frame)

    def _decode_packet(self, packet: av.Packet, frame_count: int) -> list[av.VideoFrame]:
        """Return the frames that the decoder emits, and record any damage."""
        assert packet.stream is not None
        codec = packet.stream.codec_context
        if not codec.is_open:
            codec.thread_type = "AUTO"
        try:
            frames = codec.decode(packet)
            # A broadcast demuxer flags a packet at every splice, so only the decoder's flag is reliable there.
            is_truncated = packet.is_corrupt and not self.demuxer.is_broadcast
            is_damaged = is_truncated or any(frame.is_corrupt for frame in frames)
        except av.FFmpegError:
            frames = []
            is_damaged = frame_count > 0  # A recording can start between two keyframes.
        if is_damaged and not self._damage:
            self._damage = f"is damaged or cut short near frame {frame_count}"
        return frames


def _skip_packets(packets: Iterator[av.Packet], target_timestamp: float) -> tuple[list[int], list[av.Packet]]:
    """Demux up to `target_timestamp` without decoding. Unlike a container seek, this keeps frame numbers exact.

    Returns:
        The timestamps of the skipped packets, and the packets from the last keyframe but one. The extra GOP lets a
        decoder recover from an open GOP or an intra refresh before the target.
    """
    skipped: list[int] = []
    previous_gop: list[av.Packet] = []
    current_gop: list[av.Packet] = []
    for packet in packets:
        if packet.pts is None or packet.pts > target_timestamp:
            current_gop.append(packet)
            break
        if packet.is_keyframe:
            skipped += [other.pts for other in previous_gop if other.pts is not None and not other.is_discard]
            previous_gop, current_gop = current_gop, []
        current_gop.append(packet)
    return skipped, previous_gop + current_gop
