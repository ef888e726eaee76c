"""Rehearsal data for fine-tuning: rendered frames of many styles, labeled by the detector before it changes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from textcrf_torch.detector import TextDetector
from textcrf_torch.image_detection import detect_lines
from textcrf_torch.labels import LabelledImage
from textcrf_torch.media.images import read_image
from textcrf_torch.metrics import judge_lines
from textcrf_torch.training.conventions import LabelConvention, Margins
from textcrf_torch.training.rendered import render_dataset


def build_replay_set(detector: TextDetector, directory: Path, image_count: int) -> list[LabelledImage]:
    """Render `image_count` images into `directory`, and label them with the correct detections of `detector`.

    Its own boxes, and not the renderer's, preserve its box sizes and its grouping of words into lines. Text that it
    misses becomes an ignored region.
    """
    convention, images = LabelConvention(Margins.from_detector(detector)), []
    for rendered in render_dataset(directory, image_count, []):
        quads = detect_lines(detector, [read_image(rendered.image)], allow_truncated=True)[0].quads
        verdicts = judge_lines(torch.tensor(quads), {"quads": rendered.quads, "ignore": rendered.ignore})
        correct, unresolved = quads[verdicts.right.numpy()], rendered.quads[~verdicts.found.numpy()]
        ignore = np.arange(len(correct) + len(unresolved)) >= len(correct)
        labeled = replace(
            rendered, quads=np.concatenate([correct, unresolved]), texts=[""] * len(ignore), ignore=ignore
        )
        images.append(convention.remove_padding(labeled))
    return images
