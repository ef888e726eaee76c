"""`extract` from frames to events."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.helpers import FONT, BrightTextDetector, create_frames, draw_frame, write_clip
from tests.video.builders import make_segment, read_nothing
from textcrf_torch import TextDetector
from textcrf_torch.ocr import Reading
from textcrf_torch.video import Frame, Zones, cues, extract
from textcrf_torch.video.classification import VideoLayout
from textcrf_torch.video.extraction import build_events

BLANK = draw_frame()
SENTENCES = ["The ferry leaves at dawn", "Fresh bread is sold here", "Nobody expected snow", "Our train was held"]


def extract_texts(images, detector=None):
    return [event.text for event in extract(create_frames(images), detector or BrightTextDetector())]


def test_real_detector_gives_cues_without_the_logo(tmp_path):
    logo = ("NEWS", 280, 14)
    texts = [[]] * 10 + [["Please close the gate"]] * 20 + [["We leave at noon"]] * 20 + [[]] * 10
    images = [draw_frame(logo, *rows, seed=index // 17) for index, rows in enumerate(texts)]
    events = list(extract(write_clip(tmp_path / "a.mp4", images), TextDetector.pretrained()))
    assert cues(events) == [(0.4, 1.2, ["Please close the gate"]), (1.2, 2.0, ["We leave at noon"])]
    assert [(event.text, event.kind) for event in events if event.kind != "subtitle"] == [("NEWS", "graphic")]


def test_times_and_texts_survive_compression(tmp_path):
    images = [BLANK] * 10 + [draw_frame("Gate 12")] * 10 + [draw_frame("Gate 13")] * 13 + [BLANK] * 5
    events = extract(write_clip(tmp_path / "a.mp4", images), BrightTextDetector())
    assert [(event.start, event.end, event.text, event.kind) for event in events] == [
        (0.4, 0.8, "Gate 12", "subtitle"),
        (0.8, 1.32, "Gate 13", "subtitle"),
    ]


def test_every_roll_up_line_is_one_subtitle():
    images = []
    for index, sentence in enumerate(SENTENCES):
        images += [draw_frame(sentence, *[(SENTENCES[index - 1], 160, 72)] * (index > 0))] * 20
    result = cues(extract(create_frames(images), BrightTextDetector()))
    assert [cue.lines for cue in result] == [[sentence] for sentence in SENTENCES]
    assert [(cue.start, cue.end) for cue in result] == [(0, 1.6), (0.8, 2.4), (1.6, 3.2), (2.4, 3.2)]


@pytest.mark.parametrize(("step", "frames_per_step"), [(2, 1), (84, 5)], ids=["smooth", "three-row jumps"])
def test_every_line_of_a_scrolling_page_is_one_event(step, frames_per_step):
    subjects = ["Farmers", "Children", "Wild horses", "Several boats"]
    lines = [f"{subject} {predicate}" for predicate in ("came back", "went north", "are gone") for subject in subjects]
    page = Image.new("RGB", (320, 28 * len(lines) + 600))
    for index, line in enumerate(lines):
        ImageDraw.Draw(page).text((20, 282 + 28 * index), line, "white", FONT)
    tops = range(0, page.height - 280, step)
    texts = extract_texts([np.array(page)[top : top + 280] for top in tops for _ in range(frames_per_step)])
    assert texts == lines


def test_a_color_wipe_is_one_event():
    white = draw_frame("We sail until morning")
    yellow = np.where((white.min(2) > 150)[..., None], white * np.array([1, 0.85, 0.8]), white).astype(np.uint8)
    images = [np.hstack([yellow[:, :x], white[:, x:]]) for x in range(60, 260, 5)]
    assert extract_texts(images) == ["We sail until morning"]


@pytest.mark.parametrize("speed", [-9, 9])
def test_a_ticker_gives_each_word_once(speed):
    text = "markets rise after rain delays harvest while northern trains resume and local teams prepare for the final "
    text += "match under clear skies near the harbor"
    half_length = round(FONT.getlength(text) / 2)
    centers = range(-half_length, 320 + half_length, 9)[:: np.sign(speed)]
    events = list(extract(create_frames([draw_frame((text, x, 98)) for x in centers]), BrightTextDetector()))
    assert len(events) > 1 and {event.kind for event in events} == {"ticker"}
    assert " ".join(event.text for event in events[:: -np.sign(speed)]) == text
    assert cues(events) == []


def test_a_ticker_stays_separate_from_its_label():
    text = "northern trains resume after the storm"
    images = [draw_frame((text, x, 98)) for x in range(500, -120, -7)]
    for image in images:
        image[:, :62] = draw_frame(("UK", 22, 98))[:, :62]
    events = list(extract(create_frames(images), BrightTextDetector()))
    assert " ".join(event.text for event in events if event.kind == "ticker") == text
    assert [(event.text, event.kind) for event in events if event.kind != "ticker"] == [("UK", "graphic")]


def test_a_label_outlasts_the_detections_that_join_it_to_its_ticker():
    images = [draw_frame(("northern trains resume after the storm", 230 - 3 * max(i - 15, 0), 98)) for i in range(60)]
    for image in images:
        image[:, :44] = draw_frame(("UK", 22, 98))[:, :44]
    for image in images[:15]:
        image[:, 44:56] = BLANK[:, 44:56]
    events = list(extract(create_frames(images), BrightTextDetector(), read_nothing))
    assert [event[:2] for event in events if event.quad[1][0] < 44] == [(0, 2.4)]


@pytest.mark.parametrize("delay", [35, 40, 45])
def test_text_that_is_detected_late_and_then_scrolls_is_one_event(delay):
    images = [draw_frame(("Late and moving", 200 - 3 * max(i - delay, 0), 60)) for i in range(delay + 25)]
    detector = BrightTextDetector(missed_frames=range(delay // 5))
    events = list(extract(create_frames(images), detector, lambda crops: [Reading("x", 1)] * len(crops)))
    assert len(events) == 1 and events[0].end == pytest.approx(len(images) / 25)


def test_stacked_lines_are_one_cue_and_other_kinds_are_omitted():
    rows = [("First line", 160, 76), "and second"]
    images = [draw_frame(("NEWS", 40, 14), ("Shop", 270, 15 + i), *rows * (5 <= i < 25)) for i in range(30)]
    events = list(extract(create_frames(images), BrightTextDetector()))
    assert {event.text: event.kind for event in events if event.kind != "subtitle"} == {
        "NEWS": "graphic",
        "Shop": "scene",
    }
    assert cues(events) == [(0.2, 1.0, ["First line", "and second"])]


def test_text_is_voted_across_frames():
    texts = iter(["Gate 72", "Gote 12", "Gate 12,", "Cate 12", "Gate 1"])
    events = extract(
        create_frames([draw_frame("Gate 12")] * 30),
        BrightTextDetector(),
        lambda crops: [Reading(next(texts), 0.9) for _ in crops],
    )
    assert [event.text for event in events] == ["Gate 12"]


@pytest.mark.parametrize(("top", "expected"), [(320, True), (100, False)])
def test_a_short_uncertain_text_is_legible_only_in_the_row_of_the_subtitles(top, expected):
    segments = [make_segment(0, 2, "Who is there?"), make_segment(2, 4, "Me", top=top)]
    segments[1].readings = [Reading("Me", 0.6)]
    events = build_events(segments, VideoLayout(640, 360, 0, 5), read_nothing, 0)
    assert [event.legible for event in events] == [True, expected]


def test_cues_use_the_container_clock_and_events_the_first_frame():
    video = [Frame(i, i / 25, (i + 1) / 25, draw_frame(*["Hello"] * (i >= 10)), clock_offset=1.5) for i in range(25)]
    events = list(extract(video, BrightTextDetector(), lambda crops: [Reading("Hello", 1)] * len(crops)))
    assert [(event.start, event.end) for event in events] == [(0.4, 1.0)]
    assert cues(events) == [(1.9, 2.5, ["Hello"])]


def test_zones_select_lines():
    video = create_frames([draw_frame(("NEWS", 40, 14))] * 10 + [draw_frame("Hello there")] * 10)
    top_half = [(0, 0, 1, 0.5)]
    for zones, expected_start in ((Zones(include=top_half), 0), (Zones(exclude=top_half), 0.4)):
        assert [event.start for event in extract(video, BrightTextDetector(), read_nothing, zones=zones)] == [
            expected_start
        ]


def test_events_before_a_decoding_error_are_yielded_first():
    def decode_frames():
        yield from create_frames([draw_frame("Hello there")] * 20)
        raise ValueError("truncated")

    events = extract(decode_frames(), BrightTextDetector(), read_nothing)
    assert next(events)[:2] == (0, 0.8)
    with pytest.raises(ValueError, match="truncated"):
        next(events)
