"""Decoding still images as a viewer displays them: oriented, opaque, 8-bit RGB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from textcrf_torch.media.limits import MediaError, check_size, create_size_error, resolve_local_file

# The allowlist keeps Pillow from passing a PostScript file with an image suffix to Ghostscript.
PILLOW_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".pbm", ".pgm", ".ppm", ".pnm"),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2", ".j2k", ".jpf", ".jpx"),
}
HEIF_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = frozenset(HEIF_SUFFIXES).union(*PILLOW_SUFFIXES.values())

_TIFF_AUXILIARY_BITS = 0b101  # NewSubfileType: reduced resolution, transparency mask.
_TIFF_REDUCED_SUBFILE_TYPE = 2
_TIFF_WHITE_IS_ZERO = 0
_MIN_VISIBLE_CONTRAST = 64  # Gray levels.


class Page(NamedTuple):
    """One page of a document, or one frame of an animation."""

    pixels: np.ndarray
    """`(H,W,3)` uint8 RGB."""
    duration: float
    """Seconds; 1 if the file specifies none."""
    image: Image.Image
    """The oriented page in its stored mode, with its metadata in `info`."""


def read_image(path: str | Path) -> np.ndarray:
    """Return an image, or its first page, as `(H,W,3)` uint8 RGB.

    Raises:
        MediaError: the file is missing, damaged, too large or in an unsupported format.
    """
    with _open_image(path) as image:
        return _decode_page(next(_iter_pages(path, image))).pixels


def read_pages(path: str | Path) -> Iterator[Page]:
    """Yield each page of a TIFF or frame of an animation, decoding one at a time."""
    with _open_image(path) as image:
        yield from map(_decode_page, _iter_pages(path, image))


def read_image_size(path: str | Path) -> tuple[int, int]:
    """Return the `(width, height)` of the result of `read_image`."""
    with _open_image(path) as image:
        page = next(_iter_pages(path, image))
        # Pillow applies the orientation to a TIFF's size.
        is_transposed = page.format != "TIFF" and page.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (page.height, page.width) if is_transposed else page.size


@contextmanager
def _open_image(path: str | Path) -> Iterator[Image.Image]:
    try:
        with _create_image_file(resolve_local_file(path)) as image:
            check_size(path, *image.size)
            yield image
    except MediaError:
        raise
    except Image.DecompressionBombError:
        raise create_size_error(path) from None
    except UnidentifiedImageError:
        raise MediaError(f"{path} has a damaged header, or is none of {', '.join(PILLOW_SUFFIXES)}, HEIF") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise MediaError(f"{path} cannot be decoded: {error}") from error


def _create_image_file(file: Path) -> Image.Image:
    try:
        return Image.open(file, formats=list(PILLOW_SUFFIXES))
    except UnidentifiedImageError:
        import pi_heif  # Used directly, because registering the plugin would change Pillow's global state.

        if not pi_heif.is_supported(file):
            raise
        return pi_heif.HeifImageFile(file)


def _iter_pages(path: str | Path, image: Image.Image) -> Iterator[Image.Image]:
    """Seek `image` to each page that a viewer displays, and yield it."""
    if image.format in ("MPO", "HEIF"):  # Images other than the primary one are previews, depth maps or bursts.
        yield image
        return
    page_count = 0
    for index in range(getattr(image, "n_frames", 1)):
        if image.format == "TIFF" and index:  # Pillow keeps the previous page's profile if this one has none.
            image.info.pop("icc_profile", None)
        image.seek(index)
        if not _is_auxiliary_page(image):
            check_size(path, *image.size)
            page_count += 1
            yield image
    if not page_count:
        image.seek(0)
        yield image


def _is_auxiliary_page(image: Image.Image) -> bool:
    """Return whether a TIFF page is a thumbnail, a pyramid level or a mask of another page."""
    return isinstance(image, TiffImagePlugin.TiffImageFile) and bool(
        image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_AUXILIARY_BITS
        or image.tag_v2.get(ExifTags.Base.SubfileType) == _TIFF_REDUCED_SUBFILE_TYPE
    )


def _decode_page(source: Image.Image) -> Page:
    is_transposed = source.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    image = oriented = ImageOps.exif_transpose(source)
    if is_transposed and "dpi" in oriented.info:
        oriented.info["dpi"] = oriented.info["dpi"][::-1]
    if image.mode[0] in "IF":
        image = _convert_to_8_bits(image, getattr(source, "tag_v2", {}))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, (_choose_background(image),) * 3), image)
    pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    return Page(pixels, (source.info.get("duration") or 1000) / 1000, oriented)


def _convert_to_8_bits(image: Image.Image, tiff_tags: dict) -> Image.Image:
    """Rescale high-bit-depth grayscale, which `Image.convert` would clip."""
    samples = np.asarray(image)
    bit_depth = min(tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0], 16)
    max_value = 1 if image.mode == "F" else 2**bit_depth - 1
    if not 0 <= samples.min() <= samples.max() <= max_value:
        raise ValueError(f"its samples are outside the range 0 to {max_value}; save it with 8 or 16 unsigned bits")
    levels = np.rint(samples * np.float32(255 / max_value)).astype(np.uint8)
    is_inverted = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
    gray = Image.fromarray(255 - levels if is_inverted else levels)
    if "transparency" in image.info:
        gray.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return gray


def _choose_background(image: Image.Image) -> int:
    """Return the gray level (white, black or mid-gray) that contrasts with most of an RGBA image's alpha edges."""
    alpha = np.pad(np.asarray(image.getchannel("A")), ((0, 0), (1, 1)), mode="edge")
    is_edge = alpha[:, 1:-1] > np.minimum(alpha[:, :-2], alpha[:, 2:])
    levels = np.asarray(image.convert("L"))[is_edge].astype(np.int16)
    return min((255, 0, 128), key=lambda background: np.count_nonzero(abs(levels - background) < _MIN_VISIBLE_CONTRAST))
