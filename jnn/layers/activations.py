"""Nonlinearities, each with its slope."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jnn.core.checks import require_choice
from jnn.layers.base import Layer, Params
from jnn.layers.context import Context


class Activation(Layer):
    """a = g(z) for each element. Backward: δ ⊙ g′(z). A subclass gives `value` and `slope`.

    Shapes:
        Any shape to the same.

    >>> class Sine(Activation):
    ...     def value(self, z):
    ...         return jnp.sin(z)
    ...
    ...     def slope(self, z, a):
    ...         return jnp.cos(z)
    >>> Sine().apply({}, [0.0]).tolist()
    [0.0]
    """

    def value(self, z: Array) -> Array:
        """g(z), for each element."""
        raise NotImplementedError(f"{type(self).__name__} must define value(z)")

    def slope(self, z: Array, a: Array) -> Array:
        """The hand-written derivative, for each element.

        Args:
            z: The input.
            a: The output g(z), from which some slopes follow more cheaply.

        Returns:
            g′(z), in the shape of z.
        """
        raise NotImplementedError(
            f'{type(self).__name__} has no slope(z, a); write one, or train with method="auto"'
        )

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        z = as_float(x)
        a = self.value(z)
        return a, (z, a)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        return {}, delta * self.slope(*saved)


class Identity(Activation):
    """g(z) = z, and g′ = 1.

    >>> Identity().apply({}, [-2.0, 3.0]).tolist()
    [-2.0, 3.0]
    """

    row_by_row = True

    def value(self, z: Array) -> Array:
        return z

    def slope(self, z: Array, a: Array) -> Array:
        return jnp.ones_like(z)


class Sigmoid(Activation):
    """g(z) = 1/(1 + e⁻ᶻ), and g′ = g(1 − g).

    >>> Sigmoid().apply({}, [0.0, 99.0]).tolist()
    [0.5, 1.0]
    """

    row_by_row = True

    def value(self, z: Array) -> Array:
        return jax.nn.sigmoid(z)

    def slope(self, z: Array, a: Array) -> Array:
        return a * (1 - a)


class Tanh(Activation):
    """g(z) = tanh z, and g′ = 1 − g².

    >>> Tanh().apply({}, [0.0, -99.0]).tolist()
    [0.0, -1.0]
    """

    row_by_row = True

    def value(self, z: Array) -> Array:
        return jnp.tanh(z)

    def slope(self, z: Array, a: Array) -> Array:
        return (1 - a) * (1 + a)


class ReLU(Activation):
    """g(z) = max(z, 0) (Nair and Hinton 2010). g′ is 1 above zero, and 0 at and below it.

    >>> ReLU().apply({}, [-2.0, 3.0]).tolist()
    [0.0, 3.0]
    """

    row_by_row = True

    def value(self, z: Array) -> Array:
        return jax.nn.relu(z)

    def slope(self, z: Array, a: Array) -> Array:
        return (a > 0).astype(a.dtype)


class LeakyReLU(Activation):
    """g(z) = z from zero up, and cz below (Maas, Hannun and Ng 2013). g′ is 1, or c.

    Args:
        negative_slope: c.

    >>> LeakyReLU(0.25).apply({}, [-2.0, 3.0]).tolist()
    [-0.5, 3.0]
    """

    negative_slope: float = 0.01
    row_by_row = True

    def value(self, z: Array) -> Array:
        return jnp.where(z >= 0, z, self.negative_slope * z)

    def slope(self, z: Array, a: Array) -> Array:
        return jnp.where(z >= 0, jnp.ones_like(z), self.negative_slope)


class GELU(Activation):
    """g(z) = ½z(1 + t) with t = tanh(√(2/π)(z + 0.044715z³)) (Hendrycks and Gimpel 2016).

    g′ = ½(1 + t) + ½z(1 − t²)√(2/π)(1 + 3 · 0.044715z²).

    >>> GELU().apply({}, [0.0, 9.0]).tolist()
    [0.0, 9.0]
    """

    row_by_row = True

    def value(self, z: Array) -> Array:
        return jax.nn.gelu(z, approximate=True)

    def slope(self, z: Array, a: Array) -> Array:
        root, cubic = math.sqrt(2 / math.pi), 0.044715
        t = jnp.tanh(root * (z + cubic * z**3))
        return 0.5 * (1 + t) * (1 + z * (1 - t) * root * (1 + 3 * cubic * z**2))


class Sign(Activation):
    """g(z) = +1 from zero up, and −1 below.

    Its true slope is zero, so the backward is a surrogate, the straight-through estimator
    (Bengio, Léonard and Courville 2013).

    Args:
        window: δ passes unchanged where |z| is at most this, and is 0 elsewhere.

    >>> Sign().apply({}, [-2.0, 0.0]).tolist()
    [-1.0, 1.0]
    """

    window: float = 1.0
    surrogate = True
    row_by_row = True

    def value(self, z: Array) -> Array:
        return jnp.where(z >= 0, 1, jnp.where(z < 0, -1, jnp.nan)).astype(z.dtype)

    def slope(self, z: Array, a: Array) -> Array:
        return (abs(z) <= self.window).astype(z.dtype)


class Softmax(Layer):
    """pᵢ = exp zᵢ / Σ exp z, on the last axis (Bridle 1990). Backward: p ⊙ (δ − Σ δp).

    Shapes:
        (batch, ..., classes) to the same.

    >>> Softmax().apply({}, [[7.0, 7.0]]).tolist()
    [[0.5, 0.5]]
    """

    row_by_row = True

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        p = jax.nn.softmax(as_float(x))
        return p, p

    def backward(self, params: Params, p: Array, delta: Array) -> tuple[Params, Array]:
        return {}, softmax_backward(p, delta)


def softmax_backward(p: Array, delta: Array) -> Array:
    return p * (delta - (delta * p).sum(-1, keepdims=True))


def as_float(x: Array) -> Array:
    return jnp.asarray(x, None if jnp.issubdtype(x.dtype, jnp.floating) else jnp.float32)


def widened(values: Array) -> Array:
    """Long sums need more than half precision."""
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


_NAMED = {
    "identity": Identity(),
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "relu": ReLU(),
    "leaky_relu": LeakyReLU(),
    "gelu": GELU(),
    "sign": Sign(),
    "softmax": Softmax(),
}


def activation_layer(activation: str | Layer) -> Layer:
    if isinstance(activation, Layer):
        return activation
    require_choice("activation", activation, _NAMED)
    return _NAMED[activation]
