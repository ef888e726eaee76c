"""Scoring any recognizer on labeled crops."""

import unicodedata
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from textcrf_torch.ocr.reading import Recognizer
from textcrf_torch.training.recognition.crops import LabeledCrop


def _normalize_text(text: str, is_strict: bool) -> str:
    text = unicodedata.normalize("NFKC", text)
    return " ".join(text.split()) if is_strict else "".join(filter(str.isalnum, text.casefold()))


def score_texts(expected: Sequence[str], actual: Sequence[str]) -> dict[str, float]:
    """Compare texts after NFKC normalization.

    Returns:
        ``accuracy``, the fraction that match, and ``cer``, the edit distance over the expected length, on case-folded
        letters and digits alone; and ``strict_accuracy`` and ``strict_cer``, which keep case, spaces and punctuation.
    """
    scores = {}
    for prefix in ("", "strict_"):
        pairs = [[_normalize_text(text, bool(prefix)) for text in pair] for pair in zip(expected, actual, strict=True)]
        pairs = [pair for pair in pairs if pair[0]]
        distances = [Levenshtein.distance(*pair) for pair in pairs]
        scores[f"{prefix}accuracy"] = distances.count(0) / max(len(pairs), 1)
        scores[f"{prefix}cer"] = sum(distances) / max(sum(len(text) for text, _ in pairs), 1)
    return scores


def evaluate_recognizer(recognizer: Recognizer, crops: Sequence[LabeledCrop]) -> dict[str, float]:
    """Read ``crops``, as ``read_crops`` returns them, and return ``score_texts`` of the result."""
    readings = recognizer([crop.trim_margin() for crop in crops])
    return score_texts([crop.text for crop in crops], [reading.text for reading in readings])
