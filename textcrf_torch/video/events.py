"""The result of `extract`."""

from typing import Literal, NamedTuple, get_args

Kind = Literal["subtitle", "graphic", "ticker", "scene"]
KINDS: tuple[Kind, ...] = get_args(Kind)

SYNC_TOLERANCE = 0.25
"""Seconds by which the starts, or the ends, of lines that are displayed as a unit may differ."""


class Event(NamedTuple):
    """One appearance of one line, from `start` until `end` in seconds from the video's first frame.

    Attributes:
        quad: `(4,2)` pixels, clockwise from the line's top left, halfway between `start` and `end`.
        confidence: The recognizer's, in [0, 1].
        legible: False for an unsupported script, and for letters read in clutter. SRT and VTT omit such an event.
        script: The name of the unsupported script, if the recognizer identified one. `text` is then empty.
        clock_offset: Seconds from the container's start to the first frame. SRT and VTT times include it.
        thumbnail: A JPEG image of the line, if `extract` was called with `thumbnails=True`.
    """

    start: float
    end: float
    quad: list[list[float]]
    text: str
    confidence: float
    kind: Kind
    legible: bool = True
    script: str | None = None
    clock_offset: float = 0.0
    thumbnail: bytes = b""
