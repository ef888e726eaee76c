"""Formats with one text file per image and one label per row, in pixels."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from textcrf_torch.labels.geometry import compute_corners, parse_polygon
from textcrf_torch.labels.records import Label, read_rows

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_COMMA = r"\s*,\s*"
_QUAD = rf"({NUMBER}(?:{_COMMA}{NUMBER}){{7}})"
# Zero-padded digits are the thousands of a transcription such as 1,000,000, and not a coordinate.
_POINT = rf"(?!0\d){NUMBER}{_COMMA}(?!0\d){NUMBER}"
_MLT_SCRIPTS = "Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|Symbols|null"


@dataclass(frozen=True)
class RowFormat:
    """The grammar of a row, and the function that builds a label from its groups."""

    layout: str
    pattern: str
    build: Callable[..., Label]

    def is_match(self, row: str) -> bool:
        return re.fullmatch(self.pattern, row) is not None

    def parse_row(self, row: str) -> Label:
        match = re.fullmatch(self.pattern, row)
        if not match:
            raise ValueError(f"expected {self.layout}, got {row[:80]!r}")
        return self.build(*match.groups(""))


def read_label_rows(path: Path) -> list[tuple[str, str]]:
    """Return the location and content of each label. Total-Text wraps a long `x: [[...` label over several rows."""
    labels: list[tuple[str, str]] = []
    rows = read_rows(path)
    if len(rows) > 1 and all(re.search(r"[^\d],$", row) for _, row in rows):  # A spreadsheet's empty last column.
        rows = [(location, re.sub(",+$", "", row)) for location, row in rows]
    for location, row in rows:
        if labels and labels[-1][1].startswith("x:") and not row.startswith("x:"):
            labels[-1] = labels[-1][0], f"{labels[-1][1]} {row}"
        else:
            labels.append((location, row))
    return labels


def _parse_numbers(text: str) -> list[float]:
    return [float(field) for field in text.replace(",", " ").split()]


def _build_icdar2013(corners: str, quoted_text: str, bare_text: str) -> Label:
    left, top, right, bottom = _parse_numbers(corners)
    if match := re.fullmatch(r'\s*""(.*)""\s*', quoted_text):  # Quoted a second time by a spreadsheet.
        quoted_text = match[1].replace('""', '"')
    text = re.sub(r'\\(["\\])', r"\1", quoted_text) or bare_text
    return Label(compute_corners(left, top, right - left, bottom - top), text)


def _build_icdar2015(corners: str, text: str) -> Label:
    # A spreadsheet quotes text that contains a comma or a quote. Quotes around anything else are part of the text.
    if re.fullmatch(r'"([^"]|"")*"', text) and re.search('[,"]', text[1:-1]):
        text = text[1:-1].replace('""', '"')
    return Label(parse_polygon(_parse_numbers(corners)), text)


def _build_rctw(corners: str, difficult: str, text: str) -> Label:
    return Label(parse_polygon(_parse_numbers(corners)), text, difficult == "1")


def _build_total_text(points: str, text: str, x_list: str, y_list: str, listed_text: str) -> Label:
    if re.match(r"\d+\s*,\s*[^\d\s]", text):
        raise ValueError("the polygon has an odd number of coordinates")
    if points:
        return Label(parse_polygon(_parse_numbers(points)), text, text == "#")
    x, y = _parse_numbers(x_list), _parse_numbers(y_list)
    if len(x) != len(y):
        raise ValueError(f"{len(x)} x coordinates but {len(y)} y coordinates")
    return Label(parse_polygon(np.transpose([x, y])), listed_text, listed_text == "#")


def _build_td500(difficult: str, geometry: str) -> Label:
    return Label(compute_corners(*_parse_numbers(geometry)), ignore=difficult == "1")


ROW_FORMATS = {
    "icdar2015": RowFormat("x1,y1,x2,y2,x3,y3,x4,y4,text", rf"{_QUAD}(?:{_COMMA}(.*))?", _build_icdar2015),
    "mlt": RowFormat(
        "x1,y1,x2,y2,x3,y3,x4,y4,script,text", rf"{_QUAD}{_COMMA}(?:{_MLT_SCRIPTS}){_COMMA}(.*)", _build_icdar2015
    ),
    "rctw": RowFormat('x1,y1,x2,y2,x3,y3,x4,y4,difficult,"text"', rf'{_QUAD},([01]),"(.*)"', _build_rctw),
    # Bare text must not start with another number field, or a quad that lost a coordinate would pass as a box.
    "icdar2013": RowFormat(
        'left, top, right, bottom, "text"',
        rf'({NUMBER}(?:(?:{_COMMA}|\s+){NUMBER}){{3}})(?:[,\s]+"(.*)"|\s*,(?!\s*{NUMBER}\s*,)\s*(.*))?',
        _build_icdar2013,
    ),
    "total_text": RowFormat(
        "x1,y1,...,xn,yn,text",
        rf"({_POINT}(?:{_COMMA}{_POINT}){{2,}}){_COMMA}(.*)"
        r"""|x: *\[\[([^]]*)]], *y: *\[\[([^]]*)]],.*transcriptions: *\[(?:u?['"](.*)['"])?]""",
        _build_total_text,
    ),
    "td500": RowFormat("index difficult x y width height angle", rf"\d+\s+([01])((?:\s+{NUMBER}){{5}})", _build_td500),
}
