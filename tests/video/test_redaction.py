import av
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.helpers import BrightTextDetector, create_frames, draw_frame, needs_tesseract, write_clip
from textcrf_torch import TextDetector
from textcrf_torch.cli import main
from textcrf_torch.media.images import read_image
from textcrf_torch.media.limits import MediaError
from textcrf_torch.ocr import Reading, Tesseract
from textcrf_torch.video import Zones, read_frames, redact, redacted

BACKGROUND, SUBTITLED = draw_frame(), draw_frame("Hello there")


def get_strokes(pixels):
    return (pixels.astype(int) - BACKGROUND).min(2) > 60


STROKES = get_strokes(SUBTITLED)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_every_frame_is_covered_and_audio_and_timestamps_are_kept(tmp_path, suffix):
    clip = [BACKGROUND] * 8 + [SUBTITLED] * 20 + [BACKGROUND] * 10 + [SUBTITLED] + [BACKGROUND] * 8
    timestamps = (500 + np.cumsum(np.random.default_rng(0).choice([20, 40, 70], len(clip)))).tolist()
    source, output = write_clip(tmp_path / f"a{suffix}", clip, timestamps, has_audio=True), tmp_path / f"b{suffix}"
    redact(source, output, BrightTextDetector(missed_frames=range(8, 17)))

    def read_times_and_audio(path):
        with av.open(path) as video, av.open(path) as audio:
            packets = [(bytes(packet), packet.pts) for packet in audio.demux(audio=0) if packet.size]
            return [frame.time for frame in video.decode(video=0)], packets

    assert read_times_and_audio(output) == read_times_and_audio(source)
    results = [frame.pixels for frame in read_frames(output)]
    assert all(after[STROKES].max() < 30 for before, after in zip(clip, results, strict=True) if before is SUBTITLED)
    assert np.abs(results[0].astype(int) - BACKGROUND).mean() < 5


def test_input_is_not_overwritten_and_a_failure_leaves_no_output(tmp_path):
    source = write_clip(tmp_path / "a.mkv", [draw_frame("Hello", seed=seed) for seed in range(50)])
    (tmp_path / "link.mkv").symlink_to(source)
    with pytest.raises(MediaError, match="overwrite"):
        redact(source, tmp_path / "link.mkv", BrightTextDetector())
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    with pytest.raises(MediaError, match="cut short"):
        redact(source, tmp_path / "b.mkv", BrightTextDetector())
    assert {path.name for path in tmp_path.iterdir()} == {"a.mkv", "link.mkv"}


def test_each_page_is_redacted_independently(tmp_path):
    Image.fromarray(BACKGROUND).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(SUBTITLED)])
    redact(tmp_path / "a.tif", tmp_path / "b.tif", BrightTextDetector())
    first, second = (page.pixels for page in read_frames(tmp_path / "b.tif"))
    assert (first == BACKGROUND).all() and not second[STROKES].any()


@pytest.mark.parametrize(("subfile_type", "page_count"), [(1, 1), (0, 2)])
def test_pyramid_level_is_dropped_if_tagged_and_otherwise_covered(tmp_path, subfile_type, page_count):
    level = Image.fromarray(SUBTITLED).reduce(8)
    level.encoderinfo = {"tiffinfo": {254: subfile_type}}
    Image.fromarray(SUBTITLED).save(tmp_path / "a.tif", save_all=True, append_images=[level])
    redact(tmp_path / "a.tif", tmp_path / "b.tif", BrightTextDetector())
    pages = [page.pixels for page in read_frames(tmp_path / "b.tif")]
    assert len(pages) == page_count
    assert all(page[len(page) * 98 // 120, page.shape[1] // 2].max() == 0 for page in pages)


@pytest.mark.parametrize(("threshold", "is_covered"), [(None, True), (0.8, False)])
def test_default_threshold_is_lowered_and_an_explicit_one_is_used(threshold, is_covered):
    detector = BrightTextDetector()
    detector.threshold = 0.9
    (frame,) = redacted(create_frames([SUBTITLED]), detector, threshold=threshold)
    assert frame.pixels[STROKES].any() != is_covered
    assert detector.threshold == 0.9


def test_line_that_is_detected_only_after_augmentation_is_covered_within_its_zone():
    dim = draw_frame("Hello there", opacity=0.6)
    assert dim.min(2).max() <= 200
    assert not next(redacted(create_frames([dim]), BrightTextDetector())).pixels[STROKES].any()
    assert (
        next(redacted(create_frames([dim]), BrightTextDetector(), zones=Zones(exclude=[(0, 0.5, 1, 1)]))).pixels == dim
    ).all()


def test_regions_are_covered_without_text():
    expected = BACKGROUND.copy()
    expected[:30, 160:] = 0
    results = list(redacted(create_frames([BACKGROUND] * 6), BrightTextDetector(), regions=[(0.5, 0, 1, 0.25)]))
    assert len(results) == 6 and all((frame.pixels == expected).all() for frame in results)
    with pytest.raises(ValueError, match="region"):
        redacted([], BrightTextDetector(), regions=[(10, 10, 200, 50)])


@needs_tesseract
def test_match_covers_only_matching_lines_including_fades_and_single_frames(tmp_path):
    title, number, flash = ("Contact us", 160, 20), ("Call 555 0142", 160, 98), ("PIN 9731", 160, 60)
    is_title, is_number, is_flash = (get_strokes(draw_frame(text)) for text in (title, number, flash))
    clip = [draw_frame(title, number, opacity=opacity) for opacity in (0.3, 0.6, *[1] * 20)]
    clip[12] = draw_frame(title, number, flash)
    redact(
        write_clip(tmp_path / "a.mp4", clip),
        tmp_path / "b.mp4",
        BrightTextDetector(),
        match=r"\d{4}",
        recognizer=Tesseract(),
    )
    results = [frame.pixels for frame in read_frames(tmp_path / "b.mp4")]
    assert all(pixels[is_number].max() < 30 and pixels[is_title].mean() > 60 for pixels in results)
    assert results[12][is_flash].max() < 30


def test_one_matching_reading_covers_the_entire_track(tmp_path):
    def recognize_last_crop(crops):
        return [Reading("Hel1o", 0.5)] * (len(crops) - 1) + [Reading("Hello", 0.9)]

    source = write_clip(tmp_path / "a.mp4", [SUBTITLED] * 40)
    redact(source, tmp_path / "b.mp4", BrightTextDetector(), match="Hello", recognizer=recognize_last_crop)
    assert [frame.pixels[STROKES].max() < 30 for frame in read_frames(tmp_path / "b.mp4")] == [True] * 40


def test_match_covers_a_line_in_an_unsupported_script(tmp_path):
    Image.fromarray(SUBTITLED).save(tmp_path / "a.png")
    for reading, is_covered in ((Reading.from_script("Arabic"), True), (Reading("Hello", 0.9), False)):
        redact(
            tmp_path / "a.png",
            tmp_path / "b.png",
            BrightTextDetector(),
            match=r"\d",
            recognizer=lambda _, r=reading: [r],
        )
        assert read_image(tmp_path / "b.png")[STROKES].any() != is_covered


def test_pretrained_detector_covers_the_single_digits_of_a_table():
    image = Image.new("RGB", (480, 260), "white")
    for row in range(6):
        for x, text in ((20, f"Warehouse {'ABCDEF'[row]}"), (220, str(row + 2)), (330, f"{137 * row + 115}.50")):
            ImageDraw.Draw(image).text((x, 16 + 28 * row), text, "black", ImageFont.load_default(15))
    pixels = np.array(image)
    (frame,) = redacted(create_frames([pixels]), TextDetector.pretrained())
    assert not frame.pixels[pixels.max(2) < 160].any()
    assert frame.pixels[215:].all()


def test_command_writes_a_directory_with_writable_suffixes(tmp_path, request):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/photo.heic").write_bytes((request.path.parents[1] / "media/tiled.heic").read_bytes())
    write_clip(tmp_path / "in/clip.avi", [SUBTITLED] * 3)
    assert main(["redact", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--region", "0,0,1,0.5", "--quiet"]) == 0
    assert read_image(tmp_path / "out/photo.heic.jpg")[:56].max() < 10
    assert next(read_frames(tmp_path / "out/clip.avi.mkv")).pixels[STROKES].max() < 30
