"""From the points in a label file to quads in the pixels of the displayed image."""

import unicodedata
import warnings
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, UnidentifiedImageError

from textcrf_torch.labels.records import Label, LabelledImage
from textcrf_torch.media.images import read_image_size

Coordinates = Literal["stored", "displayed"]
"""Whether labels refer to an image before or after its EXIF orientation is applied."""

_MAX_COORDINATE = 1e9
_BOUNDS_TOLERANCE = 0.03  # Of an image side; labels often overhang the border slightly.
_MIN_LINE_ASPECT = 1.5
# For each EXIF orientation: whether to swap x and y, and then which of them to mirror.
_ORIENTATIONS = {
    2: (False, (True, False)),
    3: (False, (True, True)),
    4: (False, (False, True)),
    5: (True, (False, False)),
    6: (True, (True, False)),
    7: (True, (True, True)),
    8: (True, (False, True)),
}


def parse_polygon(coordinates: ArrayLike) -> np.ndarray:
    """Return points `(P,2)` from a flat or nested list of x, y."""
    values = np.asarray(coordinates, dtype=float)
    if values.size < 6 or values.size % 2 or (values.ndim > 1 and values.shape[-1] != 2):
        raise ValueError(f"a polygon needs three or more x, y points, got {values.size} numbers")
    if not (np.abs(values) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a finite number of pixels")
    return values.reshape(-1, 2)


def compute_corners(x: float, y: float, width: float, height: float, angle: float = 0.0) -> np.ndarray:
    """Return the corners `(4,2)` of a box, clockwise from its top left `x, y`.

    Args:
        angle: a clockwise rotation about the center of the box, in radians.
    """
    if width < 0 or height < 0:
        raise ValueError(f"the box has a negative size, {width:g} x {height:g}")
    corners = parse_polygon([x, y, x + width, y, x + width, y + height, x, y + height])
    if not angle:
        return corners
    center, cos, sin = corners.mean(0), np.cos(angle), np.sin(angle)
    return parse_polygon((corners - center) @ [[cos, sin], [-sin, cos]] + center)


def build_labeled_image(
    image: Path,
    labels: dict[str, Label],
    stated_size: tuple[float, float] | None = None,
    *,
    coordinates: Coordinates | None = None,
    convention: Coordinates = "displayed",
    normalized: bool = False,
) -> LabelledImage:
    """Convert the `labels` of `image`, keyed by location, to quads in displayed pixels.

    Args:
        stated_size: the width and height that the label file states. Labels are scaled if the image was resized.
        coordinates: what the labels refer to, if the user has specified it.
        convention: what the format's labels refer to, unless their extent or `stated_size` contradicts it.
        normalized: whether the points are fractions of the image's width and height.
    """
    size = np.array(read_image_size(image))
    polygons = [label.points for label in labels.values()]
    may_be_stored = (coordinates or convention) == "stored" or (not coordinates and stated_size)
    orientation = _read_orientation(image) if may_be_stored else 1
    swaps_axes, mirrored_axes = _ORIENTATIONS.get(orientation, (False, (False, False)))
    stored_size = size[::-1] if swaps_axes else size
    is_stored = orientation in _ORIENTATIONS and (
        coordinates == "stored" or _is_stored(image, polygons, stated_size, size, swaps_axes, convention)
    )
    reference_size = stored_size if is_stored else size
    if stated_size and not _has_same_shape(stated_size, reference_size):
        raise ValueError(
            f"the labels are for a {stated_size[0]:g}x{stated_size[1]:g} image, but {image} is {reference_size[0]}x"
            f"{reference_size[1]}; it was cropped, or rotated and saved without its EXIF orientation"
        )
    scale = reference_size if normalized else reference_size / (stated_size or reference_size)
    quads, retained = [], []
    for location, label in labels.items():
        points = label.points * scale
        if is_stored:
            points = _orient_points(points, size, swaps_axes, mirrored_axes)
        if (quad := _fit_quad(points)) is None:
            warnings.warn(f"{location}: the label has no area and is omitted", stacklevel=2)
            continue
        if (quad.max(0) <= 0).any() or (quad.min(0) >= size).any():
            warnings.warn(f"{location}: the label lies outside the {size[0]}x{size[1]} image {image}", stacklevel=2)
        quads.append(quad)
        retained.append(label)
    return LabelledImage(
        image,
        np.array(quads, dtype=np.float32).reshape(-1, 4, 2),
        [unicodedata.normalize("NFC", label.text).strip() for label in retained],
        np.array([label.ignore or _is_ignore_marker(label.text) for label in retained], dtype=bool),
    )


def _is_ignore_marker(text: str) -> bool:
    """Return whether `text` is `###`, possibly after other fields such as a script."""
    return text.rstrip('" ,').rpartition(",")[2].strip('" ') == "###"


def _read_orientation(path: Path) -> int:
    try:
        with Image.open(path) as image:
            return image.getexif().get(ExifTags.Base.Orientation, 1)
    except UnidentifiedImageError:  # Another library decodes this format, and gives no access to stored pixels.
        return 1


def _has_same_shape(first: ArrayLike, second: ArrayLike) -> bool:
    """Return whether two sizes have one aspect ratio, given that resizing rounds each side by up to a pixel."""
    (width, height), (other_width, other_height) = np.asarray(first), np.asarray(second)
    error = abs(width * other_height - height * other_width)
    return min(width, height) > 0 and error <= max(width + height, other_width + other_height)


def _is_stored(
    image: Path,
    polygons: list[np.ndarray],
    stated_size: tuple[float, float] | None,
    size: np.ndarray,
    swaps_axes: bool,
    convention: Coordinates,
) -> bool:
    """Return whether the labels of an image with an EXIF orientation refer to its stored pixels."""
    if not swaps_axes or not (polygons or stated_size):
        return convention == "stored"
    if stated_size:
        fits_stored, fits_displayed = (_has_same_shape(stated_size, shape) for shape in (size[::-1], size))
    else:
        extent = np.concatenate(polygons).max(0) / (1 + _BOUNDS_TOLERANCE)
        fits_stored, fits_displayed = (bool((extent <= shape).all()) for shape in (size[::-1], size))
    if fits_stored != fits_displayed:
        return fits_stored
    extents = np.array([np.ptp(points, axis=0) for points in polygons]).reshape(-1, 2)
    if convention == "stored" and 2 * (extents[:, 0] > _MIN_LINE_ASPECT * extents[:, 1]).sum() > len(extents):
        raise ValueError(
            f"{image} has an EXIF rotation, which would make most of its labels vertical, so they may refer to the "
            "stored or to the displayed pixels; specify the coordinates as stored or displayed"
        )
    return convention == "stored"


def _orient_points(
    points: np.ndarray, size: np.ndarray, swaps_axes: bool, mirrored_axes: tuple[bool, bool]
) -> np.ndarray:
    """Map stored `points (P,2)` to the displayed image of `size`."""
    oriented = points[:, ::-1] if swaps_axes else points
    oriented = np.where(mirrored_axes, size - oriented, oriented)
    # The corner order of an axis-aligned box carries no text direction.
    if np.array_equal(points, compute_corners(*points.min(0), *np.ptp(points, axis=0))):
        return compute_corners(*oriented.min(0), *np.ptp(oriented, axis=0))
    return oriented


def _fit_quad(points: np.ndarray) -> np.ndarray | None:
    """Return a simple quadrilateral clockwise, or else the minimum rotated rectangle. None if there is no area."""
    if len(points) < 3:
        return None
    polygon = shapely.Polygon(points)
    if len(points) == 4 and polygon.is_valid:
        return points if polygon.exterior.is_ccw else points[[0, 3, 2, 1]]  # With y down, `is_ccw` means clockwise.
    if not polygon.convex_hull.area:
        return None
    ring = polygon.convex_hull.minimum_rotated_rectangle.exterior
    corners = np.array(ring.coords if ring.is_ccw else ring.coords[::-1])
    sides = np.diff(corners, axis=0)
    top_index = np.argmax(sides[:, 0] / np.hypot(*sides.T))
    return np.roll(corners[:4], -top_index, axis=0)
