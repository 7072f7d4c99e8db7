"""Thermal noise and the random order of units, for all engines.

Every random number is a hash of (seed, sweep, chain, unit), so it does not depend on how chains
are divided among threads and devices. Apart from those for keys, functions use only operators,
`astype` and `bitcast`, so they run on NumPy arrays, JAX arrays and the CPU engine's vectors alike.
Integers are uint32 throughout, and wrap around.
"""

from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from jnn.core.arrays import AnyArray
from jnn.core.checks import as_key, is_concrete
from jnn.hopfield.types import Seed

# No static type covers Numba's vectors.
Words = Any
Floats = Any

UNITS, CHAINS, ORDER, SWAPS = range(4)
"""The independent streams of a sweep."""
SHUFFLE_ROUNDS = 32

_FIRST, _SECOND = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)
_SIGN = np.uint32(0x80000000)
_ROOT_HALF = 0x3F3504F3  # the bits of √½ in float32


def seed_of(key: jax.Array | None, purpose: str, salt: int = 0) -> Seed:
    """Two words from a JAX key. Another `salt` gives an independent seed."""
    data: AnyArray = jax.random.key_data(as_key(key, purpose))
    data = np.asarray(data) if is_concrete(data) else data
    seed = scramble(np.array([2 * salt + 1, 2 * salt + 2], np.uint32))
    for i in range(len(data)):
        seed = scramble(seed + data[i : i + 1])
    return seed


def key_from(seed: Words) -> jax.Array:
    """A JAX key from two words. Unlike `jax.random.split`, it compiles nothing."""
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def bitcast(values: Words, dtype: DTypeLike) -> Words:
    """The same bits as another type. Numba allows no method named `view` on a vector."""
    return values.view(dtype)


def scramble(words: Words) -> Words:
    """MurmurHash3's finaliser, a bijection in which every bit affects every other."""
    words = _multiply_twice(words)
    return words ^ (words >> 16)


def _multiply_twice(words: Words) -> Words:
    """`scramble` without its last step, which only improves the low bits."""
    words = (words ^ (words >> 16)) * _FIRST
    return (words ^ (words >> 13)) * _SECOND


def stream(low: Words, high: Words, sweep: Words, which: int, counters: Words) -> Words:
    """A distinct random word for each counter, from the two words of a seed."""
    key = scramble(scramble(sweep * 4 + which + low) ^ high)
    return scramble(counters ^ key)


def combine(unit_words: Words, chain_words: Words) -> Words:
    """The random word of a unit in a chain, from their two streams."""
    return _multiply_twice(unit_words + chain_words)


def random_words(seed: Words, sweep: Words, chains: Words, units: Words) -> Words:
    """Random words of shape (chains, units). `sweep` has shape (1,)."""
    of_chains = stream(seed[:1], seed[1:], sweep, CHAINS, chains)
    return combine(stream(seed[:1], seed[1:], sweep, UNITS, units)[None], of_chains[:, None])


def logistic(words: Words) -> Floats:
    """Glauber's thresholds in units of T/2, so that P(s = +1) = 1/(1 + exp(−2h/T))."""
    tail = _uniform(words) * 0.5
    return bitcast(bitcast(log((1 - tail) / tail), np.uint32) ^ (words & _SIGN), np.float32)


def exponential(words: Words) -> Floats:
    """Metropolis' barriers in units of T/2, so that P(flip) = min(1, exp(−ΔE/T))."""
    return 0 - log(_uniform(words))


def accepts_swap(words: Words, rise: Floats, gap: Floats, energy_scale: Floats) -> Words:
    """With probability min(1, exp(−Δβ ΔE)), where `gap` is Δβ, and `rise` is ΔE times the scale."""
    return rise * gap < exponential(words) * energy_scale


def _uniform(words: Words) -> Floats:
    """In (0, 1], from the low 31 bits."""
    return (bitcast(words & 0x7FFFFFFF, np.int32).astype(np.float32) + 0.5) * 2.0**-31


def log(x: Floats) -> Floats:
    """To 3·10⁻⁷ and rounding: x = 2ᵉ(1 + z) with 1 + z in [√½, √2), and a minimax fit in z."""
    shifted = bitcast(x, np.int32) - _ROOT_HALF
    z = bitcast((shifted & 0x7FFFFF) + _ROOT_HALF, np.float32) - 1
    high = ((z * 0.118273155 - 0.189019409) * z + 0.206047044) * z - 0.248813439
    series = ((high * z + 0.333032964) * z - 0.500019651) * z + 1.00000325
    return series * z + (shifted >> 23).astype(np.float32) * 0.693147181


def shuffle_round(places: Words, secret: Words, pivot: Words, size: Words) -> Words:
    """One round of the swap-or-not shuffle (Hoang, Morris and Rogaway 2012), which needs no sort.

    It pairs x with pivot − x (mod size), and a coin for each pair decides whether they swap.
    """
    partners = pivot - places
    partners = partners + (size & _if_negative(partners))
    swap = places ^ partners
    larger = places ^ (swap & _if_negative(places - partners))
    return places ^ (swap & _if_negative(combine(larger, secret)))


def pivots_of(secrets: Words, size: Words) -> Words:
    return scramble(secrets) % size


def _if_negative(words: Words) -> Words:
    """All ones where the top bit is set, and zero elsewhere."""
    return bitcast(bitcast(words, np.int32) >> 31, np.uint32)


def random_order(seed: Words, sweep: Words, size: int) -> Words:
    """The units in the order in which a sweep visits them. `sweep` has shape (1,)."""
    rounds, places = (np.arange(count, dtype=np.uint32) for count in (SHUFFLE_ROUNDS, size))
    secrets = stream(seed[:1], seed[1:], sweep, ORDER, rounds)
    pivots = pivots_of(secrets, np.uint32(size))

    def one_round(i: int, places: Words) -> Words:
        return shuffle_round(places, secrets[i], pivots[i], np.uint32(size))

    if not isinstance(secrets, np.ndarray):
        return jax.lax.fori_loop(0, SHUFFLE_ROUNDS, one_round, places)
    for i in range(SHUFFLE_ROUNDS):
        places = one_round(i, places)
    return places
