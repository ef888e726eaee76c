"""Adapting a trained detector to a few labeled frames."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from textcrf_torch.detector import TextDetector
from textcrf_torch.image_detection import detect_lines
from textcrf_torch.labels import LabelledImage, read_labels
from textcrf_torch.lines import LineNms, LineRefiner
from textcrf_torch.media.images import read_image
from textcrf_torch.metrics import IoUMatch, LineCoverage
from textcrf_torch.metrics.frames import FrameMetric, compute_floats
from textcrf_torch.structures import RotatedBoxes
from textcrf_torch.training.augment import Augment
from textcrf_torch.training.conventions import Margins, find_row_overlaps, infer_convention
from textcrf_torch.training.data import ViewDataset, collate_views
from textcrf_torch.training.module import TextTraining
from textcrf_torch.training.replay import build_replay_set
from textcrf_torch.training.splits import split_validation
from textcrf_torch.training.trainer import fit_locally
from textcrf_torch.visualization.drawing import draw_quads, make_image_grid

# The target is one style, so views stay closer to the frames than in general training.
_AUGMENT = Augment(zoom=1.4, turn=0.05, recolour=0.15, damage=0.2)
_BATCH_SIZE = 4  # A split changes few links, and is learned by more steps rather than by larger batches.
_MAX_CACHE_BYTES = 2**31
_MAX_LEARNING_RATE = 2.5e-3  # For labels that the detector gets entirely wrong; it scales with the error rate.
_MIN_LEARNING_RATE = 2e-4
_REPLAY_FRACTIONS = 0.5, 0.2  # Of the views, at error rates 0 and 1: a new style needs more views.
_UPDATE_FRACTIONS = 1.0, 0.5  # In order of preference: the full update has the wider margin on new frames.
_VIEWS_PER_REPLAY_IMAGE = 8
_MAX_REPLAY_IMAGES = 1000
_MAX_ANALYZED_IMAGES = 100
_MAX_DRAWN_IMAGES = 4


class Assessment(NamedTuple):
    """A detector's results on labeled images."""

    scores: dict[str, float]  # of ``LineCoverage``
    iou_scores: dict[str, float]  # of ``IoUMatch``
    quads: list[Tensor]  # (P,4,2) for each image


class FinetuningResult(NamedTuple):
    detector: TextDetector
    held_out: list[LabelledImage]
    before: Assessment
    after: Assessment
    has_line_labels: bool
    update_fraction: float  # Of the weight update that was kept; 0 if training did not improve the fit.

    def compute_height_ratio(self) -> float:
        """Return the median ratio of box heights after to before, over lines detected both times, or else NaN."""
        ratios = []
        for quads in zip(self.before.quads, self.after.quads, strict=True):
            before, after = map(RotatedBoxes.from_quads, quads)
            ratios.append((after.height / before.height[:, None])[find_row_overlaps(before, after)])
        return float(torch.cat(ratios).median())

    def draw_comparison(self) -> Image.Image:
        """Return the first held-out frames, with the lines detected before and after."""
        tiles, titles = [], []
        for index, labeled in enumerate(self.held_out[:_MAX_DRAWN_IMAGES]):
            pixels = read_image(labeled.image)
            for name, assessment in (("Before", self.before), ("After", self.after)):
                tiles.append(draw_quads(pixels, assessment.quads[index]))
                tiles[-1].thumbnail((960, 960))
                titles.append(f"{name}: {len(assessment.quads[index])} lines")
        return make_image_grid(tiles, titles)


def assess_detector(detector: TextDetector, images: Sequence[LabelledImage]) -> Assessment:
    quads = _detect_quads(detector.eval(), images)
    return Assessment(_score_quads(LineCoverage(), quads, images), _score_quads(IoUMatch(), quads, images), quads)


def finetune(
    labels: str | Path | Sequence[LabelledImage],
    weights: str = "default",
    device: torch.device | str = "cpu",
    validation: float = 0.2,
    views: int = 4000,
    seed: int = 0,
    progress: bool = True,
    level: Literal["auto", "lines", "words"] = "auto",
) -> FinetuningResult:
    """Fine-tune a detector, and assess it before and after on held-out frames.

    Args:
        labels: a path for ``read_labels``, or its result.
        weights: the preset or weights file to start from.
        validation: the fraction of frames that is held out.
        views: the number of augmented training views, of which up to half rehearse other styles.
        progress: whether to show a progress bar on standard error.
        level: whether each label is a line, whose boundaries are learned, or a word of a line.
    """
    if level not in ("auto", "lines", "words") or views < 1:
        raise ValueError(f"Expected level auto, lines or words, and views >= 1; got level={level!r}, views={views}.")
    images, held_out = split_validation(read_labels(labels) if isinstance(labels, str | Path) else labels, validation)
    if not held_out:
        raise ValueError(f"Expected at least two frames and validation > 0, to hold one out; got {len(images)} frames.")
    with torch.random.fork_rng(devices=[]), TemporaryDirectory() as replay_directory:
        torch.default_generator.manual_seed(seed)
        module = TextTraining(weights=weights, weight_decay=0)
        detector = module.detector.to(device)
        before = assess_detector(detector, held_out)

        initial_state = {name: tensor.clone() for name, tensor in detector.state_dict().items()}
        sample = images[:: -(-len(images) // _MAX_ANALYZED_IMAGES)]
        lines, words = _detect_quads(detector, sample), _detect_quads(detector, sample, words=True)
        convention = infer_convention(sample, lines, words, Margins.from_detector(detector))
        has_line_labels = convention.has_line_labels if level == "auto" else level == "lines"
        error_rates = _compute_error_rates(lines, sample, has_line_labels)
        error_rate = float(error_rates.mean())
        # Muon's step size is independent of the loss, so a nearly correct detector needs a low rate to stay correct.
        module.learning_rate = max(_MAX_LEARNING_RATE * error_rate, _MIN_LEARNING_RATE)

        replay_fraction = float(np.interp(error_rate, (0, 1), _REPLAY_FRACTIONS))
        replay_count = min(math.ceil(views * replay_fraction / _VIEWS_PER_REPLAY_IMAGE), _MAX_REPLAY_IMAGES)
        corrected = [labeled for labeled, rate in zip(sample, error_rates, strict=True) if rate > 0]
        # Frames with errors get half of the remaining views, so that a rare correction is learned too.
        datasets = [list(map(convention.remove_padding, subset)) for subset in (images, corrected or images)]
        datasets.append(build_replay_set(detector, Path(replay_directory), replay_count))
        sampling_weights = [(1 - replay_fraction) / 2, (1 - replay_fraction) / 2, replay_fraction]
        dataset = ViewDataset(datasets, sampling_weights, _AUGMENT, seed, views, _MAX_CACHE_BYTES)
        with _fit_label_boundaries(detector) if has_line_labels else nullcontext():
            loader = DataLoader(dataset, _BATCH_SIZE, collate_fn=collate_views)
            fit_locally(module, loader, torch.device(device), progress)

    update_fraction = _select_update(detector.to(device).eval(), initial_state, sample, has_line_labels)
    after = assess_detector(detector, held_out)
    return FinetuningResult(detector, held_out, before, after, has_line_labels, update_fraction)


@contextmanager
def _fit_label_boundaries(detector: TextDetector) -> Iterator[None]:
    """Return a context in which the loss keeps adjacent labels apart, and does not favor ends that overshoot."""
    labelling = detector.labelling
    weights = {stage: stage.undershoot_weight for stage in detector.modules() if isinstance(stage, LineRefiner)}
    detector.labelling = replace(labelling, word_gap=0.0)
    for refiner in weights:
        refiner.undershoot_weight = 1.0
    yield
    detector.labelling = labelling
    for refiner, weight in weights.items():
        refiner.undershoot_weight = weight


def _compute_error_rates(quads: list[Tensor], images: Sequence[LabelledImage], has_line_labels: bool) -> np.ndarray:
    """Return 1 - F for each image. Only one-to-one matching counts a wrong line boundary as an error."""
    metrics = [LineCoverage(), IoUMatch()] if has_line_labels else [LineCoverage()]
    rates = np.zeros(len(images))
    for index, labeled in enumerate(images):
        for metric in metrics:
            matched, predicted, expected = metric.measure_frame(quads[index], _get_target(labeled))[:3]
            rates[index] = max(rates[index], (predicted + expected - 2 * matched) / max(predicted + expected, 1))
    return rates


def _select_update(
    detector: TextDetector, initial_state: dict[str, Tensor], images: Sequence[LabelledImage], has_line_labels: bool
) -> float:
    """Apply and return the fraction of the weight update that fits `images` best, or 0 if none helps.

    The final merging of lines that touch is disabled if it undoes splits that the labels have.
    """
    trained_state = {name: tensor.clone() for name, tensor in detector.state_dict().items()}
    nms = detector.overlaps
    merge_gaps = [getattr(nms, "max_merge_gap", None)]
    merge_gaps += [None] * (has_line_labels and merge_gaps[0] is not None)

    def apply_update(fraction: float, merge_gap: float | None) -> None:
        detector.load_state_dict(
            {
                name: initial_state[name].lerp(tensor, fraction) if tensor.is_floating_point() else tensor
                for name, tensor in trained_state.items()
            }
        )
        if isinstance(nms, LineNms):
            nms.max_merge_gap = merge_gap

    @cache
    def compute_error(fraction: float, merge_gap: float | None) -> float:
        apply_update(fraction, merge_gap)
        return float(_compute_error_rates(_detect_quads(detector, images), images, has_line_labels).mean())

    merge_gap = min(merge_gaps, key=partial(compute_error, 1.0))
    best = min([(0.0, merge_gaps[0]), *((f, merge_gap) for f in _UPDATE_FRACTIONS)], key=lambda c: compute_error(*c))
    apply_update(*best)
    return best[0]


def _get_target(labeled: LabelledImage) -> dict[str, np.ndarray]:
    return {"quads": labeled.quads, "ignore": labeled.ignore}


def _detect_quads(detector: TextDetector, images: Sequence[LabelledImage], words: bool = False) -> list[Tensor]:
    return [
        torch.tensor(detect_lines(detector, [read_image(labeled.image)], words=words, allow_truncated=True)[0].quads)
        for labeled in images
    ]


def _score_quads(metric: FrameMetric, quads: list[Tensor], images: Sequence[LabelledImage]) -> dict[str, float]:
    metric.update(quads, list(map(_get_target, images)))
    return compute_floats(metric)
