"""Dropout."""

import jax
import jax.numpy as jnp
from jax import Array

from jnn.core.randomness import draw_flat
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context


class Dropout(Layer):
    """y = x ⊙ m/(1 − rate), where m is 0 with probability `rate` (Srivastava et al. 2014).

    Backward: δ ⊙ m/(1 − rate). Without a key in the context, it does nothing.

    Args:
        rate: The share of values that are dropped.

    Shapes:
        Any shape to the same.

    >>> training = Context(key=jax.random.key(0))
    >>> jnp.unique(Dropout(0.5).apply({}, jnp.ones((1, 100)), training)).tolist()
    [0.0, 2.0]
    """

    rate: float
    row_by_row = True

    def __post_init__(self) -> None:
        if not 0 <= self.rate < 1:
            raise ValueError(f"rate must be at least 0 and less than 1, not {self.rate!r}")

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array | None]:
        if context.key is None or self.rate == 0:
            return x, None
        kept = draw_flat(jax.random.uniform, context.key, x.shape, jnp.float32) >= self.rate
        return self._thinned(x, kept), kept

    def backward(self, params: Params, kept: Array | None, delta: Array) -> tuple[Params, Array]:
        return {}, delta if kept is None else self._thinned(delta, kept)

    def _thinned(self, values: Array, kept: Array) -> Array:
        return jnp.where(kept, values / (1 - self.rate), 0)
