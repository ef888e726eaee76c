"""A set of words as a Bloom filter of polynomial hashes, in which a device looks up any edit of a word in O(1).

A word's hash is the sum of ``symbol * BASE**rank`` over its characters, modulo 2**64.
"""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from textcrf_torch.ocr.alphabet import fold_text, is_cjk
from textcrf_torch.serialization.weights import read_weights, write_weights

SEPARATOR = 0  # The symbol of every character that is not part of a word.
MAX_WORD_LENGTH = 32
BASE = 0x2545F4914F6CDD1D  # Odd, and therefore invertible.
_MULTIPLIERS = 0x5851F42D4C957F2D, 0x14057B7EF767814F, 0x369DEA0F31A53F85  # One for each bit that a word sets.
_INDEX_BITS = 22
_MAX_NUMBER_LENGTH = 12


def to_int64(value: int) -> int:
    """Return the int64 that equals ``value`` modulo 2**64."""
    return (value + 2**63) % 2**64 - 2**63


@cache
def get_symbol(character: str) -> int:
    """Return one positive integer for all cases and homoglyphs of a letter, one for all digits, or ``SEPARATOR``."""
    if character.isdecimal():
        return ord("0")
    if not character.isalpha() or is_cjk(character):
        return SEPARATOR
    return ord(fold_text(fold_text(fold_text(character).upper()).lower())[0])


class Lexicon(nn.Module):
    """Its tensors are not in ``state_dict``, since they do not depend on a network's weights.

    Args:
        bits: ``(2**_INDEX_BITS/8,)`` uint8, the filter, with the lowest bit of each byte first.
    """

    bits: Tensor
    multipliers: Tensor
    powers: Tensor  # Of ``BASE``, from 0 to ``MAX_WORD_LENGTH``.

    def __init__(self, bits: Tensor) -> None:
        super().__init__()
        powers = [to_int64(BASE**rank) for rank in range(MAX_WORD_LENGTH + 1)]
        self.register_buffer("bits", bits, persistent=False)
        self.register_buffer("multipliers", torch.tensor(_MULTIPLIERS), persistent=False)
        self.register_buffer("powers", torch.tensor(powers), persistent=False)

    @classmethod
    def pretrained(cls, name: str | Path = "lexicon") -> Self:
        """Load the bundled lexicon, or a file that ``save`` wrote."""
        return cls(**read_weights(name, "lexicon")[1])

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        """Collect the words of ``texts``. Every number counts as a word too."""
        numbers = ("0" * length for length in range(1, _MAX_NUMBER_LENGTH + 1))
        words = {
            tuple(symbols)
            for text in (*numbers, *texts)
            for is_word, symbols in groupby(map(get_symbol, fold_text(text)), bool)
            if is_word
        }
        hashes = [to_int64(sum(symbol * BASE**rank for rank, symbol in enumerate(word))) for word in words]
        flags = np.zeros(2**_INDEX_BITS, bool)
        flags[_compute_indices(torch.tensor(hashes), torch.tensor(_MULTIPLIERS))] = True
        return cls(torch.from_numpy(np.packbits(flags, bitorder="little")))

    def save(self, path: str | Path) -> None:
        """Write a file that ``pretrained`` loads."""
        write_weights(path, "lexicon", {}, {"bits": self.bits})

    def forward(self, hashes: Tensor) -> Tensor:
        """Return whether each of the int64 ``hashes`` is that of a word."""
        index = _compute_indices(hashes, self.multipliers)
        return ((self.bits[index >> 3] >> (index & 7)) & 1).bool().all(-1)


def _compute_indices(hashes: Tensor, multipliers: Tensor) -> Tensor:
    return (hashes[..., None] * multipliers >> (64 - _INDEX_BITS)) & (2**_INDEX_BITS - 1)
