"""The capturable filters against Kornia's, in both storage modes."""

import kornia
import pytest
import torch

from textcrf_torch import ops
from textcrf_torch.nn.filters import blur_image, compute_harris_response, compute_sobel_magnitude, detect_canny_edges


@pytest.mark.parametrize("storage_mode", ["compact", "padded"])
def test_filters_match_kornia(storage_mode):
    image = torch.rand(2, 1, 33, 47, generator=torch.manual_seed(0))
    with ops.use_storage_mode(storage_mode):
        torch.testing.assert_close(compute_sobel_magnitude(image), kornia.filters.sobel(image))
        expected = kornia.feature.harris_response(image)
        torch.testing.assert_close(compute_harris_response(image), expected, atol=1e-8, rtol=1e-4)
        edges = detect_canny_edges(blur_image(image, 0.6, 1), 0.5, 1.0)
    expected = 2 * kornia.filters.canny(image, 0.5, 1.0, 3, (0.6, 0.6), hysteresis=False)[1]
    assert edges.unique().tolist() == [0, 1, 2] and torch.equal(edges.float(), expected)
