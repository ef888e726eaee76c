import numpy as np
import pytest

from tests.helpers import BrightTextDetector, create_frames, draw_frame
from textcrf_torch.video import coverage, masks
from textcrf_torch.video.masking import rasterize_quads

BACKGROUND, SUBTITLED = draw_frame(), draw_frame("Hello there")
STROKES = (SUBTITLED.astype(int) - BACKGROUND).min(2) > 60


@pytest.mark.parametrize("kind", ["stroke", "box"])
def test_mask_persists_through_a_fade(kind):
    opacities = [0] * 4 + [0.3, 0.6, *[1] * 15, 0.6, 0.3] + [0] * 4
    video = create_frames([draw_frame("Hello there", opacity=opacity) for opacity in opacities])
    results = [mask for _, mask in masks(video, BrightTextDetector(), kind)]
    assert [mask[STROKES].all() for mask in results] == [mask.any() for mask in results] == [o > 0 for o in opacities]


@pytest.mark.parametrize(
    ("x1", "y1", "x2", "y2"), [(5, 7, 40, 20), (-9, -9, 12, 300), (400, 5, 420, 9), (-9, 0, -2, 9)]
)
def test_rasterization_is_clipped_to_the_frame(x1, y1, x2, y2):
    y, x = np.mgrid[:120, :320]
    mask = rasterize_quads([np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])], create_frames([BACKGROUND])[0])
    assert (mask == (x1 <= x) & (x < x2) & (y1 <= y) & (y < y2)).all()


def test_coverage_measures_area_time_and_overlays():
    rows, columns = np.nonzero(SUBTITLED.min(2) > 200)
    area = (np.ptp(rows) + 1) * (np.ptp(columns) + 1) / (320 * 120)
    result = coverage(create_frames([SUBTITLED] * 10 + [BACKGROUND] * 30), BrightTextDetector())
    assert result[:5] == pytest.approx((40, 1.6, area / 4, area, 0.25), abs=1e-5)
    assert not result.overlay
    assert coverage(
        create_frames([draw_frame(("NEWS", 40, 14), seed=index // 7) for index in range(40)]), BrightTextDetector()
    ).overlay
    assert not any(coverage(create_frames([BACKGROUND] * 9), BrightTextDetector())[2:])


def test_coverage_separates_subtitles_from_a_logo():
    logo = ("NEWS", 40, 14)
    cues = [draw_frame(logo, "Hello there")] * 30 + [draw_frame(logo, "Come back tomorrow")] * 30
    subtitled = coverage(create_frames([draw_frame(logo)] * 30 + cues + [draw_frame(logo)] * 30), BrightTextDetector())
    logo_only = coverage(create_frames([draw_frame(logo)] * 120), BrightTextDetector())
    assert (subtitled.subtitle_share, subtitled.graphic_share, subtitled.ticker_share) == (0.5, 1, 0)
    assert (logo_only.subtitle_share, logo_only.graphic_share) == (0, 1)
