"""Scoring a detector against labeled images, by every metric at once."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from textcrf_torch.detector import TextDetector
from textcrf_torch.detector.detector import Trace
from textcrf_torch.detector.words import split_into_words
from textcrf_torch.image_detection import get_device
from textcrf_torch.labels import LabelledImage
from textcrf_torch.metrics import BlockCalibration, BlockScore, Icdar2003, IoUMatch, LineCoverage, PixelScore
from textcrf_torch.metrics.frames import compute_floats
from textcrf_torch.structures import AssignedTargets
from textcrf_torch.structures.targets import IGNORED
from textcrf_torch.training.examples import load_example


def iter_traces(
    detector: TextDetector, images: Iterable[LabelledImage]
) -> Iterator[tuple[Trace, AssignedTargets, dict[str, Tensor]]]:
    """Yield each image's trace, its assigned targets and its target, computed on the detector's device."""
    for labeled in images:
        frame, target = load_example(labeled)
        with torch.no_grad():
            [(trace, assigned)] = detector.iter_assigned_traces(frame.to(get_device(detector)), [target])
        yield trace, assigned, target


def evaluate(
    detector: TextDetector, images: Iterable[LabelledImage], words: bool = False
) -> dict[str, dict[str, float]]:
    """Return the scores of ``detector`` by metric name; see docs/evaluation.md.

    Args:
        words: whether to split the detected lines into words first.
    """
    line_metrics = {"coverage": LineCoverage(), "iou": IoUMatch(), "icdar2003": Icdar2003(), "pixel": PixelScore()}
    block_score, block_calibration = BlockScore(), BlockCalibration()
    for trace, assigned, target in iter_traces(detector, images):
        detections = detector.build_detections(trace)
        detections = split_into_words(detections) if words else detections
        for metric in line_metrics.values():
            metric.update([detections.quads[detections.valid]], [target])
        probabilities = _get_candidate_probabilities(trace).cpu()
        labels = assigned.label.where(~assigned.is_redundant, IGNORED).cpu()
        block_score.update(probabilities, labels)
        block_calibration.update(probabilities, labels)
    scores = {name: compute_floats(metric) for name, metric in line_metrics.items()}
    return scores | {"block": compute_floats(block_score) | compute_floats(block_calibration)}


def _get_candidate_probabilities(trace: Trace) -> Tensor:
    """Return the CRF's text probability of every candidate, or 0 for one that a stage dropped."""
    blocks, probability = trace.outcome.field.blocks, trace.outcome.probability.float()
    zeros = probability.new_zeros(len(trace.candidates.origin))
    return zeros.index_put((blocks.origin[blocks.rows.valid],), probability[blocks.rows.valid])
