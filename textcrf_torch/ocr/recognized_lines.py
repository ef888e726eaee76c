"""Readings as tensors, and the conversion between those and strings."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from textcrf_torch.ocr.alphabet import restore_text
from textcrf_torch.ocr.letter_case import restore_case
from textcrf_torch.ocr.reading import Reading, Recognizer, get_character_confidences, get_crop_margin
from textcrf_torch.ocr.scripts import UNSUPPORTED_SCRIPTS
from textcrf_torch.ops.crops import crop_lines

_SCRIPT_NAMES = [None, *UNSUPPORTED_SCRIPTS]


class RecognizedLines(NamedTuple):
    """The readings of L lines."""

    tokens: Tensor  # (L,T) int32 Unicode code points, padded with 0
    token_scores: Tensor  # (L,T) the probability that each token is right
    text_scores: Tensor  # (L,) the probability that the entire text is right
    script: Tensor  # (L,) 0, or 1 + an index in ``UNSUPPORTED_SCRIPTS``
    is_inverted: Tensor  # (L,) the line was read after a rotation by 180 degrees
    is_vertical: Tensor  # (L,) its glyphs are stacked
    is_complete: Tensor  # (L,) false if a static capacity left the line unread or partly read

    @classmethod
    def from_readings(cls, readings: Sequence[Reading], device: torch.device) -> "RecognizedLines":
        """Convert one or more ``readings``. Where one lacks character confidences, the line's stands in."""
        tokens = [torch.tensor([*map(ord, reading.text), 0], dtype=torch.int32) for reading in readings]
        token_scores = [torch.tensor([*get_character_confidences(reading), 0.0]) for reading in readings]
        flags = torch.zeros(len(readings), dtype=torch.bool)
        lines = cls(
            tokens=pad_sequence(tokens, batch_first=True),
            token_scores=pad_sequence(token_scores, batch_first=True).float(),
            text_scores=torch.tensor([float(reading.confidence) for reading in readings]),
            script=torch.tensor([_SCRIPT_NAMES.index(getattr(reading, "script", None)) for reading in readings]),
            is_inverted=flags,
            is_vertical=flags,
            is_complete=~flags,
        )
        return cls(*(field.to(device) for field in lines))


def read_on_host(
    recognizer: Recognizer, frames: Tensor, frame_index: Tensor, quads: Tensor, valid: Tensor
) -> RecognizedLines:
    """Crop the ``valid (L,)`` ``quads (L,4,2)`` from ``frames (B,C,H,W)``, and read them in one call on the host.

    The valid rows of ``frame_index (L,)`` must be sorted. The other lines are empty.
    """
    margin = get_crop_margin(recognizer)
    crops = [
        crop
        for index, frame in enumerate(frames)
        for crop in crop_lines(frame, quads[valid & (frame_index == index)], margin)
    ]
    readings = iter(recognizer(crops))
    padded = [next(readings) if is_valid else Reading() for is_valid in valid.tolist()]
    return RecognizedLines.from_readings(padded, quads.device)


def select_rows(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return ``first`` where ``condition`` holds, else ``second``. A further, last dimension is padded with zeros."""
    if first.ndim == condition.ndim:
        return first.where(condition, second)
    width = max(first.shape[-1], second.shape[-1])
    first, second = (F.pad(part, (0, width - part.shape[-1])) for part in (first, second))
    return first.where(condition[..., None], second)


def decode_readings(
    tokens: Tensor, token_scores: Tensor, text_scores: Tensor, script: Tensor, is_folded: bool
) -> list[Reading]:
    """Convert these fields of ``RecognizedLines`` to strings, without surplus spaces. This synchronizes.

    Args:
        is_folded: whether the tokens are the built-in recognizer's, which stand for classes of homoglyphs.
    """
    tokens, token_scores = tokens.cpu(), token_scores.cpu()
    is_token = tokens != 0
    all_text, all_scores = "".join(map(chr, tokens[is_token].tolist())), token_scores[is_token].tolist()
    readings, end = [], 0
    for count, score, script_index in zip(is_token.sum(1).tolist(), text_scores.tolist(), script.tolist(), strict=True):
        start, end = end, end + count
        text, scores = all_text[start:end], all_scores[start:end]
        if "  " in f" {text} ":
            kept = [k for k, letter in enumerate(text.rstrip()) if letter != " " or text[k - 1 : k].strip()]
            text, scores = "".join(text[k] for k in kept), [scores[k] for k in kept]
        if script_name := _SCRIPT_NAMES[script_index]:
            readings.append(Reading.from_script(script_name))
        elif text:
            text = restore_case(restore_text(text), scores) if is_folded else text
            readings.append(Reading(text, score, tuple(scores)))
        else:
            readings.append(Reading())
    return readings
