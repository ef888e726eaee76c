"""Measure what the first paper's inputs would add to the default model, and what they would cost.

python benchmarks/inputs.py data

Canny is measured as a second source of candidates, and Harris and Gabor as further evidence about each block.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, cross_val_predict

from textcrf_torch import TextDetector
from textcrf_torch.labels import read_labels
from textcrf_torch.structures import AssignedTargets, Blocks
from textcrf_torch.structures.boxes import project_point
from textcrf_torch.structures.targets import IGNORED
from textcrf_torch.training.evaluation import iter_traces
from textcrf_torch.training.splits import split_validation


def compute_coverage(blocks: Blocks, assigned: AssignedTargets, count: int) -> torch.Tensor:
    """Return ``(count,20)``: which points along each label lie within a quarter of its height of a text block."""
    lines = assigned.boxes.select((0, assigned.target_index))
    along, half_extent = (
        project_point(lines, *blocks.centers.unbind(1))[0],
        blocks.compute_half_extents(lines.cos, lines.sin) + lines.height / 4,
    )
    is_covered = (torch.linspace(-0.45, 0.45, 20) * lines.length[:, None] - along[:, None]).abs() <= half_extent[
        :, None
    ]
    return (
        torch.zeros(count + 1, 20).index_add(
            0, assigned.target_index, (is_covered & (assigned.label == 1)[:, None]).float()
        )[:-1]
        > 0
    )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory of datasets, whose held-out training images are used")
    args = parser.parse_args()
    detector, peng = TextDetector.pretrained(), TextDetector.pretrained("peng2011")
    stages = {"Canny": peng.candidates, "Harris": peng.features[0], "Gabor": peng.features[1]}
    images = [image for split in sorted(args.data.glob("*/train")) for image in split_validation(read_labels(split))[1]]
    seconds, counts, rows = Counter(), Counter(), []

    def time_stage(name, stage, inputs):
        start, result = time.perf_counter(), stage(inputs)
        seconds[name] += time.perf_counter() - start
        return result

    for k, (trace, assigned, target) in enumerate(iter_traces(detector, images)):
        frames, blocks, is_labeled = trace.candidates.pyramid.frames, trace.outcome.field.blocks, ~target["ignore"]
        time_stage("the default detector", detector, frames)
        edges = time_stage("Canny", stages["Canny"], frames)
        niblack_coverage = compute_coverage(trace.candidates, assigned, len(is_labeled))
        canny_coverage = compute_coverage(
            edges, AssignedTargets.from_targets(edges, [target], detector.labelling), len(is_labeled)
        )
        for name, points in {
            "labels": niblack_coverage | True,
            "Niblack covers": niblack_coverage,
            "with Canny": niblack_coverage | canny_coverage,
        }.items():
            counts[name] += int((points[is_labeled].float().mean(1) >= 0.8).sum())
        if len(labels := assigned.select_blocks(blocks).label):
            logit_blocks = blocks._replace(features=trace.outcome.probability.logit(1e-6)[:, None])
            columns = [
                logit_blocks.features,
                *(time_stage(name, stages[name], logit_blocks).features for name in ("Harris", "Gabor")),
            ]
            rows.append([part[labels != IGNORED] for part in (labels * 0 + k, labels, *columns)])
    print(dict(counts))
    groups, labels, *tables = (torch.cat(column).numpy() for column in zip(*rows, strict=True))
    for name, table in zip(("the CRF's probability", "with Harris", "with Gabor"), tables, strict=True):
        trees = HistGradientBoostingClassifier(max_depth=3, random_state=0)
        predicted = cross_val_predict(trees, table, labels, groups=groups, cv=GroupKFold(5), method="predict_proba")[
            :, 1
        ]
        print(f"{name}: log loss {log_loss(labels, predicted):.3f}, errors {np.mean((predicted > 0.5) != labels):.1%}")
    print({name: f"{1e3 * total / len(images):.0f} ms per image" for name, total in seconds.items()})


if __name__ == "__main__":
    main()
