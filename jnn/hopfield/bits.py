"""Patterns packed 32 units to a word, with a set bit for −1. Bits past the last unit are zero."""

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32
from numpy.typing import DTypeLike

from jnn.core.arrays import AnyArray, namespace
from jnn.hopfield.types import ArrayT

WORD = 32
Rows = UInt32[AnyArray, "rows words"]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def pack(flags: Bool[ArrayT, "rows units"]) -> UInt32[ArrayT, "rows words"]:
    """Packs each row of flags into uint32 words, with unit 0 in the lowest bit."""
    xp = namespace(flags)
    octets = xp.packbits(flags, axis=1, bitorder="little")
    padding = xp.zeros((len(octets), -octets.shape[1] % 4), xp.uint8)
    words = ceil_div(flags.shape[1], WORD)
    return xp.concatenate([octets, padding], 1).ravel().view(xp.uint32).reshape(-1, words)


def unpack(
    rows: UInt32[ArrayT, "rows words"], units: int, dtype: DTypeLike = np.float32
) -> Float[ArrayT, "rows units"]:
    """The inverse of `pack`, as ±1."""
    xp = namespace(rows)
    octets = rows.ravel().view(xp.uint8).reshape(len(rows), 4 * rows.shape[1])
    negative = xp.unpackbits(octets, axis=1, count=units, bitorder="little")
    return (1 - 2 * negative.view(xp.int8)).astype(dtype)


def spin_sum(words: UInt32[ArrayT, "... words"], units: int) -> Int[ArrayT, "..."]:
    """Σsᵢ of packed states. For `a ^ b`, this is the dot product of the states a and b."""
    xp = namespace(words)
    return units - 2 * xp.einsum("...w->...", xp.bitwise_count(words).astype(np.int32))
