"""Pyramids, thresholds and patches against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from tests.ops.helpers import assert_equal, split_planes
from textcrf_torch import ops
from textcrf_torch.ops import PyramidLayout

LAYOUTS = [PyramidLayout(1, 1), PyramidLayout(2, 3, 2, 3), PyramidLayout(37, 65, 3, 3), PyramidLayout(70, 131, 9, 1)]


def average_pool_image(image):
    image = np.pad(image, [(0, side % 2) for side in image.shape], "edge")
    return (image[::2, ::2] + image[::2, 1::2] + image[1::2, ::2] + image[1::2, 1::2] + 2) // 4


@pytest.mark.parametrize(("layout", "color_count"), [*zip(LAYOUTS, (3, 1, 3, 3), strict=True)])
def test_pyramid_matches_numpy(to_device, layout, color_count):
    frames = np.random.default_rng(0).integers(0, 256, (2, color_count, *layout[:2]), np.uint8)
    frames[1] = frames[1] // 128 * 255
    for frame, row in zip(frames.astype(int), ops.build_pyramid(to_device(frames), layout), strict=True):
        red, green, blue = np.broadcast_to(frame, (3, *layout[:2]))
        r = average_pool_image(red)
        g = average_pool_image(green)
        b = average_pool_image(blue)
        finest_planes = [
            (77 * red + 150 * green + 29 * blue + 128) // 256,
            (256 + r - g) // 2,
            (512 + 2 * b - r - g) // 4,
        ]
        for plane, image in zip(layout.planes, split_planes(row, layout), strict=True):
            assert_equal(image, finest_planes[plane.channel])
            finest_planes[plane.channel] = average_pool_image(finest_planes[plane.channel])


@pytest.mark.parametrize(
    ("layout", "cell", "radius", "gain"),
    [
        (LAYOUTS[0], 4, 2, 8),
        (PyramidLayout(37, 131, 2, 3), 4, 2, 8),
        (PyramidLayout(20, 9), 3, 1, 5),
        (PyramidLayout(9, 20), 1, 7, 16),
    ],
)
def test_niblack_matches_sliding_windows(to_device, layout, cell, radius, gain):
    noise = np.random.default_rng(0).normal(size=(2, layout.pixels)) * [[15], [150]]
    pixels = (128 + noise).clip(0, 255).astype(np.uint8)
    side = (2 * radius + 1) * cell
    classes = ops.threshold_niblack(to_device(pixels), layout, cell, radius, gain, 6, 12, 40)
    for source, row in zip(pixels.astype(int), classes, strict=True):
        for plane, image, actual in zip(
            layout.planes, split_planes(source, layout), split_planes(row, layout), strict=True
        ):
            # The border is replicated to fill the last cell; beyond that, entire cells are replicated.
            y, x = (
                (np.arange(-radius, -(-n // cell) + radius).clip(0, (n - 1) // cell)[:, None] * cell + np.arange(cell))
                .ravel()
                .clip(max=n - 1)
                for n in image.shape
            )
            windows = np.lib.stride_tricks.sliding_window_view(image[np.ix_(y, x)], (side, side))[::cell, ::cell]
            deviation = np.floor(windows.std((2, 3)) * side**2 + 1e-7) / side**2
            threshold = np.floor(deviation * gain / 16 + 1e-9).clip(12 if plane.channel else 6, 40)
            cell_index = np.ix_(*(np.arange(n) // cell for n in image.shape))
            contrast = image - np.floor(windows.mean((2, 3)) + 0.5)[cell_index]
            assert_equal(
                actual,
                np.where(
                    (contrast > threshold[cell_index]) | (contrast <= -threshold[cell_index]),
                    contrast.clip(-127, 127),
                    0,
                ),
            )


@pytest.mark.parametrize(("height", "width"), [(16, 16), (12, 27)])
def test_patches_match_scipy(to_device, height, width):
    layout, random = LAYOUTS[2], np.random.default_rng(0)
    pixels = random.integers(0, 256, (2, layout.pixels), np.uint8)
    sources = np.column_stack([random.integers(0, 2, 12), np.arange(12) % 3])
    sides = random.normal(size=(12, 4)) * np.geomspace(2, 90, 12)[:, None]
    windows = np.column_stack([random.uniform(-5, 60, (12, 2)), sides]).astype(np.float32)
    windows[0, 4:], windows[3, 2:] = (0, 1.5 * height), 0  # On the boundary between two levels, and of zero size.
    sources[4, 0] = -1
    actual = ops.sample_patches(to_device(pixels), layout, to_device(sources), to_device(windows), height, width).cpu()
    sources, windows, actual = (part[np.arange(12) != 4] for part in (sources, windows, actual))
    grid_y, grid_x = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in (height, width)), indexing="ij")
    for (frame, channel), window, patch in zip(sources, windows, actual, strict=True):
        planes = [plane for plane in layout.planes if plane.channel == channel]
        plane = next((p for p in planes if np.hypot(*window[4:]) / height <= 1.5 * 2**p.level), planes[-1])
        points = [(window[k] + grid_x * window[k + 2] + grid_y * window[k + 4]) / 2**plane.level - 0.5 for k in (1, 0)]
        image = split_planes(pixels[frame].astype(float), layout)[layout.planes.index(plane)]
        np.testing.assert_allclose(patch, ndimage.map_coordinates(image, points, order=1, mode="nearest"), atol=0.01)


@pytest.mark.parametrize("size", [(1, 1), (9, 1), (1, 9), (2, 2)])
def test_patches_of_one_pixel_wide_frames_match_scipy(to_device, size):
    image = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    sources = np.zeros((1, 2), np.int64)
    windows = np.float32([[2, 2, 16, 0, 0, 16]])
    actual = ops.sample_patches(
        to_device(image.reshape(1, -1)), PyramidLayout(*size, 1, 1), to_device(sources), to_device(windows), 16, 16
    )
    expected = ndimage.map_coordinates(image.astype(float), np.mgrid[-6:10, -6:10], order=1, mode="nearest")
    np.testing.assert_allclose(actual[0].cpu(), expected, atol=0.01)


@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_pad_pyramid_matches_numpy(to_device, layout):
    pixels = np.random.default_rng(0).integers(0, 256, (2, layout.pixels), np.uint8)
    padded_layout = layout._replace(height=37, width=80)
    for source, row in zip(pixels, ops.pad_pyramid(to_device(pixels), layout, padded_layout), strict=True):
        for image, actual in zip(split_planes(source, layout), split_planes(row, padded_layout), strict=True):
            padding = [(0, padded - side) for padded, side in zip(actual.shape, image.shape, strict=True)]
            assert_equal(actual, np.pad(image, padding, "edge"))
