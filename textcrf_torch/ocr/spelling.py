"""Choosing a doubtful letter so that its word is in a lexicon, on the strip's device.

A word outside the lexicon may take one edit that the network itself proposes: a substitution, an insertion or a
deletion. The lexicon multiplies that edit's odds by a bounded factor, so a clearly written name or misspelling stays.
"""

import torch
from torch import Tensor

from textcrf_torch.ocr.alphabet import BLANK
from textcrf_torch.ocr.decoding import StepPredictions, find_first_steps, get_adjacent_classes
from textcrf_torch.ocr.lexicon import BASE, MAX_WORD_LENGTH, SEPARATOR, Lexicon, to_int64
from textcrf_torch.ocr.network import STEPS_PER_TILE
from textcrf_torch.ocr.strips import StripLayout

# The log of the factor. It grows with a word's length, since a short string is often a word by chance.
_BONUS_PER_CHARACTER = 0.8
_MAX_BONUS = 4.0
_INVERSE_BASE = to_int64(pow(BASE, -1, 2**64))


def correct_spelling(steps: StepPredictions, layout: StripLayout, symbols: Tensor, lexicon: Lexicon) -> StepPredictions:
    """Apply the likeliest edit to each word that it turns into one of ``lexicon``. Nothing synchronizes.

    Args:
        symbols: the ``get_symbol`` of each class. That of the blank is ``SEPARATOR``.
    """
    classes, probabilities = steps.classes.flatten(), steps.probabilities.flatten()
    alternatives, odds = steps.alternatives.flatten(0, 1), steps.alternative_odds.flatten(0, 1)
    step_symbols, is_character = symbols[classes], classes != BLANK
    is_separator = (is_character & (step_symbols == SEPARATOR)) | ~layout.mask.repeat_interleave(STEPS_PER_TILE)
    word, is_first = is_separator.cumsum(0), find_first_steps(classes)

    def sum_in_word(values: Tensor) -> tuple[Tensor, Tensor]:
        """Return each step's sum over its word up to that step, and over its entire word."""
        totals = values.new_zeros(len(values) + 1).index_add_(0, word, values)
        return values.cumsum(0) - (totals.cumsum(0) - totals)[word], totals[word]

    counts, length = sum_in_word((is_first & ~is_separator).long())
    power = lexicon.powers[(counts - is_character.long()).clamp(0, MAX_WORD_LENGTH)]
    term = step_symbols * power
    head, word_hash = sum_in_word(term * is_first)
    prefix, suffix = (head - term)[:, None], (word_hash - head)[:, None]
    # An insertion moves the rest of the word by one rank, and a deletion moves it back.
    is_deletion, new_symbols = alternatives == BLANK, symbols[alternatives]
    suffix = (suffix * _INVERSE_BASE).where(is_deletion, suffix.where(is_character[:, None], suffix * BASE))
    is_word = lexicon(torch.cat([word_hash[:, None], prefix + new_symbols * power[:, None] + suffix], 1))

    # A character is edited at its most certain step. A blank is a token of its own.
    token = (is_first | ~is_character).cumsum(0)
    is_peak = probabilities == _compute_group_maximum(probabilities, token)
    adjacent = get_adjacent_classes(classes)
    is_distinct = (alternatives[..., None] != adjacent[:, None]).all(2)
    is_in_lexicon = is_word[:, 0] & (length > 0)
    allowed_odds = odds * (is_word[:, 1:] & (is_deletion | (is_distinct & (new_symbols != SEPARATOR))))
    factor = (_BONUS_PER_CHARACTER * (length - 1)).clamp(max=_MAX_BONUS).exp()
    edit_odds, choice = allowed_odds.max(1)
    edit_odds = edit_odds * factor * (is_peak & ~is_separator & ~is_in_lexicon)
    is_chosen = (edit_odds > 1) & (edit_odds == _compute_group_maximum(edit_odds, word))
    new_classes = _compute_group_maximum(alternatives.gather(1, choice[:, None])[:, 0].where(is_chosen, -1), token)
    is_edited, edit_odds = new_classes >= 0, _compute_group_maximum(edit_odds, token)

    # In a known word, only edits that give another word keep their full odds. The factor itself would be overconfident.
    word_odds = allowed_odds.sum(1)
    other_odds = (1 / probabilities - 1 - word_odds).clamp(min=0) / factor.sqrt()
    probabilities = (1 / (1 + word_odds + other_odds)).where(is_in_lexicon & ~is_separator, probabilities)
    return steps._replace(
        classes=new_classes.where(is_edited, classes).view_as(steps.classes),
        probabilities=(edit_odds / (1 + edit_odds)).where(is_edited, probabilities).view_as(steps.classes),
    )


def _compute_group_maximum(values: Tensor, group: Tensor) -> Tensor:
    """Return each step's maximum of ``values (S,)`` over its ``group (S,)``, which lies in [0, S]."""
    return values.new_empty(len(values) + 1).scatter_reduce_(0, group, values, "amax", include_self=False)[group]
