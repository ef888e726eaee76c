import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from tests.helpers import BrightTextDetector, create_frames, write_clip
from textcrf_torch.cli import main
from textcrf_torch.ocr import Reading
from textcrf_torch.video import erase, read_frames
from textcrf_torch.video.erase_masks import MaskedFrame, MaskPatch, Trajectory
from textcrf_torch.video.erasing import inpaint_frames
from textcrf_torch.video.interpolation import Hole

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def create_background(seed, width=320):
    """Return a dark `(120,width,3)` texture with detail that spatial interpolation cannot recover."""
    noise = np.random.default_rng(seed).normal(size=(120, width, 1))
    detail = sum(sigma * ndimage.gaussian_filter(noise, (sigma, sigma, 0)) for sigma in (2, 6))
    return (45 * detail + (80, 90, 70)).clip(0, 170).astype(np.uint8)


def draw_line(pixels, text, center=(160, 98)):
    image = Image.fromarray(pixels)
    ImageDraw.Draw(image).text(
        center, text, "white", ImageFont.load_default(20), anchor="mm", stroke_width=1, stroke_fill=0
    )
    return np.array(image)


def get_text_mask(text, center=(160, 98)):
    on_black, on_white = (draw_line(np.full((120, 320, 3), level, np.uint8), text, center) for level in (0, 255))
    return ((on_black != 0) | (on_white != 255)).any(2)


def compute_psnr(actual, expected, mask):
    return 10 * np.log10(255**2 / max(np.square(actual[mask].astype(float) - expected[mask]).mean(), 1e-3))


MASK = get_text_mask("Come back tomorrow")


def inpaint_clip(backgrounds, masked_range, device="cpu", text_range=None):
    patches = (MaskPatch(Trajectory(), 0, 0, MASK),)
    images = [
        draw_line(pixels, "Come back tomorrow") if index in (text_range or masked_range) else pixels
        for index, pixels in enumerate(backgrounds)
    ]
    items = [MaskedFrame(frame, patches if frame.number in masked_range else ()) for frame in create_frames(images)]
    return [frame.pixels for frame in inpaint_frames(items, torch.device(device))]


def inpaint_with_telea(pixels):
    return cv2.inpaint(pixels, MASK.astype(np.uint8), 3, cv2.INPAINT_TELEA)


@pytest.mark.parametrize("seed", range(3))
def test_interpolation_reproduces_a_linear_ramp(seed):
    mask = np.pad(np.random.default_rng(seed).random((17, 30)) < 0.7, 1)
    y, x = np.indices(mask.shape)
    ramp = torch.tensor(np.stack([3 * x - 2 * y, y, x]).reshape(3, -1), dtype=torch.float32)
    hole = Hole(torch.from_numpy(mask))
    assert not mask.ravel()[hole.boundary].any()
    for interpolate in (hole.interpolate_values, hole.interpolate_along_edges):
        torch.testing.assert_close(interpolate(ramp[:, hole.boundary]), ramp[:, hole.indices], atol=1e-3, rtol=0)


def test_mask_at_the_image_border_is_filled_from_inside():
    mask = torch.zeros(9, 12, dtype=torch.bool)
    mask[5:, :] = mask[:, :3] = True
    hole = Hole(mask)
    values = (7.0 * ~mask).reshape(1, -1)
    torch.testing.assert_close(hole.interpolate_values(values[:, hole.boundary]), torch.full((1, int(mask.sum())), 7.0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("masked_range", [range(2, 12), range(10)], ids=["previous", "following"])
def test_static_background_is_recovered_from_another_frame(masked_range, device):
    background = create_background(0)
    for pixels in inpaint_clip([background] * 12, masked_range, device):
        assert compute_psnr(pixels, background, MASK) > 45
        assert (pixels[~MASK] == background[~MASK]).all()


@pytest.mark.parametrize("speed", [1, 4])
def test_panning_background_is_propagated_along_the_flow(speed):
    panorama = create_background(1, 400)
    backgrounds = [panorama[:, speed * index : speed * index + 320].copy() for index in range(15)]
    actual, expected = inpaint_clip(backgrounds, range(1, 15))[-1], backgrounds[-1]
    assert compute_psnr(actual, expected, MASK) > compute_psnr(inpaint_with_telea(expected), expected, MASK) + 4


def test_previous_shot_is_not_copied_after_a_cut():
    backgrounds = [create_background(0)] * 4 + [create_background(2)] * 2
    actual, expected = inpaint_clip(backgrounds, range(1, 6))[4], backgrounds[4]
    assert compute_psnr(actual, expected, MASK) > compute_psnr(inpaint_with_telea(expected), expected, MASK)


def test_unmasked_text_in_a_reference_is_not_copied_back():
    background = create_background(0)
    results = inpaint_clip([background] * 8, range(2, 6), text_range=range(8))
    assert all(compute_psnr(pixels, background, MASK) > 25 for pixels in results[2:6])


def test_noise_does_not_make_the_fill_flicker():
    rng = np.random.default_rng(0)
    backgrounds = [(create_background(0) + rng.normal(0, 2, (120, 320, 3))).clip(0).astype(np.uint8) for _ in range(12)]
    results = np.array(inpaint_clip(backgrounds, range(12)), int)
    telea_results = np.array([inpaint_with_telea(pixels) for pixels in backgrounds], int)
    actual, baseline = (np.abs(np.diff(clip[:, MASK], axis=0)).mean() for clip in (results, telea_results))
    assert actual < baseline


@pytest.fixture(scope="module")
def subtitled_clip(tmp_path_factory):
    with_logo = draw_line(create_background(0), "NEWS", (40, 16))
    cues = [draw_line(with_logo, text) for text in ("Come back tomorrow", "We are closed now.") for _ in range(30)]
    return write_clip(
        tmp_path_factory.mktemp("erase") / "a.mp4", [with_logo] * 20 + cues + [with_logo] * 20, has_audio=True
    )


@pytest.mark.parametrize("kinds", [["subtitle"], ["subtitle", "graphic"]])
def test_only_the_selected_kinds_are_erased(subtitled_clip, tmp_path, kinds):
    erase(subtitled_clip, tmp_path / "b.mp4", BrightTextDetector(), lambda crops: [Reading()] * len(crops), kinds=kinds)
    background, is_logo = create_background(0), get_text_mask("NEWS", (40, 16))
    results = [frame.pixels for frame in read_frames(tmp_path / "b.mp4")]
    assert len(results) == 100
    assert min(compute_psnr(pixels, background, MASK) for pixels in results) > 30
    assert {compute_psnr(pixels, background, is_logo) > 20 for pixels in results} == {"graphic" in kinds}


def test_scrolling_ticker_is_erased(tmp_path):
    text, background = (
        "markets rise after rain delays harvest while northern trains resume",
        np.full((120, 320, 3), 60, np.uint8),
    )
    source = write_clip(tmp_path / "a.mp4", [draw_line(background, text, (300 - 5 * index, 98)) for index in range(50)])
    erase(source, tmp_path / "b.mp4", BrightTextDetector(), lambda crops: [Reading()] * len(crops), kinds=["ticker"])
    assert [np.mean(frame.pixels > 120) < 0.001 for frame in read_frames(tmp_path / "b.mp4")] == [True] * 50


def test_unknown_kind_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="logo"):
        erase("a.mp4", tmp_path / "b.mp4", BrightTextDetector(), kinds=["logo"])


def test_command_erases_subtitles_with_the_pretrained_detector(subtitled_clip, tmp_path):
    assert main(["erase", str(subtitled_clip), "-o", str(tmp_path / "b.mp4"), "--quiet"]) == 0
    assert min(compute_psnr(frame.pixels, create_background(0), MASK) for frame in read_frames(tmp_path / "b.mp4")) > 30
