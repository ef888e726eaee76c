"""Fine-tune on generated frames, and measure what is gained on them and lost on a general set.

python benchmarks/finetuning.py [--general data/broadcast/test] [--seeds 3] [signs] [split]

signs: 50 dot-matrix signs, a style that the default model handles badly.
split: 40 frames pre-labeled by the default model, with one correction each: a name is split from a title.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from textcrf_torch import TextDetector
from textcrf_torch.image_detection import detect_lines
from textcrf_torch.labels import LabelledImage, read_labels
from textcrf_torch.training.finetuning import assess_detector, finetune

NAMES = "Maria Lopez Daniel Kraft Anna Berg Peter Novak Laura Chen Omar Haddad Julia Stone Mark Weber".split()
TITLES = "Reporter Economist Minister Coach Analyst Professor Director Witness Engineer".split()
WORDS = "the storm will reach our coast before morning and ferries stay in port until further notice".split()


def generate_signs(directory: Path, rng: np.random.Generator) -> list[LabelledImage]:
    """Each sign has lit dots on a grid of unlit ones, and its labels are boxes."""
    font = ImageFont.load_default(9)
    for index in range(50):
        grid, rows = Image.new("1", (80, 45)), []
        draw, pitch = ImageDraw.Draw(grid), int(rng.integers(7, 11))
        for top in range(2, 36, 14):
            text = "".join(rng.choice(list("ABCDEFGHKLMNPRSTUVXZ0123456789"), rng.integers(2, 9)))
            position = int(rng.integers(2, 25)), top
            draw.text(position, text, 1, font)
            x1, y1, x2, y2 = (pitch * value for value in draw.textbbox(position, text, font))
            rows.append(f"{x1},{y1},{x2},{y1},{x2},{y2},{x1},{y2},{text}\n")
        dot = np.hypot(*np.mgrid[:pitch, :pitch] - (pitch - 1) / 2) < 0.22 * pitch
        intensity = np.kron(np.where(np.array(grid), 1, rng.uniform(0.5, 0.7)), dot)
        pixels = intensity[..., None] * rng.uniform(80, 255, 3)
        pixels = (pixels + rng.normal(12, 5, pixels.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{index}.jpg")
        (directory / f"gt_{index}.txt").write_text("".join(rows))
    return read_labels(directory)


def generate_corrected_prelabels(directory: Path, rng: np.random.Generator) -> list[LabelledImage]:
    detector, font, images = TextDetector.pretrained(), ImageFont.load_default(20), []
    for index in range(40):
        image = Image.fromarray(rng.integers(0, 200, (6, 10, 3), np.uint8)).resize((640, 360), Image.Resampling.BICUBIC)
        draw, name = ImageDraw.Draw(image), " ".join(rng.choice(NAMES, 2))
        draw.rectangle((20, 270, 620, 304), "navy")
        draw.text((34, 275), name, "white", font)
        split = draw.textbbox((34, 275), name, font)[2] + 4.5
        draw.text((split + 4.5, 275), str(rng.choice(TITLES)), "yellow", font)
        draw.text((320, 330), " ".join(rng.choice(WORDS, 6)), "white", font, "mm", stroke_width=1, stroke_fill="black")
        image.save(path := directory / f"{index}.png")
        quads = []
        for quad in detect_lines(detector, [np.array(image)])[0].quads:
            if 270 < quad[:, 1].mean() < 304 and quad[0, 0] + 20 < split < quad[1, 0] - 20:
                quads += [np.minimum(quad, [split, np.inf]), np.maximum(quad, [split, 0])]
            else:
                quads.append(quad)
        images.append(LabelledImage(path, np.array(quads, np.float32), [""] * len(quads), np.zeros(len(quads), bool)))
    return images


def main() -> None:
    generators = {"signs": generate_signs, "split": generate_corrected_prelabels}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(generators))
    parser.add_argument("--general", type=Path, help="a labeled set on which to measure the loss of line F")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    general = read_labels(args.general) if args.general else []
    initial_f = assess_detector(TextDetector.pretrained(), general).scores["f"]
    for task in args.tasks:
        for seed in range(args.seeds):
            with tempfile.TemporaryDirectory() as directory:
                result = finetune(generators[task](Path(directory), np.random.default_rng(seed)), seed=seed)
            before, after = result.before, result.after
            report = (
                f"{task}, seed {seed}: line F {before.scores['f']:.3f} -> {after.scores['f']:.3f}, "
                f"F at IoU 0.5 {before.iou_scores['f']:.3f} -> {after.iou_scores['f']:.3f}, "
                f"box height {result.compute_height_ratio() - 1:+.1%}"
            )
            if general:
                report += f", general F {initial_f:.3f} -> {assess_detector(result.detector, general).scores['f']:.3f}"
            print(report, flush=True)


if __name__ == "__main__":
    main()
