"""Choose redaction's threshold on validation data, and measure what survives redaction.

python benchmarks/redaction.py DATA [--test] [--clips CLIP ...] [--model M]

DATA holds data sets, each with a `train` split and possibly a `test` split. A label survives if less than half of its
area is covered. The recommended threshold is the highest one with the fewest surviving validation labels, among those
that cover at most 1% of the text-free validation photos.
"""

import argparse
from pathlib import Path

import numpy as np

from textcrf_torch import TextDetector
from textcrf_torch.labels import read_labels
from textcrf_torch.media.images import read_image
from textcrf_torch.training.splits import split_validation
from textcrf_torch.video import Frame, read_frames, redacted
from textcrf_torch.video.masking import rasterize_quads

THRESHOLDS = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01)
TEST_SETS = ("broadcast", "lecture", "born_digital")
VALIDATION_SETS = (*TEST_SETS, "overlays", "icdar2003")
MAX_TEXT_FREE_COVERAGE = 0.01


def measure_images(detector: TextDetector, images: list, threshold: float | None) -> tuple[np.ndarray, float]:
    """Return the covered fraction of each label, and the mean covered fraction of an image."""
    label_coverages, image_coverages = [], []
    for image in images:
        frame = Frame(0, 0, 1, np.maximum(read_image(image.image), 1))  # Only a box is exactly black.
        (output,) = redacted([frame], detector, threshold=threshold)
        is_covered = output.pixels[..., 0] == 0
        label_coverages += [is_covered[rasterize_quads([quad], frame)].mean() for quad in image.quads[~image.ignore]]
        image_coverages.append(is_covered.mean())
    return np.array(label_coverages), float(np.mean(image_coverages))


def report_thresholds(detector: TextDetector, label_images: list, text_free_images: list, thresholds) -> dict:
    survivor_counts = {}
    for threshold in thresholds:
        coverages, _ = measure_images(detector, label_images, threshold)
        _, text_free_coverage = measure_images(detector, text_free_images, threshold)
        survivor_count = int((coverages < 0.5).sum())
        print(
            f"threshold {threshold or 'default'}: {survivor_count} of {len(coverages)} labels survive, "
            f"{(coverages < 0.9).sum()} are under 90% covered; {text_free_coverage:.2%} of text-free area is covered",
            flush=True,
        )
        if text_free_coverage <= MAX_TEXT_FREE_COVERAGE:
            survivor_counts[threshold] = survivor_count
    return survivor_counts


def measure_clip(detector: TextDetector, clip: Path) -> None:
    fractions = [
        np.mean((output.pixels != frame.pixels).any(2))
        for frame, output in zip(read_frames(clip), redacted(clip, detector), strict=True)
    ]
    print(f"{clip.name}: {np.mean(fractions):.1%} newly black on average, {max(fractions):.1%} in the worst frame")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--test", action="store_true", help="measure the default on the test splits instead")
    parser.add_argument("--thresholds", nargs="*", type=float, default=THRESHOLDS)
    parser.add_argument("--clips", nargs="+", type=Path, default=[], help="also measure the area covered in these")
    parser.add_argument("--model", default="default")
    args = parser.parse_args()
    detector = TextDetector.pretrained(args.model)

    def read_split(name: str) -> list:
        if args.test:
            return read_labels(args.data / name / "test")
        return split_validation(read_labels(args.data / name / "train"))[1]

    images = [image for name in (TEST_SETS if args.test else VALIDATION_SETS) for image in read_split(name)]
    survivor_counts = report_thresholds(
        detector, images, read_split("no_text"), [None] if args.test else args.thresholds
    )
    if survivor_counts and not args.test:
        print(f"recommended threshold: {min(sorted(survivor_counts, reverse=True), key=survivor_counts.get)}")
    for clip in args.clips:
        measure_clip(detector, clip)


if __name__ == "__main__":
    main()
