"""The YOLO format: rows of normalized boxes, polygons or poses, and the `data.yaml` that lists a set's images."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from textcrf_torch.labels.geometry import compute_corners, parse_polygon
from textcrf_torch.labels.images import ImageFinder, is_image_file
from textcrf_torch.labels.records import Label, LabelError, locate_errors, read_label_text, read_rows
from textcrf_torch.labels.rows import NUMBER
from textcrf_torch.media.files import walk_files

SPLITS = ("train", "val", "test")
_ROW = re.compile(rf"\d+(?:\.0*)?((?:\s+{NUMBER}){{4,}})")
_MAX_OVERHANG = 0.5  # Of an image side; the corners of a rotated box may lie outside the image.
_KEYPOINT_TOLERANCE = 0.1  # Of a box side.
_MIN_KEYPOINT_SPAN = 0.7  # Of a box side, for keypoints that mark the corners of a line.


def is_yolo_row(row: str) -> bool:
    return _ROW.fullmatch(row) is not None


def parse_label_files(paths: list[Path], is_pose: bool | None = None) -> dict[Path, dict[str, Label]]:
    """Return the labels of each file by location, in fractions of the image's size.

    Args:
        is_pose: whether a row is a box followed by keypoints. By default it is inferred from all rows.
    """
    rows = {path: {location: _parse_values(location, row) for location, row in read_rows(path)} for path in paths}
    if is_pose is None:
        is_pose = _is_pose_set([values for file_rows in rows.values() for values in file_rows.values()])
    return {
        path: {location: _build_label(location, values, is_pose) for location, values in file_rows.items()}
        for path, file_rows in rows.items()
    }


def _parse_values(location: str, row: str) -> np.ndarray:
    if not (match := _ROW.fullmatch(row)):
        raise LabelError(f"{location}: expected class x y width height, or class x1 y1 ... xn yn, got {row[:80]!r}")
    return np.array(match[1].split(), float)


def _build_label(location: str, values: np.ndarray, is_pose: bool) -> Label:
    with locate_errors(location):
        if is_pose:
            values = values[:4]
        elif len(values) % 2:
            if not 0 <= values[-1] <= 1:
                raise ValueError(f"expected a YOLO confidence from 0 to 1 after the coordinates, got {values[-1]:g}")
            values = values[:-1]
        if (abs(values - 0.5) > 0.5 + _MAX_OVERHANG).any():
            raise ValueError("YOLO coordinates are fractions of the image's width and height, from 0 to 1")
        if len(values) > 4:
            return Label(parse_polygon(values))
        x, y, width, height = values
        return Label(compute_corners(x - width / 2, y - height / 2, width, height))


def _is_pose_set(rows: list[np.ndarray]) -> bool:
    """Return whether the rows, which must have equal lengths, are boxes with keypoints and not polygons."""
    if len({len(values) for values in rows}) != 1:
        return False
    table = np.array(rows)
    centers, sizes = table[:, None, :2], table[:, None, 2:4]
    for field_count in (3, 2):  # x, y and optionally a visibility; a confidence may end the row.
        keypoint_count, remainder = divmod(table.shape[1] - 4, field_count)
        if not keypoint_count or remainder > 1:
            continue
        keypoints = table[:, 4 : table.shape[1] - remainder].reshape(len(table), keypoint_count, field_count)
        if field_count == 3 and np.isin(keypoints[..., 2], (0, 1, 2)).all() and (keypoints[..., 2] == 2).any():
            return True
        points = np.where(keypoints[..., :2].any(-1, keepdims=True), keypoints[..., :2], centers)  # 0 0 is unlabeled.
        is_inside = (abs(points - centers) <= (0.5 + _KEYPOINT_TOLERANCE) * sizes).all((1, 2))
        spans_box = (np.ptp(points, axis=1, keepdims=True) >= _MIN_KEYPOINT_SPAN * sizes).all((1, 2))
        # Read as a polygon, the size would be a vertex; that of a real polygon lies near the other vertices.
        is_size_remote = (abs(sizes - centers) > (0.5 + 2 * _KEYPOINT_TOLERANCE) * sizes).any((1, 2))
        if (is_inside & (spans_box | is_size_remote)).mean() > 0.5:
            return True
    return False


def is_config_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.is_file()


def read_config(path: Path) -> Mapping[str, Any]:
    """Return the content of a `data.yaml`."""
    try:
        config = yaml.safe_load(read_label_text(path))
    except yaml.YAMLError as error:
        raise LabelError(f"{path}: bad YAML, {error}") from error
    if not isinstance(config, dict) or not any(map(config.get, SPLITS)):
        raise LabelError(f"{path}: expected a YOLO data.yaml with one of the keys {', '.join(SPLITS)}")
    return config


def list_images(path: Path, config: Mapping[str, Any], split: str) -> dict[Path, Path | None]:
    """Return each image of a split of the `data.yaml` at `path`, with its label file if it has one."""
    if not (entries := config.get(split)):
        raise LabelError(f"{path} has no split {split!r}; choose from {', '.join(filter(config.get, SPLITS))}")
    with locate_errors(f"{path}, {split}"):
        entries = entries if isinstance(entries, list) else [entries]
        images = [image for entry in entries for image in _expand_entry(path, str(config.get("path") or ""), entry)]
    label_files = {image: _find_label_file(image) for image in images}
    if not any(label_files.values()):
        raise LabelError(f"{path}: no image of the split {split!r} has a label file in a labels directory or beside it")
    return label_files


def _expand_entry(config_path: Path, root: str, entry: str) -> Iterator[Path]:
    """Yield the images of a directory, or of a text file that lists them."""
    # `path` often refers to another machine, and Roboflow writes `../train/images` for `train/images`.
    directory, entry = config_path.parent, entry.replace("\\", "/")
    candidates = [directory / root / entry, directory / entry.removeprefix("../"), directory / entry]
    if (target := next(filter(Path.exists, candidates), None)) is None:
        raise ValueError(f"{entry} does not exist in {directory / root}")
    if target.is_dir():
        yield from filter(is_image_file, walk_files(target))
        return
    finder = ImageFinder(target.parent)
    for location, name in read_rows(target):
        with locate_errors(location):
            yield finder.find_by_name(target, name)


def _find_label_file(image: Path) -> Path | None:
    """Apply YOLO's rule, which replaces the last `images` directory in the path by `labels`."""
    before, separator, after = image.as_posix().rpartition("/images/")
    candidates = [Path(f"{before}/labels/{after}"), image] if separator else [image]
    return next(filter(Path.is_file, (candidate.with_suffix(".txt") for candidate in candidates)), None)
