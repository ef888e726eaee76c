"""A character bigram model of Chinese, Japanese and Korean, which chooses among glyphs that look alike.

It scores a pair by its pointwise mutual information, log P(b | a) / P(b), which has no preference for frequent
characters: the network has learned their frequencies. Alphabetic text gains nothing from it, and is left alone.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from textcrf_torch.ocr.alphabet import fold_text, is_cjk
from textcrf_torch.serialization.weights import read_weights, write_weights

BOUNDARY = 0  # The symbol of a line's ends and of every character that is not CJK. Other symbols are code points.
_SYMBOL_COUNT = 2**16
_UNIGRAM_PSEUDO_COUNT = 3
_BACKOFF_WEIGHT = 3  # Witten-Bell smoothing: the pseudo-count of unseen pairs for each distinct successor.


class BigramModel(nn.Module):
    """Its tensors are not in ``state_dict``, since they do not depend on a network's weights.

    Args:
        pairs: ``(N,2)`` uint16 symbols, sorted, with N >= 1.
        bonuses: ``(N,)``, what each of them scores above an unseen pair with the same first symbol.
        backoffs: ``(65536,)``, the score of an unseen pair, by its first symbol.
    """

    keys: Tensor
    bonuses: Tensor
    backoffs: Tensor

    def __init__(self, pairs: Tensor, bonuses: Tensor, backoffs: Tensor) -> None:
        super().__init__()
        first, second = pairs.long().unbind(1)
        self.register_buffer("keys", first * _SYMBOL_COUNT + second, persistent=False)
        self.register_buffer("bonuses", bonuses.float(), persistent=False)
        self.register_buffer("backoffs", backoffs.float(), persistent=False)

    @classmethod
    def pretrained(cls, name: str | Path = "bigrams") -> Self:
        """Load the bundled model, or a file that ``save`` wrote."""
        return cls(**read_weights(name, "bigrams")[1])

    @classmethod
    def from_sentences(cls, sentences: Iterable[str]) -> Self:
        """Count the pairs in ``sentences``."""
        counts = Counter({(BOUNDARY, BOUNDARY): 0})
        for sentence in sentences:
            symbols = [ord(character) if is_cjk(character) else BOUNDARY for character in f" {fold_text(sentence)} "]
            counts.update(pair for pair in pairwise(symbols) if pair != (BOUNDARY, BOUNDARY))
        first, second, pair_counts = torch.tensor([(*pair, count) for pair, count in sorted(counts.items())]).T
        symbol_counts = first.bincount(pair_counts.double(), _SYMBOL_COUNT)
        probabilities = (symbol_counts + _UNIGRAM_PSEUDO_COUNT) / symbol_counts.sum().clamp(min=1)
        pseudo_counts = _BACKOFF_WEIGHT * (first[pair_counts > 0].bincount(minlength=_SYMBOL_COUNT) + 1)
        bonuses = (pair_counts / (probabilities[second] * pseudo_counts[first])).log1p()
        return cls(torch.stack([first, second], 1), bonuses, -(symbol_counts / pseudo_counts).log1p())

    def save(self, path: str | Path) -> None:
        """Write a file that ``pretrained`` loads."""
        pairs = torch.stack([self.keys // _SYMBOL_COUNT, self.keys % _SYMBOL_COUNT], 1).to(torch.uint16)
        tensors = {"pairs": pairs, "bonuses": self.bonuses.half(), "backoffs": self.backoffs.half()}
        write_weights(path, "bigrams", {}, tensors)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the pointwise mutual information of int64 symbols, whose shapes broadcast."""
        keys = first * _SYMBOL_COUNT + second
        index = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        return self.backoffs[first] + self.bonuses[index] * (self.keys[index] == keys)
