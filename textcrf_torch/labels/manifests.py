"""Formats with one file for a whole set of images."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from textcrf_torch.labels.coco import read_coco
from textcrf_torch.labels.fields import get_flag, get_size, get_text, parse_json_row
from textcrf_torch.labels.geometry import compute_corners, parse_polygon
from textcrf_torch.labels.records import ImageEntry, Label, LabelError, locate_errors, read_rows


def read_icdar2003(path: Path) -> Iterator[ImageEntry]:
    root, locations = _parse_xml(path)
    if root.tag != "tagset":
        raise ValueError(f"expected the ICDAR 2003 root element <tagset>, got <{root.tag}>; from CVAT, export as COCO")
    for image in root.iter("image"):
        labels = {}
        for number, rectangle in enumerate(image.iter("taggedRectangle"), 1):
            with locate_errors(location := f"{locations[rectangle]}, rectangle {number}"):
                corners = compute_corners(*(float(rectangle.attrib[key]) for key in ("x", "y", "width", "height")))
                labels[location] = Label(corners, rectangle.findtext("tag", "").strip())
        with locate_errors(locations[image]):
            resolution = image.find("resolution")
            size = None if resolution is None else get_size(resolution.attrib, "x", "y")
        yield ImageEntry(locations[image], image.findtext("imageName", "").strip(), labels, size)


def _parse_xml(path: Path) -> tuple[Element, dict[Element, str]]:
    """Return the root and each element's location, which ElementTree's parser does not record."""
    builder, parser, locations = TreeBuilder(), expat.ParserCreate(), {}

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        locations[builder.start(tag, attributes)] = f"{path}, line {parser.CurrentLineNumber}"

    parser.StartElementHandler = start_element
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, LookupError) as error:
        raise LabelError(f"{path}, line {parser.ErrorLineNumber}: bad XML, {error}") from error
    return builder.close(), locations


def read_paddleocr(path: Path) -> Iterator[ImageEntry]:
    for location, row in read_rows(path):
        with locate_errors(location):
            name, tab, annotations = row.partition("\t")
            if not tab:
                raise ValueError(f"expected an image path, a tab and a JSON list, got {row[:80]!r}")
            if annotations.startswith('"'):  # Quoted by a spreadsheet.
                annotations = annotations[1:-1].replace('""', '"')
            labels = {}
            for number, annotation in enumerate(parse_json_row(annotations), 1):
                text = get_text(annotation, "transcription")
                ignore = text == "*" or get_flag(annotation, "difficult")
                labels[f"{location}, label {number}"] = Label(parse_polygon(annotation["points"]), text, ignore)
        yield ImageEntry(location, name.strip(), labels)


def read_jsonl(path: Path) -> Iterator[ImageEntry]:
    """Read the rows that `textcrf detect` writes for images."""
    for location, text in read_rows(path):
        with locate_errors(location):
            row = parse_json_row(text)
            if row.get("error"):
                warnings.warn(f"{location}: omitted, because it records a failure: {row['error']}", stacklevel=2)
                continue
            if row.get("frame") is not None:
                raise ValueError("this row is a video frame or a page; save the frames as images and label those")
            labels = {
                f"{location}, label {number}": Label(
                    parse_polygon(line["quad"]), get_text(line, "text"), get_flag(line, "ignore")
                )
                for number, line in enumerate(row["lines"], 1)
            }
            entry = ImageEntry(location, row["source"], labels, get_size(row))
        yield entry


MANIFEST_READERS: dict[str, Callable[[Path], Iterator[ImageEntry]]] = {
    "icdar2003": read_icdar2003,
    "coco": read_coco,
    "paddleocr": read_paddleocr,
    "jsonl": read_jsonl,
}
