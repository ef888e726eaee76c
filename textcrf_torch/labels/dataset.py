"""Detecting the label format of a directory or file, and reading it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from textcrf_torch.labels import yolo
from textcrf_torch.labels.geometry import Coordinates, build_labeled_image
from textcrf_torch.labels.images import ImageFinder, get_split_name, is_image_file
from textcrf_torch.labels.labelme import read_labelme
from textcrf_torch.labels.manifests import MANIFEST_READERS
from textcrf_torch.labels.records import ImageEntry, LabelError, LabelledImage, locate_errors
from textcrf_torch.labels.rows import ROW_FORMATS, read_label_rows
from textcrf_torch.media.files import walk_files

FORMATS = (*ROW_FORMATS, "yolo", "labelme", *MANIFEST_READERS)

# For each suffix, the formats that name their images, with a pattern that distinguishes each from other files.
_SIGNATURES = {
    ".xml": {"icdar2003": rb"<tagset"},
    ".json": {"coco": rb'"annotations"\s*:', "labelme": rb'"shapes"\s*:'},
    ".jsonl": {"jsonl": rb'"source"'},
    ".txt": {"paddleocr": rb'\t\s*"?\[\s*[{\]]'},
}
_MAX_POLYGON_ROW_FRACTION = 0.1
_MIN_DIALECT_FRACTION = 0.9  # Of the ICDAR 2015 rows, which must also have the extra field of MLT or RCTW.


def read_labels(
    path: str | Path, format: str | None = None, *, split: str | None = None, coordinates: Coordinates | None = None
) -> list[LabelledImage]:
    """Read the labels of one split.

    Args:
        path: a directory of labels and images, one label file, or a YOLO `data.yaml`.
        format: one of `FORMATS`. By default it is detected from the files.
        split: the split of a `data.yaml`. The default is the first of `train`, `val` and `test` that it has.
        coordinates: `"stored"` or `"displayed"`: whether labels refer to an image before or after its EXIF
            orientation is applied. By default this follows from the format and the labels.

    Raises:
        LabelError: naming the file and line at fault, or the argument to specify where the labels are ambiguous.
    """
    if format not in (None, *FORMATS):
        raise LabelError(f"unknown label format {format!r}; choose from {', '.join(FORMATS)}")
    if coordinates not in (None, "stored", "displayed"):
        raise LabelError(f"coordinates must be 'stored' or 'displayed', got {coordinates!r}")
    path = Path(os.path.abspath(path))
    if not path.exists():
        raise LabelError(f"{path} does not exist")
    if yolo.is_config_file(path):
        config = yolo.read_config(path)
        label_files = yolo.list_images(path, config, split or next(filter(config.get, yolo.SPLITS)))
        images = _read_yolo(label_files, coordinates, True if "kpt_shape" in config else None)
    elif split:
        raise LabelError(f"a split can be selected only from a YOLO data.yaml; for {path}, give the split's directory")
    else:
        images = _read_label_files(path, format, coordinates)
    if not images:
        raise LabelError(f"{path} holds no labels in {format or 'any of the formats ' + ', '.join(FORMATS)}")
    return images


def _read_label_files(path: Path, format: str | None, coordinates: Coordinates | None) -> list[LabelledImage]:
    files = list(walk_files(path)) if path.is_dir() else [path]
    finder = ImageFinder(path if path.is_dir() else path.parent)
    detected = {file: _detect_file_format(file) for file in files}
    if path.is_file() and path.suffix.lower() in _SIGNATURES.keys() - {".txt"}:
        format = format or detected[path] or next(iter(_SIGNATURES[path.suffix.lower()]))
    names_images = format == "labelme" or format in MANIFEST_READERS
    if path.is_file() and names_images:
        detected = {path: format}
    selected = {file: name for file, name in detected.items() if name and format in (None, name)}
    labelme_files = [file for file, name in selected.items() if name == "labelme"]
    manifests = [file for file, name in selected.items() if name != "labelme"]
    pairs = {} if names_images else _pair_with_images([file for file in files if not detected[file]], finder)
    if len(sets := [*manifests, *labelme_files[:1], *list(pairs.values())[:1]]) > 1:
        raise LabelError(f"{path} holds several sets of labels ({sets[0]}, {sets[1]}): give one file or a format")
    if manifests:
        manifest, format = manifests[0], str(selected[manifests[0]])
        with locate_errors(manifest):
            entries = [(manifest, entry) for entry in MANIFEST_READERS[format](manifest)]
        return _resolve_entries(entries, finder, format, coordinates)
    _reject_mixed_splits(path, labelme_files or list(pairs.values()))
    if labelme_files:
        return _resolve_entries(read_labelme(labelme_files), finder, "labelme", coordinates)
    format = format or _detect_row_format(list(pairs.values()))
    if format == "yolo":  # YOLO omits the label file of an image that has no objects.
        unlabeled = sorted(finder.list_siblings(pairs) - pairs.keys()) if path.is_dir() else []
        return _read_yolo({**pairs, **dict.fromkeys(unlabeled)}, coordinates)
    return [_read_row_file(file, image, format, coordinates) for image, file in pairs.items()]


def _detect_file_format(file: Path) -> str | None:
    """Return the format of a file that names its images, or None for any other file."""
    if file.suffix.lower() not in _SIGNATURES:
        return None
    with locate_errors(file):
        content = file.read_bytes()
    return next(
        (name for name, pattern in _SIGNATURES[file.suffix.lower()].items() if re.search(pattern, content)), None
    )


def _resolve_entries(
    entries: Iterable[tuple[Path, ImageEntry]], finder: ImageFinder, format: str, coordinates: Coordinates | None
) -> list[LabelledImage]:
    """Find the image of each entry, which is paired with its label file."""
    images: dict[Path, LabelledImage] = {}
    convention: Coordinates = "stored" if format == "icdar2003" else "displayed"
    for file, entry in entries:
        with locate_errors(entry.location):
            # LabelMe's imagePath is stale once the pair of files has been renamed.
            image = finder.find_by_stem(file) if format == "labelme" else None
            image = image or finder.find_by_name(file, entry.image_name)
            if image in images:
                raise ValueError(f"{image} is listed twice")
            images[image] = build_labeled_image(
                image, entry.labels, entry.stated_size, coordinates=coordinates, convention=convention
            )
    return list(images.values())


def _pair_with_images(files: list[Path], finder: ImageFinder) -> dict[Path, Path]:
    """Return the label file of each image. Other text files, such as a README or a class list, are skipped."""
    pairs: dict[Path, Path] = {}
    for file in files:
        if file.suffix.lower() not in (".txt", ".gt"):
            continue
        with locate_errors(file):
            if image := finder.find_by_stem(file):
                if pairs.setdefault(image, file) != file:
                    raise ValueError(f"{image} is also labeled by {pairs[image]}")
            elif file.name.lower().startswith("gt_") or _is_label_file(file):
                raise ValueError(f"no image of that name is beside it, in an images directory, or under {finder.root}")
    return pairs


def _is_label_file(file: Path) -> bool:
    row = file.read_text(encoding="utf-8-sig", errors="replace").strip().partition("\n")[0].strip()
    return yolo.is_yolo_row(row) or any(format.is_match(row) for format in ROW_FORMATS.values())


def _reject_mixed_splits(root: Path, files: list[Path]) -> None:
    """Raise `LabelError` for files of several splits, which would leak test images into training."""
    splits: dict[str, str] = {}
    for directory in (file.parent for file in files if file != root):
        if split := get_split_name(directory.relative_to(root)):
            splits.setdefault(split, str(directory))
    if len(splits) > 1:
        choices = [*splits.values(), *map(str, root.glob("data.yaml"))]
        raise LabelError(f"{root} holds several splits: give one of {', '.join(choices)}")


def _detect_row_format(files: list[Path]) -> str:
    """Return the format that matches most rows, so that a malformed row is reported and does not change the choice."""
    if any(file.suffix.lower() == ".gt" for file in files):
        return "td500"
    rows = [row for file in files for _, row in read_label_rows(file)]
    votes = {name: sum(map(format.is_match, rows)) for name, format in ROW_FORMATS.items()}
    for dialect in ("mlt", "rctw"):
        if votes[dialect] > _MIN_DIALECT_FRACTION * votes["icdar2015"]:
            return dialect
    # A polygon row also matches a quad whose text starts with numbers. Total-Text's file names resolve that.
    if any(is_image_file(Path(file.stem)) or file.name.startswith("poly_") for file in files):
        del votes["icdar2015"], votes["mlt"], votes["rctw"]
    else:
        votes["total_text"] = sum(row.startswith("x:") for row in rows)
    votes["yolo"] = sum(map(yolo.is_yolo_row, rows))
    votes["td500"] = votes.pop("td500")  # Its rows also match YOLO's grammar, and the earlier format wins a tie.
    best = max(votes, key=votes.__getitem__)
    polygon_count = sum(bool(re.match(r"(\s*-?[\d.]+\s*,){10}(?!\d{3}(,\d{3})*$)", row)) for row in rows)
    if best == "icdar2015" and polygon_count > _MAX_POLYGON_ROW_FRACTION * len(rows):
        raise LabelError(
            f"{files[0].parent}: many rows have more than four points, or text made of numbers and commas; "
            "give the format, total_text or icdar2015"
        )
    return best


def _read_row_file(file: Path, image: Path, format: str, coordinates: Coordinates | None) -> LabelledImage:
    labels = {}
    for location, row in read_label_rows(file):
        with locate_errors(location):
            labels[location] = ROW_FORMATS[format].parse_row(row)
    with locate_errors(file):
        return build_labeled_image(image, labels, coordinates=coordinates, convention="stored")


def _read_yolo(
    label_files: dict[Path, Path | None], coordinates: Coordinates | None, is_pose: bool | None = None
) -> list[LabelledImage]:
    labels = yolo.parse_label_files(list(filter(None, label_files.values())), is_pose)
    images = []
    for image, file in label_files.items():
        with locate_errors(file or image):
            images.append(
                build_labeled_image(image, labels[file] if file else {}, coordinates=coordinates, normalized=True)
            )
    return images
