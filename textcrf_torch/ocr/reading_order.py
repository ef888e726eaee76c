"""The order in which a person reads the lines of a page. It takes a few sorts, and never synchronizes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch import ops

_BIN_COUNT = 256  # Of the projection profile in which gutters are found.
_MIN_PROSE_ASPECT_RATIO = 11.0  # A longer line may belong to a column of prose; table cells are shorter.
_MIN_COLUMN_LINES = 3
_MAX_GUTTER_DENSITY = 0.34  # The lines that cross a gutter, relative to those in the columns on each side.
_MAX_ROW_OFFSET = 0.5  # In line heights.
_MIN_SECTION_GAP = 4.0  # In line heights, between centers.


def _estimate_page_direction(along: Tensor) -> Tensor:
    """Return ``(B,1,2)``, the unit vector along which most of the text runs, from each line's vector ``(B,L,2)``."""
    horizontal = F.pad(torch.ones_like(along[:, :1, :1]), (0, 1))
    # Among the four half axes, a clear majority is needed to displace left-to-right.
    votes = torch.cat([along, -along], 2).clamp(min=0).sum(1, keepdim=True) * (1 + F.pad(horizontal, (0, 2)))
    winner = torch.arange(4, device=along.device) == votes.argmax(2, keepdim=True)
    direction = winner[..., :2].float() - winner[..., 2:].float()
    for min_cosine in (0.6, 0.98):
        is_aligned = (along * direction).sum(2, keepdim=True) > min_cosine * along.norm(dim=2, keepdim=True)
        direction = F.normalize((along * is_aligned).sum(1, keepdim=True) + 1e-3 * direction, dim=2)
    return direction


def _find_columns(left: Tensor, right: Tensor, is_prose: Tensor) -> tuple[Tensor, Tensor]:
    """Return the column ``(B,L)`` of each line's left end, and whether the line crosses a gutter."""
    start = left.where(is_prose, 1e9).amin(1, keepdim=True)
    scale = _BIN_COUNT / (right.where(is_prose, -1e9).amax(1, keepdim=True) - start).clamp(min=1)
    first, last = (((edge - start) * scale).clamp(0, _BIN_COUNT).long() for edge in (left, right))
    changes = first.new_zeros(len(left), _BIN_COUNT + 1)
    profile = changes.scatter_add_(1, first, is_prose.long()).scatter_add_(1, last, -is_prose.long()).cumsum(1)
    peak = profile.cummax(1).values.minimum(profile.flip(1).cummax(1).values.flip(1))
    is_gutter = (peak >= _MIN_COLUMN_LINES) & (profile <= _MAX_GUTTER_DENSITY * peak)
    # A column begins where a gutter ends, so that the long lines of a ragged margin stay in their column.
    columns = (F.pad(is_gutter, (1, -1)) & ~is_gutter).cumsum(1)
    tolerance = _BIN_COUNT // 64
    column = columns.gather(1, (first + tolerance).clamp(max=_BIN_COUNT))
    return column, columns.gather(1, last) > column


def _rank_groups(order: Tensor, is_boundary: Tensor) -> Tensor:
    """Number the runs of lines in ``order (B,L)`` that ``is_boundary (B,L-1)`` separates, and unsort the numbers."""
    return torch.empty_like(order).scatter_(1, order, F.pad(is_boundary, (1, 0)).cumsum(1))


def _sort_by_group(group: Tensor, position: Tensor) -> Tensor:
    order = position.argsort(dim=1, stable=True)
    return order.gather(1, group.gather(1, order).argsort(dim=1, stable=True))


def compute_reading_order(quads: Tensor, valid: Tensor) -> Tensor:
    """Order lines by section, column, row and position in the row, in the frame of reference of the page's text.

    Only prose is split into columns: a table or a receipt is read row by row.

    Args:
        quads: ``(B,L,4,2)``, each starting with the two corners of its top edge, in reading direction.
        valid: ``(B,L)``.

    Returns:
        ``(B,L)``, a permutation of each frame's lines, with the padding last.
    """
    along = (quads[:, :, 1] - quads[:, :, 0]) * valid[..., None]
    direction = _estimate_page_direction(along)
    cos, sin = direction[..., None, :].unbind(3)
    x, y = quads.unbind(3)
    (left, right), (top, bottom) = (x * cos + y * sin).aminmax(dim=2), (y * cos - x * sin).aminmax(dim=2)
    middle = ((top + bottom) / 2).where(valid, 1e9)
    height = (quads[:, :, 3] - quads[:, :, 0]).norm(dim=2)

    def measure_steps(order: Tensor) -> Tensor:
        heights = height.gather(1, order)
        return middle.gather(1, order).diff(dim=1) / heights[:, 1:].minimum(heights[:, :-1]).clamp(min=1)

    order = middle.argsort(dim=1, stable=True)
    is_prose = valid & (right - left >= _MIN_PROSE_ASPECT_RATIO * height)
    is_boundary = measure_steps(order) > _MAX_ROW_OFFSET
    if not ops.is_on_host(valid) or ops.is_padded(valid) or is_prose.sum() >= 2 * _MIN_COLUMN_LINES:
        column, is_spanning = _find_columns(left, right, is_prose)
        # A row with a line that spans the columns, or a wide gap, starts a new section.
        row = _rank_groups(order, is_boundary)
        is_spanning = torch.zeros_like(row).scatter_add_(1, row, is_spanning.long()).gather(1, row) > 0
        spans = is_spanning.gather(1, order)
        section = _rank_groups(order, (spans[:, 1:] != spans[:, :-1]) | (measure_steps(order) > _MIN_SECTION_GAP))
        group = section * _BIN_COUNT + column * ~is_spanning
        order = _sort_by_group(group, middle)
        is_boundary = (measure_steps(order) > _MAX_ROW_OFFSET) | (group.gather(1, order).diff(dim=1) != 0)
    return _sort_by_group(_rank_groups(order, is_boundary), left)
