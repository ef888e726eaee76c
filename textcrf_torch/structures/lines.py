"""Text lines, and the blocks that they consist of."""

from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ops import BatchIndex
from textcrf_torch.structures.blocks import Blocks
from textcrf_torch.structures.boxes import RotatedBoxes


class Lines(NamedTuple):
    """The L lines of a batch, as flat rows. A filter rejects a line by clearing ``rows.valid``."""

    blocks: Blocks
    line_index: Tensor  # (M,) each block's line, or L
    rows: BatchIndex
    boxes: RotatedBoxes  # (L,)
    scores: Tensor  # (L,) in [0, 1]
    features: Tensor  # (L,F), for the filters
    channel: Tensor  # (L,) int64: the pyramid channel in which the line is most distinct
    predictions: Any = None  # A named tuple from which the latest stage computes its loss.

    def mask_rows(self, keep: Tensor) -> "Lines":
        """Reject the lines without ``keep (L,)``. Row indices do not change."""
        return self._replace(rows=self.rows._replace(valid=self.rows.valid & keep))

    def get_block_mask(self) -> Tensor:
        """Return ``(M,)`` bool: the blocks that belong to a valid line."""
        return F.pad(self.rows.valid, (0, 1))[self.line_index]
