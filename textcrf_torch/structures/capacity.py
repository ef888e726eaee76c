"""The maximum number of rows (blocks or lines) per frame."""

from torch import Tensor

from textcrf_torch import ops

MIN_CAPACITY_SCALE = 0.001
MAX_CAPACITY_SCALE = 16
# Small images, such as web graphics, are often all text, so none gets less capacity than a 720x576 frame.
MIN_FRAME_PIXELS = 720 * 576
# Compact storage allocates only valid rows, so a larger capacity costs nothing on ordinary frames.
_COMPACT_CAPACITY_SCALE = 4


def compute_capacity_area(frames: Tensor) -> int:
    """Return the pixel count that determines the capacities of ``frames (...,H,W)``.

    Padded storage rounds it up to a geometric series that contains 720p and 1080p, so that sizes share CUDA graphs.
    """
    pixel_count = frames.shape[-2] * frames.shape[-1]
    if pixel_count <= MIN_FRAME_PIXELS or not ops.is_padded(frames):
        return max(pixel_count, MIN_FRAME_PIXELS)
    area = 1280 * 720 * 4 // 9
    while area < pixel_count:
        area = area * 3 // 2
    return area


def compute_capacity(frames: Tensor, pixels_per_row: int, scale: float = 1, max_rows: int | None = None) -> int:
    """Return the row capacity of one frame.

    Args:
        frames: ``(...,H,W)``; only the size and the storage mode are read.
        pixels_per_row: the frame area that yields one row.
        scale: the caller's ``capacity_scale``.
        max_rows: an upper bound, applied before scaling.
    """
    row_count = compute_capacity_area(frames) // pixels_per_row
    if not ops.is_padded(frames):
        scale = min(scale * _COMPACT_CAPACITY_SCALE, MAX_CAPACITY_SCALE)
    return max(int(scale * min(row_count, max_rows or row_count)), 1)
