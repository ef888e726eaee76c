"""Box regression and scoring from a strip at each end of a line.

Grouped blocks end too early where a glyph touches the background, and are too large where they are a glyph's outline.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch.lines.targets import BoxDeltas, compute_target_deltas
from textcrf_torch.lines.verifier import StripScorer
from textcrf_torch.nn.losses import compute_weighted_mean
from textcrf_torch.nn.platt import Platt
from textcrf_torch.ops import Convolution, Dense, Head, apply_layers, compile_row_formula
from textcrf_torch.structures import AssignedTargets, Lines, RotatedBoxes, setting
from textcrf_torch.structures.targets import IGNORED

_STRIP_WIDTH = 48
_CONVOLUTION_STRIDE = 8
_SIZE_FEATURE_COUNT = 2
# In line heights: a window's size, and its extent beyond the end of the line.
_WINDOW_LENGTH = 4.4
_WINDOW_HEIGHT = 1.8
_MAX_END_DELTA = 2.0
_JITTER_PROBABILITY = 0.3  # Grouping alone yields too few wrong ends to learn from.
_JITTER_DEVIATIONS = (0.4, 0.4, 0.1, 0.18)  # Of each of ``BoxDeltas``.
_DELTA_LOSS_WEIGHTS = (0.3, 0.3, 0.6, 0.6)
_END_DELTA_COUNT = BoxDeltas._fields.index("across")
_CALIBRATION_MIN_HEIGHT = 12.0  # In pixels, with margins. Shorter lines are calibrated as if they had this height.


class RefinerPredictions(NamedTuple):
    logits: Tensor  # (L,) before calibration
    boxes: RotatedBoxes  # (L,) the refined boxes
    proposals: RotatedBoxes  # (L,) the boxes before refinement
    deltas: Tensor  # (L,4); see ``BoxDeltas``


@compile_row_formula
def _compute_windows(box: RotatedBoxes) -> tuple[Tensor, ...]:
    """Return the window at the start of a line, then the one at its end."""
    offset = box.length / 2 + (_MAX_END_DELTA - _WINDOW_LENGTH / 2) * box.height
    length, height = _WINDOW_LENGTH * box.height, _WINDOW_HEIGHT * box.height
    x, y = offset * box.cos, offset * box.sin
    sides = (length * box.cos, length * box.sin, -height * box.sin, height * box.cos)
    return (box.x - x, box.y - y) + sides + (box.x + x, box.y + y) + sides  # noqa: RUF005  (Numba cannot unpack)


@compile_row_formula
def _compute_size_features(box: RotatedBoxes) -> tuple[Tensor, Tensor]:
    return torch.log(box.length / box.height + 0.1) - 1, torch.log(box.height / 16 + 0.1)


@compile_row_formula
def apply_deltas(
    box: RotatedBoxes, deltas: BoxDeltas, margin: float, end_margin: float, pixel_margin: float
) -> RotatedBoxes:
    """Apply a table of deltas ``(L,4)`` to a table of boxes ``(L,6)``, and add the margins of ``LineRefiner``."""
    start = torch.clamp(deltas.start, -_MAX_END_DELTA, _MAX_END_DELTA)
    end = torch.clamp(deltas.end, -_MAX_END_DELTA, _MAX_END_DELTA)
    along = (end - start) / 2 * box.height
    across = torch.clamp(deltas.across, -1.0, 1.0) * box.height
    height = box.height * torch.exp(torch.clamp(deltas.log_height, -1.0, 1.0))
    length = torch.maximum(box.length + (end + start) * box.height, 0.3 * height)
    return RotatedBoxes(
        x=box.x + along * box.cos - across * box.sin,
        y=box.y + along * box.sin + across * box.cos,
        cos=box.cos,
        sin=box.sin,
        length=length + 2 * (end_margin * height + pixel_margin),
        height=height + 2 * (margin * height + pixel_margin),
    )


def _jitter_boxes(boxes: RotatedBoxes) -> RotatedBoxes:
    """Randomly shift, scale and shorten some of the boxes."""
    deltas = BoxDeltas(*(deviation * torch.randn_like(boxes.x) for deviation in _JITTER_DEVIATIONS))
    max_cut = (boxes.length / boxes.height / 2 - 0.5).clamp(0, _MAX_END_DELTA)
    start, end = ((delta - max_cut * torch.rand_like(delta) ** 2).maximum(-max_cut) for delta in deltas[:2])
    is_jittered = torch.rand_like(max_cut) < _JITTER_PROBABILITY
    table = torch.stack(deltas._replace(start=start, end=end), 1) * is_jittered[:, None]
    return RotatedBoxes.from_table(apply_deltas(boxes.table, table, 0.0, 0.0, 0.0))


def _compute_inverse_height(boxes: RotatedBoxes) -> Tensor:
    """Return the calibration's covariate. At equal logits, a small line is correct less often than a large one."""
    return _CALIBRATION_MIN_HEIGHT / boxes.height.clamp(min=_CALIBRATION_MIN_HEIGHT)


class LineRefiner(StripScorer):
    """Adjust each line's box with a small convolutional network on both of its ends, and score the adjusted line."""

    channels: tuple[int, int, int] = setting("Of the convolutions.", default=(16, 32, 64), low=1, high=512)
    hidden_channels: int = setting("Of the MLP.", default=96, low=1, high=1024)
    margin: float = setting("Added above and below the result, in heights.", default=0.05, low=-0.4, high=10)
    end_margin: float = setting("Added at each end, in heights.", default=0.25, low=-0.4, high=10)
    pixel_margin: float = setting("Added on every side, for the blur around small text.", default=1.0, low=0, high=100)
    min_height: float = setting(
        "In pixels, without margins. Shorter lines cannot be told from dots and dashes.",
        default=6.0,
        low=0,
        high=10_000,
    )
    calibrate_by_height: bool = setting("Let calibration lower the scores of small lines.", default=True)
    undershoot_weight: float = setting(
        "The loss of an end that stops short, relative to one that overshoots.", default=1.0, low=0, high=100
    )
    output_embedding: bool = setting("Replace the lines' features with the MLP's output.", default=False)

    def setup(self, in_channels: int) -> int:
        first, second, third = self.channels
        self.convolutions = nn.ModuleList(
            [
                Convolution(1, first, 4, 2, 1),
                Convolution(first, second, 3, 2, 1),
                Convolution(second, second, 3, 1, 1),
                Convolution(second, third, 3, 2, 1),
                Convolution(third, third, 3, 1, (0, 1)),
            ]
        )
        embedding_size = 2 * _STRIP_WIDTH // _CONVOLUTION_STRIDE * third
        self.mlp = nn.ModuleList(
            [
                Dense(embedding_size + in_channels + _SIZE_FEATURE_COUNT, self.hidden_channels, relu=True),
                Dense(self.hidden_channels, self.hidden_channels, relu=True),
            ]
        )
        self.head = Head(self.hidden_channels, 1 + len(BoxDeltas._fields))
        for layer in (*self.convolutions, *self.mlp):  # The default initialization vanishes over this many layers.
            nn.init.kaiming_normal_(layer.weight)
        nn.init.normal_(self.head.weight, std=0.003)
        self.platt = Platt(has_covariate=self.calibrate_by_height)
        return self.hidden_channels if self.output_embedding else in_channels

    def forward(self, lines: Lines) -> Lines:
        valid = lines.rows.valid
        proposals = _jitter_boxes(lines.boxes) if self.training else lines.boxes
        table = proposals.table
        strips = self.sample_strips(lines, _compute_windows(table), _STRIP_WIDTH)
        embedding = apply_layers(self.convolutions, strips, valid, clear=False).unflatten(0, (-1, 2)).flatten(1)
        line_features = torch.cat([self.get_line_features(lines), _compute_size_features(table)], 1).type_as(embedding)
        hidden = apply_layers(self.mlp, embedding, valid, extra_features=line_features)
        output = self.head(hidden, valid).float()
        logits, deltas = output[:, 0], output[:, 1:]
        margins = self.margin, self.end_margin, self.pixel_margin
        boxes = RotatedBoxes.from_table(apply_deltas(table, deltas.detach(), *margins))
        scores = self.platt(logits, _compute_inverse_height(boxes) if self.calibrate_by_height else None).sigmoid()
        predictions = RefinerPredictions(logits, boxes, proposals, deltas)
        features = hidden if self.output_embedding else lines.features
        lines = lines._replace(boxes=boxes, scores=scores, features=features, predictions=predictions)
        return lines.mask_rows(boxes.height >= self.min_height * (1 + 2 * self.margin) + 2 * self.pixel_margin)

    def collect_statistics(self, output: Lines, targets: AssignedTargets) -> tuple[Tensor, ...]:
        if not self.calibrate_by_height:
            return super().collect_statistics(output, targets)
        is_labeled = self.assign_labels(output, targets) != IGNORED
        return *super().collect_statistics(output, targets), _compute_inverse_height(output.boxes)[is_labeled]

    def loss(self, output: Lines, targets: AssignedTargets) -> dict[str, Tensor]:
        predictions = output.predictions
        expected, has_target = compute_target_deltas(predictions.proposals, output.rows.frame, targets)
        expected = expected.clamp(-_MAX_END_DELTA, _MAX_END_DELTA)
        errors = F.smooth_l1_loss(predictions.deltas, expected, reduction="none", beta=0.05)
        is_short = predictions.deltas < expected
        is_short[:, _END_DELTA_COUNT:] = False
        errors = torch.where(is_short, self.undershoot_weight * errors, errors)
        terms = [weight * column for weight, column in zip(_DELTA_LOSS_WEIGHTS, errors.unbind(1), strict=True)]
        errors = torch.stack(terms).sum(0)
        return super().loss(output, targets) | {"deltas": compute_weighted_mean(errors, has_target & output.rows.valid)}
