"""Merging the segments that are one appearance of one text.

The tracker ends a track whenever the pixels may have changed, as they do at a cut behind unoutlined text. Only the
readings show that the text did not. A difference between two readings counts unless the recognizer was unsure of it
and the tracker saw no replaced strokes.
"""

import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache

from textcrf_torch.ocr import Reading
from textcrf_torch.ocr.reading import get_character_confidences
from textcrf_torch.video.boxes import Box, compute_height, compute_length, compute_overlap
from textcrf_torch.video.segments import Position, Segment
from textcrf_torch.video.voting import compute_similarity

_MAX_GAP_SECONDS = 0.3
_MIN_OVERLAP = 0.6
_MIN_CERTAIN_CONFIDENCE = 0.8  # A character below this may be a misreading.
_MIN_SIMILARITY = 0.6  # Texts that are less alike are different, whatever their confidences.
_MAX_TRANSITION_SECONDS = 0.7  # A part of a line that shows alone for longer is a text in itself.
_MAX_REPLACEMENT_LOSS = 0.25  # Changes of background measured up to 0.18, and a replaced letter about 0.5.
_MAX_END_DISTANCE = 0.5  # Line heights.
_MIN_RELIABLE_LINE_CONFIDENCE = 0.9
_MAX_GARBLED_LINE_CONFIDENCE = 0.5
_MAX_GARBLED_PART_SECONDS = 2.0
_MIN_GARBLED_SIMILARITY = 0.5
_MAX_FADE_SECONDS = 0.35
_MIN_REPEAT_SIMILARITY = 0.8
_MAX_HEIGHT_RATIO = 1.45
_MAX_READING_COUNT = 9
_MAX_PASS_COUNT = 4
_MIN_TICKER_PREFIX_LENGTH = 10


def merge_segments(segments: Iterable[Segment]) -> list[Segment]:
    """Return the segments in order of start, with each run of `is_same_appearance` ones merged into one."""
    merged = list(segments)
    is_mergeable = cache(is_same_appearance)
    # A merged segment lasts longer and reads better, so it may match a neighbor that neither of its parts did.
    for _ in range(_MAX_PASS_COUNT):
        previous_count = len(merged)
        merged = _merge_neighbors(merged, is_mergeable)
        if len(merged) == previous_count:
            break
    return sorted(merged, key=lambda segment: (segment.start, *segment.positions[0].quad[0, ::-1]))


def _merge_neighbors(segments: list[Segment], is_mergeable: Callable[[Segment, Segment], bool]) -> list[Segment]:
    finished: list[Segment] = []
    recent: list[Segment] = []
    for segment in sorted(segments, key=lambda segment: segment.start):
        finished += [other for other in recent if other.end + _MAX_GAP_SECONDS < segment.start]
        recent = [other for other in recent if other.end + _MAX_GAP_SECONDS >= segment.start]
        for other in recent[::-1]:
            if is_mergeable(other, segment):
                recent.remove(other)
                segment = _merge_pair(other, segment)
        recent.append(segment)
    return finished + recent


def is_same_appearance(first: Segment, second: Segment) -> bool:
    """Whether two segments that overlap or nearly touch in time show one text at one position."""
    time = max(first.positions[0].time, second.positions[0].time)
    boxes = {segment: segment.get_box(time) for segment in (first, second)}
    if compute_overlap(*boxes.values()) < _MIN_OVERLAP or (first.is_ticker and second.is_ticker):
        return False
    if first.is_ticker or second.is_ticker:
        return _is_ticker_start(second, first) if first.is_ticker else _is_ticker_start(first, second)
    are_strokes_replaced = (
        max(first, second, key=lambda segment: segment.start).replacement_loss > _MAX_REPLACEMENT_LOSS
    )
    if is_same_text(first.reading, second.reading, allow_misreadings=not are_strokes_replaced):
        return True
    edge_distance = max(abs(a - b) for a, b in zip(boxes[first][::2], boxes[second][::2], strict=True))
    has_same_ends = edge_distance < _MAX_END_DISTANCE * compute_height(first.quad)
    if has_same_ends and not are_strokes_replaced and _is_unreliable_repeat(first, second):
        return True
    if _is_misdetection(first, second) or _is_misdetection(second, first):
        return True
    if _is_garbled_repeat(boxes, are_strokes_replaced):
        return True
    part, line = sorted(boxes, key=lambda segment: len(_normalize_text(segment.reading.text)))
    if are_strokes_replaced or _measure_seconds_alone(part, line) >= _get_max_part_seconds(part, line):
        return False
    return _is_part_of_line(part.reading, boxes[part], line.reading, boxes[line])


def is_same_text(first: Reading, second: Reading, allow_misreadings: bool = True) -> bool:
    """Whether two readings differ only in spacing, case, omitted punctuation and, if allowed, uncertain characters."""
    first_text, first_confidences = _list_characters(first)
    second_text, second_confidences = _list_characters(second)
    letters = _normalize_text(first_text), _normalize_text(second_text)
    if not all(letters) or compute_similarity(*letters) < _MIN_SIMILARITY:
        return False
    for operation, i1, i2, j1, j2 in SequenceMatcher(None, first_text, second_text, autojunk=False).get_opcodes():
        removed, added = first_text[i1:i2], second_text[j1:j2]
        if operation == "equal" or (
            not _normalize_text(removed + added) and not _is_sentence_type_changed(removed, added)
        ):
            continue
        # One digit is all that distinguishes the ticks of a clock, so only a letter may be a misread digit.
        digits = ["".join(filter(str.isdigit, text)) for text in (removed, added)]
        if all(digits) or not allow_misreadings:
            return False
        is_first_uncertain = _is_uncertain(first_confidences, i1, i2) and bool(removed or not digits[1])
        is_second_uncertain = _is_uncertain(second_confidences, j1, j2) and bool(added or not digits[0])
        if not is_first_uncertain and not is_second_uncertain:
            return False
    return True


def _normalize_text(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _list_characters(reading: Reading) -> tuple[str, list[float]]:
    """Return the text without spaces, in one case and width, and a confidence for each character."""
    characters = [
        (normalized, confidence)
        for character, confidence in zip(reading.text, get_character_confidences(reading), strict=True)
        for normalized in unicodedata.normalize("NFKC", character).casefold().strip()
    ]
    return "".join(character for character, _ in characters), [confidence for _, confidence in characters]


def _is_sentence_type_changed(removed: str, added: str) -> bool:
    """Whether punctuation was replaced as between "No." and "No?"."""
    return bool(removed and added and {"?", "!"} & ({*removed} ^ {*added}))


def _is_uncertain(confidences: Sequence[float], start: int, end: int) -> bool:
    """Whether all characters of a span may be misread. For an empty span, one of its neighbors must be."""
    if start == end:
        return min(confidences[max(start - 1, 0) : end + 1]) < _MIN_CERTAIN_CONFIDENCE
    return max(confidences[start:end]) < _MIN_CERTAIN_CONFIDENCE


def _measure_seconds_alone(segment: Segment, other: Segment) -> float:
    return segment.duration - max(min(segment.end, other.end) - max(segment.start, other.start), 0)


def _get_max_part_seconds(part: Segment, line: Segment) -> float:
    """Return how long a part of a line may be visible alone and still belong to that line."""
    part_text, line_text = (_normalize_text(segment.reading.text) for segment in (part, line))
    if sum(map(str.isdigit, part_text)) < sum(map(str.isdigit, line_text)):
        return _MAX_GAP_SECONDS  # A number in the rest of the line, such as a clock, may have changed meanwhile.
    # A cue can extend the one before it, but a line that loses a few characters has merged with its background.
    is_truncated = part.start > line.start or len(part_text) >= len(line_text) - 1
    return math.inf if is_truncated and len(part_text) >= 0.75 * len(line_text) else _MAX_TRANSITION_SECONDS


def _is_part_of_line(part: Reading, part_box: Box, line: Reading, line_box: Box) -> bool:
    """Whether `part` reads as the characters of `line` at its position: a partial detection, or a step of a reveal."""
    part_length = len(_list_characters(part)[0])
    text, confidences = _list_characters(line)
    width = line_box[2] - line_box[0]
    expected_start = len(text) * (part_box[0] - line_box[0]) / width
    for start in range(len(text) - part_length + 1) if part_length < len(text) else ():
        end = start + part_length
        splits_number = any(0 < index < len(text) and text[index - 1 : index + 1].isdigit() for index in (start, end))
        is_in_position = abs(start - expected_start) <= 0.2 * len(text)
        substring = Reading(text[start:end], line.confidence, tuple(confidences[start:end]))
        if is_in_position and not splits_number and is_same_text(part, substring):
            return True
    return False


def _is_unreliable_repeat(first: Segment, second: Segment) -> bool:
    """Whether a reading is too unreliable to separate two segments that have the same extent and strokes."""
    texts = [_normalize_text(segment.reading.text) for segment in (first, second)]
    digits = ["".join(filter(str.isdigit, text)) for text in texts]
    if all(digits) and digits[0] != digits[1]:
        return False
    similarity = compute_similarity(*texts) if all(texts) else 0
    if min(first.duration, second.duration) < _MAX_GAP_SECONDS:
        return similarity > 0.3 or not all(texts)
    confidence = min(first.reading.confidence, second.reading.confidence)
    return confidence < _MIN_RELIABLE_LINE_CONFIDENCE and similarity >= _MIN_REPEAT_SIMILARITY


def _is_garbled_repeat(boxes: dict[Segment, Box], are_strokes_replaced: bool) -> bool:
    """Whether one of two segments is a poor reading of all or part of the other, as over a busy background."""
    part, line = sorted(boxes, key=lambda segment: compute_length(segment.quad))
    seconds_alone = _measure_seconds_alone(part, line)
    is_shorter = compute_length(part.quad) < compute_length(line.quad) - compute_height(line.quad)
    if is_shorter and seconds_alone > min(line.duration, _MAX_GARBLED_PART_SECONDS):
        return False  # The part is a line in itself, such as a label beside a clock.
    is_simultaneous = part.duration - seconds_alone > min(_MAX_GAP_SECONDS, part.duration / 2, line.duration / 2)
    # The blurred strokes of a line that is fading in seem to be replaced by its sharp ones.
    earlier = min(boxes, key=lambda segment: segment.start)
    is_fade_in = not earlier.is_confirmed and earlier.duration < _MAX_FADE_SECONDS
    if not is_simultaneous and not is_fade_in and (are_strokes_replaced or not any(map(_is_transient, boxes))):
        return False
    left, right = max(box[0] for box in boxes.values()), min(box[2] for box in boxes.values())
    first, second = (_slice_text(segment.reading.text, box, left, right) for segment, box in boxes.items())
    digits = _list_digits(first), _list_digits(second)
    if all(digits) and digits[0] != digits[1]:
        return False
    first, second = _normalize_text(first), _normalize_text(second)
    is_contradicted = are_strokes_replaced and not is_simultaneous
    min_similarity = _MIN_REPEAT_SIMILARITY if is_contradicted else _MIN_GARBLED_SIMILARITY
    return bool(first) and compute_similarity(first, second) >= min_similarity


def _list_digits(text: str) -> list[str]:
    """Return the digits of `text`, except those within a word of a cased script, which are misread letters."""
    words = [word for word in text.split() if sum(letter.isupper() or letter.islower() for letter in word) < 3]
    return [character for word in words for character in word if character.isdigit()]


def _is_transient(segment: Segment) -> bool:
    is_unreliable = not segment.is_confirmed or segment.reading.confidence < _MAX_GARBLED_LINE_CONFIDENCE
    return is_unreliable and segment.duration < _MAX_TRANSITION_SECONDS


def _slice_text(text: str, box: Box, left: float, right: float) -> str:
    """Return the characters of a line in `box` from x = `left` to `right`, assuming equal advances."""
    start, end = (round(len(text) * (x - box[0]) / (box[2] - box[0])) for x in (left, right))
    return text[start:end]


def _is_misdetection(segment: Segment, other: Segment) -> bool:
    """Whether `segment` is a faulty detection of the line of `other`, whose reading is therefore no evidence."""
    texts = [_normalize_text(item.reading.text) for item in (segment, other)]
    # Two lines cannot occupy the same pixels at once.
    is_simultaneous = _measure_seconds_alone(segment, other) < min(_MAX_GAP_SECONDS, segment.duration / 2)
    digits = ["".join(filter(str.isdigit, text)) for text in texts]
    is_similar = digits[0] == digits[1] and compute_similarity(*texts) > _MIN_SIMILARITY
    is_brief_copy = is_similar and segment.duration < _MAX_GAP_SECONDS < other.duration
    if is_simultaneous and other.is_confirmed and (not segment.is_confirmed or not texts[0] or is_brief_copy):
        return is_brief_copy or compute_length(segment.quad) < compute_length(other.quad) + compute_height(other.quad)
    # Consecutive lines at one position are equally tall, unless a quad includes background.
    return (
        is_similar
        and segment.duration < _MAX_TRANSITION_SECONDS
        and segment.box[3] - segment.box[1] > _MAX_HEIGHT_RATIO * (other.box[3] - other.box[1])
    )


def _is_ticker_start(segment: Segment, ticker: Segment) -> bool:
    """Whether `segment` is a ticker's first letters as they enter, or its first words at rest before it scrolls."""
    text, ticker_text = (_normalize_text(item.reading.text) for item in (segment, ticker))
    if len(text) < 3:
        return segment.duration < _MAX_GAP_SECONDS
    return len(text) >= _MIN_TICKER_PREFIX_LENGTH and compute_similarity(text, ticker_text[: len(text)]) > 0.85


def _merge_pair(first: Segment, second: Segment) -> Segment:
    """Merge two segments. The readings of both vote, unless one covers only a part of the line."""
    start, end = min(first.start, second.start), max(first.end, second.end)
    main, other = sorted((first, second), key=_rank_segment, reverse=True)
    if _is_misdetection(main, other) and not main.is_ticker:
        main, other = other, main
    if main.is_ticker:
        return replace(main, start=start, end=end)
    is_complete = compute_length(other.quad) > 0.9 * compute_length(main.quad) and not _is_misdetection(other, main)
    is_complete = is_complete and len(other.reading.text) > 0.85 * len(main.reading.text)
    readings = sorted(main.readings + other.readings * is_complete, key=lambda reading: -reading.confidence)
    positions = main.positions
    if len(other.positions) > 1:
        # Translate the other's trajectory to the main quad where the two meet.
        time = max(first.positions[0].time, second.positions[0].time)
        offset = main.get_quad(time) - other.get_quad(time)
        outside = [item for item in other.positions if not main.start <= item.time < main.end]
        positions = sorted([*positions, *(Position(t, quad + offset) for t, quad in outside)], key=lambda p: p.time)
    move_seconds = first.move_fraction * first.duration + second.move_fraction * second.duration
    return replace(
        main,
        start=start,
        end=end,
        positions=positions,
        readings=readings[:_MAX_READING_COUNT],
        move_fraction=move_seconds / (first.duration + second.duration),
        replacement_loss=min(first, second, key=lambda segment: segment.start).replacement_loss,
        is_confirmed=first.is_confirmed or second.is_confirmed,
    )


def _rank_segment(segment: Segment) -> tuple[bool, float]:
    """Prefer a ticker, and then more certain letters and a longer duration."""
    characters = zip(segment.reading.text, get_character_confidences(segment.reading), strict=True)
    count = sum(character.isalnum() and confidence >= _MIN_CERTAIN_CONFIDENCE for character, confidence in characters)
    return segment.is_ticker, (count + 0.5) * segment.duration**0.05
