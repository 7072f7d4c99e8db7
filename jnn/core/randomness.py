"""Random arrays and permutations, in forms that XLA compiles and runs quickly on a CPU."""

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
    """Equals `sampler(key, shape, dtype)`, but draws a vector: short axes compile slowly."""
    return sampler(key, (math.prod(shape),), dtype, **options).reshape(shape)


def permutation(key: jax.Array, size: int) -> Int[Array, " size"]:
    """Returns a random permutation of `range(size)`, which is the same on every device.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway, which needs no sort. Each round
    pairs x with pivot − x (mod size), and a random bit for each pair decides whether they swap.
    """
    pivot_key, coin_key = jax.random.split(key)
    pivots = jax.random.randint(pivot_key, (32 * _WORDS_OF_COINS,), 0, size, jnp.int32)
    coins = draw_flat(jax.random.bits, coin_key, (_WORDS_OF_COINS, size), jnp.uint32)

    def swap_or_not(step: jax.Array, positions: jax.Array) -> jax.Array:
        partners = pivots[step] - positions
        partners = jnp.where(partners < 0, partners + size, partners)
        words = coins[step // 32].at[jnp.maximum(positions, partners)].get(mode="promise_in_bounds")
        return jnp.where((words >> jnp.uint32(step % 32)) & 1, partners, positions)

    return jax.lax.fori_loop(0, len(pivots), swap_or_not, jnp.arange(size, dtype=jnp.int32))
