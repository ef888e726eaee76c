"""The frame of each row, for the blocks or lines of a batch stored in one flat tensor ordered by frame."""

from typing import NamedTuple

import torch
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.library import register_operator


class BatchIndex(NamedTuple):
    """Indexes M rows of B frames. In padded storage every frame has ``M / B`` rows; see ``ops.dispatch``."""

    frame: Tensor  # (M,) int64: the frame of each row.
    valid: Tensor  # (M,) bool: false on padding.
    truncated: Tensor  # (B,) bool: frames that lost rows to a capacity.

    @property
    def batch_size(self) -> int:
        """B, the number of frames."""
        return self.truncated.shape[0]

    def select(self, keep: Tensor, priority: Tensor, capacity: int) -> tuple[Tensor, "BatchIndex"]:
        """Return the indices of the valid rows with ``keep``, in their original order, and their ``BatchIndex``.

        Args:
            keep: ``(M,)`` bool.
            priority: ``(M,)``. A frame with too many rows keeps the highest, and is marked as truncated.
            capacity: the most rows per frame.
        """
        keep = keep & self.valid
        is_padded = dispatch.is_padded(keep)
        if not is_padded:
            index = keep.nonzero()[:, 0]
            selected = BatchIndex(self.frame.take(index), keep.take(index), self.truncated)
            if index.shape[0] <= capacity or selected.frame.bincount().max() <= capacity:
                return index, selected
        priority = priority.detach()
        if is_padded and dispatch.can_use_triton(priority):
            capacity = min(capacity, keep.shape[0] // self.batch_size)
            index, counts = _select_rows(
                keep.view(self.batch_size, -1), priority.reshape(self.batch_size, -1), capacity
            )
        else:
            index, counts = self._select_reference(keep, priority, capacity)
        valid = (torch.arange(index.shape[1], device=keep.device) < counts[:, None]).flatten()
        index = index.flatten()
        if not is_padded:
            index, valid = index[valid], valid[valid]
        return index, BatchIndex(self.frame[index], valid, self.truncated | (counts > capacity))

    def _select_reference(self, keep: Tensor, priority: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
        table, is_kept = self.to_dense()
        is_kept = is_kept & keep[table]
        scores = priority[table].clamp(min=torch.finfo(priority.dtype).min).where(is_kept, -torch.inf)
        best = scores.argsort(dim=1, descending=True, stable=True)[:, :capacity]
        best = best.add(table.shape[1] * ~is_kept.gather(1, best)).sort().values % table.shape[1]  # Padding is last.
        return table.gather(1, best), is_kept.sum(1)

    def to_dense(self) -> tuple[Tensor, Tensor]:
        """Return the row indices by frame ``(B,N)``, and which of them are valid ``(B,N)``."""
        row_count = self.frame.shape[0]
        device = self.frame.device
        if self.batch_size == 1 or dispatch.is_padded(self.frame):
            shape = self.batch_size, row_count // self.batch_size
            return torch.arange(row_count, device=device).view(shape), self.valid.view(shape)
        counts = self.frame.bincount(minlength=self.batch_size)[:, None]
        ranks = torch.arange(int(counts.max()), device=device)
        table = (counts.cumsum(0) - counts + ranks).clamp(max=row_count - 1)
        return table, (ranks < counts) & self.valid[table]


@register_operator(
    lambda keep, priority, capacity: (
        keep.new_empty(keep.shape[0], capacity, dtype=torch.int64),
        keep.new_empty(keep.shape[0], dtype=torch.int32),
    )
)
def _select_rows(keep: Tensor, priority: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    """Return the flat indices ``(B,capacity)`` selected from ``keep (B,N)``, and each frame's count of ``keep``."""
    return dispatch.load_kernel("triton", "selection.select_rows")(keep, priority, capacity)
