"""The memory layout of pyramids and component tables.

A frame's pyramid is one flat row of bytes: the gray plane and its downsampled levels, then, with color, the red-green
and the blue-yellow planes from half size down. A single row lets each operator process all planes in one call.
"""

from enum import IntEnum
from typing import NamedTuple

from torch import Tensor


class Plane(NamedTuple):
    """One image of a pyramid. Channel 0 is gray, 1 red-green and 2 blue-yellow; a pixel spans ``2 ** level``."""

    offset: int
    height: int
    width: int
    level: int
    channel: int

    def get_view(self, pixels: Tensor) -> Tensor:
        """Return this plane of ``pixels (B,P)`` as a ``(B,height,width)`` view."""
        return pixels[:, self.offset : self.offset + self.height * self.width].unflatten(1, (self.height, self.width))


class PyramidLayout(NamedTuple):
    """The shape of a pyramid. ``PyramidLayout(height, width)`` is a single plane."""

    height: int
    width: int
    levels: int = 1
    channels: int = 1

    @property
    def planes(self) -> list[Plane]:
        """The planes in storage order."""
        planes, offset = [], 0
        for channel in range(self.channels):
            for level in range(min(channel, 1), self.levels):
                height, width = -(-self.height // 2**level), -(-self.width // 2**level)
                planes.append(Plane(offset, height, width, level, channel))
                offset += height * width
        return planes

    @property
    def pixels(self) -> int:
        """P, the number of pixels in all planes."""
        last = self.planes[-1]
        return last.offset + last.height * last.width


class ComponentLimits(NamedTuple):
    """Which components to keep, in pixels of their plane. The defaults keep all."""

    min_length: int = 0  # The longer side of the box.
    min_height: int = 0
    max_length: int = 2**30
    max_thickness: int = 2**30  # The shorter side of the box.
    min_area: int = 0
    min_fill: int = 0  # In percent of the box.


class PyramidLimits(NamedTuple):
    """The component limits of each kind of plane."""

    full_size: ComponentLimits
    finest_color: ComponentLimits
    other: ComponentLimits

    def get_for_plane(self, plane: Plane) -> ComponentLimits:
        """Return the limits that apply to ``plane``."""
        if plane.level == 0:
            return self.full_size
        return self.finest_color if plane.level == 1 and plane.channel else self.other


class Column(IntEnum):
    """The columns of a component table. Coordinates are in the component's plane; sums run over its pixels."""

    ROOT = 0  # The component's first pixel, as an index into the frame's flat pyramid.
    LEVEL = 1
    CHANNEL = 2
    SIGN = 3  # 1 for bright, -1 for dark.
    X1 = 4
    Y1 = 5
    X2 = 6  # Exclusive, as is Y2.
    Y2 = 7
    AREA = 8  # 0 marks a padding row.
    X = 9  # Moments about (X1, Y1).
    Y = 10
    XX = 11
    XY = 12
    YY = 13
    VALUE = 14
    VALUE_SQUARED = 15
    CONTRAST = 16  # The magnitude of the class map: the distance from the local mean.
    LEFT_EDGES = 17  # Pixels whose left neighbor has another class.
    TOP_EDGES = 18
    GRADIENT_X = 19  # |right neighbor - left neighbor|, with the border replicated.
    GRADIENT_Y = 20


COLUMN_COUNT = len(Column)
SECTOR_COUNT = 5  # A neighbor overlaps, or lies to the left, to the right, above or below.
MAX_SIZE_RATIO = 3  # Neighbors differ in size by less than this factor.
MAX_PATCH_STEP = 1.5  # A patch is sampled from the finest level at which its rows are at most this many pixels apart.
