"""Score the default model on each dataset's test split, then ablations on the validation images.

python benchmarks/accuracy.py data
"""

import argparse
from pathlib import Path

import torch

from textcrf_torch import TextDetector, crf
from textcrf_torch.labels import LabelledImage, read_labels
from textcrf_torch.lines import LineContext
from textcrf_torch.training.evaluation import evaluate
from textcrf_torch.training.splits import split_validation


def format_scores(detector: TextDetector, images: list[LabelledImage]) -> str:
    scores = evaluate(detector, images)
    metrics = scores["coverage"] | {"f at IoU 0.5": scores["iou"]["f"]}
    metrics |= {"block f": scores["block"]["f"], "block calibration error": scores["block"]["ece"]}
    return ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a directory of datasets, each with a train split and an optional test split"
    )
    parser.add_argument("--model", default="default")
    args = parser.parse_args()
    detector = TextDetector.pretrained(args.model)
    for split in sorted(args.data.glob("*/test")):
        print(f"{split.parent.name}: {format_scores(detector, read_labels(split))}", flush=True)
    held_out = [
        image for split in sorted(args.data.glob("*/train")) for image in split_validation(read_labels(split))[1]
    ]
    stage = detector.passes[0]
    mean_field, filters = stage.crf, stage.filters
    without_context = torch.nn.ModuleList(item for item in filters if not isinstance(item, LineContext))
    variants = {
        "no CRF, no line context": (crf.MeanField(0), without_context),
        "mean-field, no line context": (mean_field, without_context),
        "no CRF": (crf.MeanField(0), filters),
        "mean-field": (mean_field, filters),
        "belief propagation": (crf.BeliefPropagation(5), filters),
        "graph cut": (crf.GraphCut(), filters),
    }
    for name, (solver, line_filters) in variants.items():
        stage.crf, stage.filters = solver, line_filters
        print(f"validation, {name}: {format_scores(detector, held_out)}", flush=True)


if __name__ == "__main__":
    main()
