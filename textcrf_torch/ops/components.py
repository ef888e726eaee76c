"""Connected components of class maps. A component is an 8-connected set of pixels of one sign within one plane."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.batch_index import BatchIndex
from textcrf_torch.ops.graphs import find_roots
from textcrf_torch.ops.layout import COLUMN_COUNT, Column, ComponentLimits, Plane, PyramidLayout, PyramidLimits
from textcrf_torch.ops.library import register_operator
from textcrf_torch.ops.numba import components as numba_components


def label_components(classes: Tensor, layout: PyramidLayout) -> Tensor:
    """Return ``(B,P)`` int32: the index of the first pixel of each pixel's component, or -1 for class 0.

    Args:
        classes: ``(B,P)`` int8.
        layout: the planes of ``classes``.
    """
    return _label_components(classes, list(layout))


@register_operator(lambda classes, _: classes.new_empty(classes.shape, dtype=torch.int32))
def _label_components(classes: Tensor, layout: list[int]) -> Tensor:
    kernel = dispatch.select_kernel(classes, "components.label_components", _label_components_reference)
    return kernel(classes, PyramidLayout(*layout))


def _label_image(signs: Tensor) -> Tensor:
    """Return each pixel's root as a flat index into ``signs (H,W)``, or -1."""
    height, width = signs.shape
    index = torch.arange(height * width, device=signs.device).view(height, width)
    padded = F.pad(signs, (1, 1, 1, 0))
    sources, targets = [], []
    for dy, dx in ((0, -1), (-1, -1), (-1, 0), (-1, 1)):
        sources.append(index[(signs != 0) & (signs == padded[1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width])])
        targets.append(sources[-1] + dy * width + dx)
    return find_roots(height * width, torch.cat(sources), torch.cat(targets)).view(height, width).where(signs != 0, -1)


def _label_components_reference(classes: Tensor, layout: PyramidLayout) -> Tensor:
    out = classes.new_empty(classes.shape, dtype=torch.int32)
    for plane in layout.planes:
        for image, labels in zip(plane.get_view(classes), plane.get_view(out), strict=True):
            roots = _label_image(image.sign())
            labels[:] = (roots + plane.offset).where(roots >= 0, -1)
    return out


def compute_value_terms(values: Tensor) -> Tensor:
    """Return ``(...,H,W,4)``: what each of ``values (...,H,W)`` adds to VALUE, VALUE_SQUARED and both GRADIENTs."""
    padded_x = torch.cat([values[..., :1], values, values[..., -1:]], -1)
    padded_y = torch.cat([values[..., :1, :], values, values[..., -1:, :]], -2)
    gradient_x = (padded_x[..., 2:] - padded_x[..., :-2]).abs()
    gradient_y = (padded_y[..., 2:, :] - padded_y[..., :-2, :]).abs()
    return torch.stack([values, values * values, gradient_x, gradient_y], -1)


def measure_components(
    classes: Tensor,
    values: Tensor,
    layout: PyramidLayout,
    full_size_limits: ComponentLimits,
    other_limits: ComponentLimits,
    capacity: int,
    finest_color_limits: ComponentLimits | None = None,
) -> tuple[Tensor, BatchIndex]:
    """Return the component table ``(M,COLUMN_COUNT)`` int64, ordered by frame and ``Column.ROOT``, and its index.

    Args:
        classes: ``(B,P)`` int8.
        values: ``(B,P)`` uint8, the pixels that the value and gradient columns sum.
        layout: the planes of both.
        full_size_limits: which components to keep on the full-size plane.
        other_limits: which to keep on the other planes.
        capacity: the most rows per frame. Truncation keeps the highest ``Column.CONTRAST``, the earlier on a tie.
            Padding rows are zero and come last.
        finest_color_limits: replaces ``other_limits`` on the two half-size color planes.
    """
    limits = PyramidLimits(full_size_limits, finest_color_limits or other_limits, other_limits)
    is_padded = dispatch.is_padded(classes)
    if not is_padded and dispatch.get_backend(classes) == "numba":  # Never allocates the capacity.
        table, frame, truncated = numba_components.measure_compact_components(classes, values, layout, limits, capacity)
        return table, BatchIndex(frame, torch.ones_like(frame, dtype=torch.bool), truncated)
    full_size, finest_color, other = map(list, limits)
    tables, counts = _measure_components(classes, values, list(layout), full_size, finest_color, other, capacity)
    table = tables.flatten(0, 1)
    valid = (torch.arange(capacity, device=counts.device) < counts[:, None]).flatten()
    frame = torch.arange(table.shape[0], device=table.device) // capacity
    if not is_padded:
        table, frame, valid = table[valid], frame[valid], valid[valid]
    return table, BatchIndex(frame, valid, counts > capacity)


@register_operator(
    lambda classes, *arguments: (
        classes.new_empty(classes.shape[0], arguments[-1], COLUMN_COUNT, dtype=torch.int64),
        classes.new_empty(classes.shape[0], dtype=torch.int32),
    )
)
def _measure_components(
    classes: Tensor,
    values: Tensor,
    layout: list[int],
    full_size: list[int],
    finest_color: list[int],
    other: list[int],
    capacity: int,
) -> tuple[Tensor, Tensor]:
    """Return the tables ``(B,capacity,COLUMN_COUNT)``, and counts ``(B,)`` that exceed ``capacity`` on truncation."""
    limits = PyramidLimits(*(ComponentLimits(*fields) for fields in (full_size, finest_color, other)))
    kernel = dispatch.select_kernel(classes, "components.measure_components", _measure_components_reference)
    return kernel(classes, values, PyramidLayout(*layout), limits, capacity)


def _measure_image(classes: Tensor, values: Tensor, plane: Plane, limits: ComponentLimits) -> Tensor:
    signs = classes.sign()
    y, x = signs.nonzero().unbind(1)
    roots, labels = _label_image(signs)[y, x].unique(return_inverse=True)
    points = torch.stack([x, y], 1)
    top_left, bottom_right = (
        points.new_zeros(len(roots), 2).scatter_reduce(0, labels[:, None].expand(-1, 2), points, op, include_self=False)
        for op in ("amin", "amax")
    )
    u, v = (points - top_left[labels]).unbind(1)
    value, squared, *gradients = compute_value_terms(values.int())[y, x].unbind(1)
    padded = F.pad(signs, (1, 0, 1, 0))
    edges = padded[y + 1, x] != signs[y, x], padded[y, x + 1] != signs[y, x]
    terms = [torch.ones_like(u), u, v, u * u, u * v, v * v, value, squared, classes[y, x].abs(), *edges, *gradients]
    sums = points.new_zeros(len(roots), len(terms)).index_add(0, labels, torch.stack(terms, 1))
    level, channel = torch.full_like(roots, plane.level), torch.full_like(roots, plane.channel)
    identity = torch.stack([roots + plane.offset, level, channel, signs.flatten()[roots]], 1)
    table = torch.cat([identity, top_left, bottom_right + 1, sums], 1)
    sides, area = bottom_right + 1 - top_left, table[:, Column.AREA]
    keep = (sides.amax(1) >= limits.min_length) & (sides.amax(1) <= limits.max_length)
    keep &= (sides[:, 1] >= limits.min_height) & (sides.amin(1) <= limits.max_thickness)
    return table[keep & (area >= limits.min_area) & (100 * area >= limits.min_fill * sides.prod(1))]


def _measure_components_reference(
    classes: Tensor, values: Tensor, layout: PyramidLayout, limits: PyramidLimits, capacity: int
) -> tuple[Tensor, Tensor]:
    tables = classes.new_zeros(len(classes), capacity, COLUMN_COUNT, dtype=torch.int64)
    counts = classes.new_zeros(len(classes), dtype=torch.int32)
    for k in range(len(classes)):
        plane_tables = [
            _measure_image(plane.get_view(classes)[k], plane.get_view(values)[k], plane, limits.get_for_plane(plane))
            for plane in layout.planes
        ]
        table = torch.cat(plane_tables)
        kept = table[:, Column.CONTRAST].argsort(descending=True, stable=True)[:capacity].sort().values
        tables[k, : len(kept)] = table[kept]
        counts[k] = len(table)
    return tables, counts
