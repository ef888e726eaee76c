"""Reading and writing COCO object detection JSON, with the extensions of CVAT."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from textcrf_torch.labels.fields import Record, get_flag, get_size, get_text
from textcrf_torch.labels.geometry import compute_corners, parse_polygon
from textcrf_torch.labels.records import ImageEntry, Label, locate_errors, read_label_text
from textcrf_torch.media.tables import open_text_output

_TEXT_KEYS = ("text", "utf8_string", "transcription")
_CATEGORY_ID = 1  # CVAT treats 0 as no category.
_MAX_BOX_ERROR = 1.0  # In pixels: how far a corner may move in a tool that ignores `attributes.rotation`.
_MAX_ROTATED_BOX_ERROR = 0.15  # In pixels: `detect` rounds coordinates to 0.1.


def read_coco(path: Path) -> Iterator[ImageEntry]:
    document = json.loads(read_label_text(path))
    if not isinstance(document, dict):
        raise ValueError("expected a COCO object with images and annotations; from Label Studio, export as COCO")
    entries: dict[str, ImageEntry] = {}
    for index, image in enumerate(document["images"]):
        with locate_errors(location := f"{path}, images[{index}]"):
            if str(image["id"]) in entries:
                raise ValueError(f"the id {image['id']} is used twice")
            entries[str(image["id"])] = ImageEntry(location, image["file_name"], {}, get_size(image))
    polygon_bounds, box_bounds = set(), {}
    for index, annotation in enumerate(document["annotations"]):
        with locate_errors(location := f"{path}, annotations[{index}]"):
            if (image_id := str(annotation["image_id"])) not in entries:
                raise ValueError(f"no image has the id {image_id}")
            label = entries[image_id].labels[location] = _parse_annotation(annotation)
            bounds = image_id, *label.points.min(0).round(1), *label.points.max(0).round(1)
            if annotation.get("segmentation"):
                polygon_bounds.add(bounds)
            else:
                box_bounds[image_id, location] = bounds
    # Label Studio imports a polygon's bbox as a second region, and exports both.
    for (image_id, location), bounds in box_bounds.items():
        if bounds in polygon_bounds:
            del entries[image_id].labels[location]
    yield from entries.values()


def _parse_annotation(annotation: Record) -> Label:
    attributes = annotation.get("attributes")
    fields = dict(attributes) if isinstance(attributes, dict) else {}
    fields |= {key: value for key, value in annotation.items() if value is not None}
    polygons = fields.get("segmentation")
    if isinstance(polygons, list) and any(polygons):
        polygons = polygons if isinstance(polygons[0], list) else [polygons]
        points = np.concatenate([parse_polygon(polygon) for polygon in polygons])
    elif len(fields["bbox"]) == 4:
        # CVAT stores the box before rotation, and the clockwise rotation about its center in degrees.
        x, y, width, height = map(float, fields["bbox"])
        points = compute_corners(x, y, width, height, math.radians(float(fields.get("rotation") or 0)))
    else:
        raise ValueError(f"expected a bbox of x, y, width, height, got {fields['bbox']}")
    return Label(points, get_text(fields, *_TEXT_KEYS), get_flag(fields, "iscrowd", "ignore"))


def write_coco(path: Path, entries: Iterable[ImageEntry]) -> None:
    """Write each label as a box or a polygon of the category `text`. Every entry needs a `stated_size`."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, entry in enumerate(entries, 1):
        assert entry.stated_size
        width, height = map(round, entry.stated_size)
        images.append({"id": image_id, "file_name": entry.image_name, "width": width, "height": height})
        for label in entry.labels.values():
            identifiers = {"id": len(annotations) + 1, "image_id": image_id, "category_id": _CATEGORY_ID}
            annotations.append(identifiers | _build_annotation(label))
    document = {
        "info": {"description": "Text lines"},
        "licenses": [],
        "categories": [{"id": _CATEGORY_ID, "name": "text", "supercategory": ""}],
        "images": images,
        "annotations": annotations,
    }
    with open_text_output(path) as file:
        json.dump(document, file)  # ASCII, because importers open it in the system's default encoding.


def _build_annotation(label: Label) -> dict[str, Any]:
    """Return a nearly horizontal rectangle as a box, which is easier to edit, and any other shape as a polygon."""
    points = label.points
    bbox, segmentation = [*points.min(0), *np.ptp(points, axis=0)], [points.ravel().tolist()]
    attributes: dict[str, Any] = {"text": label.text} | ({"ignore": True} if label.ignore else {})
    if len(points) == 4:
        top_left, top_right, bottom_right, bottom_left = points
        along = (top_right - top_left + bottom_right - bottom_left) / 2
        size = np.array([np.hypot(*along), np.hypot(*(bottom_left - top_left + bottom_right - top_right)) / 2])
        (x, y), (width, height), angle = points.mean(0) - size / 2, size, math.atan2(along[1], along[0])
        error, rotated_error = (abs(compute_corners(x, y, width, height, a) - points).max() for a in (0, angle))
        if error <= _MAX_BOX_ERROR and rotated_error <= _MAX_ROTATED_BOX_ERROR:
            bbox, segmentation = [x, y, width, height], []
            attributes["rotation"] = round(math.degrees(angle), 3) % 360
    return {
        "segmentation": segmentation,
        "bbox": np.round(bbox, 2).tolist(),
        "area": round(shapely.Polygon(points).area, 2),
        "iscrowd": 0,
        "attributes": attributes,
    }
