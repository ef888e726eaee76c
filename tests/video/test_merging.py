"""Voting on readings, and merging segments."""

import random

import pytest

from tests.video.builders import make_quad, make_reading, make_segment
from textcrf_torch.ocr import Reading
from textcrf_torch.video.merging import merge_segments
from textcrf_torch.video.segments import Position
from textcrf_torch.video.voting import vote_readings


def list_merged(*segments):
    return [(segment.start, segment.end, segment.reading.text) for segment in merge_segments(segments)]


@pytest.mark.parametrize("seed", range(20))
def test_vote_recovers_a_text_that_every_reading_gets_wrong(seed):
    rng = random.Random(seed)
    text = "Thick fog covered the northern road"
    readings = []
    for index in range(rng.randrange(3), 35, 7):
        error = rng.choice(["", "#", text[index] + "#"])
        readings.append(make_reading(text[:index] + error + text[index + 1 :]))
    result = vote_readings(readings)
    assert result.text == text and len(result.characters) == len(text)


def test_vote_weighs_confidence_and_reports_disagreement():
    result = vote_readings([make_reading("cot", uncertain="o"), make_reading("cat"), Reading()])
    assert vote_readings([Reading("net", 0.4), Reading("net", 0.4), Reading("not", 0.9)]).text == "not"
    assert result.text == "cat"
    assert result.characters == pytest.approx((0.99, 0.495, 0.99))
    assert vote_readings([]) == vote_readings([Reading()]) == Reading()


def test_vote_keeps_a_script_that_most_readings_name():
    thai = Reading.from_script("Thai")
    assert vote_readings([thai, make_reading("uu"), thai]).script == "Thai"
    assert vote_readings([thai, make_reading("Go"), make_reading("Go")]).text == "Go"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Now move the red marker to the far side", "Now move the tan marker to the far side"),
        ("I know that he was there all night long", "I know that she was there all night long"),
        ("Gate 12", "Gate 13"),
        ("Room 1", "Room 11"),
        ("Really.", "Really?"),
        ("我们明天去北京", "我们今天去北京"),
    ],
)
@pytest.mark.parametrize("left", [None, 40])
def test_different_texts_stay_separate(first, second, left):
    segments = make_segment(0, 0.5, first, left), make_segment(0.5, 1, second, left)
    assert list_merged(*segments) == [(0, 0.5, first), (0.5, 1, second)]


def test_uncertain_digits_stay_separate():
    assert len(list_merged(make_segment(0, 1, "Gate 12", uncertain="2"), make_segment(1, 2, "Gate 13"))) == 2


@pytest.mark.parametrize(("replacement_loss", "event_count"), [(0.05, 1), (0.5, 2)])
def test_replaced_strokes_separate_uncertain_texts(replacement_loss, event_count):
    second = make_segment(1, 2, "the glue box", uncertain="g", replacement_loss=replacement_loss)
    assert len(list_merged(make_segment(0, 1, "the blue box"), second)) == event_count


@pytest.mark.parametrize(("confidence", "replacement_loss", "event_count"), [(0.7, 0, 1), (0.7, 0.5, 2), (0.95, 0, 2)])
def test_a_low_line_confidence_explains_a_difference(confidence, replacement_loss, event_count):
    second = make_segment(1, 2, "the neTthern coast", replacement_loss=replacement_loss)
    second.readings = [second.readings[0]._replace(confidence=confidence)]
    merged = list_merged(make_segment(0, 1, "the northern coast"), second)
    assert len(merged) == event_count and merged[0][2] == "the northern coast"


def test_misreadings_across_backgrounds_are_one_voted_text():
    segments = [
        make_segment(0, 1, "The museum opens a seconcl gallery", uncertain="cl"),
        make_segment(1, 2, "The museum opens a second gallery."),
        make_segment(2.2, 3, "The muzeum opens a second gallery", uncertain="z"),
    ]
    assert list_merged(*segments) == [(0, 3, "The museum opens a second gallery")]


def test_equal_texts_stay_separate_after_a_pause_or_elsewhere():
    assert len(list_merged(make_segment(0, 1, "Hello"), make_segment(1.4, 2, "Hello"))) == 2
    assert len(list_merged(make_segment(0, 1, "Hello"), make_segment(1, 2, "Hello", top=40))) == 2


def test_lines_that_pass_through_one_position_stay_separate():
    segments = [make_segment(start, start + 2, text) for start, text in enumerate(["First of all", "Then comes this"])]
    for segment in segments:
        segment.positions.append(Position(segment.start + 1, make_quad(250, 296, 140, 20)))
    assert list_merged(*segments) == [(0, 2, "First of all"), (1, 3, "Then comes this")]


@pytest.mark.parametrize(("seconds", "event_count"), [(0.4, 1), (2, 2)])
def test_a_part_of_a_line_merges_only_if_it_is_brief(seconds, event_count):
    part, line = make_segment(0, seconds, "We should", 40), make_segment(seconds, 4, "We should wait here", 40)
    merged = list_merged(part, line)
    assert len(merged) == event_count and merged[-1][1:] == (4, "We should wait here")


def test_a_line_whose_end_is_undetected_for_a_while_is_one_event():
    text = "明天早上我们一起去公园"
    segments = [make_segment(2 * i, 2 * i + 2, part, 40) for i, part in enumerate([text[:-1], text, text[:-2], text])]
    assert list_merged(*segments) == [(0, 8, text)]


def test_a_brief_detection_that_is_too_tall_merges():
    line = make_segment(0.6, 1.1, "moon")
    assert list_merged(make_segment(0, 0.6, "noon", top=314, height=32), line) == [(0, 1.1, "moon")]
    assert len(list_merged(make_segment(0, 0.6, "noon"), line)) == 2


def test_a_ticker_includes_its_stationary_start():
    ticker = make_segment(0.5, 4, "Trains resume after the storm", 40, is_ticker=True)
    assert list_merged(make_segment(0, 0.5, "Trains resume af", 40), ticker) == [(0, 4, ticker.reading.text)]
    assert len(list_merged(make_segment(0, 0.5, "Markets close higher", 40), ticker)) == 2


def test_a_brief_misread_copy_of_a_visible_line_is_merged():
    line, copy = make_segment(0, 3, "The harbor opens at dawn"), make_segment(1, 1.2, "Te harbr opéns adawn")
    assert list_merged(line, copy) == [(0, 3, "The harbor opens at dawn")]


def make_garbled_segment(start, end, text, left, **fields):
    segment = make_segment(start, end, text, left, **fields)
    segment.readings = [Reading(text, 0.05, (0.9,) * len(text))]
    return segment


def test_garbled_fragments_join_their_line():
    text = "We left the boat behind the old mill"
    segments = [
        make_garbled_segment(0, 0.3, "We 1eft the hoat bchind the o1d mi11", 40),
        make_garbled_segment(0.3, 0.6, "Wc left thc bo", 40),
        make_garbled_segment(0.4, 0.9, "hinb the olb mill", 230),
        make_garbled_segment(0.7, 1, "Ne left the boat behlnd tho old mil7", 40),
        make_segment(1, 3, text, 40),
        make_garbled_segment(1.5, 2.5, "We lcft thc boal", 40),
        make_segment(3, 3.4, "We left the bcat", 40, is_confirmed=False),
    ]
    assert list_merged(*segments) == [(0, 3.4, text)]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("Take bus 47 to the park", {}),
        ("Nobody was at home then", {}),
        ("Take bus 41 to the dock", {"replacement_loss": 0.6}),
    ],
)
def test_a_brief_doubtful_line_with_other_content_stays_separate(text, fields):
    first = make_segment(0, 2, "Take bus 41 to the park", 40)
    assert len(list_merged(first, make_garbled_segment(2, 2.5, text, 40, **fields))) == 2


def test_a_label_does_not_take_the_text_of_a_brief_line_that_includes_it():
    segments = make_segment(0, 30, "Weather", 40), make_segment(4, 5, "Weather 12:30", 40)
    assert list_merged(*segments) == [(0, 30, "Weather"), (4, 5, "Weather 12:30")]


@pytest.mark.parametrize(("blurred", "event_count"), [("今晚的凤景真美", 1), ("今晚的菜太咸了", 2)])
def test_a_blurred_fade_in_joins_its_line_although_the_strokes_change(blurred, event_count):
    line = make_segment(0.3, 2, "今晚的风景真美", 40, replacement_loss=0.6)
    merged = list_merged(make_garbled_segment(0, 0.3, blurred, 40, is_confirmed=False), line)
    assert len(merged) == event_count and merged[-1][1:] == (2, "今晚的风景真美")
