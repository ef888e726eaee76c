"""The case of letters whose capital and small forms differ only in size, such as S and most of Cyrillic.

The network decides each letter from a few neighbors, so its case can alternate within a word. Here each word takes the
likeliest of the usual patterns, unless the letters' confidences outweigh that prior.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

_SCALED_CAPITALS = "COSUVWXZВГДЖЗИЙКЛМНОПСТХЦЧШЩЪЫЬЭЮЯ"
_SCALED_LETTERS = frozenset(_SCALED_CAPITALS + _SCALED_CAPITALS.lower())
_WORD = re.compile(r"[A-Za-zÀ-ÖØ-öø-ɏΆ-ӿḀ-ỿ]+")
_CAMEL_CASE = re.compile("(?:[A-ZА-Я][a-zа-я]+){2,}")
_CYRILLIC_LETTER = re.compile("[А-я]")
# The range of the probability that the case of a scaled letter is wrong.
_MIN_CASE_ERROR = 0.003
_MAX_CASE_ERROR = 0.48
# Log-priors, relative to a word in small letters.
_TITLE_PRIOR = -1.5
_CAMEL_PRIOR = -2.5
_UPPER_PRIOR = -4.5
_MIXED_PRIOR = -6.0
_UPPER_LINE_PRIOR = -0.5
_LATIN_PRIOR_WEIGHT = 0.4  # Few Latin letters are scaled, so their neighbors already show the network their case.


class _Hypothesis(NamedTuple):
    log_probability: float
    text: str


def restore_case(text: str, confidences: Sequence[float]) -> str:
    """Return one line with the likeliest case of its scaled letters. ``confidences`` has one value a character."""
    if text.isupper() or text[1:] == text[1:].lower():
        return text
    weight = 1 if _CYRILLIC_LETTER.search(text) else _LATIN_PRIOR_WEIGHT
    words = [
        _choose_pattern(word[0], confidences[word.start() : word.end()], weight, index == 0)
        for index, word in enumerate(_WORD.finditer(text))
    ]
    upper_score = weight * _UPPER_LINE_PRIOR + _score_variant(text, text.upper(), confidences)
    if upper_score > sum(word.log_probability for word in words):
        return text.upper()
    replacements = iter(words)
    return _WORD.sub(lambda _: next(replacements).text, text)


def _choose_pattern(word: str, confidences: Sequence[float], prior_weight: float, is_first: bool) -> _Hypothesis:
    priors = {
        word: _CAMEL_PRIOR if _CAMEL_CASE.fullmatch(word) else _MIXED_PRIOR,
        word.upper(): _UPPER_PRIOR,
        word.capitalize(): 0 if is_first else _TITLE_PRIOR,
        word.lower(): 0,
    }
    return max(
        _Hypothesis(prior_weight * prior + _score_variant(word, variant, confidences), variant)
        for variant, prior in priors.items()
    )


def _score_variant(text: str, variant: str, confidences: Sequence[float]) -> float:
    """Return the log-likelihood of ``variant`` relative to that of ``text``, from which it differs only in case."""
    score = 0.0
    # A case mapping that changes the length, as that of ß does, also changes a letter that is not scaled.
    for letter, replacement, confidence in zip(text, variant, confidences, strict=False):
        if letter != replacement:
            if letter not in _SCALED_LETTERS:
                return -math.inf
            error = min(max(1 - confidence, _MIN_CASE_ERROR), _MAX_CASE_ERROR)
            score += math.log(error / (1 - error))
    return score
