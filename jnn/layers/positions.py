"""Layers that tell each step of a sequence where it stands. Padded steps are not counted."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.checks import require_count, require_positive
from jnn.layers.activations import as_float
from jnn.layers.base import Layer, Params, require_axes, require_width
from jnn.layers.context import Context, sequence_mask


class PositionalEmbedding(Layer):
    """yₜ = xₜ + P[t], with a learned vector for each position (Gehring et al. 2017).

    Backward: ∂x = δ, and ∂P[t] is the sum of the δ's at position t.

    Args:
        length: The most steps that a sequence may have.

    Shapes:
        (batch, time, features) to the same.

    >>> PositionalEmbedding(16).init(jax.random.key(0), jnp.ones((2, 5, 8)))["embedding"].shape
    (16, 8)
    """

    length: int
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("length", self.length)

    def init(self, key: Array, x: Array) -> Params:
        require_axes(self, x, "batch", "time", "features")
        table = jax.random.normal(key, (self.length, x.shape[-1]), jnp.float32)
        return {"embedding": table / x.shape[-1] ** 0.5}

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        positions = _positions(self, x, context)
        require_width(self, x, params["embedding"].shape[1])
        if x.shape[1] > self.length:
            raise ValueError(
                f"{self} takes sequences of up to {self.length} steps, not {x.shape[1]}; "
                "cut them, or make the model with a greater length"
            )
        return self.at(params, x, positions), positions

    def backward(self, params: Params, positions: Array, delta: Array) -> tuple[Params, Array]:
        shared = delta.sum(0, keepdims=True) if len(positions) == 1 else delta
        blank = jnp.zeros(params["embedding"].shape, delta.dtype)
        return {"embedding": blank.at[positions].add(shared)}, delta

    def at(self, params: Params, x: Array, positions: Array) -> Array:
        """Adds the vectors of the given positions.

        Args:
            params: The layer's parameters.
            x: Inputs of shape (batch, time, features).
            positions: Whole numbers of shape (batch or 1, time).

        Returns:
            The output, in the shape of x.
        """
        return x + jnp.asarray(params["embedding"])[positions]


class SinusoidalEmbedding(Layer):
    """yₜ = xₜ + (sin tω₀, cos tω₀, sin tω₁, ...), ωᵢ = base^(−2i/features) (Vaswani et al. 2017).

    It has no parameters and no greatest length. Backward: ∂x = δ.

    Args:
        base: The wavelengths run from 2π to nearly 2π · base.

    Shapes:
        (batch, time, features) to the same.

    >>> SinusoidalEmbedding().apply({}, jnp.zeros((1, 1, 4))).tolist()
    [[[0.0, 1.0, 0.0, 1.0]]]
    """

    base: float = 10_000.0
    row_by_row = True

    def __post_init__(self) -> None:
        require_positive("base", self.base)

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, None]:
        return self.at(params, x, _positions(self, x, context)), None

    def backward(self, params: Params, saved: None, delta: Array) -> tuple[Params, Array]:
        return {}, delta

    def at(self, params: Params, x: Array, positions: Array) -> Array:
        """Adds the vectors of the given positions.

        Args:
            params: The layer's parameters.
            x: Inputs of shape (batch, time, features).
            positions: Whole numbers of shape (batch or 1, time).

        Returns:
            The output, in the shape of x.
        """
        x, features = as_float(x), np.arange(x.shape[-1])[None, None]
        rates = self.base ** (-2 * (features // 2) / features.size)
        angles = positions[..., None] * rates.astype(jnp.promote_types(x.dtype, jnp.float32))
        return x + jnp.where(features % 2, jnp.cos(angles), jnp.sin(angles)).astype(x.dtype)


def _positions(layer: Layer, x: Array, context: Context) -> Array:
    require_axes(layer, x, "batch", "time", "features")
    mask = sequence_mask(context, x)
    return jnp.arange(x.shape[1])[None] if mask is None else jnp.cumsum(mask, 1) - mask
