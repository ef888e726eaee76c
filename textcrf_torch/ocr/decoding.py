"""Greedy CTC decoding of a strip, on its device."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.ocr.alphabet import BLANK
from textcrf_torch.ocr.network import STEPS_PER_TILE, LineAttributes, RecognitionNetwork
from textcrf_torch.ocr.quantization import QuantizedNetwork
from textcrf_torch.ocr.strips import StripLayout, join_tiles

_MIN_SPREAD_PROBABILITY = 0.5
_CANDIDATE_COUNT = 4
_ALTERNATIVE_COUNT = 3
_MAX_DOUBTFUL_PROBABILITY = 0.98  # A more certain step has no alternatives.


class StepPredictions(NamedTuple):
    """The likeliest class at each time step of P tiles."""

    classes: Tensor  # (P,STEPS_PER_TILE)
    probabilities: Tensor  # (P,STEPS_PER_TILE); for a blank, that no character is missed here
    candidates: Tensor  # (P,STEPS_PER_TILE,K) the likeliest classes of a CJK step, in order; elsewhere the blank
    candidate_probabilities: Tensor  # (P,STEPS_PER_TILE,K), given that the step is CJK
    alternatives: Tensor  # (P,STEPS_PER_TILE,K) the next likeliest classes of the first classifier, the blank included
    alternative_odds: Tensor  # (P,STEPS_PER_TILE,K), relative to the step's class; 0 where there is none
    attributes: Tensor  # (P,A)


class DecodedLines(NamedTuple):
    """The uncalibrated readings of L lines."""

    tokens: Tensor  # (L,T) int64, padded with the blank
    probabilities: Tensor  # (L,T) of each token
    token_counts: Tensor  # (L,), which may exceed T
    log_probability: Tensor  # (L,) that the text, the orientation and the script are all right
    attributes: Tensor  # (L,A), see ``LineAttributes``


def _select_classes(distribution: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probability and the index ``(S,)`` of each step's class, from ``distribution (S,classes)``.

    A space or a narrow letter may be spread over adjacent steps, so that the blank wins each of them. It then takes
    the step of its peak, if its probabilities there and on both sides sum past ``_MIN_SPREAD_PROBABILITY``.
    """
    peaks, candidates = distribution[:, 1:].max(1)
    candidates, blanks = candidates + 1, distribution[:, BLANK]
    before = F.pad(distribution[:-1].gather(1, candidates[1:, None])[:, 0], (1, 0))
    after = F.pad(distribution[1:].gather(1, candidates[:-1, None])[:, 0], (0, 1))
    totals = before + peaks + after
    is_spread = (peaks <= blanks) & (peaks > before) & (peaks >= after) & (totals > _MIN_SPREAD_PROBABILITY)
    return totals.clamp(max=1).where(is_spread, peaks.maximum(blanks)), candidates * (is_spread | (peaks > blanks))


def _find_alternatives(
    distribution: Tensor, classes: Tensor, probabilities: Tensor, is_static: bool
) -> tuple[Tensor, Tensor]:
    """Return the ``alternatives`` and ``alternative_odds`` of ``StepPredictions``, each ``(S,K)``."""
    is_doubtful = probabilities < _MAX_DOUBTFUL_PROBABILITY
    steps = slice(None) if is_static else is_doubtful.nonzero()[:, 0]
    others = distribution[steps].scatter(1, classes[steps, None], 0)[:, :-1]  # The last column is P(CJK).
    top = others.topk(min(_ALTERNATIVE_COUNT, others.shape[1]))
    alternatives = classes.new_zeros(len(classes), top.indices.shape[1])
    odds = torch.zeros_like(alternatives, dtype=torch.float32)
    alternatives[steps] = top.indices
    odds[steps] = top.values / probabilities[steps, None] * is_doubtful[steps, None]
    return alternatives, odds


def predict_steps(
    network: RecognitionNetwork, tiles: Tensor, mask: Tensor, is_static: bool, quantized: QuantizedNetwork | None = None
) -> StepPredictions:
    """Classify the steps of ``tiles (P,3,HEIGHT,TILE_WIDTH)``, of which ``mask (P,)`` are valid.

    With ``is_static``, no shape depends on the data, at the cost of running the CJK classifier on every step.
    """
    if quantized is None:
        features = network(join_tiles(tiles), mask[None])
    else:
        features = network.project_state(quantized.compute_state(tiles, mask))
    embeddings = features.embeddings[0]
    distribution = network.base_classifier(embeddings).float().softmax(1)
    probabilities, classes = _select_classes(distribution)
    classes = classes * mask[:, None].expand(-1, STEPS_PER_TILE).flatten()
    # Beside a character, the probability of its class is a doubt about the alignment, not about the text.
    adjacent = get_adjacent_classes(classes)
    alignment_mass = (distribution.gather(1, adjacent) * (adjacent != BLANK)).sum(1)
    probabilities = (probabilities + alignment_mass * (classes == BLANK)).clamp(max=1)
    alternatives, alternative_odds = _find_alternatives(distribution, classes, probabilities, is_static)
    is_cjk = classes == distribution.shape[1] - 1
    steps = slice(None) if is_static else is_cjk.nonzero()[:, 0]
    selected = embeddings[steps]
    logits = quantized.classify_cjk(selected) if quantized and len(selected) else network.cjk_classifier(selected)
    cjk_distribution = torch.softmax(logits, 1, dtype=logits.dtype)
    cjk_probabilities, cjk_classes = cjk_distribution.topk(min(_CANDIDATE_COUNT, logits.shape[1]))
    candidates = classes.new_zeros(len(classes), cjk_classes.shape[1])
    candidate_probabilities = torch.ones_like(candidates, dtype=torch.float32)
    candidates[steps] = (classes[steps, None] + cjk_classes) * is_cjk[steps, None]
    candidate_probabilities[steps] = cjk_probabilities.float().where(is_cjk[steps, None], 1)
    tile_shape = -1, STEPS_PER_TILE
    return StepPredictions(
        classes=candidates[:, 0].where(is_cjk, classes).unflatten(0, tile_shape),
        probabilities=(probabilities * candidate_probabilities[:, 0]).unflatten(0, tile_shape),
        candidates=candidates.unflatten(0, tile_shape),
        candidate_probabilities=candidate_probabilities.unflatten(0, tile_shape),
        alternatives=alternatives.unflatten(0, tile_shape),
        alternative_odds=alternative_odds.unflatten(0, tile_shape),
        attributes=features.attributes[0],
    )


def get_adjacent_classes(classes: Tensor) -> Tensor:
    """Return ``(S,2)``: the class before and after each of ``classes (S,)``, or the blank at an end."""
    return F.pad(classes, (1, 1)).unfold(0, 3, 1)[:, ::2]


def find_first_steps(classes: Tensor) -> Tensor:
    """Return ``(S,)`` bool: where a character begins in ``classes (S,)``."""
    return (classes != BLANK) & (classes != F.pad(classes, (1, -1)))


def decode_steps(steps: StepPredictions, layout: StripLayout, max_tokens: int | None) -> DecodedLines:
    """Merge repeats and drop blanks. T is ``max_tokens``, or with ``None`` the longest line's, which synchronizes."""
    line_count = len(layout.tile_counts)
    classes, probabilities = steps.classes.flatten(), steps.probabilities.flatten()
    line = layout.line[:, None].expand_as(steps.classes).flatten()
    is_character = classes != BLANK
    is_first = find_first_steps(classes)
    totals = F.pad(is_first.cumsum(0), (1, 0))
    start, end = (
        totals[(tile * STEPS_PER_TILE).clamp(max=len(classes))]
        for tile in (layout.first_tiles, layout.first_tiles + layout.tile_counts)
    )
    length = max_tokens or max(int((end - start).max()), 1)
    # Every step of a character writes to its slot; blanks and tokens past the limit write zero to some slot.
    rank = totals[1:] - 1 - start[line]
    is_kept = is_character & (rank < length)
    slots = line * length + rank.clamp(0, length - 1)
    tokens, token_probabilities = (
        values.new_zeros(line_count * length).scatter_reduce_(0, slots, values * is_kept, "amax").view(-1, length)
        for values in (classes, probabilities)
    )
    blank_terms = steps.probabilities.log().where(steps.classes == BLANK, 0).sum(1, keepdim=True)
    unsupported_logits = LineAttributes.from_logits(steps.attributes).script[:, 1:].logsumexp(1, keepdim=True)
    terms = torch.cat([blank_terms, unsupported_logits, steps.attributes], 1).where(layout.mask[:, None], 0)
    sums = ops.segment_sum(terms, layout.line, line_count)
    means = sums[:, 1:] / layout.tile_counts[:, None].clamp(min=1)
    logits = means[:, 1:]
    attributes = LineAttributes.from_logits(logits)
    # Tiles agree that a script is unsupported more often than on which one it is, so the likeliest takes their total.
    attributes.script[:, 1:] += means[:, :1] - attributes.script[:, 1:].amax(1, keepdim=True)
    log_probability = (
        sums[:, 0]
        + token_probabilities.where(tokens != BLANK, 1).log().sum(1)
        + F.logsigmoid(-attributes.inverted)
        + attributes.script.log_softmax(1)[:, 0]
    )
    return DecodedLines(tokens, token_probabilities, end - start, log_probability, logits)
