"""The interface that every recognizer implements."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from textcrf_torch.ops.crops import MARGIN


class RecognizerError(OSError):
    """A recognizer is missing or failed. The message says what to install."""


class _ReadingFields(NamedTuple):
    text: str = ""
    confidence: float = 0.0
    characters: tuple[float, ...] = ()


class Reading(_ReadingFields):
    """The result for one crop. Confidences lie in [0, 1], and a crop with no text has confidence 0.

    Attributes:
        text: the line.
        confidence: for the entire line.
        characters: one confidence for each character of ``text``, spaces included.
        script: the name of a script that the recognizer identified but cannot read; ``text`` is then empty.
            It is not part of the tuple, which unpacks into three values.
    """

    script: str | None = None

    @classmethod
    def from_script(cls, script: str) -> "Reading":
        """Return the empty reading of a line in an unsupported ``script``."""
        reading = cls()
        reading.script = script
        return reading


def get_character_confidences(reading: Reading) -> Sequence[float]:
    """Return one confidence for each character. A recognizer that gives none gets its line confidence."""
    return (
        reading.characters if len(reading.characters) == len(reading.text) else [reading.confidence] * len(reading.text)
    )


class Recognizer(Protocol):
    def __call__(self, crops: Sequence[Tensor]) -> list[Reading]:
        """Read ``(C,h,w)`` uint8 crops of one line each, as from ``crop_lines``. Many in one call is fastest."""
        ...


def get_crop_margin(recognizer: Recognizer) -> float:
    """Return the `margin` of `crop_lines` that suits `recognizer`: its `crop_margin` attribute, or the default."""
    return getattr(recognizer, "crop_margin", MARGIN)
