"""One pass over the blocks: graph, potentials, CRF, grouping and line filters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.nn.losses import compute_log_loss
from textcrf_torch.ops import BatchIndex
from textcrf_torch.structures import AssignedTargets, Blocks, Field, Lines, RotatedBoxes, Stage, setting
from textcrf_torch.structures.protocols import CrfSolver, GraphStage, GroupingStage, LineFilter, PotentialStage

StageOutputs = list[tuple[Any, Any]]  # Each stage that ran, with its output.


class PassOutput(NamedTuple):
    field: Field
    probability: Tensor  # (M,) the CRF's marginal of text
    lines: Lines


class Pass(Stage):
    """Label the blocks with a CRF, and group the text blocks into lines."""

    graph: GraphStage = setting("Connects the blocks.")
    potentials: PotentialStage = setting("Computes the energies.")
    crf: CrfSolver = setting("MeanField, BeliefPropagation or GraphCut.")
    lines: GroupingStage = setting("Groups the text blocks.")
    filters: Sequence[LineFilter] = setting("Applied to the lines in order.", default=())

    def setup(self, in_channels: int) -> int:
        channels = in_channels
        for stage in (self.graph, self.potentials, self.lines, *self.filters):
            channels = stage.setup(channels)
        return in_channels  # The next pass receives the same blocks.

    def forward(self, blocks: Blocks, outputs: StageOutputs) -> PassOutput:
        """Run the stages, and append to ``outputs`` those that may have a loss."""
        field = self.potentials(blocks, self.graph(blocks))
        probability = self.crf(field.unary, field.edge_index, field.pairwise)[:, 1]
        lines = self.lines(field, probability)
        outputs += [(self.potentials, field), (self.lines, lines)]
        for stage in self.filters:
            lines = stage(lines)
            outputs.append((stage, lines))
        return PassOutput(field, probability, lines)

    def loss(self, output: PassOutput, targets: AssignedTargets) -> dict[str, Tensor]:
        if not output.probability.requires_grad and torch.is_grad_enabled():  # A graph cut has no gradient.
            return {}
        targets = targets.select_blocks(output.field.blocks)
        return {"crf": 2 * compute_log_loss(output.probability.logit(1e-6), targets.label, targets.weight)}


def merge_passes(earlier: PassOutput, later: PassOutput) -> PassOutput:
    """Combine a pass with a ``later`` one over the blocks that it did not accept."""
    first, second = earlier.lines, later.lines
    is_accepted = first.get_block_mask()
    frame, order = torch.cat([first.rows.frame, second.rows.frame]).sort(stable=True)

    def merge_rows(first_values: Tensor, second_values: Tensor) -> Tensor:
        return torch.cat([first_values, second_values])[order]

    new_index = F.pad(order.argsort(), (0, 1), value=order.shape[0])
    scores = merge_rows(first.scores, second.scores)
    valid = merge_rows(first.rows.valid, second.rows.valid)
    lines = Lines(
        blocks=first.blocks,
        line_index=new_index[first.line_index.where(is_accepted, second.line_index + first.scores.shape[0])],
        rows=BatchIndex(frame, valid, first.rows.truncated | second.rows.truncated),
        boxes=RotatedBoxes(*map(merge_rows, first.boxes, second.boxes)),
        scores=scores,
        features=scores[:, None],
        channel=merge_rows(first.channel, second.channel),
    )
    return PassOutput(earlier.field, earlier.probability.where(is_accepted, later.probability), lines)
