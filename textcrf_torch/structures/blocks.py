"""Blocks: the connected components that may be text, and the image pyramid that they come from."""

from typing import NamedTuple

import torch
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.ops import BatchIndex, Column, PyramidLayout, compute_value_terms, segment_sum
from textcrf_torch.structures.geometry import Geometry, compute_geometry, compute_half_extent

_GEOMETRY_INDEX = {name: index for index, name in enumerate(Geometry._fields)}


class Pyramid(NamedTuple):
    """The pixels of a batch. P is the pixel count of all planes of one frame."""

    frames: Tensor  # (B,1|3,H,W) uint8
    layout: PyramidLayout
    pixels: Tensor  # (B,P) uint8
    classes: Tensor  # (B,P) int8: the map whose connected components are the blocks
    float_pixels: Tensor | None = None  # (B,P): equal to ``pixels``; present if the input requires gradients
    backbone: Tensor | None = None  # (B,C,h,w): the caller's feature map of the whole frame
    capacity_scale: float = 1

    @property
    def values(self) -> Tensor:
        """``(B,P)``: the pixels, with gradients if the input requires them."""
        return self.pixels if self.float_pixels is None else self.float_pixels

    def sample_patches(self, rows: BatchIndex, channel: Tensor, windows: Tensor, height: int, width: int) -> Tensor:
        """Return ``(M,height,width)`` for ``channel (M,)`` and ``windows (M,6)``; see ``ops.sample_patches``."""
        frame = rows.frame.where(rows.valid, -1) if ops.is_padded(rows.frame) else rows.frame
        sources = torch.stack([frame, channel], 1)
        return ops.sample_patches(self.values, self.layout, sources, windows, height, width)


class Blocks(NamedTuple):
    """The M blocks of a batch, as flat rows."""

    pyramid: Pyramid
    rows: BatchIndex
    table: Tensor  # (M,len(Column)) int64; see ``ops.Column``
    origin: Tensor  # (M,) each block's index among the initial candidates
    geometry: Tensor  # (M,G) float32; see ``geometry.Geometry``
    features: Tensor  # (M,F)
    logits: Tensor | None = None  # (M,) preliminary text logits, once a stage has computed them
    appearance: Tensor | None = None  # (M,4) color and stroke width, likewise; see ``structures.appearance``

    @classmethod
    def from_table(cls, pyramid: Pyramid, table: Tensor, rows: BatchIndex) -> "Blocks":
        """Build blocks without features from the result of ``ops.measure_components``."""
        geometry = compute_geometry(table, valid=rows.valid)
        return cls(pyramid, rows, table, torch.arange(table.shape[0], device=table.device), geometry, geometry[:, :0])

    def get_geometry(self, first: str, last: str) -> Tensor:
        """Return a view of the ``Geometry`` columns from ``first`` to ``last`` inclusive."""
        return self.geometry[:, _GEOMETRY_INDEX[first] : _GEOMETRY_INDEX[last] + 1]

    @property
    def boxes(self) -> Tensor:
        """``(M,4)``."""
        return self.get_geometry("x1", "y2")

    @property
    def sizes(self) -> Tensor:
        """``(M,)``; see ``Geometry.size``."""
        return self.geometry[:, _GEOMETRY_INDEX["size"]]

    @property
    def centers(self) -> Tensor:
        """``(M,2)``."""
        return self.get_geometry("x", "y")

    @property
    def sides(self) -> Tensor:
        """``(M,2)`` width and height."""
        return self.get_geometry("x2", "y2") - self.get_geometry("x1", "y1")

    @property
    def heights(self) -> Tensor:
        """``(M,)``."""
        return self.geometry[:, _GEOMETRY_INDEX["y2"]] - self.geometry[:, _GEOMETRY_INDEX["y1"]]

    def with_features(self, features: Tensor) -> "Blocks":
        """Return the blocks with ``features (M,C)`` appended."""
        return self._replace(features=torch.cat([self.features, features], 1) if self.features.shape[1] else features)

    def mask_rows(self, keep: Tensor) -> "Blocks":
        """Mark the blocks without ``keep (M,)`` as padding. Row indices do not change."""
        return self._replace(rows=self.rows._replace(valid=self.rows.valid & keep))

    def select_rows(self, keep: Tensor, priority: Tensor | None = None, capacity: int | None = None) -> "Blocks":
        """Return the blocks with ``keep (M,)``; see ``BatchIndex.select``. The default ``priority`` is the size."""
        priority = self.sizes if priority is None else priority
        index, rows = self.rows.select(keep, priority, capacity or self.sizes.shape[0])
        if ops.is_padded(index):  # Padding repeats one row, which stays in the cache.
            index = index.where(rows.valid, index[:1])
        return self.gather_rows(index, self.pyramid, rows)

    def gather_rows(self, index: Tensor, pyramid: Pyramid, rows: BatchIndex) -> "Blocks":
        """Return the blocks at ``index (N,)``, with their new ``pyramid`` and ``rows``."""
        columns = (self.table, self.origin, self.geometry, self.features)
        table, origin, geometry, features = (column.index_select(0, index) for column in columns)
        optional_columns = (self.logits, self.appearance)
        logits, appearance = (None if column is None else column.index_select(0, index) for column in optional_columns)
        return Blocks(pyramid, rows, table, origin, geometry, features, logits, appearance)

    def compute_label_map(self) -> Tensor:
        """Return ``(B,P)`` int64: the index of the block that contains each pixel of the pyramid, or M."""
        roots = ops.label_components(self.pyramid.classes, self.pyramid.layout).long()
        block_count, pixel_count = self.table.shape[0], roots.shape[1]
        # Two extra slots: one receives the padding rows, and one is read by the background (root -1).
        block_index = roots.new_full((len(roots), pixel_count + 2), block_count)
        block_roots = self.table[:, Column.ROOT].where(self.rows.valid, pixel_count)
        block_index[self.rows.frame, block_roots] = torch.arange(block_count, device=roots.device)
        return block_index.gather(1, roots % (pixel_count + 2))

    def compute_differentiable_table(self) -> Tensor:
        """Return ``table``. If the input requires gradients, it is float32 and its pixel sums carry them."""
        pixels = self.pyramid.float_pixels
        if pixels is None:
            return self.table
        table = self.table.float()
        planes = self.pyramid.layout.planes
        terms = torch.cat([compute_value_terms(plane.get_view(pixels)).flatten(1, 2) for plane in planes], 1)
        sums = segment_sum(terms.flatten(0, 1), self.compute_label_map().flatten(), table.shape[0] + 1)[:-1].T
        columns = (Column.VALUE, Column.VALUE_SQUARED, Column.GRADIENT_X, Column.GRADIENT_Y)
        for column, zero_with_gradient in zip(columns, sums - sums.detach(), strict=True):
            table[:, column] += zero_with_gradient
        return table

    def compute_half_extents(self, cos: Tensor, sin: Tensor) -> Tensor:
        """Return ``(...,M)``: each block's extent from its center along the unit vectors ``cos, sin (...,M)``."""
        return compute_half_extent(Geometry(*self.geometry.unbind(1)), cos, sin)
