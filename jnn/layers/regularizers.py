"""Dropout, and normalisation within each example."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.core.checks import require_count
from jnn.core.randomness import draw_flat
from jnn.layers.activations import as_float
from jnn.layers.base import Layer, Params, require_width
from jnn.layers.context import Context
from jnn.layers.dense import add_bias, as_rows, bias_gradient


class Dropout(Layer):
    """y = x ⊙ m/(1 − rate), where m is 0 with probability `rate` (Srivastava et al. 2014).

    Backward: δ ⊙ m/(1 − rate). Without a key in the context, it does nothing.

    Args:
        rate: The share of values that are dropped.

    Shapes:
        Any shape to the same.

    >>> training = Context(key=jax.random.key(0))
    >>> np.unique(Dropout(0.5).apply({}, np.ones((1, 100)), training)).tolist()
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


class LayerNorm(Layer):
    """y = x̂ ⊙ scale + bias, with x̂ = (x − μ)/σ over the last axis (Ba, Kiros and Hinton 2016).

    Backward, with g = δ ⊙ scale: ∂x = (g − mean(g) − x̂ · mean(g ⊙ x̂))/σ.

    Args:
        epsilon: Added to the variance σ².

    Shapes:
        (batch, ..., features) to the same.

    >>> x = jnp.array([[10.0, 30.0]])
    >>> LayerNorm().apply(LayerNorm().init(jax.random.key(0), x), x).round(3).tolist()
    [[-1.0, 1.0]]
    """

    epsilon: float = 1e-6
    row_by_row = True

    def init(self, key: Array, x: Array) -> Params:
        ones = jnp.ones(x.shape[-1], jnp.float32)
        return {"scale": ones, "bias": 0 * ones}

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        require_width(self, x, len(params["scale"]))
        centred = x - _mean(x)
        inverse_sigma = lax.rsqrt(_mean(_squared(centred)) + self.epsilon).astype(centred.dtype)
        normal = centred * inverse_sigma
        scaled = normal * jnp.broadcast_to(params["scale"], x.shape)
        return add_bias(params, scaled), (normal, inverse_sigma)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        normal, inverse_sigma = saved
        g = delta * jnp.broadcast_to(params["scale"], delta.shape)
        d_params = {"scale": as_rows(delta * normal).sum(0)} | bias_gradient(params, delta)
        return d_params, (g - _mean(g) - normal * _mean(g * normal)) * inverse_sigma


class LocalResponseNorm(Layer):
    """yᵢ = xᵢ dᵢ^−β, with dᵢ = k + α Σ xⱼ² over `size` adjacent channels (Krizhevsky et al. 2012).

    Backward: ∂xⱼ = δⱼ dⱼ^−β − 2αβ xⱼ Σᵢ δᵢyᵢ/dᵢ. The defaults are AlexNet's.

    Args:
        size: The channels in the sum, an odd number.
        alpha: α, which is not divided by `size`.
        beta: β.
        k: What d is where all channels are 0.

    Shapes:
        (batch, ..., channels) to the same.

    >>> LocalResponseNorm(3, alpha=1.0, beta=0.5, k=0.0).apply({}, [[0.0, -4.0]]).round(3).tolist()
    [[0.0, -1.0]]
    """

    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 2.0
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("size", self.size)
        if self.size % 2 == 0:
            raise ValueError(f"size must be odd, to centre on a channel, not {self.size}")

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        x = as_float(x)
        d = self.k + self.alpha * self._over_neighbours(_squared(x))
        gain = jnp.exp(-self.beta * jnp.log(d))  # several times quicker than a power
        gain = gain.astype(x.dtype)
        return x * gain, (x, d, gain)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        x, d, gain = saved
        through_d = self._over_neighbours(delta * x * gain / d)
        return {}, delta * gain - (2 * self.alpha * self.beta * x * through_d).astype(delta.dtype)

    def _over_neighbours(self, values: Array) -> Array:
        window = (1,) * (values.ndim - 1) + (self.size,)
        return lax.reduce_window(
            values, np.zeros((), values.dtype), lax.add, window, (1,) * values.ndim, "SAME"
        )


def _squared(values: Array) -> Array:
    """In float16, the square of 256 is already infinite."""
    return (values.astype(jnp.float32) if values.dtype == jnp.float16 else values) ** 2


def _mean(values: Array) -> Array:
    return values.mean(-1, keepdims=True)
