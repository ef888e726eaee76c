"""Generated clips with audio, and independent measurements of them."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image


def create_texture(seed, size=(64, 48)):
    """Return a smooth, dark `(H,W,3)` image."""
    cells = np.random.default_rng(seed).integers(0, 140, (5, 12, 3), np.uint8)
    return np.array(Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC))


def compute_mean_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).mean()


def write_flash_clip(
    path, audio_codecs=("aac",), *, video_codec="libx264", sample_rate=48_000, audio_seconds=2.0, start=0.0, **options
):
    """Write 2 s at 25 fps. A white frame and a 1 kHz beep both start 1 s after `start`. Track 0 is in German."""
    with av.open(str(path), "w", options=options) as output:
        video = output.add_stream(video_codec, 25, width=64, height=48, thread_count=1)
        tracks = [output.add_stream(codec, sample_rate, layout="mono", bit_rate=64_000) for codec in audio_codecs]
        for track in tracks[:1]:
            track.metadata["language"] = "deu"
        packets = []
        for index in range(50):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 255 * (index == 25), np.uint8), "rgb24")
            frame.pts, frame.time_base = round(25 * start) + index, Fraction(1, 25)
            packets += video.encode(frame)
        packets += video.encode()
        times = np.arange(round(audio_seconds * sample_rate)) / sample_rate
        samples = (0.8 * np.sin(2000 * np.pi * times) * (abs(times - 1.1) < 0.1)).astype(np.float32)
        for track in tracks:
            for offset in range(0, len(samples), 1024):
                frame = av.AudioFrame.from_ndarray(samples[None, offset : offset + 1024], "fltp", "mono")
                frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
                frame.pts = round(start * sample_rate) + offset
                packets += track.encode(frame)
            packets += track.encode()
        output.mux(sorted(packets, key=lambda packet: packet.dts * float(packet.time_base)))
    return path


def measure_flash_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0) if frame.to_ndarray(format="gray").mean() > 128]


def measure_beep_times(path, track_index=0):
    """Return the beep onsets for a player that outputs the samples back to back from the first timestamp."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=track_index))
    samples = np.abs(np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(float))
    times = frames[0].time + np.flatnonzero(samples > 0.5 * samples.max()) / frames[0].sample_rate
    return times[np.diff(times, prepend=-np.inf) > 0.1].tolist()
