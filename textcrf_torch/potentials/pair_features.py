"""Zhang's pairwise features (section IV-B)."""

import torch
from torch import Tensor

from textcrf_torch.structures import Blocks
from textcrf_torch.structures.appearance import split_appearance
from textcrf_torch.structures.neighborhood import compute_box_distances, compute_centroid_angles, compute_ratios

PAIR_FEATURE_COUNT = 5


def compute_pair_features(blocks: Blocks, edge_index: Tensor) -> Tensor:
    """Return ``(E,PAIR_FEATURE_COUNT)`` symmetric features of ``edge_index (2,E)``.

    They are the distance in heights, the height ratio (eq 5), the log color distance (eq 6), the angle, and the stroke
    width ratio.
    """
    first, second = edge_index
    heights = blocks.heights.clamp(min=1)
    colors, stroke_widths = split_appearance(blocks)
    features = [
        compute_box_distances(blocks, first, second) / heights[first].maximum(heights[second]),
        compute_ratios(heights, first, second),
        (colors[first] - colors[second]).abs().mean(1).log1p(),
        compute_centroid_angles(blocks, first, second),
        compute_ratios(stroke_widths, first, second),
    ]
    return torch.stack(features, 1)
