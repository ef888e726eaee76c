import math

import pytest
import torch

from textcrf_torch import ops


def paint_masks(backend, frames, *arguments):
    masks = torch.zeros_like(frames[:, 0], dtype=torch.bool, memory_format=torch.contiguous_format)
    with ops.use_backend(backend):
        ops.paint_tiles(masks, frames, *arguments)
    return masks


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_a_tile_at_native_scale_is_copied_and_its_majority_color_fills_a_hole(backend):
    frames, logits = torch.zeros(2, 1, 20, 30, dtype=torch.uint8), torch.full((1, 2, 8, 24), -9.0)
    frames[1, 0, 7:10, 12:17] = 255
    logits[0, 0, 1:4, 9:14] = 9
    logits[0, 0, 2, 11] = -1
    tiles = logits, torch.tensor([[15.0, 10, 1, 0, 20, 8]]), torch.tensor([1]), torch.tensor([0])
    expected = frames[:, 0] > 0
    assert torch.equal(paint_masks(backend, frames, *tiles, 1.0, (0, math.inf)), expected)
    expected[1, 8, 14] = False
    assert torch.equal(paint_masks(backend, frames, *tiles, 0.0, (0, math.inf)), expected)
    expected[1, 6:14, 5:25] = True
    assert torch.equal(paint_masks(backend, frames, *tiles, 0.0, (0, -10)), expected)


@pytest.mark.parametrize(("channel_count", "overlay_threshold"), [(1, math.inf), (3, 2.0)])
def test_the_kernel_matches_the_reference_on_rotated_and_clipped_tiles(channel_count, overlay_threshold):
    torch.manual_seed(0)
    frames = (torch.randint(3, (2, 61, 83, channel_count)) * 100).byte().permute(0, 3, 1, 2)
    x, y, angle, height = (torch.rand(4, 12) * torch.tensor([[120], [100], [7], [25]])).unbind()
    cores = torch.stack([x - 20, y - 20, angle.cos(), angle.sin(), 2.5 * (height + 4), height + 4], 1)
    line_index = torch.tensor([0, 0, 0, 1, 2, 2, 3, 3, 3, 3, 5, 5])
    arguments = frames, 3 * torch.randn(12, 2, 8, 24), cores, line_index % 2, line_index, 1.5, (0.5, overlay_threshold)
    expected = paint_masks("reference", *arguments)
    assert expected.sum() > 500
    assert (paint_masks("numba", *arguments) != expected).sum() <= 1
