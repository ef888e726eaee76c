"""Writing an edited copy of an image file, with its color profile, resolution and animation timing."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin

from textcrf_torch.media.files import write_atomically
from textcrf_torch.media.images import PILLOW_SUFFIXES, Page
from textcrf_torch.media.limits import MediaError

_FORMATS = {suffix: name for name, suffixes in PILLOW_SUFFIXES.items() for suffix in suffixes}
WRITABLE_IMAGE_SUFFIXES = frozenset(_FORMATS)
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
# The modes that are preserved, by format. Every other page is written as RGB.
_NATIVE_MODES = {"TIFF": ("1", "L", "CMYK"), "JPEG": ("L", "CMYK"), "PNG": ("1", "L"), "PPM": ("1", "L")}
_ICC_COLOR_SPACES = {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}  # Bytes 16 to 19 of a profile.
_QUALITY = 92


def write_pages(path: Path, pages: Iterable[tuple[Page, np.ndarray]]) -> None:
    """Write each page with new `(H,W,3)` pixels, in the format of the suffix of `path`.

    EXIF, XMP, comments and thumbnails are dropped, because they can repeat the text that was removed.
    TIFF pages are written one at a time.
    """
    image_format = _FORMATS.get(path.suffix.lower())
    if image_format is None:
        raise MediaError(f"{path} must end in one of {', '.join(_FORMATS)}")
    with write_atomically(path) as temporary_path:
        if image_format == "TIFF":
            _write_tiff(temporary_path, iter(pages))
            return
        remaining = iter(pages)
        first = next(remaining)
        second = next(remaining, None)
        if second is None:
            image, options = _build_image(*first, _NATIVE_MODES.get(image_format, ()))
        elif image_format in _ANIMATED_FORMATS:
            image, options = _build_animation(path, chain([first, second], remaining), image_format)
        else:
            raise MediaError(f"{path} cannot store several pages: write a .tif file")
        image.save(temporary_path, image_format, quality=_QUALITY, **options)


class _TiffPageWriter(TiffImagePlugin.AppendingTiffWriter):
    def close(self) -> None:
        """Do nothing. `newFrame` finalizes each page, and Pillow's `close` fails once the file is closed."""


def _write_tiff(path: Path, pages: Iterator[tuple[Page, np.ndarray]]) -> None:
    with path.open("w+b") as file:
        writer = _TiffPageWriter(file)
        for page, pixels in pages:
            image, options = _build_image(page, pixels, _NATIVE_MODES["TIFF"])
            image.save(writer, "TIFF", compression="group4" if image.mode == "1" else "tiff_adobe_deflate", **options)
            writer.newFrame()


def _build_image(page: Page, pixels: np.ndarray, native_modes: tuple[str, ...]) -> tuple[Image.Image, dict[str, Any]]:
    """Return the edited page and its options for `Image.save`."""
    image, source = Image.fromarray(pixels), page.image
    mode = "L" if source.mode[0] in "IF" else source.mode
    if mode in native_modes:
        image = image.convert(mode, dither=Image.Dither.NONE)
        if mode == "CMYK":  # A round trip through RGB would lose the black channel of unchanged pixels.
            image = Image.composite(image, source, Image.fromarray((pixels != page.pixels).any(2)))
            image.info = {}
    options = {}
    if all(dpi > 0 for dpi in source.info.get("dpi", (0,))):
        options["dpi"] = tuple(map(float, source.info["dpi"]))
    if (source.info.get("icc_profile") or b"")[16:20] == _ICC_COLOR_SPACES.get(image.mode):
        options["icc_profile"] = source.info["icc_profile"]
    return image, options


def _build_animation(
    path: Path, pages: Iterator[tuple[Page, np.ndarray]], image_format: str
) -> tuple[Image.Image, dict[str, Any]]:
    page, pixels = next(pages)
    first, options = _build_image(page, pixels, ())
    loop_count = page.image.info.get("loop")
    if loop_count is not None or image_format != "GIF":  # A GIF without a loop count plays once.
        options["loop"] = 1 if loop_count is None else loop_count
    images, durations = [], [round(1000 * page.duration)]
    for page, pixels in pages:
        if pixels.shape[1::-1] != first.size:
            raise MediaError(f"{path} cannot store pages of different sizes: write a .tif file")
        images.append(Image.fromarray(pixels))
        durations.append(round(1000 * page.duration))
    return first, options | {"save_all": True, "append_images": images, "duration": durations}
