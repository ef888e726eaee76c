"""Zhang's region filter (section V-B): keep the lines that a recognizer reads with confidence."""

from functools import cache, cached_property
from typing import Literal

import torch
from torch import Tensor

from textcrf_torch import ops
from textcrf_torch.ocr.reading import Recognizer
from textcrf_torch.ocr.recognized_lines import RecognizedLines, read_on_host
from textcrf_torch.ocr.recognizer import TextRecognizer
from textcrf_torch.ocr.strips import get_color_pyramid
from textcrf_torch.ocr.tesseract import Tesseract
from textcrf_torch.structures import Lines, Stage, setting

_COMMON_PUNCTUATION = ".,:'-&/"
_MAX_CODE_POINT = 0xFFFF  # Greater code points count as uncommon.


@cache
@torch.inference_mode(False)
def _load_recognizer(device: torch.device) -> TextRecognizer:
    """Return the bundled recognizer. It is not a submodule, so a detector neither trains nor saves it."""
    return TextRecognizer.pretrained().requires_grad_(False).to(device)


@cache
@torch.inference_mode(False)
def _build_common_character_mask(device: torch.device) -> Tensor:
    characters = map(chr, range(_MAX_CODE_POINT + 1))
    return torch.tensor([character.isalnum() or character in _COMMON_PUNCTUATION for character in characters]).to(
        device
    )


def compute_distances(text: RecognizedLines, penalty: float) -> Tensor:
    """Return ``(L,)``: the mean over a line's characters, without spaces, of 100 * (1 - confidence).

    A character other than a letter, a digit or common punctuation counts as ``penalty``, as does an empty line.
    """
    is_character = text.tokens > ord(" ")
    is_common = _build_common_character_mask(text.tokens.device)[text.tokens.clamp(max=_MAX_CODE_POINT)]
    distances = (100 * (1 - text.token_scores)).where(is_common, penalty)
    counts = is_character.sum(1)
    return ((distances * is_character).sum(1) / counts.clamp(min=1)).where(counts > 0, penalty)


class OcrFilter(Stage):
    """Reject the lines with a large mean OCR distance, and lower the others' scores in proportion to it.

    In training mode it reads nothing, since reading has no gradient. Assign ``recognizer`` to replace the engine.
    """

    engine: Literal["builtin", "tesseract"] = setting(
        "The built-in recognizer runs on the frames' device without synchronizing; Tesseract runs on the host.",
        default="tesseract",
    )
    penalty: float = setting("The distance of an uncommon symbol or an empty line.", default=8.0, low=0.01, high=10_000)
    max_distance: float = setting("A line needs a smaller mean distance.", default=6.0, low=0, high=10_000)
    score_weight: float = setting(
        "The fraction of its score that a line loses at a distance of `penalty`.", default=1.0, low=0, high=1
    )
    min_score: float = setting("A line with a lower score is rejected without being read.", default=0.0, low=0, high=1)
    lang: str = setting("Tesseract's language.", default="eng")

    def setup(self, in_channels: int) -> int:
        self.recognizer: Recognizer | None = None
        return in_channels

    @cached_property
    def _tesseract(self) -> Tesseract:
        return Tesseract(self.lang)

    def read_lines(self, lines: Lines) -> RecognizedLines:
        """Read the valid ``lines``; the others are empty."""
        pyramid, quads, rows = lines.blocks.pyramid, lines.boxes.quads.detach(), lines.rows
        recognizer = self.recognizer
        if recognizer is None:
            recognizer = _load_recognizer(quads.device) if self.engine == "builtin" else self._tesseract
        if isinstance(recognizer, TextRecognizer):
            pixels, layout = get_color_pyramid(pyramid)
            return recognizer.read_lines(pixels, layout, rows.frame, quads, rows.valid, ops.is_padded(quads))
        return read_on_host(recognizer, pyramid.frames, rows.frame, quads, rows.valid)

    def forward(self, lines: Lines) -> Lines:
        lines = lines.mask_rows(lines.scores >= self.min_score)
        if self.training or not lines.scores.shape[0]:
            return lines
        with torch.no_grad():
            text = self.read_lines(lines)
        # A line that exceeded the recognizer's static capacity is kept, and its frame is marked as truncated.
        distances = compute_distances(text, self.penalty) * text.is_complete
        is_unread = lines.rows.valid & ~text.is_complete
        unread_counts = ops.segment_sum(is_unread.long(), lines.rows.frame, lines.rows.batch_size)
        rows = lines.rows._replace(truncated=lines.rows.truncated | (unread_counts > 0))
        scores = lines.scores * (1 - self.score_weight * (distances / self.penalty).clamp(max=1))
        return lines._replace(rows=rows, scores=scores).mask_rows(distances < self.max_distance)
