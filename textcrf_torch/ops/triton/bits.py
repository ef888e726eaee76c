"""Bit counting and scanning, in plain arithmetic that Triton's interpreter also supports."""

import triton
import triton.language as tl


@triton.jit
def count_bits(word: tl.tensor) -> tl.tensor:
    """Return the population count of ``word``, which is in ``[0, 2^32)``."""
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return (((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24) & 0xFF


@triton.jit
def find_highest_bit(word: tl.tensor) -> tl.tensor:
    """Return the index of the highest set bit, from a float's exponent. ``word`` is below 2^24 or a power of two."""
    return ((word.to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 0xFF) - 127


@triton.jit
def find_lowest_bit(word: tl.tensor) -> tl.tensor:
    return find_highest_bit(word & -word)
