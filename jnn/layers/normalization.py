"""Normalisation: over the batch, over the features, and over adjacent channels."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jnn.core.checks import require_count, require_positive
from jnn.layers.activations import as_float, widened
from jnn.layers.base import Layer, Params, require_width
from jnn.layers.context import Context, sequence_mask
from jnn.layers.dense import add_bias, as_rows, bias_gradient
from jnn.layers.recording import STATISTICS, report_statistics


class BatchNorm(Layer):
    """y = x̂ ⊙ scale + bias, with x̂ = (x − μ)/√(σ² + ε) for each channel (Ioffe and Szegedy 2015).

    In training, μ and σ² are the batch's, over every axis but the last and without padded steps.
    Otherwise they are the running averages in `params["batch_stats"]`, so a prediction depends on
    its own row alone. A batch with one value a channel has no variance, and uses those too.

    Backward, with g = δ ⊙ scale: ∂x = (g − mean(g) − x̂ · mean(g ⊙ x̂))/√(σ² + ε), by channel.

    Args:
        momentum: The share of the running averages that each step keeps, as in Flax. The first
            batch replaces their initial 0 and 1 altogether.
        epsilon: ε.

    Shapes:
        (batch, ..., channels) to the same.

    >>> x, training = jnp.array([[10.0], [30.0]]), Context(key=jax.random.key(0))
    >>> params = BatchNorm().init(jax.random.key(0), x)
    >>> BatchNorm().apply(params, x, training).round(3).tolist()
    [[-1.0], [1.0]]
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        if self.momentum is None or not 0 <= self.momentum < 1:
            raise ValueError(
                f"momentum must be at least 0 and less than 1, not {self.momentum!r}; "
                "the number of channels needs no argument, since init reads it from x"
            )
        require_positive("epsilon", self.epsilon)

    def init(self, key: Array, x: Array) -> Params:
        if x.ndim < 2:
            raise ValueError(f"{self} takes inputs of shape (batch, ..., channels), not {x.shape}")
        zeros, ones = (jnp.full(x.shape[-1], value, jnp.float32) for value in (0, 1))
        return {"scale": ones, "bias": zeros, STATISTICS: {"mean": zeros, "var": ones}}

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        require_width(self, x, len(params["scale"]))
        x, running = as_float(x), params[STATISTICS]
        rows, shares, report = widened(as_rows(x)), None, None
        if context.uses_batch_statistics and len(rows) > 1:
            shares = _shares(x, context, rows.dtype)
            mean = _weighted_sum(shares, rows)
            var = _weighted_sum(shares, _where_real(shares, rows - mean[None]) ** 2)
            report = report_statistics(running, self._moved(running, mean, var, shares))
        else:
            mean, var = (lax.stop_gradient(running[name]) for name in ("mean", "var"))
        inverse_sigma = lax.rsqrt(var + self.epsilon)
        centred = rows - mean[None]
        y = centred * (inverse_sigma * params["scale"])[None] + params["bias"][None]
        y = y.reshape(x.shape).astype(jnp.result_type(x, params["scale"]))
        return y, (centred, inverse_sigma, shares, report)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        centred, inverse_sigma, shares, _ = saved
        rows = widened(as_rows(delta))
        d_bias, d_scale = rows.sum(0), (rows * centred).sum(0) * inverse_sigma
        if shares is not None:  # each row also acts through the batch's mean and variance
            rows = rows - shares * (d_bias[None] + centred * (d_scale * inverse_sigma)[None])
        d_input = rows * (inverse_sigma * params["scale"])[None]
        unmoved = jax.tree.map(jnp.zeros_like, params[STATISTICS])
        d_params = {"scale": d_scale, "bias": d_bias, STATISTICS: unmoved}
        return d_params, d_input.reshape(delta.shape).astype(delta.dtype)

    def _moved(self, running: Params, mean: Array, var: Array, shares: Array) -> Params:
        # The initial values say nothing about the data, and would spoil a short run's predictions.
        is_initial = (running["mean"] == 0).all() & (running["var"] == 1).all()
        kept = jnp.where(is_initial, 0.0, self.momentum)
        if shares.ndim:
            kept = jnp.where(jnp.count_nonzero(shares) > 1, kept, 1)
        batch = {"mean": mean, "var": var}
        return {name: kept * running[name] + (1 - kept) * batch[name] for name in batch}


def _shares(x: Array, context: Context, dtype: jnp.dtype) -> Array:
    """Each row's weight in the statistics: a column, or one number if all are alike."""
    mask = sequence_mask(context, x) if x.ndim > 2 else None
    if mask is None:
        return jnp.asarray(1 / math.prod(x.shape[:-1]), dtype)
    real = jnp.repeat(mask.ravel(), math.prod(x.shape[2:-1]))[:, None].astype(dtype)
    return real / jnp.maximum(real.sum(), 1)


def _where_real(shares: Array, rows: Array) -> Array:
    return jnp.where(shares > 0, rows, 0) if shares.ndim else rows


def _weighted_sum(shares: Array, rows: Array) -> Array:
    return (shares * rows).sum(0) if shares.ndim else shares * rows.sum(0)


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
