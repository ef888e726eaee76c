"""The artifacts of cameras, displays, codecs and scanners."""

import io

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from .sampler import RandomSampler


def _blur_image(image: Image.Image, rng: RandomSampler, strength: float) -> Image.Image:
    return image.filter(ImageFilter.BoxBlur((strength * rng.uniform(0.1, 0.7), strength * rng.uniform(0.1, 0.7))))


def _reduce_resolution(image: Image.Image, rng: RandomSampler, strength: float) -> Image.Image:
    factor = 1 + strength * rng.uniform(0.05, 0.5)
    reduced = image.resize((int(image.width / factor), int(image.height / factor)), Image.Resampling.HAMMING)
    return reduced.resize(image.size, Image.Resampling.NEAREST if rng.sample_bool(0.1) else Image.Resampling.BILINEAR)


def _interlace_image(image: Image.Image, rng: RandomSampler, strength: float) -> Image.Image:
    """Shift the two fields in opposite directions, as horizontal motion does."""
    pixels, offset = np.array(image), rng.randint(1, max(round(1.5 * strength), 1))
    pixels[::2] = np.roll(pixels[::2], offset // 2, 1)
    pixels[1::2] = np.roll(pixels[1::2], offset // 2 - offset, 1)
    return Image.fromarray(pixels)


def _add_color_fringes(image: Image.Image, rng: RandomSampler, strength: float) -> Image.Image:
    """Shift red and blue by a fraction of a pixel, as subpixel rendering and chromatic aberration do."""
    (red, green, blue), fraction = image.split(), rng.uniform(0.25, 0.6)
    red = Image.blend(red, ImageChops.offset(red, 1, 0), fraction)
    blue = Image.blend(blue, ImageChops.offset(blue, -1, 0), fraction)
    return Image.merge("RGB", (red, green, blue))


def _add_noise(image: Image.Image, rng: RandomSampler, amplitude: int) -> Image.Image:
    noise = rng.numpy.integers(0, 2 * amplitude + 1, image.size[::-1], np.uint8)
    return ImageChops.add(image, Image.fromarray(noise).convert("RGB"), offset=-amplitude)


def _get_strength(min_font_size: float) -> float:
    """Return the scale of the degradations, in pixels, that leaves text of ``min_font_size`` legible."""
    return min(max(min_font_size / 9, 0.6), 3.5)


def degrade_image(image: Image.Image, rng: RandomSampler, min_font_size: float) -> Image.Image:
    """Apply random resampling artifacts, noise and JPEG compression, limited to keep ``min_font_size`` legible."""
    strength = _get_strength(min_font_size)
    if rng.sample_bool(0.6):
        weights = {_blur_image: 4, _reduce_resolution: 4, _interlace_image: 1, _add_color_fringes: 1}
        image = rng.choose_key(weights)(image, rng, strength)
    if rng.sample_bool(0.3):
        image = _add_noise(image, rng, round(rng.sample_log_uniform(2, 12 * strength + 4)))
    if rng.sample_bool(0.75):
        file = io.BytesIO()
        image.save(file, "JPEG", quality=round(rng.uniform(28 / strength, 95)), subsampling=rng.choice((0, 2, 2)))
        image = Image.open(file)
    return image


def binarize_image(image: Image.Image, rng: RandomSampler, min_font_size: float) -> Image.Image:
    """Simulate a 1-bit scan or fax, by thresholding or by error diffusion."""
    strength = _get_strength(min_font_size)
    image = _add_noise(_blur_image(image, rng, 0.4 * strength), rng, rng.randint(1, 40)).convert("L")
    if min_font_size > 12 and rng.sample_bool(0.45):
        black, white = rng.uniform(-20, 40), rng.uniform(205, 275)
        levels = np.linspace(black, white, 256).clip(0, 255).astype(int).tolist()
        return image.point(levels).convert("1").convert("RGB")
    threshold = rng.uniform(115, 185)
    return image.point([255 * (level > threshold) for level in range(256)]).convert("RGB")
