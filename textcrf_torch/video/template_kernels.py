"""Numba loops of `EdgeTemplate`. They run thousands of times a second on a few hundred pixels, without the GIL.

A `plane` is one `(H,W)` uint8 channel of a frame. `pairs` is `(K,4)`: the x, y of a pixel inside a stroke and of one
outside it. `samples` is `(2,K)`: each pair's inner value, and its step (inner minus outer), both times the polarity.
"""

import numpy as np
from numpy import float32

from textcrf_torch.ops import compile_kernel

CELLS_PER_CHARACTER = 3  # A cell is a fifth of the line height wide.
_MAX_NOISE_LOSS = 0.08  # The largest stroke loss that is attributed to compression.


@compile_kernel
def compute_quantile(values: np.ndarray, fraction: float) -> float:
    rank = int(fraction * len(values))
    return np.partition(values, rank)[rank]


@compile_kernel
def _get_pixel(plane: np.ndarray, y: int, x: int) -> float32:
    return float32(plane[min(max(y, 0), plane.shape[0] - 1), min(max(x, 0), plane.shape[1] - 1)])


@compile_kernel
def sample_window(plane: np.ndarray, corner: np.ndarray, size: np.ndarray, stride: int) -> np.ndarray:
    """Return `size` (width, height) float32 values, at every `stride`-th pixel from `corner`; the border repeats."""
    window = np.empty((size[1], size[0]), float32)
    for y in range(size[1]):
        for x in range(size[0]):
            window[y, x] = _get_pixel(plane, corner[1] + y * stride, corner[0] + x * stride)
    return window


@compile_kernel
def sample_pooled_window(plane: np.ndarray, corner: np.ndarray, size: np.ndarray, stride: int) -> np.ndarray:
    """Return the 2x2 sums of the `sample_window` of twice the `size`."""
    window = np.zeros((size[1], size[0]), float32)
    columns = np.minimum(np.maximum(corner[0] + stride * np.arange(2 * size[0]), 0), plane.shape[1] - 1)
    for y in range(2 * size[1]):
        row, sums = plane[min(max(corner[1] + y * stride, 0), plane.shape[0] - 1)], window[y // 2]
        for x in range(size[0]):
            sums[x] += float32(row[np.uint64(columns[2 * x])]) + float32(row[np.uint64(columns[2 * x + 1])])
    return window


@compile_kernel
def find_edge_pairs(foreground: np.ndarray, gray: np.ndarray, distance: int, min_step: float) -> np.ndarray:
    """Return the pairs of a foreground pixel and a background pixel `distance` away that is over `min_step` darker."""
    height, width = foreground.shape
    pairs = np.empty((4 * foreground.sum(), 4), np.int64)
    count = 0
    for dx, dy in ((distance, 0), (-distance, 0), (0, distance), (0, -distance)):
        for y in range(max(-dy, 0), height - max(dy, 0)):
            for x in range(max(-dx, 0), width - max(dx, 0)):
                if foreground[y, x] and not foreground[y + dy, x + dx] and gray[y, x] - gray[y + dy, x + dx] > min_step:
                    pairs[count, 0], pairs[count, 1], pairs[count, 2], pairs[count, 3] = x, y, x + dx, y + dy
                    count += 1
    return pairs[:count]


@compile_kernel
def sample_pairs(plane: np.ndarray, pairs: np.ndarray, shift: np.ndarray, polarity: int) -> np.ndarray:
    """Return the samples of `pairs`, translated by `shift` (x, y)."""
    samples = np.empty((2, len(pairs)), float32)
    dx, dy = shift[0], shift[1]
    for k in range(len(pairs)):
        inner = _get_pixel(plane, pairs[k, 1] + dy, pairs[k, 0] + dx)
        outer = _get_pixel(plane, pairs[k, 3] + dy, pairs[k, 2] + dx)
        samples[0, k] = polarity * inner
        samples[1, k] = polarity * (inner - outer)
    return samples


@compile_kernel
def compute_correlation(reference: np.ndarray, samples: np.ndarray) -> float:
    """Return the cosine between the steps of `reference` and of `samples`."""
    product = energy = reference_energy = 0.0
    for k in range(reference.shape[1]):
        product += samples[1, k] * reference[1, k]
        energy += samples[1, k] * samples[1, k]
        reference_energy += reference[1, k] * reference[1, k]
    return product / (np.sqrt(energy * reference_energy) + 1e-6)


@compile_kernel
def maximize_correlation(
    plane: np.ndarray, pairs: np.ndarray, reference: np.ndarray, polarity: int, shift: np.ndarray, step_count: int
) -> np.ndarray:
    """Return the shift after at most `step_count` one-pixel steps of hill climbing from `shift` (x, y)."""
    best_shift = shift.copy()
    best = compute_correlation(reference, sample_pairs(plane, pairs, shift, polarity))
    for _ in range(step_count):
        x, y = best_shift[0], best_shift[1]
        for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            candidate = np.array([x + dx, y + dy])
            correlation = compute_correlation(reference, sample_pairs(plane, pairs, candidate, polarity))
            if correlation > best:
                best, best_shift = correlation, candidate
        if best_shift[0] == x and best_shift[1] == y:
            break
    return best_shift


@compile_kernel
def compute_contrast(reference: np.ndarray, samples: np.ndarray) -> float:
    """Return the upper quartile of the steps of `samples`, relative to those of `reference`."""
    return compute_quantile(samples[1] / reference[1], 0.75)


@compile_kernel
def find_lost_pairs(reference: np.ndarray, samples: np.ndarray, contrast: float) -> np.ndarray:
    """Return `(K,)` bool: pairs whose stroke is gone. A bright background removes the step, but not the inner value."""
    change = np.empty(reference.shape[1], float32)
    for k in range(len(change)):
        change[k] = samples[0, k] - contrast * reference[0, k]
    typical_change = compute_quantile(change, 0.6)
    is_lost = np.empty(len(change), np.bool_)
    for k in range(len(change)):
        expected_step = contrast * reference[1, k]
        is_lost[k] = (samples[1, k] < 0.6 * expected_step) & (change[k] < typical_change - 0.4 * expected_step)
    return is_lost


@compile_kernel
def compute_stroke_loss(is_lost: np.ndarray, cells: np.ndarray, pair_counts: np.ndarray) -> float:
    """Return the largest lost fraction of one character's `pair_counts`, minus the noise measured on the others."""
    lost_counts = np.zeros(len(pair_counts))
    for k in range(len(is_lost)):
        for cell in range(cells[k], cells[k] + CELLS_PER_CHARACTER * is_lost[k]):
            lost_counts[cell] += 1
    losses = lost_counts / pair_counts
    worst_cell = losses.argmax()
    noise_count = 0
    for k in range(len(is_lost)):
        noise_count += is_lost[k] and abs(cells[k] - worst_cell + 1) > CELLS_PER_CHARACTER
    return max(losses[worst_cell] - min(10 * noise_count / len(is_lost), _MAX_NOISE_LOSS), 0.0)
