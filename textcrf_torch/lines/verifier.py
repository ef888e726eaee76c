"""Scoring each line from a rectified strip of its pixels."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch.lines.targets import assign_line_labels
from textcrf_torch.nn.losses import compute_log_loss
from textcrf_torch.nn.platt import Platt
from textcrf_torch.ops import BatchIndex, Convolution, Dense, apply_layers, compile_row_formula, normalize_rows
from textcrf_torch.structures import AssignedTargets, Lines, RotatedBoxes, Stage, setting
from textcrf_torch.structures.targets import IGNORED

_STRIP_HEIGHT = 24
_VERIFIER_STRIP_WIDTH = 64
_WINDOW_SIZE = 6  # See ``ops.sample_patches``.
_NORMALIZATION_EPSILON = 25.0  # In squared gray levels; keeps faint noise small.
_FEATURE_DROPOUT = 0.25


class VerifierPredictions(NamedTuple):
    logits: Tensor  # (L,) before calibration
    boxes: RotatedBoxes  # (L,) the boxes that were scored


class LineScorer(Stage):
    """The base class of the filters that score lines. Their ``Lines.predictions`` have ``logits`` and ``boxes``."""

    def setup(self, in_channels: int) -> int:
        self.platt = Platt()
        return in_channels

    def assign_labels(self, output: Lines, targets: AssignedTargets) -> Tensor:
        """Return the labels ``(L,)`` of the boxes that were scored."""
        labels = assign_line_labels(output.predictions.boxes, output.rows.frame, targets)
        return labels.where(output.rows.valid, IGNORED)

    def loss(self, output: Lines, targets: AssignedTargets) -> dict[str, Tensor]:
        labels = self.assign_labels(output, targets)
        return {"verifier": compute_log_loss(output.predictions.logits, labels, output.rows.valid)}

    def collect_statistics(self, output: Lines, targets: AssignedTargets) -> tuple[Tensor, ...]:
        labels = self.assign_labels(output, targets)
        return output.predictions.logits[labels != IGNORED], labels[labels != IGNORED] == 1

    def calibrate(self, logits: Tensor, is_text: Tensor, covariates: Tensor | None = None) -> None:
        self.platt.fit(logits, is_text, covariates)


class StripScorer(LineScorer):
    """The base class of the filters that score a line from strips of its pixels."""

    def sample_strips(self, lines: Lines, windows: Tensor, width: int) -> Tensor:
        """Return normalized strips ``(L*S,24,width,1)`` of each line's channel, for ``windows (L,S*6)``."""
        strip_count = windows.shape[1] // _WINDOW_SIZE
        frame, valid, channel = (
            torch.stack([column] * strip_count, 1).view(-1)
            for column in (lines.rows.frame, lines.rows.valid, lines.channel)
        )
        rows = BatchIndex(frame, valid, lines.rows.truncated)
        windows = windows.reshape(-1, _WINDOW_SIZE)
        strips = lines.blocks.pyramid.sample_patches(rows, channel, windows, _STRIP_HEIGHT, width)
        return normalize_rows(strips, valid, _NORMALIZATION_EPSILON, clear=False)[..., None]

    def get_line_features(self, lines: Lines) -> Tensor:
        """Return the grouper's features. They are overconfident on training frames, so training drops some rows."""
        features = lines.features.detach()
        return F.dropout1d(features, _FEATURE_DROPOUT) if self.training else features


@compile_row_formula
def _compute_window(box: RotatedBoxes) -> tuple[Tensor, ...]:
    """Return the middle of a line with some context, at an aspect ratio within a factor of 1.5 of the strip's."""
    length = torch.clamp(box.length + box.height, 3.5 * box.height, 7 * box.height)
    height = 1.7 * box.height
    return box.x, box.y, length * box.cos, length * box.sin, -height * box.sin, height * box.cos


class LineVerifier(StripScorer):
    """Score each line from a strip at its middle, at a third of the cost of ``LineRefiner``. Boxes do not change."""

    channels: tuple[int, int, int, int] = setting("Of the convolutions.", default=(16, 32, 48, 64), low=1, high=512)
    hidden_channels: int = setting("Of the MLP.", default=64, low=1, high=1024)

    def setup(self, in_channels: int) -> int:
        first, second, third, fourth = self.channels
        self.convolutions = nn.ModuleList(
            [
                Convolution(1, first, 4, 2, 1),
                Convolution(first, second, 3, 2, 1),
                Convolution(second, third, 3, 2, 1),
                Convolution(third, fourth, 3, 1, (0, 1)),
            ]
        )
        self.strip_head = nn.Linear(2 * fourth, 1)
        self.mlp = Dense(2 * fourth + in_channels, self.hidden_channels, relu=True)
        self.head = nn.Linear(self.hidden_channels, 1)
        return super().setup(in_channels)

    def forward(self, lines: Lines) -> Lines:
        valid = lines.rows.valid
        strips = self.sample_strips(lines, _compute_window(lines.boxes.table), _VERIFIER_STRIP_WIDTH)
        columns = apply_layers(self.convolutions, strips, valid)[:, 0]
        embedding = torch.cat([columns.mean(1), columns.amax(1)], 1)
        line_features = self.get_line_features(lines).type_as(embedding)
        hidden = apply_layers([self.mlp], embedding, valid, extra_features=line_features)
        logits = self.head(hidden)[:, 0] + self.strip_head(embedding)[:, 0]
        scores = self.platt(logits).float().sigmoid()
        return lines._replace(scores=scores, predictions=VerifierPredictions(logits, lines.boxes))
