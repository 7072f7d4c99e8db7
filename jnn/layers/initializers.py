"""First values for kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn.initializers import variance_scaling

Initializer = str | tuple[float, float] | Callable[..., jax.Array]
"""`"glorot"`, `"he"`, `"lecun"`, a range `(low, high)`, or `f(key, shape, dtype)`."""

_NAMED = {
    "glorot": variance_scaling(1, "fan_avg", "uniform"),
    "he": variance_scaling(2, "fan_in", "normal"),
    "lecun": variance_scaling(1, "fan_in", "normal"),
}


def sampler(initializer: Any) -> Callable[..., jax.Array]:
    match initializer:
        case str() if initializer in _NAMED:
            return _NAMED[initializer]
        case (low, high) if low <= high:
            return partial(jax.random.uniform, minval=low, maxval=high)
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
