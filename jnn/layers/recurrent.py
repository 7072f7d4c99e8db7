"""Recurrent layers, on sequences of shape (batch, time, features), with backprop through time."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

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
    """Whether to give only the final h, of shape (batch, features), and not every step's."""
    initializer: Initializer = "lecun"

    _gates: ClassVar[int]
    _memories: ClassVar[int]

    def __post_init__(self) -> None:
        require_count("features", self.features)
        sampler(self.initializer)

    def cell(self, z: Array, memory: Memory) -> tuple[Memory, Any]:
        raise NotImplementedError

    def cell_backward(self, saved: Any, d_memory: Memory) -> tuple[Array, Memory]:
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
        x, mask = x.swapaxes(0, 1), None if mask is None else mask.T[..., None]
        # One product a step, and a cell that autodiff recomputes, keep the least in memory.
        kernel = jnp.concatenate([params["dense_i"]["kernel"], params["dense_h"]["kernel"]])
        joint = params["dense_i"] | {"kernel": kernel}
        cell = jax.checkpoint(self.cell, prevent_cse=False)

        def step(memory: Memory, inputs: tuple) -> tuple[Memory, tuple]:
            x, real = inputs
            new, saved = cell(affine(joint, jnp.concatenate([x, memory[0]], axis=1)), memory)
            new = _where(real, new, memory)
            return new, (new[0], memory[0], saved)

        blank = jnp.zeros((x.shape[1], self.features), jnp.result_type(x, kernel))
        last, (outputs, earlier, saved) = lax.scan(step, (blank,) * self._memories, (x, mask))
        return last[0] if self.last_only else outputs.swapaxes(0, 1), (x, mask, earlier, saved)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        x, mask, earlier, by_step = saved
        back_in_time = params["dense_h"]["kernel"].T

        def step(d_memory: Memory, inputs: tuple) -> tuple[Memory, Array]:
            d_output, real, saved = inputs
            if d_output is not None:
                d_memory = (d_memory[0] + d_output, *d_memory[1:])
            d_z, d_rest = self.cell_backward(saved, d_memory)
            d_z = _where(real, d_z, jnp.zeros_like(d_z))
            return _where(real, (d_z @ back_in_time, *d_rest), d_memory), d_z

        zero = jnp.zeros(earlier.shape[1:], delta.dtype)
        d_last = (delta if self.last_only else zero, *(zero,) * (self._memories - 1))
        d_outputs = None if self.last_only else delta.swapaxes(0, 1)
        _, d_z = lax.scan(step, d_last, (d_outputs, mask, by_step), reverse=True)
        d_params = {
            "dense_i": affine_gradients(params["dense_i"], x, d_z),
            "dense_h": affine_gradients(params["dense_h"], earlier, d_z),
        }
        return d_params, (d_z @ params["dense_i"]["kernel"].T).swapaxes(0, 1)


class RNN(_Recurrent):
    """hₜ = tanh(xₜU + hₜ₋₁W + b) (Elman 1990). Backward: ∂zₜ = (δₜ + ∂zₜ₊₁Wᵀ) ⊙ (1 − hₜ²)."""

    _gates, _memories = 1, 1

    def cell(self, z: Array, memory: Memory) -> tuple[Memory, Array]:
        h = jnp.tanh(z)
        return (h,), h

    def cell_backward(self, h: Array, d_memory: Memory) -> tuple[Array, Memory]:
        return d_memory[0] * (1 - h**2), ()


class LSTM(_Recurrent):
    """cₜ = f ⊙ cₜ₋₁ + i ⊙ g and hₜ = o ⊙ tanh cₜ (Hochreiter and Schmidhuber 1997).

    The gates i, f, g, o are the four parts of zₜ, through σ, σ, tanh and σ.
    Backward: ∂cₜ = ∂cₜ₊₁ ⊙ fₜ₊₁ + ∂hₜ ⊙ o ⊙ (1 − tanh² cₜ): no weights stand in the cell's way.
    """

    _gates, _memories = 4, 2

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


def _where(real: Array | None, new: Any, old: Any) -> Any:
    return new if real is None else jax.tree.map(lambda a, b: jnp.where(real, a, b), new, old)
