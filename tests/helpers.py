"""Small videos with known text, and a detector simple enough to be an oracle."""

import shutil
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from textcrf_torch.media.frames import Frame
from textcrf_torch.synthetic import TextStyle, draw_text

needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="Tesseract is not installed")
FONT = ImageFont.load_default(20)


def create_background(seed, size=(320, 120)):
    """Return smooth, dark color noise, which is never as bright as text."""
    noise = np.random.default_rng(seed).integers(0, 140, (5, 12, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def draw_frame(*texts, seed=0, opacity=1.0):
    """Return a 320x120 image with white texts. Each is a string, for a subtitle, or `(string, x, y)` of its center."""
    background = create_background(seed)
    image = background.copy()
    for text in texts:
        string, x, y = (text, 160, 98) if isinstance(text, str) else text
        ImageDraw.Draw(image).text((x, y), string, "white", FONT, anchor="mm")
    return np.array(Image.blend(background, image, opacity))


def create_frames(images, fps=25):
    return [Frame(i, i / fps, (i + 1) / fps, pixels) for i, pixels in enumerate(images)]


def write_clip(path, images, timestamps=None, *, codec="libx264", has_audio=False, prepare=None, **options):
    """Encode at 25 fps, or at `timestamps` in milliseconds. `prepare` may adjust the stream first."""
    with av.open(str(path), "w", options=options) as output:
        height, width, _ = images[0].shape
        stream = output.add_stream(codec, 25, width=width, height=height, thread_count=1)
        stream.codec_context.options = {"crf": "20", "preset": "veryfast"} if codec == "libx264" else {}
        if timestamps:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        audio_stream = output.add_stream("aac", 8000, layout="mono") if has_audio else None
        for i, pixels in enumerate(images):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = (timestamps[i], Fraction(1, 1000)) if timestamps else (i, Fraction(1, 25))
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        if audio_stream:
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(8000, dtype=np.float32))[None], "fltp", "mono")
            tone.sample_rate, tone.pts = 8000, 0
            output.mux([*audio_stream.encode(tone), *audio_stream.encode()])
    return path


class BrightTextDetector(torch.nn.Module):
    """Detects rows of near-white pixels, except in the frames whose index, over all calls, is in `missed_frames`."""

    def __init__(self, missed_frames=()):
        super().__init__()
        self.register_buffer("level", torch.tensor(200))
        self.threshold, self.missed_frames, self.frame_count = 0.5, missed_frames, 0

    def forward(self, batch):
        strokes = batch.amin(1) > self.level
        quads = []
        for mask in strokes.numpy():
            mask &= self.frame_count not in self.missed_frames
            self.frame_count += 1
            rows, _ = ndimage.label(ndimage.maximum_filter(mask, (7, 21)))
            boxes = ndimage.find_objects(rows * mask)
            corners = [[x.start, y.start, x.stop, y.start, x.stop, y.stop, x.start, y.stop] for y, x in boxes]
            quads.append(torch.tensor(corners, dtype=torch.float32).view(-1, 4, 2))
        scores = torch.nn.utils.rnn.pad_sequence(
            [torch.full((len(frame_quads),), 0.75) for frame_quads in quads], batch_first=True
        )
        return SimpleNamespace(
            quads=torch.nn.utils.rnn.pad_sequence(quads, batch_first=True),
            scores=scores,
            valid=scores > self.threshold,
            truncated=torch.zeros(len(batch), dtype=torch.bool),
            masks=lambda kind, grow: strokes,
        )


def write_labeled_directory(directory, count, has_unlabeled_text=False):
    """Write frames with a white caption; ``has_unlabeled_text`` adds a yellow one that is left unlabeled."""
    random = np.random.default_rng(0)
    for part in ("images", "gt"):
        (directory / part).mkdir(parents=True)
    for k in range(count):
        word = "".join(random.choice(list("abdeghkmnprs"), 9))
        sample = draw_text(
            np.full((96, 192, 3), random.integers(10, 70), np.uint8), word, (random.integers(80, 110), 26)
        )
        pixels = (
            draw_text(sample.image, "12:45:07", (96, 72), TextStyle(color=(255, 220, 0))).image
            if has_unlabeled_text
            else sample.image
        )
        Image.fromarray(pixels).save(directory / "images" / f"{k}.png")
        (directory / "gt" / f"gt_{k}.txt").write_text(",".join(map(str, sample.quads[0].ravel())) + f",{word}\n")
    return directory
