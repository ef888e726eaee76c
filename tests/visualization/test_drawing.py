"""Drawing quads on an image."""

import numpy as np

from textcrf_torch.visualization.drawing import draw_quads


def test_quads_are_outlined_on_a_copy():
    blank = np.zeros((40, 40, 3), np.uint8)
    image = np.array(draw_quads(blank, [[[5, 5], [30, 5], [30, 20], [5, 20]]]))
    assert image[5, 15, 1] == image[12, 5, 1] == 255
    assert not image[12, 15].any() and not blank.any()
