"""Random views of a labelled image. Pixels change before candidates are extracted, as with a camera or a codec.

Cropping and the codecs run in the loader's workers, so that a batch of equal, small views is copied to the device. The
photometric transforms then run there; see ``distortion``.
"""

import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from textcrf_torch.structures.settings import check_value
from textcrf_torch.training.distortion import Distortion, sample_distortion

_MIN_LINE_HEIGHT = 4.5  # In pixels; lower labels are ignored.
_FOCUS_PROBABILITY = 0.7  # Of placing a crop on a label.
_NATIVE_SCALE_PROBABILITY = 0.25  # Unresampled crops keep aliasing, dithering and codec blocks.
_UPSCALE_PROBABILITY = 0.3  # Of enlarging an image without text, to look like soft, close-up film footage.
_MAX_UPSCALE = 4.0
_CODEC_FRACTION = 0.67  # Of ``damage``; the rest is filters.
_PALETTE_FRACTION = 0.075  # Of the codecs; the rest is JPEG.


@dataclass(frozen=True)
class Augment:
    """The size of a view in pixels, and the probability of each transform."""

    width: int = 512
    height: int = 384
    zoom: float = 1.7  # Scales lie between this and its inverse.
    turn: float = 0.25  # Rotation by any angle.
    recolour: float = 0.5  # Channel permutation, gamma, contrast and inversion.
    damage: float = 0.35  # Compression, blur, sharpening, interlacing or palette quantization.
    static: float = 0.01  # Replacement of the image with noise.

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            check_value(f"augment.{name}", getattr(self, name), int, 8, 16384)
        check_value("augment.zoom", self.zoom, float, 0.01, 100)
        for name in ("turn", "recolour", "damage", "static"):
            check_value(f"augment.{name}", getattr(self, name), float, 0, 1)

    def __call__(
        self, image: Image.Image, quads: np.ndarray, ignore: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a ``(height,width,3)`` uint8 view, with the quads and ignore flags of the labels that it shows.

        Args:
            image: in RGB mode.
            quads: ``(L,4,2)``, in pixels.
            ignore: ``(L,)`` bool.
            rng: the only source of randomness.
        """
        if rng.random() < self.static:
            image, quads, ignore = _generate_noise(self.width, self.height, rng), quads[:0], ignore[:0]
        else:
            image, quads = self._crop_image(image, quads, rng)
        if rng.random() < _CODEC_FRACTION * self.damage:
            image = _compress_image(image, rng)
        visible = ((quads.max(1) > 0) & (quads.min(1) < image.size)).all(1)
        too_small = np.linalg.norm(quads - np.roll(quads, 1, 1), axis=2).min(1) < _MIN_LINE_HEIGHT
        image, quads = self._pad_image(image, quads, rng)
        return np.asarray(image), quads[visible].astype(np.float32), (ignore | too_small)[visible]

    def sample_distortion(self, rng: np.random.Generator) -> Distortion:
        """Draw the photometric transforms of one view."""
        return sample_distortion(self.recolour, (1 - _CODEC_FRACTION) * self.damage, rng)

    def _sample_scale(
        self, size: np.ndarray, focus: np.ndarray | None, has_text: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the ``(2,)`` horizontal and vertical scale for an image of ``size``."""
        view_size = np.array([self.width, self.height])
        scale = self.zoom ** rng.triangular(-1, 0, 1) * np.exp(rng.normal(0, 0.08, 2))
        if rng.random() < _NATIVE_SCALE_PROBABILITY:
            scale[:] = 1
        elif not has_text and rng.random() < _UPSCALE_PROBABILITY:
            scale *= _MAX_UPSCALE ** rng.random()
        elif rng.random() < 0.3 and size.max() > 1.3 * view_size.max():  # Show more of a large frame.
            scale *= 0.7
        if focus is not None:  # Fit very large text into the view.
            scale *= np.clip(min(1.2 * view_size / (scale * np.ptp(focus, axis=0) + 1)), 0.45, 1)
        return scale

    def _crop_image(
        self, image: Image.Image, quads: np.ndarray, rng: np.random.Generator
    ) -> tuple[Image.Image, np.ndarray]:
        size = np.array(image.size)
        focus = quads[rng.integers(len(quads))] if len(quads) and rng.random() < _FOCUS_PROBABILITY else None
        scale = self._sample_scale(size, focus, len(quads) > 0, rng)
        degrees = _sample_angle(rng) if rng.random() < self.turn else 0
        transposed = degrees in (90, 270)
        output_size = np.clip(size * scale, 1, (self.height, self.width) if transposed else (self.width, self.height))
        output_size = output_size.astype(int)
        extent = np.minimum(output_size / scale, size)
        start = rng.random(2) * (size - extent) if focus is None else focus.mean(0) - extent * rng.uniform(0.2, 0.8, 2)
        start = start.clip(0, size - extent).astype(int)
        if degrees % 90:
            return _warp_image(image, quads, start + extent / 2, scale, degrees, output_size)
        resampling = Image.Resampling.BILINEAR if rng.random() < 0.5 else Image.Resampling.HAMMING
        if scale.min() > 0.9 and rng.random() < 0.1:
            resampling = Image.Resampling.NEAREST
        if (scale == 1).all():
            image = image.crop((*start.tolist(), *(start + output_size).tolist()))
        else:
            image = image.resize(tuple(output_size), resampling, (*start, *(start + extent)))
        quads = (quads - start) * (output_size / extent)
        if degrees:
            image = image.rotate(degrees, expand=True)
            quads = (quads - output_size / 2) @ _build_rotation(degrees) + np.array(image.size) / 2
        return image, quads

    def _pad_image(
        self, image: Image.Image, quads: np.ndarray, rng: np.random.Generator
    ) -> tuple[Image.Image, np.ndarray]:
        """Pad a small image to the view size, with letterbox black or with the color of its last pixel."""
        if image.size == (self.width, self.height):
            return image, quads
        color = (0, 0, 0) if rng.random() < 0.4 else image.getpixel((image.width - 1, image.height - 1))
        margin = np.array([self.width - image.width, self.height - image.height])
        offset = (margin * rng.choice([0, 0.5, 1], 2)).astype(int)
        padded = Image.new("RGB", (self.width, self.height), color)
        padded.paste(image, tuple(offset.tolist()))
        return padded, quads + offset


def _sample_angle(rng: np.random.Generator) -> float:
    angles = [rng.normal(0, 6), rng.uniform(-60, 60), rng.uniform(0, 360), 90, 180, 270]
    return float(rng.choice(angles, p=[0.3, 0.27, 0.1, 0.14, 0.1, 0.09]))


def _build_rotation(degrees: float) -> np.ndarray:
    """Return the ``(2,2)`` matrix that rotates row vectors counterclockwise on the screen."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def _warp_image(
    image: Image.Image, quads: np.ndarray, center: np.ndarray, scale: np.ndarray, degrees: float, size: np.ndarray
) -> tuple[Image.Image, np.ndarray]:
    """Scale and rotate about ``center`` in one resampling, so that the view's corners also show the image."""
    matrix = scale.clip(min=0.55)[:, None] * _build_rotation(degrees)  # An affine transform has no low-pass filter.
    inverse = np.linalg.inv(matrix)
    coefficients = np.vstack([inverse, center - size / 2 @ inverse]).T.ravel().tolist()
    warped = image.transform(
        tuple(size), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR, fillcolor=image.getpixel((0, 0))
    )
    return warped, (quads - center) @ matrix + size / 2


def _generate_noise(width: int, height: int, rng: np.random.Generator) -> Image.Image:
    grain_size, channel_count = rng.choice([1, 1, 1.5, 2.5]), rng.choice([1, 3, 3])
    noise = rng.integers(0, 256, (int(height / grain_size) + 1, int(width / grain_size) + 1, channel_count), np.uint8)
    image = Image.fromarray(noise.repeat(3 // channel_count, 2))
    return image.resize((width, height), box=(0, 0, width / grain_size, height / grain_size))


def _compress_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    if rng.random() < _PALETTE_FRACTION:
        return image.convert("P").convert("RGB")  # The web palette, with Floyd-Steinberg dithering.
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(rng.integers(15, 90)))
    return Image.open(file)
