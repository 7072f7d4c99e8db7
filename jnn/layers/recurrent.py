"""Recurrent layers, on sequences of shape (batch, time, features), with backprop through time."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from jnn.core.checks import require_count
from jnn.layers.base import Layer, Params, require_axes, require_width
from jnn.layers.context import Context, sequence_mask
from jnn.layers.dense import affine, affine_gradients
from jnn.layers.initializers import Initializer, affine_params, sampler

Memory = tuple[Array, ...]
"""What a cell carries from step to step. The output h comes first."""


class _Recurrent(Layer):
    """zₜ = xₜU + hₜ₋₁W + b, from which a cell makes the next memory.

    Where the context's mask is False, the memory passes through unchanged.
    """

    features: int
    last_only: bool = False
    initializer: Initializer = "lecun"

    _gates: ClassVar[int]
    _memories: ClassVar[int]

    def __post_init__(self) -> None:
        require_count("features", self.features)
        sampler(self.initializer)

    def cell(self, z: Array, memory: Memory) -> tuple[Memory, PyTree]:
        raise NotImplementedError

    def cell_backward(self, saved: PyTree, d_memory: Memory) -> tuple[Array, Memory]:
        """∂z, and the gradients of the earlier memory other than h."""
        raise NotImplementedError

    def init(self, key: Array, x: Array) -> Params:
        require_axes(self, x, "batch", "time", "features")
        input_key, hidden_key = jax.random.split(key)
        width = self._gates * self.features
        rotations = jax.random.orthogonal(hidden_key, self.features, (self._gates,), jnp.float32)
        return {
            "dense_i": affine_params(input_key, (x.shape[-1], width), self.initializer),
            "dense_h": {"kernel": rotations.transpose(1, 0, 2).reshape(self.features, width)},
        }

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        require_axes(self, x, "batch", "time", "features")
        require_width(self, x, len(params["dense_i"]["kernel"]))
        mask = sequence_mask(context, x)
        outputs, last, saved = self.unrolled(params, x, mask)
        return last[0] if self.last_only else outputs, saved

    def unrolled(
        self, params: Params, x: Array, mask: Array | None, memory: Memory | None = None
    ) -> tuple[Array, Memory, tuple]:
        """Runs the cell along the sequence.

        Args:
            params: The layer's parameters.
            x: Inputs of shape (batch, time, inputs).
            mask: (batch, time), False for padding, or None.
            memory: The state to start from; by default zeros.

        Returns:
            Every step's h, the last memory, and what `backward` needs.
        """
        x, mask = x.swapaxes(0, 1), None if mask is None else mask.T[..., None]
        drive = self._drive(params)
        # Both ways to a gradient recompute the cell from z, which keeps the least in memory.
        cell = jax.checkpoint(self.cell, prevent_cse=False)

        def step(memory: Memory, inputs: tuple) -> tuple[Memory, tuple]:
            x, real = inputs
            z = drive(x, memory[0])
            new = _where(real, cell(z, memory)[0], memory)
            return new, (new[0], memory, z)

        if memory is None:
            dtype = jnp.result_type(x, params["dense_i"]["kernel"], params["dense_h"]["kernel"])
            memory = (jnp.zeros((x.shape[1], self.features), dtype),) * self._memories
        last, (outputs, earlier, z) = lax.scan(step, memory, (x, mask))
        return outputs.swapaxes(0, 1), last, (x, mask, earlier, z)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        x, mask, earlier, z = saved
        back_in_time = params["dense_h"]["kernel"].T

        def step(loop: tuple[Memory, Array], inputs: tuple) -> tuple[tuple[Memory, Array], None]:
            (d_memory, z), (t, d_output, real, memory) = loop, inputs
            if d_output is not None:
                d_memory = (d_memory[0] + d_output, *d_memory[1:])
            # ∂zₜ takes the place of zₜ. Unless that is read out first, XLA copies all of z.
            _, needed = self.cell(lax.optimization_barrier(z[t]), memory)
            d_z, d_rest = self.cell_backward(needed, d_memory)
            d_z = _where(real, d_z, jnp.zeros_like(d_z))
            d_memory = _where(real, (self._by_source(d_z)[1] @ back_in_time, *d_rest), d_memory)
            return (d_memory, lax.dynamic_update_index_in_dim(z, d_z, t, 0)), None

        zero = jnp.zeros(earlier[0].shape[1:], jnp.result_type(z, delta))
        d_last = (zero + delta if self.last_only else zero, *(zero,) * (self._memories - 1))
        d_outputs = None if self.last_only else delta.swapaxes(0, 1)
        inputs = jnp.arange(len(z)), d_outputs, mask, earlier
        (_, d_z), _ = lax.scan(step, (d_last, z.astype(zero.dtype)), inputs, reverse=True)
        d_from_x, d_from_h = self._by_source(d_z)
        d_params = {
            "dense_i": affine_gradients(params["dense_i"], x, d_from_x),
            "dense_h": affine_gradients(params["dense_h"], earlier[0], d_from_h),
        }
        return d_params, (d_from_x @ params["dense_i"]["kernel"].T).swapaxes(0, 1)

    def _drive(self, params: Params) -> Callable[[Array, Array], Array]:
        """From xₜ and hₜ₋₁ to zₜ, as one product, which keeps the least in memory."""
        kernel = jnp.concatenate([params["dense_i"]["kernel"], params["dense_h"]["kernel"]])
        joint = params["dense_i"] | {"kernel": kernel}
        return lambda x, h: affine(joint, jnp.concatenate([x, h], axis=1))

    def _by_source(self, d_z: Array) -> tuple[Array, Array]:
        """The gradients for xU + b and for hW."""
        return d_z, d_z


class RNN(_Recurrent):
    """hₜ = tanh(xₜU + hₜ₋₁W + b) (Elman 1990). Backward: ∂zₜ = (δₜ + ∂zₜ₊₁Wᵀ) ⊙ (1 − hₜ²).

    Args:
        features: The width of h.
        last_only: Whether to give only the final h, and not every step's.
        initializer: Of U. W starts as a rotation for each gate.

    Shapes:
        (batch, time, inputs) to (batch, time, features) or, if `last_only`, (batch, features).

    >>> layer, x = RNN(4), jnp.ones((2, 5, 3))
    >>> layer.apply(layer.init(jax.random.key(0), x), x).shape
    (2, 5, 4)
    """

    _gates, _memories = 1, 1
    row_by_row = True

    def cell(self, z: Array, memory: Memory) -> tuple[Memory, Array]:
        h = jnp.tanh(z)
        return (h,), h

    def cell_backward(self, h: Array, d_memory: Memory) -> tuple[Array, Memory]:
        return d_memory[0] * (1 - h**2), ()


class LSTM(_Recurrent):
    """cₜ = f ⊙ cₜ₋₁ + i ⊙ g and hₜ = o ⊙ tanh cₜ (Hochreiter and Schmidhuber 1997).

    The gates i, f, g, o are the four parts of zₜ, through σ, σ, tanh and σ.
    Backward: ∂cₜ = ∂cₜ₊₁ ⊙ fₜ₊₁ + ∂hₜ ⊙ o ⊙ (1 − tanh² cₜ): no weights stand in the cell's way.

    Args:
        features: The width of h.
        last_only: Whether to give only the final h, and not every step's.
        initializer: Of U. W starts as a rotation for each gate.

    Shapes:
        (batch, time, inputs) to (batch, time, features) or, if `last_only`, (batch, features).

    >>> layer, x = LSTM(4, last_only=True), jnp.ones((2, 5, 3))
    >>> layer.apply(layer.init(jax.random.key(0), x), x).shape
    (2, 4)
    """

    _gates, _memories = 4, 2
    row_by_row = True

    def init(self, key: Array, x: Array) -> Params:
        params = super().init(key, x)
        # A forget gate that starts open lets gradients reach early steps.
        params["dense_i"]["bias"] = jnp.repeat(jnp.float32([0, 1, 0, 0]), self.features)
        return params

    def cell(self, z: Array, memory: Memory) -> tuple[Memory, tuple]:
        i, f, g, o = jnp.split(z, 4, axis=-1)
        i, f, g, o = jax.nn.sigmoid(i), jax.nn.sigmoid(f), jnp.tanh(g), jax.nn.sigmoid(o)
        c = f * memory[1] + i * g
        squashed = jnp.tanh(c)
        return (o * squashed, c), (i, f, g, o, memory[1], squashed)

    def cell_backward(self, saved: tuple, d_memory: Memory) -> tuple[Array, Memory]:
        i, f, g, o, earlier_c, squashed = saved
        d_h, d_c = d_memory
        d_c = d_c + d_h * o * (1 - squashed**2)
        d_gates = [
            d_c * g * i * (1 - i),
            d_c * earlier_c * f * (1 - f),
            d_c * i * (1 - g**2),
            d_h * squashed * o * (1 - o),
        ]
        return jnp.concatenate(d_gates, axis=-1), (d_c * f,)


class GRU(_Recurrent):
    """hₜ = u ⊙ hₜ₋₁ + (1 − u) ⊙ n, with n = tanh(xₜUₙ + bₙ + r ⊙ hₜ₋₁Wₙ) (Cho et al. 2014).

    The reset gate r and the update gate u are σ(xₜU + hₜ₋₁W + b), each with its own columns. As in
    Flax, r acts after the product with Wₙ. Backward: ∂n = ∂hₜ ⊙ (1 − u), ∂u = ∂hₜ ⊙ (hₜ₋₁ − n),
    and hₜ₋₁ gets ∂hₜ ⊙ u besides what passes through W.

    Args:
        features: The width of h.
        last_only: Whether to give only the final h, and not every step's.
        initializer: Of U. W starts as a rotation for each gate.

    Shapes:
        (batch, time, inputs) to (batch, time, features) or, if `last_only`, (batch, features).

    >>> layer, x = GRU(4), jnp.ones((2, 5, 3))
    >>> layer.apply(layer.init(jax.random.key(0), x), x).shape
    (2, 5, 4)
    """

    # The memory is h twice: once for the product with W, and once to be passed on.
    _gates, _memories = 3, 2
    row_by_row = True

    def cell(self, z: Array, memory: Memory) -> tuple[Memory, tuple]:
        r, u, from_x, from_h = jnp.split(z, 4, axis=-1)
        r, u = jax.nn.sigmoid(r), jax.nn.sigmoid(u)
        n = jnp.tanh(from_x + r * from_h)
        h = n + u * (memory[1] - n)
        return (h, h), (r, u, n, from_h, memory[1])

    def cell_backward(self, saved: tuple, d_memory: Memory) -> tuple[Array, Memory]:
        r, u, n, from_h, earlier = saved
        d_h = d_memory[0] + d_memory[1]
        d_sum = d_h * (1 - u) * (1 - n**2)
        d_r, d_u = d_sum * from_h * r * (1 - r), d_h * (earlier - n) * u * (1 - u)
        return jnp.concatenate([d_r, d_u, d_sum, d_sum * r], axis=-1), (d_h * u,)

    def _drive(self, params: Params) -> Callable[[Array, Array], Array]:
        """Here z has four parts, since r stands between the two terms of n."""
        gates = 2 * self.features

        def drive(x: Array, h: Array) -> Array:
            a, b = affine(params["dense_i"], x), affine(params["dense_h"], h)
            return jnp.concatenate([a[:, :gates] + b[:, :gates], a[:, gates:], b[:, gates:]], 1)

        return drive

    def _by_source(self, d_z: Array) -> tuple[Array, Array]:
        d_r, d_u, from_x, from_h = jnp.split(d_z, 4, axis=-1)
        return jnp.concatenate([d_r, d_u, from_x], -1), jnp.concatenate([d_r, d_u, from_h], -1)


def _where(real: Array | None, new: PyTree, old: PyTree) -> PyTree:
    return new if real is None else jax.tree.map(lambda a, b: jnp.where(real, a, b), new, old)
