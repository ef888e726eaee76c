"""A timed image whose conversion to RGB can be deferred."""

from typing import Protocol

import numpy as np
from PIL import Image


class DeferredImage(Protocol):
    """A decoded image that has not been converted to RGB."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def to_rgb(self) -> np.ndarray: ...

    def get_luma(self) -> np.ndarray | None:
        """Return the `(H,W)` uint8 luma plane if it is available without conversion."""


class Frame:
    """One image as a viewer displays it.

    Args:
        number: index in the file, from 0.
        time: start of display, in seconds from the first frame.
        end: end of display, on the same clock.
        pixels: `(H,W,3)` uint8 RGB.
        clock_offset: seconds from the container's start to the first frame. A player shows `time + clock_offset`.
    """

    def __init__(
        self, number: int, time: float, end: float, pixels: np.ndarray | DeferredImage, clock_offset: float = 0.0
    ) -> None:
        self.number = number
        self.time = time
        self.end = end
        self.clock_offset = clock_offset
        self.shape = tuple(pixels.shape)
        self.height, self.width = self.shape[:2]
        self._image = pixels
        self._pixels: np.ndarray | None = None
        self._luma: np.ndarray | None = None

    @property
    def pixels(self) -> np.ndarray:
        """`(H,W,3)` uint8 RGB, C-contiguous. A video frame is converted on first access."""
        if self._pixels is None:
            image = self._image
            self._pixels = np.ascontiguousarray(image if isinstance(image, np.ndarray) else image.to_rgb())
        return self._pixels

    @property
    def luma(self) -> np.ndarray:
        """`(H,W)` uint8, in full or limited range. Where possible, a strided view of the decoder's Y plane."""
        if self._luma is None:
            plane = None if isinstance(self._image, np.ndarray) else self._image.get_luma()
            self._luma = np.array(Image.fromarray(self.pixels).convert("L")) if plane is None else plane
        return self._luma

    def with_pixels(self, pixels: np.ndarray) -> "Frame":
        """Return a frame with the same number and times, and other `pixels`."""
        return Frame(self.number, self.time, self.end, pixels, self.clock_offset)

    def __reduce__(self) -> tuple[type["Frame"], tuple[int, float, float, np.ndarray, float]]:
        return Frame, (self.number, self.time, self.end, self.pixels, self.clock_offset)

    def __repr__(self) -> str:
        return f"Frame(number={self.number}, time={self.time}, end={self.end}, shape={self.shape})"
