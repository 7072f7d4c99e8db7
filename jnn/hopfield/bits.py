"""±1 states packed 32 to a word, with a set bit for −1.

Inside a sweep, units run down the first axis and cues along the second, so that every operation
here is elementwise over the cues. Bits past the last unit are zero.
"""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jnn.core.checks import AnyArray
from jnn.core.randomness import drawn

WORD = 32
Words = UInt32[Array, "words batch"]
Rows = UInt32[Array, "batch words"]

BIT = np.uint32(1) << np.arange(WORD, dtype=np.uint32)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def pack(flags: Bool[Array, "units batch"]) -> Words:
    return reduce(lax.bitwise_or, jnp.unstack(_placed(flags), axis=1))  # quicker than a sum


def spins(words: Words) -> Float[Array, "units batch"]:
    negative = (words[:, None] & BIT[None, :, None]) != 0
    return signs(negative).reshape(-1, words.shape[1])


def take(words: Words, units: Int[Array, " taken"]) -> Words:
    """The listed units, packed in that order. Those past the end read as zero."""
    rows = words.at[units // WORD].get(mode="fill", fill_value=0)
    flags = (rows >> (units % WORD).astype(jnp.uint32)[:, None]) & 1 != 0
    return _placed(flags).sum(1, dtype=jnp.uint32)  # after a gather, quicker than `pack`


def differ(a: Words, b: Words) -> Bool[Array, ""]:
    # XLA would split one long reduction into three kernels.
    return reduce(lax.bitwise_or, (a ^ b).reshape(-1, math.gcd(a.size, 32))).any()


def count(words: UInt32[Array, "words ..."]) -> Int[Array, "..."]:
    """The number of set bits."""
    return lax.population_count(words).astype(jnp.int32).sum(0, dtype=jnp.int32)


def inner_products(a: Words, b: Words, units: int) -> Float[Array, "a b"]:
    """Of each state of `a` with each of `b`."""

    # A few words at a time: XLA spills a longer sum to memory, and does not fuse it.
    def add(distance: jax.Array, group: tuple[Words, Words]) -> tuple[jax.Array, None]:
        return distance + count(group[0][:, :, None] ^ group[1][:, None]), None

    groups = [jnp.pad(w, ((0, -len(w) % 8), (0, 0))).reshape(-1, 8, w.shape[1]) for w in (a, b)]
    nothing = jnp.zeros((a.shape[1], b.shape[1]), jnp.int32)
    return (units - 2 * lax.scan(add, nothing, tuple(groups))[0]).astype(jnp.float32)


def pack_rows(flags: Bool[AnyArray, "batch units"]) -> Rows:
    """Packs flags laid out as users hold them, where they are: on the host or on a device."""
    xp = np if isinstance(flags, np.ndarray) else jnp
    octets = xp.packbits(flags, axis=1, bitorder="little")
    padded = xp.zeros((len(octets), -octets.shape[1] % 4), xp.uint8)
    words = ceil_div(flags.shape[1], WORD)
    return xp.concatenate([octets, padded], 1).ravel().view(xp.uint32).reshape(-1, words)


def spin_rows(rows: Rows, units: int) -> Float[Array, "batch units"]:
    negative = (rows[:, :, None] & BIT[None, None, :]) != 0
    return signs(negative).reshape(len(rows), rows.shape[1] * WORD)[:, :units]


@partial(jax.jit, static_argnames=("shape", "units"))
def unpacked(rows: Rows, shape: tuple[int, ...], units: int) -> Float[Array, "*shape"]:
    return spin_rows(rows, units).reshape(shape)


def spins_like(rows: Rows, units: int) -> Float[AnyArray, "batch units"]:
    """As `spin_rows`, in the kind of array that `rows` is."""
    if not isinstance(rows, np.ndarray):
        return unpacked(rows, (len(rows), units), units)
    negative = np.unpackbits(rows.view(np.uint8), axis=1, count=units, bitorder="little")
    return 1 - 2 * negative.astype(np.float32)


@partial(jax.jit, static_argnames=("count", "units"))
def random_rows(key: jax.Array, count: int, units: int) -> Rows:
    real = pack_rows(np.ones((1, units), bool))
    return drawn(jax.random.bits, key, (count, real.shape[1]), jnp.uint32) & real


def _placed(flags: Bool[Array, "units batch"]) -> UInt32[Array, "words 32 batch"]:
    return jnp.where(flags.reshape(-1, WORD, flags.shape[1]), BIT[None, :, None], np.uint32(0))


def signs(negative: jax.Array) -> jax.Array:
    return jnp.where(negative, np.float32(-1), np.float32(1))
