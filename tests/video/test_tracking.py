"""The tracker, and each of its steps alone."""

import weakref

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.helpers import FONT, BrightTextDetector, create_frames, draw_frame
from tests.video.builders import make_quad
from textcrf_torch.image_detection import detect_lines
from textcrf_torch.video import Frame, TrackerConfig
from textcrf_torch.video.association import SampleDetections
from textcrf_torch.video.frame_buffer import find_last_visible_frame
from textcrf_torch.video.motion import estimate_motion, estimate_page_step
from textcrf_torch.video.sampling import mark_samples, sample_frames
from textcrf_torch.video.template import ZERO_SHIFT
from textcrf_torch.video.track import Track
from textcrf_torch.video.tracking import (
    extend_trailing_edge,
    has_gained_strokes,
    is_region_unchanged,
    measure_mutual_loss,
    track_lines,
)

CONFIG = TrackerConfig()
BLANK = draw_frame()
HELLO = draw_frame("Hello there")


def track_spans(video, detector=None, config=CONFIG):
    """Return the first frame and the frame after the last of each track."""
    tracked = track_lines(sample_frames(video, detector or BrightTextDetector(), config=config), config)
    tracks = dict.fromkeys(track for _, visible in tracked for track in visible)
    return [(track.first_frame, track.last_frame + 1) for track in tracks if not track.is_absorbed]


def start_tracks(frame):
    (lines,) = detect_lines(BrightTextDetector(), [frame.pixels])
    return [Track(frame, *item, 1.0) for item in SampleDetections(frame, lines, [], CONFIG).iter_unassigned()]


def make_samples(*images):
    return create_frames(images, fps=5)


def draw_left_aligned(text):
    return draw_frame((text, 20 + FONT.getlength(text) / 2, 60))


@pytest.mark.parametrize("seed", range(6))
def test_first_and_last_frames_are_exact_between_samples(seed):
    rng = np.random.default_rng(seed)
    images, expected = [], []
    for text in rng.permutation(["Room 18", "Room 13", "Room 1", "Room 11", "Somewhere else"]):
        images += [BLANK] * rng.choice([0, 0, 1, 7])
        frame_count = int(rng.integers(10, 20))
        expected.append((len(images), len(images) + frame_count))
        images += [draw_frame(str(text))] * frame_count
    assert track_spans(create_frames(images)) == expected


def test_a_track_survives_cuts_fades_a_dropped_frame_and_missed_detections():
    opacities = [0, 0, 0, 0.25, 0.5, 0.75, *[1] * 40, 0.75, 0.5, 0.25, 0, 0]
    images = [draw_frame("Hello there", seed=i // 9, opacity=opacity) for i, opacity in enumerate(opacities)]
    images[29] = draw_frame(seed=3)
    assert track_spans(create_frames(images), BrightTextDetector(missed_frames={0, 1, 6})) == [(3, 49)]


@pytest.mark.parametrize(("max_gap_seconds", "expected"), [(0.1, [(0, 16), (19, 34)]), (0.2, [(0, 34)])])
def test_a_gap_longer_than_max_gap_seconds_ends_a_track(max_gap_seconds, expected):
    video = create_frames([HELLO] * 16 + [BLANK] * 3 + [HELLO] * 15)
    assert track_spans(video, config=TrackerConfig(max_gap_seconds=max_gap_seconds)) == expected


def test_a_long_frame_of_a_variable_rate_video_is_a_track():
    video = [Frame(0, 0, 0.04, BLANK), Frame(1, 0.04, 7, HELLO), Frame(2, 7, 9, BLANK), Frame(3, 9, 12, HELLO)]
    assert track_spans(video) == [(1, 2), (3, 4)]


def test_a_line_that_is_typed_is_one_track():
    assert track_spans(create_frames([draw_left_aligned("Breaking news today"[: 4 + i]) for i in range(40)])) == [
        (0, 40)
    ]


def test_buffered_frames_stay_within_the_byte_budget():
    config = TrackerConfig(max_buffer_bytes=9 * HELLO.nbytes)
    live_frames = weakref.WeakSet()
    counts = []

    def generate_samples():
        video = create_frames([BLANK] * 7 + [HELLO] * 76 + [BLANK] * 17, fps=100)
        for sample in sample_frames(video, BrightTextDetector(), config=config):
            frame = sample.frame.with_pixels(sample.frame.pixels)
            live_frames.add(frame)
            counts.append(len(live_frames))
            yield sample._replace(frame=frame)

    is_visible = [bool(tracks) for _, tracks in track_lines(generate_samples(), config)]
    assert is_visible == [7 <= number < 83 for number in range(100)]
    assert max(counts) <= 9 + 1  # The consumer holds one more.


def test_frames_between_samples_are_not_converted_to_rgb():
    converted = []

    class DeferredImage:
        shape = HELLO.shape

        def __init__(self, number):
            self.number = number
            self.pixels = HELLO if 7 <= number < 23 else BLANK

        def to_rgb(self):
            converted.append(self.number)
            return self.pixels

        def get_luma(self):
            return np.array(Image.fromarray(self.pixels).convert("L"))

    assert track_spans([Frame(i, i / 25, (i + 1) / 25, DeferredImage(i)) for i in range(30)]) == [(7, 23)]
    assert converted == list(range(0, 30, 5))


def test_samples_follow_the_rate_and_the_interval_budget():
    def get_numbers(max_interval_bytes):
        marked = mark_samples(create_frames([BLANK] * 11), 5, max_interval_bytes)
        return [frame.number for frame, sampled in marked if sampled]

    assert get_numbers(2**30) == [0, 5, 10]
    assert get_numbers(3 * BLANK.nbytes) == [0, 3, 5, 8, 10]


@pytest.mark.parametrize(("pattern", "expected"), [("1110000", 2), ("1100110", 5), ("1100011", 1), ("1000000", 0)])
def test_the_last_visible_frame_ignores_short_gaps(pattern, expected):
    last = find_last_visible_frame(create_frames([BLANK] * 7), lambda frame: pattern[frame.number] == "1", 0.1)
    assert last.number == expected


@pytest.mark.parametrize(
    ("image", "is_present", "is_intact"),
    [
        (draw_frame("Gate 18", seed=4), True, True),
        (draw_frame("Gate 18", opacity=0.3), True, True),
        (draw_frame("Gate 13"), True, False),
        (draw_frame("Other words"), False, False),
        (BLANK, False, False),
    ],
    ids=["cut", "fade", "digit", "text", "blank"],
)
def test_template_match_ignores_background_and_contrast(image, is_present, is_intact):
    first, second = make_samples(draw_frame("Gate 18"), image)
    (track,) = start_tracks(first)
    assert track.match(second)[-2:] == (is_present, is_intact)


@pytest.mark.parametrize(("last_x", "is_continuous"), [(146, False), (132, True)])
def test_motion_is_a_jump_or_continuous(last_x, is_continuous):
    first, second, third = make_samples(*(draw_frame(("Hello there", x, 60)) for x in (160, 146, last_x)))
    (track,) = start_tracks(first)
    motion = estimate_motion(track, second, third, None, CONFIG)
    assert (motion.step.tolist(), motion.is_continuous) == ([-14, 0], is_continuous)
    assert estimate_motion(track, *make_samples(BLANK, BLANK, BLANK)[1:], None, CONFIG) is None


def test_page_step_exceeds_the_search_radius():
    rng = np.random.default_rng(0)
    page = Image.new("RGB", (320, 600))
    for row in range(20):
        ImageDraw.Draw(page).text((20, 30 * row), "".join(rng.choice(list("abdeghkmnprs"), 16)), "white", FONT)
    first, second = make_samples(np.array(page)[:360], np.array(page)[150:510])
    assert estimate_page_step(start_tracks(first), second, CONFIG).tolist() == [0, -150]
    assert estimate_page_step(start_tracks(first), make_samples(first.pixels, 0 * first.pixels)[1], CONFIG) is None


@pytest.mark.parametrize(("text", "has_changed"), [("Room 1", False), ("Room 11", True)])
def test_gained_strokes_are_found_against_the_keyframe(text, has_changed):
    first, second = make_samples(draw_left_aligned("Room 1"), draw_left_aligned(text))
    (track,), (new,) = start_tracks(first), start_tracks(second)
    assert has_gained_strokes(track, track.last_keyframe, new.template, ZERO_SHIFT, 1.0, CONFIG) == has_changed
    assert is_region_unchanged(track, second, new.quad, ZERO_SHIFT, CONFIG) != has_changed


@pytest.mark.parametrize(("text", "is_replaced"), [("the blue box", False), ("the glue box", True)])
def test_mutual_loss_separates_a_new_letter_from_a_new_background(text, is_replaced):
    first, second = make_samples(draw_frame("the blue box"), draw_frame(text, seed=5))
    (track,), (new,) = start_tracks(first), start_tracks(second)
    assert (measure_mutual_loss(track, new.template, second) > 0.25) == is_replaced


def test_a_scrolling_quad_keeps_its_trailing_edge():
    detected, predicted = make_quad(50, 0, 100, 10), make_quad(20, 0, 200, 10)
    assert (extend_trailing_edge(detected, predicted, np.array([-5, 0])) == make_quad(50, 0, 170, 10)).all()
    assert (extend_trailing_edge(detected, predicted, np.array([5, 0])) == make_quad(20, 0, 130, 10)).all()


def test_config_errors_name_the_setting():
    with pytest.raises(ValueError, match="fade_ratio > 0; got -1"):
        TrackerConfig(fade_ratio=-1)
