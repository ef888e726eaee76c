import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.helpers import write_clip
from tests.media.clips import (
    compute_mean_error,
    create_texture,
    measure_beep_times,
    measure_flash_times,
    write_flash_clip,
)
from textcrf_torch.media.encoding import OUTPUT_FORMATS, write_video
from textcrf_torch.media.limits import MediaError
from textcrf_torch.media.video import VideoReader


def convert_video(source, output):
    with VideoReader(source) as reader:
        write_video(output, reader.read_frames(), reader)
    return output


def read_audio_packets(path):
    with av.open(path) as container:
        return [(bytes(packet), packet.pts) for packet in container.demux(audio=0) if packet.size]


@pytest.mark.parametrize("suffix", OUTPUT_FORMATS)
@pytest.mark.parametrize(
    ("name", "codec", "sample_rate"),
    [
        ("a.mov", "pcm_s16le", 44_100),
        ("a.mov", "pcm_mulaw", 8000),
        ("a.mov", "adpcm_ima_qt", 22_050),
        ("a.mkv", "flac", 96_000),
        ("a.mkv", "libopus", 48_000),
        ("a.mp4", "aac", 44_100),
        ("a.ts", "aac", 48_000),
        ("a.ts", "mp2", 48_000),
        ("a.vob", "pcm_dvd", 48_000),
        ("a.wmv", "wmav2", 44_100),
    ],
)
def test_audio_is_playable_and_in_sync(tmp_path, name, codec, sample_rate, suffix):
    video_codec = {"a.vob": "mpeg2video", "a.wmv": "wmv2"}.get(name, "libx264")
    source = write_flash_clip(tmp_path / name, [codec], video_codec=video_codec, sample_rate=sample_rate)
    output = convert_video(source, tmp_path / f"b{suffix}")
    expected, actual = (np.subtract(measure_beep_times(path), measure_flash_times(path)) for path in (source, output))
    assert len(actual) == 1 and actual == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_supported_audio_is_copied(tmp_path, suffix):
    source = write_flash_clip(tmp_path / f"a{suffix}")
    assert read_audio_packets(convert_video(source, tmp_path / f"b{suffix}")) == read_audio_packets(source)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_all_tracks_and_language_tags_are_kept(tmp_path, suffix):
    source = write_flash_clip(tmp_path / "a.mkv", ["pcm_s16le", "aac"])
    with av.open(convert_video(source, tmp_path / f"b{suffix}")) as output:
        assert len(output.streams.audio) == 2
        assert output.streams.audio[0].language == "deu"


def test_undecodable_track_is_omitted_unless_it_is_the_only_one(tmp_path):
    for name, codecs in (("two.mkv", ["aac", "flac"]), ("one.mkv", ["flac"])):
        path = write_flash_clip(tmp_path / name, codecs)
        path.write_bytes(path.read_bytes().replace(b"A_FLAC", b"A_NONE"))
    with pytest.warns(UserWarning, match=r"audio tracks \[2\]"):
        output = convert_video(tmp_path / "two.mkv", tmp_path / "b.mp4")
    assert measure_beep_times(output) == pytest.approx(measure_flash_times(output), abs=0.03)
    with pytest.raises(MediaError, match="cannot decode"):
        convert_video(tmp_path / "one.mkv", tmp_path / "c.mp4")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize(
    "second_options",
    [{}, {"start": 500.0}, {"mpegts_start_pid": "768", "audio_codecs": ["mp2"], "sample_rate": 32_000}],
)
def test_audio_of_joined_recordings_follows_the_video(tmp_path, suffix, second_options):
    parts = [
        write_flash_clip(tmp_path / "1.ts", audio_seconds=1.5, start=20.0),
        write_flash_clip(tmp_path / "2.ts", audio_seconds=2.4, **second_options),
        write_flash_clip(tmp_path / "3.ts"),
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    output = convert_video(tmp_path / "joined.ts", tmp_path / f"b{suffix}")
    flash_times = measure_flash_times(output)
    assert np.diff(flash_times) == pytest.approx([2, 2], abs=0.002)
    assert measure_beep_times(output) == pytest.approx(flash_times, abs=0.035)
    assert suffix == ".ts" or flash_times[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".webm"])
def test_audio_hidden_by_an_edit_list_stays_hidden(tmp_path, suffix):
    data = bytearray(write_flash_clip(tmp_path / "a.mp4").read_bytes())
    # Start the audio track's only edit at 1.4 s, after the beep.
    struct.pack_into(">I", data, data.rindex(b"elst") + 16, round(1.4 * 48_000))
    (tmp_path / "a.mp4").write_bytes(data)
    with av.open(
        convert_video(tmp_path / "a.mp4", tmp_path / f"b{suffix}"), options={"ignore_editlist": "1"}
    ) as output:
        frames = list(output.decode(audio=0))
    assert sum(frame.samples for frame in frames) / 48_000 == pytest.approx(0.65, abs=0.08)
    assert max(np.abs(frame.to_ndarray()).max() for frame in frames) < 0.01


def test_odd_display_size_is_written_as_even_yuv420(tmp_path):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(75, 64)

    source = write_clip(tmp_path / "a.mp4", [create_texture(1)], prepare=configure_stream)
    with av.open(convert_video(source, tmp_path / "b.mp4")) as output, VideoReader(source) as reader:
        frame = next(output.decode(video=0))
        assert (frame.format.name, frame.width, frame.height) == ("yuv420p", 76, 48)
        assert compute_mean_error(frame.to_ndarray(format="rgb24")[:, :75], next(reader.read_frames()).pixels) < 5
