"""The built-in recognizer."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from textcrf_torch import ops
from textcrf_torch.media.streams import group_batches
from textcrf_torch.ocr.alphabet import BLANK, Alphabet
from textcrf_torch.ocr.decoding import DecodedLines, StepPredictions, decode_steps, predict_steps
from textcrf_torch.ocr.language_model import BigramModel
from textcrf_torch.ocr.lexicon import SEPARATOR, Lexicon, get_symbol
from textcrf_torch.ocr.network import GAP_TILES, STEPS_PER_TILE, LineAttributes, RecognitionNetwork
from textcrf_torch.ocr.quantization import get_quantized_network
from textcrf_torch.ocr.reading import Reading
from textcrf_torch.ocr.recognized_lines import RecognizedLines, decode_readings, select_rows
from textcrf_torch.ocr.rescoring import rescore_steps
from textcrf_torch.ocr.scripts import UNSUPPORTED_SCRIPTS
from textcrf_torch.ocr.spelling import correct_spelling
from textcrf_torch.ocr.strips import (
    StripLayout,
    crop_strip,
    encode_lines,
    invert_lines,
    pack_crops,
    pack_lines,
)
from textcrf_torch.serialization.weights import load_model, write_weights

MAX_STATIC_TOKENS = 128
_PIXELS_PER_STATIC_TILE = 1024  # About 350 characters for each 720p frame of a batch.
_MIN_STATIC_TILES = 2048
_COMPACT_WINDOW_TILES = 512  # Keeps the activations in a CPU's cache.
_PADDED_WINDOW_TILES = 2**15  # Bounds the CJK logits to 1.4 GB.
_INVERTED_CAPACITY_DIVISOR = 8  # The static strip of lines that are read again is so many times shorter.
_MIN_INVERTED_LOGIT = -2.0  # Above it, a line is also read rotated by 180 degrees.
_MIN_TALL_RATIO = 1.7  # A crop so many times taller than wide is also read as a vertical line.
_RETRY_CONFIDENCE = 0.7  # A crop with a lower confidence is read again, trimmed and stretched.
_RETRY_LENGTH = 12  # Confidence falls with length, so that of a longer text is first scaled to this many characters.
_RETRY_TRIM = 0.06  # Of its height, at the top and at the bottom.
_RETRY_STRETCH = 1.15
# Summed over the crops in one strip. A CPU prepares a short strip in its cache.
_MAX_COMPACT_ASPECT_RATIO = 500
_MAX_PADDED_ASPECT_RATIO = 8192
_MAX_LAYER_SIZE = 4096


def compute_line_features(log_probability: Tensor, token_counts: Tensor) -> Tensor:
    """Return ``(L,3)``, the inputs of the logistic regression that calibrates a line's confidence."""
    log_probability = log_probability.clamp(-30, -1e-5)
    logit = log_probability - (-log_probability.expm1()).log()
    return torch.stack([logit, token_counts.clamp(min=1).log(), torch.ones_like(logit)], 1)


class TextRecognizer(nn.Module):
    """Read lines of Latin, Cyrillic, Greek, Chinese, Japanese and Korean. Start from ``TextRecognizer.pretrained()``.

    Args:
        characters: the alphabet.
        stem_channels: the widths of the 2-D convolutions at 1/2, 1/4 and 1/8 resolution.
        hidden_channels: the width of the residual blocks.
        num_layers: the number of residual blocks.
        embedding_channels: the width of each time step's embedding.
    """

    crop_margin = 0.0  # See ``get_crop_margin``.

    line_calibration: Tensor
    token_calibration: Tensor
    code_points: Tensor
    word_symbols: Tensor

    def __init__(
        self,
        characters: str,
        stem_channels: Sequence[int] = (32, 64, 128),
        hidden_channels: int = 256,
        num_layers: int = 4,
        embedding_channels: int = 128,
    ) -> None:
        super().__init__()
        sizes = {"hidden_channels": hidden_channels, "num_layers": num_layers, "embedding_channels": embedding_channels}
        for name, size in [*sizes.items(), *(("stem_channels", size) for size in stem_channels)]:
            limit = 32 if name == "num_layers" else _MAX_LAYER_SIZE
            if not isinstance(size, int) or not 1 <= size <= limit:
                raise ValueError(f"Expected an integer {name} from 1 to {limit}; got {size!r}.")
        self.alphabet = Alphabet(characters)
        self._layer_sizes: dict[str, Any] = {"stem_channels": list(stem_channels), **sizes}
        self.network = RecognitionNetwork(
            self.alphabet.base_count, self.alphabet.cjk_count, len(UNSUPPORTED_SCRIPTS), **self._layer_sizes
        )
        self.language_model: BigramModel | None = BigramModel.pretrained()
        self.lexicon: Lexicon | None = Lexicon.pretrained()
        self.register_buffer("line_calibration", torch.tensor([1.0, 0.0, 0.0]))
        self.register_buffer("token_calibration", torch.tensor([1.0, 0.0]))
        code_points = torch.tensor([0, *map(ord, self.alphabet.characters)], dtype=torch.int32)
        self.register_buffer("code_points", code_points, persistent=False)
        word_symbols = torch.tensor([SEPARATOR, *map(get_symbol, self.alphabet.characters)])
        self.register_buffer("word_symbols", word_symbols, persistent=False)

    @classmethod
    def pretrained(cls, name: str | Path = "default") -> Self:
        """Load the bundled weights, or a file from training, in eval mode."""
        return load_model("recognizer" if name == "default" else name, "recognizer", lambda settings: cls(**settings))

    def settings(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {"characters": self.alphabet.characters, **self._layer_sizes}

    def save(self, path: str | Path) -> None:
        """Write the settings and the weights, in half precision, to one file that ``pretrained`` loads."""
        tensors = {name: tensor.half() for name, tensor in self.state_dict().items()}
        write_weights(path, "recognizer", self.settings(), tensors)

    @torch.no_grad()
    def forward(self, crops: Sequence[Tensor] | Tensor) -> list[Reading]:
        """Read one line from each ``(C,h,w)`` crop, gray or RGB, uint8 or float in [0, 1], on any device."""
        for crop in crops:
            if not isinstance(crop, Tensor) or crop.ndim != 3 or len(crop) not in (1, 3) or not crop.numel():
                description = tuple(crop.shape) if isinstance(crop, Tensor) else type(crop).__name__
                raise ValueError(
                    f"Expected a sequence of non-empty (C,h,w) tensors with C in (1, 3); got {description}."
                )
        # A tall crop is either one narrow character or a vertical line.
        tall = [index for index, crop in enumerate(crops) if crop.shape[1] >= _MIN_TALL_RATIO * crop.shape[2]]
        images = [*crops, *(crops[index].rot90(1, (1, 2)) for index in tall)]
        readings = self._read_crops(images)
        # A crop's margins are unknown, and loose ones shrink its glyphs, so a doubtful crop is also read enlarged.
        doubtful = [k for k, reading in enumerate(readings) if _is_doubtful(reading)]
        retries = self._read_crops([_trim_rows(images[index]) for index in doubtful], _RETRY_STRETCH)
        for index, retry in zip(doubtful, retries, strict=True):
            if retry.confidence > readings[index].confidence:
                readings[index] = retry
        for index, rotated in zip(tall, readings[len(crops) :], strict=True):
            # The sums are the expected numbers of correct characters.
            if len(rotated.text) > 1 and sum(rotated.characters) > sum(readings[index].characters) + 0.5:
                readings[index] = rotated
        return readings[: len(crops)]

    def _read_crops(self, crops: Sequence[Tensor], stretch: float = 1.0) -> list[Reading]:
        readings = []
        limit = _MAX_PADDED_ASPECT_RATIO if ops.is_padded(self.code_points) else _MAX_COMPACT_ASPECT_RATIO
        for batch in group_batches(crops, lambda crop: 1 + crop.shape[2] / crop.shape[1], limit):
            lines = self.read_strip(*pack_crops(batch, self.code_points.device, stretch))
            readings += decode_readings(lines.tokens, lines.token_scores, lines.text_scores, lines.script, True)
        return readings

    @torch.no_grad()
    def read_lines(
        self,
        pixels: Tensor,
        pyramid_layout: ops.PyramidLayout,
        frame_index: Tensor,
        quads: Tensor,
        valid: Tensor,
        is_static: bool = False,
    ) -> RecognizedLines:
        """Crop and read lines of a batch of frames.

        Args:
            pixels: ``(B,P)`` with ``pyramid_layout``, as from ``strips.get_color_pyramid``.
            frame_index: ``(L,)`` with L >= 1.
            quads: ``(L,4,2)``, clockwise from the line's top left or its bottom right.
            valid: ``(L,)``. The other lines cost nothing, and are empty.
            is_static: use a strip whose length follows from the frames' size, so that nothing synchronizes. Lines that
                do not fit are not ``is_complete``.
        """
        pixel_count = len(pixels) * pyramid_layout.height * pyramid_layout.width
        capacity = max(pixel_count // _PIXELS_PER_STATIC_TILE, _MIN_STATIC_TILES)
        with ops.adapt_thread_count():
            tiles, layout = crop_strip(
                pixels, pyramid_layout, frame_index, quads, valid, capacity if is_static else None
            )
            return self.read_strip(tiles, layout, is_static)

    @torch.no_grad()
    def read_strip(self, tiles: Tensor, layout: StripLayout, is_static: bool = False) -> RecognizedLines:
        """Read the lines of a strip, each in its likelier orientation.

        Args:
            tiles: ``(P,3,HEIGHT,TILE_WIDTH)``, as from ``crop_strip`` or ``pack_crops``.
            is_static: whether all shapes follow from P and L alone, so that nothing synchronizes with the device.
        """
        with ops.adapt_thread_count():
            lines = self.decode_strip(tiles, layout, is_static)
            is_present = layout.tile_counts > 0
            is_doubtful = is_present & (LineAttributes.from_logits(lines.attributes).inverted > _MIN_INVERTED_LOGIT)
            is_inverted, is_complete = torch.zeros_like(is_present), is_present
            if is_static or is_doubtful.any():
                capacity = len(tiles) // _INVERTED_CAPACITY_DIVISOR if is_static else None
                subset = pack_lines(layout.tile_counts * is_doubtful, capacity)
                inverted = self.decode_strip(invert_lines(tiles, layout, subset), subset, is_static)
                is_retried = subset.tile_counts > 0
                is_inverted = is_retried & _is_better_oriented(inverted, lines)
                is_complete = is_present & (is_retried == is_doubtful)
                lines = DecodedLines(*(select_rows(is_inverted, *pair) for pair in zip(inverted, lines, strict=True)))
        attributes = LineAttributes.from_logits(lines.attributes)
        script = attributes.script.argmax(1) * is_present
        tokens = lines.tokens * (script == 0)[:, None]
        slope, intercept = self.token_calibration.float()
        token_scores = (lines.probabilities.logit(1e-6) * slope + intercept).sigmoid() * (tokens != BLANK)
        features = compute_line_features(lines.log_probability, lines.token_counts)
        text_scores = (features * self.line_calibration).sum(1).sigmoid() * (tokens[:, 0] != BLANK)
        is_vertical = (attributes.vertical > 0) & (tokens[:, 0] != BLANK)
        is_complete = is_complete & (lines.token_counts <= tokens.shape[1])
        tokens = self.code_points[tokens]
        return RecognizedLines(tokens, token_scores, text_scores, script, is_inverted, is_vertical, is_complete)

    def decode_strip(self, tiles: Tensor, layout: StripLayout, is_static: bool = False) -> DecodedLines:
        """Read the lines of a strip as they lie, without calibration. A long strip runs in overlapping windows."""
        is_padded = ops.is_padded(tiles)
        size = _PADDED_WINDOW_TILES if is_padded else _COMPACT_WINDOW_TILES
        # The receptive field: the normalization, the stem and each block, and one tile for decoding.
        overlap = GAP_TILES * (len(self.network.blocks) + 2) + 2
        windows, quantized = [], get_quantized_network(self.network, tiles)
        with _use_half_precision(tiles):
            for start in range(0, len(tiles), size):
                first = max(start - overlap, 0)
                window = slice(first, start + size + overlap)
                steps = predict_steps(self.network, tiles[window], layout.mask[window], is_static, quantized)
                windows.append([part[start - first :][:size] for part in steps])
        steps = StepPredictions(*map(torch.cat, zip(*windows, strict=True)))
        if self.language_model is not None and (is_static or steps.candidates.any()):
            steps = rescore_steps(steps, layout, self.code_points, self.language_model, is_static)
        if self.lexicon is not None and (is_static or steps.alternative_odds.any()):
            steps = correct_spelling(steps, layout, self.word_symbols, self.lexicon)
        return decode_steps(steps, layout, MAX_STATIC_TOKENS if is_static else None)

    def export_onnx(self, path: str | Path) -> None:
        """Write the network to an ONNX file; docs/recognition.md gives its inputs and outputs."""
        from textcrf_torch.ocr.onnx_export import export_network

        export_network(self.network, self.alphabet, Path(path))

    def loss(self, crops: Sequence[Tensor], texts: Sequence[str]) -> Tensor:
        """Return the CTC loss, for each character, of upright ``crops``. Gradients reach float crops."""
        if len(crops) != len(texts) or not len(crops):
            raise ValueError(f"Expected one text for each of 1 or more crops; got {len(texts)} for {len(crops)}.")
        return self.compute_strip_loss(*pack_crops(crops, self.code_points.device), texts)

    def compute_strip_loss(self, tiles: Tensor, layout: StripLayout, texts: Sequence[str]) -> Tensor:
        """Return the CTC loss for each character. Lines with a character outside the alphabet do not count."""
        encoded = [self.alphabet.encode_text(text) for text in texts]
        rows = [torch.tensor([*(tokens or ()), BLANK]) for tokens in encoded]
        tokens = pad_sequence(rows, batch_first=True).to(tiles.device)
        is_encodable = torch.tensor([tokens is not None for tokens in encoded], device=tiles.device)
        embeddings = encode_lines(self.network, tiles, layout).embeddings
        losses = self.network.compute_ctc_loss(embeddings, layout.tile_counts * STEPS_PER_TILE, tokens)
        return (losses * is_encodable).sum() / tokens.count_nonzero().clamp(min=1)


def _is_doubtful(reading: Reading) -> bool:
    return bool(reading.text) and reading.confidence < _RETRY_CONFIDENCE ** max(len(reading.text) / _RETRY_LENGTH, 1)


def _trim_rows(crop: Tensor) -> Tensor:
    row_count = round(_RETRY_TRIM * crop.shape[1])
    return crop[:, row_count : crop.shape[1] - row_count]


def _use_half_precision(tensor: Tensor) -> AbstractContextManager[Any]:
    """Return a context in which an accelerator runs the network in float16, the precision of the stored weights."""
    if ops.is_on_host(tensor) or not torch.amp.is_autocast_available(tensor.device.type):
        return nullcontext()
    return torch.autocast(tensor.device.type, torch.float16, cache_enabled=False)


def _is_better_oriented(inverted: DecodedLines, original: DecodedLines) -> Tensor:
    """Compare by the orientation classifier and the mean character probability, which also ranks unread scripts."""

    def score_orientation(lines: DecodedLines) -> Tensor:
        mean_probability = lines.probabilities.sum(1) / lines.token_counts.clamp(1, lines.tokens.shape[1])
        log_upright = F.logsigmoid(-LineAttributes.from_logits(lines.attributes).inverted)
        return log_upright + mean_probability.clamp(min=0.3).log()

    is_unlikely = LineAttributes.from_logits(inverted.attributes).inverted > 0
    return ~is_unlikely & (score_orientation(inverted) > score_orientation(original) + 0.2)
