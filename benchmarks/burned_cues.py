"""Videos with ground truth: subtitles burned into real footage, and a scrolling terminal."""

import itertools
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from textcrf_torch.media.frames import read_frames
from textcrf_torch.synthetic import TextStyle, draw_text

_OPENINGS = ["I think", "Maybe", "She said", "Yes,", "No,", "Of course", "But", "Tonight", "Listen,", "I'm sure", "So"]
_SUBJECTS = ["we", "they", "you", "your brother", "the captain", "nobody", "Maria", "the old doctor", "John", "our dog"]
_VERBS = ["found", "will bring", "never saw", "forgot", "can't fix", "paid for", "quickly hid", "wanted", "just sold"]
_OBJECTS = ["the keys", "a yellow jacket", "my passport", "that car", "six boxes", "it", "the piano", "everything"]
_SHORT_CUES = ["Wait!", "Thank you.", "Why not?", "Come here.", "Good morning.", "Hello?", "Not yet.", "Let's go!"]
_FONT_PREFIXES = ("DejaVuSans.", "DejaVuSans-Bold.", "DejaVuSerif.", "LiberationSans-Regular", "LiberationSans-Bold.")
_FONT_PREFIXES += ("LiberationSerif-Bold.", "NotoSans-Regular", "Roboto-Medium.", "OpenSans-Semibold.", "Lato-Bold.")
_TERMINAL_ROW_HEIGHT = 18


class VideoFormat(NamedTuple):
    width: int
    height: int
    fps: int


class BurnedCue(NamedTuple):
    """Lines in the frames `first_frame` to `last_frame`, which fade in and out over `fade_frame_count` frames."""

    first_frame: int
    last_frame: int
    lines: list[str]
    style: TextStyle
    fade_frame_count: int

    def draw_lines(self, image: np.ndarray, frame_number: int) -> np.ndarray:
        """Return a copy of an `(H,W,3)` image with the cue as it appears in one frame."""
        height, width, _ = image.shape
        result = image
        for row, line in enumerate(reversed(self.lines)):
            result = draw_text(result, line, (width / 2, 0.9 * height - 1.3 * self.style.size * row), self.style).image
        edge_distance = min(frame_number - self.first_frame, self.last_frame - frame_number)
        opacity = min((edge_distance + 1) / (self.fade_frame_count + 1), 1)
        return np.asarray(Image.blend(Image.fromarray(image), Image.fromarray(result), opacity))


def generate_cues(
    count: int, video_format: VideoFormat, seed: int, fonts: list[Path], seconds: float = 1.0
) -> list[BurnedCue]:
    """Return cues of about `seconds` each. A third follow with no pause, some fade, and some differ in one digit."""
    rng = random.Random(seed)
    common_fonts: list[Path | None] = [font for font in fonts if font.name.startswith(_FONT_PREFIXES)] or [None]
    cues: list[BurnedCue] = []

    def add_cue(lines: list[str], style: TextStyle, pause: int, fade_frame_count: int = 0) -> None:
        first_frame = (cues[-1].last_frame + 1 if cues else 0) + pause
        frame_count = round(rng.uniform(0.5, 1.5) * seconds * video_format.fps) + 2 * fade_frame_count
        cues.append(BurnedCue(first_frame, first_frame + frame_count, lines, style, fade_frame_count))

    while len(cues) < count:
        outline = max(round(video_format.height / 360 * rng.choice((1, 2))), 1)
        style = TextStyle(
            size=video_format.height * rng.uniform(0.05, 0.068),
            font=rng.choice(common_fonts),
            color=rng.choice([(255, 255, 255)] * 3 + [(255, 235, 60)]),
            outline=outline,
            shadow=rng.choice((0, 0, outline)),
        )
        for index in range(5):
            pause = rng.randint(4, 20) if index == 0 or rng.random() > 0.35 else 0
            words = _choose_phrases(rng)
            words[-1] += rng.choice("..?!")
            variant = rng.random()
            if variant < 0.1:
                pattern = rng.choice(("Gate {}", "Platform {} is now closed.", "Room {}"))
                number = rng.randint(10, 97)
                add_cue([pattern.format(number)], style, pause)
                add_cue([pattern.format(number + 1)], style, 0)
                continue
            lines = [rng.choice(_SHORT_CUES)] if variant < 0.25 else [" ".join(words)]
            lines = [" ".join(words[:2]), " ".join(words[2:])] if len(lines[0]) > 40 else lines
            if not cues or lines != cues[-1].lines:
                add_cue(lines, style, pause, rng.choice((0, 0, 0, 0, 3)))
    return cues


def write_cue_video(path: Path, cues: list[BurnedCue], footage: list[Path], video_format: VideoFormat) -> None:
    """Write `cues` over `footage`, with a cut about every two seconds."""
    cue_by_frame = {number: cue for cue in cues for number in range(cue.first_frame, cue.last_frame + 1)}
    backgrounds = itertools.islice(_iter_shots(footage, video_format), cues[-1].last_frame + video_format.fps)
    images = (
        cue_by_frame[number].draw_lines(image, number) if number in cue_by_frame else image
        for number, image in enumerate(backgrounds)
    )
    _encode_video(path, images, video_format)


def write_terminal_video(path: Path, video_format: VideoFormat, seconds: float) -> None:
    """Write a full screen of log lines that scrolls by about twelve rows a second, in irregular jumps."""
    rng = random.Random(0)
    offsets = list(itertools.accumulate(rng.choices((0, 1, 2), (7, 2, 1), k=round(seconds * video_format.fps))))
    page = Image.new("RGB", (video_format.width, offsets[-1] * _TERMINAL_ROW_HEIGHT + video_format.height))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    for top in range(0, page.height, _TERMINAL_ROW_HEIGHT):
        draw.text((8, top), " ".join([f"{top:06} INFO", *_choose_phrases(rng), *_choose_phrases(rng)]), "silver", font)
    pixels = np.asarray(page)
    images = (pixels[offset * _TERMINAL_ROW_HEIGHT :][: video_format.height] for offset in offsets)
    _encode_video(path, images, video_format)


def _choose_phrases(rng: random.Random) -> list[str]:
    return [rng.choice(phrases) for phrases in (_OPENINGS, _SUBJECTS, _VERBS, _OBJECTS)]


def _encode_video(path: Path, images: Iterable[np.ndarray], video_format: VideoFormat) -> None:
    width, height, fps = video_format
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", fps, {"crf": "26", "preset": "veryfast"}, width=width, height=height)
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        output.mux(stream.encode())


def _iter_shots(footage: list[Path], video_format: VideoFormat) -> Iterator[np.ndarray]:
    def iter_looped_frames(path: Path) -> Iterator[np.ndarray]:
        while True:
            for frame in read_frames(path):
                image = av.VideoFrame.from_ndarray(frame.pixels, "rgb24")
                yield image.to_ndarray(width=video_format.width, height=video_format.height)

    for frames in itertools.cycle([iter_looped_frames(path) for path in footage]):
        yield from itertools.islice(frames, 2 * video_format.fps + 3)
