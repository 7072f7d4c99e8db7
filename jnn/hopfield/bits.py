"""Patterns packed 32 units to a word, with a set bit for −1. Bits past the last unit are zero."""

import numpy as np
from jaxtyping import Bool, Float, UInt32
from numpy.typing import DTypeLike

from jnn.core.arrays import AnyArray, namespace
from jnn.hopfield.types import ArrayT

WORD = 32
Rows = UInt32[AnyArray, "rows words"]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def pack(flags: Bool[ArrayT, "rows units"]) -> UInt32[ArrayT, "rows words"]:
    xp = namespace(flags)
    octets = xp.packbits(flags, axis=1, bitorder="little")
    padding = xp.zeros((len(octets), -octets.shape[1] % 4), xp.uint8)
    words = ceil_div(flags.shape[1], WORD)
    return xp.concatenate([octets, padding], 1).ravel().view(xp.uint32).reshape(-1, words)


def unpack(
    rows: UInt32[ArrayT, "rows words"], units: int, dtype: DTypeLike = np.float32
) -> Float[ArrayT, "rows units"]:
    xp = namespace(rows)
    octets = rows.ravel().view(xp.uint8).reshape(len(rows), 4 * rows.shape[1])
    negative = xp.unpackbits(octets, axis=1, count=units, bitorder="little")
    return (1 - 2 * negative.view(xp.int8)).astype(dtype)
