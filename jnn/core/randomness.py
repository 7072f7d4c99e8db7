"""Random arrays and permutations, drawn in the ways that XLA is quick at on a CPU."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

_WORDS_OF_COINS = 2  # 64 rounds, each of which moves half of the items


def draw_flat(
    sampler: Callable[..., Array], key: Array, shape: tuple[int, ...], dtype: Any, **options: Any
) -> Array:
    """The same numbers as `sampler` gives, as one row: short axes take seconds to compile."""
    return sampler(key, (math.prod(shape),), dtype, **options).reshape(shape)


def permutation(key: jax.Array, size: int) -> Int[Array, " size"]:
    """0 to `size` − 1 in random order, the same on every device.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway, which needs no sort. A round
    pairs x with pivot − x (mod size), and a coin for each pair decides whether they swap.
    """
    pivot_key, coin_key = jax.random.split(key)
    pivots = jax.random.randint(pivot_key, (32 * _WORDS_OF_COINS,), 0, size, jnp.int32)
    coins = draw_flat(jax.random.bits, coin_key, (_WORDS_OF_COINS, size), jnp.uint32)

    def swap_or_not(turn: jax.Array, places: jax.Array) -> jax.Array:
        partners = pivots[turn] - places
        partners = jnp.where(partners < 0, partners + size, partners)
        words = coins[turn // 32].at[jnp.maximum(places, partners)].get(mode="promise_in_bounds")
        return jnp.where((words >> jnp.uint32(turn % 32)) & 1, partners, places)

    return jax.lax.fori_loop(0, len(pivots), swap_or_not, jnp.arange(size, dtype=jnp.int32))
