"""Thermal noise, as the threshold that a unit's field must reach.

Each number is a function of (key, sweep, chain, unit), so it is the same however the chains are
divided among tiles, threads and devices.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32


def random_words(keys: jax.Array, units: jax.Array) -> UInt32[Array, "units chains"]:
    """Each unit's number, scrambled twice by MurmurHash3's finaliser under each chain's key.

    The keys are fresh from `jax.random` for each sweep. Drawing every word from there would take
    longer than the rest of the sweep.
    """
    words = units.astype(jnp.uint32)[:, None]
    for secret in jax.random.key_data(keys).T[:2]:
        words = words + secret[None]
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            words = (words ^ (words >> shift)) * np.uint32(factor)
        words ^= words >> 16
    return words


def glauber(random: jax.Array, spins: jax.Array) -> Float[Array, "block batch"]:
    """Logistic thresholds, in units of T/2: P(s = +1) = 1/(1 + exp(−2h/T))."""
    tail = 0.5 * _uniform(random)
    return jnp.where(random & 1, np.float32(1), np.float32(-1)) * jnp.log((1 - tail) / tail)


def metropolis(random: jax.Array, spins: jax.Array) -> Float[Array, "block batch"]:
    """Exponential ones against the present state: P(flip) = min(1, exp(−ΔE/T))."""
    return -spins * jnp.log(_uniform(random))


def _uniform(random: jax.Array) -> jax.Array:
    """Above 0, and as fine near it as 31 bits allow."""
    return ((random >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31
