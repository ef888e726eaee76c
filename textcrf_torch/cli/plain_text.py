"""The rows of `textcrf detect --read` as plain text."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from textcrf_torch.cli.options import STANDARD_OUTPUT
from textcrf_torch.media.tables import Row, open_text_output
from textcrf_torch.structures.boxes import RotatedBoxes, compute_row_gap, is_same_row, project_point

_MAX_WORD_GAP = 0.6  # In heights; a wider gap separates cells.
_MAX_ROW_OFFSET = 0.5  # In heights.
_MAX_HEIGHT_RATIO = 3.0  # A cell with one lowercase letter is far lower than its neighbors.
_MIN_VERTICAL_ASPECT = 1.8  # Height over width, of a column of several upright characters.
_MAX_SKEW_COSINE = 0.98  # Lines within 11 degrees of the page's direction are parallel to it.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # A terminal would interpret them.


def has_text(rows: Iterable[Row]) -> bool:
    return any(line.get("text", "").strip() for row in rows for line in row.get("lines", ()))


def write_plain_text(path: Path, rows: Iterable[Row]) -> None:
    """Write the text of `rows` to a file or `STANDARD_OUTPUT`. With several rows, each image gets a header."""
    if path == STANDARD_OUTPUT:
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.writelines(text.encode(encoding, "backslashreplace").decode(encoding) for text in _iter_text(rows))
        sys.stdout.flush()
    else:
        with open_text_output(path) as file:
            file.writelines(_iter_text(rows))


def format_lines(lines: list[Row]) -> str:
    """Return the text of `lines`, which are in reading order. Consecutive lines on one row are joined by a tab."""
    lines = [line for line in lines if line.get("text", "").strip()]
    if not lines:
        return ""
    boxes = _align_with_page(RotatedBoxes.from_ordered_quads(np.array([line["quad"] for line in lines], float)))
    previous, following = boxes.select(slice(-1)), boxes.select(slice(1, None))
    continues_row = np.asarray(is_same_row(previous, following, _MAX_ROW_OFFSET, _MAX_HEIGHT_RATIO))
    along, _ = project_point(previous, following.x, following.y)
    continues_row &= abs(along) > abs(previous.length - following.length) / 2  # Neither contains the other.
    is_vertical = np.logical_and(
        boxes.height > _MIN_VERTICAL_ASPECT * boxes.length, [len(line["text"]) > 1 for line in lines]
    )
    continues_row &= ~(is_vertical[:-1] | is_vertical[1:])
    is_word_gap = compute_row_gap(previous, following) < _MAX_WORD_GAP * np.maximum(previous.height, following.height)
    separators = np.where(continues_row, np.where(is_word_gap, " ", "\t"), "\n")
    texts = (_remove_controls(line["text"]).strip() for line in lines)
    return "".join(text + separator for text, separator in zip(texts, [*separators, "\n"], strict=True))


def _iter_text(rows: Iterable[Row]) -> Iterator[str]:
    iterator = iter(rows)
    first_rows = list(islice(iterator, 2))
    separator = ""
    for row in chain(first_rows, iterator):
        if text := format_lines(row.get("lines", [])):
            if len(first_rows) > 1:
                frame = f", frame {row['frame']}" if "frame" in row else ""
                yield f"{separator}==> {_remove_controls(row['source'])}{frame} <==\n"
            yield text
            separator = "\n"


def _align_with_page(boxes: RotatedBoxes) -> RotatedBoxes:
    """Give nearly parallel boxes their mean direction, since the angle of a short cell is too imprecise."""
    cos, sin, length = (np.asarray(field) for field in (boxes.cos, boxes.sin, boxes.length))
    longest = length.argmax()
    is_parallel = cos * cos[longest] + sin * sin[longest] > _MAX_SKEW_COSINE
    weights = is_parallel * length**2
    angle = np.arctan2(weights @ sin, weights @ cos)
    return boxes._replace(cos=np.where(is_parallel, np.cos(angle), cos), sin=np.where(is_parallel, np.sin(angle), sin))  # type: ignore[arg-type]


def _remove_controls(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(" ", text)
