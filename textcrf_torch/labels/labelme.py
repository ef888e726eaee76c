"""LabelMe JSON: one file per image."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from textcrf_torch.labels.fields import Record, get_flag, get_size, get_text
from textcrf_torch.labels.geometry import compute_corners, parse_polygon
from textcrf_torch.labels.records import ImageEntry, Label, locate_errors, read_label_text

_REGION_TYPES = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral", "mask")
_GENERIC_CLASS_NAMES = {"text", "line", "word", "textline", "text_line", "ignore"}
_MIN_SHAPES_PER_CLASS = 4  # Labels that repeat this often on average are class names, and not transcriptions.


def read_labelme(paths: list[Path]) -> Iterator[tuple[Path, ImageEntry]]:
    """Yield each file with its entry. The transcription is a shape's `description`, or a `label` that is no class."""
    documents, names = {}, []
    for path in paths:
        with locate_errors(path):
            documents[path] = json.loads(read_label_text(path)) | {"imageData": None}
            names += [get_text(shape, "label") for shape in documents[path]["shapes"]]
    has_class_names = len(names) >= _MIN_SHAPES_PER_CLASS * len(set(names))
    for path, document in documents.items():
        labels = {}
        for index, shape in enumerate(document["shapes"]):
            with locate_errors(location := f"{path}, shapes[{index}]"):
                labels[location] = _parse_shape(shape, has_class_names)
        with locate_errors(path):
            size = get_size(document, "imageWidth", "imageHeight")
            entry = ImageEntry(str(path), get_text(document, "imagePath"), labels, size)
        yield path, entry


def _parse_shape(shape: Record, has_class_names: bool) -> Label:
    shape_type = shape.get("shape_type") or "polygon"
    if shape_type not in _REGION_TYPES:
        raise ValueError(f"a LabelMe {shape_type} is no text region; draw a rectangle or a polygon")
    points = np.array(shape["points"], float)
    if shape_type in ("rectangle", "mask"):  # Two opposite corners, in the order in which they were drawn.
        points = compute_corners(*points.min(0), *np.ptp(points, axis=0))
    name = get_text(shape, "label")
    is_class_name = has_class_names or name.lower() in _GENERIC_CLASS_NAMES
    text = get_text(shape, "transcription", "text", "description") or ("" if is_class_name else name)
    flags = {**(shape.get("flags") or {}), **shape}
    return Label(
        parse_polygon(points), text, name.lower() in ("###", "ignore") or get_flag(flags, "difficult", "ignore")
    )
