"""Measure `erase` on subtitles burned into text-free footage, against OpenCV's Telea inpainting with the same masks.

python benchmarks/erasing.py FOOTAGE... --work DIRECTORY [--seed N] [--speed]

PSNR is pooled over the pixels that the text changed, against the clean frames, before the output is encoded. The worst
frames are saved in the work directory as rows of input, Telea, `erase` and clean.
"""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice, tee
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from PIL import Image

from textcrf_torch import TextDetector
from textcrf_torch.ocr import Tesseract
from textcrf_torch.synthetic import TextStyle, draw_text, find_system_fonts
from textcrf_torch.video import Zones, extract, read_frames
from textcrf_torch.video.erase_masks import attach_masks, find_trajectories
from textcrf_torch.video.erasing import inpaint_frames

FRAME_RATE = 25
SHOT_FRAME_COUNT = 110
WORDS = (
    "we they found never will bring the keys yellow jacket my passport tonight quickly your brother sold piano".split()
)
FONT_FAMILIES = (
    "DejaVuSans.",
    "DejaVuSans-Bold.",
    "LiberationSans-Regular",
    "LiberationSerif-Bold.",
    "NotoSans-Regular",
)


def read_footage(paths: list[Path], size: tuple[int, int], shot_count: int) -> Iterator[np.ndarray]:
    """Yield clean frames, with a cut to the next clip after each `SHOT_FRAME_COUNT`."""

    def iter_looped_frames(path: Path) -> Iterator[np.ndarray]:
        while True:
            yield from (cv2.resize(frame.pixels, size, interpolation=cv2.INTER_AREA) for frame in read_frames(path))

    for clip in islice(cycle([iter_looped_frames(path) for path in paths]), shot_count):
        yield from islice(clip, SHOT_FRAME_COUNT)


def render_subtitles(frames: Iterator[np.ndarray], seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `(clean, subtitled)`. Cues last 1.5 to 3 s and have one or two lines; some fade, some have no gap."""
    rng = np.random.default_rng(seed)
    fonts = [
        font for font in find_system_fonts() + find_system_fonts(held_out=True) if font.name.startswith(FONT_FAMILIES)
    ]
    font = rng.choice(fonts or [None])
    color = (255, 255, 255) if seed % 2 else (255, 235, 60)
    opacities: list[float] = []
    for clean in frames:
        height, width, _ = clean.shape
        if not opacities:
            lines = [" ".join(rng.choice(WORDS, rng.integers(3, 7))).capitalize() for _ in range(rng.choice([1, 1, 2]))]
            style = TextStyle(size=0.055 * height, font=font, color=color, outline=max(height // 360, 1))
            fade = [0.25, 0.5, 0.75] * (rng.random() < 0.25)
            opacities = [*[0] * rng.choice([0, 5, 15]), *fade, *[1] * rng.integers(38, 75), *fade[::-1]]
            layers = [np.full_like(clean, level) for level in (0, 255)]
            for row, line in enumerate(lines):
                center = width / 2, 0.9 * height - 1.3 * style.size * row
                layers = [draw_text(layer, line, center, style).image for layer in layers]
            on_black, on_white = (layer.astype(np.float32) for layer in layers)
            alpha = 1 - (on_white - on_black) / 255
            is_text = alpha.max(2) > 0
        subtitled = clean.copy()
        subtitled[is_text] = np.rint(
            clean[is_text] + opacities.pop(0) * (on_black[is_text] - alpha[is_text] * clean[is_text])
        )
        yield clean, subtitled


def write_clip(path: Path, frames: Iterator[np.ndarray], size: tuple[int, int]) -> None:
    with av.open(path, "w") as output:
        stream = output.add_stream(
            "libx264", FRAME_RATE, {"crf": "20", "preset": "veryfast"}, width=size[0], height=size[1]
        )
        stream.codec_context.colorspace = 6  # BT.601, which PyAV's conversion from RGB uses.
        for pixels in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        output.mux(stream.encode())


def compute_psnr(squared_errors: list[np.ndarray]) -> float:
    return 10 * np.log10(255**2 / np.concatenate(squared_errors).mean())


def measure_quality(args: argparse.Namespace, path: Path, pairs: Iterator[tuple[np.ndarray, np.ndarray]]) -> None:
    recognizer = Tesseract()
    detector, device = TextDetector.pretrained().to(args.device), torch.device(args.device)
    lines = find_trajectories(read_frames(path), detector, recognizer, ["subtitle"], Zones())
    masked_frames, inputs = tee(attach_masks(read_frames(path), lines, device))
    errors, flicker = defaultdict(list), defaultdict(list)
    worst: dict[int, tuple[float, np.ndarray]] = {}  # By shot.
    previous_residuals: dict[str, np.ndarray] = {}

    def score_frames() -> Iterator:
        for output, (frame, patches), (clean, subtitled) in zip(
            inpaint_frames(inputs, device), masked_frames, pairs, strict=True
        ):
            yield output
            is_text = (subtitled != clean).any(2)
            if not is_text.any():
                previous_residuals.clear()
                continue
            mask = np.zeros(is_text.shape, bool)
            for patch in patches:
                patch.draw_mask(mask, 0, 0)
            results = {
                "Telea": cv2.inpaint(frame.pixels, mask.view(np.uint8), 3, cv2.INPAINT_TELEA),
                "erase": output.pixels,
            }
            for name, pixels in results.items():
                residual = cv2.subtract(pixels, clean, dtype=cv2.CV_16S)
                errors[name].append(np.square(residual[is_text], dtype=np.float32).mean(1))
                if name in previous_residuals:
                    flicker[name].append(np.abs(residual[is_text] - previous_residuals[name][is_text]).mean())
                previous_residuals[name] = residual
            shot, error = frame.number // SHOT_FRAME_COUNT, errors["erase"][-1].mean()
            if error > worst.get(shot, (0,))[0]:
                images = [frame.pixels, *results.values(), clean]
                worst[shot] = error, np.concatenate([image[round(0.76 * frame.height) :] for image in images])

    events = list(extract(score_frames(), detector, recognizer))
    for name, values in errors.items():
        frame_psnrs = [compute_psnr([value]) for value in values]
        print(
            f"{name}: PSNR {compute_psnr(values):.1f} dB pooled, {np.median(frame_psnrs):.1f} in the median frame, "
            f"{min(frame_psnrs):.1f} in the worst; error changes by {np.mean(flicker[name]):.2f} levels per frame"
        )
    print(f"read after erasing: {[(event.start, event.text) for event in events if event.text]}")
    for shot, (_, image) in worst.items():
        Image.fromarray(image).save(args.work / f"worst-{shot}.png")


def measure_speed(args: argparse.Namespace, path: Path) -> None:
    command = ["erase", path, "-o", args.work / "erased.mp4", "--device", args.device, "--quiet"]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "textcrf_torch", *command], check=True)
    seconds = args.shots * SHOT_FRAME_COUNT / FRAME_RATE
    print(f"{seconds:.0f} s of {args.height}p: {seconds / (time.perf_counter() - start):.2f} times real time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("footage", nargs="+", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="receives the generated clip and the worst frames")
    parser.add_argument("--seed", type=int, default=3, help="the method was developed on seed 1")
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument(
        "--shots", type=int, default=6, help=f"the clip's length, in shots of {SHOT_FRAME_COUNT} frames"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--speed", action="store_true", help="time the command, including start-up, instead")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    size = args.height * 16 // 9, args.height

    def generate_pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return render_subtitles(read_footage(args.footage, size, args.shots), args.seed)

    path = args.work / f"subtitled-{args.height}p-{args.shots}-{args.seed}.mp4"
    if not path.exists():
        write_clip(path, (subtitled for _, subtitled in generate_pairs()), size)
    if args.speed:
        measure_speed(args, path)
    else:
        measure_quality(args, path, generate_pairs())


if __name__ == "__main__":
    main()
