"""First values for kernels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jnn.core.randomness import draw_flat

Initializer = str | tuple[float, float] | Callable[..., jax.Array]
"""`"glorot"`, `"he"`, `"lecun"`, a range `(low, high)`, or `f(key, shape, dtype)`."""


def _normal(gain: int, key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Of variance gain / fan-in."""
    deviation = jnp.sqrt(jnp.array(gain / math.prod(shape[:-1]), dtype))
    return draw_flat(jax.random.normal, key, shape, dtype) * deviation


def _glorot(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Uniform, of variance 2 / (fan-in + fan-out)."""
    variance = jnp.array(2 / (math.prod(shape[:-2]) * sum(shape[-2:])), dtype)
    return draw_flat(jax.random.uniform, key, shape, dtype, minval=-1) * jnp.sqrt(3 * variance)


_NAMED: dict[str, Callable[..., jax.Array]] = {
    "glorot": _glorot,
    "he": partial(_normal, 2),
    "lecun": partial(_normal, 1),
}


def sampler(initializer: Any) -> Callable[..., jax.Array]:
    match initializer:
        case str() if initializer in _NAMED:
            return _NAMED[initializer]
        case (low, high) if low <= high:
            return partial(draw_flat, jax.random.uniform, minval=low, maxval=high)
        case _ if callable(initializer):
            return initializer
    raise ValueError(
        f"initializer must be one of {', '.join(map(repr, _NAMED))}, a range (low, high) or a "
        f"function of (key, shape, dtype), not {initializer!r}"
    )


def affine_params(
    key: jax.Array, shape: tuple[int, ...], initializer: Initializer, use_bias: bool = True
) -> dict[str, jax.Array]:
    """A random kernel of shape (..., inputs, outputs), and a zero bias."""
    kernel = {"kernel": sampler(initializer)(key, shape, jnp.float32)}
    return kernel | ({"bias": jnp.zeros(shape[-1], jnp.float32)} if use_bias else {})
