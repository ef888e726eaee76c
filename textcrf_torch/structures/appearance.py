"""The mean color and the stroke width of each block (Zhang section IV-B)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.ops import Column
from textcrf_torch.structures.blocks import Blocks

_MAX_EROSIONS = 24  # Stroke widths saturate at twice this.


def _count_erosions(classes: Tensor) -> Tensor:
    """Return ``(B,H,W)`` uint8: how many 3x3 erosions each pixel of ``classes (B,H,W)`` survives."""
    mask = torch.stack([classes > 0, classes < 0]).view(torch.uint8)
    counts = torch.zeros_like(mask)
    for step in range(1, min(_MAX_EROSIONS, (min(classes.shape[1:]) + 1) // 2)):
        mask = mask[..., :-2] & mask[..., 1:-1] & mask[..., 2:]
        mask = mask[..., :-2, :] & mask[..., 1:-1, :] & mask[..., 2:, :]
        if not ops.is_padded(mask) and not mask.max():
            break
        counts[..., step:-step, step:-step] += mask
    return counts[0] + counts[1]


def measure_appearance(blocks: Blocks, label_map: Tensor) -> Tensor:
    """Return ``(M,4)``: the mean RGB color in 0-255, then the stroke width in pixels; see ``split_appearance``.

    The stroke width is twice the erosion count at which the block's area has its greatest second difference.

    Args:
        label_map: the result of ``blocks.compute_label_map()``.
    """
    pyramid, block_count = blocks.pyramid, blocks.table.shape[0]
    planes, frames = pyramid.layout.planes, pyramid.frames.expand(-1, 3, -1, -1).transpose(0, 1)
    colors = torch.cat([frames[..., :: 1 << plane.level, :: 1 << plane.level].flatten(2) for plane in planes], 2)
    erosions = torch.cat([_count_erosions(plane.get_view(pyramid.classes)).flatten(1) for plane in planes], 1)
    labels, colors, erosions = label_map.flatten(), colors.flatten(1), erosions.flatten()
    if not ops.is_padded(labels):  # Most pixels are in no block.
        index = (labels < block_count).nonzero()[:, 0]
        labels, colors, erosions = labels[index], colors[:, index], erosions[index]
    color_sums = [ops.segment_sum(channel.long(), labels, block_count, drop=True) for channel in colors]
    mean_colors = torch.stack(color_sums, 1) / blocks.table[:, Column.AREA, None].clamp(min=1)
    # The pixel count that each erosion removes is the first difference of the area.
    bin_count = block_count * _MAX_EROSIONS
    bins = (labels * _MAX_EROSIONS + erosions).clamp_(max=bin_count)
    removed = ops.segment_sum(bins.new_ones(1).expand_as(bins), bins, bin_count, drop=True).view(-1, _MAX_EROSIONS)
    second_differences = removed - F.pad(removed[:, 1:], (0, 1))
    stroke_widths = 2 * (second_differences.argmax(1) + 1) << blocks.table[:, Column.LEVEL]
    return torch.column_stack([mean_colors, stroke_widths])


def split_appearance(blocks: Blocks) -> tuple[Tensor, Tensor]:
    """Return the mean colors ``(M,3)`` and stroke widths ``(M,)``, from ``blocks.appearance`` if a stage stored it."""
    appearance = blocks.appearance
    if appearance is None:
        appearance = measure_appearance(blocks, blocks.compute_label_map())
    return appearance[:, :3], appearance[:, 3]
