"""Layers in which every output sees every input."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jnn.core.checks import is_concrete, require_count
from jnn.core.devices import on_host
from jnn.layers.base import Layer, Params, require_width
from jnn.layers.context import Context
from jnn.layers.initializers import Initializer, affine_params, sampler


class Dense(Layer):
    """z = aW + b, on the last axis.

    Backward: ∂W = aᵀδ, ∂b = Σδ and ∂a = δWᵀ. The activation before it then multiplies by g′,
    which completes δ⁽ˡ⁾ = (W⁽ˡ⁾)ᵀδ⁽ˡ⁺¹⁾ ⊙ g′(z⁽ˡ⁾) (Rumelhart, Hinton and Williams 1986).

    Args:
        features: The output's width.
        use_bias: Whether there is a b.
        initializer: Of W: `"glorot"`, `"he"`, `"lecun"`, a range `(low, high)` or a function.

    Shapes:
        (batch, ..., inputs) to (batch, ..., features).

    >>> Dense(3).init(jax.random.key(0), jnp.ones((8, 5)))["kernel"].shape
    (5, 3)
    """

    features: int
    use_bias: bool = True
    initializer: Initializer = "lecun"
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("features", self.features)
        sampler(self.initializer)

    def init(self, key: Array, x: Array) -> Params:
        if x.ndim < 2:
            raise ValueError(
                f"x must be a batch of shape (examples, features), not {x.shape}; "
                "use x[None] for one example, or x[:, None] for one feature"
            )
        return affine_params(key, (x.shape[-1], self.features), self.initializer, self.use_bias)

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        require_width(self, x, len(params["kernel"]))
        return affine(params, x), x

    def backward(self, params: Params, x: Array, delta: Array) -> tuple[Params, Array]:
        return affine_gradients(params, x, delta), delta @ params["kernel"].T


def affine(params: Params, x: Array) -> Array:
    # With more than two axes, XLA transposes δ for the kernel's gradient, one number at a time.
    z = add_bias(params, jnp.matmul(as_rows(x), params["kernel"]))
    return z.reshape(*x.shape[:-1], z.shape[1])


def add_bias(params: Params, z: Array) -> Array:
    return z + jnp.broadcast_to(params["bias"], z.shape) if "bias" in params else z


def affine_gradients(params: Params, x: Array, delta: Array) -> Params:
    return {"kernel": as_rows(x).T @ as_rows(delta)} | bias_gradient(params, delta)


def bias_gradient(params: Params, delta: Array) -> Params:
    return {"bias": as_rows(delta).sum(0)} if "bias" in params else {}


def as_rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


class RadialBasis(Layer):
    """yⱼ = exp(−εⱼ‖x − cⱼ‖²), with learned centres c and widths ε = exp(log_width).

    Backward, with uⱼ = −δⱼyⱼεⱼ: ∂x = 2Σⱼuⱼ(x − cⱼ), ∂cⱼ = −2uⱼ(x − cⱼ) and ∂log εⱼ = uⱼ‖x − cⱼ‖².
    The centres start near examples of the batch given to `init`.

    Args:
        features: The number of centres.

    Shapes:
        (batch, ..., inputs) to (batch, ..., features).

    >>> at_zero = {"centres": jnp.zeros((1, 2)), "log_width": jnp.zeros(1)}
    >>> RadialBasis(1).apply(at_zero, jnp.zeros((1, 2))).tolist()
    [[1.0]]
    """

    features: int
    penalised = ()
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("features", self.features)

    def init(self, key: Array, x: Array) -> Params:
        examples = as_rows(jnp.asarray(x, jnp.float32))
        variance = jnp.where(examples.var(0).any(), examples.var(0).mean(), 1)
        pick, shake = jax.random.split(key)
        centres = jax.random.choice(pick, examples, (self.features,))
        centres += 0.1 * jnp.sqrt(variance) * jax.random.normal(shake, centres.shape, jnp.float32)
        log_width = jnp.full(self.features, -jnp.log(variance * x.shape[-1]))
        return {"centres": centres, "log_width": log_width}

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        require_width(self, x, params["centres"].shape[1])
        origin = params["centres"].mean(0, keepdims=True)  # far from it, the expansion cancels
        rows, centres = as_rows(x) - origin, params["centres"] - origin
        squares = (rows**2).sum(1)[:, None] - 2 * rows @ centres.T + (centres**2).sum(1)[None]
        y = jnp.exp(-jnp.exp(params["log_width"])[None] * squares)
        return y.reshape(*x.shape[:-1], self.features), (rows, centres, squares, y)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        rows, centres, squares, y = saved
        u = -as_rows(delta) * y * jnp.exp(params["log_width"])[None]
        d_rows = 2 * (u.sum(1)[:, None] * rows - u @ centres)
        d_centres = 2 * (u.sum(0)[:, None] * centres - u.T @ rows)
        d_params = {"centres": d_centres, "log_width": (u * squares).sum(0)}
        return d_params, d_rows.reshape(*delta.shape[:-1], -1)


class Embedding(Layer):
    """y = E[i]: a learned vector for each index from 0 to `vocabulary` − 1.

    Backward: ∂E[i] is the sum of the δ's at which i stood. Indices have no gradient.

    Args:
        vocabulary: The number of different indices.
        features: The length of each vector.

    Shapes:
        Whole numbers of (batch, ...) to (batch, ..., features).

    >>> Embedding(3, 1).apply({"embedding": jnp.array([[5.0], [6.0], [7.0]])}, [2, 0]).tolist()
    [[7.0], [5.0]]
    """

    vocabulary: int
    features: int
    row_by_row = True

    def __post_init__(self) -> None:
        require_count("vocabulary", self.vocabulary)
        require_count("features", self.features)

    def check_input(self, x: Array) -> None:
        x = on_host(x)
        if is_concrete(x) and np.size(x) and not 0 <= np.min(x) <= np.max(x) < self.vocabulary:
            raise ValueError(
                f"{self} takes indices from 0 to {self.vocabulary - 1}, "
                f"not from {np.min(x)} to {np.max(x)}"
            )

    def init(self, key: Array, x: Array) -> Params:
        table = jax.random.normal(key, (self.vocabulary, self.features), jnp.float32)
        return {"embedding": table / self.features**0.5}

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Array]:
        if not jnp.issubdtype(x.dtype, jnp.integer):
            raise TypeError(f"{self} takes whole-number indices, not {x.dtype}; use x.astype(int)")
        table = jnp.asarray(params["embedding"])
        rows, known = _checked_rows(x, len(table))
        return (table[rows] * known).reshape(*x.shape, table.shape[1]), x

    def backward(self, params: Params, x: Array, delta: Array) -> tuple[Params, None]:
        rows, known = _checked_rows(x, len(params["embedding"]))
        blank = jnp.zeros(params["embedding"].shape, delta.dtype)
        return {"embedding": blank.at[rows].add(as_rows(delta) * known)}, None


def _checked_rows(indices: Array, count: int) -> tuple[Array, Array]:
    """Rows within the table, and a factor for each: 1, or NaN for a bad index that `jit` hid."""
    indices = jnp.asarray(indices, int).ravel()
    rows = jnp.clip(indices, 0, count - 1)
    return rows, jnp.where(rows == indices, 1.0, jnp.nan)[:, None]
