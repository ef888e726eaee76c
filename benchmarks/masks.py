"""Measure masks on rendered overlays whose fonts and backgrounds were kept out of training, and on photos.

python benchmarks/masks.py data/no_text/test --photos data/icdar2003/train --photo-masks data/stroke_masks
"""

import argparse
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from textcrf_torch import TextDetector
from textcrf_torch.labels import read_labels
from textcrf_torch.ops.polygons import fill_quads
from textcrf_torch.synthetic import Renderer, find_system_fonts
from textcrf_torch.training.examples import load_example

STYLES = "overlay", "subtitles", "ticker", "lower_third", "score_bug", "watermark", "title"  # The first mixes the rest.
FIRST_SEED = 10**6  # Above the seeds of training.


@torch.no_grad()
def measure_masks(detector: TextDetector, renderer: Renderer, style: str, frame_count: int) -> dict[str, float]:
    """Pool the pixels of all frames. Lines marked as illegible, with their surroundings, are excluded."""
    counts: Counter[str] = Counter()
    ious = []
    for seed in range(FIRST_SEED, FIRST_SEED + frame_count):
        sample = renderer(seed, style)
        detections = detector(torch.tensor(sample.image).permute(2, 0, 1))[0]
        ignored = fill_quads(torch.tensor(sample.quads[sample.ignore]), *sample.stroke.shape)
        scored = ~torch.max_pool2d(ignored[None].float(), 13, 1, 6)[0].bool()
        glyph, overlay = (torch.tensor(mask) & scored for mask in (sample.stroke, sample.overlay))
        stroke, grown, box = (
            mask & scored for mask in (detections.masks(), detections.masks(grow=True), detections.masks("box"))
        )
        pixels = {
            "intersection": stroke & glyph,
            "union": stroke | glyph,
            "glyph": glyph,
            "overlay": overlay,
            "grown": grown,
        }
        pixels |= {"covered": grown & overlay, "inside_quads": box & glyph}
        counts.update({name: int(mask.sum()) for name, mask in pixels.items()})
        ious += [float(pixels["intersection"].sum() / pixels["union"].sum())] if glyph.any() else []
    return {
        "stroke IoU": counts["intersection"] / counts["union"],
        "median stroke IoU by frame": statistics.median(ious),
        "fraction of the overlay under the grown mask": counts["covered"] / counts["overlay"],
        "area ratio of the grown mask to the overlay": counts["grown"] / counts["overlay"],
        "fraction of glyph pixels inside quads": counts["inside_quads"] / counts["glyph"],
    }


@torch.no_grad()
def measure_photos(detector: TextDetector, dataset: Path, mask_directory: Path) -> float:
    """Return the pooled stroke IoU of the images that have a mask, in which 255 is a stroke and 128 is ignored."""
    intersection = union = 0
    for labelled in read_labels(dataset):
        if (path := mask_directory / f"{labelled.image.stem}.png").exists():
            labels = torch.from_numpy(np.array(Image.open(path).convert("L")))
            actual, expected = detector(load_example(labelled)[0])[0].masks() & (labels != 128), labels == 255
            intersection += int((actual & expected).sum())
            union += int((actual | expected).sum())
    return intersection / union


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backgrounds", type=Path, help="a labelled dataset without text")
    parser.add_argument("--model", default="default")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--photos", type=Path, help="a labelled dataset")
    parser.add_argument("--photo-masks", type=Path, help="a directory of PNG masks, named after the photos")
    args = parser.parse_args()
    renderer = Renderer(
        [labelled.image for labelled in read_labels(args.backgrounds)], find_system_fonts(held_out=True)
    )
    detector = TextDetector.pretrained(args.model)
    if args.photos and args.photo_masks:
        print(f"photos: stroke IoU {measure_photos(detector, args.photos, args.photo_masks):.3f}", flush=True)
    for style in STYLES:
        metrics = measure_masks(detector, renderer, style, args.frames)
        print(f"{style}:", ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()), flush=True)


if __name__ == "__main__":
    main()
