"""One text from several readings of a line, by a vote on each character (as in ROVER)."""

from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from statistics import fmean, mode

from textcrf_torch.ocr import Reading
from textcrf_torch.ocr.reading import get_character_confidences

_OMISSION_WEIGHT = 0.8  # A recognizer has no confidence for a character that it omits, so that vote counts for less.


def compute_similarity(first: str, second: str) -> float:
    """Return the fraction of matching characters, from 0 to 1."""
    return 1.0 if first == second else SequenceMatcher(None, first, second, autojunk=False).ratio()


def vote_readings(readings: Sequence[Reading]) -> Reading:
    """Align `readings` to the most central one, and keep the variant with the most confidence at each position.

    A character's confidence is the weighted mean over all readings, counting 0 for those that disagree. If most
    readings name an unsupported script, so does the result.
    """
    voters = [reading for reading in readings if reading.text]
    scripts = [reading.script for reading in readings if reading.script]
    if len(scripts) > len(voters):
        return Reading.from_script(mode(scripts))
    if len(voters) < 2:
        return voters[0] if voters else Reading()
    pivot = max(voters, key=lambda reading: _compute_support(reading, voters))
    # A reading of something else, such as one of an occluded frame, cannot be aligned.
    voters = [reading for reading in voters if compute_similarity(reading.text, pivot.text) >= 0.5]
    # Slot 2i + 1 is the pivot's character i, and slot 2i is what a reading inserts before it.
    slots: list[dict[str, float]] = [defaultdict(float) for _ in range(2 * len(pivot.text) + 1)]
    # Tesseract's character confidences are all high, and only its line confidence reveals a misreading.
    max_confidence = max(reading.confidence for reading in voters)
    weights = [(reading.confidence + 0.1) ** 2 / (max_confidence + 0.1) ** 2 for reading in voters]
    for reading, weight in zip(voters, weights, strict=True):
        confidences = [weight * confidence for confidence in get_character_confidences(reading)]
        omission_weight = _OMISSION_WEIGHT * fmean(confidences)
        for slot, span in zip(slots, _align_text(pivot.text, reading.text), strict=True):
            slot[reading.text[span]] += fmean(confidences[span]) if reading.text[span] else omission_weight
    characters: list[tuple[str, float]] = []
    for slot in slots:
        variant = max(slot, key=slot.__getitem__)
        for character in variant:
            if not character.isspace() or (characters and not characters[-1][0].isspace()):
                characters.append((character, slot[variant] / sum(weights)))
    text = "".join(character for character, _ in characters).rstrip()
    confidence = fmean(reading.confidence for reading in voters if reading.text == text or reading is pivot)
    return Reading(text, confidence, tuple(value for _, value in characters[: len(text)]))


def _compute_support(reading: Reading, voters: Sequence[Reading]) -> float:
    """Return the confidence-weighted similarity to all voters. Omitting a hard word must not raise it."""
    similarity = sum(other.confidence * compute_similarity(reading.text, other.text) for other in voters)
    return similarity * len(reading.text) ** 0.1


def _align_text(pivot: str, text: str) -> list[slice]:
    """Return the span of `text` in each of the `2 * len(pivot) + 1` slots."""
    spans = [slice(0, 0)] * (2 * len(pivot) + 1)
    for _, pivot_start, pivot_end, start, end in SequenceMatcher(None, pivot, text, autojunk=False).get_opcodes():
        paired_count = min(pivot_end - pivot_start, end - start)
        for offset in range(paired_count):
            spans[2 * (pivot_start + offset) + 1] = slice(start + offset, start + offset + 1)
        if start + paired_count < end:
            spans[2 * pivot_end] = slice(start + paired_count, end)
    return spans
