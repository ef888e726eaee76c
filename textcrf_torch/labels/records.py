"""The records that every label format is parsed into, and errors that carry a file location."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from textcrf_torch.media.files import read_utf8_text


class LabelError(ValueError):
    """Labels cannot be read. The message names the file and, where there is one, the line."""


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """An image and its L labels. With L = 0 it is a frame with no text."""

    image: Path
    quads: np.ndarray  # (L,4,2) float32 x, y, in pixels of the image as displayed
    texts: list[str]  # empty where a label is not transcribed
    ignore: np.ndarray  # (L,) bool: regions that count neither as text nor as background


@dataclass(eq=False)
class Label:
    """One region, in the coordinates of its file."""

    points: np.ndarray  # (P,2)
    text: str = ""
    ignore: bool = False


class ImageEntry(NamedTuple):
    """What a label file states about one image."""

    location: str
    image_name: str
    labels: dict[str, Label]  # by location
    stated_size: tuple[float, float] | None = None  # width, height


@contextmanager
def locate_errors(location: str | Path) -> Iterator[None]:
    """Convert the exceptions that malformed content raises into a `LabelError` that starts with `location`."""
    try:
        yield
    except LabelError:
        raise
    except KeyError as error:
        raise LabelError(f"{location}: {error} is missing") from error
    except (ValueError, TypeError, AttributeError, IndexError, OSError) as error:
        raise LabelError(f"{location}: {error}") from error


def read_label_text(path: Path) -> str:
    """Return the content of a UTF-8 file, or raise `LabelError`."""
    try:
        return read_utf8_text(path)
    except (ValueError, OSError) as error:
        raise LabelError(str(error)) from error


def read_rows(path: Path) -> list[tuple[str, str]]:
    """Return the location and content of each row that is not blank."""
    # `splitlines` would also split at separators that a transcription may contain, such as U+2028.
    rows = enumerate(read_label_text(path).split("\n"), 1)
    return [(f"{path}, line {number}", row.strip()) for number, row in rows if row.replace(",", "").strip()]
