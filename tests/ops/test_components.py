"""Connected components against OpenCV."""

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage

from tests.ops.helpers import assert_equal, split_planes
from textcrf_torch import ops
from textcrf_torch.ops import Column, ComponentLimits, PyramidLayout
from textcrf_torch.ops.layout import COLUMN_COUNT

NO_LIMITS = ComponentLimits()


def make_spiral(side):
    image, y, x, dy, dx = np.zeros((side, side), np.int8), 0, 0, 0, 1
    for length in [side - 1, *(n for n in range(side - 1, 0, -2) for _ in range(2))]:
        for _ in range(length):
            image[y, x], y, x = 1, y + dy, x + dx
        dy, dx = dx, -dy
    return image


def make_blobs(seed, *shape, blur=0.7):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return np.where(abs(noise) > 0.4 * noise.std(), (noise / abs(noise).max() * 127).round(), 0).astype(np.int8)


CLASS_MAPS = {
    "one pixel": np.array([[-5]], np.int8),
    "empty": np.zeros((3, 4), np.int8),
    "full": np.full((35, 9), 127, np.int8),
    "row": make_blobs(0, 1, 70),
    "column": make_blobs(1, 37, 1),
    "spiral": make_spiral(35),
    "two spirals": 2 * make_spiral(21) - 1,
    "checkerboard": (np.indices((18, 21)).sum(0) % 2 * 2 - 1).astype(np.int8),
    "most components": np.tile(np.array([[1, -1], [0, 0]], np.int8), (9, 6))[:, :-1],
    "noise": make_blobs(2, 33, 31, blur=0),
    **{f"width {width}": make_blobs(width, 19, width) for width in (63, 64, 65, 128)},
}


def measure_with_opencv(classes, values, layout, full_size=NO_LIMITS, other=NO_LIMITS, finest_color=None):
    """Return one frame's labels and component table."""
    labels, table = np.full(classes.shape, -1), []
    for plane, image, gray, roots in zip(
        layout.planes,
        *(split_planes(row, layout) for row in (classes.astype(int), values.astype(int), labels)),
        strict=True,
    ):
        padded = np.pad(gray, 1, "edge")
        limits = {(0, False): full_size, (1, True): finest_color or other}.get((plane.level, plane.channel > 0), other)
        gradient_x = abs(padded[1:-1, 2:] - padded[1:-1, :-2])
        gradient_y = abs(padded[2:, 1:-1] - padded[:-2, 1:-1])
        for sign in (1, -1):
            count, components, stats, _ = cv2.connectedComponentsWithStats((image * sign > 0).astype(np.uint8))
            outside = np.pad(image * sign <= 0, 1, constant_values=True)
            for label in range(1, count):
                (left, top, w, h, area), mask = stats[label], components == label
                y, x = mask.nonzero()
                roots[mask] = root = plane.offset + y[0] * plane.width + x[0]
                u, v = x - left, y - top
                terms = [u, v, u * u, u * v, v * v, gray[mask], gray[mask] ** 2, abs(image[mask])]
                terms += [outside[y + 1, x], outside[y, x + 1], gradient_x[mask], gradient_y[mask]]
                is_within_limits = (
                    limits.min_length <= max(w, h) <= limits.max_length and min(w, h) <= limits.max_thickness
                )
                if (
                    is_within_limits
                    and h >= limits.min_height
                    and area >= max(limits.min_area, limits.min_fill * w * h / 100)
                ):
                    head = [root, plane.level, plane.channel, sign, left, top, left + w, top + h, area]
                    table.append(head + [term.sum() for term in terms])
    return labels, np.array(sorted(table), np.int64).reshape(-1, COLUMN_COUNT)


def check_components(to_device, classes, layout, full_size, other, capacity, finest_color=None):
    values = np.random.default_rng(0).integers(0, 256, classes.shape, np.uint8)
    table, rows = ops.measure_components(
        to_device(classes), to_device(values), layout, full_size, other, capacity, finest_color
    )
    assert not table[~rows.valid].any()
    for b in range(len(classes)):
        expected = measure_with_opencv(classes[b], values[b], layout, full_size, other, finest_color)[1]
        best = sorted(sorted(range(len(expected)), key=lambda k: -expected[k, Column.CONTRAST])[:capacity])
        assert_equal(table[rows.frame == b][: len(best)], expected[best])
        assert rows.valid[rows.frame == b].sum() == len(best)
        assert rows.truncated[b] == (len(expected) > capacity)
    return rows


@pytest.mark.parametrize("name", CLASS_MAPS)
def test_components_match_opencv(to_device, name):
    check_components(
        to_device, CLASS_MAPS[name].reshape(1, -1), PyramidLayout(*CLASS_MAPS[name].shape), NO_LIMITS, NO_LIMITS, 500
    )


@pytest.mark.parametrize("name", ["one pixel", "spiral", "checkerboard", "noise"])
def test_labels_match_opencv(to_device, name):
    classes = CLASS_MAPS[name].ravel()
    layout = PyramidLayout(*CLASS_MAPS[name].shape)
    assert_equal(
        ops.label_components(to_device(classes[None]), layout)[0],
        measure_with_opencv(classes, classes, layout)[0],
    )


@pytest.mark.parametrize("finest_color", [None, ComponentLimits(1, 1, 20, 20, 1, 0)])
def test_components_are_separate_per_plane_and_frame(to_device, finest_color):
    layout = PyramidLayout(21, 27, 3, 3)
    classes = np.stack(
        [np.concatenate([make_blobs(b, p.height, p.width).ravel() for p in layout.planes]) for b in range(2)]
    )
    check_components(
        to_device,
        classes,
        layout,
        ComponentLimits(3, 2, 12, 6, 4, 45),
        ComponentLimits(2, 1, 8, 7, 2, 30),
        200,
        finest_color,
    )
    assert_equal(
        ops.label_components(to_device(classes), layout),
        [measure_with_opencv(c, c, layout)[0] for c in classes],
    )


def test_truncation_keeps_the_highest_contrast(to_device):
    ties = CLASS_MAPS["most components"]
    classes = np.stack([ties, 0 * ties, ties * np.random.default_rng(0).integers(1, 9, ties.shape, np.int8)])
    rows = check_components(to_device, classes.reshape(3, -1), PyramidLayout(*ties.shape), NO_LIMITS, NO_LIMITS, 7)
    assert rows.truncated.tolist() == [True, False, True]


def test_storage_modes_hold_the_same_components(to_device):
    classes = to_device(np.stack([make_blobs(seed, 9, 11).ravel() for seed in range(3)]))
    arguments = classes, classes.view(torch.uint8), PyramidLayout(9, 11), NO_LIMITS, NO_LIMITS, 6
    with ops.use_storage_mode("compact"):
        table, rows = ops.measure_components(*arguments)
    with ops.use_storage_mode("padded"):
        padded_table, padded_rows = ops.measure_components(*arguments)
    assert len(table) > 0 and rows.valid.all() and len(padded_table) == 18
    assert torch.equal(padded_table[padded_rows.valid], table)
    assert torch.equal(padded_rows.frame[padded_rows.valid], rows.frame)
    assert torch.equal(padded_rows.truncated, rows.truncated)
