"""Training of the stroke network."""

import numpy as np
import pytest
import torch

from tests.helpers import write_labeled_directory
from textcrf_torch.synthetic import TextStyle, draw_text
from textcrf_torch.training.strokes import extract_tiles, main


def test_stroke_target_is_aligned_with_luma_plane():
    sample = draw_text(np.zeros((120, 320, 3), np.uint8), "Harbor 42", (160, 60), TextStyle(size=30), 20)
    torch.manual_seed(0)
    tiles = extract_tiles(sample)
    bright, stroke = tiles[:, 0] > 127, tiles[:, 3] > 127
    assert (bright & stroke).sum() / (bright | stroke).sum() > 0.85


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_cached_tiles_reproduce_weights(tmp_path):
    backgrounds, cache = write_labeled_directory(tmp_path / "backgrounds", 2), tmp_path / "tiles.npy"
    for name in ("rendered", "cached"):
        main([str(backgrounds), str(tmp_path / name), "--images=2", "--epochs=1", f"--cache={cache}"])
    assert len(np.load(cache)) > 0
    assert (tmp_path / "rendered").read_bytes() == (tmp_path / "cached").read_bytes()
