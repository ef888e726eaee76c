"""Labeled line crops, read from a TSV file or cut from images whose labels have text."""

from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.labels import LabelError, read_labels
from textcrf_torch.media.images import read_image
from textcrf_torch.ops.crops import CROP_HEIGHT, MARGIN, MAX_WIDTH, crop_lines

MARGIN_PIXELS = round(CROP_HEIGHT * MARGIN / (1 + 2 * MARGIN))
_TSV_NAME = "labels.tsv"
_MIN_HEIGHT = 5  # Pixels; smaller text is illegible.


class LabeledCrop(NamedTuple):
    image: Tensor  # (3,CROP_HEIGHT,w) uint8, with MARGIN_PIXELS of context on each side
    text: str

    def trim_margin(self, remaining_pixels: int = 3) -> Tensor:
        """Return the image with only ``remaining_pixels`` of context."""
        start = MARGIN_PIXELS - remaining_pixels
        return self.image[:, start : CROP_HEIGHT - start, start : self.image.shape[2] - start]


def has_crop_labels(path: Path) -> bool:
    """Return whether ``path`` is a TSV file of crops, or a directory that has a ``labels.tsv``."""
    return path.suffix.lower() == ".tsv" or (path / _TSV_NAME).is_file()


def read_crops(path: str | Path, format: str | None = None) -> list[LabeledCrop]:
    """Read transcribed lines or words.

    Args:
        path: a TSV file with an image's name, a tab and its text in each row; a directory that has one, named
            ``labels.tsv``; or anything that ``read_labels`` takes. Images lie beside the TSV file or in ``images/``.
        format: as for ``read_labels``.

    Raises:
        LabelError: a row is malformed, or nothing is transcribed.
    """
    path = Path(path)
    if has_crop_labels(path):
        crops = _read_tsv(path if path.is_file() else path / _TSV_NAME)
    else:
        crops = _crop_labeled_images(path, format)
    if not crops:
        raise LabelError(f"{path} has no transcribed text; a recognizer needs labels with text")
    return crops


def _read_rgb_tensor(path: Path) -> Tensor:
    return torch.tensor(read_image(path)).permute(2, 0, 1)


def _read_tsv(path: Path) -> list[LabeledCrop]:
    crops = []
    for line_number, row in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        if not row.strip():
            continue
        name, separator, text = row.partition("\t")
        files = [file for file in (path.parent / name, path.parent / "images" / name) if separator and file.is_file()]
        if not files:
            raise LabelError(
                f"{path}:{line_number}: expected the name of an existing image, a tab and text; got {row!r}"
            )
        image, height = _read_rgb_tensor(files[0]), CROP_HEIGHT - 2 * MARGIN_PIXELS
        width = min(max(round(image.shape[2] * height / image.shape[1]), 1), MAX_WIDTH)
        resized = F.interpolate(image[None], (height, width), mode="bicubic", antialias=True)[0]
        if text.strip():
            crops.append(LabeledCrop(F.pad(resized, (MARGIN_PIXELS,) * 4, "replicate"), text.strip()))
    return crops


def _crop_labeled_images(path: Path, format: str | None) -> list[LabeledCrop]:
    crops: list[LabeledCrop] = []
    for labeled in read_labels(path, format):
        quads = torch.as_tensor(labeled.quads)
        lengths, heights = ((quads[:, corner] - quads[:, 0]).norm(dim=1).tolist() for corner in (1, 3))
        indices = [
            index
            for index, text in enumerate(labeled.texts)
            if text.strip() and not labeled.ignore[index] and heights[index] >= _MIN_HEIGHT
            # The reading direction of a tall label with several characters is unknown.
            if heights[index] <= 1.5 * lengths[index] or len(text) == 1
        ]
        if indices:
            images = crop_lines(_read_rgb_tensor(labeled.image), quads[indices])
            crops += map(LabeledCrop, images, (labeled.texts[index].strip() for index in indices))
    return crops
