"""Inferring how a set was labeled, by comparing its labels with the output of the detector that is fine-tuned.

The detector regresses tight boxes and then adds margins, and it treats adjacent labels as the words of one line. Both
are wrong for corrected pre-labels, which include the margins and whose splits are deliberate.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from textcrf_torch.detector import TextDetector
from textcrf_torch.labels import LabelledImage
from textcrf_torch.lines import LineRefiner
from textcrf_torch.structures import RotatedBoxes
from textcrf_torch.structures.boxes import compute_row_gap, is_same_row, project_point

_MIN_TIGHT_FRACTION = 0.5  # Of each side of a label, retained when margins are removed.
_MAX_END_OFFSET = 0.5  # In heights, for the end of a label to correspond to the end of a detection.
_PRELABEL_TOLERANCE = 0.2  # In pixels, of the height and the center line of an unedited pre-label.
_MIN_DETECTED_FRACTION = 0.4  # Of the labels; fewer detections are too unreliable to measure padding by.
_MIN_PRELABEL_FRACTION = 0.25
_MIN_MULTI_WORD_FRACTION = 0.15


class Margins(NamedTuple):
    """Padding on each side of a tight box. The fields are the settings of `LineRefiner`."""

    margin: float = 0.0
    end_margin: float = 0.0
    pixel_margin: float = 0.0

    @classmethod
    def from_detector(cls, detector: TextDetector) -> "Margins":
        refiners = [stage for stage in detector.modules() if isinstance(stage, LineRefiner)]
        return cls(*(getattr(refiners[-1], name) for name in cls._fields)) if refiners else cls()

    def compute_padding(self, padded_height: Tensor) -> tuple[Tensor, Tensor]:
        """Return the padding in pixels at each end, and above and below, of boxes with `padded_height`."""
        height = ((padded_height - 2 * self.pixel_margin) / (1 + 2 * self.margin)).clamp(min=0)
        return self.end_margin * height + self.pixel_margin, self.margin * height + self.pixel_margin


class LabelConvention(NamedTuple):
    """How labels relate to the tight boxes of lines."""

    margins: Margins
    end_fraction: float = 1.0  # Of the detector's padding at the ends, which the labels include.
    height_fraction: float = 1.0  # Of its padding above and below.
    has_line_labels: bool = True  # If false, adjacent labels are the words of one line.

    def remove_padding(self, labeled: LabelledImage) -> LabelledImage:
        """Return the image with tight labels. Ignored regions are unchanged."""
        if not self.end_fraction and not self.height_fraction:
            return labeled
        quads = torch.tensor(labeled.quads)
        boxes = RotatedBoxes.from_quads(quads)
        end_padding, side_padding = self.margins.compute_padding(boxes.height)
        length = (boxes.length - 2 * self.end_fraction * end_padding).maximum(
            _MIN_TIGHT_FRACTION * boxes.length.minimum(boxes.height)
        )
        height = (boxes.height - 2 * self.height_fraction * side_padding).maximum(_MIN_TIGHT_FRACTION * boxes.height)
        tight = boxes._replace(length=length.minimum(boxes.length), height=height).quads
        return replace(labeled, quads=quads.where(torch.tensor(labeled.ignore)[:, None, None], tight).numpy())


def infer_convention(
    images: Sequence[LabelledImage], lines: Sequence[Tensor], words: Sequence[Tensor], margins: Margins
) -> LabelConvention:
    """Compare labels with detections. If the detector finds little, labels are taken as tight words.

    Args:
        lines: the detected quads `(P,4,2)` of each image.
        words: the quads `(W,4,2)` of the words of those lines.
        margins: the padding of `lines`.
    """
    end_fractions, height_fractions, is_prelabel, is_multi_word = [], [], [], []
    for labeled, line_quads, word_quads in zip(images, lines, words, strict=True):
        labels = RotatedBoxes.from_quads(torch.tensor(labeled.quads[~labeled.ignore]))
        detections = RotatedBoxes.from_quads(line_quads)
        label_index, line_index = find_row_overlaps(labels, detections).nonzero().T
        label, line = labels.select(label_index), detections.select(line_index)
        end_padding, side_padding = (padding.clamp(min=1e-3) for padding in margins.compute_padding(line.height))
        along, across = project_point(line, label.x, label.y)
        height_fractions.append(1 + (label.height - line.height) / 2 / side_padding)
        is_prelabel.append((label.height - line.height).abs().maximum(across.abs()) < _PRELABEL_TOLERANCE)
        for sign in (-1, 1):
            overhang = sign * along + (label.length - line.length) / 2
            end_fractions.append((1 + overhang / end_padding)[overhang.abs() < _MAX_END_OFFSET * line.height])
        word_centers = RotatedBoxes.from_quads(word_quads)
        word_counts = find_row_overlaps(labels, word_centers._replace(length=0 * word_centers.length)).sum(1)
        is_multi_word.append(word_counts[word_counts > 0] > 1)
    texts = [text for labeled in images for text in labeled.texts if text.strip("#")]
    has_line_labels = (
        _compute_mean(is_prelabel) > _MIN_PRELABEL_FRACTION
        or _compute_mean(is_multi_word) > _MIN_MULTI_WORD_FRACTION
        or sum(" " in text for text in texts) > _MIN_MULTI_WORD_FRACTION * len(texts)
    )
    label_count = sum(int((~labeled.ignore).sum()) for labeled in images)
    if sum(map(len, height_fractions)) < _MIN_DETECTED_FRACTION * label_count:
        return LabelConvention(margins, 0.0, 0.0, has_line_labels)
    return LabelConvention(
        margins, _compute_median_fraction(end_fractions), _compute_median_fraction(height_fractions), has_line_labels
    )


def find_row_overlaps(first: RotatedBoxes, second: RotatedBoxes) -> Tensor:
    """Return `(N,M)`: the pairs of boxes that overlap on one row."""
    first = first.select((slice(None), None))
    return is_same_row(first, second, max_height_ratio=2.5) & (compute_row_gap(first, second) < 0)


def _compute_mean(flags: list[Tensor]) -> float:
    return float(torch.cat(flags).float().mean().nan_to_num())


def _compute_median_fraction(values: list[Tensor]) -> float:
    joined = torch.cat(values)
    return float(joined.median().clamp(0, 1)) if len(joined) else 0.0
