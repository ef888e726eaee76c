"""Removing timestamp discontinuities, such as those between concatenated recordings, with audio kept in sync."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import av

_MAX_GAP_SECONDS = 10  # As in FFmpeg, a longer forward jump in a broadcast stream is a discontinuity.
_MAX_BACKWARD_JUMP_SECONDS = 1  # In other formats, a shorter backward jump is jitter.
_MAX_PENDING_PACKETS = 500  # About 10 s of audio, which exceeds the interleaving distance.


def to_fraction(value: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(value.numerator, value.denominator)


@dataclass
class _TrackClock:
    offset: float = 0.0
    """Seconds added to the stored timestamps."""
    last_time: float | None = None
    """The last stored decoding timestamp, in seconds."""
    pending: list[av.Packet] = field(default_factory=list)
    """Audio packets after a discontinuity that the video has not reached."""


class ClockCorrector:
    """Shifts timestamps in place so that the video continues at each discontinuity. Audio gets the same shift.

    Args:
        is_broadcast: whether the format allows discontinuities.
        frame_duration: seconds, for video packets without a duration.
    """

    def __init__(self, is_broadcast: bool, frame_duration: Fraction) -> None:
        self.discontinuity_count = 0
        self._min_step = 0 if is_broadcast else -_MAX_BACKWARD_JUMP_SECONDS
        self._max_step = _MAX_GAP_SECONDS if is_broadcast else math.inf
        self._frame_duration = float(frame_duration)
        self._video = _TrackClock()
        self._video_end_time = -math.inf
        self._audio: dict[int, _TrackClock] = {}

    def process_video(self, packet: av.Packet) -> list[av.Packet]:
        """Return the packets that are ready: `packet`, after any audio that was waiting for its discontinuity."""
        time = get_decoding_time(packet)
        if time is None:
            return [packet]
        time_base = float(packet.time_base)
        presentation_time = time if packet.pts is None else packet.pts * time_base
        released = []
        if self._is_discontinuous(self._video, time) and not self._is_video_pause(time):
            self._video.offset = self._video_end_time - presentation_time
            self.discontinuity_count += 1
            released = self.release_audio()
        self._video.last_time = time
        duration = (packet.duration or 0) * time_base or self._frame_duration
        self._video_end_time = max(self._video_end_time, presentation_time + self._video.offset + duration)
        return [*released, shift_packet(packet, self._video.offset)]

    def process_audio(self, packet: av.Packet, audio_index: int) -> list[av.Packet]:
        """Return the packets that are ready. After a discontinuity, audio is buffered until the video has one too."""
        track = self._audio.setdefault(audio_index, _TrackClock(self._video.offset))
        time = get_decoding_time(packet)
        is_discontinuous = time is not None and self._is_discontinuous(track, time)
        if time is not None:
            track.last_time = time
        if track.pending or (is_discontinuous and track.offset == self._video.offset):
            track.pending.append(packet)
            return self.release_audio() if len(track.pending) > _MAX_PENDING_PACKETS else []
        if is_discontinuous:
            track.offset = self._video.offset
        return [shift_packet(packet, track.offset)]

    def release_audio(self) -> list[av.Packet]:
        """Return the buffered audio packets, shifted by the video's current offset."""
        released = []
        for track in self._audio.values():
            if track.pending:
                track.offset = self._video.offset
                released += [shift_packet(packet, track.offset) for packet in track.pending]
                track.pending = []
        return released

    def _is_discontinuous(self, track: _TrackClock, time: float) -> bool:
        return track.last_time is not None and not self._min_step <= time - track.last_time <= self._max_step

    def _is_video_pause(self, time: float) -> bool:
        """Return whether audio played continuously through a forward jump of the video to `time`."""
        assert self._video.last_time is not None
        return time > self._video.last_time and any(
            track.offset == self._video.offset
            and not track.pending
            and track.last_time is not None
            and abs(time - track.last_time) < _MAX_GAP_SECONDS / 2
            for track in self._audio.values()
        )


def get_decoding_time(packet: av.Packet) -> float | None:
    return None if packet.dts is None else packet.dts * float(packet.time_base)


def shift_packet(packet: av.Packet, seconds: float) -> av.Packet:
    if seconds:
        ticks = round(seconds / float(packet.time_base))
        packet.pts = None if packet.pts is None else packet.pts + ticks
        packet.dts = None if packet.dts is None else packet.dts + ticks
    return packet
