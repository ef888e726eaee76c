import numpy as np
from PIL import Image

from textcrf_torch.cli import main


def test_demo_and_explain(tmp_path, capsys):
    assert main(["demo", "--output", str(tmp_path)]) == 0
    assert "Found 6 lines" in capsys.readouterr().out
    frame, explanation = tmp_path / "frame.png", tmp_path / "explanation.png"
    assert main(["explain", str(frame), "--output", str(explanation)]) == 0
    pixels = np.array(Image.open(explanation))
    assert (pixels[len(pixels) // 2 :, pixels.shape[1] // 2 :] == (0, 255, 0)).all(2).sum() > 1000
    assert main(["explain", str(frame), "--output", str(frame)]) == 2
