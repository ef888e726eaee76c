"""Parsing of ground-truth lines, and their assignment to blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from textcrf_torch import ops
from textcrf_torch.ops import Column
from textcrf_torch.structures.blocks import Blocks
from textcrf_torch.structures.boxes import RotatedBoxes, project_point
from textcrf_torch.structures.geometry import Geometry, compute_overlap
from textcrf_torch.structures.settings import check_setting, setting

IGNORED = -1

Target = Mapping[str, Any]

_NEAREST_TARGET_COUNT = 3  # A block is compared with this many targets only.
_IGNORED_REGION_OVERLAP = 0.25  # A block with more of its area in an ignored region is ignored.
_UNIT_WEIGHT_BLOCK_COUNT = 12  # The blocks of a line with this many blocks have weight 1.
_MIN_OPPOSITE_COVERAGE = 0.6  # Of a line's length, for one polarity to make the other redundant.


def parse_target(target: Target) -> tuple[Tensor, Tensor]:
    """Return one frame's ``quads (T,4,2)`` float32 and ``ignore (T,)`` bool.

    Args:
        target: has ``"quads" (T,4,2)`` or ``"boxes" (T,4)``, and optionally ``"ignore" (T,)``. Boxes are
            ``x1, y1, x2, y2``, or ``tv_tensors.BoundingBoxes`` in any format, including the rotated ones.

    Raises:
        ValueError: for a missing key, a wrong shape, or coordinates that are not finite. Values on an
            accelerator are not read.
    """
    key = next((key for key in ("quads", "boxes") if key in target), None)
    if key is None:
        raise ValueError(f'Expected a target with "quads" or "boxes"; got the keys {sorted(target)}.')
    values = target[key]
    if hasattr(values, "canvas_size"):  # A tv_tensor. The attribute test avoids importing torchvision.
        values = _convert_tv_tensor(values)
        key = "boxes" if values.ndim == 2 else "quads"
    values = _to_tensor(values).float()
    shape = (4, 2) if key == "quads" else (4,)
    if values.numel() and values.shape[1:] != shape:
        expected = ", ".join(map(str, ("T", *shape)))
        raise ValueError(f'Expected "{key}" of shape ({expected}); got {tuple(values.shape)}.')
    if ops.is_on_host(values) and not values.isfinite().all():
        raise ValueError(f'Expected finite coordinates in "{key}"; got NaN or infinity.')
    quads = values.reshape(-1, *shape)
    if key == "boxes":
        quads = _convert_boxes(quads)
    ignore = _to_tensor(target["ignore"]) if "ignore" in target else quads.new_zeros(len(quads), dtype=torch.bool)
    if ignore.shape != (len(quads),):
        raise ValueError(f'Expected "ignore" of shape ({len(quads)},), one flag per line; got {tuple(ignore.shape)}.')
    return quads, ignore.to(quads.device, torch.bool)


def _convert_boxes(boxes: Tensor) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(1)
    return torch.stack([x1, y1, x2, y1, x2, y2, x1, y2], 1).view(-1, 4, 2)


def _to_tensor(values: Any) -> Tensor:
    return values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float32))


def _convert_tv_tensor(values: Any) -> Tensor:
    """Return axis-aligned ``BoundingBoxes`` as ``(T,4)``, and rotated ones or ``KeyPoints`` as ``(T,4,2)``."""
    from torchvision import tv_tensors
    from torchvision.transforms.v2.functional import convert_bounding_box_format

    coordinates = values.as_subclass(Tensor).float()
    if not isinstance(values, tv_tensors.BoundingBoxes):
        return coordinates
    if tv_tensors.is_rotated_bounding_format(values.format):
        return convert_bounding_box_format(coordinates, values.format, "XYXYXYXY").reshape(-1, 4, 2)
    return convert_bounding_box_format(coordinates, values.format, "XYXY")


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """The rule that assigns a block the label text (1), background (0) or ignored (-1) in training."""

    min_overlap: float = setting("Minimum fraction of a text block inside a target.", default=0.75, low=0, high=1)
    min_height_ratio: float = setting("Minimum height of a text block, in target heights.", default=0.3, low=0, high=1)
    ignore_overlap: float = setting(
        "Any other block with a larger fraction inside a target is ignored.", default=0.4, low=0, high=1
    )
    ignore_min_height_ratio: float = setting(
        "A shorter block is background instead of ignored.", default=0.0, low=0, high=1
    )
    ignore_max_height_ratio: float = setting(
        "A taller block, such as one that spans two lines, is background instead of ignored.",
        default=100.0,
        low=0,
        high=1000,
    )
    tolerance: float = setting(
        "Added to each end of a target and to its height, in target heights.", default=0.1, low=0, high=2
    )
    outlines: bool = setting("If false, text blocks of a target's minority polarity are ignored.", default=True)
    redundant_contrast_ratio: float = setting(
        "A text block with less than this fraction of the opposite polarity's contrast is redundant.",
        default=0.0,
        low=0,
        high=1,
    )
    word_gap: float = setting(
        "Targets on one row with a smaller gap, in heights, count as one line.", default=0.6, low=-100, high=100
    )

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_setting(self, name, value)


class AssignedTargets(NamedTuple):
    """The T ground-truth lines of each frame, padded, and their assignment to blocks."""

    boxes: RotatedBoxes  # (B,T)
    ignore: Tensor  # (B,T) bool
    label: Tensor  # (M,) 1, 0 or IGNORED
    target_index: Tensor  # (M,) the best target in the block's frame, in [0, T)
    weight: Tensor  # (M,) loss weights; lower for the many blocks of a long line, so that short lines count as much
    is_redundant: Tensor  # (M,) bool: redundant text blocks, the low-contrast background in and between glyphs
    word_gap: float = Labelling.word_gap

    @classmethod
    @torch.no_grad()
    def from_targets(cls, blocks: Blocks, targets: Sequence[Target], rule: Labelling) -> "AssignedTargets":
        """Assign one target per frame to ``blocks``; see ``parse_target``."""
        all_boxes, ignore = _pad_targets(targets, blocks.boxes.device)
        frame = blocks.rows.frame
        nearest = _find_nearest_targets(blocks, all_boxes)  # (N,M)
        boxes, is_ignored_region = all_boxes.select((frame, nearest)), ignore[frame, nearest]

        along, across = project_point(boxes, *blocks.centers.unbind(1))
        half_length = blocks.compute_half_extents(boxes.cos, boxes.sin)
        half_height = blocks.compute_half_extents(-boxes.sin, boxes.cos)
        tolerance = rule.tolerance * boxes.height
        overlap = compute_overlap(along, half_length, boxes.length + 2 * tolerance)
        overlap = overlap * compute_overlap(across, half_height, boxes.height + tolerance)
        height_ratio = 2 * half_height / boxes.height.clamp(min=1e-3)

        is_text = (overlap >= rule.min_overlap) & (height_ratio >= rule.min_height_ratio) & ~is_ignored_region
        is_ambiguous = (height_ratio >= rule.ignore_min_height_ratio) & (height_ratio <= rule.ignore_max_height_ratio)
        is_ambiguous &= overlap > rule.ignore_overlap
        is_ignored = torch.where(is_ignored_region, overlap > _IGNORED_REGION_OVERLAP, is_ambiguous).any(0)
        label = torch.where(is_text.any(0), 1, IGNORED * is_ignored).where(blocks.rows.valid, IGNORED)
        best = (is_text * (2 + height_ratio.clamp(max=1)) + overlap).argmax(0, keepdim=True)
        target_index = nearest.gather(0, best)[0]

        def sum_by_target(values: Tensor) -> Tensor:
            totals = torch.zeros_like(all_boxes.length).index_put((frame, target_index), values, accumulate=True)
            return totals[frame, target_index]

        if not rule.outlines:
            votes = blocks.table[:, Column.SIGN] * (label == 1) * height_ratio.gather(0, best)[0].clamp(max=1).square()
            label = label.where(votes * sum_by_target(votes) >= 0, IGNORED)
        block_counts = sum_by_target((label == 1).float()).clamp(min=3)
        weight = torch.where(label == 1, (_UNIT_WEIGHT_BLOCK_COUNT / block_counts).sqrt(), 1)
        coverage = 2 * half_length.gather(0, best)[0] / all_boxes.length[frame, target_index].clamp(min=1)
        is_redundant = _find_redundant_blocks(
            blocks, target_index, coverage * (label == 1), ignore.shape, rule.redundant_contrast_ratio
        )
        return cls(all_boxes, ignore, label, target_index, weight, is_redundant, rule.word_gap)

    def select_blocks(self, blocks: Blocks) -> "AssignedTargets":
        """Restrict the assignment of the initial candidates to the ``blocks`` that a stage has kept."""
        index = blocks.origin
        return self._replace(
            label=self.label[index].where(blocks.rows.valid, IGNORED),
            target_index=self.target_index[index],
            weight=self.weight[index],
            is_redundant=self.is_redundant[index],
        )


def _pad_targets(targets: Sequence[Target], device: torch.device) -> tuple[RotatedBoxes, Tensor]:
    """Return boxes and ignore flags ``(B,T)``. One extra empty box keeps T positive in a batch without text."""
    quads, ignore = zip(*([part.to(device) for part in parse_target(target)] for target in targets), strict=True)
    boxes = RotatedBoxes.from_quads(F.pad(_stack_rows(quads), (0, 0, 0, 0, 0, 1)))
    return boxes, F.pad(_stack_rows(ignore), (0, 1))


def _stack_rows(rows: Sequence[Tensor]) -> Tensor:
    """Stack with zero padding. Equal lengths take one kernel launch instead of one per row."""
    return torch.stack(list(rows)) if len(set(map(len, rows))) == 1 else pad_sequence(list(rows), batch_first=True)


def _find_nearest_targets(blocks: Blocks, target_boxes: RotatedBoxes) -> Tensor:
    """Return ``(N,M)`` target indices, ordered by the distance from each block in target heights."""
    boxes = target_boxes.select(blocks.rows.frame)
    along, across = project_point(boxes, *blocks.centers[:, None].unbind(2))
    distances = torch.maximum(along.abs() - boxes.length / 2, across.abs() - boxes.height / 2) / boxes.height
    return distances.nan_to_num(torch.inf).topk(min(_NEAREST_TARGET_COUNT, distances.shape[1]), largest=False).indices.T


def _find_redundant_blocks(
    blocks: Blocks, target_index: Tensor, coverage: Tensor, target_shape: Sequence[int], contrast_ratio: float
) -> Tensor:
    """Return ``(M,)``: the text blocks whose target is covered by blocks of opposite polarity and higher contrast.

    ``coverage (M,)`` is the fraction of its target's length that each text block spans; ``target_shape`` is ``(B,T)``.
    """
    geometry = Geometry(*blocks.geometry.unbind(1))
    layer = blocks.rows.frame, target_index, geometry.channel.long()
    polarity = (geometry.sign > 0).long()
    terms = torch.stack([coverage, coverage * geometry.contrast], 1)
    sums = coverage.new_zeros(*target_shape, 3, 2, 2).index_put((*layer, polarity), terms, accumulate=True)
    opposite_coverage, opposite_contrast_sum = sums[(*layer, 1 - polarity)].unbind(1)
    has_lower_contrast = geometry.contrast * opposite_coverage < contrast_ratio * opposite_contrast_sum
    return (coverage > 0) & (opposite_coverage > _MIN_OPPOSITE_COVERAGE) & has_lower_contrast
