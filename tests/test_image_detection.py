import numpy as np
import pytest
import torch

from tests.helpers import BrightTextDetector, create_frames, draw_frame
from textcrf_torch.image_detection import FrameLines, detect_lines, upload_images
from textcrf_torch.media.limits import MediaError
from textcrf_torch.video import Frame, coverage, masks, redacted
from textcrf_torch.video.large_lines import filter_large_lines
from textcrf_torch.video.sampling import SampledFrame

BACKGROUND, SUBTITLED = draw_frame(), draw_frame("Hello there")


class LimitedDetector(BrightTextDetector):
    """Drops every line of a frame with text, and flags it as truncated, below `required_scale`."""

    def __init__(self, required_scale):
        super().__init__()
        self.required_scale = required_scale

    def forward(self, batch, capacity_scale=1):
        detections = super().forward(batch)
        if capacity_scale < self.required_scale:
            detections.truncated = detections.valid.any(1)
            detections.valid[:] = False
        return detections


@pytest.mark.parametrize("required_scale", [4, 16])
def test_truncated_image_is_detected_again(required_scale):
    results = detect_lines(LimitedDetector(required_scale), [BACKGROUND, SUBTITLED, BACKGROUND[:50]])
    assert [(len(lines.quads), lines.truncated) for lines in results] == [(0, False), (1, False), (0, False)]


@pytest.mark.parametrize("job", [masks, redacted, coverage])
def test_frame_past_the_maximum_capacity_raises(job):
    assert detect_lines(LimitedDetector(17), [SUBTITLED], allow_truncated=True)[0].truncated
    with pytest.raises(MediaError, match="16 times"):
        list(job(create_frames([SUBTITLED] * 3), LimitedDetector(17)))


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_upload_preserves_strided_images(device):
    images = [SUBTITLED[::2, ::-1], BACKGROUND[::2]]
    assert (upload_images(images, torch.device(device)).permute(0, 2, 3, 1).cpu().numpy() == np.stack(images)).all()


@pytest.mark.parametrize(
    ("height", "scores", "is_kept"),
    [
        (70, [0] * 30 + [0.7, 0.75, 0, 0.6] + [0] * 30, False),
        (70, [0] * 30 + [0.4, 0.95] + [0] * 30, True),
        (70, [0] * 30 + [0.7] * 25 + [0] * 30, True),
        (70, [0.1] * 60, False),
        (70, [0.5], True),
        (70, [0.1], False),
        (10, [0] * 30 + [0.1] + [0] * 30, True),
    ],
)
def test_large_line_needs_a_strong_or_persistent_score(height, scores, is_kept):
    quad = np.array([[[10, 10], [300, 10], [300, 10 + height], [10, 10 + height]]], np.float32)
    samples = [
        SampledFrame(
            Frame(index, index / 25, (index + 1) / 25, BACKGROUND),
            True,
            FrameLines(quad, np.array([score])).select_lines(np.array([score > 0])),
        )
        for index, score in enumerate(scores)
    ]
    line_counts = [len(sample.lines.quads) for sample in filter_large_lines(samples)]
    assert line_counts == [is_kept and score > 0 for score in scores]


class FlickeringDetector(BrightTextDetector):
    """Reports a large line with score 0.6 in its 6th to 8th frames, and nothing else."""

    def forward(self, batch):
        is_reported = torch.tensor([5 <= self.frame_count + index < 8 for index in range(len(batch))])[:, None]
        detections = super().forward(batch)
        detections.quads = torch.tensor([[20.0, 20], [300, 20], [300, 115], [20, 115]]).expand(len(batch), 1, 4, 2)
        detections.scores, detections.valid = 0.6 * is_reported, is_reported
        return detections


def test_transient_large_line_reaches_no_job():
    video = create_frames([SUBTITLED] * 30)
    assert all((frame.pixels == SUBTITLED).all() for frame in redacted(video, FlickeringDetector()))
    assert not any(mask.any() for _, mask in masks(video, FlickeringDetector()))
    assert coverage(video, FlickeringDetector(), rate=25).peak_coverage == 0
