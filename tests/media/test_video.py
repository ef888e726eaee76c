import itertools
import pickle
import socket
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from tests.helpers import write_clip
from tests.media.clips import compute_mean_error, create_texture, write_flash_clip
from textcrf_torch.media.display import RgbConverter
from textcrf_torch.media.frames import VIDEO_SUFFIXES, read_frames
from textcrf_torch.media.limits import MediaError
from textcrf_torch.media.video import VideoReader

TEXTURE = create_texture(1)


def create_pan(frame_count):
    return [np.roll(TEXTURE, index, 1) for index in range(frame_count)]


def record_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(None) or method(*arguments))
    return calls


def write_yuv_frame(path, size, yuv, **properties):
    """Write one lossless 10-bit frame of a constant color."""
    with av.open(str(path), "w") as output:
        stream = output.add_stream("ffv1", 25, width=size[0], height=size[1], pix_fmt="yuv444p10le")
        frame = av.VideoFrame(*size, "yuv444p10le")
        for plane, value in zip(frame.planes, yuv, strict=True):
            np.frombuffer(plane, np.uint16)[:] = round(value)
        for name, value in properties.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        output.mux([*stream.encode(frame), *stream.encode()])
    return path


def test_errors_name_their_cause(tmp_path):
    Image.fromarray(TEXTURE).save(tmp_path / "intact.png")
    cases = {
        "truncated.png": ((tmp_path / "intact.png").read_bytes()[:900], "is truncated"),
        "a.mkv": (b"", "is empty"),
        "a.jpg": (b"hi", "damaged header"),
        "a.mp4": (b"hi", "not a video"),
    }
    for name, (content, cause) in cases.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(MediaError, match=cause):
            list(read_frames(tmp_path / name))
    with pytest.raises(MediaError, match="does not exist"):
        list(read_frames(tmp_path / "missing.mp4"))


def test_urls_and_playlists_open_no_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/clip.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n"
        (tmp_path / "list.m3u8").write_text(playlist)
        (tmp_path / "list.mp4").write_text(f"ffconcat version 1.0\nfile {url}\n")
        for name in (url, tmp_path / "list.m3u8", tmp_path / "list.mp4"):
            with pytest.raises(MediaError, match=r"local files|playlist"):
                list(read_frames(name))
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_variable_rate_times_count_from_the_first_frame(tmp_path, suffix):
    timestamps = [1500, 1540, 1580, 2000, 2010, 3300, 3340]
    path = write_clip(tmp_path / f"a{suffix}", [TEXTURE] * 7, timestamps)
    frames = list(read_frames(path))
    assert [frame.time for frame in frames] == pytest.approx([(value - 1500) / 1000 for value in timestamps])
    assert all(first.end == second.time for first, second in itertools.pairwise(frames))
    assert [frame.number for frame in read_frames(path, 0.3, 1.0)] == [2, 3, 4]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_clock_offset_is_the_delay_after_the_container_start(tmp_path, suffix):
    path = write_clip(tmp_path / f"a{suffix}", [TEXTURE] * 5, range(600, 800, 40), has_audio=True)
    priming_seconds = 1024 / 8000 if suffix == ".ts" else 0  # MPEG-TS cannot mark the AAC priming samples.
    assert [frame.clock_offset for frame in read_frames(path)] == pytest.approx([0.6 + priming_seconds] * 5, abs=0.002)


def test_reordered_avi_frames_have_uniform_times(tmp_path):
    path = write_clip(tmp_path / "a.avi", create_pan(20))
    assert [frame.time for frame in read_frames(path)] == pytest.approx(np.arange(20) / 25)


@pytest.mark.parametrize(
    ("suffix", "parameters"),
    [(".mp4", ""), (".ts", ""), (".mkv", ":open-gop=1:b-adapt=0"), (".mkv", ":intra-refresh=1:bframes=0")],
)
def test_seeking_skips_decoding_and_matches_a_full_read(tmp_path, monkeypatch, suffix, parameters):
    def configure_stream(stream):
        stream.codec_context.options["x264-params"] = f"keyint=10:scenecut=0{parameters}"

    timestamps = np.cumsum(np.random.default_rng(0).choice([20, 40, 70], 200)).tolist()
    path = write_clip(tmp_path / f"a{suffix}", create_pan(200), timestamps, prepare=configure_stream)
    all_frames = list(read_frames(path))
    calls = record_calls(monkeypatch, VideoReader, "_decode_packet")
    for start in (0.1, 0.9, 1.3, 6.0, 6.17, all_frames[170].time, all_frames[-1].time):
        calls.clear()
        actual = list(read_frames(path, start, start + 0.3))
        expected = [frame for frame in all_frames if frame.end > start and frame.time < start + 0.3]
        assert [(f.number, f.time, f.end) for f in actual] == [(f.number, f.time, f.end) for f in expected]
        assert (actual[0].pixels == expected[0].pixels).all()
        assert len(calls) < 100


def test_rgb_conversion_is_deferred_and_cached(tmp_path, monkeypatch):
    calls = record_calls(monkeypatch, RgbConverter, "convert_frame")
    frames = list(read_frames(write_clip(tmp_path / "a.mp4", create_pan(9))))
    expected_luma = 16 + create_pan(9)[5] @ [0.299, 0.587, 0.114] * 219 / 255
    assert compute_mean_error(frames[5].luma, expected_luma) < 3
    assert frames[5].shape == TEXTURE.shape and not calls
    assert frames[5].pixels is frames[5].pixels and len(calls) == 1
    assert compute_mean_error(pickle.loads(pickle.dumps(frames[2])).pixels, create_pan(9)[2]) < 9


@pytest.mark.parametrize(("degrees", "mirror"), list(itertools.product((0, 90, 180, 270), (False, True))))
def test_display_matrix_is_applied(tmp_path, degrees, mirror):
    path = write_clip(tmp_path / "a.mp4", [TEXTURE], prepare=lambda s: s.set_display_rotation(degrees, hflip=mirror))
    rotated = np.rot90(TEXTURE, degrees // 90)
    (frame,) = read_frames(path)
    assert compute_mean_error(frame.pixels, rotated[:, ::-1] if mirror else rotated) < 9
    assert np.corrcoef(frame.luma.ravel(), (frame.pixels @ [0.299, 0.587, 0.114]).ravel())[0, 1] > 0.99


def test_anamorphic_10_bit_video(tmp_path):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio, stream.codec_context.pix_fmt = Fraction(2), "yuv420p10le"

    (frame,) = read_frames(write_clip(tmp_path / "a.mp4", [TEXTURE], prepare=configure_stream))
    assert compute_mean_error(frame.pixels, TEXTURE.repeat(2, 1)) < 9


@pytest.mark.parametrize(("size", "weights"), [((1280, 720), (0.2126, 0.0722)), ((720, 576), (0.299, 0.114))])
def test_untagged_video_uses_the_matrix_of_its_size(tmp_path, size, weights):
    (red, green, blue), (kr, kb) = np.array([40, 200, 90]) / 255, weights
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    yuv = 64 + 876 * luma, 512 + 448 * (blue - luma) / (1 - kb), 512 + 448 * (red - luma) / (1 - kr)
    (frame,) = read_frames(write_yuv_frame(tmp_path / "a.mkv", size, yuv))
    assert frame.pixels[9, 9].tolist() == pytest.approx([40, 200, 90], abs=2)


@pytest.mark.parametrize(("transfer", "white", "gray"), [(16, 0.58, 0.38), (18, 0.75, 0.38)])
def test_hdr_reference_levels_map_to_sdr(tmp_path, transfer, white, gray):
    """BT.2408 gives the signal levels of reference white (203 nits) and of an 18% gray card (26 nits)."""
    levels = []
    for signal in (0, gray, white, 1):
        yuv = 64 + 876 * signal, 512, 512
        path = write_yuv_frame(tmp_path / "a.mkv", (16, 16), yuv, color_trc=transfer, colorspace=9, color_primaries=9)
        levels.append(int(next(read_frames(path)).pixels[8, 8, 1]))
    assert levels[:2] == pytest.approx([0, 255 * (26 / 203) ** (1 / 2.4)], abs=4)
    assert 235 <= levels[2] < levels[3]


def test_interlaced_video_has_no_combing(tmp_path):
    stripes = np.tile(np.arange(64)[:, None] // 8 % 2 * 200, (48, 1, 3)).astype(np.uint8)
    fields = [np.roll(stripes, 3 * index, 1) for index in range(8)]
    is_odd_row = np.arange(48)[:, None, None] % 2
    woven = [np.where(is_odd_row, odd, even) for even, odd in zip(fields[::2], fields[1::2], strict=True)]
    options = {"x264-params": "tff=1"}
    frames = list(
        read_frames(write_clip(tmp_path / "a.mkv", woven, prepare=lambda s: s.codec_context.options.update(options)))
    )
    assert len(frames) == 4
    actual, combed = (compute_mean_error(image[::2], image[1::2]) for image in (frames[1].pixels, woven[1]))
    assert actual < 0.6 * combed


def test_size_and_clock_change_keeps_one_size_and_timeline(tmp_path):
    parts = [write_clip(tmp_path / f"{k}.ts", [TEXTURE.repeat(k, 0).repeat(k, 1)] * 30).read_bytes() for k in (1, 2)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    frames = list(read_frames(tmp_path / "joined.ts"))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 25)
    assert compute_mean_error(frames[-1].pixels, TEXTURE) < 9


def test_transport_stream_with_changing_pids_yields_every_frame(tmp_path):
    first = write_flash_clip(tmp_path / "a.ts").read_bytes()
    second = write_flash_clip(
        tmp_path / "b.ts", ["mp2"], video_codec="mpeg2video", mpegts_start_pid="768", mpegts_service_id="7"
    ).read_bytes()
    (tmp_path / "joined.ts").write_bytes(first + second + first)
    frames = list(read_frames(tmp_path / "joined.ts"))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(150) / 25)
    assert [frame.number for frame in frames if frame.pixels.mean() > 128] == [25, 75, 125]


@pytest.mark.parametrize("cover_index", [0, 1])
def test_larger_single_frame_stream_is_not_selected(tmp_path, cover_index):
    with av.open(str(tmp_path / "a.mkv"), "w") as output:
        streams = [output.add_stream("mpeg4", 25, width=64, height=48) for _ in range(2)]
        cover, video = streams[cover_index], streams[1 - cover_index]
        cover.codec_context.width, cover.codec_context.height = 128, 96
        cover.disposition = av.stream.Disposition.default
        for stream, frame_count in ((cover, 1), (video, 10)):
            for _ in range(frame_count):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(TEXTURE, "rgb24")))
            output.mux(stream.encode())
    assert [frame.shape for frame in read_frames(tmp_path / "a.mkv")] == [TEXTURE.shape] * 10


@pytest.mark.parametrize(
    ("suffix", "format_name", "codec", "rate"),
    [
        (".wmv", "asf", "wmv2", 1),
        (".flv", "flv", "flv", 3),
        (".m2v", "mpeg2video", "mpeg2video", 25),
        (".m2t", "mpegts", "mpeg2video", 25),
        (".mod", "vob", "mpeg2video", 25),
        (".h264", "h264", "libx264", 25),
        (".ogg", "ogg", "libvpx", 25),
        (".qt", "mov", "libx264", 25),
        (".f4v", "f4v", "libx264", 25),
        (".3g2", "3g2", "mpeg4", 25),
    ],
)
def test_less_common_formats_and_low_rates(tmp_path, suffix, format_name, codec, rate):
    with av.open(str(tmp_path / f"a{suffix}"), "w", format_name) as output:
        stream = output.add_stream(codec, rate, width=64, height=48)
        for pixels in create_pan(12):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        output.mux(stream.encode())
    assert suffix in VIDEO_SUFFIXES
    times = [frame.time for frame in read_frames(tmp_path / f"a{suffix}")]
    assert times == pytest.approx(np.arange(12) / rate, abs=0.001)


def test_avi_written_to_a_pipe_is_intact(tmp_path):
    with (tmp_path / "a.avi").open("wb") as file:
        pipe = type("Pipe", (), {"write": staticmethod(file.write)})()
        with av.open(pipe, "w", "avi") as output:
            stream = output.add_stream("mpeg4", 25, width=64, height=48)
            for pixels in create_pan(12):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
    assert len(list(read_frames(tmp_path / "a.avi"))) == 12


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_truncated_video_yields_its_frames_and_then_raises(tmp_path, suffix):
    path = write_clip(tmp_path / f"a{suffix}", [create_texture(seed) for seed in range(60)], movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames = []
    with pytest.raises(MediaError, match="cut short"):
        frames.extend(read_frames(path))
    assert 20 < len(frames) < 60


def test_audio_only_file_is_rejected(tmp_path):
    with av.open(write_flash_clip(tmp_path / "a.mp4")) as source, av.open(tmp_path / "b.mp4", "w") as output:
        stream = output.add_stream_from_template(source.streams.audio[0])
        for packet in filter(lambda packet: packet.size, source.demux(audio=0)):
            packet.stream = stream
            output.mux(packet)
    with pytest.raises(MediaError, match="no video stream"):
        list(read_frames(tmp_path / "b.mp4"))
