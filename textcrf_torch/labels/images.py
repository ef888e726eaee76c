"""Finding the image that a label file refers to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from textcrf_torch.media.files import walk_files
from textcrf_torch.media.images import IMAGE_SUFFIXES

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio adds it to the name of an uploaded file.


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def get_split_name(directory: Path) -> str | None:
    """Return `train`, `val` or `test` if the relative path `directory` names a split."""
    match = re.search(r"(?<![a-z])(train|val|test)(ing|id|idation)?(?![a-z])", directory.as_posix().lower())
    return match and match[1]


class ImageFinder:
    """Searches the conventional directories first, then all of `root`, ignoring case and Unicode normalization."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._directory_indexes: dict[Path, dict[str, list[Path]]] = {}

    def find_by_stem(self, label_file: Path) -> Path | None:
        """Return the image of `x.txt`, `x.jpg.txt`, `x.gt`, `gt_x.txt` or `poly_gt_x.txt`, if there is one."""
        stem = _fold_name(label_file.stem)
        names = [stem, re.sub(r"^(poly_)?gt_", "", stem)]
        for directory in (label_file.parent, _get_image_directory(label_file.parent)):
            for name in names:
                if images := self._get_directory_index(directory).get(name):
                    return _require_unique(images)
        return next((_require_unique(self._root_index[name]) for name in names if name in self._root_index), None)

    def find_by_name(self, label_file: Path, name: str) -> Path:
        """Return the image that `label_file` calls `name`, which may be a path or URL from another machine."""
        path, directory = Path(name.replace("\\", "/")), label_file.parent
        # PPOCRLabel prefixes the name that its directory had, which another directory may have by now.
        if label_file.name == "Label.txt" and len(path.parts) == 2 and not (directory / path).is_file():
            path = Path(path.name) if (directory / path.name).is_file() else path
        # COCO stores the images of annotations/instances_val.json in val/, and `detect` writes paths as typed.
        split, parent = label_file.stem.rpartition("_")[2], directory.parent
        bases = [directory, directory / "images", parent / split, parent / "images" / split, parent, parent / "images"]
        ancestors = directory.parents if len(path.parts) > 1 else ()
        for base in (*bases, Path.cwd(), *ancestors):
            if (base / path).is_file():
                return base / path
        # Label Studio serves local files as /data/local-files/?d=PATH.
        decoded = Path(unquote(path.as_posix().replace("/?d=", "/")))
        for candidate in (path, decoded, decoded.parent / _UPLOAD_PREFIX.sub("", decoded.name)):
            if images := self._match_path_suffix(candidate, bases):
                return _require_unique(images)
        raise ValueError(f"the image {name!r} is not in or beside {directory}")

    def list_siblings(self, images: Iterable[Path]) -> set[Path]:
        """Return every image in the directories of `images`."""
        indexes = map(self._get_directory_index, {image.parent for image in images})
        return {image for index in indexes for matches in index.values() for image in matches}

    def _match_path_suffix(self, path: Path, bases: list[Path]) -> list[Path]:
        """Return the images that share the most trailing path components with `path`, and are in no other split."""
        name, parts = _fold_name(path.name), [_fold_name(part) for part in reversed(path.parts)]
        images = self._root_index.get(name) or [
            image for base in bases if base.name == "images" for image in self._get_directory_index(base).get(name, [])
        ]
        split = get_split_name(Path(path.parent.name))

        def rank_image(image: Path) -> tuple[int, bool]:
            pairs = zip(parts, reversed(image.parts), strict=False)
            common_count = len(list(takewhile(lambda pair: pair[0] == _fold_name(pair[1]), pairs)))
            return common_count, image.parent == bases[0]

        images = [
            image
            for image in images
            if not split or image.parent == bases[0] or get_split_name(Path(image.parent.name)) in (None, split)
        ]
        return [image for image in images if rank_image(image) == max(map(rank_image, images))]

    def _get_directory_index(self, directory: Path) -> dict[str, list[Path]]:
        if directory not in self._directory_indexes:
            self._directory_indexes[directory] = _index_images(sorted(directory.glob("[!.]*")))
        return self._directory_indexes[directory]

    @cached_property
    def _root_index(self) -> dict[str, list[Path]]:
        return _index_images(walk_files(self.root))


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _get_image_directory(directory: Path) -> Path:
    """Map gt/ to images/, labels/train/ to images/train/ and train_gts/ to train_images/."""
    for parent in (directory, *directory.parents):
        name, substitution_count = re.subn(r"(?i)(?<![a-z])(gts?|labels?|annotations?)$", "images", parent.name)
        if substitution_count:
            return parent.with_name(name) / directory.relative_to(parent)
    return directory


def _index_images(files: Iterable[Path]) -> dict[str, list[Path]]:
    """Index the images among `files` by case-folded name and by stem."""
    index = defaultdict(list)
    for image in filter(is_image_file, files):
        index[_fold_name(image.name)].append(image)
        index[_fold_name(image.stem)].append(image)
    return dict(index)


def _require_unique(images: list[Path]) -> Path:
    if len(images) > 1:
        raise ValueError(f"the labels could belong to {images[0]} or to {images[1]}; rename or move one")
    return images[0]
