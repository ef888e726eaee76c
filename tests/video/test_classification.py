"""Event kinds, on the layouts of typical videos."""

import pytest

from tests.video.builders import make_quad, make_segment
from textcrf_torch.video.classification import VideoLayout, classify_segments
from textcrf_torch.video.segments import Position, Style

SENTENCES = ["Did you lock the door?", "Yes, and the windows too", "We should wait for them", "That was a long day."]
PANEL = Style(has_panel=True)
YELLOW = Style((255, 230, 40))


def make_dialog(texts=SENTENCES, **options):
    return [make_segment(1 + 2 * index, 2.8 + 2 * index, text, **options) for index, text in enumerate(texts)]


def assert_kinds(subtitles, graphics=(), seconds=10):
    segments = sorted([*subtitles, *graphics], key=lambda segment: segment.start)
    kinds = classify_segments(segments, VideoLayout(640, 360, 0, seconds))
    actual = [(segment.reading.text, kind) for segment, kind in zip(segments, kinds, strict=True)]
    assert actual == [(item.reading.text, "graphic" if item in graphics else "subtitle") for item in segments]


@pytest.mark.parametrize("left", [None, 20, 380])
@pytest.mark.parametrize("top", [20, 170, 320])
@pytest.mark.parametrize(
    "texts", [SENTENCES, ["Okay", "Wait for the others", "42", "Go"], ["你好", "我们回家吧", "好", "再见"]]
)
def test_a_series_of_texts_is_subtitles_anywhere(left, top, texts):
    assert_kinds(make_dialog(texts, left=left, top=top))


@pytest.mark.parametrize(
    ("segment", "seconds"),
    [
        (make_segment(1, 2, "We meet at 10:30 by the gate.", 40), 3),
        (make_segment(1, 2, "That will be $4.50 for the tea", 40, top=30), 3),
        (make_segment(1, 2, "Not yet.", 20), 3),
        (make_segment(1, 21, "Hold this position and breathe", 100), 22),
        (make_segment(0, 30, "This is how the bottles are sorted."), 30),
        (make_segment(1, 2, "Try this", top=150, height=70), 3),
    ],
)
def test_a_single_line_is_kept_when_evidence_is_weak(segment, seconds):
    assert_kinds([segment], seconds=seconds)


def test_similar_short_sentences_at_the_side_are_kept():
    assert_kinds(make_dialog(["Why not?", "Why now?"], left=20))


def test_a_short_second_row_follows_its_first():
    assert_kinds([make_segment(1, 3, "We packed the tents and drove", 20, top=296), make_segment(1, 3, "home", 20)])


def test_a_second_speaker_in_another_style_is_kept():
    assert_kinds([*make_dialog(), make_segment(2, 5, "Only if we leave before dark.", top=30, style=YELLOW)])


@pytest.mark.parametrize("cue_count", [1, 4])
@pytest.mark.parametrize(("text", "left"), [("METRO", 560), ("METRO", None), ("A day on the northern coast", None)])
def test_logos_and_titles_outlast_subtitles(text, left, cue_count):
    assert_kinds(make_dialog()[:cue_count], [make_segment(0, 10, text, left, top=20)])


@pytest.mark.parametrize("pattern", ["18:42:0{}", "NOR 1 - 0 SWE 67:1{}", "Speed 8{}"])
@pytest.mark.parametrize("left", [None, 20])
def test_clocks_and_counters_are_graphics(pattern, left):
    ticks = [make_segment(second, second + 1, pattern.format(second), left, top=20) for second in range(10)]
    assert_kinds([], ticks)
    assert_kinds(make_dialog(), ticks)


def test_an_intermittently_read_watermark_is_a_graphic():
    texts = ["studio north tv", "dio north", "studio nonh"]
    assert_kinds(make_dialog(), [make_segment(3 * i, 3 * i + 1, text, 20, top=20) for i, text in enumerate(texts)])


def test_a_label_in_another_style_is_a_graphic():
    assert_kinds(make_dialog(), [make_segment(3, 5, "EXIT", top=100, height=40, style=YELLOW)])


def test_slides_are_graphics_and_their_subtitles_are_not():
    slides = [
        make_segment(5 * page, 5 * page + 5, SENTENCES[(row + page) % 4], 60, top=30 + 34 * row)
        for page in range(2)
        for row in range(6)
    ]
    assert_kinds(make_dialog(), slides)


def test_table_cells_are_graphics_and_phrases_are_not():
    def make_row(lefts):
        return [make_segment(1, 4, "Shots on goal", left) for left in lefts]

    assert_kinds([], make_row([20, 255, 490]))
    assert_kinds(make_row([105, 255, 405]))


def test_the_labels_of_a_ticker_are_graphics():
    segments = []
    for start, label in ((0, "Football"), (5, "Hockey")):
        segments.append(make_segment(start, start + 5, label, 160, style=PANEL))
        segments.append(make_segment(start, start + 5, SENTENCES[0], 260, style=PANEL, is_ticker=True))
    assert classify_segments(segments, VideoLayout(640, 360, 0, 10)) == ["graphic", "ticker"] * 2


def test_headlines_in_a_panel_are_graphics():
    logo = make_segment(0, 10, "NEWS", 30, style=PANEL)
    assert_kinds([], [logo, *make_dialog(["Storm closes ports", "Markets end higher"], left=100, style=PANEL)])
    assert_kinds(make_dialog(left=100), [logo])


@pytest.mark.parametrize(
    ("step", "move_fraction", "expected"), [((0, -8), 0.4, "subtitle"), ((0, -30), 1, "scene"), ((9, 3), 0.5, "scene")]
)
def test_only_roll_up_motion_is_subtitles(step, move_fraction, expected):
    segment = make_segment(0, 3, SENTENCES[0], move_fraction=move_fraction)
    segment.positions = [Position(i / 5, make_quad(210 + i * step[0], 320 + i * step[1], 220, 20)) for i in range(6)]
    assert classify_segments([segment], VideoLayout(640, 360, 0, 10)) == [expected]
