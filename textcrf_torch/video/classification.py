"""The kind of each line, decided over the whole video.

Motion identifies tickers and most scene text. Every other line gets a score, the sum of the evidence that it is a
subtitle, and is one unless the sum is negative: with no evidence either way, a line is kept. The evidence comes from

1. the line itself: its text, position, size and duration (`score_line`);
2. the lines displayed with it: pages, tables and panels (`score_layout`);
3. its series, the lines in the same band at any time: subtitles are replaced by different texts, while a
   logo repeats one text and a clock changes only digits (`score_series`);
4. the video's other subtitles, once 1 to 3 have identified them (`score_context`).

The weights are log-odds, set by judgment and checked on generated and real clips.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from textcrf_torch.ocr.reading import get_character_confidences
from textcrf_torch.video.boxes import compute_height, compute_length, is_horizontal, is_row_neighbor, is_stacked_pair
from textcrf_torch.video.events import SYNC_TOLERANCE, Kind
from textcrf_torch.video.segments import Segment
from textcrf_torch.video.series import Series, group_series, is_aligned, is_same_style

_PRIOR = 1.0
_SENTENCE = 2.0
_CENTERED = 1.5
_OFF_CENTER = -1.5
_PERIPHERAL = -2.0
_NUMERIC = -2.0
_DARK_TEXT = -1.0
_EXTREME_SIZE = -3.0
_BRIEF = -1.5
_UNCERTAIN_TEXT = -1.5
_JITTER = -3.0
_PER_DOUBLED_DURATION = -1.5
_PERMANENT = -2.0
_WATERMARK = -3.0
_PAGE = -7.0
_TABLE = -6.0
_PANEL = -4.5
_PER_DOUBLED_TEXT_COUNT = 1.25
_COUNTER = -4.0
_TICKER_BAND = -7.0
_PER_OUTLASTED_CUE = -2.0
_SAME_STYLE = 1.0
_OTHER_STYLE = -3.0

_MAX_READING_SECONDS = 7.0  # The longest cue that subtitling guidelines allow.
_MIN_PAGE_ROW_COUNT = 5  # Roll-up and bilingual captions have up to four rows.
_MIN_CELL_GAP = 2.0  # Line heights. The phrases of one subtitle are closer.
_MAX_ROLL_UP_DISTANCE = 6.0  # Line heights.
_MAX_VERTICAL_SCROLL_DRIFT = 0.15  # Line heights of horizontal motion.
_MIN_SURE_SCORE = 3.0
_MIN_CERTAIN_CONFIDENCE = 0.8

_TIME_OF_DAY = re.compile(r"\d[:.]\d\d")
_SENTENCE_END = re.compile(r"\w[.?!,…。？！，؟]+[\"'”’»」』)♪ ]*$")
# Scripts without word spaces: Thai, kana and Han. Two characters count as one word.
_UNSPACED_CHARACTER = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


class VideoLayout(NamedTuple):
    """The frame size in pixels, the seconds that were read, and whether the user chose the zones of the subtitles."""

    width: int
    height: int
    start: float
    end: float
    has_include_zones: bool = False


def classify_segments(segments: Sequence[Segment], layout: VideoLayout) -> list[Kind]:
    """Return the kind of each of a video's merged `segments`, which are in order of start."""
    lines = [segment for segment in segments if not segment.is_ticker and not is_scene_text(segment)]
    tickers = [segment for segment in segments if segment.is_ticker]
    neighbors = find_neighbors(sorted(lines + tickers, key=lambda segment: segment.start))
    all_series = group_series(lines)

    scores = {line: score_line(line, layout) for line in lines}
    for line, score in score_layout(lines, neighbors).items():
        scores[line] += score
    for line in _find_scrolling_page_lines(segments, layout):
        scores[line] += _PAGE
    for series in all_series:
        for line, score in score_series(series, tickers, layout).items():
            scores[line] += score
    for line, score in score_context(all_series, scores, neighbors, layout).items():
        scores[line] += score
    for series in all_series:
        scores.update(smooth_scores(series, scores))

    def get_kind(segment: Segment) -> Kind:
        if segment not in scores:
            return "ticker" if segment.is_ticker else "scene"
        # The rows of one cue follow the row with the most evidence, unless their score is conclusive.
        rows = [other for other in neighbors[segment] if other in scores and _is_cue_neighbor(segment, other)]
        score = scores[segment]
        if score >= _MIN_SURE_SCORE or score + max((scores[other] for other in rows), default=0) >= 0:
            return "subtitle"
        return "scene" if _is_jittering(segment) else "graphic"

    return [get_kind(segment) for segment in segments]


def is_scene_text(segment: Segment) -> bool:
    """Whether a line is rotated, or keeps moving other than as roll-up captions do."""
    if not is_horizontal(segment.quad):
        return True
    distance_x, distance_y = _measure_motion(segment)
    is_rolling_up = (
        distance_x < _MAX_VERTICAL_SCROLL_DRIFT and distance_y < _MAX_ROLL_UP_DISTANCE and segment.move_fraction < 0.6
    )
    return _is_jittering(segment) and max(distance_x, distance_y) > 1 and not is_rolling_up


def score_sentence(text: str) -> float:
    """Return how much `text` reads as speech rather than as a label, from 0 to 1."""
    letter_count = sum(map(str.isalpha, text))
    words = [word for word in _UNSPACED_CHARACTER.sub(" ", text).split() if any(map(str.isalpha, word))]
    word_count = len(words) + len(_UNSPACED_CHARACTER.findall(text)) / 2
    if letter_count > sum(map(str.isdigit, text)) and _SENTENCE_END.search(text):
        return 1.0
    is_title = text.isupper() or (len(words) > 1 and text.istitle())
    return min(max(word_count - 1, 0) / 2, 1) * (0.6 if is_title else 1)


def score_line(line: Segment, layout: VideoLayout) -> float:
    """Return the evidence from a line's text, position, size and duration."""
    text = line.reading.text
    height = compute_height(line.quad)
    sentence = _score_line_sentence(line)
    digit_fraction = sum(map(str.isdigit, text)) / max(sum(map(str.isalnum, text)), 1)
    is_numeric = digit_fraction >= 0.5 or (sentence < 1 and bool(_TIME_OF_DAY.search(text)))
    is_extreme = not 0.018 * min(layout.width, layout.height) < height < 0.15 * max(layout.width, layout.height)
    return (
        _PRIOR
        + _SENTENCE * sentence
        + _score_position(line, layout)
        + _NUMERIC * is_numeric
        + _DARK_TEXT * (line.style.polarity < 0)
        + _EXTREME_SIZE * is_extreme
        + _BRIEF * (line.duration < 0.4)
        + _UNCERTAIN_TEXT * _is_uncertain(line)
        + _JITTER * (_is_jittering(line) and _measure_motion(line)[0] >= _MAX_VERTICAL_SCROLL_DRIFT)
        + _PER_DOUBLED_DURATION * max(math.log2(line.duration / _MAX_READING_SECONDS), 0)
    )


def find_neighbors(segments: Sequence[Segment]) -> dict[Segment, list[Segment]]:
    """Return for each segment the simultaneous ones in its row or close above or below. They are in order of start."""
    neighbors: dict[Segment, list[Segment]] = {segment: [] for segment in segments}
    visible: list[Segment] = []
    for segment in segments:
        visible = [other for other in visible if other.end > segment.start + 0.1]
        for other in visible:
            if is_row_neighbor(segment.box, other.box, math.inf) or is_stacked_pair(segment.box, other.box, 2.5):
                neighbors[segment].append(other)
                neighbors[other].append(segment)
        visible.append(segment)
    return neighbors


def score_layout(lines: Sequence[Segment], neighbors: dict[Segment, list[Segment]]) -> dict[Segment, float]:
    """Return the evidence against the lines of a page, such as a slide, and against the cells of a table row."""
    blocks = DisjointSet(lines)
    for line in lines:
        for other in neighbors[line]:
            if other in blocks and abs(line.end - other.end) <= SYNC_TOLERANCE:
                blocks.merge(line, other)
    scores = {}
    for block in blocks.subsets():
        boxes = sorted(line.box for line in block)
        row_count = 0
        bottom = -math.inf
        for box in sorted(boxes, key=lambda box: box[3]):
            if (box[1] + box[3]) / 2 > bottom:
                row_count += 1
                bottom = box[3]
        for line in block:
            row = [box for box in boxes if is_row_neighbor(line.box, box, math.inf)]
            gap_count = sum(not is_row_neighbor(a, b, _MIN_CELL_GAP) for a, b in pairwise(row))
            scores[line] = _PAGE if row_count >= _MIN_PAGE_ROW_COUNT else _TABLE * (gap_count >= 2)
    return scores


def score_series(series: Series, tickers: Sequence[Segment], layout: VideoLayout) -> dict[Segment, float]:
    """Return the evidence from the turnover of texts in a series, for each of its lines."""
    first = series.lines[0]
    is_ticker_band = any(is_row_neighbor(first.box, ticker.box) and is_same_style(first, ticker) for ticker in tickers)
    turnover = _PER_DOUBLED_TEXT_COUNT * min(math.log2(len(series.texts)), 2)
    scores = {}
    for repeats in series.texts:
        numbers = {"".join(filter(str.isdigit, line.reading.text)) for line in repeats}
        is_permanent = sum(line.duration for line in repeats) > 0.9 * (layout.end - layout.start)
        for line in repeats:
            is_label = _score_line_sentence(line) < 1
            is_watermark = len(series.texts) == 1 and len(repeats) > 1 and _score_position(line, layout) == _PERIPHERAL
            is_counter = len(numbers) >= (2 if _TIME_OF_DAY.search(line.reading.text) else 4)
            scores[line] = (
                turnover
                + _TICKER_BAND * is_ticker_band
                + _COUNTER * (is_label and is_counter)
                + _WATERMARK * (is_watermark and not _SENTENCE_END.search(line.reading.text))
                + _PERMANENT * (is_label and is_permanent)
            )
    return scores


def score_context(
    all_series: Sequence[Series],
    scores: dict[Segment, float],
    neighbors: dict[Segment, list[Segment]],
    layout: VideoLayout,
) -> dict[Segment, float]:
    """Return the evidence from comparing each line with the clear subtitles and graphics among `scores`."""
    panel_scores = {line: _PANEL * _is_in_panel(line, neighbors[line], scores) for line in scores}
    sure_lines = {line for line in scores if scores[line] + panel_scores[line] >= _MIN_SURE_SCORE}
    cues = sorted(sure_lines, key=lambda line: line.start)
    main_series = [
        series for series in all_series if sum(any(line in sure_lines for line in text) for text in series.texts) > 1
    ]
    context = {}
    for series in all_series:
        style_score = (
            0 if not main_series or series in main_series else _score_style(series.representative, main_series)
        )
        for line in series.lines:
            cue_count = len(list(islice(_iter_outlasted_cues(line, cues), 4)))
            is_permanent = line.duration > 0.9 * (layout.end - layout.start)
            outlast_score = _PER_OUTLASTED_CUE * (2.5 * cue_count if is_permanent else max(cue_count - 1, 0))
            context[line] = panel_scores[line] + outlast_score + style_score
    return context


def smooth_scores(series: Series, scores: dict[Segment, float]) -> dict[Segment, float]:
    """Move scores toward the series' median: up for a short or numeric cue, and down only for an uncertain text."""
    series_score = median(scores[line] for line in series.lines)
    if series_score < 0:
        return {line: min(scores[line], series_score) for line in series.lines if _is_uncertain(line)}
    if len(series.texts) > 1:
        return {line: max(scores[line], (scores[line] + series_score) / 2) for line in series.lines}
    return {}


def _find_scrolling_page_lines(segments: Sequence[Segment], layout: VideoLayout) -> Iterator[Segment]:
    """Yield the lines of a scrolling page that were at rest, or tracked too briefly to count as scene text."""
    scrolling: list[Segment] = []
    for segment in segments:
        scrolling = [other for other in scrolling if other.end > segment.start]
        if is_scene_text(segment):
            if is_horizontal(segment.quad) and _measure_motion(segment)[0] < _MAX_VERTICAL_SCROLL_DRIFT:
                scrolling.append(segment)
            continue
        is_in_page = sum(is_same_style(segment, other) for other in scrolling) >= _MIN_PAGE_ROW_COUNT
        if is_in_page and not segment.is_ticker and _score_position(segment, layout) != _CENTERED:
            yield segment


def _is_uncertain(line: Segment) -> bool:
    return bool(line.reading.text) and fmean(get_character_confidences(line.reading)) < _MIN_CERTAIN_CONFIDENCE


def _score_style(line: Segment, main_series: Sequence[Series]) -> float:
    """A cue that is moved from the usual band keeps its style, and its alignment unless it is a speaker's sentence."""
    is_sentence = bool(_SENTENCE_END.search(line.reading.text))
    for main in main_series:
        if is_same_style(line, main.representative) and (is_sentence or is_aligned(line, main.representative)):
            return _SAME_STYLE
    return _OTHER_STYLE * (1 - _score_line_sentence(line) / 2)


def _score_line_sentence(line: Segment) -> float:
    """A line that cannot be read is judged by its length."""
    if line.reading.text:
        return score_sentence(line.reading.text)
    return min(compute_length(line.quad) / compute_height(line.quad) / 10, 1)


def _score_position(line: Segment, layout: VideoLayout) -> float:
    left, top, right, _ = line.box
    if layout.has_include_zones or abs(left + right - layout.width) / 2 < 0.025 * layout.width:
        return _CENTERED
    if right < 0.35 * layout.width or left > 0.65 * layout.width:
        return _PERIPHERAL
    return 0.0 if top > 0.6 * layout.height else _OFF_CENTER


def _measure_motion(segment: Segment) -> tuple[float, float]:
    """Return the range of the line's positions in x and in y, in line heights."""
    corners = np.array([position.quad[0] for position in segment.positions])
    distance_x, distance_y = np.ptp(corners, axis=0) / compute_height(segment.quad)
    return distance_x, distance_y


def _is_jittering(segment: Segment) -> bool:
    return len(segment.positions) > 2 and segment.move_fraction > 0.3


def _is_synchronized(first: Segment, second: Segment) -> bool:
    return max(abs(first.start - second.start), abs(first.end - second.end)) <= SYNC_TOLERANCE


def _is_cue_neighbor(first: Segment, second: Segment) -> bool:
    is_adjacent = is_stacked_pair(first.box, second.box, 1.5) or is_row_neighbor(first.box, second.box, _MIN_CELL_GAP)
    return is_adjacent and _is_synchronized(first, second)


def _is_in_panel(line: Segment, neighbors: Sequence[Segment], scores: dict[Segment, float]) -> bool:
    """Whether the line is on an opaque panel next to a ticker, or to a graphic with different timing."""
    return line.style.has_panel and any(
        other.style.has_panel
        and scores.get(other, -1) < 0
        and (other.is_ticker or not _is_synchronized(line, other))
        and (is_row_neighbor(line.box, other.box, 4) or is_stacked_pair(line.box, other.box, 1))
        for other in neighbors
    )


def _iter_outlasted_cues(line: Segment, cues: Sequence[Segment]) -> Iterator[Segment]:
    """Yield one line of each much shorter cue that comes and goes while `line` is displayed."""
    previous_end = -math.inf
    for index in range(bisect_left(cues, line.start - SYNC_TOLERANCE, key=lambda cue: cue.start), len(cues)):
        cue = cues[index]
        if cue.start >= line.end:
            return
        is_inside = cue.end <= line.end + SYNC_TOLERANCE and cue.duration < 0.7 * line.duration
        if is_inside and cue.start > previous_end - SYNC_TOLERANCE:
            previous_end = cue.end
            yield cue
