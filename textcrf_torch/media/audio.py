"""Carrying a file's audio tracks into another container: copied where possible, otherwise re-encoded."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition

from textcrf_torch.media.demuxing import Demuxer
from textcrf_torch.media.limits import MediaError

_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}  # Other channel counts are downmixed to stereo.
_DEFAULT_SAMPLE_RATE = 48_000
_BITS_PER_CHANNEL_SECOND = 96_000
_SYNC_TOLERANCE_SECONDS = 0.03  # A larger gap is filled with silence, and a larger overlap is trimmed.
_MAX_PRIMING_PACKETS = 3  # An edit list hides this many leading packets for the encoder delay alone.


@dataclass
class _TrackInfo:
    """The properties of an audio track that a scan of its packets finds."""

    codec_name: str | None
    sample_rate: int
    channel_count: int
    language: str | None
    disposition: Disposition
    is_copyable: bool = True
    """Whether the timestamps increase, and an edit list hides no more than the priming and trailing packets."""
    last_timestamp: int | None = None
    hidden_packet_count: int = 0
    """Since the last audible packet."""

    @classmethod
    def from_stream(cls, stream: av.AudioStream) -> "_TrackInfo":
        codec = stream.codec_context
        if codec is None or not codec.sample_rate:
            return cls(None, 0, 0, stream.language, stream.disposition)
        return cls(codec.codec.canonical_name, codec.sample_rate, codec.channels, stream.language, stream.disposition)

    def add_packet(self, packet: av.Packet) -> None:
        if packet.is_discard:
            self.hidden_packet_count += 1
            return
        if self.last_timestamp is None:
            self.is_copyable &= packet.dts is not None and self.hidden_packet_count <= _MAX_PRIMING_PACKETS
        else:
            self.is_copyable &= packet.dts is not None and packet.dts > self.last_timestamp
            self.is_copyable &= not self.hidden_packet_count
        self.last_timestamp = packet.dts
        self.hidden_packet_count = 0


class _AudioCopier:
    def __init__(self, output: OutputContainer, source: av.AudioStream) -> None:
        self.stream = output.add_stream_from_template(source)
        self._is_priming = True

    def convert_packet(self, packet: av.Packet) -> Iterator[av.Packet]:
        self._is_priming &= packet.is_discard
        if packet.size and (self._is_priming or not packet.is_discard):
            packet.stream = self.stream
            yield packet

    def flush_packets(self) -> Iterator[av.Packet]:
        return iter(())


class _AudioTranscoder:
    """Re-encodes a track as a gapless stream in which each sample is at its timestamp."""

    def __init__(self, output: OutputContainer, encoder_name: str, info: _TrackInfo) -> None:
        supported_rates = av.Codec(encoder_name, "w").audio_rates or ()
        self._sample_rate = info.sample_rate if info.sample_rate in supported_rates else _DEFAULT_SAMPLE_RATE
        self._layout = _LAYOUTS.get(info.channel_count, "stereo")
        stream = output.add_stream(encoder_name, self._sample_rate, layout=self._layout)
        assert isinstance(stream, av.AudioStream)
        self.stream = stream
        self._channel_count = stream.codec_context.channels
        stream.codec_context.bit_rate = self._channel_count * min(_BITS_PER_CHANNEL_SECOND, 4 * self._sample_rate)
        self._resampler: av.AudioResampler | None = None
        self._input_format: tuple[str, str, int] | None = None
        self._next_sample: int | None = None

    def convert_packet(self, packet: av.Packet) -> Iterator[av.Packet]:
        try:
            frames = packet.decode() if packet.stream and packet.stream.codec_context else []
        except av.InvalidDataError:  # As in a player, a corrupt packet becomes silence.
            return
        for frame in frames:
            input_format = frame.format.name, frame.layout.name, frame.sample_rate
            if self._resampler is None or input_format != self._input_format:
                self._resampler = av.AudioResampler("fltp", self._layout, self._sample_rate)
                self._input_format = input_format
            time = frame.time
            frame.pts = None
            chunks = [chunk.to_ndarray() for chunk in self._resampler.resample(frame)]
            if chunks:
                yield from self._align_samples(np.concatenate(chunks, 1), time)

    def flush_packets(self) -> Iterator[av.Packet]:
        yield from self.stream.encode(None)

    def _align_samples(self, samples: np.ndarray, time: float | None) -> Iterator[av.Packet]:
        if self._next_sample is None:
            self._next_sample = round((time or 0) * self._sample_rate)
        gap = 0 if time is None else round(time * self._sample_rate) - self._next_sample
        if abs(gap) > _SYNC_TOLERANCE_SECONDS * self._sample_rate:
            for remaining in range(gap, 0, -self._sample_rate):
                silence = np.zeros((self._channel_count, min(remaining, self._sample_rate)), np.float32)
                yield from self._encode_samples(silence)
            samples = samples[:, max(-gap, 0) :]
        if samples.size:
            yield from self._encode_samples(samples)

    def _encode_samples(self, samples: np.ndarray) -> list[av.Packet]:
        assert self._next_sample is not None
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
        frame.sample_rate = self._sample_rate
        frame.time_base = Fraction(1, self._sample_rate)
        frame.pts = self._next_sample
        self._next_sample += frame.samples
        return self.stream.encode(frame)


def add_audio_tracks(
    demuxer: Demuxer, output: OutputContainer, copied_codecs: frozenset[str], encoder_name: str
) -> Iterator[av.Packet]:
    """Add the audio streams to `output` immediately, and return an iterator over their packets.

    Args:
        demuxer: the source, from which no packet has been read.
        output: a container whose header has not been written.
        copied_codecs: the codecs that players accept in this container.
        encoder_name: the encoder for other codecs, and for tracks whose timestamps have to be repaired.

    Raises:
        MediaError: the source has audio, but no track can be decoded. If some can, the others cause a warning.
    """
    tracks, is_spliced = _scan_tracks(demuxer.path)
    undecodable = [index + 1 for index, info in tracks.items() if info.codec_name is None]
    if undecodable and len(undecodable) == len(tracks):
        raise MediaError(f"{demuxer.path} has audio in a codec that FFmpeg cannot decode: convert or remove the audio")
    if undecodable:
        warnings.warn(f"{demuxer.path}: omitting audio tracks {undecodable}, which FFmpeg cannot decode", stacklevel=2)

    converters: dict[int | None, _AudioCopier | _AudioTranscoder] = {}
    for index, info in sorted(tracks.items()):
        if info.codec_name is None:
            continue
        if info.codec_name in copied_codecs and info.is_copyable and not is_spliced:
            converters[index] = _AudioCopier(output, demuxer.select_audio_streams()[index])
        else:
            converters[index] = _AudioTranscoder(output, encoder_name, info)
        converters[index].stream.disposition = info.disposition
        if info.language:
            converters[index].stream.metadata["language"] = info.language

    def convert_packets() -> Iterator[av.Packet]:
        for packet, audio_index in demuxer.read_packets() if converters else ():
            if audio_index in converters:
                yield from converters[audio_index].convert_packet(packet)
        for converter in converters.values():
            yield from converter.flush_packets()

    return convert_packets()


def _scan_tracks(path: str | Path) -> tuple[dict[int, _TrackInfo], bool]:
    """Return the audio tracks that have packets, by index, and whether the file is spliced."""
    tracks: dict[int, _TrackInfo] = {}
    with Demuxer(path) as demuxer:
        for packet, audio_index in demuxer.read_packets():
            if audio_index is not None and packet.size:
                if audio_index not in tracks:
                    tracks[audio_index] = _TrackInfo.from_stream(demuxer.select_audio_streams()[audio_index])
                tracks[audio_index].add_packet(packet)
        return tracks, demuxer.is_spliced
